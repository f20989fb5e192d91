/*
 * A server thread that preempts its client at every request never sees more than one at a time,
 * if they share a processor. Under SCHED_BATCH it waits until the client has sent all that it has.
 * A lone request must not wait so for a busy neighbour, so this ends after a run of such requests.
 */
#pragma once

#include "util/base.h"

/* Zeroed at first. One for each thread. */
struct vb_batching {
	uint32_t credit; /* rounds of work before it ends */
	bool has_changed;
};

/* After each round that did any work. A policy that the user has chosen stays. */
void vb_batching_follow(struct vb_batching *batching, uint32_t requests_in_flight);
