/* This process's address space, as the kernel describes it. A job of stop.h may use all of it. */
#pragma once

#include "util/base.h"

/* The name of the file that pages are moved onto. */
#define VB_PAGES_NAME "verbena-pages"

struct vb_range {
	uint64_t start, end;
};

static inline struct vb_range vb_range_common(struct vb_range a, struct vb_range b)
{
	return (struct vb_range){ VB_MAX(a.start, b.start), VB_MIN(a.end, b.end) };
}

/* 0 also where vb_range_common found nothing. */
static inline uint64_t vb_range_length(struct vb_range range)
{
	return range.end > range.start ? range.end - range.start : 0;
}

static inline bool vb_ranges_meet(struct vb_range a, struct vb_range b)
{
	return vb_range_length(vb_range_common(a, b)) != 0;
}

#define VB_EVERYWHERE ((struct vb_range){ 0, UINT64_MAX })

/* What the program has said about a mapping, and a new mapping in its place would not know. */
enum vb_advice {
	VB_ADVICE_DONTDUMP = 1 << 0,
	VB_ADVICE_DONTFORK = 1 << 1,
	VB_ADVICE_HUGEPAGE = 1 << 2,
	VB_ADVICE_NOHUGEPAGE = 1 << 3,
	VB_ADVICE_SEQUENTIAL = 1 << 4,
	VB_ADVICE_RANDOM = 1 << 5,
	VB_ADVICE_MERGEABLE = 1 << 6,
	VB_ADVICE_LOCKED = 1 << 7,
	VB_ADVICE_LOCKED_ON_FAULT = 1 << 8,
	VB_ADVICE_NORESERVE = 1 << 9,
	VB_ADVICE_IMMOVABLE = 1 << 10, /* something that a shared mapping cannot have */
};

struct vb_vma {
	struct vb_range range;
	uint64_t offset, device, inode;
	const char *name; /* for as long as the visit lasts */
	int protection;	  /* PROT_* */
	uint32_t advice;  /* enum vb_advice, if the walk is VB_WALK_WITH_ADVICE */
	bool shared;
	bool anonymous; /* or as good as: a private mapping of an emptied file of ours */
};

/* Anonymous memory, or pages that have been moved. */
bool vb_vma_is_or_was_anonymous(const struct vb_vma *vma);

enum vb_walk {
	VB_WALK_ALL,
	VB_WALK_SHARED,
	VB_WALK_WITH_ADVICE, /* costs time for every page in use below the range's end */
};

/*
 * Calls `visit` for each mapping that meets the range, in order, while it returns true. The
 * visitor may change the mapping that it is given. Returns 0 or a negative errno.
 */
int vb_maps_walk(struct vb_range range, enum vb_walk kind,
		 bool (*visit)(const struct vb_vma *, void *), void *context);

/* The PROT_* rights that every page of a range has; -EFAULT if it has a hole. */
int vb_maps_protection(struct vb_range range);

/* Whether the whole range is private, anonymous, readable and writable, and not executable. */
bool vb_maps_are_plain(struct vb_range range);

enum vb_touched {
	VB_TOUCHED_SURELY, /* pages that this process alone has */
	VB_TOUCHED_ALL,	   /* others too, unless they are zero; it reads them, so needs a stop */
};

/* Calls `visit` for each run of private pages that are in use, up to its first negative errno. */
int vb_touched_pages(struct vb_range range, enum vb_touched which,
		     int (*visit)(struct vb_range run, void *), void *context);
