/*
 * Access by a key that may be a partner's: another process that has the same protection domain.
 *
 * The ordinary paths look only at the process's own keys, and come here once that has failed.
 * Unless noted, these need the process's own view and the device's lock.
 */
#pragma once

#include "core/access.h"

/* The size of vb_view.scratch, and so the most that a transport may locate at once. */
#define VB_SCRATCH_BYTES 65536

enum vb_errand_kind {
	VB_ERRAND_CHECK,
	VB_ERRAND_READ,	  /* into `data` */
	VB_ERRAND_WRITE,  /* from `data` */
	VB_ERRAND_ATOMIC, /* `data` gets the original word */
	VB_ERRAND_FLUSH,
};

struct vb_errand {
	enum vb_errand_kind kind;
	struct vb_access access;
	struct ibv_sge range;
	struct vb_request request; /* of an atomic or a FLUSH */
};

static inline bool vb_key_is_unknown(enum vb_cause cause)
{
	return cause == VB_CAUSE_KEY || cause == VB_CAUSE_DOMAIN;
}

/* These three work on any view, with no lock. */
static inline bool vb_has_partners(const struct vb_view *view)
{
	return vb_load_acquire(&view->segment->has_partners);
}

static inline bool vb_key_may_be_a_partners(const struct vb_view *view, uint32_t key)
{
	return vb_has_partners(view) && !vb_key_is_live(view->segment, key);
}

enum vb_cause vb_errand_check(const struct vb_view *view, const struct vb_errand *errand,
			      struct vb_span *span);

/* By the process's own keys alone. */
enum vb_cause vb_errand_run_here(struct vb_view *view, const struct vb_errand *errand, void *data);

/* By those, or else by a partner's. */
enum vb_cause vb_errand_run(struct vb_view *view, const struct vb_errand *errand, void *data);

/* The same for `length` bytes at `offset` of a list, whose keys may have different owners. */
enum vb_cause vb_errand_run_list(struct vb_view *view, struct vb_errand errand,
				 const struct ibv_sge *sge, uint32_t count, uint64_t offset,
				 uint32_t length, void *data);

/* Points `spans` at a copy that holds only until the next one is made. Its key is 0. */
static inline void vb_spans_of_copy(struct vb_spans *spans, const void *copy, uint32_t length)
{
	spans->count = 1;
	spans->span[0] = (struct vb_span){ (uintptr_t)copy, length, 0, 0 };
}
