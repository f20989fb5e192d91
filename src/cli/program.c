#include "cli/program.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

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

int vb_program_exec(char **argv)
{
	int err;

	execvp(argv[0], argv);
	err = errno;
	/* execvp blames permissions if any directory of PATH is closed to us, as after su. */
	if (err == EACCES && !strchr(argv[0], '/') && !vb_program_exists(argv[0]))
		err = ENOENT;
	fprintf(stderr, "verbena: cannot run '%s': %s\n", argv[0], strerror(err));
	return err == ENOENT ? VB_EXIT_NOT_FOUND : VB_EXIT_CANNOT_RUN;
}

void vb_program_signals(sigset_t *set)
{
	static const int own[] = { SIGCHLD, SIGSEGV, SIGBUS,  SIGFPE,
				   SIGILL,  SIGTSTP, SIGTTIN, SIGTTOU };

	sigfillset(set);
	for (size_t i = 0; i < VB_LEN(own); i++)
		sigdelset(set, own[i]);
}

bool vb_signal_is_from_terminal(const struct signalfd_siginfo *info)
{
	return info->ssi_code == SI_KERNEL &&
	       (info->ssi_signo == SIGINT || info->ssi_signo == SIGQUIT ||
		info->ssi_signo == SIGWINCH);
}

int vb_program_end_like(int wait_status)
{
	int number = WTERMSIG(wait_status);
	sigset_t set;

	if (WIFEXITED(wait_status))
		return WEXITSTATUS(wait_status);
	/* A core of ours would overwrite the program's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, number);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	return 128 + number;
}
