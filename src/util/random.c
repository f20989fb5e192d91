#include "util/random.h"

#include "util/clock.h"

#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t vb_entropy(void)
{
	uint64_t bits = 0;

	if (syscall(SYS_getrandom, &bits, sizeof(bits), GRND_NONBLOCK) == sizeof(bits))
		return bits;
	/* Early boot, or a sandbox that refuses the call. */
	return vb_mix64((uint64_t)vb_now() ^ (uintptr_t)&bits);
}
