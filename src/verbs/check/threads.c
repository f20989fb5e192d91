#include "verbs/check/threads.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FAIR_CHANCE (2 * VB_MS)

enum {
	UNKNOWN = -1,
	RUNNABLE = -2,
};

/* The system call that the thread is in, and its first argument. */
static long call_of(pid_t tid, long *argument)
{
	char text[64], *rest = text;
	long call = UNKNOWN;
	FILE *file;

	snprintf(text, sizeof(text), "/proc/self/task/%d/syscall", (int)tid);
	file = fopen(text, "re");
	if (!file)
		return UNKNOWN;
	if (fgets(text, sizeof(text), file))
		call = strncmp(text, "running", 7) == 0 ? RUNNABLE : strtol(text, &rest, 10);
	*argument = strtol(rest, NULL, 16);
	fclose(file);
	return call;
}

static vb_time time_run(clockid_t clock)
{
	struct timespec time;

	return clock_gettime(clock, &time) < 0 ? VB_NEVER : time.tv_sec * VB_SECOND + time.tv_nsec;
}

struct vb_thread_mark vb_thread_mark_self(void)
{
	struct vb_thread_mark mark = { .tid = (pid_t)syscall(SYS_gettid) };

	pthread_getcpuclockid(pthread_self(), &mark.clock);
	mark.had_run = time_run(mark.clock);
	return mark;
}

bool vb_thread_is_starved(const struct vb_thread_mark *mark)
{
	long argument;

	return mark->tid && time_run(mark->clock) - mark->had_run < FAIR_CHANCE &&
	       call_of(mark->tid, &argument) == RUNNABLE;
}

bool vb_thread_may_await(pid_t tid, int fd)
{
	static const long calls[] = {
#ifdef SYS_poll
		SYS_poll,  SYS_select,	 SYS_epoll_wait,
#endif
		SYS_ppoll, SYS_pselect6, SYS_epoll_pwait, SYS_io_uring_enter,
	};
	long argument = -1, call = call_of(tid, &argument);

	for (size_t i = 0; i < VB_LEN(calls); i++)
		if (call == calls[i])
			return true;
	return call == SYS_read && argument == fd;
}
