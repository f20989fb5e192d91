/*
 * What a requester does when answers fail to come: NAKs, the ack timeout, RNR waits and, unless
 * the engine is strict, probes on other paths. Probes spend no retries and move no timeout.
 */
#include "transport/roce/proto/connection.h"

/* Below this, a peer's ordinary scheduling delays would look like loss. */
#define LEAST_PROBE_INTERVAL (400 * VB_US)
#define FIRST_PROBE_INTERVAL (1 * VB_MS)
#define LONGEST_PROBE_INTERVAL (64 * VB_MS)
/* Each probe is a fresh draw of a path, so backing off early would only lengthen the tail. */
#define EVEN_PROBES 32
/* Between the probes of all connections to a peer, after a burst of PROBE_BURST. */
#define PROBE_SPACING (25 * VB_US)
#define PROBE_BURST 16
/* How long one silent connection may keep others from the window. */
#define LEAST_WRITE_OFF (10 * VB_MS)

static vb_time base_interval(const struct vb_roce_peer *peer)
{
	vb_time measured = peer->round_trip ? 3 * peer->round_trip + 4 * peer->deviation
					    : FIRST_PROBE_INTERVAL;

	return VB_MAX(VB_MAX(measured, peer->least_interval), LEAST_PROBE_INTERVAL);
}

/* The first wait must outlast a healthy peer's delays; later ones, only the last probe's answer. */
static vb_time next_probe_at(const struct vb_roce_qp *connection, vb_time now)
{
	uint32_t probes = connection->recovery.probes;
	vb_time base = base_interval(connection->peer), backed_off;

	if (connection->roce->strict)
		return VB_NEVER;
	if (probes < EVEN_PROBES)
		return now + (probes ? base / 2 : base);
	backed_off = base << VB_MIN(probes - EVEN_PROBES, 8);
	return now + VB_MAX(base, VB_MIN(backed_off, LONGEST_PROBE_INTERVAL));
}

static vb_time next_timeout_at(const struct vb_roce_qp *connection, vb_time now)
{
	vb_time timeout = vb_ack_timeout(connection->qp->attr.timeout);

	return timeout == VB_NEVER ? VB_NEVER : now + timeout;
}

static vb_time next_write_off_at(const struct vb_roce_qp *connection, vb_time now)
{
	vb_time patience = 4 * base_interval(connection->peer);

	return now + VB_MAX(patience, LEAST_WRITE_OFF);
}

/* Deadlines mostly move later, so the timer is left to fire early and set again. */
static void arm(struct vb_roce_qp *connection)
{
	struct vb_recovery *recovery = &connection->recovery;
	vb_time first =
		VB_MIN(VB_MIN(recovery->timeout_at, recovery->act_at), recovery->write_off_at);

	if (!recovery->timer.armed || first < recovery->timer.deadline)
		vb_timer_set(connection->roce->timers, &recovery->timer, first);
}

static bool has_in_flight(const struct vb_roce_qp *connection)
{
	return connection->requester.next != connection->requester.oldest;
}

static bool is_probing(const struct vb_recovery *recovery)
{
	return recovery->state == VB_AWAIT_PROBE_ANSWER || recovery->state == VB_AWAIT_STRAGGLERS;
}

void vb_recovery_sent(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (recovery->timeout_at == VB_NEVER)
		recovery->timeout_at = next_timeout_at(connection, now);
	if (recovery->act_at == VB_NEVER)
		recovery->act_at = next_probe_at(connection, now);
	if (recovery->write_off_at == VB_NEVER)
		recovery->write_off_at = next_write_off_at(connection, now);
	arm(connection);
}

static void clear_deadlines(struct vb_recovery *recovery)
{
	recovery->timeout_at = recovery->act_at = recovery->write_off_at = VB_NEVER;
	recovery->slot_reserved = false;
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
				      VB_MIN(2 * recovery->interval, LONGEST_PROBE_INTERVAL));
	if (vb_psn_before(recovery->probed_end, connection->requester.oldest))
		recovery->probed_end = connection->requester.oldest;
}

static enum vb_recovery_state state_after_progress(struct vb_roce_qp *connection)
{
	const struct vb_requester *requester = &connection->requester;
	struct vb_recovery *recovery = &connection->recovery;

	if (recovery->state == VB_AWAIT_PROBE_ANSWER)
		probe_answered(connection);
	if (!is_probing(recovery) || !has_in_flight(connection) ||
	    !vb_psn_before(requester->oldest, recovery->doubtful_end) ||
	    vb_psn_before(recovery->probed_end, requester->oldest))
		return VB_FLOWING;
	return VB_AWAIT_STRAGGLERS;
}

