/*
 * Where Verbena's own socket and file calls end up: the linker sends each function of
 * VB_LIBC_CALLS here (see CMakeLists.txt), and they go on to libc. So another preloaded library
 * never sees them. librspreload would turn our UDP socket into an RDMA connection on ourselves.
 */
#include "preload/next.h"

/* Each of them takes at most six words and returns one, so one signature serves them all. They
 * are weak, because descriptors.c has more to do for some. */
typedef long libc_call(long, ...);

#define VB_CALL(name)                                                                              \
	__attribute__((weak)) long __wrap_##name(long a, long b, long c, long d, long e, long f);  \
	long __wrap_##name(long a, long b, long c, long d, long e, long f)                         \
	{                                                                                          \
		return ((libc_call *)VB_LOOK_UP(vb_libc_lookup, #name))(a, b, c, d, e, f);         \
	}

VB_LIBC_CALLS
