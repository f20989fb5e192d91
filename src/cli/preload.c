/* Getting the library under programs, with those of --preload and --rsockets. */
#include "cli/command.h"
#include "hub/protocol/locate.h"
#include "util/log.h"

#include <argz.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#define LIBRSPRELOAD "librspreload.so"
#define COMPLEMENT "libverbena-rsockets.so"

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

/* The entries of LD_PRELOAD to be, in the form of <argz.h>. */
struct preload_list {
	char *entries;
	size_t size;
};

static char *find_entry(const struct preload_list *list, const char *name)
{
	for (char *entry = NULL; (entry = argz_next(list->entries, list->size, entry));)
		if (strncmp(basename(entry), name, strlen(name)) == 0)
			return entry;
	return NULL;
}

static void drop_entries(struct preload_list *list, const char *name)
{
	for (char *entry; (entry = find_entry(list, name));)
		argz_delete(&list->entries, &list->size, entry);
}

/* Puts a library last, unless it is in the list. May change `path`. */
static int append(struct preload_list *list, char *path)
{
	char *name = path;

	if (strchr(path, ':') || (strchr(path, ' ') && strchr(path, ';'))) {
		vb_warn("the dynamic loader cannot preload %s; move it to a path without ':' or "
			"';'",
			path);
		return -EINVAL;
	}
	if (strchr(basename(path), ' ')) {
		vb_warn("the dynamic loader cannot preload %s; take the space out of its name",
			path);
		return -EINVAL;
	}
	/* LD_PRELOAD cannot hold a space, but the search path can. */
	if (strchr(path, ' ')) {
		name = strrchr(path, '/');
		*name++ = '\0';
		if (prepend("LD_LIBRARY_PATH", path))
			return vb_fail(errno, "cannot set the environment");
	}
	for (char *entry = NULL; (entry = argz_next(list->entries, list->size, entry));)
		if (strcmp(entry, name) == 0)
			return 0;
	return argz_add(&list->entries, &list->size, name) ? -ENOMEM : 0;
}

/* The loader would only warn, and run the program without it. So it is asked first. */
static int check_loadable(const char *entry, const char *given)
{
	char complaint[512] = "";
	FILE *loader;

	setenv("VB_LIBRARY", entry, 1);
	setenv("VB_COMMAND", vb_self_path(), 1);
	/* NOLINTNEXTLINE(cert-env33-c): the line is constant */
	loader = popen("LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=$VB_LIBRARY \"$VB_COMMAND\" "
		       "2>&1 >/dev/null",
		       "re");
	unsetenv("VB_LIBRARY");
	unsetenv("VB_COMMAND");
	if (!loader)
		return vb_fail(errno, "cannot check %s", given);
	if (fgets(complaint, sizeof(complaint), loader))
		vb_warn("cannot preload %s: %.*s", given, (int)strcspn(complaint, "\n"), complaint);
	pclose(loader);
	return *complaint ? -ELIBACC : 0;
}

/* `given` is a file, or a name for the loader to search. `chosen` gets a form that holds anywhere.
 */
static int append_chosen(struct preload_list *list, const char *given, struct preload_list *chosen)
{
	char path[PATH_MAX];
	const char *entry;

	if (!realpath(given, path)) {
		if (strchr(given, '/'))
			return vb_fail(errno, "cannot preload %s", given);
		snprintf(path, sizeof(path), "%s", given);
	}
	if (argz_add(&chosen->entries, &chosen->size, path))
		return -ENOMEM;
	entry = strchr(path, ' ') ? basename(path) : path;
	return append(list, path) ?: check_loadable(entry, given);
}

static int export_list(const char *variable, struct preload_list *list)
{
	argz_stringify(list->entries, list->size, ':');
	return setenv(variable, list->entries, 1) ? vb_fail(errno, "cannot set %s", variable) : 0;
}

