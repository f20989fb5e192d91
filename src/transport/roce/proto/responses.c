/* What a responder sends: responses, then the ACK or NAK for what came after them. */
#include "transport/roce/proto/connection.h"

/* How much of a long READ goes before the engine looks for packets again. */
#define RESPONSE_BURST (256 << 10)
/* How long an ACK waits for a reply with which to share one system call. */
#define HOLD (30 * VB_US)
/* After an ACK has waited in vain, so many prompt replies must come before the next waits. */
#define DISTRUST 4

static struct vb_response *response_at(struct vb_roce_responder *resp, uint32_t index)
{
	return &resp->responses[index % VB_LEN(resp->responses)];
}

static bool has_responses(const struct vb_roce_responder *resp)
{
	return resp->unanswered != resp->answer_count;
}

static void enlist(struct vb_roce_qp *connection)
{
	vb_list_remove(&connection->resp.link);
	vb_list_append(&connection->roce->answering, &connection->resp.link);
}

static uint8_t ack_syndrome(const struct vb_roce_qp *connection)
{
	return connection->roce->strict ? VB_ACK_WITHOUT_CREDITS : VB_ACK_SELECTIVE;
}

bool vb_responses_have_room(const struct vb_roce_qp *connection)
{
	const struct vb_roce_responder *resp = &connection->resp;
	const struct vb_response *oldest =
		&resp->responses[resp->answer_count % VB_LEN(resp->responses)];

	return oldest->next == oldest->end_psn || oldest->repeated;
}

void vb_responses_add(struct vb_roce_qp *connection, const struct vb_request *request,
		      uint64_t original)
{
	struct vb_roce_responder *resp = &connection->resp;
	uint32_t psn = resp->expected;

	*response_at(resp, resp->answer_count++) = (struct vb_response){
		.first_psn = psn,
		.end_psn = psn + vb_request_psns(request, connection->mtu),
		.start = psn,
		.next = psn,
		.msn = resp->msn,
		.rkey = request->rkey,
		.length = request->op == VB_OP_READ ? request->length : 0,
		.srqn = request->srqn,
		.value = request->op == VB_OP_READ ? request->addr : original,
		.op = request->op,
	};
	if (resp->answer_count - resp->unanswered > VB_LEN(resp->responses))
		resp->unanswered++;
	/* The response acknowledges all before it. */
	resp->ack_due = false;
	vb_list_remove(&resp->link);
}

static enum vb_opcode response_opcode(const struct vb_response *response)
{
	bool first = response->next == response->start,
	     last = response->next + 1 == response->end_psn;

	if (vb_op_is_atomic(response->op))
		return VB_ATOMIC_ACKNOWLEDGE;
	if (first)
		return last ? VB_READ_RESPONSE_ONLY : VB_READ_RESPONSE_FIRST;
	return last ? VB_READ_RESPONSE_LAST : VB_READ_RESPONSE_MIDDLE;
}

static enum vb_resp_status locate(struct vb_responder *responder,
				  const struct vb_response *response, uint32_t offset,
				  uint32_t length, struct vb_spans *spans)
{
	struct vb_request request = {
		.op = VB_OP_READ,
		.length = response->length,
		.rkey = response->rkey,
		.addr = response->value,
		.srqn = response->srqn,
	};

	/* A late duplicate may find the key gone, rightly. That must not end the connection. */
	if (response->repeated && !vb_responder_may_read(responder, &request, offset, length))
		return VB_DROP;
	return vb_responder_locate(responder, &request, offset, length, spans);
}

/* Sends the next response, or up to `most` if they are from the middle. Returns how many. */
static uint32_t send_some(struct vb_roce_qp *connection, struct vb_responder *responder,
			  struct vb_response *response, uint32_t most)
{
	uint32_t mtu = vb_mtu_bytes(connection->mtu), count = 1;
	uint32_t offset = (response->next - response->first_psn) * mtu, length;
	struct vb_headers headers = {
		.opcode = response_opcode(response),
		.syndrome = ack_syndrome(connection),
		.psn = response->next,
		.msn = response->msn,
		.original = response->value,
	};
	struct vb_tx_packet tx;
	enum vb_resp_status resp_status;

