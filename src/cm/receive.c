/* What a peer's messages do: IBTA volume 1, section 12.9. */
#include "cm/conn.h"

/* A peer's REQ sets our timers, within reason: from 67 ms to 8.6 s. */
#define MIN_RESPONSE_TIMEOUT 14
#define MAX_RESPONSE_TIMEOUT 21

struct arrival {
	struct vb_cm *cm;
	const struct vb_cm_route *route;
	struct vb_cm_msg msg;
	vb_time now;
};

/* Answers without keeping any state. */
static void bounce(const struct arrival *in, struct vb_cm_msg *answer)
{
	answer->transaction = in->msg.transaction;
	answer->local_id = in->msg.remote_id;
	answer->remote_id = in->msg.local_id;
	answer->service_id = in->msg.service_id;
	vb_cm_transmit(in->cm, in->route, answer);
}

static void refuse(const struct arrival *in, struct vb_cm_msg *refusal)
{
	if (in->msg.kind == VB_CM_SIDR_REQ) {
		refusal->kind = VB_CM_SIDR_REP;
		if (refusal->reason == VB_CM_INVALID_SERVICE_ID)
			refusal->reason = VB_SIDR_UNSUPPORTED;
		else
			refusal->reason = VB_SIDR_REJECTED;
	} else {
		refusal->kind = VB_CM_REJ;
		refusal->subject = in->msg.kind == VB_CM_REQ ? VB_CM_ABOUT_REQ : VB_CM_ABOUT_REP;
	}
	bounce(in, refusal);
}

/* The owner is slow: asks the peer to wait. */
static void acknowledge(struct vb_cm_conn *conn, enum vb_cm_subject subject)
{
	vb_cm_send(conn, &(struct vb_cm_msg){ .kind = VB_CM_MRA,
					      .subject = subject,
					      .service_timeout = VB_CM_SERVICE_TIMEOUT });
}

/* The peer has not heard that the connection is over. */
static enum vb_cm_outcome repeat_refusal(struct vb_cm_conn *conn)
{
	if (conn->sent_kind == VB_CM_REJ || conn->sent_kind == VB_CM_SIDR_REP)
		vb_cm_repeat(conn);
	return VB_CM_LATE;
}

static enum vb_cm_outcome on_repeated_request(struct vb_cm_conn *conn)
{
	if (conn->state == VB_CM_AWAIT_ACCEPT)
		acknowledge(conn, VB_CM_ABOUT_REQ);
	else if (conn->state == VB_CM_AWAIT_RTU)
		vb_cm_repeat(conn);
	return repeat_refusal(conn);
}

/* A QP that we think is connected is being offered again, so its host has forgotten us. */
static bool is_stale(const struct arrival *in, uint32_t qpn)
{
	struct vb_cm_conn *old = vb_cm_find_qp(in->cm, &in->route->remote, qpn);

	if (old)
		vb_cm_disconnect(old, in->now);
	return old != NULL;
}

static struct vb_cm_conn *create_passive(const struct arrival *in)
{
	const struct vb_cm_msg *msg = &in->msg;
	struct vb_cm_conn *conn;

	if (in->cm->pending >= VB_CM_MAX_PENDING)
		return NULL;
	conn = vb_cm_create(in->cm, in->route);
	if (!conn)
		return NULL;
	conn->passive = true;
	conn->remote_id = msg->local_id;
	conn->remote_qpn = msg->qpn;
	conn->transaction = msg->transaction;
	conn->response_timeout = VB_MIN(VB_MAX(msg->local_response_timeout, MIN_RESPONSE_TIMEOUT),
					MAX_RESPONSE_TIMEOUT);
	conn->max_retries = msg->max_retries;
	conn->ack_timeout = msg->ack_timeout;
	vb_cm_index_request(conn);
	if (msg->kind == VB_CM_REQ)
		vb_cm_index_qp(conn);
	vb_cm_enter(conn, msg->kind == VB_CM_REQ ? VB_CM_AWAIT_ACCEPT : VB_CM_AWAIT_SIDR_ANSWER);
	return conn;
}

static enum vb_cm_outcome on_request(const struct arrival *in)
{
	struct vb_cm_conn *conn = vb_cm_find_request(in->cm, &in->route->remote, in->msg.local_id);
	struct vb_cm_msg refusal = { 0 };

