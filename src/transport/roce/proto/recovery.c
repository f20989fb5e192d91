/*
 * What a requester does when answers fail to come: NAKs, the ack timeout, RNR waits and, unless
 * the engine is strict, selective repeat and probes on other paths. Probes spend no retries and
 * move no timeout.
 */
#include "transport/roce/proto/connection.h"

/* A hole that needs more packets than this is repaired by going back, within the window. */
#define LONGEST_REPAIR 32
/* Between the probes of all connections to a peer, after a burst of PROBE_BURST. */
#define PROBE_SPACING (25 * VB_US)
#define PROBE_BURST 16

static bool is_probing(const struct vb_recovery *recovery)
{
	return recovery->state == VB_AWAIT_PROBE_ANSWER || recovery->state == VB_AWAIT_STRAGGLERS;
}

/*
 * Linux's rxe carries a repeated READ out again, and ends the connection if the key has gone by
 * then. Any copy may be the late one, so other devices get a READ again only when the
 * specification calls for it: after a NAK, a missing response or a timeout.
 */
static bool may_guess(const struct vb_roce_qp *connection)
{
	return !connection->requester.reads || connection->peer->kind == VB_PEER_SELECTIVE;
}

/*
 * Resent packets give no sample, so a peer that has become slow would be probed for ever. Waiting
 * twice as long until there is one finds its new round trip (Karn's rule).
 */
static void probe_answered(struct vb_roce_qp *connection)
{
	struct vb_recovery *recovery = &connection->recovery;
	struct vb_roce_peer *peer = connection->peer;

	peer->lane = connection->lane;
	peer->least_interval = VB_MAX(peer->least_interval,
				      VB_MIN(2 * recovery->interval, VB_LONGEST_PROBE_INTERVAL));
	if (vb_psn_before(recovery->probed_end, connection->requester.oldest))
		recovery->probed_end = connection->requester.oldest;
}

static enum vb_recovery_state state_after_progress(struct vb_roce_qp *connection)
{
	const struct vb_requester *requester = &connection->requester;
	struct vb_recovery *recovery = &connection->recovery;

	if (recovery->state == VB_AWAIT_PROBE_ANSWER)
		probe_answered(connection);
	if (!is_probing(recovery) || !vb_requester_has_in_flight(connection) ||
	    !vb_psn_before(requester->oldest, recovery->doubtful_end) ||
	    vb_psn_before(recovery->probed_end, requester->oldest))
		return VB_FLOWING;
	return VB_AWAIT_STRAGGLERS;
}

/*
 * A repair shows how long the queues are, while holes let no other packet be timed. It also shows
 * that the peer is not slow, so that Karn's rule need not starve a connection that loses much.
 */
static void time_repair(struct vb_roce_peer *peer, vb_time sample)
{
	vb_rtt_glimpse(&peer->congestion.rtt, sample);
	peer->least_interval = VB_MIN(peer->least_interval, 3 * sample);
}

static void follow_repair(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;
	uint32_t oldest = connection->requester.oldest;

	if (vb_psn_before(recovery->loss_end, oldest))
		recovery->loss_end = oldest;
	if (vb_psn_before(recovery->doubtful_end, oldest))
		recovery->doubtful_end = oldest;
	if (vb_unlikely(recovery->repairing) && !vb_psn_before(oldest, recovery->repair_end)) {
		recovery->repairing = false;
		if (!is_probing(recovery))
			time_repair(connection->peer, now - recovery->repaired_at);
	}
	if (oldest - recovery->repair_start > 8 * LONGEST_REPAIR && !recovery->repairing)
		recovery->repair_start = recovery->repair_end;
}

