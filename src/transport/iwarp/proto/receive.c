/* Finds the frames in a byte stream, and checks what MPA and DDP ask of them. */
#include "transport/iwarp/proto/conn.h"

#include <stdlib.h>

static bool refuse(struct vb_iwarp *conn, enum vb_counter counter, enum vb_terminate_code code,
		   const uint8_t *frame)
{
	vb_hca_count(conn->qp->hca, counter, 1);
	vb_iwarp_terminate(conn, code, frame);
	return false;
}

static bool parse_tagged(struct vb_iwarp *conn, const uint8_t *frame,
			 struct vb_segment_header *header)
{
	const struct vb_tagged *tagged = (const struct vb_tagged *)frame;

	if (header->opcode != VB_RDMAP_WRITE && header->opcode != VB_RDMAP_READ_RESPONSE)
		return refuse(conn, VB_COUNTER_BAD_OPCODE, VB_TERM_OPCODE, frame);
	header->stag = vb_get_be32(tagged->stag);
	header->offset = vb_get_be64(tagged->offset);
	return true;
}

static bool parse_untagged(struct vb_iwarp *conn, const uint8_t *frame,
			   struct vb_segment_header *header)
{
	const struct vb_untagged *untagged = (const struct vb_untagged *)frame;
	uint32_t queue = vb_get_be32(untagged->queue);

	header->stag = vb_get_be32(untagged->invalidate);
	header->msn = vb_get_be32(untagged->msn);
	header->offset = vb_get_be32(untagged->offset);
	if (queue >= VB_QUEUES)
		return refuse(conn, VB_COUNTER_BAD_HEADER, VB_TERM_INVALID_QUEUE, frame);
	if (queue != vb_rdmap_queue(header->opcode))
		return refuse(conn, VB_COUNTER_BAD_OPCODE, VB_TERM_OPCODE, frame);
	/* A Terminate is never answered with another. */
	if (queue == VB_QUEUE_TERMINATE)
		return true;
	if (header->msn != conn->in.msn[queue])
		return refuse(conn, VB_COUNTER_OUT_OF_SEQ_REQUEST, VB_TERM_INVALID_MSN, frame);
	if (header->offset != (queue == VB_QUEUE_SEND ? conn->in.send_length : 0))
		return refuse(conn, VB_COUNTER_OUT_OF_SEQ_REQUEST, VB_TERM_INVALID_OFFSET, frame);
	conn->in.msn[queue] += header->last;
	return true;
}

static bool parse(struct vb_iwarp *conn, const uint8_t *frame, struct vb_segment_header *header)
{
	const struct vb_fpdu *fpdu = (const struct vb_fpdu *)frame;
	bool tagged = fpdu->ddp_control & VB_DDP_TAGGED;

	if (conn->terms.crc && !vb_fpdu_crc_is_good(frame))
		return refuse(conn, VB_COUNTER_ICRC_ERRORS, VB_TERM_CRC, NULL);
	if (vb_fpdu_end(frame) < vb_fpdu_header_size(fpdu))
		return refuse(conn, VB_COUNTER_BAD_LENGTH, VB_TERM_STREAM_ERROR, NULL);
	if ((fpdu->ddp_control & VB_DDP_VERSION_MASK) != VB_DDP_VERSION)
		return refuse(conn, VB_COUNTER_BAD_HEADER,
			      tagged ? VB_TERM_TAGGED_VERSION : VB_TERM_UNTAGGED_VERSION, frame);
	if ((fpdu->rdmap_control & VB_RDMAP_VERSION_MASK) != VB_RDMAP_VERSION)
		return refuse(conn, VB_COUNTER_BAD_HEADER, VB_TERM_RDMAP_VERSION, frame);
	*header = (struct vb_segment_header){
		.opcode = vb_fpdu_opcode(fpdu),
		.last = fpdu->ddp_control & VB_DDP_LAST,
		.length = vb_fpdu_end(frame) - vb_fpdu_header_size(fpdu),
	};
	return tagged ? parse_tagged(conn, frame, header) : parse_untagged(conn, frame, header);
}

static void take_frame(struct vb_iwarp *conn, const uint8_t *frame)
{
	struct vb_segment_header header;

	if (conn->tap)
		conn->tap(conn, false, frame, vb_fpdu_size(frame));
	conn->in.uncounted++;
	if (parse(conn, frame, &header))
		vb_iwarp_deliver(conn, &header, frame);
	conn->awaits_first_frame = false;
	conn->has_received = true;
}

/* Adds to the frame that is arriving in pieces. Returns how many bytes that used. */
static size_t take_piece(struct vb_iwarp *conn, const uint8_t *bytes, size_t length)
{
	struct vb_iwarp_backlog *partial = &conn->in.partial;
	uint32_t goal;

	if (!partial->bytes)
		partial->bytes = calloc(1, VB_FPDU_MAX_BYTES);
	if (!partial->bytes) {
		vb_iwarp_terminate(conn, VB_TERM_LOCAL_ERROR, NULL);
		return length;
	}
	goal = partial->end < 2 ? 2 : vb_fpdu_size(partial->bytes);
	length = VB_MIN(length, goal - partial->end);
	memcpy(partial->bytes + partial->end, bytes, length);
	partial->end += length;
	if (goal > 2 && partial->end == goal) {
		partial->end = 0;
		take_frame(conn, partial->bytes);
	}
	return length;
}

void vb_iwarp_receive(struct vb_iwarp *conn, const uint8_t *bytes, size_t length)
{
	vb_hca_count(conn->qp->hca, VB_COUNTER_RCVD_BYTES, length);
	while (length && vb_iwarp_check_open(conn)) {
		size_t used;

		if (conn->in.partial.end == 0 && length >= 2 && vb_fpdu_size(bytes) <= length) {
			used = vb_fpdu_size(bytes);
			take_frame(conn, bytes);
		} else {
			used = take_piece(conn, bytes, length);
		}
		bytes += used;
		length -= used;
	}
	vb_hca_count(conn->qp->hca, VB_COUNTER_RCVD_PKTS, conn->in.uncounted);
	conn->in.uncounted = 0;
}
