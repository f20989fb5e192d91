/* Moving ranges of the program's memory into extents. Under the lock of extents.h. */
#pragma once

#include "memory/extents.h"

/* The most that one extent holds, so that moving it in or out is a short pause. */
#define VB_MOVE_BYTES (UINT64_C(1) << 20)

struct vb_move {
	struct vb_range range; /* within one private, anonymous mapping */
	uint32_t advice;       /* enum vb_advice */
	uint8_t company;       /* enum vb_extent_company */
	bool in_pool;	       /* as in struct vb_extent */
	uint8_t status;	       /* enum vb_map_status; only VB_MAP_COLD ones are tried */
};

/* Whether other threads than the caller can be stopped. It is found out once, by trying. */
bool vb_move_can_stop_threads(void);

/* What rules out a move of so many bytes without a look at them, or else VB_MAP_COLD. */
enum vb_map_status vb_move_obstacle(uint64_t bytes, bool in_pool);

/*
 * Moves and publishes, in as many short stops as it takes. `generation` is from before the ranges
 * were looked at; `threads_held` is as in struct vb_stop.
 */
void vb_move_all(struct vb_move *moves, size_t count, uint32_t generation, unsigned threads_held);
