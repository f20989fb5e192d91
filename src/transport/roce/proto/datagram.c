/* The unreliable datagram service. */
#include "transport/roce/proto/connection.h"

static struct vb_flow flow_to(const struct vb_roce *roce, const struct vb_datagram_dest *dest)
{
	return vb_flow_along(&dest->path, vb_source_port(roce->port_salt, 0, dest->qpn));
}

bool vb_roce_may_send_datagram(struct vb_roce *roce, const struct vb_datagram_dest *dest)
{
	struct vb_flow flow = flow_to(roce, dest);

	return vb_roce_link_room(roce, &flow, vb_roce_now(roce));
}

enum ibv_wc_status vb_roce_send_datagram(struct vb_roce *roce, struct vb_qp *qp,
					 const struct vb_wqe *wqe,
					 const struct vb_datagram_dest *dest)
{
	uint32_t length = wqe->request.length;
	struct vb_headers headers = {
		.service = VB_UD,
		.opcode = vb_request_opcode(&wqe->request, true, true),
		.pkey = qp->shared->pkey,
		.dest_qpn = dest->qpn,
		.psn = qp->attr.sq_psn,
		.qkey = dest->qkey,
		.source_qpn = qp->qpn,
		.request = wqe->request,
	};
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	struct vb_tx_packet tx;

	if (length > vb_mtu_bytes(roce->hca->active_mtu))
		return IBV_WC_LOC_LEN_ERR;
	tx.payload.count = 0;
	if (length)
		status = vb_wqe_locate(qp, wqe, 0, length, &tx.payload);
	if (status != IBV_WC_SUCCESS)
		return status;
	qp->attr.sq_psn = (qp->attr.sq_psn + 1) & VB_PSN_MASK;
	tx.flow = flow_to(roce, dest);
	vb_tx_packet_set_headers(&tx, &headers, length);
	vb_roce_emit(roce, &tx);
	vb_store(&qp->shared->stats.copy_method, VB_COPY_ROCE);
	return IBV_WC_SUCCESS;
}

static void deliver(struct vb_qp *qp, const struct vb_flow *flow, const struct vb_parsed *parsed)
{
	struct vb_request request = parsed->headers.request;
	struct vb_origin origin = {
		.qpn = parsed->headers.source_qpn,
		.qkey = parsed->headers.qkey,
		.has_grh = true,
	};
	struct vb_path path = {
		.source = flow->source,
		.dest = flow->dest,
		.flow_label = flow->flow_label,
		.traffic_class = flow->traffic_class,
		.hop_limit = flow->hop_limit,
		.global = true,
	};
	struct vb_responder responder;

	request.length = parsed->payload_length;
	vb_grh_build(origin.grh, VB_KIND_ROCE, &path, request.length,
		     request.flags & VB_WITH_IMMEDIATE);
	if (vb_responder_enter(&responder, &qp->hca->mem_ref, qp->shared, qp->qpn) != VB_OK)
		return;
	vb_responder_datagram(&responder, &request, &origin, parsed->payload);
	vb_responder_leave(&responder);
}

VB_OUT_OF_LINE void vb_datagram_receive(struct vb_roce *roce, struct vb_qp *qp,
					const struct vb_packet *packet,
					const struct vb_parsed *parsed)
{
	if (!(parsed->traits & VB_HAS_DETH))
		vb_hca_count(roce->hca, VB_COUNTER_BAD_OPCODE, parsed->count);
	else if (parsed->payload_length > vb_mtu_bytes(roce->hca->active_mtu))
		vb_hca_count(roce->hca, VB_COUNTER_BAD_LENGTH, 1);
	else
		deliver(qp, &packet->flow, parsed);
}
