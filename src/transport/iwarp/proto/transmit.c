/* Turns the send queue, and the answers that we owe, into frames. */
#include "transport/iwarp/proto/conn.h"

#include "transport/crc/crc.h"

#include <stdlib.h>

/* Up to this size a copy costs less than another piece for the kernel to walk. */
#define COPY_LIMIT 2048

static_assert(VB_SEGMENT_BYTES <= VB_SCRATCH_BYTES, "a segment is located at once");

/* Some adapters refuse STag 0 even in an empty message. */
#define EMPTY_STAG 1

/* Does what vb_fpdu_seal would after a copy, in the same pass. */
static void copy_with_crc(uint8_t *frame, uint8_t *at, const struct vb_spans *payload)
{
	uint32_t crc = vb_crc(VB_CRC32C, 0, frame, at - frame), padding = -vb_fpdu_end(frame) & 3;

	for (uint32_t i = 0; i < payload->count; i++) {
		const struct vb_span *span = &payload->span[i];

		crc = vb_crc_copy(VB_CRC32C, crc, at, vb_pointer(span->addr), span->length);
		at += span->length;
	}
	if (padding)
		crc = vb_crc(VB_CRC32C, crc, memset(at, 0, padding), padding);
	vb_put_le32(at + padding, crc);
}

static void add_copy(struct vb_iwarp *conn, struct vb_fpdu_batch *batch, uint8_t *frame,
		     const struct vb_spans *payload)
{
	uint32_t header = vb_fpdu_header_size((const struct vb_fpdu *)frame);
	uint8_t *at = vb_fpdu_batch_extend(batch, vb_fpdu_size(frame) - header);

	if (conn->terms.crc) {
		copy_with_crc(frame, at, payload);
	} else {
		for (uint32_t i = 0; i < payload->count; i++)
			at = mempcpy(at, vb_pointer(payload->span[i].addr),
				     payload->span[i].length);
		vb_fpdu_seal(frame, false);
	}
	if (conn->tap)
		conn->tap(conn, true, frame, vb_fpdu_size(frame));
}

static void add_references(struct vb_fpdu_batch *batch, const uint8_t *frame,
			   const struct vb_spans *payload)
{
	uint32_t trailer = vb_fpdu_size(frame) - vb_fpdu_end(frame);

	for (uint32_t i = 0; i < payload->count; i++)
		vb_fpdu_batch_refer(batch, vb_pointer(payload->span[i].addr),
				    payload->span[i].length);
	memset(vb_fpdu_batch_extend(batch, trailer), 0, trailer);
}

/* Fills in the header's sequence number. */
static void add_frame(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
		      struct vb_segment_header *header, const struct vb_spans *payload)
{
	enum vb_ddp_queue queue = vb_rdmap_queue(header->opcode);
	uint8_t *frame = batch->copies + batch->copied;

	if (queue != VB_QUEUES) {
		header->msn = conn->out.msn[queue];
		conn->out.msn[queue] += header->last;
	}
	vb_fpdu_batch_extend(batch, vb_fpdu_put_header(frame, header));
	/*
	 * A CRC is taken over a copy, since a program may change memory that is being read. What
	 * has no key does not last until the batch is sent.
	 */
	if (conn->terms.crc || conn->tap || header->length <= COPY_LIMIT || !payload->span[0].key)
		add_copy(conn, batch, frame, payload);
	else
		add_references(batch, frame, payload);
	batch->more = !header->last;
	conn->has_sent = true;
	batch->frame_count++;
}

/* For the untagged messages that have a fixed size. */
static void add_message(struct vb_iwarp *conn, struct vb_fpdu_batch *batch, unsigned opcode,
			const void *body, uint32_t length)
{
	struct vb_segment_header header = { .opcode = opcode, .last = true, .length = length };
	struct vb_spans payload;

	payload.count = length ? 1 : 0;
	payload.span[0] = (struct vb_span){ .addr = (uintptr_t)body, .length = length };
	add_frame(conn, batch, &header, &payload);
}

static struct vb_iwarp_rd_atomic *new_rd_atomic(struct vb_iwarp *conn)
{
	struct vb_iwarp_rd_atomic *rd_atomic =
		&conn->rd_atomics[conn->rd_atomic_tail++ % VB_MAX_RD_ATOMIC];

	*rd_atomic = (struct vb_iwarp_rd_atomic){
		.position = conn->out.next,
		.msn = conn->out.msn[VB_QUEUE_REQUEST],
		.sink_stag = EMPTY_STAG,
	};
	return rd_atomic;
}

