#include "hub/protocol/locate.h"

#include "util/log.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Looks for `name` beside the file `origin`, and then at `installed` relative to it. */
static int find_near(char path[PATH_MAX], const char *origin, const char *installed,
		     const char *name)
{
	const char *places[] = { ".", installed };
	int length = (int)(strrchr(origin, '/') - origin);
	char guess[PATH_MAX];

	for (size_t i = 0; i < VB_LEN(places); i++)
		if (snprintf(guess, PATH_MAX, "%.*s/%s/%s", length, origin, places[i], name) <
			    PATH_MAX &&
		    realpath(guess, path))
			return 0;
	vb_warn("cannot find %s in %.*s or in %.*s/%s; build or install Verbena again", name,
		length, origin, length, origin, installed);
	return -ENOENT;
}

int vb_locate_command(char path[PATH_MAX])
{
	static const char anchor[] = "/proc/self/exe";
	const char *chosen = getenv("VERBENA_HUB"), *object = anchor;
	char origin[PATH_MAX];
	struct link_map *map;
	Dl_info info;

	if (chosen && *chosen)
		return realpath(chosen, path) ? 0 : vb_fail(errno, "VERBENA_HUB names %s", chosen);
	if (dladdr1(anchor, &info, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name)
		object = map->l_name;
	if (!realpath(object, origin))
		return vb_fail(errno, "cannot find %s", object);
	return find_near(path, origin, VB_LIB_TO_BIN, "verbena");
}

int vb_locate_library(char path[PATH_MAX], const char *command)
{
	return find_near(path, command, VB_BIN_TO_LIB, VB_LIBRARY_NAME);
}
