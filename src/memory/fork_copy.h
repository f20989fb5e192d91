/*
 * A child's copy of moved pages that could not leave for the fork. The child inherits none of them,
 * but a copy elsewhere, which it puts in their place.
 *
 * That is too late for what the child touches before any handler runs: the heap, and the forking
 * thread's stack. For those pages the parent itself uses a private copy during the fork, and merges
 * what it wrote back into the file. Under the lock of extents.h.
 */
#pragma once

#include "memory/extents.h"

/* Whether an extent may have such pages. */
bool vb_fork_copy_is_too_late_for(const struct vb_extent *extent);

/* Copies what is leaving. False if the child will lack something. */
bool vb_fork_copy_make(void);
void vb_fork_copy_end_in_parent(void);
void vb_fork_copy_end_in_child(void);
