/*
 * Places: the stacks from which a program calls us. Equal stacks are one place, which lasts as long
 * as the process. Nothing here allocates, so it may run inside an allocator. The caller serialises.
 */
#pragma once

#include "findings/kinds.h"

#define VB_PLACE_DEPTH 16

struct vb_place {
	/* For whoever chooses by place. Unlike the addresses, `salt` is the same in every run. */
	uint64_t salt, uses;
	uint32_t expiries, overtakings, reorderings, pauses;
	bool rewrites; /* it posts the very same WRITE again before the first is done */
	bool awaited;  /* a request from here has been seen to complete */

	struct vb_finding_tally *tallies[VB_FINDING_KINDS];
	uint32_t judged, suppressed; /* 1 << kind */

	struct vb_place *next;
	uint32_t depth;
	uintptr_t returns[VB_PLACE_DEPTH]; /* innermost first, without this library's */
};

/* 0, or -ENOMEM. */
int vb_places_init(void);

/* The caller's place. After the first time, this costs a load for each frame. */
struct vb_place *vb_place_here(void);

/* In a forked child: forgets what was found at each place. */
void vb_places_forget_findings(void);
