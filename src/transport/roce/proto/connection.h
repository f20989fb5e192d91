/*
 * An RC or UC QP as the engine keeps it, and what its roles offer each other. The QP owns it. The
 * requester, the completer and recovery run under the QP's lock too; the responder needs only the
 * device's. Each file calls only those that are listed before it here.
 *
 * PSNs are kept in 32 bits and count up for ever. The wire carries the low 24.
 */
#pragma once

#include "core/responder.h"
#include "transport/roce/proto/headers.h"
#include "transport/roce/proto/peer.h"
#include "util/assert.h"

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
	uint8_t reads; /* how many of those are READs */

	/* While a response is missing: what has come from beyond it. */
	struct vb_reorder_queue early;
	uint32_t executed; /* the responder has carried out all before this PSN; >= `oldest` */
	bool refused;	   /* and has sent a sequence NAK for this one */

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
	uint32_t doubtful_end; /* one past the last that was in flight at a probe or repair */
	vb_time interval;      /* the silence that set off the probe */
	uint32_t latest_gap;   /* the PSN of the latest response that came too early */
	bool slot_reserved;    /* among the peer's probes */
	bool gone_back;	       /* further signs of the same loss are to be ignored */
	bool not_ready;	       /* there has been an RNR NAK since the last progress */
	uint32_t repair_start, repair_end; /* what was last resent for a hole, and when */
	vb_time repaired_at;
	bool repairing;	      /* that has yet to be acknowledged */
	uint32_t loss_end;    /* losses before this PSN have been answered with a smaller window */
	enum vb_counter cure; /* what gets the credit for the next progress, or VB_NO_CURE */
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
	bool silent;	/* the expected PSN has had its NAK */
	bool not_ready; /* it was an RNR NAK, so what is out of sequence will come again */
	struct vb_request message;
	struct vb_reorder_queue early;

	uint32_t acknowledged; /* the requester has been told of all before this PSN */
	bool ack_due, ack_may_wait;
	uint8_t nak_due;  /* a syndrome for the expected PSN, or 0 */
	bool prompt;	  /* the program has been replying at once to what arrives */
	uint8_t distrust; /* prompt replies to see before an ACK is held again */
	vb_time asked_at;
	struct vb_list link; /* in the engine's `answering` or `holding` */

	uint16_t source_port; /* of the latest request */
	uint32_t latest_duplicate;
	uint32_t latest_repeat; /* where the latest run of duplicates began */
	vb_time notified_at;	/* of the latest CNP */

	uint32_t answer_count;
	uint32_t unanswered; /* responses before this one have been sent */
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

static inline vb_time vb_roce_now(struct vb_roce *roce)
{
	return roce->hca->mem_ref.ops->now(&roce->hca->mem_ref);
}

static inline bool vb_requester_has_in_flight(const struct vb_roce_qp *connection)
{
	return connection->requester.next != connection->requester.oldest;
}

/* Whether a hole is repaired by sending only what is missing. */
static inline bool vb_requester_is_selective(const struct vb_roce_qp *connection)
{
	return connection->peer->kind == VB_PEER_SELECTIVE && !connection->roce->strict;
}

/* output.c */

/* How long a sender waits for this host's link before it asks again. */
#define VB_LINK_PAUSE (100 * VB_US)
/* The most payload that vb_roce_qp_send_run takes. */
#define VB_RUN_BYTES (60 << 10)

void vb_roce_emit(struct vb_roce *roce, const struct vb_tx_packet *tx);
void vb_roce_flush(struct vb_roce *roce);
uint32_t vb_roce_link_room(struct vb_roce *roce, const struct vb_flow *flow, vb_time now);
/* Has vb_roce_run called by then, for those who cannot call it since they hold a QP's lock. */
void vb_roce_run_by(struct vb_roce *roce, vb_time deadline);
void vb_roce_qp_set_lane(struct vb_roce_qp *connection, uint8_t lane);
void vb_roce_qp_change_lane(struct vb_roce_qp *connection);
/* Completes `headers` and `tx`, whose payload is set, and sends the packet. */
void vb_roce_qp_send(struct vb_roce_qp *connection, struct vb_headers *headers,
		     struct vb_tx_packet *tx, uint32_t payload_length);
/* Sends `count` full packets of `data`, whose headers differ only in their PSNs. None has AckReq.
 */
void vb_roce_qp_send_run(struct vb_roce_qp *connection, struct vb_headers *headers,
			 const struct vb_spans *data, uint32_t count);

/* deadlines.c */

#define VB_LONGEST_PROBE_INTERVAL (64 * VB_MS)

