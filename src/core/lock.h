/* Locks between processes. They outlive a holder that dies, and give up on one that is stopped. */
#pragma once

#include "core/queue_mem_ref.h"

enum vb_locking {
	VB_LOCKED,
	VB_INHERITED, /* locked, from a dead holder: what it guards may be half changed */
	VB_LOCK_BUSY,
};

enum vb_locking vb_lock_wait(struct vb_queue_mem_ref *mem_ref, vb_shared_lock *lock);

static inline vb_process_id vb_lock_holder(uint64_t word)
{
	return (vb_process_id)word;
}

/* Taking it is a full fence, which the owner of a key relies on when it waits for responders. */
static inline enum vb_locking vb_lock(struct vb_queue_mem_ref *mem_ref, vb_shared_lock *lock)
{
	uint64_t word = vb_load(lock);

	if (vb_likely(!vb_lock_holder(word) &&
		      atomic_compare_exchange_strong(lock, &word, word | mem_ref->self)))
		return VB_LOCKED;
	return vb_lock_wait(mem_ref, lock);
}

static inline void vb_unlock(vb_shared_lock *lock)
{
	vb_store_release(lock, (vb_load(lock) | UINT32_MAX) + 1);
}

/* Lets go of an inherited lock without the repair, which passes to the next taker. */
static inline void vb_unlock_unrepaired(vb_shared_lock *lock)
{
	/* Slot 255 is never given to a process, so this holder is always dead. */
	vb_store_release(lock, vb_load(lock) | UINT32_MAX);
}

/* The lock that every atomic on this word takes, in whichever process it is mapped. */
static inline vb_shared_lock *vb_atomic_lock_for(const struct vb_queue_mem_ref *mem_ref,
						 uint64_t addr)
{
	return &mem_ref->atomic_locks[(addr >> 3) % VB_ATOMIC_LOCKS].lock;
}
