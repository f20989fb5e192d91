/*
 * What the program does to its address space, as the hooks on libc report it. Keys must not reach
 * what comes next, and moved pages must behave as the anonymous memory that they were.
 *
 * Any thread may call these, from inside an allocator too. They keep errno, and cost a load or two
 * away from registered memory. No lock is held during the program's own call: a registration cache
 * may be listening to it.
 */
#pragma once

#include "memory/maps.h"

/* Tells the keys that existed before a call from those that another thread has made since. */
uint32_t vb_change_serial(void);

/* Around a call that unmaps a range, or maps over it. The second follows if the first says so. */
bool vb_change_will_unmap(struct vb_range range);
void vb_change_did_unmap(struct vb_range range, bool succeeded);

/* A range turns out to have been unmapped, or to be a new mapping. */
void vb_change_found_gone(struct vb_range range, uint32_t serial);

/*
 * A raw system call may have replaced an extent in this range, whose old pages a new key would then
 * reach. This one needs the lock of extents.h.
 */
void vb_change_find_unseen(struct vb_range range, uint32_t serial);

/* Around a call that may resize or move a range, likewise. `gone` is what it has left behind. */
bool vb_change_will_remap(struct vb_range range);
void vb_change_did_remap(struct vb_range gone, uint32_t serial);

/* Around madvise, always. The first returns the advice to give instead. */
int vb_change_will_advise(struct vb_range range, int advice);
void vb_change_did_advise(void);

/* Whether a move may have left a mapping in pieces, or as a private mapping of a file. */
bool vb_change_may_have_traces(void);