/* Takes the items of a variable, between any of `separators`. */
static int import_list(struct preload_list *list, const char *variable, const char *separators)
{
	char *words = strdup(getenv(variable) ?: ""), *rest = words;
	int err = words ? 0 : ENOMEM;

	for (const char *word; !err && (word = strsep(&rest, separators));)
		if (*word)
			err = argz_add(&list->entries, &list->size, word);
	free(words);
	return -err;
}

static int append_all_chosen(struct preload_list *list)
{
	struct preload_list given = { 0 }, chosen = { 0 };
	int err = import_list(&given, "VERBENA_PRELOAD", ",:");

	for (char *entry = NULL; !err && (entry = argz_next(given.entries, given.size, entry));)
		err = append_chosen(list, entry, &chosen);
	if (!err && chosen.size)
		err = export_list("VERBENA_PRELOAD", &chosen);
	free(given.entries);
	free(chosen.entries);
	return err;
}

/* It lies under the folder of librdmacm, so LD_LIBRARY_PATH chooses both. */
static int find_librspreload(char path[PATH_MAX])
{
	Dl_info info = { .dli_fname = "/usr/lib/librdmacm.so.1" };

	dladdr(dlsym(RTLD_DEFAULT, "rsocket"), &info);
	snprintf(path, PATH_MAX, "%.*srsocket/" LIBRSPRELOAD,
		 (int)(basename(info.dli_fname) - info.dli_fname), info.dli_fname);
	if (access(path, R_OK) == 0)
		return 0;
	vb_warn("--rsockets needs %s. It is in the package librdmacm1 (Debian, Ubuntu), librdmacm "
		"(Fedora) or rdma-core (conda-forge); name another copy with --preload",
		path);
	return -ENOENT;
}

/* Our complement to librspreload goes just in front of it. `ours` is the main library's path. */
static int append_rsockets(struct preload_list *list, const char *ours)
{
	const char *chosen = find_entry(list, LIBRSPRELOAD);
	char theirs[PATH_MAX], complement[PATH_MAX];

	if (chosen)
		snprintf(theirs, sizeof(theirs), "%s", chosen);
	else if (find_librspreload(theirs))
		return -ENOENT;
	snprintf(complement, sizeof(complement), "%.*s" COMPLEMENT, (int)(basename(ours) - ours),
		 ours);
	if (access(complement, R_OK) < 0)
		return vb_fail(errno, "--rsockets needs %s", complement);
	drop_entries(list, LIBRSPRELOAD);
	drop_entries(list, COMPLEMENT);
	return append(list, complement) ?: append(list, theirs);
}

static int parse_rsockets(bool *wanted)
{
	const char *value = getenv("VERBENA_RSOCKETS") ?: "";

	*wanted = strcmp(value, "1") == 0;
	if (*wanted || !*value || strcmp(value, "0") == 0)
		return 0;
	vb_warn("VERBENA_RSOCKETS is '%s'; it must be 1 or 0", value);
	return -EINVAL;
}

/*
 * What was there stays first, as a sanitizer's runtime wants. Ours goes last, nearest to libc, and
 * replaces any other copy.
 */
static int fill_list(struct preload_list *list)
{
	char ours[PATH_MAX];
	bool rsockets;
	int err = vb_locate_library(ours, vb_self_path());

	err = err ?: parse_rsockets(&rsockets);
	err = err ?: import_list(list, "LD_PRELOAD", ": ");
	err = err ?: append_all_chosen(list);
	if (!err && rsockets)
		err = append_rsockets(list, ours);
	drop_entries(list, VB_LIBRARY_NAME);
	return err ?: append(list, ours);
}

int vb_export_preload(void)
{
	struct preload_list list = { 0 };
	int err = fill_list(&list) ?: export_list("LD_PRELOAD", &list);

	free(list.entries);
	/* ASan refuses to start behind any preloaded library; ours leaves malloc to it. */
	if (!err && prepend("ASAN_OPTIONS", "verify_asan_link_order=0"))
		return vb_fail(errno, "cannot set the environment");
	return err;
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
