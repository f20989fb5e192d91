/* What a responder sends: responses, then the ACK or NAK for what came after them. */
#include "transport/roce/proto/connection.h"

/* How much of a long READ goes before the engine looks for packets again. */
#define RESPONSE_BURST (512 << 10)
/* How long an ACK waits for a reply with which to share one system call. */
#define HOLD (30 * VB_US)
/* After an ACK has waited in vain, so many prompt replies must come before the next waits. */
#define DISTRUST 4

static struct vb_answer *answer_at(struct vb_receiver *receiver, uint32_t index)
{
	return &receiver->answers[index % VB_LEN(receiver->answers)];
}

static bool has_responses(const struct vb_receiver *receiver)
{
	return receiver->unanswered != receiver->answer_count;
}

static void enlist(struct vb_connection *connection)
{
	vb_list_remove(&connection->receiver.link);
	vb_list_append(&connection->roce->answering, &connection->receiver.link);
}

bool vb_answers_have_room(const struct vb_connection *connection)
{
	const struct vb_receiver *receiver = &connection->receiver;
	const struct vb_answer *oldest =
		&receiver->answers[receiver->answer_count % VB_LEN(receiver->answers)];

	return oldest->next == oldest->end_psn || oldest->repeated;
}

void vb_answers_add(struct vb_connection *connection, const struct vb_request *request,
		    uint64_t original)
{
	struct vb_receiver *receiver = &connection->receiver;
	uint32_t psn = receiver->expected;

	*answer_at(receiver, receiver->answer_count++) = (struct vb_answer){
		.first_psn = psn,
		.end_psn = psn + vb_request_psns(request, connection->mtu),
		.start = psn,
		.next = psn,
		.msn = receiver->msn,
		.rkey = request->rkey,
		.length = request->op == VB_OP_READ ? request->length : 0,
		.srqn = request->srqn,
		.value = request->op == VB_OP_READ ? request->addr : original,
		.op = request->op,
	};
	if (receiver->answer_count - receiver->unanswered > VB_LEN(receiver->answers))
		receiver->unanswered++;
	/* The response acknowledges all before it. */
	receiver->ack_due = false;
	vb_list_remove(&receiver->link);
}

/* Duplicates that arrive together only set the same mark again, and so get one answer. */
void vb_answers_repeat(struct vb_connection *connection, uint32_t psn, enum vb_op op)
{
	struct vb_receiver *receiver = &connection->receiver;

	for (uint32_t age = 1; age <= VB_LEN(receiver->answers); age++) {
		struct vb_answer *answer = answer_at(receiver, receiver->answer_count - age);

		if (psn - answer->first_psn >= answer->end_psn - answer->first_psn ||
		    answer->op != op)
			continue;
		answer->start = answer->next = psn;
		answer->repeated = true;
		if (age > receiver->answer_count - receiver->unanswered)
			receiver->unanswered = receiver->answer_count - age;
		enlist(connection);
		return;
	}
}

static enum vb_opcode response_opcode(const struct vb_answer *answer)
{
	bool first = answer->next == answer->start, last = answer->next + 1 == answer->end_psn;

	if (vb_op_is_atomic(answer->op))
		return VB_ATOMIC_ACKNOWLEDGE;
	if (first)
		return last ? VB_READ_RESPONSE_ONLY : VB_READ_RESPONSE_FIRST;
	return last ? VB_READ_RESPONSE_LAST : VB_READ_RESPONSE_MIDDLE;
}

static enum vb_verdict locate(struct vb_responder *responder, const struct vb_answer *answer,
			      uint32_t offset, uint32_t length, struct vb_spans *spans)
{
	struct vb_request request = {
		.op = VB_OP_READ,
		.length = answer->length,
		.rkey = answer->rkey,
		.addr = answer->value,
		.srqn = answer->srqn,
	};

	/* A late duplicate may find the key gone, rightly. That must not end the connection. */
	if (answer->repeated && !vb_responder_may_read(responder, &request, offset, length))
		return VB_DROP;
	return vb_responder_locate(responder, &request, offset, length, spans);
}

static void send_response(struct vb_connection *connection, struct vb_responder *responder,
			  struct vb_answer *answer)
{
	uint32_t mtu = vb_mtu_bytes(connection->mtu);
	uint32_t offset = (answer->next - answer->first_psn) * mtu;
	uint32_t length = VB_MIN(answer->length - offset, mtu);
	struct vb_headers headers = {
		.opcode = response_opcode(answer),
		.syndrome = VB_ACK_WITHOUT_CREDITS,
		.psn = answer->next,
		.msn = answer->msn,
		.original = answer->value,
	};
	struct vb_draft draft;
	enum vb_verdict verdict =
		length ? locate(responder, answer, offset, length, &draft.payload) : VB_OK;

	if (vb_unlikely(verdict != VB_OK)) {
		if (verdict > VB_RNR)
			vb_answers_nak(connection, answer->next, vb_verdict_syndrome(verdict));
		answer->next = answer->end_psn;
		return;
	}
	vb_connection_send(connection, &headers, &draft, length);
	answer->next++;
	if (answer->repeated)
		vb_connection_count(connection, VB_COUNTER_RETRANSMITTED_PKTS);
	if (vb_psn_before(connection->receiver.acknowledged, answer->next))
		connection->receiver.acknowledged = answer->next;
}

