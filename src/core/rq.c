#include "core/rq.h"

#include "core/qp.h"
#include "util/log.h"

#include <errno.h>

#define PREFETCH_AHEAD 4

static uint64_t ring_bytes(const struct vb_rq *rq)
{
	return (rq->mask + UINT64_C(1)) * rq->stride;
}

int vb_rq_init(struct vb_rq *rq, struct vb_pd *pd, uint32_t capacity, uint32_t max_sge)
{
	struct vb_hca *hca = pd->hca;
	uint32_t size = (uint32_t)vb_pow2_ceil(capacity);

	if (capacity > VB_MAX_WR || max_sge > VB_MAX_SGE)
		return vb_refuse(EINVAL,
				 "a receive queue takes %d requests of %d SGEs, not %u of %u",
				 VB_MAX_WR, VB_MAX_SGE, capacity, max_sge);
	*rq = (struct vb_rq){
		.capacity = capacity ? size : 0,
		.max_sge = VB_MAX(max_sge, 1),
		/* Twice the size keeps a full queue's two ends in different cache lines. */
		.mask = 2 * VB_MAX(size, 2 * PREFETCH_AHEAD) - 1,
	};
	rq->stride = (uint32_t)(sizeof(struct vb_recv) + rq->max_sge * sizeof(struct ibv_sge));
	rq->entries = vb_arena_alloc(&hca->arena, ring_bytes(rq));
	rq->shared = vb_arena_alloc(&hca->arena, sizeof(*rq->shared));
	if (!rq->entries || !rq->shared) {
		vb_rq_fini(rq, hca);
		return vb_refuse(ENOMEM, "no room for a receive queue of %u requests", capacity);
	}
	rq->shared->mask = rq->mask;
	rq->shared->stride = rq->stride;
	rq->shared->entries = vb_queue_mem_offset(hca->mem_ref.queue_mem, rq->entries);
	rq->shared->pd = pd->id;
	return 0;
}

void vb_rq_fini(struct vb_rq *rq, struct vb_hca *hca)
{
	vb_arena_free(&hca->arena, rq->entries, ring_bytes(rq));
	vb_arena_free(&hca->arena, rq->shared, sizeof(*rq->shared));
	rq->entries = NULL;
	rq->shared = NULL;
}

/* The caller holds the responder lock of the queue's QP. */
void vb_rq_discard(struct vb_rq *rq)
{
	vb_spin_lock(&rq->lock);
	vb_store(&rq->shared->head, rq->tail);
	vb_spin_unlock(&rq->lock);
}

static struct vb_recv *entry_at(const struct vb_rq *rq, uint32_t position)
{
	return (void *)(rq->entries + (size_t)(position & rq->mask) * rq->stride);
}

/* Another thread may be posting to that entry, but a wrong address does a prefetch no harm. */
__attribute__((no_sanitize("thread"))) void vb_rq_warm(const struct vb_rq *rq, uint32_t position)
{
	vb_prefetch_write(vb_pointer(entry_at(rq, position)->sge[0].addr));
}

/* Reading the true head would take its cache line from the sender, so that comes last. */
static bool has_room(struct vb_rq *rq)
{
	uint32_t consumed = vb_load_acquire(&rq->consumed);

	if (consumed - rq->head_seen <= rq->tail - rq->head_seen)
		rq->head_seen = consumed;
	/* Pairs with a responder's release: it has read the entry that we will reuse. */
	if (rq->tail - rq->head_seen >= rq->capacity)
		rq->head_seen = vb_load_acquire(&rq->shared->head);
	/* Left alone, it would seem recent again once the positions have wrapped. */
	if (consumed != rq->head_seen)
		vb_store(&rq->consumed, rq->head_seen);
	return rq->tail - rq->head_seen < rq->capacity;
}

static int post_one(struct vb_rq *rq, const struct ibv_recv_wr *wr)
{
	struct vb_recv *recv = entry_at(rq, rq->tail);

	if (vb_unlikely((uint32_t)wr->num_sge > rq->max_sge))
		return -EINVAL;
	if (vb_unlikely(!has_room(rq)))
		return -ENOMEM;
	vb_prefetch_write(entry_at(rq, rq->tail + PREFETCH_AHEAD));
	recv->wr_id = wr->wr_id;
	recv->sge_count = (uint32_t)wr->num_sge;
	for (int i = 0; i < wr->num_sge; i++)
		recv->sge[i] = wr->sg_list[i];
	/* Pairs with a responder's acquire: publishes the request. */
	vb_store_release(&recv->ready, ++rq->tail);
	return 0;
}

int vb_rq_post(struct vb_rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		int err = post_one(rq, wr);

		if (vb_unlikely(err)) {
			*bad = wr;
			return err;
		}
	}
	return 0;
}

int vb_srq_post(struct vb_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int err;

	vb_spin_lock(&srq->rq.lock);
	err = vb_rq_post(&srq->rq, wr, bad);
	vb_spin_unlock(&srq->rq.lock);
	return err;
}

int vb_srq_init(struct vb_srq *srq, struct vb_pd *pd, struct ibv_srq_attr *attr)
{
	int err;

	*srq = (struct vb_srq){ .pd = pd };
	if (!attr->max_wr)
		return vb_refuse(EINVAL, "an SRQ needs room for at least one request");
	if (pd->hca->srq_count == vb_max_srqs(pd->hca->mem_ref.queue_mem))
		return vb_refuse(ENOMEM, "all %u SRQs are in use", pd->hca->srq_count);
	err = vb_rq_init(&srq->rq, pd, attr->max_wr, attr->max_sge);
	if (err)
		return err;
	srq->rq.shared->is_srq = true;
	attr->max_wr = srq->rq.capacity;
	attr->max_sge = srq->rq.max_sge;
	pd->users++;
	pd->hca->srq_count++;
	return 0;
}

int vb_srq_modify(struct vb_srq *srq, const struct ibv_srq_attr *attr, int mask)
{
	if (mask & ~IBV_SRQ_LIMIT)
		return vb_refuse(EINVAL, "only the limit of an SRQ can be changed");
	if (!mask)
		return 0;
	if (attr->srq_limit > srq->rq.capacity)
		return vb_refuse(EINVAL, "a limit of %u exceeds the SRQ's %u requests",
				 attr->srq_limit, srq->rq.capacity);
	atomic_store(&srq->rq.shared->limit, attr->srq_limit);
	return 0;
}

void vb_srq_query(const struct vb_srq *srq, struct ibv_srq_attr *attr)
{
	attr->max_wr = srq->rq.capacity;
	attr->max_sge = srq->rq.max_sge;
	attr->srq_limit = vb_load(&srq->rq.shared->limit);
}

void vb_srq_announce_limit(struct vb_srq *srq)
{
	struct vb_event event = { .type = IBV_EVENT_SRQ_LIMIT_REACHED, .srq = srq };

	if (srq && atomic_exchange(&srq->rq.shared->limit_reached, false))
		vb_hca_announce(srq->pd->hca, event);
}

int vb_srq_fini(struct vb_srq *srq)
{
	if (srq->users)
		return vb_refuse(EBUSY, "an SRQ is still used by %u QPs", srq->users);
	if (!srq->haunted)
		vb_rq_fini(&srq->rq, srq->pd->hca);
	srq->pd->users--;
	srq->pd->hca->srq_count--;
	return 0;
}
