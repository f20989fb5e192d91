/* Standing in for a program that runs on a host. */
#pragma once

#include "cli/summary/summary.h"

enum vb_remote_style {
	/* The cluster's COMMAND. It shares our process group, so the terminal signals it directly.
	 */
	VB_REMOTE_COMMAND,
	/* `verbena on`. Signals from the terminal go to its process group, and others to it alone.
	 */
	VB_REMOTE_PROGRAM,
	/* `ssh`. A shell stands in between, so every signal goes to the process group. */
	VB_REMOTE_SHELL,
};

/*
 * Runs it with our descriptors, environment and signals. Returns its wait status, or a negative
 * errno after one line: -ECONNRESET if its host crashed. Signals stay blocked. `summary` may be
 * NULL.
 */
int vb_remote_run(unsigned host, char **argv, enum vb_remote_style style,
		  struct vb_summary *summary);
