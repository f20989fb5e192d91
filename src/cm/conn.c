#include "cm/conn.h"

#include <errno.h>
#include <stdlib.h>

/*
 * An unanswered message is first repeated at even intervals, since each repeat may find a better
 * path, and then ever more slowly up to the agreed pace. All connections share a budget for the
 * even repeats: when very many are waiting, the cause is load rather than loss.
 */
#define FIRST_REPEAT (25 * VB_MS)
#define EVEN_REPEATS 32
#define EVEN_REPEAT_COST VB_MS
#define EVEN_REPEAT_BUDGET (100 * VB_MS)
/* How long a released connection repeats its DREQ. */
#define FAREWELL (800 * VB_MS)
/* How long it is remembered: as long as its peer may repeat a request. */
#define MEMORY                                                                                     \
	(vb_cm_duration(VB_CM_RESPONSE_TIMEOUT) * (VB_CM_RETRIES + 1) +                            \
	 vb_cm_duration(VB_CM_SERVICE_TIMEOUT))

static size_t bucket(const struct vb_addr *peer, uint32_t number)
{
	uint64_t halves[2];

	memcpy(halves, peer, sizeof(halves));
	return vb_mix64(vb_mix64(halves[0] ^ number) ^ halves[1]) % VB_CM_BUCKETS;
}

void vb_cm_init(struct vb_cm *cm)
{
	vb_list_init(&cm->orphans);
	for (size_t i = 0; i < VB_CM_BUCKETS; i++) {
		vb_list_init(&cm->by_local_id[i]);
		vb_list_init(&cm->by_remote_id[i]);
		vb_list_init(&cm->by_remote_qpn[i]);
	}
}

void vb_cm_fini(struct vb_cm *cm)
{
	for (size_t i = 0; i < VB_CM_BUCKETS; i++)
		vb_list_for_each_safe(node, &cm->by_local_id[i])
			vb_cm_free(vb_container_of(node, struct vb_cm_conn, by_local_id));
}

struct vb_cm_conn *vb_cm_find(struct vb_cm *cm, uint32_t local_id)
{
	vb_list_for_each(node, &cm->by_local_id[local_id % VB_CM_BUCKETS]) {
		struct vb_cm_conn *conn = vb_container_of(node, struct vb_cm_conn, by_local_id);

		if (conn->local_id == local_id)
			return conn;
	}
	return NULL;
}

struct vb_cm_conn *vb_cm_find_request(struct vb_cm *cm, const struct vb_addr *peer, uint32_t id)
{
	vb_list_for_each(node, &cm->by_remote_id[bucket(peer, id)]) {
		struct vb_cm_conn *conn = vb_container_of(node, struct vb_cm_conn, by_remote_id);

		if (conn->remote_id == id && vb_addr_equal(&conn->route.remote, peer))
			return conn;
	}
	return NULL;
}

struct vb_cm_conn *vb_cm_find_qp(struct vb_cm *cm, const struct vb_addr *peer, uint32_t qpn)
{
	vb_list_for_each(node, &cm->by_remote_qpn[bucket(peer, qpn)]) {
		struct vb_cm_conn *conn = vb_container_of(node, struct vb_cm_conn, by_remote_qpn);

		if (conn->remote_qpn == qpn && vb_addr_equal(&conn->route.remote, peer))
			return conn;
	}
	return NULL;
}

void vb_cm_index_request(struct vb_cm_conn *conn)
{
	vb_list_append(&conn->cm->by_remote_id[bucket(&conn->route.remote, conn->remote_id)],
		       &conn->by_remote_id);
}

void vb_cm_index_qp(struct vb_cm_conn *conn)
{
	vb_list_append(&conn->cm->by_remote_qpn[bucket(&conn->route.remote, conn->remote_qpn)],
		       &conn->by_remote_qpn);
}

static bool is_pending(enum vb_cm_state state)
{
	return state == VB_CM_AWAIT_ACCEPT || state == VB_CM_AWAIT_RTU ||
	       state == VB_CM_AWAIT_SIDR_ANSWER;
}

static bool is_closing(enum vb_cm_state state)
{
	return state == VB_CM_AWAIT_DREP || state == VB_CM_AWAIT_DISCONNECT ||
	       state == VB_CM_TIME_WAIT || state == VB_CM_CLOSED;
}

