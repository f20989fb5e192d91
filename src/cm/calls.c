/* What a connection's owner asks for. */
#include "cm/conn.h"

#include <errno.h>

/*
 * Programs such as perftest connect while their server is still on its way to listening. Hardware
 * is slow enough to hide that race; we cover it by asking a few more times.
 */
#define INSISTENCE (300 * VB_MS)

void vb_cm_connect(struct vb_cm_conn *conn, struct vb_cm_msg *msg, vb_time now)
{
	msg->local_response_timeout = VB_CM_RESPONSE_TIMEOUT;
	msg->remote_response_timeout = VB_CM_RESPONSE_TIMEOUT;
	msg->max_retries = VB_CM_RETRIES;
	conn->response_timeout = VB_CM_RESPONSE_TIMEOUT;
	conn->max_retries = VB_CM_RETRIES;
	conn->ack_timeout = msg->ack_timeout;
	conn->insist_until = conn->patient ? now : now + INSISTENCE;
	conn->local_qpn = msg->qpn;
	conn->transaction = vb_random_next(&conn->cm->random);
	vb_cm_send(conn, msg);
	vb_cm_await(conn, msg->kind == VB_CM_REQ ? VB_CM_AWAIT_REP : VB_CM_AWAIT_SIDR_REP, now);
}

int vb_cm_accept(struct vb_cm_conn *conn, struct vb_cm_msg *msg, vb_time now)
{
	if (conn->state == VB_CM_AWAIT_SIDR_ANSWER)
		return vb_cm_answer_sidr(conn, msg, VB_SIDR_VALID, now);
	if (conn->state != VB_CM_AWAIT_ACCEPT)
		return -EINVAL;
	msg->kind = VB_CM_REP;
	conn->local_qpn = msg->qpn ? msg->qpn : msg->xrc_qpn;
	vb_cm_send(conn, msg);
	vb_cm_await(conn, VB_CM_AWAIT_RTU, now);
	return 0;
}

int vb_cm_confirm(struct vb_cm_conn *conn)
{
	if (conn->state != VB_CM_AWAIT_CONFIRM)
		return -EINVAL;
	vb_cm_send(conn, &(struct vb_cm_msg){ .kind = VB_CM_RTU });
	vb_cm_enter(conn, VB_CM_ESTABLISHED);
	return 0;
}

int vb_cm_establish(struct vb_cm_conn *conn)
{
	if (conn->state != VB_CM_AWAIT_RTU)
		return conn->state == VB_CM_ESTABLISHED ? -EISCONN : -EINVAL;
	vb_cm_enter(conn, VB_CM_ESTABLISHED);
	vb_cm_announce(conn, VB_CM_ON_ESTABLISHED, NULL);
	return 0;
}

void vb_cm_disconnect(struct vb_cm_conn *conn, vb_time now)
{
	if (conn->state == VB_CM_AWAIT_DISCONNECT) {
		vb_cm_answer_disconnect(conn, now);
	} else if (conn->state == VB_CM_ESTABLISHED) {
		conn->transaction = vb_random_next(&conn->cm->random);
		vb_cm_send(conn,
			   &(struct vb_cm_msg){ .kind = VB_CM_DREQ, .qpn = conn->remote_qpn });
		vb_cm_await(conn, VB_CM_AWAIT_DREP, now);
	}
}

void vb_cm_release(struct vb_cm_conn *conn, vb_time now)
{
	struct vb_cm_msg reject = { .reason = VB_CM_CONSUMER_REJECT };

	if (conn->state == VB_CM_AWAIT_REP)
		reject = vb_cm_timeout_reject(conn);
	if (vb_cm_reject(conn, &reject, now) < 0)
		vb_cm_disconnect(conn, now);
	vb_cm_adopt(conn, now);
}
