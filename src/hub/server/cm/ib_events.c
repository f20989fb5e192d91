/* Turns what the connection manager hears into a program's events. */
#include "hub/server/cm/ib.h"

#include "cm/ip.h"

#include <errno.h>
#include <stdlib.h>

void vb_ib_attach(struct vb_id *id, struct vb_ib_conn *link, struct vb_cm_conn *conn)
{
	*link = (struct vb_ib_conn){
		.conn = conn,
		.rq_psn = vb_random_next(&conn->cm->random) & VB_PSN_MASK,
	};
	id->cma.backend_data = link;
	conn->owner = id;
	conn->guid = be64toh(vb_id_port(id)->guid);
	conn->patient = id->cma.client->config.strict_recovery;
}

/* A program gets the whole field, whatever length its peer gave. */
static uint8_t copy_private(uint8_t *to, const struct vb_cm_msg *msg)
{
	bool request = msg->kind == VB_CM_REQ || msg->kind == VB_CM_SIDR_REQ;
	size_t skip = request ? VB_CM_IP_HEADER_BYTES : 0;
	size_t size = vb_cm_private_size(msg->kind) - skip;

	memcpy(to, msg->private_data + skip, size);
	return size;
}

/*
 * Takes in a REQ or a REP. What the peer will initiate, we must respond to, and so on, as far
 * as the device can: a program may hand these numbers straight to rdma_accept.
 */
static void report_offer(struct vb_id *id, enum vb_cma_event_type type, const struct vb_cm_msg *msg)
{
	struct vb_ib_conn *link = id->cma.backend_data;
	struct rdma_ucm_conn_param param = {
		.qp_num = msg->qpn ? msg->qpn : msg->xrc_qpn,
		.responder_resources = VB_MIN(msg->initiator_depth, VB_MAX_RD_ATOMIC),
		.initiator_depth = VB_MIN(msg->responder_resources, VB_MAX_INIT_RD_ATOMIC),
		.flow_control = msg->flow_control,
		.retry_count = msg->retry_count,
		.rnr_retry_count = msg->rnr_retry_count,
		.srq = msg->srq,
	};

	param.private_data_len = copy_private(param.private_data, msg);
	id->remote_qpn = param.qp_num;
	link->sq_psn = msg->starting_psn;
	link->responder_resources = param.responder_resources;
	link->initiator_depth = param.initiator_depth;
	link->rnr_retry_count = param.rnr_retry_count;
	vb_cma_report(&id->cma, type, 0, &param);
}

/* The type of QP that could answer, or 0. */
static enum ibv_qp_type type_wanted(const struct vb_cm_msg *request)
{
	if (request->kind == VB_CM_SIDR_REQ)
		return IBV_QPT_UD;
	if (request->transport == VB_CM_RC)
		return IBV_QPT_RC;
	if (request->transport == VB_CM_UC)
		return IBV_QPT_UC;
	if (request->transport == VB_CM_EXTENDED &&
	    request->extended_transport == VB_CM_EXTENDED_XRC)
		return IBV_QPT_XRC_RECV;
	return 0;
}

/* Another host reaches only listeners that asked for it, and only at the address that it used. */
static bool may_reach(const struct vb_id *listener, const struct vb_cm_route *route,
		      const struct vb_cm_ip *ip)
{
	if (!route->wire || vb_hub_find_port(listener->cma.hub, &route->remote))
		return true;
	return vb_addr_equal(&ip->dest, &route->local) &&
	       (listener->cma.client->config.netdev[0] || vb_addr_is_loopback(&route->remote));
}

static bool check_request(const struct vb_id *listener, const struct vb_port *port,
			  const struct vb_cm_msg *msg, struct vb_cm_msg *refusal)
{
	enum ibv_mtu mtu = port->active_mtu;
	enum ibv_qp_type type = listener->cma.qp_type; /* in RDMA_PS_IB, 0 takes any */

	if (!type_wanted(msg)) {
		refusal->reason = VB_CM_INVALID_TRANSPORT;
	} else if ((type && type != type_wanted(msg)) || vb_pkey_index(port, msg->pkey) < 0) {
		refusal->reason = VB_CM_CONSUMER_REJECT;
	} else if (msg->kind == VB_CM_REQ && (msg->mtu < IBV_MTU_256 || msg->mtu > mtu)) {
		refusal->reason = VB_CM_INVALID_MTU;
		refusal->info = (uint64_t)mtu << 60;
		refusal->info_length = 1;
	} else {
		return true;
	}
	return false;
}

static void take_path(struct vb_id *id, const struct vb_cm_route *from, const struct vb_cm_msg *msg)
{
	struct vb_route *route = &id->route;

	route->sgid = from->local;
	route->dgid = from->remote;
	route->pkey = msg->pkey;
	if (msg->kind != VB_CM_REQ)
		return;
	id->has_path = true;
	route->mtu = msg->mtu;
	route->flow_label = msg->flow_label;
	route->traffic_class = msg->traffic_class;
	route->sl = msg->sl;
	route->ack_timeout = msg->ack_timeout;
}