	if (headers.opcode == VB_READ_RESPONSE_MIDDLE)
		count = VB_MIN(VB_MIN(most, vb_packet_count(VB_RUN_BYTES, connection->mtu)),
			       response->end_psn - response->next - 1);
	length = VB_MIN(response->length - offset, count * mtu);
	resp_status = length ? locate(responder, response, offset, length, &tx.payload) : VB_OK;
	if (vb_unlikely(resp_status != VB_OK)) {
		if (resp_status > VB_RNR)
			vb_responses_refuse(connection, response->next, resp_status);
		response->next = response->end_psn;
		return 0;
	}
	if (count > 1)
		vb_roce_qp_send_run(connection, &headers, &tx.payload, count);
	else
		vb_roce_qp_send(connection, &headers, &tx, length);
	response->next += count;
	if (response->repeated)
		vb_hca_count(connection->roce->hca, VB_COUNTER_RETRANSMITTED_PKTS, count);
	if (vb_psn_before(connection->resp.acknowledged, response->next))
		connection->resp.acknowledged = response->next;
	return count;
}

/* Returns whether the link had any room. */
static bool send_burst(struct vb_roce_qp *connection, struct vb_responder *responder, vb_time now)
{
	struct vb_roce_responder *resp = &connection->resp;
	uint32_t room = vb_roce_link_room(connection->roce, &connection->flow, now);
	uint32_t packets = vb_packet_count(VB_MIN(room, RESPONSE_BURST), connection->mtu);

	while (room && has_responses(resp)) {
		struct vb_response *response = response_at(resp, resp->unanswered);

		if (response->next == response->end_psn ||
		    vb_qp_state(connection->qp) == IBV_QPS_ERR)
			resp->unanswered++;
		else if (packets)
			packets -= send_some(connection, responder, response, packets);
		else
			break;
	}
	return room;
}

VB_OUT_OF_LINE void vb_responses_send(struct vb_roce_qp *connection, struct vb_responder *responder,
				      vb_time now)
{
	send_burst(connection, responder, now);
	if (has_responses(&connection->resp) || connection->resp.ack_due ||
	    connection->resp.nak_due)
		enlist(connection);
}

/* The age of the response that has this PSN, from 1 for the newest; or 0. */
static uint32_t find_response(struct vb_roce_responder *resp, uint32_t psn, enum vb_op op)
{
	for (uint32_t age = 1; age <= VB_LEN(resp->responses); age++) {
		const struct vb_response *response = response_at(resp, resp->answer_count - age);

		if (psn - response->first_psn < response->end_psn - response->first_psn &&
		    response->op == op)
			return age;
	}
	return 0;
}

/* Fills a hole at once, and leaves the rest of the READ to go on as it was. */
static void repeat_part(struct vb_roce_qp *connection, struct vb_responder *responder,
			struct vb_response part, uint32_t psn, uint32_t count)
{
	part.start = part.next = psn;
	part.end_psn = psn + count;
	part.repeated = true;
	while (part.next != part.end_psn)
		send_some(connection, responder, &part, count);
}

/* Duplicates that ask for all the rest only set the same mark again, and so get one answer. */
void vb_responses_repeat(struct vb_roce_qp *connection, struct vb_responder *responder,
			 uint32_t psn, const struct vb_request *request)
{
	struct vb_roce_responder *resp = &connection->resp;
	uint32_t age = find_response(resp, psn, request->op);
	uint32_t count = vb_request_psns(request, connection->mtu);
	struct vb_response *response = response_at(resp, resp->answer_count - age);

	if (!age)
		return;
	if (count < response->end_psn - psn && request->length <= RESPONSE_BURST) {
		repeat_part(connection, responder, *response, psn, count);
		return;
	}
	/* What is still to be sent anyway is not repeated. */
	if (vb_psn_before(psn, response->next)) {
		response->start = response->next = psn;
		response->repeated = true;
	}
	if (age > resp->answer_count - resp->unanswered)
		resp->unanswered = resp->answer_count - age;
	enlist(connection);
}

static void send_syndrome(struct vb_roce_qp *connection, uint32_t psn, uint8_t syndrome)
{
	struct vb_headers headers = {
		.opcode = VB_ACKNOWLEDGE,
		.syndrome = syndrome,
		.psn = psn,
		.msn = connection->resp.msn,
	};
	struct vb_tx_packet tx;

	vb_roce_qp_send(connection, &headers, &tx, 0);
}

static void send_ack(struct vb_roce_qp *connection)
{
	struct vb_roce_responder *resp = &connection->resp;

	send_syndrome(connection, resp->expected - 1, ack_syndrome(connection));
	resp->acknowledged = resp->expected;
	resp->ack_due = false;
}

/* Once it has retried, Linux's rxe ignores NAKs until it sees an ACK. */
VB_COLD static void send_nak(struct vb_roce_qp *connection, uint32_t psn, uint8_t syndrome)
{
	struct vb_roce_responder *resp = &connection->resp;

	if (resp->acknowledged != resp->expected && !has_responses(resp))
		send_ack(connection);
	send_syndrome(connection, psn, syndrome);
	resp->ack_due = false;
	resp->nak_due = 0;
}

