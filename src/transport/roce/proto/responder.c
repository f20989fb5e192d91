/* Takes request packets in sequence, and carries them out: IBTA volume 1, section 9.7.4. */
#include "transport/roce/proto/connection.h"

struct arrival {
	struct vb_connection *connection;
	struct vb_responder responder;
	const struct vb_parsed *parsed;
	uint32_t psn;
	vb_time now;
};

static enum vb_verdict refuse(struct arrival *arrival, enum vb_counter reason)
{
	vb_connection_count(arrival->connection, reason);
	return vb_responder_reject(&arrival->responder, VB_INVALID_REQUEST);
}

static bool follows_on(const struct vb_receiver *receiver, const struct vb_parsed *parsed)
{
	if (!parsed->traits)
		return false;
	if (parsed->traits & VB_IS_FIRST)
		return !receiver->in_message;
	return receiver->in_message && receiver->message.op == parsed->headers.request.op;
}

/* `offset` is where the payload would go in `message`. */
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
static enum vb_verdict take_data(struct arrival *arrival)
{
	struct vb_receiver *receiver = &arrival->connection->receiver;
	struct vb_request *message = &receiver->message;
	const struct vb_parsed *parsed = arrival->parsed;
	enum vb_verdict verdict = VB_OK;

	if (parsed->traits & VB_IS_FIRST)
		verdict = vb_responder_begin(&arrival->responder, message);
	if (verdict == VB_OK && parsed->payload_length)
		verdict = vb_responder_place(&arrival->responder, message, receiver->offset,
					     parsed->payload, parsed->payload_length);
	if (verdict == VB_OK && (parsed->traits & VB_IS_LAST)) {
		message->length = receiver->offset + parsed->payload_length;
		message->flags = parsed->headers.request.flags;
		message->immediate = parsed->headers.request.immediate;
		verdict = vb_responder_finish(&arrival->responder, message);
	}
	if (verdict != VB_OK)
		return verdict;
	receiver->offset += parsed->payload_length;
	receiver->in_message = !(parsed->traits & VB_IS_LAST);
	receiver->msn += !receiver->in_message;
	receiver->expected++;
	if (parsed->headers.ack_request && arrival->connection->service != VB_UC)
		vb_answers_acknowledge(arrival->connection, !receiver->in_message, arrival->now);
	return VB_OK;
}

static enum vb_verdict take_fetch(struct arrival *arrival)
{
	struct vb_connection *connection = arrival->connection;
	const struct vb_request *request = &connection->receiver.message;
	uint64_t original = 0;
	enum vb_verdict verdict;

	if (!vb_answers_have_room(connection))
		return vb_responder_reject(&arrival->responder, VB_INVALID_REQUEST);
	verdict = vb_responder_begin(&arrival->responder, request);
	if (verdict == VB_OK && request->op == VB_OP_FLUSH)
		verdict = vb_responder_flush(&arrival->responder, request);
	else if (verdict == VB_OK && request->op != VB_OP_READ)
		verdict = vb_responder_atomic(&arrival->responder, request, &original);
	if (verdict != VB_OK)
		return verdict;
	connection->receiver.msn++;
	vb_answers_add(connection, request, original);
	connection->receiver.expected += vb_request_psns(request, connection->mtu);
	vb_answers_send(connection, &arrival->responder);
	return VB_OK;
}

static enum vb_verdict take_in_sequence(struct arrival *arrival)
{
	struct vb_connection *connection = arrival->connection;
	struct vb_receiver *receiver = &connection->receiver;
	const struct vb_parsed *parsed = arrival->parsed;

	if (!follows_on(receiver, parsed))
		return refuse(arrival, VB_COUNTER_BAD_OPCODE);
	if (parsed->traits & VB_IS_FIRST) {
		receiver->message = parsed->headers.request;
		receiver->offset = 0;
	}
	if (!has_right_length(parsed, &receiver->message, receiver->offset,
			      vb_mtu_bytes(connection->mtu)))
		return refuse(arrival, VB_COUNTER_BAD_LENGTH);
	return parsed->traits & VB_HAS_PAYLOAD ? take_data(arrival) : take_fetch(arrival);
}

static void take_expected(struct arrival *arrival)
{
	struct vb_connection *connection = arrival->connection;
	struct vb_receiver *receiver = &connection->receiver;
	enum vb_verdict verdict;

	/* Responses go first: this request may change their memory, or end the connection. */
	vb_answers_send(connection, &arrival->responder);
	verdict = take_in_sequence(arrival);
	receiver->silent = verdict != VB_OK;
	receiver->not_ready = verdict == VB_RNR;
	if (verdict == VB_RNR) {
		vb_connection_count(connection, VB_COUNTER_SEND_RNR_ERR);
		vb_answers_nak(connection, arrival->psn,
			       VB_SYNDROME_RNR | connection->qp->attr.min_rnr_timer);
	} else if (verdict > VB_RNR) {
		vb_answers_nak(connection, arrival->psn, vb_verdict_syndrome(verdict));
	}
}

