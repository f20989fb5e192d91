/*
 * Scatter to CQE: a SEND that an initiator leaves in the queue memory, for the thread that polls
 * its completion to copy to the receive buffer. That needs no access to the program's memory. A
 * few bytes fit in the completion itself; more go to the QP's payload ring.
 */
#pragma once

#include "core/hca.h"

/* The most for any buffer, and for one that no one-sided request can reach in the meantime. */
#define VB_SCATTER_BYTES 256
#define VB_SCATTER_BYTES_IF_PRIVATE 8192

/*
 * Under the QP's responder lock, for a whole SEND that has been located at one span. Returns where
 * to put it before vb_responder_finish, or NULL if it must go to the span itself.
 */
void *vb_scatter_reserve(const struct vb_queue_mem *queue_mem, struct vb_qp_shared *qp,
			 const struct vb_span *span);

/* The rest are the owner's. Under the CQ's lock: the completion is being polled. */
void vb_scatter_take(struct vb_hca *hca, const struct vb_cqe *cqe);

/* Under the CQ's lock: its region is going, so the message lands now. */
void vb_scatter_early(struct vb_hca *hca, struct vb_cqe *cqe);

/* Once no responder is in the QP and its completions are gone: empties its ring. */
void vb_scatter_reset(struct vb_queue_mem *queue_mem, struct vb_qp_shared *qp);
