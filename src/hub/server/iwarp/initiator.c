/* The side that connects. */
#include "hub/server/iwarp/iwarp.h"

#include "transport/iwarp/proto/fpdu.h"

#include <errno.h>
#include <unistd.h>

/* For TCP's handshake, and again for the listening program to accept. */
#define PATIENCE (20 * VB_SECOND)

/*
 * A closed port is tried again after 2, 4, ... 256 ms. Programs such as perftest let the client go
 * before the server listens, and count on the client being the slower.
 */
#define REDIALS 8
#define FIRST_REDIAL (2 * VB_MS)

static void connected(struct vb_watch *watch, uint32_t events);

static void fail(struct vb_session *session, int err, const struct vb_mpa_frame *reply)
{
	vb_session_report_failure(session, err, reply);
	vb_session_close(session);
}

/* The responder already counts the connection as open: RFC 6581 section 8. */
static void terminate(struct vb_session *session, enum vb_terminate_code code, int err,
		      const struct vb_mpa_frame *reply)
{
	uint8_t frame[VB_TERMINATE_MAX_BYTES];

	vb_fpdu_put_terminate(frame, code, NULL, session->loan.terms.crc);
	vb_session_write(session, frame, vb_fpdu_size(frame));
	session->port->counters[VB_COUNTER_TERMINATES_SENT]++;
	vb_session_report_failure(session, err, reply);
	vb_session_linger(session, true);
}

static void establish(struct vb_session *session, const struct vb_mpa_frame *reply)
{
	struct rdma_ucm_conn_param param = vb_session_param(reply);
	int err = reply->private_length > UINT8_MAX ? -EMSGSIZE : vb_session_lend(session);

	if (err) {
		fail(session, err, NULL);
		return;
	}
	param.responder_resources = session->loan.terms.ird;
	param.initiator_depth = session->loan.terms.ord;
	vb_cma_report(session->id, VB_CMA_ESTABLISHED, 0, &param);
}

static void conclude(struct vb_session *session, const struct vb_mpa_frame *reply)
{
	switch (vb_mpa_conclude(&session->wish, reply, &session->loan.terms)) {
	case VB_MPA_AGREED:
		establish(session, reply);
		break;
	case VB_MPA_REJECTED:
		fail(session, -ECONNREFUSED, reply);
		break;
	case VB_MPA_WANTS_MARKERS:
		fail(session, -EPROTONOSUPPORT, reply);
		break;
	case VB_MPA_BAD_REPLY:
		fail(session, -EPROTO, NULL);
		break;
	case VB_MPA_INSUFFICIENT_IRD:
		terminate(session, VB_TERM_INSUFFICIENT_IRD, -ENOMEM, reply);
		break;
	case VB_MPA_NO_MATCHING_RTR:
		terminate(session, VB_TERM_NO_MATCHING_RTR, -EPROTO, reply);
		break;
	}
}

static void reply_came(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_session *session = vb_container_of(watch, struct vb_session, watch);
	struct vb_mpa_frame reply;
	int err = vb_session_read(session, &reply);

	if (err == 0)
		conclude(session, &reply);
	else if (err != -EAGAIN)
		fail(session, err, NULL);
}

static void redial(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_session *session = vb_container_of(timer, struct vb_session, timer);
	int fd = vb_iwarp_dial(session->id);

	if (fd < 0) {
		fail(session, fd, NULL);
		return;
	}
	close(session->watch.fd);
	session->watch.fd = fd;
	vb_session_await(session, VB_SESSION_AWAIT_TCP, connected, EPOLLOUT, PATIENCE);
}

static void redial_later(struct vb_session *session)
{
	vb_session_rest(session, VB_SESSION_AWAIT_TCP);
	session->timer.fire = redial;
	vb_timer_set(&session->hub->loop.timers, &session->timer,
		     vb_now() + (FIRST_REDIAL << session->redials++));
}

static void connected(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_session *session = vb_container_of(watch, struct vb_session, watch);
	const struct vb_mpa_bytes *request = &session->exchange.request;
	/* If TCP's handshake has failed, this returns the reason. */
	int err = vb_session_write(session, request->bytes, request->length);

	if (err == -ECONNREFUSED && session->redials < REDIALS)
		redial_later(session);
	else if (err)
		fail(session, err, NULL);
	else
		vb_session_await(session, VB_SESSION_AWAIT_REPLY, reply_came, EPOLLIN, PATIENCE);
}

int vb_iwarp_connect(struct vb_cma_id *id, const struct rdma_ucm_conn_param *param)
{
	struct vb_mpa_frame request;
	struct vb_session *session;
	int fd;

	if (id->backend_data)
		return -EINVAL;
	fd = vb_iwarp_dial(id);
	if (fd < 0)
		return vb_hub_explain(id->client, -fd, "cannot open a TCP connection to %s port %u",
				      vb_addr_format(&id->remote.addr).text, id->remote.port);
	session = vb_session_new(id, VB_IWARP_INITIATOR, fd);
	if (!session)
		return -ENOMEM;
	session->id = id;
	id->backend_data = session;
	vb_session_set_wish(session, param);
	vb_mpa_request(&session->wish, &request);
	request.private_length = param->private_data_len;
	memcpy(request.private_data, param->private_data, param->private_data_len);
	vb_mpa_encode(&request, &session->exchange.request);
	vb_session_await(session, VB_SESSION_AWAIT_TCP, connected, EPOLLOUT, PATIENCE);
	return 0;
}
