/* Holding every thread of a process still with ptrace, for the helper of stop.h. */
#pragma once

#include "util/clock.h"

/*
 * `member` is a thread of the process. Returns 0, -EBUSY if a thread stays in an uninterruptible
 * wait for `patience`, or -EPERM. Call vb_tracer_release either way. Threads run on until `*began`.
 */
int vb_tracer_stop_all(int process, int member, vb_time patience, vb_time *began);

/* Returns when the threads went on; it may wait longer, for those that had not stopped. */
vb_time vb_tracer_release(void);

/* vb_now, but by a bare system call. */
vb_time vb_tracer_now(void);