void vb_responses_release(struct vb_roce_qp *connection)
{
	struct vb_roce_responder *resp = &connection->resp;

	if (has_responses(resp))
		return;
	if (resp->ack_due)
		send_ack(connection);
	if (vb_unlikely(resp->nak_due))
		send_nak(connection, resp->expected, resp->nak_due);
	vb_list_remove(&resp->link);
}

void vb_responses_acknowledge(struct vb_roce_qp *connection, bool may_wait, vb_time now)
{
	struct vb_roce_responder *resp = &connection->resp;

	resp->ack_may_wait = may_wait && !resp->ack_due;
	resp->ack_due = true;
	if (may_wait)
		resp->asked_at = now;
	enlist(connection);
}

void vb_responses_nak(struct vb_roce_qp *connection, uint8_t syndrome)
{
	connection->resp.nak_due = syndrome;
	enlist(connection);
}

void vb_responses_refuse(struct vb_roce_qp *connection, uint32_t psn,
			 enum vb_resp_status resp_status)
{
	uint8_t syndrome = resp_status == VB_ACCESS_ERROR ? VB_NAK_ACCESS : VB_NAK_OPERATION;

	send_nak(connection, psn,
		 resp_status == VB_INVALID_REQUEST ? VB_NAK_INVALID_REQUEST : syndrome);
}

void vb_responses_ride_along(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_roce_responder *resp = &connection->resp;

	if (now - resp->asked_at < HOLD) {
		resp->asked_at -= HOLD;
		if (resp->distrust)
			resp->distrust--;
		else
			resp->prompt = true;
	}
	vb_responses_release(connection);
}

/* Returns whether all responses have gone, or never will. */
VB_OUT_OF_LINE static bool respond(struct vb_roce_qp *connection, bool *more_at_once, vb_time now)
{
	struct vb_qp *qp = connection->qp;
	struct vb_responder responder;
	bool had_room;

	if (vb_responder_enter(&responder, &qp->hca->mem_ref, qp->shared, qp->qpn) != VB_OK)
		return true;
	had_room = send_burst(connection, &responder, now);
	vb_responder_leave(&responder);
	if (!has_responses(&connection->resp))
		return true;
	enlist(connection);
	*more_at_once |= had_room;
	vb_roce_run_by(connection->roce, now + (had_room ? VB_US : VB_LINK_PAUSE));
	return false;
}

static void hold(struct vb_roce_qp *connection, vb_time now)
{
	struct vb_roce *roce = connection->roce;

	vb_list_append(&roce->holding, &connection->resp.link);
	vb_roce_qp_count(connection, VB_COUNTER_ACK_DEFERRED);
	if (!roce->release.armed)
		vb_timer_set(roce->timers, &roce->release, now + HOLD);
}

static struct vb_roce_qp *connection_of(struct vb_list *link)
{
	return vb_container_of(link, struct vb_roce_qp, resp.link);
}

bool vb_responses_run(struct vb_roce *roce, vb_time now)
{
	struct vb_list *last = roce->answering.prev, *node = NULL;
	bool more_at_once = false;

	/* A connection with more to send rejoins the list behind `last`. */
	while (node != last && (node = vb_list_pop(&roce->answering))) {
		struct vb_roce_qp *connection = connection_of(node);
		struct vb_roce_responder *resp = &connection->resp;

		if (has_responses(resp) && !respond(connection, &more_at_once, now))
			continue;
		if (resp->ack_due && resp->ack_may_wait && resp->prompt && !resp->nak_due)
			hold(connection, now);
		else
			vb_responses_release(connection);
	}
	return more_at_once;
}

/* Releases the ACKs that were asked for no later than `asked_by`, oldest first. */
static void release_held(struct vb_roce *roce, vb_time asked_by)
{
	while (!vb_list_empty(&roce->holding)) {
		struct vb_roce_qp *connection = connection_of(roce->holding.next);
		struct vb_roce_responder *resp = &connection->resp;

		if (resp->asked_at > asked_by) {
			vb_timer_set(roce->timers, &roce->release, resp->asked_at + HOLD);
			break;
		}
		resp->prompt = false;
		resp->distrust = DISTRUST;
		vb_list_remove(&resp->link);
		vb_responses_release(connection);
	}
	vb_roce_flush(roce);
}

void vb_roce_release_acks(struct vb_roce *roce)
{
	release_held(roce, VB_NEVER);
}

static void hold_is_over(struct vb_timer *timer, vb_time now)
{
	release_held(vb_container_of(timer, struct vb_roce, release), now - HOLD);
}

void vb_responses_init(struct vb_roce *roce)
{
	vb_list_init(&roce->answering);
	vb_list_init(&roce->holding);
	roce->release = (struct vb_timer){ .fire = hold_is_over };
}
