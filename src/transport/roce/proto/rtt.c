#include "transport/roce/proto/rtt.h"

#include <stdlib.h>

/* A path that has become longer is known for such after one or two of these. */
#define PERIOD (2 * VB_SECOND)

void vb_rtt_glimpse(struct vb_rtt *rtt, vb_time sample)
{
	rtt->latest[2] = rtt->latest[1];
	rtt->latest[1] = rtt->latest[0];
	rtt->latest[0] = sample;
}

/* The filter is that of RFC 6298. */
void vb_rtt_sample(struct vb_rtt *rtt, vb_time sample, vb_time now)
{
	vb_time error = sample - rtt->smoothed;

	if (!rtt->smoothed) {
		*rtt = (struct vb_rtt){ .smoothed = VB_MAX(sample, 1),
					.deviation = sample / 2,
					.latest = { sample, sample, sample },
					.least = { sample, sample },
					.period_end = now + PERIOD };
		return;
	}
	rtt->smoothed += error / 8;
	rtt->deviation += (llabs(error) - rtt->deviation) / 4;
	vb_rtt_glimpse(rtt, sample);
	if (now >= rtt->period_end) {
		rtt->least[1] = rtt->least[0];
		rtt->least[0] = sample;
		rtt->period_end = now + PERIOD;
	}
	rtt->least[0] = VB_MIN(rtt->least[0], sample);
}
