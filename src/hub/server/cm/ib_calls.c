/* Turns a program's calls into the connection manager's messages. */
#include "hub/server/cm/ib.h"

#include "cm/ip.h"
#include "hub/server/roce/gsi.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_RETRIES 7
#define PERMISSIVE_LID 0xffff

static bool put_private(struct vb_cm_msg *msg, size_t skip, const uint8_t *data, size_t size)
{
	if (skip + size > vb_cm_private_size(msg->kind))
		return false;
	memcpy(msg->private_data + skip, data, size);
	return true;
}

/* What a REQ and a REP have in common. */
static void put_offer(struct vb_cm_msg *msg, struct vb_ib_conn *link,
		      const struct rdma_ucm_conn_param *param)
{
	msg->qpn = param->qp_num & VB_PSN_MASK;
	msg->starting_psn = link->rq_psn;
	msg->responder_resources = link->responder_resources = param->responder_resources;
	msg->initiator_depth = link->initiator_depth = param->initiator_depth;
	msg->flow_control = param->flow_control != 0;
	msg->rnr_retry_count = VB_MIN(param->rnr_retry_count, MAX_RETRIES);
	msg->srq = param->srq != 0;
}

static void put_path(struct vb_cm_msg *msg, const struct vb_id *id)
{
	const struct vb_route *route = &id->route;
	bool ib = vb_id_kind(id) == VB_KIND_IB;

	msg->local_gid = route->sgid;
	msg->remote_gid = route->dgid;
	msg->local_lid = ib ? vb_id_port(id)->lid : PERMISSIVE_LID;
	msg->remote_lid = ib ? vb_id_dlid(id) : PERMISSIVE_LID;
	msg->subnet_local = ib;
	msg->pkey = route->pkey;
	msg->mtu = route->mtu;
	msg->flow_label = route->flow_label;
	msg->rate = IBV_RATE_100_GBPS;
	msg->traffic_class = route->traffic_class;
	msg->hop_limit = route->hop_limit;
	msg->sl = route->sl;
	msg->ack_timeout = vb_id_ack_timeout(id);
}

static int begin_request(struct vb_cm_msg *msg, const struct vb_cma_id *cma,
			 const struct rdma_ucm_conn_param *param)
{
	*msg = (struct vb_cm_msg){ .kind = VB_CM_REQ };
	if (cma->qp_type == IBV_QPT_UD) {
		msg->kind = VB_CM_SIDR_REQ;
	} else if (cma->qp_type == IBV_QPT_UC) {
		msg->transport = VB_CM_UC;
	} else if (cma->qp_type == IBV_QPT_XRC_SEND) {
		msg->transport = VB_CM_EXTENDED;
		msg->extended_transport = VB_CM_EXTENDED_XRC;
	} else if (cma->qp_type != IBV_QPT_RC) {
		return -EINVAL;
	}
	if (!put_private(msg, VB_CM_IP_HEADER_BYTES, param->private_data, param->private_data_len))
		return -EINVAL;
	vb_cm_ip_write(msg, &(struct vb_cm_ip){ .port_space = cma->port_space,
						.source = cma->local.addr,
						.dest = cma->remote.addr,
						.source_port = cma->local.port,
						.dest_port = cma->remote.port });
	return 0;
}

/* As for QPs: packets go between hosts, and within one if either process has --wire. */
static bool needs_wire(const struct vb_id *id)
{
	const struct vb_id *listener;

	if (vb_id_kind(id) != VB_KIND_ROCE)
		return false;
	if (!id->cma.remote_is_local || id->cma.client->config.wire)
		return true;
	listener = vb_find_listener(id->cma.port_space, &id->cma.remote);
	return listener && listener->cma.client->config.wire;
}

static int open_route(const struct vb_id *id, struct vb_cm_route *route)
{
	int err;

	*route = (struct vb_cm_route){ id->route.sgid, id->route.dgid, needs_wire(id) };
	if (!route->wire)
		return 0;
	err = vb_gsi_check_route(id->cma.client, &route->local, &route->remote);
	if (!err)
		err = vb_gsi_open(id->cma.hub, id->cma.client, &route->local);
	if (!err && id->cma.remote_is_local)
		err = vb_gsi_open(id->cma.hub, id->cma.client, &route->remote);
	return err;
}

