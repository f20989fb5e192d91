/*
 * Blocks that the program has freed under a live key. They are kept from the allocator for a while
 * and filled with poison, so that a use through the key shows. Under the checker's lock.
 */
#pragma once

#include "verbs/check/regions.h"

void vb_quarantine_reset(void);

/* Takes the block if it can. Returns the block that is to be freed now, or NULL. */
void *vb_quarantine_exchange(const struct vb_region_hole *freed);

/* Where these bytes were freed, or NULL. */
struct vb_place *vb_quarantine_find(uint64_t addr, uint64_t length);

/* Reports the blocks in that range that have been written to. */
void vb_quarantine_verify(uint64_t start, uint64_t end);
