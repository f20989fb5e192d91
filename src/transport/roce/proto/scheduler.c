/* Connections take turns at their peer's window. */
#include "transport/roce/proto/connection.h"

/* UC has no acknowledgements to go by, so it sends this much and then pauses. */
#define UC_BURST (96 << 10)
#define UC_PAUSE (50 * VB_US)

void vb_roce_emit(struct vb_roce *roce, const struct vb_tx_packet *tx)
{
	vb_hca_count(roce->hca, VB_COUNTER_SENT_PKTS, 1);
	vb_hca_count(roce->hca, VB_COUNTER_SENT_BYTES, tx->length);
	roce->ops->send(roce, tx);
}

void vb_roce_flush(struct vb_roce *roce)
{
	if (roce->ops->flush)
		roce->ops->flush(roce);
}

static void mark_ready(struct vb_roce *roce, struct vb_roce_peer *peer)
{
	if (vb_list_empty(&peer->ready) && !vb_list_empty(&peer->waiting))
		vb_list_append(&roce->ready_peers, &peer->ready);
}

void vb_refund(struct vb_roce_qp *connection, uint32_t cost)
{
	cost = VB_MIN(cost, connection->requester.charged);
	connection->requester.charged -= cost;
	connection->peer->in_flight -= cost;
	mark_ready(connection->roce, connection->peer);
}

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
	mark_ready(connection->roce, connection->peer);
}

/* Waiting until a good part of the window is free keeps batches long and ACKs few. */
static bool has_room(const struct vb_roce_peer *peer)
{
	return vb_roce_peer_room(peer) >= vb_roce_peer_stride(peer);
}

static void take_turn(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_roce_peer *peer = connection->peer;
	uint32_t budget =
		vb_list_empty(&peer->waiting) ? vb_roce_peer_room(peer) : vb_roce_peer_stride(peer);

	if (vb_requester_send(connection, budget, now))
		join_queue(connection);
}

void vb_schedule_now(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_roce_peer *peer = connection->peer;

	if (connection->service == VB_UC) {
		if (vb_requester_send(connection, UC_BURST, now))
			vb_recovery_pace(connection, now + UC_PAUSE);
		return;
	}
	if (vb_list_empty(&peer->waiting) && has_room(peer))
		take_turn(connection, now);
	else
		join_queue(connection);
	if (vb_unlikely(!vb_list_empty(&peer->waiting) && has_room(peer))) {
		mark_ready(connection->roce, peer);
		vb_schedule_run(connection->roce, now);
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
		if (connection->requester.next == connection->requester.oldest)
			vb_requester_send(connection, 1, now);
		vb_spin_unlock(&connection->qp->lock);
	}
}

static void serve_peer(struct vb_roce_peer *peer, vb_time now)
{
	struct vb_list *node;

	while (has_room(peer) && (node = vb_list_pop(&peer->waiting))) {
		struct vb_roce_qp *connection = connection_of(node);

		vb_spin_lock(&connection->qp->lock);
		take_turn(connection, now);
		vb_spin_unlock(&connection->qp->lock);
	}
	if (vb_unlikely(peer->silent))
		sound_out(peer, now);
}

void vb_roce_run(struct vb_roce *roce, vb_time now)
{
	struct vb_list *node;

	vb_responses_run(roce, now);
	while ((node = vb_list_pop(&roce->ready_peers)))
		serve_peer(vb_container_of(node, struct vb_roce_peer, ready), now);
	vb_roce_flush(roce);
}

/* Not `now` itself: that would run again before the owner has looked for packets. */
void vb_schedule_run(struct vb_roce *roce, vb_time now)
{
	if (!roce->resume.armed)
		vb_timer_set(roce->timers, &roce->resume, now + VB_US);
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
