/* The functions of libc through which librdmacm would reach the kernel. */
#include "device/ucma.h"
#include "preload/next.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#define MISC_MAJOR 10
#define RDMA_CM_MINOR 121

/* Writing to the read end of a pipe fails, so no write that succeeds pays for a check. */
VB_EXPORT ssize_t write(int fd, const void *data, size_t size)
{
	int saved_errno = errno, err;
	ssize_t result = VB_NEXT(write)(fd, data, size);

	if (vb_likely(result >= 0) || errno != EBADF)
		return result;
	err = vb_ucma_inode(fd) ? vb_ucma_write(fd, data, size) : -EBADF;
	errno = err ? -err : saved_errno;
	return err ? -1 : (ssize_t)size;
}

static void disguise(mode_t *mode, dev_t *device)
{
	if (vb_ucma_is_channel(*mode)) {
		*mode = S_IFCHR | 0666;
		*device = makedev(MISC_MAJOR, RDMA_CM_MINOR);
	}
}

VB_EXPORT int fstat(int fd, struct stat *status)
{
	int result = VB_NEXT(fstat)(fd, status);

	if (result == 0)
		disguise(&status->st_mode, &status->st_rdev);
	return result;
}

VB_EXPORT int fstat64(int fd, struct stat64 *status)
{
	int result = VB_NEXT(fstat64)(fd, status);

	if (result == 0)
		disguise(&status->st_mode, &status->st_rdev);
	return result;
}

/* What fstat means in a program built against glibc before 2.33, as conda-forge's are. */
int __fxstat(int version, int fd, struct stat *status);
int __fxstat64(int version, int fd, struct stat64 *status);

VB_EXPORT int __fxstat(int version VB_UNUSED, int fd, struct stat *status)
{
	return fstat(fd, status);
}

VB_EXPORT int __fxstat64(int version VB_UNUSED, int fd, struct stat64 *status)
{
	return fstat64(fd, status);
}

/* librdmacm asks this daemon for routes, and it knows only the kernel's devices. */
static bool is_ibacm(const struct sockaddr_un *name, socklen_t length)
{
	return name && length == sizeof(*name) && name->sun_family == AF_UNIX &&
	       strncmp(name->sun_path, "/run/ibacm.sock", sizeof(name->sun_path)) == 0;
}

VB_EXPORT int connect(int fd, __CONST_SOCKADDR_ARG name, socklen_t length)
{
	if (is_ibacm(name.__sockaddr_un__, length)) {
		errno = ECONNREFUSED;
		return -1;
	}
	return VB_NEXT(connect)(fd, name, length);
}
