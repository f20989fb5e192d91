/* What the commands that run until they are stopped have in common. */
#include "cli/nvme/nvme.h"
#include "util/log.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

int vb_nvme_open_stop_signals(void)
{
	sigset_t signals;
	int fd;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? vb_fail(errno, "cannot watch for signals") : fd;
}

void vb_nvme_flush_announcement(void)
{
	fflush(stdout);
	clearerr(stdout);
}
