/* The owner's side of receive queues and SRQs. */
#pragma once

#include "core/memory.h"
#include "util/spin.h"

struct vb_rq {
	struct vb_spin lock;
	uint32_t tail, head_seen;
	_Atomic uint32_t consumed; /* a recent head, from a completion that was polled */
	uint32_t capacity, max_sge;
	uint32_t mask, stride;
	char *entries;
	struct vb_rq_shared *shared;
};

struct vb_srq {
	struct vb_rq rq;
	struct vb_pd *pd;
	uint32_t users;
	bool haunted; /* as for a CQ */
};

static inline uint32_t vb_max_srqs(const struct vb_queue_mem *queue_mem)
{
	return queue_mem->qp_slots;
}

/* Needs no lock. On failure `*bad` is the first request that was not posted. */
int vb_srq_post(struct vb_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Under the device's lock. `attr` gets the sizes that were granted. */
int vb_srq_init(struct vb_srq *srq, struct vb_pd *pd, struct ibv_srq_attr *attr);
int vb_srq_modify(struct vb_srq *srq, const struct ibv_srq_attr *attr, int mask);
void vb_srq_query(const struct vb_srq *srq, struct ibv_srq_attr *attr);
int vb_srq_fini(struct vb_srq *srq);

/* Within core/. */

/* Prefetches the buffer of the request at `position`, for a poller that will copy to it. */
void vb_rq_warm(const struct vb_rq *rq, uint32_t position);

int vb_rq_init(struct vb_rq *rq, struct vb_pd *pd, uint32_t capacity, uint32_t max_sge);
void vb_rq_fini(struct vb_rq *rq, struct vb_hca *hca);
void vb_rq_discard(struct vb_rq *rq);
void vb_srq_announce_limit(struct vb_srq *srq);
/* Under `rq->lock`. */
int vb_rq_post(struct vb_rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
