/* The attributes with which a program takes its QP through INIT and RTR to RTS. */
#include "hub/server/cm/ib.h"

#include <errno.h>

static bool responds(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
}

static bool initiates(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
}

static int attr_for_init(const struct vb_id *id, struct ib_uverbs_qp_attr *attr)
{
	const struct vb_ib_conn *link = id->cma.backend_data;
	int index = vb_pkey_index(vb_id_port(id), id->route.pkey);

	if (index < 0)
		return -ENOENT;
	attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	attr->pkey_index = index;
	attr->port_num = VB_PORT;
	if (id->cma.qp_type == IBV_QPT_UD) {
		attr->qp_attr_mask |= IBV_QP_QKEY;
		attr->qkey = VB_UDP_QKEY;
		return 0;
	}
	attr->qp_attr_mask |= IBV_QP_ACCESS_FLAGS;
	if (link)
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (link && link->responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
					 VB_ACCESS_FLUSH_GLOBAL | VB_ACCESS_FLUSH_PERSISTENT;
	return 0;
}

static int attr_for_rtr(const struct vb_id *id, struct ib_uverbs_qp_attr *attr)
{
	const struct vb_ib_conn *link = id->cma.backend_data;

	attr->qp_attr_mask =
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	vb_route_to_ah(id, &id->route, &attr->ah_attr);
	attr->path_mtu = id->route.mtu;
	attr->dest_qp_num = id->remote_qpn;
	attr->rq_psn = link->rq_psn;
	if (responds(id->cma.qp_type)) {
		/* `min_rnr_timer` stays 0, as in Linux: 655 ms. */
		attr->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		attr->max_dest_rd_atomic = VB_MIN(link->responder_resources, VB_MAX_RD_ATOMIC);
	}
	return 0;
}

static int attr_for_rts(const struct vb_id *id, struct ib_uverbs_qp_attr *attr)
{
	const struct vb_ib_conn *link = id->cma.backend_data;

	attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
	attr->sq_psn = link->sq_psn;
	if (initiates(id->cma.qp_type)) {
		attr->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
		attr->retry_cnt = link->retry_count;
		attr->rnr_retry = link->rnr_retry_count;
		attr->max_rd_atomic = VB_MIN(link->initiator_depth, VB_MAX_RD_ATOMIC);
	}
	if (id->cma.qp_type != IBV_QPT_UC) {
		attr->qp_attr_mask |= IBV_QP_TIMEOUT;
		attr->timeout = vb_id_ack_timeout(id);
	}
	return 0;
}

static bool knows_peer(enum vb_cm_state state)
{
	return state == VB_CM_AWAIT_ACCEPT || state == VB_CM_AWAIT_RTU ||
	       state == VB_CM_AWAIT_CONFIRM || state == VB_CM_ESTABLISHED;
}

int vb_ib_qp_attr(struct vb_cma_id *cma, struct ib_uverbs_qp_attr *attr)
{
	const struct vb_ib_conn *link = cma->backend_data;
	const struct vb_id *id = vb_id_of(cma);

	if (!link || cma->qp_type == IBV_QPT_UD)
		return attr_for_init(id, attr);
	if (attr->qp_state == IBV_QPS_INIT && link->conn->state == VB_CM_AWAIT_REP)
		return attr_for_init(id, attr);
	if (!knows_peer(link->conn->state))
		return -EINVAL;
	switch (attr->qp_state) {
	case IBV_QPS_INIT:
		return attr_for_init(id, attr);
	case IBV_QPS_RTR:
		return attr_for_rtr(id, attr);
	case IBV_QPS_RTS:
		return attr_for_rts(id, attr);
	default:
		return -EINVAL;
	}
}
