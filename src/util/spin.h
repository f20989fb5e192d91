/*
 * A lock for short sections within one process. Releasing it is a plain store.
 *
 * A lock that one thread takes over and over can come to favour it. That thread then takes it
 * with plain stores too, and any other first ends the favour, at the price of membarrier(2).
 */
#pragma once

#include "util/base.h"

enum vb_spin_state {
	VB_SPIN_FREE,
	VB_SPIN_HELD,
	VB_SPIN_FAVOURING,
};

/* Unlocked when zeroed. */
struct vb_spin {
	_Atomic uint8_t state;
	atomic_bool favourite_inside;
	uint16_t turns;		       /* taken the ordinary way by vb_spin_lock_often */
	const void *_Atomic favourite; /* never changes once set */
};

/*
 * One step of waiting for another thread or process: it spins at first, then yields, then
 * sleeps. `*rounds` starts at 0. Returns roughly how many microseconds have been slept.
 */
uint32_t vb_backoff(uint32_t *rounds);

/* Lets locks favour a thread, if the process has only one so far and the kernel can do it. */
void vb_spin_allow_favours(void);

void vb_spin_wait(struct vb_spin *spin, enum vb_spin_state found);
void vb_spin_unlock_and_favour(struct vb_spin *spin);

static inline void vb_spin_lock(struct vb_spin *spin)
{
	uint8_t found = atomic_exchange_explicit(&spin->state, VB_SPIN_HELD, memory_order_acquire);

	if (vb_unlikely(found != VB_SPIN_FREE))
		vb_spin_wait(spin, found);
}

static inline void vb_spin_unlock(struct vb_spin *spin)
{
	vb_store_release(&spin->state, VB_SPIN_FREE);
}

/* For the hot path. Its result goes to vb_spin_unlock_often. */
static inline bool vb_spin_lock_often(struct vb_spin *spin)
{
	if (vb_likely(vb_load(&spin->favourite) == __builtin_thread_pointer())) {
		vb_store(&spin->favourite_inside, true);
		/* The other half of the fence is the membarrier in vb_spin_wait. */
		atomic_signal_fence(memory_order_seq_cst);
		if (vb_likely(vb_load_acquire(&spin->state) == VB_SPIN_FAVOURING))
			return true;
		vb_store_release(&spin->favourite_inside, false);
	}
	vb_spin_lock(spin);
	return false;
}

static inline void vb_spin_unlock_often(struct vb_spin *spin, bool favoured)
{
	if (vb_likely(favoured))
		vb_store_release(&spin->favourite_inside, false);
	else if (vb_likely(++spin->turns % 4096))
		vb_spin_unlock(spin);
	else
		vb_spin_unlock_and_favour(spin);
}

static inline void vb_cpu_relax(void)
{
#if defined(__x86_64__)
	__asm__ volatile("pause" ::: "memory");
#elif defined(__aarch64__)
	__asm__ volatile("yield" ::: "memory");
#endif
}
