#include "util/spin.h"

#include "util/clock.h"

#include <sched.h>

#define SPINS 256
#define YIELDS 16
#define SLEEP_US 100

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

void vb_spin_wait(struct vb_spin *spin)
{
	uint32_t rounds = 0;

	while (vb_load(&spin->held) ||
	       atomic_exchange_explicit(&spin->held, true, memory_order_acquire))
		vb_backoff(&rounds);
}
