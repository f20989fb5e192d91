/* The files that configure rsockets, for a machine that has none. Making them would take root. */
#include "preload/next.h"

#include <stdio.h>
#include <string.h>

#define FOLDER "/rdma/rsocket/"

static const struct {
	const char *name, *text;
} settings[] = {
	/* Otherwise UDP would be carried too. */
	{ "preload_config", "* INET STREAM *\n* INET6 STREAM *\n" },
	/* In ms. rpoll can sleep through a new connection, by default for five seconds. */
	{ "wake_up_interval", "10\n" },
};

VB_EXPORT FILE *fopen(const char *path, const char *mode)
{
	FILE *file = VB_NEXT(fopen)(path, mode);
	const char *folder = !file && errno == ENOENT && *mode == 'r' ? strstr(path, FOLDER) : NULL;

	for (size_t i = 0; folder && i < VB_LEN(settings); i++)
		if (strcmp(folder + strlen(FOLDER), settings[i].name) == 0)
			return fmemopen((char *)settings[i].text, strlen(settings[i].text), "r");
	return file;
}
