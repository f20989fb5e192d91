/*
 * A child must get a copy of moved pages, as they are at the moment of the fork. So they leave
 * before it, and in the parent they move back in after it. For those that cannot, see fork_copy.h.
 */
#pragma once

/* The handlers for pthread_atfork. Each takes the locks that it needs. */
void vb_fork_prepare(void);
void vb_fork_end_in_parent(void);
void vb_fork_end_in_child(void);
