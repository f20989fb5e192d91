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
static void retire(struct vb_roce_qp *connection, const struct vb_wqe *wqe, uint32_t end)
{
	struct vb_requester *requester = &connection->requester;
	struct vb_qp *qp = connection->qp;
	uint32_t cost = (end - requester->oldest) * vb_request_cost(&wqe->request, connection->mtu);

	vb_roce_peer_delivered(connection->peer, cost);
	vb_refund(connection, cost);
	requester->oldest = end;
	if (end == end_psn(connection, wqe))
		vb_sq_complete(qp);
	/* After going back, answers to the first attempt can overtake the second. */
	if (!vb_psn_before(end, requester->next)) {
		requester->next = end;
		requester->position = qp->sq.head;
		vb_refund(connection, requester->charged);
	}
}

/* Retires SENDs and WRITEs before `end`. Returns false if a missing response is in the way. */
static bool acknowledge(struct vb_roce_qp *connection, uint32_t end)
{
	while (vb_psn_before(connection->requester.oldest, end)) {
		const struct vb_wqe *wqe = oldest_request(connection);
		uint32_t own_end = end_psn(connection, wqe);

		if (vb_op_needs_answer(wqe->request.op))
			return false;
		retire(connection, wqe, vb_psn_before(end, own_end) ? end : own_end);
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
	uint32_t length = request->op == VB_OP_READ ? VB_MIN(request->length - offset, mtu) : 0;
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
					const struct vb_parsed *parsed)
{
	struct vb_requester *requester = &connection->requester;
	const struct vb_wqe *wqe = oldest_request(connection);
	enum ibv_wc_status status = place(connection, wqe, parsed);
	uint32_t end = requester->oldest + 1;

	if (status != IBV_WC_SUCCESS)
		return status;
	if (end == requester->fetch_ends[requester->fetch_head % VB_MAX_RD_ATOMIC])
		requester->fetch_head++;
	retire(connection, wqe, end);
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

static void take_nak(struct vb_roce_qp *connection, uint8_t syndrome, vb_time now)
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

	if (requester->timing && vb_psn_before(requester->timed_psn, requester->oldest)) {
		requester->timing = false;
		vb_roce_peer_sample(connection->peer, now - requester->timed_at);
		vb_store(&connection->qp->shared->stats.round_trip, connection->peer->round_trip);
	}
	connection->peer->heard_at = now;
	connection->peer->silent = false;
	vb_sq_refill_retries(connection->qp);
	vb_recovery_progress(connection, now);
	vb_schedule(connection);
}

void vb_completer_receive(struct vb_roce_qp *connection, const struct vb_parsed *parsed,
			  vb_time now)
{
	const struct vb_headers *headers = &parsed->headers;
	struct vb_requester *requester = &connection->requester;
	uint32_t oldest = requester->oldest, psn = vb_psn_widen(headers->psn, oldest);
	bool bare = headers->opcode == VB_ACKNOWLEDGE;
	bool negative = headers->syndrome & VB_SYNDROME_TYPE;
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	bool in_order;

	/* Duplicates, and answers to what was never asked, are dropped in silence. */
	if (psn - oldest >= requester->unused - oldest ||
	    vb_qp_state(connection->qp) == IBV_QPS_ERR)
		return;
	if (bare && parsed->payload_length) {
		vb_roce_qp_count(connection, VB_COUNTER_BAD_LENGTH);
		return;
	}
	in_order = acknowledge(connection, bare && !negative ? psn + 1 : psn);
	if (in_order && !bare && !negative)
		status = take_response(connection, parsed);
	if (requester->oldest != oldest)
		note_progress(connection, now);

	if (status != IBV_WC_SUCCESS)
		vb_requester_fail(connection, status);
	else if (!in_order)
		vb_recovery_gap(connection, psn, now);
	else if (negative)
		take_nak(connection, headers->syndrome, now);
}
