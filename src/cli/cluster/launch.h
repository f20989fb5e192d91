/*
 * What `verbena on` asks of a host: a program, and all that it would inherit from the caller.
 *
 * It is one message. The first descriptor with it is a file of strings: the working directory, the
 * arguments and the environment. After it the caller sends a vb_signal_message for each signal, and
 * the host answers once, with the program's wait status as an int.
 */
#pragma once

#include "util/base.h"

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/types.h>

/* One message carries 253. */
#define VB_LAUNCH_MAX_FDS 250

struct vb_launch_header {
	bool keeps_terminal; /* it stays in the cluster's process group, instead of a new session */
	uint32_t argument_count, variable_count, fd_count;
	int fd_numbers[VB_LAUNCH_MAX_FDS];
	sigset_t blocked, ignored;
	cpu_set_t processors;
	struct rlimit limits[RLIM_NLIMITS];
	mode_t umask;
};

struct vb_signal_message {
	int number;
	bool to_group;
};

/* As a host has received it. It lasts until the process ends. */
struct vb_launch {
	struct vb_launch_header header;
	int fds[VB_LAUNCH_MAX_FDS];
	char *directory, **argv, **environment;
};

/* `blocked` is the signal mask for the program. Returns 0, or a negative errno after a report. */
int vb_launch_send(int socket_fd, char **argv, const sigset_t *blocked, bool keeps_terminal);

/* False if the caller has gone, or is no `verbena on` of this build. */
bool vb_launch_receive(int socket_fd, struct vb_launch *request);

/* Takes on the caller's state, in a process that is about to exec. False after a report. */
bool vb_launch_adopt(const struct vb_launch *request);
