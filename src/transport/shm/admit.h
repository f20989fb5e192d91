/* What packet headers would settle, for requests that come without packets. Within shm/. */
#pragma once

#include "core/qp.h"
#include "core/responder.h"

/* Who sends a request, and under which sequence number. */
struct vb_shm_sender {
	uint32_t qpn, psn;
	uint16_t pkey;
	uint8_t type, mtu;
};

static inline uint32_t vb_psn_after(uint32_t psn, const struct vb_request *request, uint8_t mtu)
{
	uint32_t packets = request->op <= VB_OP_READ ? vb_packet_count(request->length, mtu) : 1;

	return (psn + packets) & VB_PSN_MASK;
}

static inline enum vb_resp_status vb_drop(struct vb_responder *responder, enum vb_counter why)
{
	vb_count(responder->mem_ref->queue_mem, why, 1);
	return VB_DROP;
}

static inline enum vb_resp_status vb_admit(struct vb_responder *responder,
					   const struct vb_shm_sender *sender,
					   const struct vb_request *request)
{
	const struct vb_qp_shared *qp = responder->qp;

	if (vb_unlikely(qp->type !=
			(sender->type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : sender->type)))
		return vb_drop(responder, VB_COUNTER_BAD_OPCODE);
	if (vb_unlikely(!vb_pkeys_match(qp->pkey, sender->pkey)))
		return vb_drop(responder, VB_COUNTER_BAD_PKEY);
	if (sender->type == IBV_QPT_UD)
		return VB_OK;
	/* Its answers would go elsewhere. */
	if (vb_unlikely(!qp->dest_is_local ||
			(qp->dest_qpn != sender->qpn && sender->type != IBV_QPT_UC)))
		return vb_drop(responder, VB_COUNTER_BAD_SOURCE);
	if (vb_unlikely(qp->expected_psn != sender->psn && sender->type != IBV_QPT_UC))
		return vb_drop(responder, vb_psn_diff(sender->psn, qp->expected_psn) < 0
						  ? VB_COUNTER_DUPLICATE_REQUEST
						  : VB_COUNTER_OUT_OF_SEQ_REQUEST);
	/* With different MTUs, the first packet of a longer message has the wrong size. */
	if (vb_unlikely(qp->mtu != sender->mtu) && request->op <= VB_OP_WRITE &&
	    request->length > vb_mtu_bytes(VB_MIN(qp->mtu, sender->mtu)))
		return vb_responder_reject(responder, VB_INVALID_REQUEST);
	return VB_OK;
}
