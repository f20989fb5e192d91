/*
 * A stop ends a system call as a signal would. The kernel restarts most calls unseen, but some
 * return EINTR, and a write that has made progress returns short. This makes those carry on.
 */
#pragma once

#include "util/base.h"

/* Whether it is written for this processor. If not, no thread may be stopped. */
#if defined(__x86_64__)
#define VB_CAN_RESUME true
#else
#define VB_CAN_RESUME false
#endif

/* For the tracer of a thread that is stopped. */
void vb_resume_call(int thread);
