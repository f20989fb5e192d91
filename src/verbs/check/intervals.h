/* A set of address ranges that may overlap: a treap. It allocates nothing and takes no lock. */
#pragma once

#include "util/base.h"

struct vb_interval {
	uint64_t start, end; /* the caller's to set; `end` is one past the last byte */
	uint64_t furthest;   /* the largest `end` in this subtree */
	uint64_t priority;
	struct vb_interval *child[2];
};

/* Empty when zeroed. */
struct vb_intervals {
	struct vb_interval *root;
};

void vb_intervals_add(struct vb_intervals *set, struct vb_interval *interval);
void vb_intervals_remove(struct vb_intervals *set, struct vb_interval *interval);

/* The first that overlaps the range and comes after `after`, which may be NULL. */
struct vb_interval *vb_intervals_next(const struct vb_intervals *set, uint64_t start, uint64_t end,
				      const struct vb_interval *after);

#define vb_intervals_for_each(interval, set, start, end)                                           \
	for (struct vb_interval *interval = NULL;                                                  \
	     (interval = vb_intervals_next(set, start, end, interval));)

static inline bool vb_ranges_overlap(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
	return a_length && b_length && (a - b < b_length || b - a < a_length);
}