	if (conn)
		return on_repeated_request(conn);
	if (in->msg.kind == VB_CM_REQ && is_stale(in, in->msg.qpn)) {
		refusal.reason = VB_CM_STALE_CONNECTION;
	} else if ((conn = create_passive(in))) {
		if (in->cm->ops->request(conn, &in->msg, &refusal))
			return VB_CM_USED;
		vb_cm_free(conn);
	}
	if (refusal.reason)
		refuse(in, &refusal);
	return VB_CM_USED;
}

static enum vb_cm_outcome on_mra(struct vb_cm_conn *conn, const struct arrival *in)
{
	enum vb_cm_state expected =
		in->msg.subject == VB_CM_ABOUT_REQ ? VB_CM_AWAIT_REP : VB_CM_AWAIT_RTU;

	if (conn->state != expected || conn->acknowledged)
		return VB_CM_LATE;
	/* Repeats go on, since a REJ is sent again only in answer to one. */
	conn->acknowledged = true;
	conn->give_up_at += vb_cm_duration(in->msg.service_timeout);
	return VB_CM_USED;
}

static enum vb_cm_outcome on_drep(struct vb_cm_conn *conn, const struct arrival *in)
{
	if (conn->state != VB_CM_AWAIT_DREP)
		return VB_CM_LATE;
	vb_cm_finish(conn, VB_CM_TIME_WAIT, in->now);
	vb_cm_announce(conn, VB_CM_ON_DISCONNECT, NULL);
	return VB_CM_USED;
}

static enum vb_cm_outcome on_rej(struct vb_cm_conn *conn, const struct arrival *in)
{
	switch (conn->state) {
	case VB_CM_AWAIT_REP:
		if (in->msg.reason == VB_CM_INVALID_SERVICE_ID && in->now < conn->insist_until)
			return VB_CM_USED;
		break;
	case VB_CM_AWAIT_ACCEPT:
	case VB_CM_AWAIT_RTU:
	case VB_CM_AWAIT_CONFIRM:
		break;
	case VB_CM_ESTABLISHED:
		/* A copy of our REQ was refused, but another was not. */
		if (in->msg.subject == VB_CM_ABOUT_REQ)
			return VB_CM_LATE;
		break;
	case VB_CM_AWAIT_DREP:
		return on_drep(conn, in);
	case VB_CM_AWAIT_DISCONNECT:
	case VB_CM_AWAIT_SIDR_REP:
	case VB_CM_AWAIT_SIDR_ANSWER:
	case VB_CM_TIME_WAIT:
	case VB_CM_CLOSED:
		return VB_CM_LATE;
	}
	vb_cm_finish(conn, VB_CM_CLOSED, in->now);
	vb_cm_announce(conn, VB_CM_ON_REJECT, &in->msg);
	return VB_CM_USED;
}

static enum vb_cm_outcome on_first_rep(struct vb_cm_conn *conn, const struct arrival *in)
{
	struct vb_cm_msg stale = { .reason = VB_CM_STALE_CONNECTION };

	conn->remote_id = in->msg.local_id;
	conn->remote_qpn = in->msg.qpn ? in->msg.qpn : in->msg.xrc_qpn;
	vb_cm_enter(conn, VB_CM_AWAIT_CONFIRM);
	if (is_stale(in, conn->remote_qpn)) {
		vb_cm_reject(conn, &stale, in->now);
		vb_cm_announce(conn, VB_CM_ON_REJECT, &stale);
	} else {
		vb_cm_index_qp(conn);
		vb_cm_announce(conn, VB_CM_ON_REPLY, &in->msg);
	}
	return VB_CM_USED;
}

static enum vb_cm_outcome on_rep(struct vb_cm_conn *conn, const struct arrival *in)
{
	if (conn->state == VB_CM_AWAIT_REP)
		return on_first_rep(conn, in);
	if (conn->state == VB_CM_AWAIT_CONFIRM)
		acknowledge(conn, VB_CM_ABOUT_REP);
	else if (conn->state == VB_CM_ESTABLISHED && !conn->passive)
		vb_cm_repeat(conn);
	else if (conn->state == VB_CM_CLOSED && conn->sent_kind != VB_CM_REJ)
		refuse(in, &(struct vb_cm_msg){ .reason = VB_CM_STALE_CONNECTION });
	return repeat_refusal(conn);
}

