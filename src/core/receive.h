/*
 * A receive request's way from its queue to its completion, in any process.
 *
 * All but vb_responder_lock and vb_cq_notify need the QP's responder lock. A process may die
 * between any two instructions here: whoever inherits a lock finishes or undoes the step, so
 * every request completes exactly once.
 */
#pragma once

#include "core/lock.h"
#include "core/request.h"

VB_COLD bool vb_responder_repair(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp);

/* Takes the responder lock. False if a stopped process is in the way. */
static inline bool vb_responder_lock(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp)
{
	enum vb_locking locking = vb_lock(mem_ref, &qp->lock);

	return vb_likely(locking == VB_LOCKED) ||
	       (locking == VB_INHERITED && vb_responder_repair(mem_ref, qp));
}

/*
 * Makes `qp->held` a request of `source`'s queue, unless it is one already. `source` is the QP
 * itself or an XRC SRQ. Returns VB_OK, VB_RNR or VB_BUSY.
 */
enum vb_resp_status vb_receive_take(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
				    const struct vb_qp_shared *source);

/* `qp->held.cqe` is final: delivers it, or leaves that to the owner if the CQ is locked. */
void vb_receive_complete(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp);

/* Completes the held request with an error. */
void vb_receive_fail(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
		     enum ibv_wc_status status);

/* Delivers a completion that was left over, and flushes a QP in error. False if it must wait. */
bool vb_receive_settle(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp);

/* Takes a CQ's producer lock, repairing it if need be. */
bool vb_cq_lock_producers(struct vb_queue_mem_ref *mem_ref, struct vb_cq_shared *cq);

/* Fires a completion event if the CQ is armed for the completion that was just added. */
void vb_cq_notify(struct vb_queue_mem_ref *mem_ref, struct vb_cq_shared *cq, bool solicited);

/* Puts a QP in error from any process. `event` may be negative, for none. */
void vb_qp_shared_break(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp, int event);

/* Records an asynchronous event for the owner to announce. */
void vb_qp_shared_raise(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
			enum ibv_event_type event);

static inline vb_time *vb_cq_stamp(const struct vb_queue_mem *queue_mem,
				   const struct vb_cq_shared *cq, uint32_t position)
{
	return (vb_time *)vb_queue_mem_at(queue_mem, cq->stamps) + (position & cq->mask);
}

/* Copies all of a completion but `ready`. */
static inline void vb_cqe_copy(struct vb_cqe *to, const struct vb_cqe *from)
{
	const size_t start = offsetof(struct vb_cqe, qpn);

	memcpy((char *)to + start, (const char *)from + start, sizeof(*to) - start);
}

/* After a completion: where the queue's next buffer probably is. It is good for a prefetch only. */
uint64_t vb_receive_guess_next(const struct vb_queue_mem *queue_mem, const struct vb_qp_shared *qp);
