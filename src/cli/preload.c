/* Getting the library under programs. */
#include "cli/command.h"
#include "hub/protocol/locate.h"
#include "util/log.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

const char *vb_self_path(void)
{
	static char path[PATH_MAX];

	if (!*path && !realpath("/proc/self/exe", path) &&
	    !realpath(vb_pointer(getauxval(AT_EXECFN)), path))
		strcpy(path, "/proc/self/exe");
	return path;
}

static bool is_our_library(const char *path)
{
	const char *slash = strrchr(path, '/');

	return strcmp(slash ? slash + 1 : path, VB_LIBRARY_NAME) == 0;
}

static int match_library(struct dl_phdr_info *object, size_t size VB_UNUSED, void *data VB_UNUSED)
{
	return is_our_library(object->dlpi_name);
}

bool vb_is_preloaded(void)
{
	return dl_iterate_phdr(match_library, NULL);
}

/* Puts `item` at the start of a list that colons separate, unless it is there. */
static int prepend(const char *variable, const char *item)
{
	const char *old = getenv(variable);
	size_t length = strlen(item);
	char *list;
	int err;

	if (!old || !*old)
		return setenv(variable, item, 1);
	if (strncmp(old, item, length) == 0 && (!old[length] || old[length] == ':'))
		return 0;
	if (asprintf(&list, "%s:%s", item, old) < 0)
		return -1;
	err = setenv(variable, list, 1);
	free(list);
	return err;
}

/* Ours goes last, since a sanitizer's runtime wants to be first, and replaces any other copy. */
static int add_to_preload(const char *library)
{
	const char *old = getenv("LD_PRELOAD");
	char *words = strdup(old ? old : ""), *rest = words, *list = NULL;
	size_t size;
	FILE *out = words ? open_memstream(&list, &size) : NULL;
	int err = -1;

	if (out) {
		for (const char *word; (word = strsep(&rest, ": "));)
			if (*word && !is_our_library(word))
				fprintf(out, "%s:", word);
		fputs(library, out);
		err = fclose(out) ? -1 : setenv("LD_PRELOAD", list, 1);
	}
	free(list);
	free(words);
	return err;
}

int vb_export_preload(void)
{
	char path[PATH_MAX], *library = path;
	int err = vb_locate_library(path, vb_self_path());

	if (err)
		return err;
	if (strchr(path, ':') || (strchr(path, ' ') && strchr(path, ';'))) {
		vb_warn("the dynamic loader cannot preload %s; move it to a path without ':' or "
			"';'",
			path);
		return -EINVAL;
	}
	/* LD_PRELOAD cannot hold a space, but the search path can. */
	if (strchr(path, ' ')) {
		library = strrchr(path, '/');
		*library++ = '\0';
		err = prepend("LD_LIBRARY_PATH", path);
	}
	/* ASan refuses to start behind any preloaded library; ours leaves malloc to it. */
	if (err || add_to_preload(library) || prepend("ASAN_OPTIONS", "verify_asan_link_order=0"))
		return vb_fail(errno, "cannot set the environment");
	return 0;
}

int vb_restart_preloaded(int argc, char **argv)
{
	const char *preload = getenv("LD_PRELOAD");
	const char **words;
	int err;

	if (vb_is_preloaded())
		return 0;
	if (preload && strstr(preload, VB_LIBRARY_NAME)) {
		vb_warn("the dynamic loader did not preload %s; is it on a noexec mount?", preload);
		return -ELIBACC;
	}
	err = vb_export_preload();
	if (err)
		return err;
	words = calloc((size_t)argc + 2, sizeof(*words));
	if (words) {
		words[0] = program_invocation_name;
		memcpy(words + 1, argv, (size_t)argc * sizeof(*words));
		execv(vb_self_path(), (char **)words);
	}
	err = vb_fail(errno, "cannot run %s", vb_self_path());
	free(words);
	return err;
}
