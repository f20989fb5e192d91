/* Takes request packets in sequence, and carries them out: IBTA volume 1, section 9.7.4. */
#include "transport/roce/proto/connection.h"

struct arrival {
	struct vb_roce_qp *connection;
	struct vb_responder responder;
	const struct vb_parsed *parsed;
	uint32_t psn;
	vb_time now;
};

VB_COLD static enum vb_resp_status refuse(struct arrival *arrival, enum vb_counter reason)
{
	vb_roce_qp_count(arrival->connection, reason);
	return vb_responder_reject(&arrival->responder, VB_INVALID_REQUEST);
}

static bool follows_on(const struct vb_roce_responder *resp, const struct vb_parsed *parsed)
{
	if (!parsed->traits)
		return false;
	if (parsed->traits & VB_IS_FIRST)
		return !resp->in_message;
	return resp->in_message && resp->message.op == parsed->headers.request.op;
}

/* `offset` is where the payload would go in `message`, and `mtu` the most that it may be. */
static bool has_right_length(const struct vb_parsed *parsed, const struct vb_request *message,
			     uint32_t offset, uint32_t mtu)
{
	uint32_t length = parsed->payload_length;
	uint64_t end = (uint64_t)offset + length;

	if (message->op == VB_OP_ATOMIC_WRITE && message->length != sizeof(uint64_t))
		return false;
	if (!(parsed->traits & VB_HAS_PAYLOAD))
		return !length && (message->op != VB_OP_READ || message->length <= VB_MAX_MESSAGE);
	if (length > mtu || end > VB_MAX_MESSAGE)
		return false;
	if (!(parsed->traits & VB_IS_LAST))
		return length == mtu && (message->op == VB_OP_SEND || end < message->length);
	return (length || !offset) && (message->op == VB_OP_SEND || end == message->length);
}

/* Unless it returns VB_OK, the same packet can be taken again. */
static enum vb_resp_status take_data(struct arrival *arrival)
{
	struct vb_roce_responder *resp = &arrival->connection->resp;
	struct vb_request *message = &resp->message;
	const struct vb_parsed *parsed = arrival->parsed;
	struct vb_piece piece = { resp->offset, parsed->payload_length, (void *)parsed->payload,
				  parsed->traits & VB_IS_FIRST, parsed->traits & VB_IS_LAST };
	enum vb_resp_status resp_status;

	if (piece.last) {
		message->length = piece.offset + piece.length;
		message->flags = parsed->headers.request.flags;
		message->immediate = parsed->headers.request.immediate;
	}
	resp_status = vb_responder_take(&arrival->responder, message, piece);
	if (resp_status != VB_OK)
		return resp_status;
	resp->offset += parsed->payload_length;
	resp->in_message = !(parsed->traits & VB_IS_LAST);
	resp->msn += !resp->in_message;
	resp->expected += parsed->count;
	if (parsed->headers.ack_request && arrival->connection->service != VB_UC)
		vb_responses_acknowledge(arrival->connection, !resp->in_message, arrival->now);
	return VB_OK;
}

VB_OUT_OF_LINE static enum vb_resp_status take_fetch(struct arrival *arrival)
{
	struct vb_roce_qp *connection = arrival->connection;
	const struct vb_request *request = &connection->resp.message;
	uint64_t original = 0;
	/* A READ's data are fetched as its responses leave. */
	struct vb_piece piece = { 0, request->op == VB_OP_READ ? 0 : sizeof(original), &original,
				  true, false };
	enum vb_resp_status resp_status;

	if (!vb_responses_have_room(connection))
		return vb_responder_reject(&arrival->responder, VB_INVALID_REQUEST);
	resp_status = vb_responder_take(&arrival->responder, request, piece);
	if (resp_status != VB_OK)
		return resp_status;
	connection->resp.msn++;
	vb_responses_add(connection, request, original);
	connection->resp.expected += vb_request_psns(request, connection->mtu);
	vb_responses_send(connection, &arrival->responder, arrival->now);
	return VB_OK;
}

static enum vb_resp_status take_in_sequence(struct arrival *arrival)
{
	struct vb_roce_qp *connection = arrival->connection;
	struct vb_roce_responder *resp = &connection->resp;
	const struct vb_parsed *parsed = arrival->parsed;

