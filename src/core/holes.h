/*
 * A key names pages, not addresses. Where the program has unmapped registered memory, the key has a
 * hole and grants nothing, whatever is mapped there next. The rest of it goes on working, since
 * registration caches merge the regions of unrelated buffers.
 *
 * Holes are made and removed under the lock of memory/extents.h. Anyone may look at them.
 */
#pragma once

#include "core/queue_mem.h"

/* Among a key's rights: it has holes. If the table lists none of its region's, it is all hole. */
#define VB_ACCESS_HOLED (UINT32_C(1) << 30)

static inline uint32_t vb_key_access(const struct vb_key *entry)
{
	return __atomic_load_n(&entry->access, __ATOMIC_RELAXED);
}

bool vb_holes_meet(const struct vb_queue_mem *queue_mem, const struct vb_key *entry, uint64_t addr,
		   uint64_t length);

bool vb_holes_cover(const struct vb_queue_mem *queue_mem, const struct vb_key *entry,
		    uint64_t start, uint64_t end);

/* For a region, and for each window that is bound to it, unless holes cover that already. */
void vb_holes_add(struct vb_queue_mem *queue_mem, struct vb_key *entry, uint64_t start,
		  uint64_t end);

void vb_holes_remove(struct vb_queue_mem *queue_mem, uint32_t key);
