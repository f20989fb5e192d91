/* Connections take turns at their peer's window, as fast as its pace and this host's link allow. */
#include "transport/roce/proto/connection.h"

/* UC has no acknowledgements to go by, so it sends this much and then pauses. */
#define UC_BURST (96 << 10)
#define UC_PAUSE (50 * VB_US)

static void join_queue(struct vb_roce_qp *connection)
{
	if (vb_list_empty(&connection->requester.turn))
		vb_list_append(&connection->peer->waiting, &connection->requester.turn);
}

void vb_schedule(struct vb_roce_qp *connection)
{
	if (connection->requester.position == connection->qp->sq.tail)
		return;
	join_queue(connection);
	vb_roce_peer_mark_ready(connection->peer);
}

/* Waiting until a good part of the window is free keeps batches long and ACKs few. */
static bool has_room(const struct vb_roce_peer *peer)
{
	return vb_roce_peer_room(peer) >= vb_congestion_stride(&peer->congestion);
}

static void pause_is_over(struct vb_timer *timer, vb_time now)
{
	struct vb_roce_peer *peer = vb_container_of(timer, struct vb_roce_peer, pause);

	vb_roce_peer_mark_ready(peer);
	vb_roce_run(peer->roce, now);
}

static void pause_until(struct vb_roce_peer *peer, vb_time deadline)
{
	peer->pause.fire = pause_is_over;
	if (!peer->pause.armed || deadline < peer->pause.deadline)
		vb_timer_set(peer->roce->timers, &peer->pause, deadline);
}

/* What the connection may send now. If nothing, its peer is looked at again when it may. */
static uint32_t budget_for(struct vb_roce_qp *connection, bool alone, vb_time now)
{
	struct vb_roce_peer *peer = connection->peer;
	uint32_t budget = alone ? vb_roce_peer_room(peer) : vb_congestion_stride(&peer->congestion);
	uint32_t paced = vb_congestion_allowance(&peer->congestion, now);
	uint32_t link = paced ? vb_roce_link_room(peer->roce, &connection->flow, now) : 0;

	if (vb_likely(link))
		return VB_MIN(budget, VB_MIN(paced, link));
	pause_until(peer, paced ? now + VB_LINK_PAUSE : peer->congestion.send_at);
	return 0;
}

static void send_unreliable(struct vb_roce_qp *connection, vb_time now)
{
	uint32_t link = vb_roce_link_room(connection->roce, &connection->flow, now);

	if (!vb_requester_send(connection, VB_MIN(link, UC_BURST), now))
		return;
	connection->recovery.state = VB_AWAIT_PACING;
	connection->recovery.act_at = now + UC_PAUSE;
	vb_deadlines_arm(connection);
}

void vb_schedule_now(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_roce_peer *peer = connection->peer;
	uint32_t budget;

	if (connection->service == VB_UC) {
		send_unreliable(connection, now);
		return;
	}
	while (vb_list_empty(&peer->waiting) && has_room(peer) &&
	       (budget = budget_for(connection, true, now)))
		if (!vb_requester_send(connection, budget, now))
			return;
	join_queue(connection);
	if (vb_unlikely(has_room(peer) && !peer->pause.armed)) {
		vb_roce_peer_mark_ready(peer);
		/* Not `now` itself: that would run before the owner has looked for packets. */
		vb_roce_run_by(connection->roce, now + VB_US);
	}
}

static struct vb_roce_qp *connection_of(struct vb_list *turn)
{
	return vb_container_of(turn, struct vb_roce_qp, requester.turn);
}

/* A dead peer never opens the window, so each sends one packet to set its ack timeout running. */
static void sound_out(struct vb_roce_peer *peer, vb_time now)
{
	peer->silent = false;
	vb_list_for_each_safe(node, &peer->waiting) {
		struct vb_roce_qp *connection = connection_of(node);

		vb_spin_lock(&connection->qp->lock);
		if (!vb_requester_has_in_flight(connection))
			vb_requester_send(connection, 1, now);
		vb_spin_unlock(&connection->qp->lock);
	}
}

/* Returns whether it has only paused to look for packets. */
VB_OUT_OF_LINE static bool serve_peer(struct vb_roce_peer *peer, vb_time now)
{
	bool more_at_once = false;

	while (has_room(peer) && !vb_list_empty(&peer->waiting)) {
		struct vb_roce_qp *connection = connection_of(peer->waiting.next);
		bool alone = peer->waiting.next == peer->waiting.prev;
		uint32_t budget =
			budget_for(connection, alone && !connection->recovery.repairing, now);

		if (!budget)
			break;
		vb_list_remove(&connection->requester.turn);
		vb_spin_lock(&connection->qp->lock);
		if (vb_requester_send(connection, budget, now))
			join_queue(connection);
		vb_spin_unlock(&connection->qp->lock);
		/* Holes are reported one at a time, so the next NAK must not wait for long. */
		if (vb_unlikely(connection->recovery.repairing) && has_room(peer)) {
			pause_until(peer, now + VB_US);
			more_at_once = true;
			break;
		}
	}
	if (vb_unlikely(peer->silent))
		sound_out(peer, now);
	return more_at_once;
}

VB_FLATTEN VB_OUT_OF_LINE void vb_roce_run(struct vb_roce *roce, vb_time now)
{
	bool more_at_once = vb_responses_run(roce, now);
	struct vb_list *node;

	while ((node = vb_list_pop(&roce->ready_peers)))
		more_at_once |= serve_peer(vb_container_of(node, struct vb_roce_peer, ready), now);
	/* Half a batch costs nearly as much as a whole one. */
	if (!more_at_once)
		vb_roce_flush(roce);
}

static void resume(struct vb_timer *timer, vb_time now)
{
	vb_roce_run(vb_container_of(timer, struct vb_roce, resume), now);
}

void vb_scheduler_init(struct vb_roce *roce)
{
	vb_list_init(&roce->ready_peers);
	roce->resume = (struct vb_timer){ .fire = resume };
}
