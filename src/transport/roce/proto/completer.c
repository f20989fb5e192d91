/* Takes responses and acknowledgements, and completes the requests that they finish. */
#include "transport/roce/proto/connection.h"

static struct vb_wqe *oldest_request(const struct vb_roce_qp *connection)
{
	return vb_sq_at(&connection->qp->sq, connection->qp->sq.head);
}

static uint32_t end_psn(const struct vb_roce_qp *connection, const struct vb_wqe *wqe)
{
	return wqe->psn + vb_request_psns(&wqe->request, connection->mtu);
}

/* The oldest request has been acknowledged up to `end`. */
static void retire(struct vb_roce_qp *connection, const struct vb_wqe *wqe, uint32_t end,
		   vb_time now)
{
	struct vb_requester *requester = &connection->requester;
	struct vb_roce_peer *peer = connection->peer;
	struct vb_qp *qp = connection->qp;
	uint32_t packets = end - requester->oldest;
	uint32_t cost = packets * vb_request_cost(&wqe->request, connection->mtu);

	vb_congestion_delivered(&peer->congestion, packets, cost,
				!vb_list_empty(&peer->waiting) ||
					peer->in_flight >= peer->congestion.window / 2,
				now);
	vb_requester_refund(connection, cost);
	requester->oldest = end;
	if (end == end_psn(connection, wqe))
		vb_sq_complete(qp);
	/* After going back, answers to the first attempt can overtake the second. */
	if (!vb_psn_before(end, requester->next)) {
		requester->next = end;
		requester->position = qp->sq.head;
		vb_requester_refund(connection, requester->charged);
	}
}

/* Retires SENDs and WRITEs before `end`. Returns false if a missing response is in the way. */
static bool acknowledge(struct vb_roce_qp *connection, uint32_t end, vb_time now)
{
	while (vb_psn_before(connection->requester.oldest, end)) {
		const struct vb_wqe *wqe = oldest_request(connection);
		uint32_t own_end = end_psn(connection, wqe);

		if (vb_op_needs_answer(wqe->request.op))
			return false;
		retire(connection, wqe, vb_psn_before(end, own_end) ? end : own_end, now);
	}
	return true;
}

/* A response is placed by its PSN: after a repeated request, FIRST and MIDDLE mean nothing. */
static enum ibv_wc_status place(struct vb_roce_qp *connection, const struct vb_wqe *wqe,
				const struct vb_parsed *parsed)
{
	const struct vb_request *request = &wqe->request;
	uint32_t mtu = vb_mtu_bytes(connection->mtu);
	uint32_t offset = (connection->requester.oldest - wqe->psn) * mtu;
	uint32_t length = request->op == VB_OP_READ
				  ? VB_MIN(request->length - offset, parsed->count * mtu)
				  : 0;
	bool atomic = parsed->headers.opcode == VB_ATOMIC_ACKNOWLEDGE;

	if (!vb_op_needs_answer(request->op) || atomic != vb_op_is_atomic(request->op) ||
	    parsed->payload_length != length)
		return IBV_WC_BAD_RESP_ERR;
	if (atomic)
		return vb_wqe_scatter(connection->qp, wqe, 0, &parsed->headers.original,
				      sizeof(uint64_t));
	return length ? vb_wqe_scatter(connection->qp, wqe, offset, parsed->payload, length)
		      : IBV_WC_SUCCESS;
}

