/* The subcommands of `verbena`. Each lives in a file of its own, and registers itself. */
#pragma once

#include "hub/protocol/config.h"

/* For a command line that cannot be understood. Other failures exit with 1. */
#define VB_EXIT_USAGE 2

struct vb_command {
	const char *name;
	const char *summary; /* one line of `verbena --help` */
	/* argv[0] is the subcommand's name. Returns the exit status, and answers --help itself. */
	int (*run)(int argc, char **argv);
	struct vb_command *next;
};

void vb_command_register(struct vb_command *command);

#define VB_COMMAND(command_name, command_run, command_summary)                                     \
	__attribute__((constructor)) static void register_##command_run(void)                      \
	{                                                                                          \
		static struct vb_command command = { command_name, command_summary, command_run,   \
						     NULL };                                       \
		vb_command_register(&command);                                                     \
	}

/* The absolute path of the running `verbena`. */
const char *vb_self_path(void);

/* Whether this process has Verbena's library preloaded. */
bool vb_is_preloaded(void);

/* Puts the library in LD_PRELOAD, for programs started from now on. 0 or a negative errno. */
int vb_export_preload(void);

/*
 * Returns 0 if the library is preloaded. Otherwise it runs this subcommand again with it, and
 * returns a negative errno only if that fails.
 */
int vb_restart_preloaded(int argc, char **argv);
