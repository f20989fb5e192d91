/* Where the connection manager's calls, and those of a QP's process, come in. */
#include "hub/server/iwarp/iwarp.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

static struct vb_session *session_of(const struct vb_cma_id *id)
{
	const enum vb_iwarp_role *role = id->backend_data;

	return role && *role != VB_IWARP_LISTENER ? id->backend_data : NULL;
}

/* iWARP's ports are TCP's, so one that another program listens on is taken. */
static int bind_id(struct vb_cma_id *id)
{
	const struct vb_addr *wanted =
		vb_addr_is_any(&id->local.addr) ? &id->port->shared->address : &id->local.addr;
	struct vb_addr addr = vb_iwarp_reach(id, wanted);
	int fd = vb_iwarp_socket(id, &addr, id->local.port);

	if (fd < 0)
		return fd;
	close(fd);
	return 0;
}

static int accept_id(struct vb_cma_id *id, const struct rdma_ucm_conn_param *param)
{
	struct vb_session *session = session_of(id);

	return session ? vb_iwarp_accept(session, param) : -EINVAL;
}

static int reject_id(struct vb_cma_id *id, const struct rdma_ucm_reject *reject)
{
	struct vb_session *session = session_of(id);

	return session ? vb_iwarp_reject(session, reject->private_data, reject->private_data_len)
		       : -EINVAL;
}

static void end_loan(struct vb_session *session, bool drain)
{
	if (session->state == VB_SESSION_LENT && session->id)
		vb_cma_report(session->id, VB_CMA_DISCONNECTED, 0, NULL);
	vb_session_linger(session, drain);
}

/* Usually librdmacm has just moved the QP to SQD, which ended the loan. */
static int disconnect_id(struct vb_cma_id *id)
{
	struct vb_session *session = session_of(id);

	if (!session)
		return -EINVAL;
	if (session->state == VB_SESSION_LENT)
		end_loan(session, false);
	return 0;
}

/* As in Linux, only the connection itself brings a QP to RTS. */
static int qp_attr(struct vb_cma_id *id VB_UNUSED, struct ib_uverbs_qp_attr *attr)
{
	if (attr->qp_state == IBV_QPS_INIT || attr->qp_state == IBV_QPS_RTR)
		attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS;
	else if (attr->qp_state != IBV_QPS_RTS)
		return -EINVAL;
	attr->qp_attr_mask |= IBV_QP_PORT;
	attr->port_num = VB_PORT;
	attr->qp_access_flags =
		IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return 0;
}

static void release_id(struct vb_cma_id *id)
{
	struct vb_session *session = session_of(id);

	if (!session) {
		if (id->backend_data)
			vb_listener_free(id->backend_data);
		return;
	}
	session->id = NULL;
	if (session->state == VB_SESSION_AWAIT_ACCEPT)
		vb_iwarp_reject(session, "", 0);
	else if (session->state == VB_SESSION_LENT)
		end_loan(session, false);
	else if (session->state != VB_SESSION_AWAIT_FIN)
		vb_session_close(session);
}

static struct vb_cma_backend backend = {
	.kinds = { VB_KIND_IWARP, VB_KIND_IWARP },
	.bind = bind_id,
	.listen = vb_iwarp_listen,
	.connect = vb_iwarp_connect,
	.accept = accept_id,
	.reject = reject_id,
	.disconnect = disconnect_id,
	.qp_attr = qp_attr,
	.release = release_id,
};
VB_CMA_BACKEND(backend)

static int send_reply(struct vb_session *session)
{
	const struct vb_mpa_bytes *reply = &session->exchange.reply;
	struct pollfd gone = { .fd = session->watch.fd, .events = POLLRDHUP };
	struct rdma_ucm_conn_param param = {
		.responder_resources = session->loan.terms.ird,
		.initiator_depth = session->loan.terms.ord,
	};
	int err = poll(&gone, 1, 0) > 0 ? -ECONNRESET
					: vb_session_write(session, reply->bytes, reply->length);

	if (!err)
		vb_cma_report(session->id, VB_CMA_ESTABLISHED, 0, &param);
	return err;
}

static int started(struct vb_session *session, struct vb_serve *call)
{
	int err = 0;

	if (session->state != VB_SESSION_AWAIT_START)
		return -ECONNRESET;
	if (session->role == VB_IWARP_RESPONDER)
		err = send_reply(session);
	if (err)
		return err;
	session->state = VB_SESSION_LENT;
	memcpy(call->reply, &session->exchange, sizeof(session->exchange));
	call->reply_size = sizeof(session->exchange);
	return 0;
}

static int finished(struct vb_session *session)
{
	/* After a failed rdma_accept, the program may still reject the request. */
	if (session->state == VB_SESSION_AWAIT_START && session->role == VB_IWARP_RESPONDER)
		session->state = VB_SESSION_AWAIT_ACCEPT;
	else if (session->state >= VB_SESSION_AWAIT_START && session->state != VB_SESSION_CLOSED)
		end_loan(session, true);
	return 0;
}

static int serve(struct vb_hub *hub VB_UNUSED, struct vb_serve *call)
{
	struct vb_session *session;

	if (call->request_size != sizeof(uint64_t))
		return -EINVAL;
	session = vb_session_find(*(const uint64_t *)call->request);
	if (!session)
		return -ECONNRESET;
	if (call->type == VB_IWARP_STARTED)
		return started(session, call);
	return call->type == VB_IWARP_FINISHED ? finished(session) : -EINVAL;
}

static bool busy(struct vb_hub *hub VB_UNUSED)
{
	return vb_sessions_busy();
}

static void stop(struct vb_hub *hub VB_UNUSED)
{
	vb_sessions_close();
}

static struct vb_hub_service service = {
	.base = VB_SERVICE_IWARP,
	.serve = serve,
	.port_changed = vb_listeners_follow_port,
	.busy = busy,
	.stop = stop,
};
VB_HUB_SERVICE(service)