void vb_recovery_progress(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (vb_unlikely(recovery->cure != VB_NO_CURE)) {
		vb_roce_qp_count(connection, recovery->cure);
		recovery->cure = VB_NO_CURE;
	}
	follow_repair(connection, now);
	recovery->state = state_after_progress(connection);
	recovery->probes = recovery->probe_debt = 0;
	recovery->gone_back = recovery->not_ready = false;
	vb_deadlines_clear(recovery);
	if (recovery->state == VB_AWAIT_STRAGGLERS)
		recovery->act_at = now + VB_MAX(recovery->interval / 2,
						vb_deadlines_answer_time(connection->peer));
	if (vb_requester_has_in_flight(connection))
		vb_deadlines_start(connection, now);
}

/* All that is in flight was sent under the old window, so its losses are one event. */
static void reduce_window(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (vb_psn_before(connection->requester.oldest, recovery->loss_end))
		return;
	recovery->loss_end = connection->requester.unused;
	vb_congestion_lost(&connection->peer->congestion, now);
}

/* The deadlines start again when the first packet has gone, which may need a turn first. */
static void go_back(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	recovery->state = VB_FLOWING;
	recovery->gone_back = true;
	recovery->act_at = recovery->write_off_at = VB_NEVER;
	recovery->slot_reserved = recovery->repairing = false;
	recovery->repair_start = recovery->repair_end;
	recovery->doubtful_end = connection->requester.oldest;
	vb_congestion_lost(&connection->peer->congestion, now);
	recovery->loss_end = connection->requester.unused;
	vb_requester_go_back(connection);
	vb_schedule(connection);
}

/* A NAK shows only where a hole begins. One close behind the last repair doubles the guess. */
static uint32_t guess_hole(const struct vb_roce_qp *connection)
{
	const struct vb_recovery *recovery = &connection->recovery;
	uint32_t last = recovery->repair_end - recovery->repair_start;
	int32_t distance = (int32_t)(connection->requester.oldest - recovery->repair_end);

	return last && distance <= 2 * ((int64_t)last - 1) ? 2 * last : 1;
}

/* Sends `count` PSNs again from the oldest on, for a hole of `lost` packets. */
static void repair(struct vb_roce_qp *connection, uint32_t count, uint32_t lost, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (lost > 2 || !vb_congestion_is_chance(&connection->peer->congestion))
		reduce_window(connection, now);
	connection->requester.timing = false;
	recovery->state = VB_FLOWING;
	recovery->gone_back = recovery->repairing = true;
	recovery->slot_reserved = false;
	recovery->repair_start = connection->requester.oldest;
	recovery->repair_end = vb_requester_repeat(connection, count);
	vb_roce_flush(connection->roce);
	recovery->repaired_at = now;
	recovery->doubtful_end = connection->requester.next;
	recovery->act_at = VB_NEVER;
	vb_deadlines_start(connection, now);
}

static bool spend_retry(struct vb_roce_qp *connection)
{
	vb_roce_qp_count(connection, VB_COUNTER_COMPLETER_RETRY_ERR);
	connection->recovery.timeout_at = VB_NEVER;
	if (vb_sq_retry(connection->qp))
		return true;
	vb_requester_stop(connection);
	return false;
}

/* Returns whether a sign of loss is news, and the connection may still act on it. */
static bool heed_loss(struct vb_roce_qp *connection)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (recovery->state == VB_AWAIT_RNR_TIMER || recovery->state == VB_AWAIT_RNR_ANSWER)
		return false;
	if (is_probing(recovery))
		return true;
	if (recovery->gone_back || recovery->repairing)
		return false;
	/* Going back would have filled this hole with the one before it, for the same retry. */
	if (vb_requester_is_selective(connection) &&
	    vb_psn_before(connection->requester.oldest, recovery->doubtful_end))
		return true;
	if (!spend_retry(connection))
		return false;
	recovery->cure = VB_COUNTER_RECOVERED_BY_NAK;
	return true;
}

static bool may_repair(const struct vb_roce_qp *connection)
{
	return vb_requester_is_selective(connection) && vb_requester_has_in_flight(connection);
}