/* The silence after which a healthy peer would have answered. */
vb_time vb_deadlines_silence(const struct vb_roce_peer *peer);
/* How long a peer that is awake takes to answer. */
vb_time vb_deadlines_answer_time(const struct vb_roce_peer *peer);
vb_time vb_deadlines_next_probe(const struct vb_roce_qp *connection, vb_time now);
/* Packets are in flight: sets the deadlines that are not running. */
void vb_deadlines_start(struct vb_roce_qp *connection, vb_time now);
void vb_deadlines_clear(struct vb_recovery *recovery);
/* Call it after bringing a deadline forward. */
void vb_deadlines_arm(struct vb_roce_qp *connection);

/* requester.c */

void vb_requester_start(struct vb_roce_qp *connection);
void vb_requester_stop(struct vb_roce_qp *connection);
void vb_requester_fail(struct vb_roce_qp *connection, enum ibv_wc_status status);
/* Gives back up to `cost` of what the connection has taken from the window. */
void vb_requester_refund(struct vb_roce_qp *connection, uint32_t cost);
/* Sends until it has spent `budget`. Returns whether it would have gone on with more. */
bool vb_requester_send(struct vb_roce_qp *connection, uint32_t budget, vb_time now);
/* Sends up to `count` PSNs again from the oldest on, whatever the window. Returns their end. */
uint32_t vb_requester_repeat(struct vb_roce_qp *connection, uint32_t count);
/* How many responses are missing in a row from the oldest PSN on; 1 if that needs none. */
uint32_t vb_requester_missing(const struct vb_roce_qp *connection);
/* `count` PSNs from the oldest on, and the rest of a READ request that they end within. */
uint32_t vb_requester_whole_requests(const struct vb_roce_qp *connection, uint32_t count);
/* Asks for an ACK with a packet that any responder takes for a harmless duplicate. */
void vb_requester_greet(struct vb_roce_qp *connection);
void vb_requester_go_back(struct vb_roce_qp *connection);

/* responses.c: `responder` has entered the connection's QP. */

/* Whether the place for another response is free. */
bool vb_responses_have_room(const struct vb_roce_qp *connection);
/* Notes the response to the request at the expected PSN. */
void vb_responses_add(struct vb_roce_qp *connection, const struct vb_request *request,
		      uint64_t original);
void vb_responses_repeat(struct vb_roce_qp *connection, struct vb_responder *responder,
			 uint32_t psn, const struct vb_request *request);
/* Sends responses in order, as far as the link has room. */
void vb_responses_send(struct vb_roce_qp *connection, struct vb_responder *responder, vb_time now);
/* Has an ACK for all so far follow the responses. */
void vb_responses_acknowledge(struct vb_roce_qp *connection, bool may_wait, vb_time now);
/* Has a sequence or RNR NAK for the expected PSN follow them. */
void vb_responses_nak(struct vb_roce_qp *connection, uint8_t syndrome);
/* Sends the NAK that ends the connection. */
void vb_responses_refuse(struct vb_roce_qp *connection, uint32_t psn,
			 enum vb_resp_status resp_status);
/* The program has posted requests, and a held ACK may follow them. */
void vb_responses_ride_along(struct vb_roce_qp *connection, vb_time now);
/* Sends the ACK and the NAK, if they are due and no response must go before them. */
void vb_responses_release(struct vb_roce_qp *connection);
/* Serves the engine's `answering` list. Returns whether more responses follow at once. */
bool vb_responses_run(struct vb_roce *roce, vb_time now);
void vb_responses_init(struct vb_roce *roce);

/* responder.c */

void vb_roce_responder_receive(struct vb_roce_qp *connection, const struct vb_packet *packet,
			       const struct vb_parsed *parsed, vb_time now);

/* scheduler.c */

void vb_scheduler_init(struct vb_roce *roce);
/* Sends new requests at once, unless other connections are waiting for the window. */
void vb_schedule_now(struct vb_roce_qp *connection, vb_time now);
/* Has vb_roce_run give the connection a turn, if it has anything to send. */
void vb_schedule(struct vb_roce_qp *connection);

/* recovery.c: each but the first reports an event. */

void vb_recovery_init(struct vb_roce_qp *connection);
void vb_recovery_progress(struct vb_roce_qp *connection, vb_time now);
void vb_recovery_nak(struct vb_roce_qp *connection, vb_time now);
/* The response or ACK `psn` shows that the response to the oldest request was lost. */
void vb_recovery_gap(struct vb_roce_qp *connection, uint32_t psn, vb_time now);
void vb_recovery_not_ready(struct vb_roce_qp *connection, uint8_t timer_code, vb_time now);

/* completer.c */

void vb_completer_receive(struct vb_roce_qp *connection, const struct vb_parsed *parsed,
			  vb_time now);

/* connection.c */

extern const struct vb_qp_ops vb_roce_qp_transport;
void vb_roce_qp_receive(struct vb_roce_qp *connection, const struct vb_packet *packet,
			const struct vb_parsed *parsed, vb_time now);

/* datagram.c */

void vb_datagram_receive(struct vb_roce *roce, struct vb_qp *qp, const struct vb_packet *packet,
			 const struct vb_parsed *parsed);
