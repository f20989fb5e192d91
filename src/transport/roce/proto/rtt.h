/* A path's round-trip time, as samples show it. Its owner's lock guards it. Zeroed, it is empty. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

struct vb_rtt {
	vb_time smoothed, deviation; /* 0 before the first sample */
	vb_time latest[3];
	vb_time least[2]; /* of the present period, and of the one before */
	vb_time period_end;
};

void vb_rtt_sample(struct vb_rtt *rtt, vb_time sample, vb_time now);

/* A sample that may be too short, since an earlier copy of the packet may have been answered. */
void vb_rtt_glimpse(struct vb_rtt *rtt, vb_time sample);

/* The round trip with empty queues. */
static inline vb_time vb_rtt_least(const struct vb_rtt *rtt)
{
	return VB_MIN(rtt->least[0], rtt->least[1]);
}

/* The round trip of late, less the moments for which either end was not scheduled. */
static inline vb_time vb_rtt_recent(const struct vb_rtt *rtt)
{
	vb_time recent = VB_MIN(VB_MIN(rtt->latest[0], rtt->latest[1]), rtt->latest[2]);

	return VB_MAX(recent, vb_rtt_least(rtt));
}

/* How much of that is spent in queues. */
static inline vb_time vb_rtt_queueing(const struct vb_rtt *rtt)
{
	return vb_rtt_recent(rtt) - vb_rtt_least(rtt);
}
