/* Allocation within a queue memory, by its owner alone. */
#pragma once

#include "core/queue_mem.h"

struct vb_arena {
	struct vb_queue_mem *queue_mem;
	uint64_t used;
	vb_offset free[40]; /* by log2 of the size */
};

/* Returns zeroed memory on a cache line, or NULL. Large blocks cost only what is touched. */
void *vb_arena_alloc(struct vb_arena *arena, uint64_t size);

/* `block` may be NULL. */
void vb_arena_free(struct vb_arena *arena, void *block, uint64_t size);
