/* What a responder sends: responses, then the ACK or NAK for what came after them. */
#include "transport/roce/proto/connection.h"

/* How much of a long READ goes before the engine looks for packets again. */
#define RESPONSE_BURST (512 << 10)
/* How long an ACK waits for a reply with which to share one system call. */
#define HOLD (30 * VB_US)
/* After an ACK has waited in vain, so many prompt replies must come before the next waits. */
#define DISTRUST 4

static struct vb_response *answer_at(struct vb_roce_responder *resp, uint32_t index)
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

	*answer_at(resp, resp->answer_count++) = (struct vb_response){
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

/* Duplicates that arrive together only set the same mark again, and so get one answer. */
void vb_responses_repeat(struct vb_roce_qp *connection, uint32_t psn, enum vb_op op)
{
	struct vb_roce_responder *resp = &connection->resp;

	for (uint32_t age = 1; age <= VB_LEN(resp->responses); age++) {
		struct vb_response *response = answer_at(resp, resp->answer_count - age);

		if (psn - response->first_psn >= response->end_psn - response->first_psn ||
		    response->op != op)
			continue;
		response->start = response->next = psn;
		response->repeated = true;
		if (age > resp->answer_count - resp->unanswered)
			resp->unanswered = resp->answer_count - age;
		enlist(connection);
		return;
	}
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

static void send_response(struct vb_roce_qp *connection, struct vb_responder *responder,
			  struct vb_response *response)
{
	uint32_t mtu = vb_mtu_bytes(connection->mtu);
	uint32_t offset = (response->next - response->first_psn) * mtu;
	uint32_t length = VB_MIN(response->length - offset, mtu);
	struct vb_headers headers = {
		.opcode = response_opcode(response),
		.syndrome = VB_ACK_WITHOUT_CREDITS,
		.psn = response->next,
		.msn = response->msn,
		.original = response->value,
	};
	struct vb_tx_packet tx;
	enum vb_resp_status resp_status =
		length ? locate(responder, response, offset, length, &tx.payload) : VB_OK;

	if (vb_unlikely(resp_status != VB_OK)) {
		if (resp_status > VB_RNR)
			vb_responses_nak(connection, response->next,
					 vb_resp_status_syndrome(resp_status));
		response->next = response->end_psn;
		return;
	}
	vb_roce_qp_send(connection, &headers, &tx, length);
	response->next++;
	if (response->repeated)
		vb_roce_qp_count(connection, VB_COUNTER_RETRANSMITTED_PKTS);
	if (vb_psn_before(connection->resp.acknowledged, response->next))
		connection->resp.acknowledged = response->next;
}

bool vb_responses_send(struct vb_roce_qp *connection, struct vb_responder *responder)
{
	struct vb_roce_responder *resp = &connection->resp;
	uint32_t packets = RESPONSE_BURST >> (7 + connection->mtu);

	while (has_responses(resp) && vb_qp_state(connection->qp) != IBV_QPS_ERR) {
		struct vb_response *response = answer_at(resp, resp->unanswered);

		if (response->next == response->end_psn) {
			resp->unanswered++;
		} else if (packets--) {
			send_response(connection, responder, response);
		} else {
			enlist(connection);
			return false;
		}
	}
	return true;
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

void vb_responses_release(struct vb_roce_qp *connection)
{
	struct vb_roce_responder *resp = &connection->resp;

	if (!resp->ack_due || has_responses(resp))
		return;
	send_syndrome(connection, resp->expected - 1, VB_ACK_WITHOUT_CREDITS);
	resp->acknowledged = resp->expected;
	resp->ack_due = false;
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

void vb_responses_nak(struct vb_roce_qp *connection, uint32_t psn, uint8_t syndrome)
{
	struct vb_roce_responder *resp = &connection->resp;

	/* Once it has retried, Linux's rxe ignores NAKs until it sees an ACK. */
	resp->ack_due = resp->acknowledged != resp->expected;
	vb_responses_release(connection);
	send_syndrome(connection, psn, syndrome);
}

uint8_t vb_resp_status_syndrome(enum vb_resp_status resp_status)
{
	if (resp_status == VB_INVALID_REQUEST)
		return VB_NAK_INVALID_REQUEST;
	return resp_status == VB_ACCESS_ERROR ? VB_NAK_ACCESS : VB_NAK_OPERATION;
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
static bool respond(struct vb_roce_qp *connection)
{
	struct vb_qp *qp = connection->qp;
	struct vb_responder responder;
	bool done;

	if (vb_responder_enter(&responder, &qp->hca->mem_ref, qp->shared, qp->qpn) != VB_OK)
		return true;
	done = vb_responses_send(connection, &responder);
	vb_responder_leave(&responder);
	return done;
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

void vb_responses_run(struct vb_roce *roce, vb_time now)
{
	struct vb_list *last = roce->answering.prev, *node = NULL;

	/* A connection with more to send rejoins the list behind `last`. */
	while (node != last && (node = vb_list_pop(&roce->answering))) {
		struct vb_roce_qp *connection = connection_of(node);
		struct vb_roce_responder *resp = &connection->resp;

		if (has_responses(resp) && !respond(connection))
			vb_schedule_run(roce, now);
		else if (resp->ack_due && resp->ack_may_wait && resp->prompt)
			hold(connection, now);
		else
			vb_responses_release(connection);
	}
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