	if (!follows_on(resp, parsed))
		return refuse(arrival, VB_COUNTER_BAD_OPCODE);
	if (parsed->traits & VB_IS_FIRST) {
		resp->message = parsed->headers.request;
		resp->offset = 0;
	}
	if (!has_right_length(parsed, &resp->message, resp->offset,
			      parsed->count * vb_mtu_bytes(connection->mtu)))
		return refuse(arrival, VB_COUNTER_BAD_LENGTH);
	return parsed->traits & VB_HAS_PAYLOAD ? take_data(arrival) : take_fetch(arrival);
}

static enum vb_resp_status execute(struct arrival *arrival)
{
	struct vb_roce_qp *connection = arrival->connection;
	struct vb_roce_responder *resp = &connection->resp;
	enum vb_resp_status resp_status;

	/* Responses go first: this request may change their memory, or end the connection. */
	if (resp->unanswered != resp->answer_count)
		vb_responses_send(connection, &arrival->responder, arrival->now);
	resp->nak_due = 0;
	resp_status = take_in_sequence(arrival);
	if (vb_unlikely(resp_status > VB_RNR))
		vb_responses_refuse(connection, arrival->psn, resp_status);
	return resp_status;
}

/* Each hole gets one NAK. */
static void report_hole(struct vb_roce_qp *connection)
{
	if (connection->resp.silent)
		return;
	connection->resp.silent = true;
	vb_responses_nak(connection, VB_NAK_SEQUENCE);
}

/*
 * Carries out what was kept behind the packet that has just come. One that finds no receive request
 * becomes a hole: it gets its RNR NAK when it is sent again, as it would have without being kept.
 */
VB_OUT_OF_LINE static void catch_up(const struct arrival *filler)
{
	struct vb_roce_qp *connection = filler->connection;
	struct vb_roce_responder *resp = &connection->resp;
	enum vb_resp_status resp_status = VB_OK;
	struct arrival arrival = *filler;

	while (resp_status == VB_OK &&
	       (arrival.parsed = vb_reorder_take(&resp->early, resp->expected))) {
		arrival.psn = resp->expected;
		resp_status = execute(&arrival);
		vb_reorder_release(resp->early.pool, arrival.parsed);
	}
	resp->ack_may_wait = false;
	/* Without AckReq, more is being sent again, and may well fill the next hole too. */
	if (resp_status == VB_RNR || (resp_status == VB_OK && filler->parsed->headers.ack_request &&
				      !vb_reorder_is_empty(&resp->early)))
		report_hole(connection);
}

static void take_expected(struct arrival *arrival)
{
	struct vb_roce_qp *connection = arrival->connection;
	struct vb_roce_responder *resp = &connection->resp;
	enum vb_resp_status resp_status = execute(arrival);

	resp->silent = resp_status != VB_OK;
	resp->not_ready = resp_status == VB_RNR;
	if (vb_unlikely(resp_status == VB_RNR)) {
		vb_roce_qp_count(connection, VB_COUNTER_SEND_RNR_ERR);
		vb_reorder_clear(&resp->early);
		vb_responses_nak(connection, VB_SYNDROME_RNR | connection->qp->attr.min_rnr_timer);
	} else if (vb_unlikely(!vb_reorder_is_empty(&resp->early)) && resp_status == VB_OK) {
		catch_up(arrival);
	}
}

VB_OUT_OF_LINE static void take_early(struct arrival *arrival)
{
	struct vb_roce_qp *connection = arrival->connection;
	struct vb_roce_responder *resp = &connection->resp;

	vb_roce_qp_count(connection, VB_COUNTER_OUT_OF_SEQ_REQUEST);
	if (!connection->roce->strict && !resp->not_ready)
		vb_reorder_keep(&resp->early, resp->expected, arrival->psn, arrival->parsed);
	report_hole(connection);
}

/*
 * A duplicate may mean that our answers are lost on their way. A probe shows by its new source
 * port, another requester's retry by coming twice. A run of duplicates must not move the lane for
 * each, as it follows the very answer that got through.
 */
static void reconsider_lane(struct arrival *arrival, uint16_t source_port, bool answered)
{
	struct vb_roce_qp *connection = arrival->connection;
	struct vb_roce_responder *resp = &connection->resp;

	if (!connection->roce->strict && answered &&
	    (source_port != resp->source_port || arrival->psn == resp->latest_repeat))
		vb_roce_qp_change_lane(connection);
	if (arrival->psn != resp->latest_duplicate + 1)
		resp->latest_repeat = arrival->psn;
	resp->latest_duplicate = arrival->psn;
}