bool vb_answers_send(struct vb_connection *connection, struct vb_responder *responder)
{
	struct vb_receiver *receiver = &connection->receiver;
	uint32_t packets = RESPONSE_BURST >> (7 + connection->mtu);

	while (has_responses(receiver) && vb_qp_state(connection->qp) != IBV_QPS_ERR) {
		struct vb_answer *answer = answer_at(receiver, receiver->unanswered);

		if (answer->next == answer->end_psn) {
			receiver->unanswered++;
		} else if (packets--) {
			send_response(connection, responder, answer);
		} else {
			enlist(connection);
			return false;
		}
	}
	return true;
}

static void send_syndrome(struct vb_connection *connection, uint32_t psn, uint8_t syndrome)
{
	struct vb_headers headers = {
		.opcode = VB_ACKNOWLEDGE,
		.syndrome = syndrome,
		.psn = psn,
		.msn = connection->receiver.msn,
	};
	struct vb_draft draft;

	vb_connection_send(connection, &headers, &draft, 0);
}

void vb_answers_release(struct vb_connection *connection)
{
	struct vb_receiver *receiver = &connection->receiver;

	if (!receiver->ack_due || has_responses(receiver))
		return;
	send_syndrome(connection, receiver->expected - 1, VB_ACK_WITHOUT_CREDITS);
	receiver->acknowledged = receiver->expected;
	receiver->ack_due = false;
	vb_list_remove(&receiver->link);
}

void vb_answers_acknowledge(struct vb_connection *connection, bool may_wait, vb_time now)
{
	struct vb_receiver *receiver = &connection->receiver;

	receiver->ack_may_wait = may_wait && !receiver->ack_due;
	receiver->ack_due = true;
	if (may_wait)
		receiver->asked_at = now;
	enlist(connection);
}

void vb_answers_nak(struct vb_connection *connection, uint32_t psn, uint8_t syndrome)
{
	struct vb_receiver *receiver = &connection->receiver;

	/* Once it has retried, Linux's rxe ignores NAKs until it sees an ACK. */
	receiver->ack_due = receiver->acknowledged != receiver->expected;
	vb_answers_release(connection);
	send_syndrome(connection, psn, syndrome);
}

uint8_t vb_verdict_syndrome(enum vb_verdict verdict)
{
	if (verdict == VB_INVALID_REQUEST)
		return VB_NAK_INVALID_REQUEST;
	return verdict == VB_ACCESS_ERROR ? VB_NAK_ACCESS : VB_NAK_OPERATION;
}

void vb_answers_ride_along(struct vb_connection *connection, vb_time now)
{
	struct vb_receiver *receiver = &connection->receiver;

	if (now - receiver->asked_at < HOLD) {
		receiver->asked_at -= HOLD;
		if (receiver->distrust)
			receiver->distrust--;
		else
			receiver->prompt = true;
	}
	vb_answers_release(connection);
}

/* Returns whether all responses have gone, or never will. */
static bool respond(struct vb_connection *connection)
{
	struct vb_qp *qp = connection->qp;
	struct vb_responder responder;
	bool done;

	if (vb_responder_enter(&responder, &qp->hca->view, qp->shared, qp->qpn) != VB_OK)
		return true;
	done = vb_answers_send(connection, &responder);
	vb_responder_leave(&responder);
	return done;
}

static void hold(struct vb_connection *connection, vb_time now)
{
	struct vb_roce *roce = connection->roce;

	vb_list_append(&roce->holding, &connection->receiver.link);
	vb_connection_count(connection, VB_COUNTER_ACK_DEFERRED);
	if (!roce->release.armed)
		vb_timer_set(roce->timers, &roce->release, now + HOLD);
}

static struct vb_connection *connection_of(struct vb_list *link)
{
	return vb_container_of(link, struct vb_connection, receiver.link);
}

void vb_answers_run(struct vb_roce *roce, vb_time now)
{
	struct vb_list *last = roce->answering.prev, *node = NULL;

	/* A connection with more to send rejoins the list behind `last`. */
	while (node != last && (node = vb_list_pop(&roce->answering))) {
		struct vb_connection *connection = connection_of(node);
		struct vb_receiver *receiver = &connection->receiver;

		if (has_responses(receiver) && !respond(connection))
			vb_schedule_run(roce, now);
		else if (receiver->ack_due && receiver->ack_may_wait && receiver->prompt)
			hold(connection, now);
		else
			vb_answers_release(connection);
	}
}

/* Releases the ACKs that were asked for no later than `asked_by`, oldest first. */
static void release_held(struct vb_roce *roce, vb_time asked_by)
{
	while (!vb_list_empty(&roce->holding)) {
		struct vb_connection *connection = connection_of(roce->holding.next);
		struct vb_receiver *receiver = &connection->receiver;

		if (receiver->asked_at > asked_by) {
			vb_timer_set(roce->timers, &roce->release, receiver->asked_at + HOLD);
			break;
		}
		receiver->prompt = false;
		receiver->distrust = DISTRUST;
		vb_list_remove(&receiver->link);
		vb_answers_release(connection);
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

void vb_answers_init(struct vb_roce *roce)
{
	vb_list_init(&roce->answering);
	vb_list_init(&roce->holding);
	roce->release = (struct vb_timer){ .fire = hold_is_over };
}