void vb_cm_enter(struct vb_cm_conn *conn, enum vb_cm_state state)
{
	struct vb_cm *cm = conn->cm;

	cm->pending += is_pending(state) - is_pending(conn->state);
	if (conn->released && conn->state == VB_CM_AWAIT_DREP)
		cm->leaving--;
	if (is_closing(state))
		vb_list_remove(&conn->by_remote_qpn);
	vb_timer_cancel(cm->timers, &conn->timer);
	conn->state = state;
}

void vb_cm_finish(struct vb_cm_conn *conn, enum vb_cm_state state, vb_time now)
{
	vb_cm_enter(conn, conn->released ? VB_CM_CLOSED : state);
	if (conn->released)
		vb_timer_set(conn->cm->timers, &conn->timer, now + MEMORY);
	else if (state == VB_CM_TIME_WAIT)
		vb_timer_set(conn->cm->timers, &conn->timer,
			     now + vb_cm_duration(conn->ack_timeout));
}

void vb_cm_free(struct vb_cm_conn *conn)
{
	vb_cm_enter(conn, VB_CM_CLOSED);
	vb_list_remove(&conn->by_local_id);
	vb_list_remove(&conn->by_remote_id);
	vb_list_remove(&conn->orphan);
	conn->cm->orphan_count -= conn->released;
	conn->cm->connections--;
	free(conn);
}

void vb_cm_transmit(struct vb_cm *cm, const struct vb_cm_route *route, const struct vb_cm_msg *msg)
{
	uint8_t mad[VB_CM_MAD_BYTES];

	vb_cm_build(msg, mad);
	cm->ops->send(cm, route, mad);
}

void vb_cm_repeat(struct vb_cm_conn *conn)
{
	conn->cm->ops->send(conn->cm, &conn->route, conn->sent);
}

void vb_cm_send(struct vb_cm_conn *conn, struct vb_cm_msg *msg)
{
	msg->transaction = conn->transaction;
	msg->local_id = conn->local_id;
	msg->remote_id = conn->remote_id;
	msg->guid = conn->guid;
	conn->sent_kind = msg->kind;
	vb_cm_build(msg, conn->sent);
	vb_cm_repeat(conn);
}

void vb_cm_announce(struct vb_cm_conn *conn, enum vb_cm_event event, const struct vb_cm_msg *msg)
{
	if (!conn->released)
		conn->cm->ops->event(conn, event, msg);
}

static void arm(struct vb_cm_conn *conn, vb_time now)
{
	vb_timer_set(conn->cm->timers, &conn->timer,
		     VB_MIN(now + conn->interval, conn->give_up_at));
}

void vb_cm_await(struct vb_cm_conn *conn, enum vb_cm_state state, vb_time now)
{
	vb_time pace = vb_cm_duration(conn->response_timeout);

	vb_cm_enter(conn, state);
	conn->interval = conn->patient ? pace : VB_MIN(FIRST_REPEAT, pace);
	conn->give_up_at = now + pace * (conn->max_retries + 1);
	conn->acknowledged = false;
	conn->even_repeats_left = EVEN_REPEATS;
	arm(conn, now);
}

void vb_cm_answer_disconnect(struct vb_cm_conn *conn, vb_time now)
{
	vb_cm_send(conn, &(struct vb_cm_msg){ .kind = VB_CM_DREP });
	vb_cm_finish(conn, VB_CM_TIME_WAIT, now);
}

struct vb_cm_msg vb_cm_timeout_reject(const struct vb_cm_conn *conn)
{
	/* The GUID lets a peer find a request that it has not answered, so whose ID we lack. */
	return (struct vb_cm_msg){ .kind = VB_CM_REJ,
				   .reason = VB_CM_TIMEOUT,
				   .info = conn->guid,
				   .info_length = sizeof(conn->guid) };
}

int vb_cm_answer_sidr(struct vb_cm_conn *conn, struct vb_cm_msg *msg, enum vb_sidr_status status,
		      vb_time now)
{
	msg->kind = VB_CM_SIDR_REP;
	msg->reason = status;
	vb_cm_send(conn, msg);
	vb_cm_finish(conn, VB_CM_CLOSED, now);
	return 0;
}

