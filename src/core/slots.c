#include "core/slots.h"

#include <errno.h>
#include <stdlib.h>

/* How many slots rest before the first is used again. More would only touch more memory. */
#define REST 256

int vb_slots_init(struct vb_slots *slots, uint32_t first, uint32_t capacity)
{
	*slots = (struct vb_slots){
		.capacity = capacity,
		.used = first,
		.next = malloc(capacity * sizeof(*slots->next)),
	};
	return slots->next ? 0 : -ENOMEM;
}

void vb_slots_fini(struct vb_slots *slots)
{
	free(slots->next);
	slots->next = NULL;
}

int vb_slots_take(struct vb_slots *slots)
{
	uint32_t slot = slots->oldest;

	if (slots->resting < REST && slots->used < slots->capacity)
		return (int)slots->used++;
	if (!slots->resting)
		return -ENOMEM;
	if (--slots->resting)
		slots->oldest = slots->next[slot];
	return (int)slot;
}

void vb_slots_return(struct vb_slots *slots, uint32_t slot)
{
	if (slots->resting++)
		slots->next[slots->newest] = slot;
	else
		slots->oldest = slot;
	slots->newest = slot;
}
