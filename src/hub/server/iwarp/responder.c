/* The side that accepts. */
#include "hub/server/iwarp/iwarp.h"

#include <errno.h>

/* An initiator sends its request at once. */
#define PATIENCE (5 * VB_SECOND)

static void reject(struct vb_session *session, const void *private_data, size_t length)
{
	struct vb_mpa_bytes *out = &session->exchange.reply;
	struct vb_mpa_frame request, reply;

	vb_mpa_decode(&session->exchange.request, &request);
	vb_mpa_reject(&request, &reply);
	reply.private_length = length;
	memcpy(reply.private_data, private_data, length);
	vb_mpa_encode(&reply, out);
	vb_session_write(session, out->bytes, out->length);
}

/* The listening program never hears of it, so the peer is told why in the private data. */
static void turn_away(struct vb_session *session, const char *reason)
{
	reject(session, reason, strlen(reason));
	vb_session_close(session);
}

static const char *objection(const struct vb_mpa_frame *request)
{
	if (request->revision != 1 && request->revision != 2)
		return "only MPA revisions 1 and 2 are supported";
	if (request->markers)
		return "MPA markers are not supported";
	if (request->private_length > UINT8_MAX)
		return "private data are limited to 255 bytes";
	return NULL;
}

static bool find_endpoints(const struct vb_session *session, struct vb_endpoint *local,
			   struct vb_endpoint *remote)
{
	struct sockaddr_storage names[2] = { 0 };
	socklen_t sizes[2] = { sizeof(names[0]), sizeof(names[1]) };

	return getsockname(session->watch.fd, (struct sockaddr *)&names[0], &sizes[0]) == 0 &&
	       getpeername(session->watch.fd, (struct sockaddr *)&names[1], &sizes[1]) == 0 &&
	       vb_addr_from_socket(&local->addr, &local->port, (struct sockaddr *)&names[0]) &&
	       vb_addr_from_socket(&remote->addr, &remote->port, (struct sockaddr *)&names[1]);
}

static void announce(struct vb_session *session, const struct vb_mpa_frame *request)
{
	struct rdma_ucm_conn_param param = vb_session_param(request);
	struct vb_endpoint local, remote;
	const struct vb_hub_port *owner;

	if (!find_endpoints(session, &local, &remote)) {
		vb_session_close(session);
		return;
	}
	if (!vb_hub_may_keep(session->watch.fd)) {
		vb_hub_explain(session->listener->id->client, EMFILE,
			       "a connection was turned away");
		turn_away(session, VB_IWARP_OUT_OF_FILES);
		return;
	}
	owner = vb_hub_find_port(session->hub, &local.addr);
	if (owner && vb_client_has_port(session->listener->id->client, owner) &&
	    !vb_cma_find_device(session->listener->id->client, &local.addr)) {
		turn_away(session, "the device has been removed");
		return;
	}
	session->id = vb_cma_spawn(session->listener->id, &local, &remote);
	if (!session->id) {
		turn_away(session, "the listener's backlog is full");
		return;
	}
	session->id->backend_data = session;
	session->port = session->id->port;
	vb_iwarp_pin(session->id, session->watch.fd, &remote.addr);
	vb_session_rest(session, VB_SESSION_AWAIT_ACCEPT);
	vb_cma_report(session->id, VB_CMA_CONNECT_REQUEST, 0, &param);
}

static void request_came(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_session *session = vb_container_of(watch, struct vb_session, watch);
	struct vb_mpa_frame request;
	int err = vb_session_read(session, &request);

	if (err == -EAGAIN)
		return;
	if (err)
		vb_session_close(session);
	else if (objection(&request))
		turn_away(session, objection(&request));
	else
		announce(session, &request);
}

void vb_iwarp_greet(struct vb_listener *listener, int fd)
{
	struct vb_session *session = vb_session_new(listener->id, VB_IWARP_RESPONDER, fd);

	if (!session)
		return;
	session->listener = listener;
	vb_list_append(&listener->pending, &session->pending);
	listener->pending_count++;
	vb_session_await(session, VB_SESSION_AWAIT_REQUEST, request_came, EPOLLIN, PATIENCE);
}

/* The reply is made here, and sent when the process says that its QP is ready. */
int vb_iwarp_accept(struct vb_session *session, const struct rdma_ucm_conn_param *param)
{
	struct vb_mpa_frame request, reply;

	if (session->state != VB_SESSION_AWAIT_ACCEPT || !param)
		return -EINVAL;
	vb_session_set_wish(session, param);
	vb_mpa_decode(&session->exchange.request, &request);
	vb_mpa_accept(&request, &session->wish, &reply, &session->loan.terms);
	reply.private_length = param->private_data_len;
	memcpy(reply.private_data, param->private_data, param->private_data_len);
	vb_mpa_encode(&reply, &session->exchange.reply);
	return vb_session_lend(session);
}

int vb_iwarp_reject(struct vb_session *session, const void *private_data, size_t length)
{
	/* The socket that an rdma_accept was to get may never have arrived. */
	if (session->role != VB_IWARP_RESPONDER ||
	    (session->state != VB_SESSION_AWAIT_ACCEPT && session->state != VB_SESSION_AWAIT_START))
		return -EINVAL;
	reject(session, private_data, length);
	vb_session_close(session);
	return 0;
}
