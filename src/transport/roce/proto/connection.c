/* A connection's life, and the way in for its packets. */
#include "transport/roce/proto/connection.h"

#include <errno.h>
#include <stdlib.h>

static void follow_path(struct vb_roce_qp *connection)
{
	struct vb_flow *flow = &connection->flow;

	*flow = vb_flow_along(&connection->qp->path, flow->source_port);
	if (connection->service != VB_UC)
		flow->traffic_class = (flow->traffic_class & ~VB_ECN_MASK) | VB_ECN_CAPABLE;
}

static enum vb_service_type service_of(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		return VB_XRC;
	return type == IBV_QPT_UC ? VB_UC : VB_RC;
}

int vb_roce_connect(struct vb_roce *roce, struct vb_qp *qp)
{
	struct vb_roce_qp *connection = calloc(1, sizeof(*connection));
	struct vb_roce_responder *resp;

	if (!connection)
		return -ENOMEM;
	connection->peer = vb_roce_peer_get(roce, &qp->path.dest, qp->attr.dest_qp_num);
	if (!connection->peer) {
		free(connection);
		return -ENOMEM;
	}
	connection->roce = roce;
	connection->qp = qp;
	connection->service = service_of(qp->type);
	connection->mtu = qp->attr.path_mtu;
	follow_path(connection);
	vb_roce_qp_set_lane(connection, connection->peer->lane);
	vb_list_init(&connection->requester.turn);
	vb_reorder_init(&connection->requester.early, &roce->early);
	vb_recovery_init(connection);

	resp = &connection->resp;
	resp->expected = resp->acknowledged = qp->attr.rq_psn;
	resp->latest_duplicate = resp->latest_repeat = resp->expected - 2;
	resp->asked_at = resp->notified_at = -VB_SECOND;
	vb_list_init(&resp->link);
	vb_reorder_init(&resp->early, &roce->early);

	qp->ops = &vb_roce_qp_transport;
	qp->transport_data = connection;
	vb_store(&qp->shared->stats.copy_method, VB_COPY_ROCE);
	return 0;
}

VB_OUT_OF_LINE static void notice_mark(struct vb_roce_qp *connection,
				       const struct vb_parsed *parsed, vb_time now)
{
	struct vb_headers headers = { .service = VB_CONGESTION, .opcode = VB_CNP };
	struct vb_tx_packet tx;

	vb_hca_count(connection->roce->hca, VB_COUNTER_ECN_MARKED, parsed->count);
	if (!(parsed->traits & (VB_IS_REQUEST | VB_HAS_PAYLOAD)))
		return;
	/* How fast READ responses come is decided here, by the window. */
	if (parsed->traits & VB_IS_RESPONSE)
		vb_congestion_marked(&connection->peer->congestion, now);
	if (now - connection->resp.notified_at < VB_CNP_INTERVAL)
		return;
	connection->resp.notified_at = now;
	vb_roce_qp_send(connection, &headers, &tx, 0);
	vb_roce_qp_count(connection, VB_COUNTER_CNP_SENT);
}

void vb_roce_qp_receive(struct vb_roce_qp *connection, const struct vb_packet *packet,
			const struct vb_parsed *parsed, vb_time now)
{
	struct vb_qp *qp = connection->qp;

	if (!vb_addr_equal(&packet->flow.source, &connection->flow.dest) ||
	    !vb_addr_equal(&packet->flow.dest, &connection->flow.source)) {
		vb_hca_count(qp->hca, VB_COUNTER_BAD_SOURCE, parsed->count);
		return;
	}
	if (vb_unlikely(parsed->headers.service != connection->service)) {
		bool is_cnp = parsed->traits & VB_HAS_CNP_PADDING;

		if (is_cnp)
			vb_congestion_marked(&connection->peer->congestion, now);
		vb_hca_count(qp->hca, is_cnp ? VB_COUNTER_CNP_HANDLED : VB_COUNTER_BAD_OPCODE,
			     parsed->count);
		return;
	}
	if (vb_unlikely((packet->flow.traffic_class & VB_ECN_MASK) == VB_ECN_CONGESTED))
		notice_mark(connection, parsed, now);

	if (parsed->traits & VB_IS_RESPONSE) {
		vb_spin_lock(&qp->lock);
		vb_completer_receive(connection, parsed, now);
		vb_spin_unlock(&qp->lock);
	} else {
		vb_roce_responder_receive(connection, packet, parsed, now);
	}
}

VB_FLATTEN static void send_posted(struct vb_qp *qp)
{
	struct vb_roce_qp *connection = qp->transport_data;
	struct vb_roce *roce = connection->roce;
	vb_time now = vb_roce_now(roce);

	vb_schedule_now(connection, now);
	vb_responses_ride_along(connection, now);
	if (roce->ops->posted && connection->service != VB_UC)
		roce->ops->posted(roce, now);
	else
		vb_roce_flush(roce);
}

/* What was received must still be acknowledged, and others may use the window. */
static void wind_up(struct vb_roce_qp *connection)
{
	struct vb_roce *roce = connection->roce;

	vb_responses_release(connection);
	vb_list_remove(&connection->resp.link);
	vb_reorder_clear(&connection->resp.early);
	vb_requester_stop(connection);
	vb_roce_flush(roce);
	if (!vb_list_empty(&connection->peer->waiting))
		vb_roce_run_by(roce, vb_roce_now(roce) + VB_US);
}

static void changed(struct vb_qp *qp, enum ibv_qp_state from)
{
	struct vb_roce_qp *connection = qp->transport_data;
	enum ibv_qp_state state = vb_qp_state(qp);

	if (state == IBV_QPS_ERR || state == IBV_QPS_SQE) {
		wind_up(connection);
		return;
	}
	follow_path(connection);
	if (state != IBV_QPS_RTS)
		return;
	if (from == IBV_QPS_RTR)
		connection->requester.next = qp->attr.sq_psn;
	if (from == IBV_QPS_RTR || from == IBV_QPS_SQE)
		vb_requester_start(connection);
	send_posted(qp);
}

static void detach(struct vb_qp *qp)
{
	struct vb_roce_qp *connection = qp->transport_data;

	wind_up(connection);
	vb_roce_peer_put(connection->peer);
	free(connection);
}

const struct vb_qp_ops vb_roce_qp_transport = {
	.send = send_posted,
	.changed = changed,
	.detach = detach,
};
