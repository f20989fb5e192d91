/* What the program's other threads are doing, as /proc tells it. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

#include <sys/types.h>
#include <time.h>

/* A thread, and how much it had run at some moment. */
struct vb_thread_mark {
	pid_t tid; /* 0 for none */
	clockid_t clock;
	vb_time had_run;
};

struct vb_thread_mark vb_thread_mark_self(void);

/* Whether it has hardly run since the mark, only because it waits for a processor. */
bool vb_thread_is_starved(const struct vb_thread_mark *mark);

/* Whether it is asleep in a call that would end if the descriptor became readable. */
bool vb_thread_may_await(pid_t tid, int fd);
