/* Turns send requests into packets. */
#include "transport/roce/proto/connection.h"

/* Further from the oldest PSN than this, a responder could take a packet for a duplicate. */
#define MOST_OUTSTANDING (1 << 22)

/* What stops a turn. */
enum step {
	GO_ON,
	AWAIT_ROOM,
	AWAIT_EVENT, /* a request, an acknowledgement or a timer */
};

struct turn {
	int64_t budget;
	int64_t room; /* in the window. A READ may outrun the budget, as it may have few requests.
		       */
	bool has_sent;
	vb_time now;
};

void vb_requester_start(struct vb_roce_qp *connection)
{
	struct vb_requester *requester = &connection->requester;
	struct vb_recovery *recovery = &connection->recovery;

	requester->oldest = requester->unused = requester->executed = requester->next;
	requester->position = requester->numbered = connection->qp->sq.head;
	requester->refused = false;
	vb_timer_cancel(connection->roce->timers, &recovery->timer);
	*recovery = (struct vb_recovery){ .timer.fire = recovery->timer.fire,
					  .cure = VB_NO_CURE,
					  .doubtful_end = requester->next,
					  .loss_end = requester->next };
	vb_deadlines_clear(recovery);
}

void vb_requester_refund(struct vb_roce_qp *connection, uint32_t cost)
{
	cost = VB_MIN(cost, connection->requester.charged);
	vb_assert(cost <= connection->peer->in_flight);
	connection->requester.charged -= cost;
	connection->peer->in_flight -= cost;
	vb_roce_peer_mark_ready(connection->peer);
}

VB_COLD void vb_requester_stop(struct vb_roce_qp *connection)
{
	struct vb_requester *requester = &connection->requester;

	vb_list_remove(&requester->turn);
	vb_requester_refund(connection, requester->charged);
	requester->fetch_head = requester->fetch_tail;
	requester->reads = 0;
	vb_reorder_clear(&requester->early);
	vb_requester_start(connection);
}

VB_COLD void vb_requester_fail(struct vb_roce_qp *connection, enum ibv_wc_status status)
{
	vb_sq_fail(connection->qp, status);
	vb_requester_stop(connection);
}

void vb_requester_go_back(struct vb_roce_qp *connection)
{
	struct vb_requester *requester = &connection->requester;

	requester->next = requester->oldest;
	requester->position = connection->qp->sq.head;
	requester->timing = requester->refused = false;
	vb_requester_refund(connection, requester->charged);
}

static void count_resent(struct vb_roce_qp *connection, uint32_t packets)
{
	vb_hca_count(connection->roce->hca, VB_COUNTER_RETRANSMITTED_PKTS, packets);
	vb_tally(&connection->qp->shared->stats.retransmissions, packets);
}

/* Sends the packet of a SEND or a WRITE that has this PSN. */
static enum ibv_wc_status send_data(struct vb_roce_qp *connection, const struct vb_wqe *wqe,
				    uint32_t psn, bool ack_request)
{
	uint32_t mtu = vb_mtu_bytes(connection->mtu), offset = (psn - wqe->psn) * mtu;
	uint32_t length = VB_MIN(wqe->request.length - offset, mtu);
	struct vb_headers headers = {
		.opcode = vb_request_opcode(&wqe->request, offset == 0,
					    offset + length == wqe->request.length),
		.ack_request = ack_request,
		.psn = psn,
		.request = wqe->request,
	};
	struct vb_tx_packet tx;
	enum ibv_wc_status status =
		length ? vb_wqe_locate(connection->qp, wqe, offset, length, &tx.payload)
		       : IBV_WC_SUCCESS;

	if (status == IBV_WC_SUCCESS)
		vb_roce_qp_send(connection, &headers, &tx, length);
	return status;
}

/* Sends `count` packets from `psn` on, of which none is the first or the last. */
static enum ibv_wc_status send_middle(struct vb_roce_qp *connection, const struct vb_wqe *wqe,
				      uint32_t psn, uint32_t count)
{
	uint32_t mtu = vb_mtu_bytes(connection->mtu);
	struct vb_headers headers = {
		.opcode = vb_request_opcode(&wqe->request, false, false),
		.psn = psn,
		.request.srqn = wqe->request.srqn,
	};
	struct vb_spans data;
	enum ibv_wc_status status =
		vb_wqe_locate(connection->qp, wqe, (psn - wqe->psn) * mtu, count * mtu, &data);

	if (status == IBV_WC_SUCCESS)
		vb_roce_qp_send_run(connection, &headers, &data, count);
	return status;
}

