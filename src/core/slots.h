/* Hands out the slots of a table. A freed slot rests, so that a stale name rarely finds another. */
#pragma once

#include "util/base.h"

struct vb_slots {
	uint32_t capacity, used;
	uint32_t resting, oldest, newest;
	uint32_t *next; /* links the resting slots, oldest first */
};

/* Slots below `first` are never handed out. */
int vb_slots_init(struct vb_slots *slots, uint32_t first, uint32_t capacity);
void vb_slots_fini(struct vb_slots *slots);

/* Returns a slot, or -ENOMEM. */
int vb_slots_take(struct vb_slots *slots);
void vb_slots_return(struct vb_slots *slots, uint32_t slot);
