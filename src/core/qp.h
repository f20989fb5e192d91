/* Queue pairs, and the seam between them and their transports. */
#pragma once

#include "core/cq.h"
#include "core/receive.h"
#include "core/rq.h"

/*
 * A transport moves a QP's requests (see core/sq.h) and serves those that arrive (see
 * core/responder.h). Its functions run under both the device's lock and the QP's, unless noted.
 * It takes the same two before it touches a QP of its own accord, and then checks vb_qp_state:
 * a responder may put the QP in error at any time.
 */
struct vb_qp_ops {
	/* Optional, and under the QP's lock alone. Returns false if `send` is needed after all. */
	bool (*try_send)(struct vb_qp *qp);
	/* There are new requests. */
	void (*send)(struct vb_qp *qp);
	/*
	 * The state or attributes have changed, by vb_qp_modify or, a little earlier, by an error.
	 * `from` is the state that the transport was last told of. On coming to RTS from RTR or
	 * SQE, the send queue holds nothing that has been started.
	 */
	void (*changed)(struct vb_qp *qp, enum ibv_qp_state from);
	/* The QP is being reset or destroyed: forget it. */
	void (*detach)(struct vb_qp *qp);
};

/* Positions count up for ever: freed <= head <= started <= tail. */
struct vb_sq {
	char *entries;
	uint32_t mask, stride;
	uint32_t head;	  /* the oldest request that has not completed */
	uint32_t started; /* one past the newest that the transport has begun */
	uint32_t tail;
	_Atomic uint32_t freed; /* as on hardware, only polling a completion frees slots */
	uint32_t operations;	/* 1 << enum ibv_wr_opcode, for those that the QP can do */
	uint8_t retries_left, rnr_retries_left;
	bool signal_all;
	bool announce_drain;
	const void *_Atomic batch_owner; /* a thread: see vb_sq_start_batch */

	/* What a transport expects the next request to write to: see vb_sq_warm. */
	const void *_Atomic next_completion, *_Atomic last_written;
	_Atomic uint64_t last_write_addr;
};

struct vb_qp {
	struct vb_spin lock;
	enum ibv_qp_type type;
	uint32_t qpn;
	struct vb_sq sq;
	struct vb_qp_shared *shared;
	struct vb_hca *hca;
	const struct vb_qp_ops *ops; /* from RTR on */
	void *transport_data;
	struct vb_pd *pd;
	struct vb_cq *send_cq, *recv_cq;
	struct vb_srq *srq;
	struct vb_rq rq;
	struct vb_path path;
	struct ibv_qp_attr attr; /* what is in force; for the state see vb_qp_state */
	enum ibv_qp_state told;	 /* the state that the transport knows of */
	bool last_wqe_announced;
};

struct vb_qp_attr {
	enum ibv_qp_type type;
	struct vb_cq *send_cq, *recv_cq;
	struct vb_srq *srq;
	struct ibv_qp_cap cap;
	uint32_t xrcd; /* for IBV_QPT_XRC_RECV */
	bool signal_all;
};

static inline enum ibv_qp_state vb_qp_state(const struct vb_qp *qp)
{
	return (enum ibv_qp_state)vb_load_acquire(&qp->shared->state);
}

/* Whether requests are acknowledged, and errors reported to the requester. */
static inline bool vb_type_is_reliable(unsigned type)
{
	return type != IBV_QPT_UC && type != IBV_QPT_UD;
}

/* These run under the device's lock, and take the QP's. */
int vb_qp_init(struct vb_qp *qp, struct vb_pd *pd, const struct vb_qp_attr *attr);
int vb_qp_modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
void vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr);
/* If a stopped peer is inside the QP, its shared part stays as a zombie until that peer leaves. */
void vb_qp_fini(struct vb_qp *qp);
/* The same for a slot of type VB_QPT_XRC_SRQ. */
void vb_xrc_srq_fini(struct vb_qp *slot);

/*
 * Puts a QP in error for a reason that no request carries, such as a lost connection, and has
 * `event` announced unless it is VB_NO_EVENT. Needs no lock: vb_hca_process_events flushes the
 * queues.
 */
#define VB_NO_EVENT (-1)
static inline void vb_qp_break(struct vb_qp *qp, int event)
{
	vb_qp_shared_break(&qp->hca->mem_ref, qp->shared, event);
}

/* Needs no lock. */
int vb_qp_post_recv(struct vb_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Within core/. */

void vb_qp_reset_attributes(struct vb_qp *qp);
/* Stops all traffic and drops all requests. False if a stopped peer is still inside. */
bool vb_qp_empty(struct vb_qp *qp);
/* Once the QP has stopped receiving: waits for a peer that is inside it without the lock. */
void vb_qp_end_rkey_cache(struct vb_qp *qp);
/* Delivers a completion that was left over, and flushes a QP in error. False if it must wait. */
bool vb_qp_settle_receives(struct vb_qp *qp);
void vb_hca_reap_zombies(struct vb_hca *hca);