/* Asks for the responses from `psn` up to `end`. */
static void send_fetch(struct vb_roce_qp *connection, const struct vb_wqe *wqe, uint32_t psn,
		       uint32_t end)
{
	struct vb_headers headers = {
		.opcode = vb_request_opcode(&wqe->request, true, true),
		.ack_request = true,
		.psn = psn,
		.request = wqe->request,
	};
	struct vb_tx_packet tx;

	if (wqe->request.op == VB_OP_READ) {
		uint32_t mtu = vb_mtu_bytes(connection->mtu), offset = (psn - wqe->psn) * mtu;

		headers.request.addr += offset;
		headers.request.length = VB_MIN(wqe->request.length - offset, (end - psn) * mtu);
	}
	vb_roce_qp_send(connection, &headers, &tx, 0);
	if (vb_likely(wqe->request.op != VB_OP_FLUSH))
		return;
	/* Once a FLUSH has gone unanswered, each is followed by a copy that rxe accepts. */
	connection->requester.flush_resent |= psn != connection->requester.unused;
	headers.sealed_twice = true;
	if (connection->requester.flush_resent)
		vb_roce_qp_send(connection, &headers, &tx, 0);
}

/* The end of the request, sent before, that `psn` belongs to. A repeat must keep within it. */
static uint32_t end_of_fetch(const struct vb_requester *requester, uint32_t psn)
{
	uint8_t index = requester->fetch_head;

	while (!vb_psn_before(psn, requester->fetch_ends[index % VB_MAX_RD_ATOMIC]))
		index++;
	return requester->fetch_ends[index % VB_MAX_RD_ATOMIC];
}

uint32_t vb_requester_repeat(struct vb_roce_qp *connection, uint32_t count)
{
	struct vb_requester *requester = &connection->requester;
	uint32_t psn = requester->oldest, position = connection->qp->sq.head;
	uint32_t end = psn + VB_MIN(count, requester->next - psn);

	while (psn != end) {
		const struct vb_wqe *wqe = vb_sq_at(&connection->qp->sq, position);
		uint32_t stop = psn + 1;

		if (vb_op_needs_answer(wqe->request.op)) {
			stop = psn + VB_MIN(end_of_fetch(requester, psn) - psn, end - psn);
			send_fetch(connection, wqe, psn, stop);
		} else {
			/* If the memory has gone, the retry after the timeout reports it. */
			send_data(connection, wqe, psn, stop == end);
		}
		count_resent(connection, 1);
		psn = stop;
		position += psn - wqe->psn == vb_request_psns(&wqe->request, connection->mtu);
	}
	return end;
}

uint32_t vb_requester_missing(const struct vb_roce_qp *connection)
{
	const struct vb_requester *requester = &connection->requester;
	const struct vb_sq *sq = &connection->qp->sq;
	uint32_t psn = requester->oldest + 1, end;

	if (!vb_op_needs_answer(vb_sq_at(sq, sq->head)->request.op))
		return 1;
	end = end_of_fetch(requester, requester->oldest);
	while (psn != end && !vb_reorder_has(&requester->early, psn))
		psn++;
	return psn - requester->oldest;
}

uint32_t vb_requester_whole_requests(const struct vb_roce_qp *connection, uint32_t count)
{
	const struct vb_requester *requester = &connection->requester;
	const struct vb_sq *sq = &connection->qp->sq;
	uint32_t last = requester->oldest + VB_MIN(count, requester->next - requester->oldest) - 1;
	const struct vb_wqe *wqe = vb_sq_at(sq, sq->head);

	for (uint32_t position = sq->head;
	     last - wqe->psn >= vb_request_psns(&wqe->request, connection->mtu);)
		wqe = vb_sq_at(sq, ++position);
	return (wqe->request.op == VB_OP_READ ? end_of_fetch(requester, last) : last + 1) -
	       requester->oldest;
}

void vb_requester_greet(struct vb_roce_qp *connection)
{
	struct vb_headers headers = { .opcode = VB_WRITE_ONLY,
				      .ack_request = true,
				      .psn = connection->requester.oldest - 1 };
	struct vb_tx_packet tx;

	count_resent(connection, 1);
	vb_roce_qp_send(connection, &headers, &tx, 0);
}

/* Errors complete in order, so one waits until its request is the oldest. */
static enum step fail_in_turn(struct vb_roce_qp *connection, enum ibv_wc_status status)
{
	if (connection->requester.position == connection->qp->sq.head)
		vb_requester_fail(connection, status);
	return AWAIT_EVENT;
}

