/*
 * The requester of an RC, UC or XRC QP whose peer is on this host. Within shm/.
 *
 * A request normally runs to its completion inside the call that posts it. One that the ring
 * must carry takes those behind it along, until the ring has drained. One that finds no
 * responder, or no receive request, waits and spends retries as it would on a wire.
 */
#pragma once

#include "transport/shm/ring.h"
#include "transport/shm/rkey_cache.h"

enum vb_shm_wait {
	VB_WAIT_FOR_NOTHING,
	VB_WAIT_FOR_ANSWER,
	VB_WAIT_FOR_RECEIVE,
	VB_WAIT_FOR_LOCK,
};

struct vb_shm_connection {
	struct vb_rkey_cache rkey_cache;
	struct vb_peer_route route;
	struct vb_shm *shm;
	struct vb_qp *qp;
	const atomic_bool *cut_off; /* the transport's, for the port that the QP leads to */

	struct vb_shm_sender sender; /* `psn` is that of the request at the queue's head */
	enum vb_shm_wait wait;
	uint32_t answered; /* the head of the receive CQ at the latest SEND */
	uint32_t in_ring;  /* records not yet answered */

	vb_time wait_ends, probe_interval;
	struct vb_timer timer;

	/* What the ring gets next. */
	uint32_t position, offset, psn;
	bool rewound; /* the records in the ring follow one that was refused */
	uint32_t serial;
	struct vb_list starved;
};

/* How an attempt at a request ended. */
struct vb_outcome {
	enum vb_resp_status resp_status;
	uint8_t rnr_timer, responder_mtu;
	bool needs_ring;
};

static inline struct vb_outcome vb_outcome_of(const struct vb_record *record)
{
	return (struct vb_outcome){ record->resp_status, record->rnr_timer, record->responder_mtu,
				    false };
}

/* direct.c, under the QP's lock. */

/* For struct vb_qp_ops. */

bool vb_shm_try_send(struct vb_qp *qp);

/*
 * Runs requests until none is left, or one cannot be done now. If the device's lock is held too,
 * `stuck` then says why.
 */
bool vb_shm_run_queue(struct vb_shm_connection *connection, bool locked, struct vb_outcome *stuck);

/* Ends the request at the head if its outcome is final. False if it must be tried again. */
bool vb_shm_conclude(struct vb_shm_connection *connection, const struct vb_request *request,
		     struct vb_outcome outcome);

/* by_ring.c, under the device's lock too. */
void vb_shm_fill_ring(struct vb_shm_connection *connection);

/* False if the request was refused for now, and must be tried again. */
bool vb_shm_take_answer(struct vb_shm_connection *connection, const struct vb_record *record);