static void report_request(struct vb_id *id, const struct vb_cm_msg *msg)
{
	struct vb_cma_event *event;

	if (msg->kind == VB_CM_REQ) {
		report_offer(id, VB_CMA_CONNECT_REQUEST, msg);
		return;
	}
	event = vb_event_queue(id, VB_CMA_CONNECT_REQUEST, 0);
	if (event)
		event->body.param.ud.private_data_len =
			copy_private(event->body.param.ud.private_data, msg);
}

bool vb_ib_on_request(struct vb_cm_conn *conn, const struct vb_cm_msg *msg,
		      struct vb_cm_msg *refusal)
{
	struct vb_id *listener = NULL;
	struct vb_hub_port *port;
	struct vb_ib_conn *link;
	struct vb_cma_id *cma = NULL;
	struct vb_endpoint local;
	struct vb_cm_ip ip;

	if (vb_cm_ip_read(msg, &ip)) {
		local = (struct vb_endpoint){ ip.dest, ip.dest_port };
		listener = vb_find_listener(ip.port_space, &local);
	}
	refusal->reason = VB_CM_INVALID_SERVICE_ID;
	port = listener ? vb_cma_find_device(listener->cma.client, &conn->route.local) : NULL;
	if (!port || !may_reach(listener, &conn->route, &ip) ||
	    !check_request(listener, port->shared, msg, refusal))
		return false;
	link = malloc(sizeof(*link));
	if (link)
		cma = vb_cma_spawn(&listener->cma, &local,
				   &(struct vb_endpoint){ ip.source, ip.source_port });
	if (!cma) {
		free(link);
		/* As on Linux, a full backlog delays a client rather than rejecting it. */
		refusal->reason = 0;
		return false;
	}
	cma->port = port;
	cma->qp_type = type_wanted(msg);
	vb_ib_attach(vb_id_of(cma), link, conn);
	link->service_id = msg->service_id;
	link->retry_count = msg->retry_count;
	take_path(vb_id_of(cma), &conn->route, msg);
	report_request(vb_id_of(cma), msg);
	return true;
}

static void report_service(struct vb_id *id, const struct vb_cm_msg *msg)
{
	struct vb_cma_event *event = vb_event_queue(
		id, msg->reason == VB_SIDR_VALID ? VB_CMA_ESTABLISHED : VB_CMA_UNREACHABLE,
		(int)msg->reason);
	struct rdma_ucm_ud_param *param;

	if (!event)
		return;
	param = &event->body.param.ud;
	param->private_data_len = copy_private(param->private_data, msg);
	if (msg->reason != VB_SIDR_VALID)
		return;
	id->remote_qpn = param->qp_num = msg->qpn;
	param->qkey = msg->qkey;
	vb_route_to_ah(id, &id->route, &param->ah_attr);
}

static void report_rejection(struct vb_id *id, const struct vb_cm_msg *msg)
{
	struct vb_cma_event *event = vb_event_queue(id, VB_CMA_REJECTED, (int)msg->reason);

	if (!event)
		return;
	event->body.param.conn.private_data_len =
		copy_private(event->body.param.conn.private_data, msg);
	if (msg->reason == VB_CM_INVALID_MTU)
		vb_event_explain(event,
				 "%s refused a path MTU of %u bytes, which its link cannot carry; "
				 "give the interfaces at both ends the same MTU",
				 vb_addr_format(&id->cma.remote.addr).text,
				 vb_mtu_bytes(id->route.mtu));
}

static void report_silence(struct vb_id *id, const struct vb_cm_conn *conn)
{
	struct vb_cma_event *event = vb_event_queue(id, VB_CMA_UNREACHABLE, -ETIMEDOUT);

	if (conn->route.wire)
		vb_event_explain(event,
				 "%s did not answer while connecting; check that it runs an RDMA "
				 "device (with Verbena, --netdev) and that UDP port 4791 is open",
				 vb_addr_format(&conn->route.remote).text);
}

void vb_ib_on_event(struct vb_cm_conn *conn, enum vb_cm_event event, const struct vb_cm_msg *msg)
{
	struct vb_id *id = conn->owner;

	switch (event) {
	case VB_CM_ON_REPLY:
		if (msg->kind == VB_CM_SIDR_REP)
			report_service(id, msg);
		else
			report_offer(id, VB_CMA_CONNECT_RESPONSE, msg);
		break;
	case VB_CM_ON_REJECT:
		report_rejection(id, msg);
		break;
	case VB_CM_ON_NO_ANSWER:
		report_silence(id, conn);
		break;
	case VB_CM_ON_ESTABLISHED:
		vb_event_queue(id, VB_CMA_ESTABLISHED, 0);
		break;
	case VB_CM_ON_DISCONNECT:
		vb_event_queue(id, VB_CMA_DISCONNECTED, 0);
		break;
	case VB_CM_ON_DISCONNECT_UNANSWERED:
		vb_event_queue(id, VB_CMA_DISCONNECTED, -ETIMEDOUT);
		break;
	case VB_CM_ON_TIME_WAIT_EXIT:
		vb_event_queue(id, VB_CMA_TIMEWAIT_EXIT, 0);
		break;
	}
}