/* Books what has just gone, which took `psns` PSNs. */
static void advance(struct vb_roce_qp *connection, const struct vb_wqe *wqe, uint32_t psns,
		    struct turn *turn)
{
	struct vb_requester *requester = &connection->requester;
	uint32_t cost = psns * vb_request_cost(&wqe->request, connection->mtu);
	bool resent = requester->next != requester->unused;

	turn->budget -= cost;
	turn->room -= cost;
	turn->has_sent = true;
	requester->next += psns;
	if (resent)
		count_resent(connection, vb_op_needs_answer(wqe->request.op) ? 1 : psns);
	else
		requester->unused = requester->next;
	if (requester->next - wqe->psn == vb_request_psns(&wqe->request, connection->mtu))
		requester->position++;
	if (connection->service != VB_UC) {
		requester->charged += cost;
		connection->peer->in_flight += cost;
	}
}

/* Call it before `advance`, for a packet that will be answered. */
static void start_timing(struct vb_requester *requester, vb_time now)
{
	if (requester->timing || requester->next != requester->unused)
		return;
	requester->timing = true;
	requester->timed_psn = requester->next;
	requester->timed_at = now;
}

static uint32_t psns_left(const struct vb_roce_qp *connection, const struct vb_wqe *wqe)
{
	return wqe->psn + vb_request_psns(&wqe->request, connection->mtu) -
	       connection->requester.next;
}

/* How many packets from the next on need nothing of their own: no header, and no AckReq. */
static uint32_t plain_packets(const struct vb_roce_qp *connection, const struct vb_wqe *wqe,
			      const struct turn *turn)
{
	const struct vb_requester *requester = &connection->requester;
	uint32_t count = psns_left(connection, wqe) - 1;
	int64_t room = turn->budget - 1;

	if (!count || requester->next == wqe->psn ||
	    connection->recovery.state == VB_AWAIT_RNR_ANSWER)
		return 0;
	if (connection->service != VB_UC)
		room = VB_MIN(room, (int64_t)vb_congestion_stride(&connection->peer->congestion) -
					    requester->unasked);
	if (requester->next != requester->unused)
		count = VB_MIN(count, requester->unused - requester->next);
	count = VB_MIN(count, vb_packet_count(VB_RUN_BYTES, connection->mtu));
	return VB_MIN(count, VB_MAX(room, 0) / vb_request_cost(&wqe->request, connection->mtu));
}

VB_OUT_OF_LINE static enum step step_run(struct vb_roce_qp *connection, const struct vb_wqe *wqe,
					 uint32_t count, struct turn *turn)
{
	struct vb_requester *requester = &connection->requester;
	enum ibv_wc_status status = send_middle(connection, wqe, requester->next, count);

	if (status != IBV_WC_SUCCESS)
		return fail_in_turn(connection, status);
	requester->unasked += count * vb_request_cost(&wqe->request, connection->mtu);
	advance(connection, wqe, count, turn);
	return GO_ON;
}

static enum step step_data(struct vb_roce_qp *connection, const struct vb_wqe *wqe,
			   struct turn *turn)
{
	struct vb_requester *requester = &connection->requester;
	uint32_t cost = vb_request_cost(&wqe->request, connection->mtu);
	bool last = psns_left(connection, wqe) == 1, reliable = connection->service != VB_UC;
	bool ask = reliable && (last || turn->budget <= cost ||
				requester->unasked + cost >
					vb_congestion_stride(&connection->peer->congestion) ||
				connection->recovery.state == VB_AWAIT_RNR_ANSWER);
	enum ibv_wc_status status = send_data(connection, wqe, requester->next, ask);

	if (status != IBV_WC_SUCCESS)
		return fail_in_turn(connection, status);
	requester->unasked = ask ? 0 : requester->unasked + cost;
	if (ask)
		start_timing(requester, turn->now);
	advance(connection, wqe, 1, turn);
	if (last && !reliable)
		vb_sq_complete(connection->qp);
	return GO_ON;
}

