/* A connection's beginning, its completions, and the ways in which it ends. */
#include "transport/iwarp/proto/conn.h"

#include <stdlib.h>

/* An FPDU's length and CRC, and the bound of RFC 5044, section 4.5. */
#define MPA_BYTES 6
#define LEAST_MULPDU 128

void vb_iwarp_init(struct vb_iwarp *conn, struct vb_qp *qp, const struct vb_mpa_terms *terms)
{
	*conn = (struct vb_iwarp){
		.qp = qp,
		.terms = *terms,
		.segment_bytes = VB_SEGMENT_BYTES,
		.awaits_first_frame = !terms->initiator,
		.owes_rtr = terms->initiator && terms->rtr != VB_RTR_NONE,
		.out = { .next = qp->sq.head, .sent = qp->sq.head },
	};
	conn->terms.ird = VB_MIN(terms->ird, VB_MAX_RD_ATOMIC);
	conn->terms.ord = VB_MIN(terms->ord, VB_MAX_RD_ATOMIC);
	for (int queue = 0; queue < VB_QUEUES; queue++)
		conn->in.msn[queue] = conn->out.msn[queue] = 1;
	vb_store(&qp->shared->stats.copy_method, VB_COPY_IWARP);
}

/* Both kinds of segment carry the same, so that an untagged one fills its FPDU. */
void vb_iwarp_set_emss(struct vb_iwarp *conn, uint32_t emss)
{
	uint32_t mulpdu = VB_MAX(emss, LEAST_MULPDU + MPA_BYTES) - (MPA_BYTES + emss % 4);
	uint32_t header = sizeof(struct vb_untagged) - 2;

	conn->segment_bytes = VB_MIN(VB_MAX(mulpdu, LEAST_MULPDU) - header, VB_SEGMENT_BYTES);
}

void vb_iwarp_fini(struct vb_iwarp *conn)
{
	free(conn->out.unsent.bytes);
	free(conn->in.partial.bytes);
}

static void break_qp(struct vb_iwarp *conn, int event)
{
	if (vb_qp_state(conn->qp) != IBV_QPS_ERR)
		vb_qp_break(conn->qp, event);
}

void vb_iwarp_end(struct vb_iwarp *conn, int event)
{
	if (conn->state == VB_IWARP_OPEN)
		conn->state = VB_IWARP_ENDED;
	break_qp(conn, event);
}

bool vb_iwarp_check_open(struct vb_iwarp *conn)
{
	if (conn->state == VB_IWARP_OPEN && vb_qp_state(conn->qp) == IBV_QPS_ERR)
		conn->state = VB_IWARP_ENDED;
	return conn->state == VB_IWARP_OPEN;
}

void vb_iwarp_terminate(struct vb_iwarp *conn, enum vb_terminate_code code, const uint8_t *culprit)
{
	if (conn->state != VB_IWARP_OPEN)
		return;
	conn->state = VB_IWARP_TERMINATING;
	conn->ending = VB_IWARP_WE_TERMINATED;
	conn->terminate_code = code;
	vb_fpdu_put_terminate(conn->terminate, code, culprit, conn->terms.crc);
	vb_hca_count(conn->qp->hca, VB_COUNTER_TERMINATES_SENT, 1);
	break_qp(conn, IBV_EVENT_QP_FATAL);
}

bool vb_iwarp_enter(struct vb_iwarp *conn, struct vb_responder *responder)
{
	struct vb_qp *qp = conn->qp;

	/* No other process enters an iWARP QP, so this is never VB_BUSY. */
	if (vb_responder_enter(responder, &qp->hca->mem_ref, qp->shared, qp->qpn) == VB_OK)
		return true;
	vb_iwarp_end(conn, VB_NO_EVENT);
	return false;
}

