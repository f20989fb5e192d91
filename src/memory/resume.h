/*
 * A stop ends a system call as a signal would. The kernel restarts most calls unseen, but some
 * return EINTR, and a write that has made progress returns short. This makes those carry on.
 */
#pragma once

#include "util/base.h"

/* For the tracer of a thread that is stopped. */
void vb_resume_call(int thread);