/* A READ is cut into requests whose responses fit the window, and so our own buffer. */
static enum step plan_fetch(struct vb_roce_qp *connection, const struct vb_wqe *wqe,
			    const struct turn *turn)
{
	struct vb_requester *requester = &connection->requester;
	uint32_t depth = VB_MIN(VB_MAX(connection->qp->attr.max_rd_atomic, 1), VB_MAX_RD_ATOMIC);
	uint32_t cost = vb_request_cost(&wqe->request, connection->mtu);
	const struct vb_congestion *congestion = &connection->peer->congestion;
	uint32_t wanted =
		VB_MAX(congestion->window / depth, 2 * vb_congestion_stride(congestion)) / cost;
	uint32_t psns = VB_MIN(psns_left(connection, wqe), VB_MAX(wanted, 1));
	uint32_t affordable = (turn->room + cost - 1) / cost;

	if ((uint8_t)(requester->fetch_tail - requester->fetch_head) >= depth)
		return AWAIT_EVENT;
	if (psns > affordable && turn->has_sent)
		return AWAIT_ROOM;
	/* Each request's responses cost two short batches, so it waits for its own to make room. */
	if (psns > affordable && requester->charged >= (psns - affordable) * cost &&
	    requester->reads)
		return AWAIT_EVENT;
	requester->fetch_ends[requester->fetch_tail++ % VB_MAX_RD_ATOMIC] =
		requester->next + VB_MIN(psns, affordable);
	requester->reads += wqe->request.op == VB_OP_READ;
	return GO_ON;
}

VB_OUT_OF_LINE static enum step step_fetch(struct vb_roce_qp *connection, const struct vb_wqe *wqe,
					   struct turn *turn)
{
	struct vb_requester *requester = &connection->requester;
	enum step step =
		requester->next == requester->unused ? plan_fetch(connection, wqe, turn) : GO_ON;
	uint32_t end;

	if (step != GO_ON)
		return step;
	end = end_of_fetch(requester, requester->next);
	send_fetch(connection, wqe, requester->next, end);
	start_timing(requester, turn->now);
	advance(connection, wqe, end - requester->next, turn);
	return GO_ON;
}

/* Gives the next request its PSN. */
static bool begin_request(struct vb_roce_qp *connection)
{
	struct vb_requester *requester = &connection->requester;
	enum vb_sq_turn turn = vb_sq_next(connection->qp, &requester->position,
					  requester->fetch_head != requester->fetch_tail);

	requester->numbered = requester->position;
	if (turn == VB_SQ_FAILED)
		vb_requester_stop(connection);
	if (turn == VB_SQ_READY)
		vb_sq_at(&connection->qp->sq, requester->numbered++)->psn = requester->next;
	return turn == VB_SQ_READY;
}

static bool may_send(const struct vb_roce_qp *connection)
{
	const struct vb_requester *requester = &connection->requester;
	enum vb_recovery_state state = connection->recovery.state;

	if (state == VB_AWAIT_RNR_TIMER || state == VB_AWAIT_PACING)
		return false;
	if (state == VB_AWAIT_RNR_ANSWER && requester->next != requester->oldest)
		return false;
	if (connection->service != VB_UC && requester->next - requester->oldest >= MOST_OUTSTANDING)
		return false;
	return vb_sq_has(connection->qp, requester->position);
}

static enum step step_once(struct vb_roce_qp *connection, struct turn *turn)
{
	struct vb_requester *requester = &connection->requester;
	const struct vb_wqe *wqe;
	uint32_t plain;

	if (!may_send(connection))
		return AWAIT_EVENT;
	if (turn->budget <= 0)
		return AWAIT_ROOM;
	if (requester->position == requester->numbered && !begin_request(connection))
		return AWAIT_EVENT;
	wqe = vb_sq_at(&connection->qp->sq, requester->position);
	if (vb_op_needs_answer(wqe->request.op))
		return step_fetch(connection, wqe, turn);
	plain = plain_packets(connection, wqe, turn);
	return plain ? step_run(connection, wqe, plain, turn) : step_data(connection, wqe, turn);
}

VB_FLATTEN VB_OUT_OF_LINE bool vb_requester_send(struct vb_roce_qp *connection, uint32_t budget,
						 vb_time now)
{
	struct vb_roce_peer *peer = connection->peer;
	struct turn turn = { .budget = budget,
			     .room = VB_MAX(vb_roce_peer_room(peer), budget),
			     .now = now };
	enum step step;

	vb_assert_held(&connection->qp->lock);
	while ((step = step_once(connection, &turn)) == GO_ON)
		continue;
	if (turn.has_sent && connection->requester.charged) {
		vb_congestion_sent(&peer->congestion, budget - turn.budget, now);
		vb_deadlines_start(connection, now);
	}
	return step == AWAIT_ROOM;
}