static bool wraps(const uint8_t *frame)
{
	const struct vb_tagged *tagged = (const struct vb_tagged *)frame;
	const struct vb_read_request *read = (const void *)(frame + sizeof(struct vb_untagged));

	switch (vb_fpdu_opcode(&tagged->fpdu)) {
	case VB_RDMAP_WRITE:
		return vb_fpdu_end(frame) - sizeof(*tagged) > ~vb_get_be64(tagged->offset);
	case VB_RDMAP_READ_REQUEST:
		return vb_get_be32(read->size) > ~vb_get_be64(read->source_offset);
	default:
		return false;
	}
}

/* DDP checks where a WRITE lands, and RDMAP what a READ or atomic reaches. */
static enum vb_terminate_code access_code(enum vb_cause cause, const uint8_t *frame)
{
	bool tagged = ((const struct vb_fpdu *)frame)->ddp_control & VB_DDP_TAGGED;

	switch (cause) {
	case VB_CAUSE_KEY:
		return tagged ? VB_TERM_TAGGED_INVALID_STAG : VB_TERM_INVALID_STAG;
	case VB_CAUSE_DOMAIN:
		return tagged ? VB_TERM_TAGGED_FOREIGN_STAG : VB_TERM_FOREIGN_STAG;
	case VB_CAUSE_BOUNDS:
		if (wraps(frame))
			return tagged ? VB_TERM_TAGGED_WRAP : VB_TERM_WRAP;
		return tagged ? VB_TERM_TAGGED_BOUNDS : VB_TERM_BOUNDS;
	case VB_CAUSE_RIGHTS:
	case VB_CAUSE_OPERATION:
		return VB_TERM_RIGHTS;
	case VB_CAUSE_TOO_LONG:
	case VB_CAUSE_CANNOT_INVALIDATE:
	case VB_CAUSE_ALIGNMENT:
	case VB_CAUSE_BUSY:
	case VB_CAUSE_NONE:
		break;
	}
	return VB_TERM_STREAM_ERROR;
}

static enum vb_terminate_code code_for(enum vb_resp_status resp_status, enum vb_cause cause,
				       const uint8_t *frame)
{
	if (resp_status == VB_RNR)
		return VB_TERM_NO_BUFFER;
	if (resp_status == VB_DROP || resp_status == VB_BUSY)
		return VB_TERM_LOCAL_ERROR;
	if (cause == VB_CAUSE_CANNOT_INVALIDATE)
		return VB_TERM_CANNOT_INVALIDATE;
	if (vb_rdmap_queue(vb_fpdu_opcode((const struct vb_fpdu *)frame)) == VB_QUEUE_SEND)
		return cause == VB_CAUSE_TOO_LONG ? VB_TERM_TOO_LONG : VB_TERM_DDP_ERROR;
	return access_code(cause, frame);
}

bool vb_iwarp_leave(struct vb_iwarp *conn, struct vb_responder *responder,
		    enum vb_resp_status resp_status, const uint8_t *frame)
{
	vb_responder_leave(responder);
	if (vb_likely(resp_status == VB_OK))
		return true;
	vb_iwarp_terminate(conn, code_for(resp_status, responder->cause, frame), frame);
	return false;
}

static bool head_awaits_answer(struct vb_iwarp *conn)
{
	return vb_op_fetches(vb_sq_at(&conn->qp->sq, conn->qp->sq.head)->request.op) &&
	       vb_iwarp_oldest_rd_atomic(conn);
}

void vb_iwarp_retire(struct vb_iwarp *conn)
{
	struct vb_qp *qp = conn->qp;

	while (vb_iwarp_check_open(conn) && qp->sq.head != conn->out.sent &&
	       !head_awaits_answer(conn))
		vb_sq_complete(qp);
	if (conn->out.failure && qp->sq.head == conn->out.next && vb_iwarp_check_open(conn)) {
		vb_sq_fail(qp, conn->out.failure);
		vb_iwarp_terminate(conn, VB_TERM_LOCAL_ERROR, NULL);
	}
}
