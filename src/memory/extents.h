/*
 * Zero copy: which of the program's pages lie in files that peers map, and when that must end.
 *
 * There is one address space, so there is one set of extents, under a lock of its own that is
 * never held across an allocation: `madvise` reaches us from inside allocators. Where a function
 * takes `own_threads`, that is how many threads of the process are ours and held still by the
 * caller; if there are no others besides the caller, pages can become anonymous again.
 */
#pragma once

#include "core/memory.h"

struct vb_ipc;

void vb_extents_open(struct vb_ipc *ipc);
void vb_extents_close(void);

/* Lets peers map a new region's whole pages if that is safe, and records in its key why not. */
void vb_extents_add(struct vb_mr *mr, unsigned own_threads);

/* After vb_mr_revoke: returns once nothing more can land in the region. */
void vb_extents_remove(struct vb_mr *mr, unsigned own_threads);

/* Cuts off a stopped initiator that is inside a QP. */
void vb_extents_evict(struct vb_qp_shared *qp);

/* Whether any page of a range may be in an extent. Cheap, and takes no lock. */
bool vb_extents_may_hold(uint64_t addr, uint64_t length);

/* Makes a range private again, before the program discards, moves or forks it. */
void vb_extents_demote(uint64_t addr, uint64_t length, unsigned own_threads);

/* The program has given a range advice that moving it would lose. */
void vb_extents_avoid(uint64_t addr, uint64_t length);

/* Whether pages have been left as private mappings of a file, which some calls treat differently.
 */
bool vb_extents_left_traces(void);

/* In a forked child, after vb_extents_demote of everything. */
void vb_extents_forked(void);
