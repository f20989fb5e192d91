#include "util/spin.h"

#include "util/clock.h"
#include "util/fence.h"

#include <sched.h>

#define SPINS 256
#define YIELDS 16
#define SLEEP_US 100

static atomic_bool favours_allowed;

uint32_t vb_backoff(uint32_t *rounds)
{
	uint32_t round = ++*rounds;

	if (round <= SPINS) {
		vb_cpu_relax();
		return 0;
	}
	if (round <= SPINS + YIELDS) {
		sched_yield();
		return 0;
	}
	vb_sleep(SLEEP_US * VB_US);
	return (round - SPINS - YIELDS) * SLEEP_US;
}

void vb_spin_allow_favours(void)
{
	if (vb_fence_accept(VB_FENCE_PROCESS))
		vb_store(&favours_allowed, true);
}

void vb_spin_unlock_and_favour(struct vb_spin *spin)
{
	const void *self = __builtin_thread_pointer();

	if (!vb_load(&spin->favourite) && vb_load(&favours_allowed))
		vb_store(&spin->favourite, self);
	vb_store_release(&spin->state,
			 vb_load(&spin->favourite) == self ? VB_SPIN_FAVOURING : VB_SPIN_FREE);
}

VB_OUT_OF_LINE void vb_spin_wait(struct vb_spin *spin, enum vb_spin_state found)
{
	uint32_t rounds = 0;

	while (found == VB_SPIN_HELD) {
		vb_backoff(&rounds);
		if (vb_load(&spin->state) != VB_SPIN_HELD)
			found = atomic_exchange_explicit(&spin->state, VB_SPIN_HELD,
							 memory_order_acquire);
	}
	if (found == VB_SPIN_FREE || vb_load(&spin->favourite) == __builtin_thread_pointer())
		return;
	vb_fence_others(VB_FENCE_PROCESS);
	while (vb_load_acquire(&spin->favourite_inside))
		vb_backoff(&rounds);
}
