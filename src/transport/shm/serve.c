/* The target's side of a ring: it acts on a record as it would on a packet. */
#include "transport/shm/ring.h"

static enum vb_resp_status serve_connected(struct vb_responder *responder, struct vb_record *record)
{
	const struct vb_request *request = &record->request;
	struct vb_qp_shared *qp = responder->qp;
	uint32_t end = record->offset + record->length;
	struct vb_piece piece = { record->offset, record->length, record->data, !record->offset,
				  request->op == VB_OP_FLUSH || end >= request->length };
	enum vb_resp_status resp_status = vb_admit(responder, &record->sender, request);

	if (resp_status != VB_OK)
		return resp_status;
	/* Once a piece has been refused, so are those behind it. */
	if (record->offset && record->offset != qp->expected_offset)
		return VB_DROP;
	resp_status = vb_responder_take(responder, request, piece);
	qp->expected_offset = resp_status == VB_OK && !piece.last ? end : 0;
	if (resp_status == VB_OK && piece.last)
		qp->expected_psn = vb_psn_after(record->sender.psn, request, record->sender.mtu);
	return resp_status;
}

static enum vb_resp_status serve_datagram(struct vb_responder *responder,
					  const struct vb_record *record)
{
	const struct vb_origin *origin = (const void *)record->data;
	enum vb_resp_status resp_status = vb_admit(responder, &record->sender, &record->request);

	if (resp_status != VB_OK)
		return resp_status;
	return vb_responder_datagram(responder, &record->request, origin, origin + 1);
}

void vb_record_serve(struct vb_shm *shm, struct vb_record *record)
{
	struct vb_queue_mem_ref *mem_ref = &shm->hca->mem_ref;
	struct vb_qp_shared *qp = vb_queue_mem_qp(mem_ref->queue_mem, record->dest_qpn);
	struct vb_responder responder;

	record->resp_status =
		(uint8_t)vb_responder_enter(&responder, mem_ref, qp, record->dest_qpn);
	if (record->resp_status != VB_OK)
		return;
	record->rnr_timer = qp->min_rnr_timer;
	record->responder_mtu = qp->mtu;
	record->resp_status =
		(uint8_t)(record->sender.type == IBV_QPT_UD ? serve_datagram(&responder, record)
							    : serve_connected(&responder, record));
	vb_responder_leave(&responder);
}
