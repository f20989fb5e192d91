/*
 * The InfiniBand connection manager: IBTA volume 1, chapter 12.
 *
 * Datagrams and the time come in; datagrams, events and deadlines go out. Its owner serialises all
 * calls, and makes none from within one of the ops. Errors are negative errnos.
 */
#pragma once

#include "cm/mad.h"
#include "util/list.h"
#include "util/random.h"
#include "util/timer.h"

/* Requests from peers that are neither established nor refused. Any more must ask again. */
#define VB_CM_MAX_PENDING 4096
/* Released connections that are remembered, to answer repeats. Beyond it the oldest go. */
#define VB_CM_MAX_ORPHANS 4096
#define VB_CM_BUCKETS 1024

struct vb_cm;

/* Between which GIDs a connection's datagrams travel. */
struct vb_cm_route {
	struct vb_addr local, remote;
	bool wire; /* for the owner: as packets, rather than within this host */
};

enum vb_cm_state {
	VB_CM_AWAIT_REP,
	VB_CM_AWAIT_ACCEPT, /* the owner's answer to a REQ */
	VB_CM_AWAIT_RTU,
	VB_CM_AWAIT_CONFIRM, /* the owner's answer to a REP */
	VB_CM_ESTABLISHED,
	VB_CM_AWAIT_DREP,
	VB_CM_AWAIT_DISCONNECT, /* the owner's answer to a DREQ */
	VB_CM_AWAIT_SIDR_REP,
	VB_CM_AWAIT_SIDR_ANSWER, /* the owner's answer to a SIDR_REQ */
	VB_CM_TIME_WAIT,
	VB_CM_CLOSED,
};

enum vb_cm_event {
	VB_CM_ON_REPLY,	 /* with the REP or SIDR_REP */
	VB_CM_ON_REJECT, /* with the REJ */
	VB_CM_ON_NO_ANSWER,
	VB_CM_ON_ESTABLISHED, /* on the passive side only */
	VB_CM_ON_DISCONNECT,
	VB_CM_ON_DISCONNECT_UNANSWERED,
	VB_CM_ON_TIME_WAIT_EXIT, /* only after a disconnection */
};

/* The owner may read the first group and set the second. */
struct vb_cm_conn {
	enum vb_cm_state state;
	struct vb_cm_route route;

	void *owner;
	uint64_t guid; /* of this end's device */
	bool patient;  /* repeat only at the specification's pace, and take the first refusal */

	struct vb_cm *cm;
	bool passive, released;
	uint32_t local_id, remote_id, local_qpn, remote_qpn;
	uint64_t transaction;
	uint8_t response_timeout, max_retries, ack_timeout; /* as the REQ has them */

	uint8_t sent[VB_CM_MAD_BYTES]; /* the last message that may need repeating */
	enum vb_cm_kind sent_kind;
	struct vb_timer timer;
	vb_time interval, give_up_at;
	vb_time insist_until; /* a request is repeated though nobody listens */
	uint8_t even_repeats_left;
	bool acknowledged; /* an MRA has put off `give_up_at` */

	struct vb_list by_local_id, by_remote_id, by_remote_qpn, orphan;
};

struct vb_cm_ops {
	void (*send)(struct vb_cm *cm, const struct vb_cm_route *route, const uint8_t *mad);
	/*
	 * A new REQ or SIDR_REQ. Returning true takes `conn`, to answer and release later.
	 * Otherwise set `reason` in `refusal`, which is a REJ for both kinds; or make it 0 to say
	 * nothing, so that the peer asks again.
	 */
	bool (*request)(struct vb_cm_conn *conn, const struct vb_cm_msg *msg,
			struct vb_cm_msg *refusal);
	/* Never for a released connection. `msg` is NULL unless the event says otherwise. */
	void (*event)(struct vb_cm_conn *conn, enum vb_cm_event event, const struct vb_cm_msg *msg);
};

struct vb_cm {
	/* Set by the owner before vb_cm_init; the rest is zeroed. */
	const struct vb_cm_ops *ops;
	struct vb_timers *timers;
	struct vb_random random;

	uint32_t connections, pending, orphan_count;
	uint32_t leaving;    /* released connections that still repeat a DREQ */
	vb_time spent_until; /* how far ahead even repeats have drawn on their budget */
	struct vb_list orphans;
	struct vb_list by_local_id[VB_CM_BUCKETS];
	struct vb_list by_remote_id[VB_CM_BUCKETS];
	struct vb_list by_remote_qpn[VB_CM_BUCKETS];
};

/* What became of a datagram. */
enum vb_cm_outcome {
	VB_CM_USED,
	VB_CM_LATE, /* a repeat, or for a connection that has moved on */
	VB_CM_MALFORMED,
	VB_CM_WRONG_SOURCE,
};

void vb_cm_init(struct vb_cm *cm);

/* Frees every connection, released or not, and sends nothing. */
void vb_cm_fini(struct vb_cm *cm);

enum vb_cm_outcome vb_cm_receive(struct vb_cm *cm, const struct vb_cm_route *route,
				 const uint8_t *mad, size_t size, vb_time now);

/* Returns a closed connection for vb_cm_connect, or NULL if memory is short. */
struct vb_cm_conn *vb_cm_create(struct vb_cm *cm, const struct vb_cm_route *route);

/*
 * These complete `msg` with its kind, IDs, GUID and the manager's own timeouts, and send it. In
 * the wrong state they return -EINVAL.
 */

/* The caller sets the kind: REQ or SIDR_REQ. Once for each connection. */
void vb_cm_connect(struct vb_cm_conn *conn, struct vb_cm_msg *msg, vb_time now);
/* Answers a REQ or SIDR_REQ. */
int vb_cm_accept(struct vb_cm_conn *conn, struct vb_cm_msg *msg, vb_time now);
/* At any stage before the connection is established. */
int vb_cm_reject(struct vb_cm_conn *conn, struct vb_cm_msg *msg, vb_time now);

/* Answers a REP. */
int vb_cm_confirm(struct vb_cm_conn *conn);

/* Data has overtaken the RTU. -EISCONN if the connection is established already. */
int vb_cm_establish(struct vb_cm_conn *conn);

/* Starts a disconnection, or answers one. In any other state it does nothing. */
void vb_cm_disconnect(struct vb_cm_conn *conn, vb_time now);

/* Gives a connection up, in any state, and tells its peer. */
void vb_cm_release(struct vb_cm_conn *conn, vb_time now);
