/*
 * A preload library that makes this kernel look like a lesser one. VB_LESSER names what it lacks:
 *
 *   buffers   socket buffers stay at the usual 212,992 bytes (the limit is not per namespace)
 *   options   UDP_SEGMENT and UDP_GRO are unknown
 *   offload   the interface refuses a batch, as one without checksum offload does
 */
#include "util/base.h"

#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

static bool lacks(const char *feature)
{
	const char *list = getenv("VB_LESSER");

	return list && strstr(list, feature);
}

VB_EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	static const int usual = 212992 / 2; /* the kernel doubles it */
	__typeof__(setsockopt) *next = dlsym(RTLD_NEXT, "setsockopt");

	if (level == SOL_UDP && (name == UDP_SEGMENT || name == UDP_GRO) && lacks("options")) {
		errno = ENOPROTOOPT;
		return -1;
	}
	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) && lacks("buffers") &&
	    *(const int *)value > usual)
		value = &usual;
	return next(fd, level, name, value, length);
}

VB_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	static __typeof__(sendmsg) *next;
	const struct cmsghdr *first = CMSG_FIRSTHDR(message);

	if (first && first->cmsg_level == SOL_UDP && (lacks("offload") || lacks("options"))) {
		errno = lacks("offload") ? EIO : EPERM;
		return -1;
	}
	if (!next)
		next = dlsym(RTLD_NEXT, "sendmsg");
	return next(fd, message, flags);
}

/* Verbena asks for libc by name, to get past libraries such as this one. It is given this one. */
VB_EXPORT void *dlmopen(Lmid_t space VB_UNUSED, const char *path VB_UNUSED, int flags)
{
	Dl_info info;

	return dladdr(lacks, &info) ? dlopen(info.dli_fname, flags) : NULL;
}