static enum vb_cm_outcome on_dreq(struct vb_cm_conn *conn, const struct arrival *in)
{
	if (conn->state == VB_CM_TIME_WAIT || conn->state == VB_CM_CLOSED) {
		bounce(in, &(struct vb_cm_msg){ .kind = VB_CM_DREP });
		return VB_CM_LATE;
	}
	if (in->msg.qpn != conn->local_qpn)
		return VB_CM_MALFORMED;
	/* Only an established peer disconnects, so its RTU was lost. */
	if (conn->state == VB_CM_AWAIT_RTU)
		vb_cm_establish(conn);
	if (conn->state != VB_CM_ESTABLISHED && conn->state != VB_CM_AWAIT_DREP)
		return VB_CM_LATE;
	conn->transaction = in->msg.transaction;
	if (conn->state == VB_CM_AWAIT_DREP)
		vb_cm_answer_disconnect(conn, in->now);
	else
		vb_cm_enter(conn, VB_CM_AWAIT_DISCONNECT);
	vb_cm_announce(conn, VB_CM_ON_DISCONNECT, NULL);
	return VB_CM_USED;
}

static enum vb_cm_outcome on_sidr_rep(struct vb_cm_conn *conn, const struct arrival *in)
{
	if (conn->state != VB_CM_AWAIT_SIDR_REP)
		return VB_CM_LATE;
	if (in->msg.reason == VB_SIDR_UNSUPPORTED && in->now < conn->insist_until)
		return VB_CM_USED;
	vb_cm_finish(conn, VB_CM_CLOSED, in->now);
	vb_cm_announce(conn, VB_CM_ON_REPLY, &in->msg);
	return VB_CM_USED;
}

static enum vb_cm_outcome on_message(struct vb_cm_conn *conn, const struct arrival *in)
{
	switch (in->msg.kind) {
	case VB_CM_MRA:
		return on_mra(conn, in);
	case VB_CM_REJ:
		return on_rej(conn, in);
	case VB_CM_REP:
		return on_rep(conn, in);
	case VB_CM_RTU:
		return vb_cm_establish(conn) == 0 ? VB_CM_USED : repeat_refusal(conn);
	case VB_CM_DREQ:
		return on_dreq(conn, in);
	case VB_CM_DREP:
		return on_drep(conn, in);
	case VB_CM_SIDR_REP:
		return on_sidr_rep(conn, in);
	case VB_CM_REQ:
	case VB_CM_SIDR_REQ:
		break;
	}
	return VB_CM_LATE;
}

static enum vb_cm_outcome on_stranger(const struct arrival *in)
{
	if (in->msg.kind == VB_CM_DREQ)
		bounce(in, &(struct vb_cm_msg){ .kind = VB_CM_DREP });
	else if (in->msg.kind == VB_CM_REP)
		refuse(in, &(struct vb_cm_msg){ .reason = VB_CM_INVALID_COMM_ID });
	return VB_CM_LATE;
}

static struct vb_cm_conn *find_addressee(const struct arrival *in)
{
	const struct vb_cm_msg *msg = &in->msg;
	struct vb_cm_conn *conn;

	if (msg->kind == VB_CM_REJ && !msg->remote_id)
		return vb_cm_find_request(in->cm, &in->route->remote, msg->local_id);
	conn = vb_cm_find(in->cm, msg->remote_id);
	/* An active side learns its peer's ID from the REP. */
	if (conn && (conn->passive || conn->remote_id) && conn->remote_id != msg->local_id)
		return NULL;
	return conn;
}

enum vb_cm_outcome vb_cm_receive(struct vb_cm *cm, const struct vb_cm_route *route,
				 const uint8_t *mad, size_t size, vb_time now)
{
	struct arrival in = { .cm = cm, .route = route, .now = now };
	struct vb_cm_conn *conn;

	if (!vb_cm_parse(&in.msg, mad, size))
		return VB_CM_MALFORMED;
	if (in.msg.kind == VB_CM_REQ || in.msg.kind == VB_CM_SIDR_REQ)
		return on_request(&in);
	conn = find_addressee(&in);
	if (!conn)
		return on_stranger(&in);
	if (!vb_addr_equal(&conn->route.remote, &route->remote))
		return VB_CM_WRONG_SOURCE;
	return on_message(conn, &in);
}
