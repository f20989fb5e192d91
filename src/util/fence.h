/* Fences that are put on other threads from outside, by membarrier(2), so that those need none. */
#pragma once

#include "util/base.h"

enum vb_fence_scope {
	VB_FENCE_PROCESS,
	VB_FENCE_HOST,
};

/* Whether this process can put fences on others. */
bool vb_fence_is_possible(void);

/* Lets fences reach this process. False if it has threads already, or the kernel cannot do it. */
bool vb_fence_accept(enum vb_fence_scope scope);

/* Returns once every thread that accepts them has passed a full fence. */
void vb_fence_others(enum vb_fence_scope scope);