void vb_recovery_nak(struct vb_roce_qp *connection, vb_time now)
{
	uint32_t count = guess_hole(connection);

	if (!heed_loss(connection))
		return;
	/* A READ request that was lost must come whole, since its PSNs are taken at once. */
	if (may_repair(connection) && count <= LONGEST_REPAIR)
		repair(connection, vb_requester_whole_requests(connection, count), count, now);
	else
		go_back(connection, now);
}

VB_OUT_OF_LINE void vb_recovery_gap(struct vb_roce_qp *connection, uint32_t psn, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;
	/* Responses that start over, and still lack the first, show that it was lost again. */
	bool lost_again = may_repair(connection) && vb_psn_before(psn, recovery->latest_gap);
	uint32_t missing;

	recovery->latest_gap = psn;
	if (recovery->repairing && !is_probing(recovery))
		return;
	if (lost_again && recovery->gone_back && recovery->state == VB_FLOWING) {
		missing = vb_requester_missing(connection);
		repair(connection, missing, missing, now);
		return;
	}
	if (!recovery->gone_back)
		vb_roce_qp_count(connection, VB_COUNTER_IMPLIED_NAK_SEQ_ERR);
	else if (!is_probing(recovery))
		return;
	if (!heed_loss(connection))
		return;
	missing = vb_requester_missing(connection);
	if (may_repair(connection))
		repair(connection, missing, missing, now);
	else
		go_back(connection, now);
}

void vb_recovery_not_ready(struct vb_roce_qp *connection, uint8_t timer_code, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;
	bool probe_caused_it = recovery->not_ready && recovery->probe_debt;

	recovery->probe_debt -= probe_caused_it;
	if (recovery->state == VB_AWAIT_RNR_TIMER)
		return;
	if (!probe_caused_it && !vb_sq_retry_rnr(connection->qp)) {
		vb_requester_stop(connection);
		return;
	}
	/* The peer is there, so the silences before this do not add up to a failure. */
	connection->qp->sq.retries_left = connection->qp->attr.retry_cnt;
	recovery->state = VB_AWAIT_RNR_TIMER;
	recovery->not_ready = true;
	recovery->probes = 0;
	recovery->repairing = false;
	vb_deadlines_clear(recovery);
	recovery->act_at = now + vb_rnr_delay(timer_code);
	vb_requester_go_back(connection);
	vb_deadlines_arm(connection);
}

/* Returns false if the probe must wait for the slot that it has been given. */
static bool take_probe_slot(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;
	struct vb_roce_peer *peer = connection->peer;

	if (recovery->slot_reserved) {
		recovery->slot_reserved = false;
		return true;
	}
	peer->probe_slot = VB_MAX(peer->probe_slot, now - PROBE_BURST * PROBE_SPACING);
	peer->probe_slot += PROBE_SPACING;
	if (peer->probe_slot <= now)
		return true;
	recovery->slot_reserved = true;
	recovery->act_at = peer->probe_slot;
	return false;
}

/* Tries to hear what kind the peer is, on any path, and leaves the connection on its own. */
static void greet(struct vb_roce_qp *connection)
{
	const struct vb_sq *sq = &connection->qp->sq;
	uint8_t lane = connection->lane;

	vb_roce_qp_set_lane(connection, lane + 1 + connection->recovery.probes);
	if (vb_sq_at(sq, sq->head)->request.op == VB_OP_READ)
		vb_requester_greet(connection);
	else
		vb_requester_repeat(connection, 1);
	vb_roce_qp_set_lane(connection, lane);
}

static void repeat_on_new_lane(struct vb_roce_qp *connection)
{
	struct vb_requester *requester = &connection->requester;
	struct vb_recovery *recovery = &connection->recovery;
	const struct vb_roce_peer *peer = connection->peer;
	uint32_t count = vb_requester_missing(connection);

	/* Unless later answers show that the request arrived, it must come whole. */
	if (!vb_psn_before(requester->oldest, requester->executed))
		count = vb_requester_whole_requests(connection, 1);
	vb_roce_qp_change_lane(connection);
	recovery->probed_end = vb_requester_repeat(connection, count);
	/* A sample that may include a stall is better than none, on a path that may be that long.
	 */
	if (vb_psn_before(requester->timed_psn, recovery->probed_end) ||
	    (peer->congestion.rtt.smoothed && !peer->least_interval))
		requester->timing = false;
	recovery->doubtful_end = requester->next;
	recovery->interval = vb_deadlines_silence(peer);
	if (recovery->state != VB_AWAIT_RNR_ANSWER)
		recovery->state = VB_AWAIT_PROBE_ANSWER;
	recovery->cure = VB_COUNTER_RECOVERED_BY_PROBE;
}

