/* Deadlines in a pairing heap. It allocates nothing, reads no clock and takes no lock. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

/* Zero it and set `fire` before use. */
struct vb_timer {
	void (*fire)(struct vb_timer *timer, vb_time now);
	vb_time deadline;
	bool armed;
	struct vb_timer *child, *sibling;
	struct vb_timer *before; /* the elder sibling, or else the parent */
};

/* Empty when zeroed. */
struct vb_timers {
	struct vb_timer *root;
};

/* Arms or moves a timer; VB_NEVER cancels it. */
void vb_timer_set(struct vb_timers *timers, struct vb_timer *timer, vb_time deadline);
void vb_timer_cancel(struct vb_timers *timers, struct vb_timer *timer);

/* Disarms and fires all that is due. A callback may set, cancel or free any timer. */
void vb_timers_run(struct vb_timers *timers, vb_time now);

static inline vb_time vb_timers_next(const struct vb_timers *timers)
{
	return timers->root ? timers->root->deadline : VB_NEVER;
}
