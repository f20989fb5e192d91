/*
 * Running a job while nothing else in the process runs.
 *
 * The job runs in a helper: a process that shares our memory and descriptors, has a stack of its
 * own, and is invisible to `wait` and SIGCHLD. It stops every thread, the caller too, with ptrace.
 * A stopped thread may hold any lock, malloc's or a sanitizer's, so a job makes only bare system
 * calls (proc.h). The caller's stack may be among the pages that it moves.
 *
 * One at a time, under the lock of extents.h.
 */
#pragma once

#include "core/map_status.h"
#include "util/clock.h"

struct vb_stop {
	/* Optional. In the helper, while the threads still run. */
	void (*before)(struct vb_stop *stop);
	void (*during)(struct vb_stop *stop);
	/* How long threads may be held for one that waits for a disk or a vfork child. */
	vb_time patience;
	bool despite_pins;
	bool descriptors_seen; /* they have just been searched for pins; vb_stop_run sets it */
	/* Where ptrace is refused, it is enough that the caller and so many others are all there
	 * is. */
	unsigned threads_held;

	vb_time began, pause; /* set by vb_stop_run */
	bool traced; /* likewise; if not, threads that are only held may touch their locks */
};

/* VB_MAP_MAPPED if `during` has run. Else VB_MAP_BUSY, VB_MAP_PINNED, VB_MAP_THREADS or _REFUSED.
 */
enum vb_map_status vb_stop_run(struct vb_stop *stop);

/* For a job with several parts: whether another still fits into a short pause. */
bool vb_stop_has_time(const struct vb_stop *stop);

/* The program has called prctl(PR_SET_PTRACER), which has no way to be read back. No lock. */
void vb_stop_note_ptracer(unsigned long ptracer);
