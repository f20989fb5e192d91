#include "util/batching.h"

#include <sched.h>

#define LEAST_DEPTH 4
#define ROUNDS 256

static bool change_policy(int from, int to)
{
	return sched_getscheduler(0) == from &&
	       sched_setscheduler(0, to, &(struct sched_param){ 0 }) == 0;
}

void vb_batching_follow(struct vb_batching *batching, uint32_t requests_in_flight)
{
	if (requests_in_flight >= LEAST_DEPTH) {
		if (!batching->credit)
			batching->has_changed = change_policy(SCHED_OTHER, SCHED_BATCH);
		batching->credit = ROUNDS;
	} else if (batching->credit && !--batching->credit && batching->has_changed) {
		change_policy(SCHED_BATCH, SCHED_OTHER);
	}
}
