/* A program that opens libibverbs by name, as NCCL does, gets this library instead. */
#include "preload/next.h"

#include <string.h>

#define LIBRARY "libibverbs.so"

static bool is_libibverbs(const char *path)
{
	const char *slash = strrchr(path, '/');

	return strncmp(slash ? slash + 1 : path, LIBRARY, strlen(LIBRARY)) == 0;
}

/* Out of line: a local whose address is taken would rule out the tail call. */
VB_COLD static const char *own_path(const char *otherwise)
{
	static const char anchor;
	Dl_info info;

	return dladdr(&anchor, &info) ? info.dli_fname : otherwise;
}

/* It must be a tail call: glibc finds the caller's RUNPATH and $ORIGIN by the return address. */
VB_EXPORT void *dlopen(const char *path, int flags)
{
	return VB_NEXT(dlopen)(path && is_libibverbs(path) ? own_path(path) : path, flags);
}
