/* The file of --check-suppress: lines of KIND:PATTERN, where a pattern names a part of a frame. */
#pragma once

#include "findings/symbols.h"

/* Empty when zeroed. */
struct vb_suppressions {
	struct vb_suppression *first;
	uint32_t kinds; /* 1 << kind, for those that some line names */
};

/* 0, or a negative errno after a message with the line and the cause. */
int vb_suppressions_load(struct vb_suppressions *suppressions, const char *path);
void vb_suppressions_free(struct vb_suppressions *suppressions);

bool vb_suppressions_match(const struct vb_suppressions *suppressions, enum vb_finding_kind kind,
			   const struct vb_stack *stack);
