/*
 * Making the extents that are leaving ordinary memory again. Those that cannot go now, since the
 * kernel may have pinned them or the threads do not stop, stay: they work as memory all the same,
 * and the worker tries again. Under the lock of extents.h.
 */
#pragma once

#include "memory/extents.h"

/* For a thread that waits for a disk: what leaving allows if it can be put off, and if not. */
#define VB_SHORT_PATIENCE (3 * VB_MS)
#define VB_LONG_PATIENCE (500 * VB_MS)

/* VB_MAP_MAPPED if all have left, or else why not. `threads_held` is as in struct vb_stop. */
enum vb_map_status vb_leave_all(vb_time patience, unsigned threads_held);

/* The last resort where no thread can be stopped. It leaves traces, and heeds pins. */
void vb_leave_by_demotion(struct vb_extent *extent);

bool vb_leave_is_pending(void);
