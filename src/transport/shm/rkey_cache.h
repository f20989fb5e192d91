/*
 * A connection's memory of the last two regions that it copied between, as a NIC caches
 * translations. Further WRITEs and READs of those need neither the responder's lock nor the checks
 * of their keys, for as long as both processes' epochs stand. They take no PSNs, which nobody on
 * one host can see.
 *
 * In place of the lock the initiator marks the QP with a plain store. The owner makes up for the
 * missing fence with membarrier(2) when it withdraws something: see memory/quiesce.c.
 */
#pragma once

#include "ipc/transfer.h"

/* Larger requests would gain nothing. */
#define VB_RKEY_CACHE_BYTES 16384

/* The part of a region that lies at `base` in this process. Zeroed, it holds nothing. */
struct vb_translation {
	uint32_t key;
	uint64_t iova, length;
	char *base;
	const _Atomic uint64_t *epoch;
	uint64_t learnt_in;
};

struct vb_rkey_cache {
	uint32_t operations; /* 1 << enum vb_op; 0 while it is empty */
	vb_process_id self;
	struct vb_translation local, remote;
	struct vb_qp_shared *target;
	const pthread_mutex_t *life; /* the peer's, which the route keeps mapped */
};

/* After a request has succeeded, still under the responder's lock. `epoch` is from before it. */
void vb_rkey_cache_learn(struct vb_rkey_cache *rkey_cache, struct vb_peer_route *route,
			 struct vb_qp_shared *target, uint32_t rkey, uint64_t epoch);

/* Then the key of that request's local data. */
void vb_rkey_cache_learn_lkey(struct vb_rkey_cache *rkey_cache, const struct vb_queue_mem *own,
			      uint32_t lkey);

static inline bool vb_translate(const struct vb_translation *translation, uint32_t key,
				uint64_t addr, uint32_t length, char **place)
{
	uint64_t offset = addr - translation->iova;

	if (vb_unlikely(key != translation->key || offset >= translation->length ||
			offset + length > translation->length ||
			vb_load(translation->epoch) != translation->learnt_in))
		return false;
	*place = translation->base + offset;
	return true;
}

/* Copies between two places that it has translated. False if the request must be done again. */
static inline bool vb_rkey_cache_copy(const struct vb_rkey_cache *rkey_cache, char *to,
				      const char *from, uint32_t length)
{
	struct vb_qp_shared *target = rkey_cache->target;
	bool valid;

	vb_store(&target->visitor, rkey_cache->self);
	atomic_signal_fence(memory_order_seq_cst);
	valid = vb_load(rkey_cache->remote.epoch) == rkey_cache->remote.learnt_in &&
		!vb_life_has_ended(rkey_cache->life);
	if (vb_likely(valid))
		vb_copy_in_order(to, from, length);
	/* An owner that found us stopped has left the pages behind, and cleared the mark. */
	atomic_signal_fence(memory_order_seq_cst);
	if (vb_unlikely(!vb_load(&target->visitor)))
		return false;
	vb_store_release(&target->visitor, 0);
	return valid;
}
