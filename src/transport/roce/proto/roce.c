/* The engine's entrance: each packet is checked and finds its QP. */
#include "transport/roce/proto/connection.h"

void vb_roce_init(struct vb_roce *roce)
{
	roce->port_salt = vb_random_next(&roce->hca->random);
	memset(roce->peers, 0, sizeof(roce->peers));
	roce->early = (struct vb_reorder_pool){ 0 };
	vb_scheduler_init(roce);
	vb_responses_init(roce);
}

void vb_roce_fini(struct vb_roce *roce)
{
	vb_timer_cancel(roce->timers, &roce->resume);
	vb_timer_cancel(roce->timers, &roce->release);
	vb_reorder_pool_fini(&roce->early);
}

const struct vb_flow *vb_roce_flow(const struct vb_qp *qp)
{
	const struct vb_roce_qp *connection = qp->transport_data;

	return &connection->flow;
}

static bool admit(struct vb_roce *roce, const struct vb_packet *packet, struct vb_parsed *parsed)
{
	enum vb_counter fault;

	if (!vb_packet_parse(packet, parsed, &fault)) {
		vb_hca_count(roce->hca, fault, 1);
		return false;
	}
	vb_hca_count(roce->hca, VB_COUNTER_RCVD_PKTS, parsed->count);
	vb_hca_count(roce->hca, VB_COUNTER_RCVD_BYTES,
		     packet->length +
			     (parsed->count - 1) * (sizeof(struct vb_bth) + VB_ICRC_BYTES));
	return true;
}

/* The QP that may receive the packet, or NULL once the reason has been counted. */
static struct vb_qp *find_qp(struct vb_roce *roce, uint32_t qpn, const struct vb_parsed *parsed)
{
	struct vb_qp *qp = vb_hca_find_qp(roce->hca, qpn);
	enum ibv_qp_state state = qp ? vb_qp_state(qp) : IBV_QPS_RESET;

	if (state < IBV_QPS_RTR || state == IBV_QPS_ERR) {
		vb_hca_count(roce->hca, VB_COUNTER_BAD_QP, parsed->count);
		return NULL;
	}
	if (!vb_pkeys_match(parsed->headers.pkey, qp->shared->pkey)) {
		vb_hca_count(roce->hca, VB_COUNTER_BAD_PKEY, parsed->count);
		return NULL;
	}
	return qp;
}

VB_FLATTEN VB_OUT_OF_LINE void vb_roce_receive(struct vb_roce *roce, const struct vb_packet *packet,
					       vb_time now)
{
	struct vb_parsed parsed;
	struct vb_qp *qp;

	if (!admit(roce, packet, &parsed))
		return;
	qp = find_qp(roce, parsed.headers.dest_qpn, &parsed);
	if (!qp)
		return;
	if (qp->ops == &vb_roce_qp_transport)
		vb_roce_qp_receive(qp->transport_data, packet, &parsed, now);
	else if (qp->type == IBV_QPT_UD)
		vb_datagram_receive(roce, qp, packet, &parsed);
	else /* it is connected by other means */
		vb_hca_count(roce->hca, VB_COUNTER_BAD_SOURCE, parsed.count);
}

void vb_roce_receive_multicast(struct vb_roce *roce, const struct vb_packet *packet,
			       const uint32_t *qpns, size_t count)
{
	struct vb_parsed parsed;

	if (!admit(roce, packet, &parsed))
		return;
	if (parsed.headers.dest_qpn != VB_MULTICAST_QPN) {
		vb_hca_count(roce->hca, VB_COUNTER_BAD_QP, 1);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		struct vb_qp *qp = find_qp(roce, qpns[i], &parsed);

		if (qp && qp->type == IBV_QPT_UD)
			vb_datagram_receive(roce, qp, packet, &parsed);
	}
}
