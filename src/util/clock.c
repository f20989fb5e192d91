#include "util/clock.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

vb_time vb_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * VB_SECOND + now.tv_nsec;
}

void vb_sleep(vb_time duration)
{
	struct timespec span = { duration / VB_SECOND, duration % VB_SECOND };

	syscall(SYS_nanosleep, &span, NULL);
}
