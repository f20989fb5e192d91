/* What each RDMAP message does on arrival. */
#include "transport/iwarp/proto/conn.h"

struct arrival {
	struct vb_segment_header header;
	const uint8_t *frame, *payload;
};

/* Messages of a fixed size come in one segment. */
static bool has_size(struct vb_iwarp *conn, const struct arrival *arrival, uint32_t size)
{
	if (arrival->header.length == size && arrival->header.last)
		return true;
	vb_hca_count(conn->qp->hca, VB_COUNTER_BAD_LENGTH, 1);
	vb_iwarp_terminate(conn,
			   arrival->header.length > size ? VB_TERM_TOO_LONG : VB_TERM_STREAM_ERROR,
			   arrival->frame);
	return false;
}

static void refuse_opcode(struct vb_iwarp *conn, const struct arrival *arrival)
{
	vb_hca_count(conn->qp->hca, VB_COUNTER_BAD_OPCODE, 1);
	vb_iwarp_terminate(conn, VB_TERM_OPCODE, arrival->frame);
}

static void take_piece(struct vb_iwarp *conn, const struct arrival *arrival,
		       const struct vb_request *request, struct vb_piece piece)
{
	struct vb_responder responder;

	piece.data = (void *)arrival->payload;
	if (vb_iwarp_enter(conn, &responder))
		vb_iwarp_leave(conn, &responder, vb_responder_take(&responder, request, piece),
			       arrival->frame);
}

static void take_write(struct vb_iwarp *conn, const struct arrival *arrival)
{
	const struct vb_segment_header *header = &arrival->header;
	struct vb_request request = {
		.op = VB_OP_WRITE,
		.length = header->length,
		.rkey = header->stag,
		.addr = header->offset,
	};

	conn->in.write_length = (conn->in.in_write ? conn->in.write_length : 0) + header->length;
	conn->in.in_write = !header->last;
	/* An empty segment's STag is not checked: RFC 5041 section 5.2. */
	if (header->length)
		take_piece(
			conn, arrival, &request,
			(struct vb_piece){ .length = header->length, .first = true, .last = true });
}

static uint8_t send_flags(unsigned opcode)
{
	switch (opcode) {
	case VB_RDMAP_SEND_INVALIDATE:
		return VB_WITH_INVALIDATE;
	case VB_RDMAP_SEND_SOLICITED:
		return VB_SOLICITED;
	case VB_RDMAP_SEND_SOLICITED_INVALIDATE:
		return VB_SOLICITED | VB_WITH_INVALIDATE;
	default:
		return 0;
	}
}

static bool is_rtr_send(const struct vb_iwarp *conn, const struct vb_segment_header *header)
{
	return conn->awaits_first_frame && conn->terms.rtr == VB_RTR_SEND && header->length == 0 &&
	       header->last;
}

static void take_send(struct vb_iwarp *conn, const struct arrival *arrival)
{
	const struct vb_segment_header *header = &arrival->header;
	struct vb_request request = {
		.op = VB_OP_SEND,
		.flags = send_flags(header->opcode),
		.length = conn->in.send_length + header->length,
		.immediate = header->stag,
	};
	struct vb_piece piece = { conn->in.send_length, header->length, NULL, !conn->in.in_send,
				  header->last };

	if (request.length > VB_MAX_MESSAGE) {
		vb_iwarp_terminate(conn, VB_TERM_TOO_LONG, arrival->frame);
		return;
	}
	if (is_rtr_send(conn, header))
		return;
	take_piece(conn, arrival, &request, piece);
	conn->in.in_send = !header->last;
	conn->in.send_length = header->last ? 0 : request.length;
	conn->in.write_length = 0;
}

/* Verbs know immediate data only as the end of a WRITE, so the completion has that one's length. */
static void take_immediate(struct vb_iwarp *conn, const struct arrival *arrival)
{
	struct vb_request request = { .op = VB_OP_WRITE,
				      .flags = VB_WITH_IMMEDIATE,
				      .length = conn->in.write_length };

	if (conn->in.in_send) {
		refuse_opcode(conn, arrival);
		return;
	}
	if (!has_size(conn, arrival, VB_IMMEDIATE_BYTES))
		return;
	if (arrival->header.opcode == VB_RDMAP_IMMEDIATE_SOLICITED)
		request.flags |= VB_SOLICITED;
	memcpy(&request.immediate, arrival->payload, sizeof(request.immediate));
	conn->in.write_length = 0;
	take_piece(conn, arrival, &request, (struct vb_piece){ .last = true });
}

/* The request is checked now, so that nothing which follows a bad one takes effect. */
static void incur(struct vb_iwarp *conn, const struct arrival *arrival,
		  struct vb_iwarp_ird_entry *ird_entry)
{
	struct vb_responder responder;