static int ib_connect(struct vb_cma_id *cma, const struct rdma_ucm_conn_param *param)
{
	struct vb_id *id = vb_id_of(cma);
	struct vb_cm_route route;
	struct vb_ib_conn *link;
	struct vb_cm_conn *conn;
	struct vb_cm_msg msg;
	int err = vb_addr_is_multicast(&cma->remote.addr) ? -EINVAL : 0;

	if (!err)
		err = begin_request(&msg, cma, param);
	if (!err)
		err = open_route(id, &route);
	if (err)
		return err;
	link = malloc(sizeof(*link));
	conn = link ? vb_cm_create(vb_ib_manager(), &route) : NULL;
	if (!conn) {
		free(link);
		return -ENOMEM;
	}
	vb_ib_attach(id, link, conn);
	put_offer(&msg, link, param);
	put_path(&msg, id);
	msg.retry_count = link->retry_count = VB_MIN(param->retry_count, MAX_RETRIES);
	vb_cm_connect(conn, &msg, vb_now());
	return 0;
}

static int ib_listen(struct vb_cma_id *cma)
{
	const struct vb_config *config = &cma->client->config;
	const struct vb_addr *bound = &cma->local.addr;

	if (config->kind != VB_KIND_ROCE || !(config->netdev[0] || config->wire))
		return 0;
	if (vb_addr_is_any(bound))
		return vb_gsi_open(cma->hub, cma->client, NULL);
	if (!vb_port_has_gid(cma->port->shared, bound))
		return 0;
	return vb_gsi_open(cma->hub, cma->client, bound);
}

static int send_reply(struct vb_cma_id *cma, const struct rdma_ucm_conn_param *param)
{
	struct vb_ib_conn *link = cma->backend_data;
	bool datagram = cma->qp_type == IBV_QPT_UD;
	struct vb_cm_msg msg = { .kind = datagram ? VB_CM_SIDR_REP : VB_CM_REP };

	if (!put_private(&msg, 0, param->private_data, param->private_data_len))
		return -EINVAL;
	put_offer(&msg, link, param);
	if (datagram) {
		msg.service_id = link->service_id;
		msg.qkey = VB_UDP_QKEY;
	} else if (cma->qp_type == IBV_QPT_XRC_RECV) {
		msg.xrc_qpn = msg.qpn;
		msg.qpn = 0;
	}
	return vb_cm_accept(link->conn, &msg, vb_now());
}

static int ib_accept(struct vb_cma_id *cma, const struct rdma_ucm_conn_param *param)
{
	struct vb_ib_conn *link = cma->backend_data;
	int err = param ? send_reply(cma, param) : vb_cm_confirm(link->conn);

	if (err)
		vb_cm_reject(link->conn, &(struct vb_cm_msg){ .reason = VB_CM_CONSUMER_REJECT },
			     vb_now());
	return err;
}

static int ib_reject(struct vb_cma_id *cma, const struct rdma_ucm_reject *reject)
{
	struct vb_ib_conn *link = cma->backend_data;
	struct vb_cm_msg msg = { .kind = cma->qp_type == IBV_QPT_UD ? VB_CM_SIDR_REP : VB_CM_REJ,
				 .reason = reject->reason,
				 .service_id = link->service_id };

	if (!put_private(&msg, 0, reject->private_data, reject->private_data_len))
		return -EINVAL;
	return vb_cm_reject(link->conn, &msg, vb_now());
}

static int ib_disconnect(struct vb_cma_id *cma)
{
	struct vb_ib_conn *link = cma->backend_data;

	vb_cm_disconnect(link->conn, vb_now());
	return 0;
}

static int ib_notify(struct vb_cma_id *cma, enum ibv_event_type event)
{
	struct vb_ib_conn *link = cma->backend_data;

	return event == IBV_EVENT_COMM_EST ? vb_cm_establish(link->conn) : -EINVAL;
}

static void ib_release(struct vb_cma_id *cma)
{
	struct vb_ib_conn *link = cma->backend_data;

	if (link)
		vb_cm_release(link->conn, vb_now());
	free(link);
}

static struct vb_cma_backend ib_backend = {
	.kinds = { VB_KIND_ROCE, VB_KIND_IB },
	.listen = ib_listen,
	.connect = ib_connect,
	.accept = ib_accept,
	.reject = ib_reject,
	.disconnect = ib_disconnect,
	.notify = ib_notify,
	.qp_attr = vb_ib_qp_attr,
	.release = ib_release,
};
VB_CMA_BACKEND(ib_backend)
