/*
 * Access by a key that may be a PD peer's: another process that has the same protection domain.
 *
 * The ordinary paths look only at the process's own keys, and come here once that has failed.
 * Unless noted, these need the process's own queue memory and the device's lock.
 */
#pragma once

#include "core/access.h"

/* The size of vb_queue_mem_ref.scratch, and so the most that a transport may locate at once. */
#define VB_SCRATCH_BYTES 65536

enum vb_mem_op_kind {
	VB_MEM_OP_CHECK,
	VB_MEM_OP_READ,	  /* into `data` */
	VB_MEM_OP_WRITE,  /* from `data` */
	VB_MEM_OP_ATOMIC, /* `data` gets the original word */
	VB_MEM_OP_FLUSH,
};

struct vb_mem_op {
	enum vb_mem_op_kind kind;
	struct vb_access access;
	struct ibv_sge range;
	struct vb_request request; /* of an atomic or a FLUSH */
};

static inline bool vb_key_is_unknown(enum vb_cause cause)
{
	return cause == VB_CAUSE_KEY || cause == VB_CAUSE_DOMAIN;
}

/* These three work on any process's queue memory, with no lock. */
static inline bool vb_has_pd_peers(const struct vb_queue_mem_ref *mem_ref)
{
	return vb_load_acquire(&mem_ref->queue_mem->has_pd_peers);
}

static inline bool vb_key_may_be_of_pd_peer(const struct vb_queue_mem_ref *mem_ref, uint32_t key)
{
	return vb_has_pd_peers(mem_ref) && !vb_key_is_live(mem_ref->queue_mem, key);
}

enum vb_cause vb_mem_op_check(const struct vb_queue_mem_ref *mem_ref,
			      const struct vb_mem_op *mem_op, struct vb_span *span);

/* By the process's own keys alone. */
enum vb_cause vb_mem_op_run_here(struct vb_queue_mem_ref *mem_ref, const struct vb_mem_op *mem_op,
				 void *data);

/* By those, or else by a PD peer's. */
enum vb_cause vb_mem_op_run(struct vb_queue_mem_ref *mem_ref, const struct vb_mem_op *mem_op,
			    void *data);

/* The same for `length` bytes at `offset` of a list, whose keys may have different owners. */
enum vb_cause vb_mem_op_run_list(struct vb_queue_mem_ref *mem_ref, struct vb_mem_op mem_op,
				 const struct ibv_sge *sge, uint32_t count, uint64_t offset,
				 uint32_t length, void *data);

/* Points `spans` at a copy that holds only until the next one is made. Its key is 0. */
static inline void vb_spans_of_copy(struct vb_spans *spans, const void *copy, uint32_t length)
{
	spans->count = 1;
	spans->span[0] = (struct vb_span){ (uintptr_t)copy, length, 0 };
}
