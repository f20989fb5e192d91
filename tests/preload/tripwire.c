/* A library to preload beside Verbena's. It ends the process if Verbena calls it. */
#include "util/base.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef long any_call(long, ...);

static any_call *check(const char *name, const void *caller)
{
	Dl_info info;

	if (dladdr(caller, &info) && strstr(basename(info.dli_fname), "verbena")) {
		fprintf(stderr, "tripwire: %s called %s\n", info.dli_fname, name);
		abort();
	}
	return (any_call *)dlsym(RTLD_NEXT, name);
}

#define TRIP(name)                                                                                 \
	VB_EXPORT long trip_##name(long a, long b, long c, long d, long e, long f) __asm__(#name); \
	long trip_##name(long a, long b, long c, long d, long e, long f)                           \
	{                                                                                          \
		return check(#name, __builtin_return_address(0))(a, b, c, d, e, f);                \
	}

TRIP(socket)
TRIP(bind)
TRIP(connect)
TRIP(setsockopt)
TRIP(sendmsg)
TRIP(recvmsg)
TRIP(read)
TRIP(write)
TRIP(poll)
TRIP(epoll_wait)
TRIP(fcntl)
TRIP(close)