static void add_read_request(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
			     const struct vb_iwarp_rd_atomic *rd_atomic,
			     const struct vb_request *request)
{
	struct vb_read_request read;

	vb_put_be32(read.sink_stag, rd_atomic->sink_stag);
	vb_put_be64(read.sink_offset, rd_atomic->sink_offset);
	vb_put_be32(read.size, request->length);
	vb_put_be32(read.source_stag, request->rkey);
	vb_put_be64(read.source_offset, request->addr);
	add_message(conn, batch, VB_RDMAP_READ_REQUEST, &read, sizeof(read));
}

static void add_empty_write(struct vb_iwarp *conn, struct vb_fpdu_batch *batch)
{
	struct vb_segment_header write = {
		.opcode = VB_RDMAP_WRITE,
		.last = true,
		.stag = EMPTY_STAG,
	};

	conn->owes_nudge = false;
	add_frame(conn, batch, &write, &(struct vb_spans){ 0 });
}

bool vb_iwarp_nudge(struct vb_iwarp *conn)
{
	conn->owes_nudge = conn->has_sent && !conn->has_received;
	return !conn->has_received;
}

static void add_rtr(struct vb_iwarp *conn, struct vb_fpdu_batch *batch)
{
	conn->owes_rtr = false;
	if (conn->terms.rtr == VB_RTR_WRITE) {
		add_empty_write(conn, batch);
	} else if (conn->terms.rtr == VB_RTR_READ) {
		struct vb_iwarp_rd_atomic *rd_atomic = new_rd_atomic(conn);

		rd_atomic->is_rtr = true;
		add_read_request(conn, batch, rd_atomic,
				 &(struct vb_request){ .rkey = EMPTY_STAG });
	} else {
		add_message(conn, batch, VB_RDMAP_SEND, NULL, 0);
	}
}

/* The sink names the first buffer; the answer is spread over them all by its offset. */
static void add_read(struct vb_iwarp *conn, struct vb_fpdu_batch *batch, const struct vb_wqe *wqe)
{
	struct vb_iwarp_rd_atomic *rd_atomic = new_rd_atomic(conn);

	if (wqe->sge_count) {
		rd_atomic->sink_stag = wqe->sge[0].lkey;
		rd_atomic->sink_offset = wqe->sge[0].addr;
	}
	add_read_request(conn, batch, rd_atomic, &wqe->request);
}

static void add_atomic(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
		       const struct vb_request *request)
{
	bool swap = request->op == VB_OP_COMPARE_SWAP;
	struct vb_atomic_request atomic = {
		.operation = swap ? VB_ATOMIC_COMPARE_SWAP : VB_ATOMIC_FETCH_ADD,
	};

	vb_put_be32(atomic.id, new_rd_atomic(conn)->msn);
	vb_put_be32(atomic.stag, request->rkey);
	vb_put_be64(atomic.offset, request->addr);
	vb_put_be64(atomic.operand, request->operand);
	vb_put_be64(atomic.operand_mask, swap ? UINT64_MAX : 0);
	vb_put_be64(atomic.compare, swap ? request->compare : 0);
	vb_put_be64(atomic.compare_mask, UINT64_MAX);
	add_message(conn, batch, VB_RDMAP_ATOMIC_REQUEST, &atomic, sizeof(atomic));
}

static void add_immediate(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
			  const struct vb_request *request)
{
	uint8_t data[VB_IMMEDIATE_BYTES] = { 0 };

	memcpy(data, &request->immediate, sizeof(request->immediate));
	add_message(conn, batch,
		    request->flags & VB_SOLICITED ? VB_RDMAP_IMMEDIATE_SOLICITED
						  : VB_RDMAP_IMMEDIATE,
		    data, sizeof(data));
}

static void address_segment(struct vb_segment_header *header, const struct vb_request *request)
{
	bool solicited = request->flags & VB_SOLICITED;

	if (request->op == VB_OP_WRITE) {
		header->opcode = VB_RDMAP_WRITE;
		header->stag = request->rkey;
		header->offset += request->addr;
	} else if (request->flags & VB_WITH_INVALIDATE) {
		header->opcode =
			solicited ? VB_RDMAP_SEND_SOLICITED_INVALIDATE : VB_RDMAP_SEND_INVALIDATE;
		header->stag = request->immediate;
	} else {
		header->opcode = solicited ? VB_RDMAP_SEND_SOLICITED : VB_RDMAP_SEND;
	}
}

