/*
 * Over NETLINK_RDMA the kernel would tell of its own devices. No kernel socket listens to the
 * family that takes its place, so a request is refused, and no send that succeeds pays for a check.
 */
#include "device/nldev.h"
#include "preload/next.h"

#include <linux/netlink.h>
#include <sys/socket.h>

VB_EXPORT int socket(int family, int type, int protocol)
{
	int fd;

	if (family != AF_NETLINK || protocol != NETLINK_RDMA)
		return VB_NEXT(socket)(family, type, protocol);
	fd = vb_nldev_open(type);
	if (fd >= 0)
		return fd;
	errno = -fd;
	return -1;
}

static VB_COLD ssize_t refused(int fd, const void *data, size_t size)
{
	int err = vb_nldev_is_socket(fd) ? vb_nldev_send(fd, data, size) : -ECONNREFUSED;

	errno = -err;
	return err ? -1 : (ssize_t)size;
}

static bool is_refusal(ssize_t result)
{
	return vb_unlikely(result < 0) && errno == ECONNREFUSED;
}

VB_EXPORT ssize_t send(int fd, const void *data, size_t size, int flags)
{
	ssize_t result = VB_NEXT(send)(fd, data, size, flags);

	return is_refusal(result) ? refused(fd, data, size) : result;
}

VB_EXPORT ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG to,
			 socklen_t length)
{
	ssize_t result = VB_NEXT(sendto)(fd, data, size, flags, to, length);

	return is_refusal(result) ? refused(fd, data, size) : result;
}

/* libnl and libmnl send a request in one piece. */
VB_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = VB_NEXT(sendmsg)(fd, message, flags);

	if (is_refusal(result) && message->msg_iovlen == 1)
		return refused(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);
	return result;
}