static void probe(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (!vb_requester_has_in_flight(connection) ||
	    (!may_guess(connection) && connection->peer->kind != VB_PEER_UNHEARD) ||
	    !take_probe_slot(connection, now))
		return;
	vb_roce_qp_count(connection, VB_COUNTER_PROBES_SENT);
	if (may_guess(connection))
		repeat_on_new_lane(connection);
	else
		greet(connection);
	recovery->probes++;
	recovery->probe_debt++;
	recovery->act_at = vb_deadlines_next_probe(connection, now);
}

static void act(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	recovery->act_at = VB_NEVER;
	switch (recovery->state) {
	case VB_FLOWING:
	case VB_AWAIT_PROBE_ANSWER:
	case VB_AWAIT_RNR_ANSWER:
		probe(connection, now);
		break;
	case VB_AWAIT_STRAGGLERS:
		/* They were lost, and not slow. */
		connection->peer->least_interval =
			VB_MIN(connection->peer->least_interval, recovery->interval);
		recovery->state = VB_FLOWING;
		if (may_guess(connection))
			go_back(connection, now);
		break;
	case VB_AWAIT_RNR_TIMER:
		recovery->state = VB_AWAIT_RNR_ANSWER;
		vb_schedule(connection);
		break;
	case VB_AWAIT_PACING:
		recovery->state = VB_FLOWING;
		vb_schedule_now(connection, now);
		break;
	}
}

static void time_out(struct vb_roce_qp *connection, vb_time now)
{
	connection->recovery.timeout_at = VB_NEVER;
	if (!vb_requester_has_in_flight(connection))
		return;
	if (now - connection->peer->heard_at >= vb_ack_timeout(connection->qp->attr.timeout))
		connection->peer->silent = true;
	vb_roce_qp_count(connection, VB_COUNTER_LOCAL_ACK_TIMEOUT_ERR);
	if (!spend_retry(connection))
		return;
	if (!connection->roce->strict && !may_guess(connection))
		vb_roce_qp_change_lane(connection);
	go_back(connection, now);
	connection->recovery.gone_back = false;
	connection->recovery.cure = VB_COUNTER_RECOVERED_BY_TIMEOUT;
}

static void write_off(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_roce_peer *peer = connection->peer;

	connection->recovery.write_off_at = VB_NEVER;
	/* Until it has been timed, the path may be just that long. */
	if (!vb_list_empty(&peer->waiting) && peer->congestion.rtt.smoothed)
		vb_congestion_lost(&peer->congestion, now);
	vb_requester_refund(connection, connection->requester.charged);
}

static void expire(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (vb_qp_state(connection->qp) == IBV_QPS_ERR) {
		vb_requester_stop(connection);
		return;
	}
	if (now >= recovery->timeout_at)
		time_out(connection, now);
	if (now >= recovery->act_at)
		act(connection, now);
	if (now >= recovery->write_off_at)
		write_off(connection, now);
	vb_deadlines_arm(connection);
}

static void fire(struct vb_timer *timer, vb_time now)
{
	struct vb_roce_qp *connection = vb_container_of(timer, struct vb_roce_qp, recovery.timer);

	vb_spin_lock(&connection->qp->lock);
	expire(connection, now);
	vb_spin_unlock(&connection->qp->lock);
	vb_roce_run(connection->roce, now);
}

void vb_recovery_init(struct vb_roce_qp *connection)
{
	connection->recovery.timer.fire = fire;
	vb_requester_start(connection);
}
