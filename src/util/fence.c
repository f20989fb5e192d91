#include "util/fence.h"

#include "util/clock.h"

#include <linux/membarrier.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <unistd.h>

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

bool vb_fence_is_possible(void)
{
	long commands = membarrier(MEMBARRIER_CMD_QUERY);

	return commands > 0 && (commands & MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

bool vb_fence_accept(enum vb_fence_scope scope)
{
	/* With threads, registering would take many milliseconds. */
	return __libc_single_threaded &&
	       membarrier(scope == VB_FENCE_HOST ? MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED
						 : MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0;
}

void vb_fence_others(enum vb_fence_scope scope)
{
	/* A sandbox that came later may refuse it. No store stays in a buffer for a millisecond. */
	if (membarrier(scope == VB_FENCE_HOST ? MEMBARRIER_CMD_GLOBAL_EXPEDITED
					      : MEMBARRIER_CMD_PRIVATE_EXPEDITED) < 0)
		vb_sleep(VB_MS);
}
