/* A segment as one process sees it: its own, or a peer's. */
#pragma once

#include "core/cause.h"
#include "core/queue_mem.h"

#define VB_ATOMIC_LOCKS 64

struct vb_atomic_lock {
	alignas(VB_CACHE_LINE) vb_shared_lock lock;
};

struct vb_errand;
struct vb_relay;
struct vb_view;

/* Each may be called with any lock of core/ held. */
struct vb_view_ops {
	bool (*alive)(struct vb_view *view, vb_process_id process);
	/* Makes the owner call vb_hca_attend soon, with none of its QPs locked. */
	void (*wake_owner)(struct vb_view *view);
	/* Adds one event to the owner's completion channel of this name. */
	void (*signal_channel)(struct vb_view *view, uint32_t channel);
	/* For completion timestamps. */
	vb_time (*now)(struct vb_view *view);
	/* The rest are optional. Only on the process's own view, and under the device's lock. */
	void (*relay)(struct vb_view *view, struct vb_relay *relay);
	/* To the partner that has the key; VB_CAUSE_KEY if none has. See core/mem_op.h. */
	enum vb_cause (*send_errand)(struct vb_view *view, const struct vb_errand *errand,
				     void *data);
};

struct vb_view {
	struct vb_segment *segment;
	vb_process_id self; /* who is looking */
	const struct vb_view_ops *ops;
	struct vb_atomic_lock *atomic_locks; /* VB_ATOMIC_LOCKS, common to the whole device */
	void *context;			     /* for `ops` */
	void *scratch; /* for a copy of a partner's memory; comes with `send_errand` */
};

/* Asks the segment's owner to look at a QP: it has events, or work that others cannot do. */
void vb_view_call_owner(struct vb_view *view, const struct vb_qp_shared *qp);