static void take_early(struct arrival *arrival)
{
	struct vb_connection *connection = arrival->connection;

	vb_connection_count(connection, VB_COUNTER_OUT_OF_SEQ_REQUEST);
	if (connection->receiver.silent)
		return;
	connection->receiver.silent = true;
	if (vb_answers_send(connection, &arrival->responder))
		vb_answers_nak(connection, connection->receiver.expected, VB_NAK_SEQUENCE);
}

/*
 * A duplicate may mean that our answers are lost on their way. A probe shows by its new source
 * port, another requester's retry by coming twice. A run of duplicates must not move the lane for
 * each, as it follows the very answer that got through.
 */
static void reconsider_lane(struct arrival *arrival, uint16_t source_port, bool answered)
{
	struct vb_connection *connection = arrival->connection;
	struct vb_receiver *receiver = &connection->receiver;

	if (!connection->roce->strict && answered &&
	    (source_port != receiver->source_port || arrival->psn == receiver->latest_repeat))
		vb_connection_change_lane(connection);
	if (arrival->psn != receiver->latest_duplicate + 1)
		receiver->latest_repeat = arrival->psn;
	receiver->latest_duplicate = arrival->psn;
}

static void take_duplicate(struct arrival *arrival)
{
	struct vb_connection *connection = arrival->connection;
	const struct vb_parsed *parsed = arrival->parsed;

	vb_connection_count(connection, VB_COUNTER_DUPLICATE_REQUEST);
	if (!parsed->traits)
		vb_connection_count(connection, VB_COUNTER_BAD_OPCODE);
	else if (!(parsed->traits & VB_HAS_PAYLOAD))
		vb_answers_repeat(connection, arrival->psn, parsed->headers.request.op);
	else if (parsed->headers.ack_request || (parsed->traits & VB_IS_LAST))
		vb_answers_acknowledge(connection, false, arrival->now);
}

static void take_reliable(struct arrival *arrival, uint16_t source_port)
{
	struct vb_receiver *receiver = &arrival->connection->receiver;

	if (vb_likely(arrival->psn == receiver->expected)) {
		/* After an RNR NAK, a probe shows that the NAK itself may have been lost. */
		if (receiver->not_ready && source_port != receiver->source_port &&
		    !arrival->connection->roce->strict)
			vb_connection_change_lane(arrival->connection);
		take_expected(arrival);
	} else if (vb_psn_before(arrival->psn, receiver->expected)) {
		reconsider_lane(arrival, source_port, vb_list_empty(&receiver->link));
		take_duplicate(arrival);
	} else {
		take_early(arrival);
	}
	receiver->source_port = source_port;
}

/* UC gives up a message at any fault, and starts afresh with the next: section 9.8.2. */
static void take_unreliable(struct arrival *arrival)
{
	struct vb_receiver *receiver = &arrival->connection->receiver;
	uint32_t traits = arrival->parsed->traits;
	bool continues = arrival->psn == receiver->expected && receiver->in_message;

	if (arrival->psn != receiver->expected)
		vb_connection_count(arrival->connection, VB_COUNTER_OUT_OF_SEQ_REQUEST);
	if ((traits & VB_IS_FIRST) || !continues)
		receiver->in_message = false;
	if (traits && !(traits & VB_IS_FIRST) && !continues)
		return;
	receiver->expected = arrival->psn;
	if (take_in_sequence(arrival) != VB_OK)
		receiver->in_message = false;
}

void vb_receiver_receive(struct vb_connection *connection, const struct vb_packet *packet,
			 const struct vb_parsed *parsed, vb_time now)
{
	struct vb_qp *qp = connection->qp;
	struct arrival arrival = {
		.connection = connection,
		.parsed = parsed,
		.psn = vb_psn_widen(parsed->headers.psn, connection->receiver.expected),
		.now = now,
	};

	if (vb_responder_enter(&arrival.responder, &qp->hca->view, qp->shared, qp->qpn) != VB_OK)
		return;
	if (connection->service == VB_UC)
		take_unreliable(&arrival);
	else
		take_reliable(&arrival, packet->flow.source_port);
	qp->shared->expected_psn = connection->receiver.expected & VB_PSN_MASK;
	vb_responder_leave(&arrival.responder);
}
