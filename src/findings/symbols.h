/* Names and lines for a place, from elfutils. The caller serialises. */
#pragma once

#include "findings/place.h"

#define VB_STACK_DEPTH (2 * VB_PLACE_DEPTH)

struct vb_stack_frame {
	char *function, *file, *library; /* each NULL if unknown */
	int line;
	uint64_t offset; /* of the call, in the library */
};

/* Innermost first. Inlined functions have frames too. */
struct vb_stack {
	uint32_t depth;
	struct vb_stack_frame frames[VB_STACK_DEPTH];
};

/* Loads libdw, which programs that are not checked do without. 0, or an error that was logged. */
int vb_symbols_init(void);

/* `place` may be NULL, which gives no frames. vb_stack_free follows. */
void vb_stack_describe(struct vb_stack *stack, const struct vb_place *place);
void vb_stack_free(struct vb_stack *stack);
