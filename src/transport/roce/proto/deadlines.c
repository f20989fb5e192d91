/* When a requester that hears nothing probes, times out, and gives up its share of the window. */
#include "transport/roce/proto/connection.h"

/* Below this, a peer's ordinary scheduling delays would look like loss. */
#define LEAST_SILENCE (400 * VB_US)
#define FIRST_SILENCE (1 * VB_MS)
/* What a peer that is awake needs to answer, beyond the round trip. */
#define ANSWER_TIME (60 * VB_US)
/* Each probe is a fresh draw of a path, so backing off early would only lengthen the tail. */
#define EVEN_PROBES 32
/* How long one silent connection may keep others from the window. */
#define LEAST_WRITE_OFF (10 * VB_MS)

vb_time vb_deadlines_silence(const struct vb_roce_peer *peer)
{
	const struct vb_rtt *rtt = &peer->congestion.rtt;
	vb_time measured =
		rtt->smoothed ? VB_MAX(3 * vb_rtt_recent(rtt), rtt->latest[0] + rtt->latest[0] / 2)
			      : FIRST_SILENCE;

	return VB_MAX(VB_MAX(measured, peer->least_interval), LEAST_SILENCE);
}

vb_time vb_deadlines_answer_time(const struct vb_roce_peer *peer)
{
	const struct vb_rtt *rtt = &peer->congestion.rtt;
	vb_time recent = vb_rtt_recent(rtt);

	if (!rtt->smoothed)
		return vb_deadlines_silence(peer) / 2;
	return VB_MAX(recent + recent / 4 + ANSWER_TIME, peer->least_interval / 2);
}

/* The first wait must outlast a healthy peer's delays; later ones, only the last probe's answer. */
vb_time vb_deadlines_next_probe(const struct vb_roce_qp *connection, vb_time now)
{
	const struct vb_recovery *recovery = &connection->recovery;
	vb_time silence, backed_off;

	if (connection->roce->strict)
		return VB_NEVER;
	if (recovery->probes && recovery->probes < EVEN_PROBES)
		return now + vb_deadlines_answer_time(connection->peer);
	silence = vb_deadlines_silence(connection->peer);
	if (!recovery->probes)
		return now + silence;
	backed_off = silence << VB_MIN(recovery->probes - EVEN_PROBES, 8);
	return now + VB_MAX(silence, VB_MIN(backed_off, VB_LONGEST_PROBE_INTERVAL));
}

/* Deadlines mostly move later, so the timer is left to fire early and set again. */
void vb_deadlines_arm(struct vb_roce_qp *connection)
{
	struct vb_recovery *recovery = &connection->recovery;
	vb_time first =
		VB_MIN(VB_MIN(recovery->timeout_at, recovery->act_at), recovery->write_off_at);

	if (!recovery->timer.armed || first < recovery->timer.deadline)
		vb_timer_set(connection->roce->timers, &recovery->timer, first);
}

void vb_deadlines_start(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;
	vb_time timeout = vb_ack_timeout(connection->qp->attr.timeout);

	if (recovery->timeout_at == VB_NEVER && timeout != VB_NEVER)
		recovery->timeout_at = now + timeout;
	if (recovery->act_at == VB_NEVER)
		recovery->act_at = vb_deadlines_next_probe(connection, now);
	if (recovery->write_off_at == VB_NEVER) {
		vb_time patience = 4 * vb_deadlines_silence(connection->peer);

		recovery->write_off_at = now + VB_MAX(patience, LEAST_WRITE_OFF);
	}
	vb_deadlines_arm(connection);
}

void vb_deadlines_clear(struct vb_recovery *recovery)
{
	recovery->timeout_at = recovery->act_at = recovery->write_off_at = VB_NEVER;
	recovery->slot_reserved = false;
}
