/*
 * A connection's memory of the last remote region that it used, as a NIC caches translations.
 * Further WRITEs and READs of that region need neither the responder's lock nor its checks, for
 * as long as the peer's epoch stands. They take no PSNs, which nobody on one host can see.
 *
 * In place of the lock the initiator marks the QP with a plain store. The owner makes up for the
 * missing fence with membarrier(2) when it withdraws something: see quiesce.c.
 */
#pragma once

#include "ipc/transfer.h"

/* Larger requests would gain nothing. */
#define VB_RKEY_CACHE_BYTES 16384

struct vb_rkey_cache {
	uint32_t operations; /* 1 << enum vb_op; 0 while there is no rkey cache */
	uint32_t rkey;
	uint32_t route_changes; /* `base` lies in one of the route's mappings */
	uint64_t iova, length;
	char *base;
	uint64_t epoch;
	struct vb_qp_shared *target;
};

/* After a request has succeeded, still under the responder's lock. `epoch` is from before it. */
void vb_rkey_cache_learn(struct vb_rkey_cache *rkey_cache, struct vb_peer_route *route,
			 struct vb_qp_shared *target, uint32_t rkey, uint64_t epoch);

/* Does a whole request and returns where in this process it went, or does nothing. */
static inline char *vb_rkey_cache_take(const struct vb_rkey_cache *rkey_cache,
				       const struct vb_peer *peer, const struct vb_request *request,
				       char *here)
{
	struct vb_qp_shared *target = rkey_cache->target;
	const _Atomic uint64_t *epoch = &peer->mem_ref.queue_mem->epoch;
	uint64_t offset = request->addr - rkey_cache->iova;
	char *there = NULL;

	if (request->rkey != rkey_cache->rkey || offset > rkey_cache->length ||
	    request->length > rkey_cache->length - offset || vb_load(epoch) != rkey_cache->epoch ||
	    !vb_peer_alive(peer))
		return NULL;
	vb_store(&target->visitor, peer->mem_ref.self);
	atomic_signal_fence(memory_order_seq_cst);
	if (vb_likely(vb_load(epoch) == rkey_cache->epoch)) {
		there = rkey_cache->base + offset;
		if (request->op == VB_OP_WRITE)
			vb_copy_in_order(there, here, request->length);
		else
			vb_copy_in_order(here, there, request->length);
	}
	/* An owner that found us stopped has left the pages behind, and cleared the mark. */
	atomic_signal_fence(memory_order_seq_cst);
	if (vb_unlikely(!vb_load(&target->visitor)))
		return NULL;
	vb_store_release(&target->visitor, 0);
	return there;
}
