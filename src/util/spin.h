/* A lock for short sections within one process. Releasing it is a plain store. */
#pragma once

#include "util/base.h"

/* Unlocked when zeroed. */
struct vb_spin {
	atomic_bool held;
};

/*
 * One step of waiting for another thread or process: it spins at first, then yields, then
 * sleeps. `*rounds` starts at 0. Returns roughly how many microseconds have been slept.
 */
uint32_t vb_backoff(uint32_t *rounds);

void vb_spin_wait(struct vb_spin *spin);

static inline void vb_spin_lock(struct vb_spin *spin)
{
	if (vb_unlikely(atomic_exchange_explicit(&spin->held, true, memory_order_acquire)))
		vb_spin_wait(spin);
}

static inline void vb_spin_unlock(struct vb_spin *spin)
{
	vb_store_release(&spin->held, false);
}

static inline void vb_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}