	if (conn->ird_tail - conn->ird_head >= conn->terms.ird) {
		vb_hca_count(conn->qp->hca, VB_COUNTER_INVALID_REQUESTS, 1);
		vb_iwarp_terminate(conn, VB_TERM_NO_BUFFER, arrival->frame);
		return;
	}
	if (ird_entry->request.length &&
	    (!vb_iwarp_enter(conn, &responder) ||
	     !vb_iwarp_leave(conn, &responder, vb_responder_begin(&responder, &ird_entry->request),
			     arrival->frame)))
		return;
	memcpy(ird_entry->frame, arrival->frame, sizeof(ird_entry->frame));
	*vb_iwarp_ird_entry_at(conn, conn->ird_tail++) = *ird_entry;
}

static void take_read_request(struct vb_iwarp *conn, const struct arrival *arrival)
{
	const struct vb_read_request *read = (const struct vb_read_request *)arrival->payload;
	struct vb_iwarp_ird_entry ird_entry = { .request.op = VB_OP_READ };

	if (!has_size(conn, arrival, sizeof(*read)))
		return;
	ird_entry.request.length = vb_get_be32(read->size);
	ird_entry.request.rkey = vb_get_be32(read->source_stag);
	ird_entry.request.addr = vb_get_be64(read->source_offset);
	ird_entry.tag = vb_get_be32(read->sink_stag);
	ird_entry.sink_offset = vb_get_be64(read->sink_offset);
	incur(conn, arrival, &ird_entry);
}

static void take_atomic_request(struct vb_iwarp *conn, const struct arrival *arrival)
{
	const struct vb_atomic_request *atomic = (const struct vb_atomic_request *)arrival->payload;
	struct vb_iwarp_ird_entry ird_entry = { .request.length = sizeof(uint64_t) };
	unsigned operation;

	if (!has_size(conn, arrival, sizeof(*atomic)))
		return;
	operation = atomic->operation & 0x0f;
	if (operation != VB_ATOMIC_FETCH_ADD && operation != VB_ATOMIC_COMPARE_SWAP) {
		refuse_opcode(conn, arrival);
		return;
	}
	ird_entry.request.op =
		operation == VB_ATOMIC_FETCH_ADD ? VB_OP_FETCH_ADD : VB_OP_COMPARE_SWAP;
	ird_entry.request.rkey = vb_get_be32(atomic->stag);
	ird_entry.request.addr = vb_get_be64(atomic->offset);
	ird_entry.request.operand = vb_get_be64(atomic->operand);
	ird_entry.request.compare = vb_get_be64(atomic->compare);
	ird_entry.operand_mask = vb_get_be64(atomic->operand_mask);
	ird_entry.compare_mask = vb_get_be64(atomic->compare_mask);
	ird_entry.tag = vb_get_be32(atomic->id);
	incur(conn, arrival, &ird_entry);
}

/* The peer has seen the oldest fetch, so all before it is done, and it comes to the head. */
static struct vb_wqe *reach_rd_atomic(struct vb_iwarp *conn,
				      const struct vb_iwarp_rd_atomic *rd_atomic)
{
	if ((int32_t)(rd_atomic->position - conn->out.sent) >= 0)
		conn->out.sent = rd_atomic->position + 1;
	vb_iwarp_retire(conn);
	return vb_sq_at(&conn->qp->sq, rd_atomic->position);
}

static void place_answer(struct vb_iwarp *conn, const struct vb_wqe *wqe, const void *data,
			 uint32_t length, bool last)
{
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	if (!vb_iwarp_check_open(conn))
		return;
	if (length)
		status = vb_wqe_scatter(conn->qp, wqe, conn->in.fetched, data, length);
	if (status != IBV_WC_SUCCESS) {
		vb_sq_fail(conn->qp, status);
		vb_iwarp_terminate(conn, VB_TERM_LOCAL_ERROR, NULL);
		return;
	}
	conn->in.fetched += length;
	if (!last)
		return;
	conn->in.fetched = 0;
	conn->rd_atomic_head++;
	vb_sq_complete(conn->qp);
	vb_iwarp_retire(conn);
}

static void refuse_answer(struct vb_iwarp *conn, const struct arrival *arrival,
			  enum vb_terminate_code code)
{
	if (!vb_iwarp_check_open(conn))
		return;
	vb_sq_fail(conn->qp, IBV_WC_BAD_RESP_ERR);
	vb_iwarp_terminate(conn, code, arrival->frame);
}

static void take_read_response(struct vb_iwarp *conn, const struct arrival *arrival)
{
	const struct vb_segment_header *header = &arrival->header;
	const struct vb_iwarp_rd_atomic *rd_atomic = vb_iwarp_oldest_rd_atomic(conn);
	const struct vb_wqe *wqe;
	uint32_t left;

	if (!rd_atomic || (rd_atomic->is_rtr && header->length)) {
		refuse_opcode(conn, arrival);
		return;
	}
	if (rd_atomic->is_rtr) {
		conn->rd_atomic_head += header->last;
		return;
	}
	wqe = reach_rd_atomic(conn, rd_atomic);
	left = wqe->request.length - conn->in.fetched;
	if (wqe->request.op != VB_OP_READ)
		refuse_answer(conn, arrival, VB_TERM_OPCODE);
	else if (header->length && header->stag != rd_atomic->sink_stag)
		refuse_answer(conn, arrival, VB_TERM_TAGGED_INVALID_STAG);
	else if (header->length > left || (header->last && header->length < left) ||
		 (header->length && header->offset != rd_atomic->sink_offset + conn->in.fetched))
		refuse_answer(conn, arrival, VB_TERM_TAGGED_BOUNDS);
	else
		place_answer(conn, wqe, arrival->payload, header->length, header->last);
}

