/*
 * An RC or UC QP as the engine keeps it, and what its roles offer each other. The requester, the
 * completer and recovery run under the QP's lock too; the responder needs only the device's.
 *
 * PSNs are kept in 32 bits and count up for ever. The wire carries the low 24.
 */
#pragma once

#include "core/responder.h"
#include "transport/roce/proto/headers.h"
#include "transport/roce/proto/peer.h"

/* oldest <= next <= unused. Going back moves `next` to `oldest`. */
struct vb_requester {
	uint32_t oldest;   /* the first PSN that is not acknowledged */
	uint32_t next;	   /* the next to send */
	uint32_t unused;   /* the first that has never been sent */
	uint32_t position; /* in the send queue, of the request that holds `next` */
	uint32_t numbered; /* requests before this position have their PSNs */
	uint32_t charged;  /* this connection's part of the peer's `in_flight` */
	uint32_t unasked;  /* sent since the last packet with AckReq */

	/* Where each request that needs a response of its own ends. A long READ makes several. */
	uint32_t fetch_ends[VB_MAX_RD_ATOMIC];
	uint8_t fetch_head, fetch_tail;

	bool flush_resent; /* so the peer may be rxe */
	bool timing;
	uint32_t timed_psn;
	vb_time timed_at;
	struct vb_list turn; /* in the peer's `waiting` */
};

enum vb_recovery_state {
	VB_FLOWING,
	VB_AWAIT_PROBE_ANSWER,
	VB_AWAIT_STRAGGLERS, /* a probe was answered: was the rest lost, or is it just late? */
	VB_AWAIT_RNR_TIMER,
	VB_AWAIT_RNR_ANSWER, /* one packet tests whether the responder is ready */
	VB_AWAIT_PACING,     /* UC */
};

struct vb_recovery {
	enum vb_recovery_state state;
	struct vb_timer timer; /* no later than the first of these three */
	vb_time timeout_at;    /* the specification's ack timeout */
	vb_time act_at;	       /* what happens then depends on the state */
	vb_time write_off_at;  /* when what is in flight stops counting against the window */

	uint32_t probes;       /* since the last progress */
	uint32_t probe_debt;   /* of those, how many may yet bring an RNR NAK */
	uint32_t probed_end;   /* one past the last PSN that the probe's answer accounts for */
	uint32_t doubtful_end; /* one past the last that was in flight when the probe went */
	vb_time interval;      /* the silence that set off the probe */
	uint32_t latest_gap;   /* the PSN of the latest response that came too early */
	bool slot_reserved;    /* among the peer's probes */
	bool gone_back;	       /* further signs of the same loss are to be ignored */
	bool not_ready;	       /* there has been an RNR NAK since the last progress */
	enum vb_counter cure;  /* what gets the credit for the next progress, or VB_NO_CURE */
};

#define VB_NO_CURE VB_COUNTER_COUNT

/* A request that gets a response of its own, kept so that the response can be repeated. */
struct vb_response {
	uint32_t first_psn, end_psn;
	uint32_t start, next; /* of the present run of responses; it is over at `end_psn` */
	uint32_t msn;
	uint32_t rkey, length, srqn;
	uint64_t value; /* a READ's address, or an atomic's result */
	uint8_t op;
	bool repeated;
};

struct vb_roce_responder {
	uint32_t expected, msn;
	uint32_t offset; /* within `message` */
	bool in_message;
	bool silent;	/* a NAK has gone: ignore what is out of sequence */
	bool not_ready; /* it was an RNR NAK */
	struct vb_request message;

	uint32_t acknowledged; /* the requester has been told of all before this PSN */
	bool ack_due, ack_may_wait;
	bool prompt;	  /* the program has been replying at once to what arrives */
	uint8_t distrust; /* prompt replies to see before an ACK is held again */
	vb_time asked_at;
	struct vb_list link; /* in the engine's `answering` or `holding` */

	uint16_t source_port; /* of the latest request */
	uint32_t latest_duplicate;
	uint32_t latest_repeat; /* where the latest run of duplicates began */
	vb_time notified_at;	/* of the latest CNP */

	uint32_t answer_count;
	uint32_t unanswered; /* answers before this one have been sent */
	struct vb_response responses[VB_MAX_RD_ATOMIC];
};

struct vb_roce_qp {
	struct vb_roce *roce;
	struct vb_qp *qp;
	struct vb_roce_peer *peer;
	struct vb_flow flow;
	uint8_t service; /* enum vb_service_type */
	uint8_t lane;
	enum ibv_mtu mtu;
	struct vb_requester requester;
	struct vb_recovery recovery;
	struct vb_roce_responder resp;
};

static inline bool vb_psn_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* The 32-bit PSN that is nearest to `near` and ends in the 24 bits of `psn`. */
static inline uint32_t vb_psn_widen(uint32_t psn, uint32_t near)
{
	return near + vb_psn_diff(psn, near);
}

/* Whether a request is answered by a response of its own, and not by an ACK. */
static inline bool vb_op_needs_answer(enum vb_op op)
{
	return op >= VB_OP_READ && !vb_op_is_local(op);
}

static inline uint32_t vb_request_psns(const struct vb_request *request, enum ibv_mtu mtu)
{
	return request->op <= VB_OP_READ ? vb_packet_count(request->length, mtu) : 1;
}

