/* verbena run */
#include "cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* As a shell has them. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static const struct vb_usage usage = {
	.command = "run",
	.help = "Usage: verbena run [OPTIONS] -- PROGRAM [ARGUMENT...]\n"
		"Run PROGRAM so that it and its children see the RDMA device verbena0.\n"
		"The pid, signals and exit status are PROGRAM's own.\n\n"
		"Options:\n",
	.set = VB_OPTIONS_RUN,
	.takes_operands = true,
};

bool vb_program_exists(const char *name)
{
	const char *folders = getenv("PATH");
	char path[PATH_MAX];

	if (strchr(name, '/') || !folders)
		return access(name, F_OK) == 0;
	for (;; folders++) {
		int length = (int)strcspn(folders, ":");

		snprintf(path, sizeof(path), "%.*s%s%s", length, folders, length ? "/" : "", name);
		if (access(path, F_OK) == 0)
			return true;
		folders += length;
		if (!*folders)
			return false;
	}
}

static int run_program(int argc, char **argv)
{
	struct vb_config config;
	int status, err;

	vb_next_option(&usage, argc, argv);
	if (optind == argc)
		return vb_usage_error("run", "no program to run");
	status = vb_settle_options(&config);
	if (status)
		return status;
	if (vb_export_preload())
		return 1;
	execvp(argv[optind], argv + optind);
	err = errno;
	/* execvp blames permissions if any directory of PATH is closed to us, as after su. */
	if (err == EACCES && !strchr(argv[optind], '/') && !vb_program_exists(argv[optind]))
		err = ENOENT;
	fprintf(stderr, "verbena: cannot run '%s': %s\n", argv[optind], strerror(err));
	return err == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

VB_COMMAND("run", run_program, "run a program with the RDMA device verbena0")