VB_OUT_OF_LINE static void take_duplicate(struct arrival *arrival, bool is_probe)
{
	struct vb_roce_qp *connection = arrival->connection;
	const struct vb_parsed *parsed = arrival->parsed;

	vb_roce_qp_count(connection, VB_COUNTER_DUPLICATE_REQUEST);
	if (!parsed->traits)
		vb_roce_qp_count(connection, VB_COUNTER_BAD_OPCODE);
	else if (!(parsed->traits & VB_HAS_PAYLOAD))
		vb_responses_repeat(connection, &arrival->responder, arrival->psn,
				    &parsed->headers.request);
	else if (parsed->headers.ack_request || (parsed->traits & VB_IS_LAST))
		vb_responses_acknowledge(connection, false, arrival->now);
	if (!parsed->headers.ack_request || vb_reorder_is_empty(&connection->resp.early))
		return;
	/* A probe may mean that the hole's NAK was lost. */
	connection->resp.silent &= !is_probe;
	report_hole(connection);
}

static void take_reliable(struct arrival *arrival, uint16_t source_port)
{
	struct vb_roce_responder *resp = &arrival->connection->resp;

	if (vb_likely(arrival->psn == resp->expected)) {
		/* After an RNR NAK, a probe shows that the NAK itself may have been lost. */
		if (resp->not_ready && source_port != resp->source_port &&
		    !arrival->connection->roce->strict)
			vb_roce_qp_change_lane(arrival->connection);
		take_expected(arrival);
	} else if (vb_psn_before(arrival->psn, resp->expected)) {
		reconsider_lane(arrival, source_port, vb_list_empty(&resp->link));
		take_duplicate(arrival, source_port != resp->source_port);
	} else {
		take_early(arrival);
	}
	resp->source_port = source_port;
}

/* Joined packets are taken at once if they are simply what comes next. */
VB_OUT_OF_LINE static void take_joined(struct arrival *arrival, uint16_t source_port)
{
	struct vb_roce_qp *connection = arrival->connection;
	const struct vb_roce_responder *resp = &connection->resp;
	const struct vb_parsed *joined = arrival->parsed;

	if (arrival->psn == resp->expected && vb_reorder_is_empty(&resp->early)) {
		take_reliable(arrival, source_port);
		return;
	}
	for (uint32_t i = 0; i < joined->count && vb_qp_state(connection->qp) != IBV_QPS_ERR; i++) {
		struct vb_parsed part = vb_parsed_part(joined, i);
		struct arrival single = *arrival;

		single.parsed = &part;
		single.psn += i;
		take_reliable(&single, source_port);
	}
}

/* UC gives up a message at any fault, and starts afresh with the next: section 9.8.2. */
VB_OUT_OF_LINE static void take_unreliable(struct arrival *arrival)
{
	struct vb_roce_responder *resp = &arrival->connection->resp;
	uint32_t traits = arrival->parsed->traits;
	bool continues = arrival->psn == resp->expected && resp->in_message;

	if (arrival->psn != resp->expected)
		vb_roce_qp_count(arrival->connection, VB_COUNTER_OUT_OF_SEQ_REQUEST);
	if ((traits & VB_IS_FIRST) || !continues)
		resp->in_message = false;
	if (traits && !(traits & VB_IS_FIRST) && !continues)
		return;
	resp->expected = arrival->psn;
	if (take_in_sequence(arrival) != VB_OK)
		resp->in_message = false;
}

void vb_roce_responder_receive(struct vb_roce_qp *connection, const struct vb_packet *packet,
			       const struct vb_parsed *parsed, vb_time now)
{
	struct vb_qp *qp = connection->qp;
	struct arrival arrival = {
		.connection = connection,
		.parsed = parsed,
		.psn = vb_psn_widen(parsed->headers.psn, connection->resp.expected),
		.now = now,
	};

	if (vb_responder_enter(&arrival.responder, &qp->hca->mem_ref, qp->shared, qp->qpn) != VB_OK)
		return;
	if (connection->service == VB_UC)
		take_unreliable(&arrival);
	else if (parsed->count > 1)
		take_joined(&arrival, packet->flow.source_port);
	else
		take_reliable(&arrival, packet->flow.source_port);
	qp->shared->expected_psn = connection->resp.expected & VB_PSN_MASK;
	vb_responder_leave(&arrival.responder);
}
