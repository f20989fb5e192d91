/*
 * One open iWARP connection, between a QP and a byte stream. It does no I/O.
 *
 * All functions run under the device's lock and the QP's. A fault on either side puts the QP in
 * error and ends the connection; the owner then sends what vb_iwarp_gather still gives, and
 * closes the stream.
 */
#pragma once

#include "core/responder.h"
#include "core/sq.h"
#include "transport/iwarp/proto/batch.h"
#include "transport/iwarp/proto/mpa.h"

enum vb_iwarp_state {
	VB_IWARP_OPEN,
	VB_IWARP_TERMINATING, /* our Terminate has yet to be gathered */
	VB_IWARP_ENDED,
};

enum vb_iwarp_ending {
	VB_IWARP_QUIET,
	VB_IWARP_WE_TERMINATED,
	VB_IWARP_PEER_TERMINATED,
};

/* A READ or atomic of the peer's, awaiting our answer. */
struct vb_iwarp_ird_entry {
	struct vb_request request;
	uint32_t tag; /* a READ's sink STag, or an atomic's identifier */
	uint64_t sink_offset;
	uint64_t operand_mask, compare_mask;
	/* The start of the frame that brought it, for a Terminate to quote. */
	uint8_t frame[sizeof(struct vb_untagged) + sizeof(struct vb_read_request)];
};

/* A READ or atomic of ours, awaiting the peer's. */
struct vb_iwarp_rd_atomic {
	uint32_t position; /* in the send queue */
	uint32_t msn;
	uint32_t sink_stag;
	uint64_t sink_offset;
	bool is_rtr; /* and so has no request */
};

/* Bytes that wait for the stream. The memory is allocated at first need. */
struct vb_iwarp_backlog {
	uint8_t *bytes;
	uint32_t start, end;
};

struct vb_iwarp {
	struct vb_qp *qp;
	struct vb_mpa_terms terms;
	uint32_t segment_bytes; /* the most payload that one FPDU of ours has */
	/* Optional: sees each whole frame. */
	void (*tap)(struct vb_iwarp *conn, bool outgoing, const uint8_t *frame, uint32_t size);

	enum vb_iwarp_state state;
	enum vb_iwarp_ending ending;
	uint16_t terminate_code;
	uint8_t terminate[VB_TERMINATE_MAX_BYTES];
	/* A responder sends nothing before the initiator has: RFC 5044 section 7.1.2. */
	bool awaits_first_frame;
	bool owes_rtr, owes_nudge;
	bool has_sent, has_received;

	struct {
		uint32_t msn[VB_QUEUES];
		uint32_t next;		    /* the request being framed */
		uint32_t offset;	    /* how much of it has been */
		uint32_t sent;		    /* the stream has taken all requests before this */
		uint32_t answered;	    /* how much of the oldest IRD entry has been framed */
		bool in_request;	    /* the request at `next` is partly framed */
		bool owes_immediate;	    /* its WRITE is whole */
		bool answers_turn;	    /* IRD entries and requests take turns, by messages */
		bool busy;		    /* an atomic waits for a stopped process's lock */
		enum ibv_wc_status failure; /* of the request at `next` */
		struct vb_iwarp_backlog unsent;
	} out;

	struct {
		uint32_t msn[VB_QUEUES];
		uint32_t send_length;  /* so far, of the SEND that is arriving */
		uint32_t write_length; /* of the latest WRITE, for immediate data after it */
		uint32_t fetched;      /* how much of the oldest fetch has been answered */
		uint32_t uncounted;    /* frames */
		bool in_send, in_write;
		struct vb_iwarp_backlog partial; /* the start of one frame */
	} in;

	uint32_t ird_head, ird_tail, rd_atomic_head, rd_atomic_tail;
	struct vb_iwarp_ird_entry ird_entries[VB_MAX_RD_ATOMIC];
	struct vb_iwarp_rd_atomic rd_atomics[VB_MAX_RD_ATOMIC];
};

void vb_iwarp_init(struct vb_iwarp *conn, struct vb_qp *qp, const struct vb_mpa_terms *terms);
void vb_iwarp_fini(struct vb_iwarp *conn);

/* From now on each FPDU fits a TCP segment of this size: the MULPDU of RFC 5044. */
void vb_iwarp_set_emss(struct vb_iwarp *conn, uint32_t emss);

/* Takes the stream's next bytes, split anywhere. Nothing lands before its CRC is checked. */
void vb_iwarp_receive(struct vb_iwarp *conn, const uint8_t *bytes, size_t length);

/*
 * Fills `batch` with what should be sent next. Unless it is empty, vb_iwarp_sent must follow at
 * once, with the number of bytes that the stream took; the connection keeps a copy of the rest.
 */
void vb_iwarp_gather(struct vb_iwarp *conn, struct vb_fpdu_batch *batch);
void vb_iwarp_sent(struct vb_iwarp *conn, const struct vb_fpdu_batch *batch, size_t taken);

/*
 * Linux's siw overlooks frames that follow its MPA reply closely, until more bytes come. If the
 * peer has sent nothing yet, this has an empty WRITE follow whatever we have sent, and returns
 * true.
 */
bool vb_iwarp_nudge(struct vb_iwarp *conn);

/* Ends the connection without a Terminate. The QP goes to ERR, with `event` or VB_NO_EVENT. */
void vb_iwarp_end(struct vb_iwarp *conn, int event);

/* The rest is for use within iwarp/. */

static inline struct vb_iwarp_ird_entry *vb_iwarp_ird_entry_at(struct vb_iwarp *conn,
							       uint32_t position)
{
	return &conn->ird_entries[position % VB_MAX_RD_ATOMIC];
}

/* NULL if no answer is awaited. */
static inline struct vb_iwarp_rd_atomic *vb_iwarp_oldest_rd_atomic(struct vb_iwarp *conn)
{
	if (conn->rd_atomic_head == conn->rd_atomic_tail)
		return NULL;
	return &conn->rd_atomics[conn->rd_atomic_head % VB_MAX_RD_ATOMIC];
}

/* Whether the connection is open. One whose QP has met an error elsewhere ends here. */
bool vb_iwarp_check_open(struct vb_iwarp *conn);

/* Ends the connection with a Terminate. `culprit` is the frame at fault, or NULL. */
void vb_iwarp_terminate(struct vb_iwarp *conn, enum vb_terminate_code code, const uint8_t *culprit);

/* Enters the QP's responder, or ends the connection and returns false. */
bool vb_iwarp_enter(struct vb_iwarp *conn, struct vb_responder *responder);

/* Leaves it. Unless `resp_status` is VB_OK, terminates with the fitting code and returns false. */
bool vb_iwarp_leave(struct vb_iwarp *conn, struct vb_responder *responder,
		    enum vb_resp_status resp_status, const uint8_t *frame);

/* Completes, in order, the requests that need nothing more. */
void vb_iwarp_retire(struct vb_iwarp *conn);

/* Acts on one frame whose header has been checked. */
void vb_iwarp_deliver(struct vb_iwarp *conn, const struct vb_segment_header *header,
		      const uint8_t *frame);

/* Does an atomic, with RFC 7306's masks. The responder has been entered. */
enum vb_resp_status vb_iwarp_atomic(struct vb_responder *responder,
				    const struct vb_iwarp_ird_entry *ird_entry, uint64_t *original);
