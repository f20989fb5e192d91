/* This process's address space, as the kernel describes it. Nothing here allocates memory. */
#pragma once

#include "util/base.h"

/* The name of the files that pages are moved onto. */
#define VB_PAGES_NAME "verbena-pages"

struct vb_vma {
	uint64_t start, end;
	uint64_t offset, device, inode;
	int protection; /* PROT_* */
	bool shared;
	bool anonymous; /* or as good as: a private mapping of one of our emptied files */
	bool stack;
};

/*
 * Calls `visit` for each mapping that overlaps [start, end), in order, while it returns true.
 * The visitor may change the mapping that it is given. Returns 0 or a negative errno.
 */
int vb_maps_walk(uint64_t start, uint64_t end, bool (*visit)(const struct vb_vma *, void *),
		 void *context);

/* What holds for every page of a range. */
struct vb_survey {
	bool mapped, readable, writable;
	bool plain; /* private, anonymous, readable and writable, not executable */
	bool stack; /* this one: for any page */
};

int vb_maps_survey(uint64_t start, uint64_t end, struct vb_survey *survey);

struct vb_process_status {
	uint64_t threads;
	bool pinned; /* the kernel counts pinned or locked pages */
	bool may_pin_freely;
};

int vb_read_process_status(struct vb_process_status *status);
bool vb_has_pinned_pages(const struct vb_process_status *status);

/*
 * Calls `visit` for each run of pages in [start, end) that are in memory or swapped out. It stops
 * at the first negative errno, which it returns.
 */
int vb_touched_pages(uint64_t start, uint64_t end, int (*visit)(uint64_t, uint64_t, void *),
		     void *context);

/* False if the thread is stopped, asleep or gone: not in the middle of a copy. */
bool vb_thread_is_running(int thread);