int vb_cm_reject(struct vb_cm_conn *conn, struct vb_cm_msg *msg, vb_time now)
{
	if (conn->state == VB_CM_AWAIT_SIDR_ANSWER)
		return vb_cm_answer_sidr(conn, msg, VB_SIDR_REJECTED, now);
	if (conn->state == VB_CM_AWAIT_ACCEPT)
		msg->subject = VB_CM_ABOUT_REQ;
	else if (conn->state == VB_CM_AWAIT_CONFIRM)
		msg->subject = VB_CM_ABOUT_REP;
	else if (conn->state == VB_CM_AWAIT_REP || conn->state == VB_CM_AWAIT_RTU)
		msg->subject = VB_CM_ABOUT_OTHER;
	else
		return -EINVAL;
	msg->kind = VB_CM_REJ;
	vb_cm_send(conn, msg);
	vb_cm_finish(conn, VB_CM_CLOSED, now);
	return 0;
}

static void give_up(struct vb_cm_conn *conn, vb_time now)
{
	struct vb_cm_msg reject = vb_cm_timeout_reject(conn);

	if (conn->state == VB_CM_AWAIT_DREP) {
		vb_cm_finish(conn, VB_CM_TIME_WAIT, now);
		vb_cm_announce(conn, VB_CM_ON_DISCONNECT_UNANSWERED, NULL);
		return;
	}
	if (conn->state == VB_CM_AWAIT_SIDR_REP)
		vb_cm_finish(conn, VB_CM_CLOSED, now);
	else
		vb_cm_reject(conn, &reject, now);
	vb_cm_announce(conn, VB_CM_ON_NO_ANSWER, NULL);
}

static void slow_down(struct vb_cm_conn *conn, vb_time now)
{
	struct vb_cm *cm = conn->cm;

	if (conn->even_repeats_left && !conn->patient && !conn->acknowledged &&
	    cm->spent_until < now + EVEN_REPEAT_BUDGET) {
		conn->even_repeats_left--;
		cm->spent_until = VB_MAX(cm->spent_until, now) + EVEN_REPEAT_COST;
	} else {
		conn->even_repeats_left = 0;
		conn->interval = VB_MIN(2 * conn->interval, vb_cm_duration(conn->response_timeout));
	}
}

static void expire(struct vb_timer *timer, vb_time now)
{
	struct vb_cm_conn *conn = vb_container_of(timer, struct vb_cm_conn, timer);

	if (conn->state == VB_CM_CLOSED) {
		vb_cm_free(conn);
	} else if (conn->state == VB_CM_TIME_WAIT) {
		vb_cm_enter(conn, VB_CM_CLOSED);
		vb_cm_announce(conn, VB_CM_ON_TIME_WAIT_EXIT, NULL);
	} else if (now >= conn->give_up_at) {
		give_up(conn, now);
	} else {
		vb_cm_repeat(conn);
		slow_down(conn, now);
		arm(conn, now);
	}
}

struct vb_cm_conn *vb_cm_create(struct vb_cm *cm, const struct vb_cm_route *route)
{
	struct vb_cm_conn *conn = malloc(sizeof(*conn));

	if (!conn)
		return NULL;
	*conn = (struct vb_cm_conn){
		.state = VB_CM_CLOSED, .route = *route, .cm = cm, .timer.fire = expire
	};
	do
		conn->local_id = (uint32_t)vb_random_next(&cm->random);
	while (!conn->local_id || vb_cm_find(cm, conn->local_id));
	vb_list_append(&cm->by_local_id[conn->local_id % VB_CM_BUCKETS], &conn->by_local_id);
	vb_list_init(&conn->by_remote_id);
	vb_list_init(&conn->by_remote_qpn);
	vb_list_init(&conn->orphan);
	cm->connections++;
	return conn;
}

void vb_cm_adopt(struct vb_cm_conn *conn, vb_time now)
{
	struct vb_cm *cm = conn->cm;

	if (cm->orphan_count == VB_CM_MAX_ORPHANS)
		vb_cm_free(vb_container_of(cm->orphans.next, struct vb_cm_conn, orphan));
	vb_list_append(&cm->orphans, &conn->orphan);
	cm->orphan_count++;
	conn->released = true;
	conn->owner = NULL;
	if (conn->state != VB_CM_AWAIT_DREP) {
		vb_cm_finish(conn, VB_CM_CLOSED, now);
		return;
	}
	cm->leaving++;
	conn->interval = FIRST_REPEAT;
	conn->give_up_at = now + FAREWELL;
	arm(conn, now);
}