static struct vb_segment_header segment_at(const struct vb_iwarp *conn, uint32_t offset,
					   uint32_t total)
{
	return (struct vb_segment_header){
		.last = total - offset <= conn->segment_bytes,
		.length = VB_MIN(total - offset, conn->segment_bytes),
		.offset = offset,
	};
}

/* The next segment of a SEND or WRITE. */
static enum ibv_wc_status add_segment(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
				      const struct vb_wqe *wqe)
{
	struct vb_segment_header header = segment_at(conn, conn->out.offset, wqe->request.length);
	struct vb_spans payload;

	payload.count = 0;
	if (header.length) {
		enum ibv_wc_status status =
			vb_wqe_locate(conn->qp, wqe, conn->out.offset, header.length, &payload);

		if (status != IBV_WC_SUCCESS)
			return status;
	}
	address_segment(&header, &wqe->request);
	add_frame(conn, batch, &header, &payload);
	conn->out.offset += header.length;
	conn->out.owes_immediate = header.last && wqe->request.flags & VB_WITH_IMMEDIATE;
	conn->out.in_request = !header.last || conn->out.owes_immediate;
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status start_request(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
					const struct vb_wqe *wqe)
{
	enum vb_op op = wqe->request.op;

	if (op == VB_OP_SEND || op == VB_OP_WRITE)
		return add_segment(conn, batch, wqe);
	if (!vb_op_fetches(op) || conn->terms.ord == 0)
		return IBV_WC_LOC_QP_OP_ERR;
	if (op == VB_OP_READ)
		add_read(conn, batch, wqe);
	else
		add_atomic(conn, batch, &wqe->request);
	return IBV_WC_SUCCESS;
}

static void advance_request(struct vb_iwarp *conn, struct vb_fpdu_batch *batch)
{
	const struct vb_wqe *wqe = vb_sq_at(&conn->qp->sq, conn->out.next);

	if (conn->out.owes_immediate) {
		add_immediate(conn, batch, &wqe->request);
		conn->out.owes_immediate = conn->out.in_request = false;
	} else if (conn->out.in_request) {
		conn->out.failure = add_segment(conn, batch, wqe);
	} else {
		conn->out.failure = start_request(conn, batch, wqe);
	}
	if (conn->out.failure) {
		conn->out.in_request = batch->more = false;
	} else if (!conn->out.in_request) {
		conn->out.next++;
		conn->out.offset = 0;
		conn->out.answers_turn = true;
	}
}

static bool request_may_start(struct vb_iwarp *conn)
{
	struct vb_sq *sq = &conn->qp->sq;
	uint32_t fetching = conn->rd_atomic_tail - conn->rd_atomic_head;
	enum vb_sq_turn turn =
		conn->out.failure ? VB_SQ_WAIT : vb_sq_next(conn->qp, &conn->out.next, fetching);

	if (conn->out.next == sq->head)
		conn->out.sent = sq->head;
	if (turn == VB_SQ_FAILED)
		vb_iwarp_terminate(conn, VB_TERM_LOCAL_ERROR, NULL);
	return turn == VB_SQ_READY && (!fetching || fetching < conn->terms.ord ||
				       !vb_op_fetches(vb_sq_at(sq, conn->out.next)->request.op));
}

static void retire_ird_entry(struct vb_iwarp *conn)
{
	conn->ird_head++;
	conn->out.answered = 0;
	conn->out.answers_turn = false;
}

static void answer_read(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
			const struct vb_iwarp_ird_entry *ird_entry)
{
	struct vb_segment_header header =
		segment_at(conn, conn->out.answered, ird_entry->request.length);
	struct vb_responder responder;
	struct vb_spans payload;

	payload.count = 0;
	if (header.length &&
	    (!vb_iwarp_enter(conn, &responder) ||
	     !vb_iwarp_leave(conn, &responder,
			     vb_responder_locate(&responder, &ird_entry->request,
						 conn->out.answered, header.length, &payload),
			     ird_entry->frame)))
		return;
	header.opcode = VB_RDMAP_READ_RESPONSE;
	header.stag = ird_entry->tag;
	header.offset += ird_entry->sink_offset;
	add_frame(conn, batch, &header, &payload);
	conn->out.answered += header.length;
	if (header.last)
		retire_ird_entry(conn);
}

static void answer_atomic(struct vb_iwarp *conn, struct vb_fpdu_batch *batch,
			  const struct vb_iwarp_ird_entry *ird_entry)
{
	struct vb_atomic_response response;
	struct vb_responder responder;
	enum vb_resp_status resp_status;
	uint64_t original;

	if (!vb_iwarp_enter(conn, &responder))
		return;
	resp_status = vb_iwarp_atomic(&responder, ird_entry, &original);
	conn->out.busy = resp_status == VB_BUSY;
	if (conn->out.busy) {
		vb_responder_leave(&responder);
		return;
	}
	if (!vb_iwarp_leave(conn, &responder, resp_status, ird_entry->frame))
		return;
	vb_put_be32(response.id, ird_entry->tag);
	vb_put_be64(response.original, original);
	add_message(conn, batch, VB_RDMAP_ATOMIC_RESPONSE, &response, sizeof(response));
	retire_ird_entry(conn);
}

/* Frames of different messages are never interleaved, since Linux's siw would refuse that. */
static bool step(struct vb_iwarp *conn, struct vb_fpdu_batch *batch)
{
	const struct vb_iwarp_ird_entry *ird_entry = vb_iwarp_ird_entry_at(conn, conn->ird_head);
	bool owing = conn->ird_head != conn->ird_tail && !conn->out.busy;
	bool ird_first = owing && (conn->out.answers_turn || conn->out.answered);

	if (conn->owes_rtr)
		add_rtr(conn, batch);
	else if (conn->owes_nudge && !conn->out.in_request && !conn->out.answered)
		add_empty_write(conn, batch);
	else if (conn->out.in_request || (!ird_first && request_may_start(conn)))
		advance_request(conn, batch);
	else if (!owing || conn->state != VB_IWARP_OPEN)
		return false;
	else if (ird_entry->request.op == VB_OP_READ)
		answer_read(conn, batch, ird_entry);
	else
		answer_atomic(conn, batch, ird_entry);
	return true;
}

static void add_terminate(struct vb_iwarp *conn, struct vb_fpdu_batch *batch)
{
	uint32_t size = vb_fpdu_size(conn->terminate);

	vb_fpdu_batch_refer(batch, conn->terminate, size);
	batch->more = false;
	if (conn->tap)
		conn->tap(conn, true, conn->terminate, size);
	conn->state = VB_IWARP_ENDED;
}

static void all_sent(struct vb_iwarp *conn)
{
	conn->out.unsent.start = conn->out.unsent.end = 0;
	conn->out.sent = conn->out.next;
	vb_iwarp_retire(conn);
}

void vb_iwarp_gather(struct vb_iwarp *conn, struct vb_fpdu_batch *batch)
{
	struct vb_iwarp_backlog *unsent = &conn->out.unsent;

	vb_fpdu_batch_clear(batch);
	if (unsent->end) {
		vb_fpdu_batch_refer(batch, unsent->bytes + unsent->start,
				    unsent->end - unsent->start);
		return;
	}
	conn->out.busy = false;
	while (vb_iwarp_check_open(conn) && !conn->awaits_first_frame &&
	       vb_fpdu_batch_has_room(batch) && step(conn, batch))
		;
	/* A failure puts nothing on the stream. */
	if (batch->length == 0)
		all_sent(conn);
	else
		vb_hca_count(conn->qp->hca, VB_COUNTER_SENT_PKTS, batch->frame_count);
	if (conn->state == VB_IWARP_TERMINATING)
		add_terminate(conn, batch);
}

static void keep_rest(struct vb_iwarp *conn, const struct vb_fpdu_batch *batch, size_t taken)
{
	struct vb_iwarp_backlog *unsent = &conn->out.unsent;

	if (!unsent->bytes)
		unsent->bytes = malloc(VB_BATCH_MAX_BYTES);
	if (!unsent->bytes) {
		vb_iwarp_end(conn, IBV_EVENT_QP_FATAL);
		return;
	}
	vb_fpdu_batch_copy_rest(batch, taken, unsent->bytes);
	unsent->end = batch->length - taken;
}

void vb_iwarp_sent(struct vb_iwarp *conn, const struct vb_fpdu_batch *batch, size_t taken)
{
	vb_hca_count(conn->qp->hca, VB_COUNTER_SENT_BYTES, taken);
	if (taken == batch->length)
		all_sent(conn);
	else if (conn->out.unsent.end)
		conn->out.unsent.start += taken;
	else
		keep_rest(conn, batch, taken);
}
