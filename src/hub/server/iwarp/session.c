/* What initiators and responders share: waiting, frames, lending the socket, and closing it. */
#include "hub/server/iwarp/iwarp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define LINGER_TIME (10 * VB_SECOND)

static struct vb_list sessions = { &sessions, &sessions };
static uint64_t last_serial;

static void give_up(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_session *session = vb_container_of(timer, struct vb_session, timer);

	if (session->state == VB_SESSION_AWAIT_TCP || session->state == VB_SESSION_AWAIT_REPLY)
		vb_session_report_failure(session, -ETIMEDOUT, NULL);
	vb_session_close(session);
}

struct vb_session *vb_session_new(const struct vb_cma_id *id, enum vb_iwarp_role role, int fd)
{
	struct vb_session *session = calloc(1, sizeof(*session));

	if (!session) {
		close(fd);
		return NULL;
	}
	session->role = role;
	session->hub = id->hub;
	session->port = id->port;
	session->watch.fd = fd;
	session->loan.serial = ++last_serial;
	vb_list_init(&session->pending);
	vb_list_append(&sessions, &session->link);
	return session;
}

void vb_session_await(struct vb_session *session, enum vb_session_state state,
		      void (*ready)(struct vb_watch *, uint32_t), uint32_t events, vb_time patience)
{
	struct vb_loop *loop = &session->hub->loop;

	session->state = state;
	session->watch.ready = ready;
	session->timer.fire = give_up;
	if (vb_loop_watch(loop, &session->watch, events) < 0)
		patience = 0;
	vb_timer_set(&loop->timers, &session->timer, vb_now() + patience);
}

void vb_session_rest(struct vb_session *session, enum vb_session_state state)
{
	session->state = state;
	if (session->watch.ready)
		vb_loop_unwatch(&session->hub->loop, &session->watch);
	session->watch.ready = NULL;
	vb_timer_cancel(&session->hub->loop.timers, &session->timer);
	if (session->listener) {
		vb_list_remove(&session->pending);
		session->listener->pending_count--;
		session->listener = NULL;
	}
}

int vb_session_read(struct vb_session *session, struct vb_mpa_frame *frame)
{
	bool is_reply = session->role == VB_IWARP_INITIATOR;
	struct vb_mpa_bytes *in = is_reply ? &session->exchange.reply : &session->exchange.request;
	int missing;

	while ((missing = vb_mpa_missing(in, is_reply)) > 0) {
		ssize_t count = recv(session->watch.fd, in->bytes + in->length, missing, 0);

		if (count <= 0)
			return count ? -errno : -ECONNRESET;
		in->length += count;
	}
	if (missing == 0 && vb_mpa_decode(in, frame) == 0)
		return 0;
	session->port->counters[VB_COUNTER_BAD_HEADER]++;
	return -EPROTO;
}

/* Nothing else is queued during the exchange, so a frame always fits in the socket. */
int vb_session_write(struct vb_session *session, const void *bytes, size_t length)
{
	ssize_t count = send(session->watch.fd, bytes, length, MSG_NOSIGNAL);

	if (count < 0)
		return errno == EPIPE ? -ECONNRESET : -errno;
	return (size_t)count == length ? 0 : -ENOBUFS;
}

void vb_session_close(struct vb_session *session)
{
	vb_session_rest(session, VB_SESSION_CLOSED);
	if (session->watch.fd >= 0)
		close(session->watch.fd);
	session->watch.fd = -1;
	if (session->id)
		return;
	vb_list_remove(&session->link);
	free(session);
}

static void lingering(struct vb_watch *watch, uint32_t events)
{
	static char discarded[64 * 1024];

	if (!(events & EPOLLIN) || recv(watch->fd, discarded, sizeof(discarded), MSG_TRUNC) <= 0)
		vb_session_close(vb_container_of(watch, struct vb_session, watch));
}

/* Closing a socket with unread bytes would reset it, and throw away what it has yet to send. */
void vb_session_linger(struct vb_session *session, bool drain)
{
	shutdown(session->watch.fd, SHUT_WR);
	vb_session_rest(session, VB_SESSION_AWAIT_FIN);
	vb_session_await(session, VB_SESSION_AWAIT_FIN, lingering, drain ? EPOLLIN : 0,
			 LINGER_TIME);
}

static uint8_t depth(uint16_t offered)
{
	return VB_MIN(offered, VB_MAX_RD_ATOMIC);
}

struct rdma_ucm_conn_param vb_session_param(const struct vb_mpa_frame *frame)
{
	struct rdma_ucm_conn_param param = {
		.private_data_len = VB_MIN(frame->private_length, UINT8_MAX),
		.responder_resources = depth(frame->ord),
		.initiator_depth = depth(frame->ird),
	};

	memcpy(param.private_data, frame->private_data, param.private_data_len);
	return param;
}

/* The events are those of Linux's cma_iw_handler. */
void vb_session_report_failure(struct vb_session *session, int err,
			       const struct vb_mpa_frame *frame)
{
	enum vb_cma_event_type type = VB_CMA_CONNECT_ERROR;
	struct rdma_ucm_conn_param param = { 0 };

	if (err == -ECONNREFUSED || err == -ECONNRESET)
		type = VB_CMA_REJECTED;
	else if (err == -ETIMEDOUT || err == -EHOSTUNREACH || err == -ENETUNREACH)
		type = VB_CMA_UNREACHABLE;
	if (frame)
		param = vb_session_param(frame);
	vb_cma_report(session->id, type, err, &param);
	if (param.private_data_len == strlen(VB_IWARP_OUT_OF_FILES) &&
	    memcmp(param.private_data, VB_IWARP_OUT_OF_FILES, param.private_data_len) == 0)
		vb_hub_explain(session->id->client, 0,
			       "%s refused a connection: " VB_IWARP_OUT_OF_FILES,
			       vb_addr_format(&session->id->remote.addr).text);
}

int vb_session_lend(struct vb_session *session)
{
	struct vb_handover handover = { .qpn = session->qpn };
	int fd = fcntl(session->watch.fd, F_DUPFD_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	memcpy(handover.data, &session->loan, sizeof(session->loan));
	vb_session_rest(session, VB_SESSION_AWAIT_START);
	vb_cma_hand_over(session->id, &handover, fd);
	return 0;
}

void vb_session_set_wish(struct vb_session *session, const struct rdma_ucm_conn_param *param)
{
	const struct vb_config *config = &session->id->client->config;

	session->qpn = param->qp_num;
	session->wish = (struct vb_mpa_wish){
		.revision = config->mpa_revision,
		.peer_to_peer = config->mpa_peer_to_peer,
		.crc = config->mpa_crc,
		.ird = depth(param->responder_resources),
		.ord = depth(param->initiator_depth),
	};
}

struct vb_session *vb_session_find(uint64_t serial)
{
	/* The newest is the likeliest. */
	for (struct vb_list *node = sessions.prev; node != &sessions; node = node->prev) {
		struct vb_session *session = vb_container_of(node, struct vb_session, link);

		if (session->loan.serial == serial)
			return session;
	}
	return NULL;
}

bool vb_sessions_busy(void)
{
	vb_list_for_each(node, &sessions) {
		const struct vb_session *session = vb_container_of(node, struct vb_session, link);
		int unacknowledged;

		if (session->state == VB_SESSION_AWAIT_FIN &&
		    ioctl(session->watch.fd, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged > 0)
			return true;
	}
	return false;
}

void vb_sessions_close(void)
{
	vb_list_for_each_safe(node, &sessions)
		vb_session_close(vb_container_of(node, struct vb_session, link));
}
