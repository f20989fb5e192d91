/*
 * A connection's memory of the last remote region that it used, as a NIC caches translations.
 * Further WRITEs and READs of that region need neither the responder's lock nor its checks, for
 * as long as the peer's epoch stands. They take no PSNs, which nobody on one host can see.
 *
 * In place of the lock the initiator marks the QP with a plain store. The owner makes up for the
 * missing fence with membarrier(2) when it withdraws something: see quiesce.c.
 */
#pragma once

#include "transport/shm/transfer.h"

/* Larger requests would gain nothing. */
#define VB_SHORTCUT_BYTES 16384

struct vb_shortcut {
	uint32_t operations; /* 1 << enum vb_op; 0 while there is no shortcut */
	uint32_t rkey;
	uint32_t route_changes; /* `base` lies in one of the route's mappings */
	uint64_t iova, length;
	char *base;
	uint64_t epoch;
	struct vb_qp_shared *target;
};

/* After a request has succeeded, still under the responder's lock. `epoch` is from before it. */
void vb_shortcut_learn(struct vb_shortcut *shortcut, struct vb_shm_route *route,
		       struct vb_qp_shared *target, uint32_t rkey, uint64_t epoch);

/* Does a whole request and returns where in this process it went, or does nothing. */
static inline char *vb_shortcut_take(const struct vb_shortcut *shortcut,
				     const struct vb_shm_peer *peer,
				     const struct vb_request *request, char *here)
{
	struct vb_qp_shared *target = shortcut->target;
	const _Atomic uint64_t *epoch = &peer->view.segment->epoch;
	uint64_t offset = request->addr - shortcut->iova;
	char *there = NULL;

	if (request->rkey != shortcut->rkey || offset > shortcut->length ||
	    request->length > shortcut->length - offset || vb_load(epoch) != shortcut->epoch ||
	    !vb_shm_peer_alive(peer))
		return NULL;
	vb_store(&target->visitor, peer->view.self);
	atomic_signal_fence(memory_order_seq_cst);
	if (vb_likely(vb_load(epoch) == shortcut->epoch)) {
		there = shortcut->base + offset;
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
