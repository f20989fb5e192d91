/* Running the user's program, and standing in for it. */
#pragma once

#include "util/base.h"

#include <signal.h>
#include <sys/signalfd.h>

/* As a shell has them. */
#define VB_EXIT_CANNOT_RUN 126
#define VB_EXIT_NOT_FOUND 127

/* Whether there is a file where a shell would look for the program `name`. */
bool vb_program_exists(const char *name);

/* Returns only if the program cannot be run, with an exit status and after one line. */
int vb_program_exec(char **argv);

/* The signals that a stand-in passes on: all but its own faults, SIGCHLD and those that stop it. */
void vb_program_signals(sigset_t *set);

/* Whether a terminal has sent it to its whole foreground process group, and not to us alone. */
bool vb_signal_is_from_terminal(const struct signalfd_siginfo *info);

/* Dies of the signal that the program died of, or returns the program's exit status. */
int vb_program_end_like(int wait_status);
