/*
 * The checker's choices. Each depends on the seed, the place and how often that has been used, and
 * not on the clock. A place gets the harshest treatment at first and less as it goes on, so that a
 * bug shows on every run while a loop of millions of requests stays quick.
 */
#pragma once

#include "util/random.h"
#include "verbs/check/state.h"

#define VB_PROBED_AT_FIRST 256
#define VB_PROBED_ONE_IN 512
#define VB_LONGEST_DELAY (80 * VB_MS)
#define VB_DELAYS 16
/* How often a place is kept waiting inside a verb, for each reason. */
#define VB_PAUSES 4

/* Counts a use of the place, and returns the bits that decide about it. */
static inline uint64_t vb_choice_draw(struct vb_place *place)
{
	return vb_mix64(vb_checker.seed * UINT64_C(0x9e3779b97f4a7c15) + place->salt +
			++place->uses);
}

/* Whether the use that was just drawn for is probed: given all that costs time. */
static inline bool vb_choice_probes(const struct vb_place *place, uint64_t bits)
{
	return place->uses <= VB_PROBED_AT_FIRST || bits % VB_PROBED_ONE_IN == 0;
}

/*
 * How long to keep a program waiting that has sat out `times` such delays at this place: 40 to
 * 80 ms at first, and about 0.1 s in all until VB_DELAYS is reached.
 */
static inline vb_time vb_choice_delay(uint64_t bits, uint64_t times)
{
	uint32_t step = (uint32_t)VB_MIN(times, VB_DELAYS) + 1;
	uint32_t longest = VB_LONGEST_DELAY / (step * step);

	return longest / 2 + (vb_time)((bits >> 32) * (longest / 2) >> 32);
}

/* The same for a wait that is no use of the place. */
static inline vb_time vb_choice_pause(const struct vb_place *place, uint64_t times)
{
	return vb_choice_delay(vb_mix64(vb_checker.seed + place->salt), times);
}