/* What each PSN of a request takes from the window. */
static inline uint32_t vb_request_cost(const struct vb_request *request, enum ibv_mtu mtu)
{
	return VB_PACKET_COST +
	       (request->op <= VB_OP_READ ? VB_MIN(request->length, vb_mtu_bytes(mtu)) : 0);
}

static inline void vb_roce_qp_count(struct vb_roce_qp *connection, enum vb_counter counter)
{
	vb_hca_count(connection->roce->hca, counter, 1);
}

/* connection.c */

extern const struct vb_qp_ops vb_roce_qp_transport;
int vb_roce_qp_open(struct vb_roce *roce, struct vb_qp *qp);
/* Completes `headers` and `tx`, whose payload is set, and sends the packet. */
void vb_roce_qp_send(struct vb_roce_qp *connection, struct vb_headers *headers,
		     struct vb_tx_packet *tx, uint32_t payload_length);
void vb_roce_qp_change_lane(struct vb_roce_qp *connection);
void vb_roce_qp_receive(struct vb_roce_qp *connection, const struct vb_packet *packet,
			const struct vb_parsed *parsed, vb_time now);

/* scheduler.c */

void vb_scheduler_init(struct vb_roce *roce);
void vb_roce_emit(struct vb_roce *roce, const struct vb_tx_packet *tx);
void vb_roce_flush(struct vb_roce *roce);
/* Sends new requests at once, unless other connections are waiting for the window. */
void vb_schedule_now(struct vb_roce_qp *connection, vb_time now);
/* Has vb_roce_run give the connection a turn, if it has anything to send. */
void vb_schedule(struct vb_roce_qp *connection);
/* Has vb_roce_run called soon, for those who cannot call it since they hold a QP's lock. */
void vb_schedule_run(struct vb_roce *roce, vb_time now);
/* Gives back up to `cost` of what the connection has taken from the window. */
void vb_refund(struct vb_roce_qp *connection, uint32_t cost);

/* requester.c */

void vb_requester_start(struct vb_roce_qp *connection);
void vb_requester_stop(struct vb_roce_qp *connection);
/* Sends until it has spent `budget`. Returns whether it would have gone on with more. */
bool vb_requester_send(struct vb_roce_qp *connection, uint32_t budget, vb_time now);
/* Repeats the oldest packet that is not acknowledged. Returns one past the PSNs that it covers. */
uint32_t vb_requester_probe(struct vb_roce_qp *connection);
void vb_requester_go_back(struct vb_roce_qp *connection);
void vb_requester_fail(struct vb_roce_qp *connection, enum ibv_wc_status status);

/* completer.c */

void vb_completer_receive(struct vb_roce_qp *connection, const struct vb_parsed *parsed,
			  vb_time now);

/* recovery.c: each of the last five reports an event. */

void vb_recovery_reset(struct vb_roce_qp *connection);
void vb_recovery_pace(struct vb_roce_qp *connection, vb_time until);
void vb_recovery_sent(struct vb_roce_qp *connection, vb_time now);
void vb_recovery_progress(struct vb_roce_qp *connection, vb_time now);
void vb_recovery_nak(struct vb_roce_qp *connection, vb_time now);
/* The response or ACK `psn` shows that the response to the oldest request was lost. */
void vb_recovery_gap(struct vb_roce_qp *connection, uint32_t psn, vb_time now);
void vb_recovery_not_ready(struct vb_roce_qp *connection, uint8_t timer_code, vb_time now);

/* responder.c */

void vb_roce_responder_receive(struct vb_roce_qp *connection, const struct vb_packet *packet,
			       const struct vb_parsed *parsed, vb_time now);

/* answers.c: `responder` has entered the connection's QP. */

/* Whether the place for another answer is free. */
bool vb_responses_have_room(const struct vb_roce_qp *connection);
/* Notes the answer to the request at the expected PSN. */
void vb_responses_add(struct vb_roce_qp *connection, const struct vb_request *request,
		      uint64_t original);
void vb_responses_repeat(struct vb_roce_qp *connection, uint32_t psn, enum vb_op op);
/* Sends responses in order, up to a bound. Returns whether none is left. */
bool vb_responses_send(struct vb_roce_qp *connection, struct vb_responder *responder);
/* Has an ACK for all so far follow the responses. */
void vb_responses_acknowledge(struct vb_roce_qp *connection, bool may_wait, vb_time now);
void vb_responses_nak(struct vb_roce_qp *connection, uint32_t psn, uint8_t syndrome);
uint8_t vb_resp_status_syndrome(enum vb_resp_status resp_status);
/* The program has posted requests, and a held ACK may follow them. */
void vb_responses_ride_along(struct vb_roce_qp *connection, vb_time now);
/* Sends the ACK, if one is due and no response must go before it. */
void vb_responses_release(struct vb_roce_qp *connection);
/* Serves the engine's `answering` list. */
void vb_responses_run(struct vb_roce *roce, vb_time now);
void vb_responses_init(struct vb_roce *roce);

/* datagram.c */

extern const struct vb_qp_ops vb_datagram_transport;
void vb_datagram_receive(struct vb_roce *roce, struct vb_qp *qp, const struct vb_packet *packet,
			 const struct vb_parsed *parsed);

static inline vb_time vb_roce_now(struct vb_roce *roce)
{
	return roce->hca->mem_ref.ops->now(&roce->hca->mem_ref);
}
