/* Within cm/: a connection's place in the tables, its timer and its changes of state. */
#pragma once

#include "cm/cm.h"

/* Exponents, as Linux chooses them: 4.3 s for an answer, and 69 s more after an MRA. */
#define VB_CM_RESPONSE_TIMEOUT 20
#define VB_CM_SERVICE_TIMEOUT 24
#define VB_CM_RETRIES 15

static inline vb_time vb_cm_duration(unsigned exponent)
{
	return (vb_time)4096 << exponent;
}

/* Each returns NULL if there is none. Only requests from peers are found by their remote ID. */
struct vb_cm_conn *vb_cm_find(struct vb_cm *cm, uint32_t local_id);
struct vb_cm_conn *vb_cm_find_request(struct vb_cm *cm, const struct vb_addr *peer, uint32_t id);
struct vb_cm_conn *vb_cm_find_qp(struct vb_cm *cm, const struct vb_addr *peer, uint32_t qpn);

void vb_cm_index_request(struct vb_cm_conn *conn);
/* Until the connection begins to close. */
void vb_cm_index_qp(struct vb_cm_conn *conn);

void vb_cm_free(struct vb_cm_conn *conn);

/* Moves to a state that needs no timer, and stops the one that runs. */
void vb_cm_enter(struct vb_cm_conn *conn, enum vb_cm_state state);

/* Moves to VB_CM_TIME_WAIT or VB_CM_CLOSED. */
void vb_cm_finish(struct vb_cm_conn *conn, enum vb_cm_state state, vb_time now);

/* Sends a message that belongs to no connection, or that is not worth remembering. */
void vb_cm_transmit(struct vb_cm *cm, const struct vb_cm_route *route, const struct vb_cm_msg *msg);

/* Adds the connection's IDs to a message, sends it, and remembers it for vb_cm_repeat. */
void vb_cm_send(struct vb_cm_conn *conn, struct vb_cm_msg *msg);
void vb_cm_repeat(struct vb_cm_conn *conn);

/* Moves to a state in which the last message is repeated until it is answered. */
void vb_cm_await(struct vb_cm_conn *conn, enum vb_cm_state state, vb_time now);

/* Sends a DREP, and moves to VB_CM_TIME_WAIT. */
int vb_cm_answer_sidr(struct vb_cm_conn *conn, struct vb_cm_msg *msg, enum vb_sidr_status status,
		      vb_time now);
void vb_cm_answer_disconnect(struct vb_cm_conn *conn, vb_time now);

/* The REJ with which one side says that it has stopped waiting. */
struct vb_cm_msg vb_cm_timeout_reject(const struct vb_cm_conn *conn);

void vb_cm_announce(struct vb_cm_conn *conn, enum vb_cm_event event, const struct vb_cm_msg *msg);

/* Takes over a connection that its owner has released. */
void vb_cm_adopt(struct vb_cm_conn *conn, vb_time now);
