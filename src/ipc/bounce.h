/*
 * A bounce buffer, through which a target that is polling a CQ copies a small message itself:
 * that is quicker than the initiator's system call. Each device of a process has one.
 *
 * The initiator, which holds the responder lock and has made every check, offers the copy and
 * waits. If nobody takes the offer at once, it withdraws it and goes another way. So a target that
 * has stopped polling, or is stopped, costs one short wait.
 */
#pragma once

#include "core/queue_mem_ref.h"
#include "core/request.h"

#define VB_BOUNCE_BYTES 8192

enum vb_bounce_phase {
	VB_BOUNCE_FREE,
	VB_BOUNCE_CLAIMED,
	VB_BOUNCE_OFFERED,
	VB_BOUNCE_TAKEN,
	VB_BOUNCE_LEFT, /* taken, and the initiator no longer waits */
	VB_BOUNCE_DONE,
	VB_BOUNCE_REFUSED,
};

/* In the target's queue memory. */
struct vb_bounce {
	alignas(VB_CACHE_LINE) _Atomic uint64_t state; /* the initiator's id, then the phase */
	atomic_bool polling; /* set by the target, cleared by initiators */
	bool reading;
	vb_offset qp;
	uint64_t lock; /* the QP's responder lock, as the initiator holds it */
	struct vb_span span;
	uint8_t data[VB_BOUNCE_BYTES];
};

enum vb_bounced {
	VB_BOUNCED,
	VB_BOUNCE_DECLINED, /* nothing was copied */
	VB_BOUNCE_LATE,	    /* the target stalled while it wrote; ask vb_bounce_catch_up */
};

/* For a whole message of a connected QP, whose responder lock is held. */
enum vb_bounced vb_bounce_offer(struct vb_bounce *bounce, struct vb_queue_mem_ref *target,
				struct vb_qp_shared *qp, const struct vb_span *remote,
				const struct vb_spans *local, bool reading);

/* Under that lock, before each attempt at a request, which must not land twice. */
static inline enum vb_bounced vb_bounce_catch_up(struct vb_qp_shared *qp)
{
	uint8_t phase = vb_load_acquire(&qp->late_bounce);

	if (vb_likely(phase == VB_BOUNCE_FREE))
		return VB_BOUNCE_DECLINED;
	if (phase == VB_BOUNCE_LEFT)
		return VB_BOUNCE_LATE;
	vb_store(&qp->late_bounce, VB_BOUNCE_FREE);
	return phase == VB_BOUNCE_DONE ? VB_BOUNCED : VB_BOUNCE_DECLINED;
}

/* The target's side. */

static inline bool vb_bounce_is_offered(const struct vb_bounce *bounce)
{
	return (uint32_t)vb_load(&bounce->state) == VB_BOUNCE_OFFERED;
}

static inline void vb_bounce_invite(struct vb_bounce *bounce)
{
	if (!vb_load(&bounce->polling))
		vb_store(&bounce->polling, true);
}

/* Under the device's lock, so that no key or QP ends during the copy. */
void vb_bounce_serve(struct vb_bounce *bounce, const struct vb_queue_mem *queue_mem);