static void take_atomic_response(struct vb_iwarp *conn, const struct arrival *arrival)
{
	const struct vb_atomic_response *response = (const void *)arrival->payload;
	const struct vb_iwarp_rd_atomic *rd_atomic = vb_iwarp_oldest_rd_atomic(conn);
	const struct vb_wqe *wqe;
	uint64_t original;

	if (!rd_atomic || rd_atomic->is_rtr) {
		refuse_opcode(conn, arrival);
		return;
	}
	if (!has_size(conn, arrival, sizeof(*response)))
		return;
	wqe = reach_rd_atomic(conn, rd_atomic);
	original = vb_get_be64(response->original);
	if (!vb_op_is_atomic(wqe->request.op))
		refuse_answer(conn, arrival, VB_TERM_OPCODE);
	else if (vb_get_be32(response->id) != rd_atomic->msn)
		refuse_answer(conn, arrival, VB_TERM_STREAM_ERROR);
	else
		place_answer(conn, wqe, &original, sizeof(original), true);
}

/* Whether a Terminate quotes our oldest READ or atomic. No other request waits for the peer. */
static bool blames_rd_atomic(const struct arrival *arrival,
			     const struct vb_iwarp_rd_atomic *rd_atomic)
{
	const struct vb_terminate *terminate = (const struct vb_terminate *)arrival->payload;
	const struct vb_untagged *quoted = (const struct vb_untagged *)(terminate + 1);

	return rd_atomic && !rd_atomic->is_rtr &&
	       arrival->header.length >= sizeof(*terminate) + sizeof(*quoted) &&
	       terminate->flags & VB_TERMINATE_DDP && !(quoted->fpdu.ddp_control & VB_DDP_TAGGED) &&
	       vb_get_be32(quoted->queue) == VB_QUEUE_REQUEST &&
	       vb_get_be32(quoted->msn) == rd_atomic->msn;
}

static void take_terminate(struct vb_iwarp *conn, const struct arrival *arrival)
{
	const struct vb_iwarp_rd_atomic *rd_atomic = vb_iwarp_oldest_rd_atomic(conn);
	bool whole = arrival->header.length >= sizeof(struct vb_terminate);
	uint16_t code = whole ? vb_get_be16(arrival->payload) : UINT16_MAX;
	bool protection = code >> 8 == VB_TERM_INVALID_STAG >> 8 ||
			  code >> 8 == VB_TERM_TAGGED_INVALID_STAG >> 8;

	conn->ending = VB_IWARP_PEER_TERMINATED;
	conn->terminate_code = code;
	vb_hca_count(conn->qp->hca, VB_COUNTER_TERMINATES_RCVD, 1);
	if (blames_rd_atomic(arrival, rd_atomic)) {
		reach_rd_atomic(conn, rd_atomic);
		if (vb_iwarp_check_open(conn))
			vb_sq_fail(conn->qp,
				   protection ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR);
	}
	vb_iwarp_end(conn, protection ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL);
}

void vb_iwarp_deliver(struct vb_iwarp *conn, const struct vb_segment_header *header,
		      const uint8_t *frame)
{
	static void (*const takers[VB_RDMAP_OPCODES])(struct vb_iwarp *, const struct arrival *) = {
		[VB_RDMAP_WRITE] = take_write,
		[VB_RDMAP_READ_REQUEST] = take_read_request,
		[VB_RDMAP_READ_RESPONSE] = take_read_response,
		[VB_RDMAP_SEND] = take_send,
		[VB_RDMAP_SEND_INVALIDATE] = take_send,
		[VB_RDMAP_SEND_SOLICITED] = take_send,
		[VB_RDMAP_SEND_SOLICITED_INVALIDATE] = take_send,
		[VB_RDMAP_TERMINATE] = take_terminate,
		[VB_RDMAP_IMMEDIATE] = take_immediate,
		[VB_RDMAP_IMMEDIATE_SOLICITED] = take_immediate,
		[VB_RDMAP_ATOMIC_REQUEST] = take_atomic_request,
		[VB_RDMAP_ATOMIC_RESPONSE] = take_atomic_response,
	};
	struct arrival arrival = {
		.header = *header,
		.frame = frame,
		.payload = frame + vb_fpdu_header_size((const struct vb_fpdu *)frame),
	};

	takers[header->opcode](conn, &arrival);
}
