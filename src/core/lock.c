#include "core/lock.h"

#include "util/spin.h"

#define PATIENCE_US 2000

VB_COLD enum vb_locking vb_lock_wait(struct vb_queue_mem_ref *mem_ref, vb_shared_lock *lock)
{
	uint32_t rounds = 0;

	do {
		uint64_t word = vb_load(lock);
		vb_process_id holder = vb_lock_holder(word);
		bool dead = holder && holder != mem_ref->self &&
			    (holder == UINT32_MAX || !mem_ref->ops->alive(mem_ref, holder));

		if ((!holder || dead) &&
		    atomic_compare_exchange_strong(lock, &word, word - holder + mem_ref->self))
			return dead ? VB_INHERITED : VB_LOCKED;
	} while (vb_backoff(&rounds) < PATIENCE_US);
	return VB_LOCK_BUSY;
}