void vb_recovery_progress(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (vb_unlikely(recovery->cure != VB_NO_CURE)) {
		vb_roce_qp_count(connection, recovery->cure);
		recovery->cure = VB_NO_CURE;
	}
	recovery->state = state_after_progress(connection);
	recovery->probes = recovery->probe_debt = 0;
	recovery->gone_back = recovery->not_ready = false;
	clear_deadlines(recovery);
	if (recovery->state == VB_AWAIT_STRAGGLERS)
		recovery->act_at = now + recovery->interval / 2;
	if (has_in_flight(connection))
		vb_recovery_sent(connection, now);
}

/* The deadlines start again when the first packet has gone, which may need a turn first. */
static void go_back(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	recovery->state = VB_FLOWING;
	recovery->gone_back = true;
	recovery->act_at = recovery->write_off_at = VB_NEVER;
	recovery->slot_reserved = false;
	vb_roce_peer_lost(connection->peer, now);
	vb_requester_go_back(connection);
	vb_schedule(connection);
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

void vb_recovery_nak(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (recovery->state == VB_AWAIT_RNR_TIMER || recovery->state == VB_AWAIT_RNR_ANSWER)
		return;
	if (!is_probing(recovery)) {
		if (recovery->gone_back || !spend_retry(connection))
			return;
		recovery->cure = VB_COUNTER_RECOVERED_BY_NAK;
	}
	go_back(connection, now);
}

void vb_recovery_gap(struct vb_roce_qp *connection, uint32_t psn, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;
	/* Responses that start over, and still lack the first, show that it was lost again. */
	bool lost_again = !connection->roce->strict && vb_psn_before(psn, recovery->latest_gap);

	recovery->latest_gap = psn;
	if (!recovery->gone_back) {
		vb_roce_qp_count(connection, VB_COUNTER_IMPLIED_NAK_SEQ_ERR);
		vb_recovery_nak(connection, now);
	} else if (lost_again && recovery->state == VB_FLOWING && has_in_flight(connection)) {
		go_back(connection, now);
	}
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
	clear_deadlines(recovery);
	recovery->act_at = now + vb_rnr_delay(timer_code);
	vb_requester_go_back(connection);
	arm(connection);
}

void vb_recovery_pace(struct vb_roce_qp *connection, vb_time until)
{
	connection->recovery.state = VB_AWAIT_PACING;
	connection->recovery.act_at = until;
	arm(connection);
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

static void probe(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_recovery *recovery = &connection->recovery;

	if (!has_in_flight(connection) || !take_probe_slot(connection, now))
		return;
	vb_roce_qp_change_lane(connection);
	vb_roce_qp_count(connection, VB_COUNTER_PROBES_SENT);
	recovery->probed_end = vb_requester_probe(connection);
	recovery->doubtful_end = connection->requester.next;
	recovery->interval = base_interval(connection->peer);
	if (recovery->state != VB_AWAIT_RNR_ANSWER)
		recovery->state = VB_AWAIT_PROBE_ANSWER;
	recovery->cure = VB_COUNTER_RECOVERED_BY_PROBE;
	recovery->probes++;
	recovery->probe_debt++;
	recovery->act_at = next_probe_at(connection, now);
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
	if (!has_in_flight(connection))
		return;
	if (now - connection->peer->heard_at >= vb_ack_timeout(connection->qp->attr.timeout))
		connection->peer->silent = true;
	vb_roce_qp_count(connection, VB_COUNTER_LOCAL_ACK_TIMEOUT_ERR);
	if (!spend_retry(connection))
		return;
	go_back(connection, now);
	connection->recovery.gone_back = false;
	connection->recovery.cure = VB_COUNTER_RECOVERED_BY_TIMEOUT;
}

static void write_off(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_roce_peer *peer = connection->peer;

	connection->recovery.write_off_at = VB_NEVER;
	if (!vb_list_empty(&peer->waiting))
		vb_roce_peer_lost(peer, now);
	vb_refund(connection, connection->requester.charged);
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
	arm(connection);
}

static void fire(struct vb_timer *timer, vb_time now)
{
	struct vb_roce_qp *connection = vb_container_of(timer, struct vb_roce_qp, recovery.timer);

	vb_spin_lock(&connection->qp->lock);
	expire(connection, now);
	vb_spin_unlock(&connection->qp->lock);
	vb_roce_run(connection->roce, now);
}

void vb_recovery_reset(struct vb_roce_qp *connection)
{
	struct vb_recovery *recovery = &connection->recovery;

	vb_timer_cancel(connection->roce->timers, &recovery->timer);
	*recovery = (struct vb_recovery){ .timer.fire = fire, .cure = VB_NO_CURE };
	clear_deadlines(recovery);
}