static enum ibv_wc_status take_response(struct vb_roce_qp *connection,
					const struct vb_parsed *parsed, vb_time now)
{
	struct vb_requester *requester = &connection->requester;
	const struct vb_wqe *wqe = oldest_request(connection);
	enum ibv_wc_status status = place(connection, wqe, parsed);
	uint32_t end = requester->oldest + parsed->count;

	if (status != IBV_WC_SUCCESS)
		return status;
	if (end == requester->fetch_ends[requester->fetch_head % VB_MAX_RD_ATOMIC]) {
		requester->fetch_head++;
		requester->reads -= wqe->request.op == VB_OP_READ;
	}
	retire(connection, wqe, end, now);
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status nak_status(uint8_t syndrome)
{
	switch (syndrome) {
	case VB_NAK_INVALID_REQUEST:
		return IBV_WC_REM_INV_REQ_ERR;
	case VB_NAK_ACCESS:
		return IBV_WC_REM_ACCESS_ERR;
	case VB_NAK_OPERATION:
		return IBV_WC_REM_OP_ERR;
	default:
		return IBV_WC_BAD_RESP_ERR;
	}
}

VB_OUT_OF_LINE static void take_nak(struct vb_roce_qp *connection, uint8_t syndrome, vb_time now)
{
	if ((syndrome & VB_SYNDROME_TYPE) == VB_SYNDROME_RNR) {
		vb_roce_qp_count(connection, VB_COUNTER_RCVD_RNR_ERR);
		vb_recovery_not_ready(connection, syndrome & VB_SYNDROME_VALUE, now);
	} else if (syndrome == VB_NAK_SEQUENCE) {
		vb_roce_qp_count(connection, VB_COUNTER_RCVD_SEQ_ERR);
		vb_recovery_nak(connection, now);
	} else {
		vb_requester_fail(connection, nak_status(syndrome));
	}
}

static void note_progress(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_requester *requester = &connection->requester;
	struct vb_roce_peer *peer = connection->peer;

	if (requester->timing && vb_psn_before(requester->timed_psn, requester->oldest)) {
		requester->timing = false;
		peer->least_interval = 0;
		vb_rtt_sample(&peer->congestion.rtt, now - requester->timed_at, now);
		vb_store(&connection->qp->shared->stats.round_trip, peer->congestion.rtt.smoothed);
	}
	peer->heard_at = now;
	peer->silent = false;
	vb_sq_refill_retries(connection->qp);
	vb_recovery_progress(connection, now);
	vb_schedule(connection);
}

/* Takes what came while a response was missing, up to the next that is. */
VB_OUT_OF_LINE static enum ibv_wc_status catch_up(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_requester *requester = &connection->requester;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	while (status == IBV_WC_SUCCESS && !acknowledge(connection, requester->executed, now)) {
		const struct vb_parsed *kept =
			vb_reorder_take(&requester->early, requester->oldest);

		if (!kept)
			return status;
		status = take_response(connection, kept, now);
		vb_reorder_release(requester->early.pool, kept);
	}
	vb_reorder_clear(&requester->early);
	return status;
}

/* Notes an answer that has overtaken a response. `end` is what it shows to have been executed. */
VB_OUT_OF_LINE static void keep(struct vb_roce_qp *connection, const struct vb_parsed *parsed,
				uint32_t psn, uint32_t end)
{
	struct vb_requester *requester = &connection->requester;

	if (vb_psn_before(requester->executed, end)) {
		requester->executed = end;
		requester->refused = false;
	}
	if (parsed->headers.syndrome == VB_NAK_SEQUENCE)
		requester->refused |= end == requester->executed;
	else if (end != psn && parsed->headers.opcode != VB_ACKNOWLEDGE)
		vb_reorder_keep(&requester->early, requester->oldest, psn, parsed);
}

/* Takes an answer that no missing response is in front of. */
static void take_in_order(struct vb_roce_qp *connection, const struct vb_parsed *parsed,
			  uint32_t oldest, vb_time now)
{
	struct vb_requester *requester = &connection->requester;
	bool negative = parsed->headers.syndrome & VB_SYNDROME_TYPE, refused;
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	uint32_t psn = requester->oldest;

	if (parsed->headers.opcode != VB_ACKNOWLEDGE && !negative)
		status = take_response(connection, parsed, now);
	if (vb_unlikely(!vb_psn_before(requester->executed, requester->oldest)) &&
	    status == IBV_WC_SUCCESS)
		status = catch_up(connection, now);
	refused = requester->refused && requester->executed == requester->oldest;
	if (!vb_psn_before(requester->oldest, requester->executed)) {
		requester->executed = requester->oldest;
		requester->refused = false;
	}
	if (requester->oldest != oldest)
		note_progress(connection, now);

	if (status != IBV_WC_SUCCESS)
		vb_requester_fail(connection, status);
	else if (negative && psn == requester->oldest)
		take_nak(connection, parsed->headers.syndrome, now);
	else if (refused)
		take_nak(connection, VB_NAK_SEQUENCE, now);
	else if (requester->executed != requester->oldest)
		vb_recovery_gap(connection, requester->executed, now);
}

static void take_answer(struct vb_roce_qp *connection, const struct vb_parsed *parsed, vb_time now)
{
	const struct vb_headers *headers = &parsed->headers;
	struct vb_requester *requester = &connection->requester;
	uint32_t oldest = requester->oldest, psn = vb_psn_widen(headers->psn, oldest);
	bool bare = headers->opcode == VB_ACKNOWLEDGE;
	bool negative = headers->syndrome & VB_SYNDROME_TYPE;

	if ((parsed->traits & VB_HAS_AETH) && !negative)
		connection->peer->kind = headers->syndrome == VB_ACK_SELECTIVE ? VB_PEER_SELECTIVE
									       : VB_PEER_GOES_BACK;
	/* Duplicates, and answers to what was never asked, are dropped in silence. */
	if (psn - oldest >= requester->unused - oldest ||
	    vb_qp_state(connection->qp) == IBV_QPS_ERR)
		return;
	if (bare && parsed->payload_length) {
		vb_roce_qp_count(connection, VB_COUNTER_BAD_LENGTH);
		return;
	}
	if (vb_likely(acknowledge(connection, bare && !negative ? psn + 1 : psn, now))) {
		take_in_order(connection, parsed, oldest, now);
		return;
	}
	if (vb_psn_before(requester->executed, requester->oldest)) {
		requester->executed = requester->oldest;
		requester->refused = false;
	}
	if (requester->oldest != oldest)
		note_progress(connection, now);
	if (vb_requester_is_selective(connection))
		keep(connection, parsed, psn, negative ? psn : psn + 1);
	vb_recovery_gap(connection, psn, now);
}

/* Whether joined responses are simply the next of one READ request. */
static bool are_awaited(const struct vb_roce_qp *connection, const struct vb_parsed *joined)
{
	const struct vb_requester *requester = &connection->requester;
	uint32_t oldest = requester->oldest;

	return requester->reads && vb_psn_widen(joined->headers.psn, oldest) == oldest &&
	       requester->executed == oldest &&
	       oldest_request(connection)->request.op == VB_OP_READ &&
	       joined->count <
		       requester->fetch_ends[requester->fetch_head % VB_MAX_RD_ATOMIC] - oldest;
}

VB_OUT_OF_LINE static void take_singly(struct vb_roce_qp *connection,
				       const struct vb_parsed *joined, vb_time now)
{
	for (uint32_t i = 0; i < joined->count; i++) {
		struct vb_parsed part = vb_parsed_part(joined, i);

		take_answer(connection, &part, now);
	}
}

void vb_completer_receive(struct vb_roce_qp *connection, const struct vb_parsed *parsed,
			  vb_time now)
{
	vb_assert_held(&connection->qp->lock);
	if (parsed->count == 1 || are_awaited(connection, parsed))
		take_answer(connection, parsed, now);
	else
		take_singly(connection, parsed, now);
}
