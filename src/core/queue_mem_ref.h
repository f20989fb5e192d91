/* A queue memory as one process sees it: its own, or a peer's. */
#pragma once

#include "core/cause.h"
#include "core/queue_mem.h"

#define VB_ATOMIC_LOCKS 64

struct vb_atomic_lock {
	alignas(VB_CACHE_LINE) vb_shared_lock lock;
};

struct vb_mem_op;
struct vb_xrc_forward;
struct vb_queue_mem_ref;

/* Each may be called with any lock of core/ held. */
struct vb_queue_mem_ref_ops {
	bool (*alive)(struct vb_queue_mem_ref *mem_ref, vb_process_id process);
	/* Makes the owner call vb_hca_process_events soon, with none of its QPs locked. */
	void (*wake_owner)(struct vb_queue_mem_ref *mem_ref);
	/* Adds one event to the owner's completion channel of this name. */
	void (*signal_channel)(struct vb_queue_mem_ref *mem_ref, uint32_t channel);
	/* For completion timestamps. */
	vb_time (*now)(struct vb_queue_mem_ref *mem_ref);
	/* The rest are optional. Only in its own process, and under the device's lock. */
	void (*xrc_forward)(struct vb_queue_mem_ref *mem_ref, struct vb_xrc_forward *xrc_forward);
	/* To the PD peer that has the key; VB_CAUSE_KEY if none has. See core/mem_op.h. */
	enum vb_cause (*send_mem_op)(struct vb_queue_mem_ref *mem_ref,
				     const struct vb_mem_op *mem_op, void *data);
};

struct vb_queue_mem_ref {
	struct vb_queue_mem *queue_mem;
	vb_process_id self; /* who is looking */
	const struct vb_queue_mem_ref_ops *ops;
	struct vb_atomic_lock *atomic_locks; /* VB_ATOMIC_LOCKS, common to the whole device */
	void *context;			     /* for `ops` */
	void *scratch; /* for a copy of a PD peer's memory; comes with `send_mem_op` */
};

/* Asks the queue memory's owner to look at a QP: it has events, or work that others cannot do. */
void vb_queue_mem_ref_call_owner(struct vb_queue_mem_ref *mem_ref, const struct vb_qp_shared *qp);
