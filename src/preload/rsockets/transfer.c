#include "preload/rsockets/transfer.h"

#include "preload/next.h"
#include "preload/rsockets/carried.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define SENDFILE_PIECE 131072

static atomic_bool timeouts_in_use;

void vb_transfer_expect_timeouts(void)
{
	vb_store(&timeouts_in_use, true);
}

/* A timeout bounds the wait until a call can begin. Returns false, with errno, if it has run out.
 */
static bool may_begin(int fd, short event, int flags)
{
	struct timeval limit = { 0 };
	int ready;

	if (!vb_load(&timeouts_in_use) || !vb_carried(fd) || (flags & MSG_DONTWAIT) ||
	    (fcntl(fd, F_GETFL) & O_NONBLOCK))
		return true;
	getsockopt(fd, SOL_SOCKET, event == POLLIN ? SO_RCVTIMEO : SO_SNDTIMEO, &limit,
		   &(socklen_t){ sizeof(limit) });
	if (!limit.tv_sec && !limit.tv_usec)
		return true;
	ready = ppoll(&(struct pollfd){ fd, event, 0 }, 1,
		      &(struct timespec){ limit.tv_sec, limit.tv_usec * 1000 }, NULL);
	if (!ready)
		errno = EAGAIN;
	return ready > 0;
}

#define TIMED_HOOK(name, event, flags, parameters, ...)                                            \
	VB_EXPORT ssize_t name parameters                                                          \
	{                                                                                          \
		return may_begin(fd, event, flags) ? VB_NEXT(name)(__VA_ARGS__) : -1;              \
	}

TIMED_HOOK(read, POLLIN, 0, (int fd, void *data, size_t size), fd, data, size)
TIMED_HOOK(readv, POLLIN, 0, (int fd, const struct iovec *pieces, int count), fd, pieces, count)
TIMED_HOOK(recv, POLLIN, flags, (int fd, void *data, size_t size, int flags), fd, data, size, flags)
TIMED_HOOK(recvfrom, POLLIN, flags,
	   (int fd, void *data, size_t size, int flags, __SOCKADDR_ARG from, socklen_t *length), fd,
	   data, size, flags, from, length)
TIMED_HOOK(write, POLLOUT, 0, (int fd, const void *data, size_t size), fd, data, size)
TIMED_HOOK(writev, POLLOUT, 0, (int fd, const struct iovec *pieces, int count), fd, pieces, count)
TIMED_HOOK(send, POLLOUT, flags, (int fd, const void *data, size_t size, int flags), fd, data, size,
	   flags)
TIMED_HOOK(sendmsg, POLLOUT, flags, (int fd, const struct msghdr *message, int flags), fd, message,
	   flags)

/* What _FORTIFY_SOURCE makes of read, recv and recvfrom. libc's own report an overflow. */
ssize_t __read_chk(int fd, void *data, size_t size, size_t room);
ssize_t __recv_chk(int fd, void *data, size_t size, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *data, size_t size, size_t room, int flags, __SOCKADDR_ARG name,
		       socklen_t *length);

VB_EXPORT ssize_t __read_chk(int fd, void *data, size_t size, size_t room)
{
	if (size > room || !vb_carried(fd))
		return VB_NEXT(__read_chk)(fd, data, size, room);
	return read(fd, data, size);
}

VB_EXPORT ssize_t __recv_chk(int fd, void *data, size_t size, size_t room, int flags)
{
	if (size > room || !vb_carried(fd))
		return VB_NEXT(__recv_chk)(fd, data, size, room, flags);
	return recv(fd, data, size, flags);
}

VB_EXPORT ssize_t __recvfrom_chk(int fd, void *data, size_t size, size_t room, int flags,
				 __SOCKADDR_ARG name, socklen_t *length)
{
	if (size > room || !vb_carried(fd))
		return VB_NEXT(__recvfrom_chk)(fd, data, size, room, flags, name, length);
	return recvfrom(fd, data, size, flags, name, length);
}

/* rrecvmsg takes its flags from the message, and fills only the first piece. */
VB_EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	size_t first = 0;

	if (!vb_carried(fd))
		return VB_LIBC(recvmsg)(fd, message, flags);
	message->msg_namelen = 0;
	message->msg_controllen = 0;
	message->msg_flags = 0;
	while (first < message->msg_iovlen && !message->msg_iov[first].iov_len)
		first++;
	if (first == message->msg_iovlen)
		return 0;
	return recv(fd, message->msg_iov[first].iov_base, message->msg_iov[first].iov_len, flags);
}

/* Returns how much was sent, which is 0 only at the file's end, or -1. */
static ssize_t send_piece(int to, int from, off_t position, size_t size, void *buffer)
{
	ssize_t got = pread(from, buffer, VB_MIN(size, SENDFILE_PIECE), position);

	return got > 0 ? write(to, buffer, (size_t)got) : got;
}

VB_EXPORT ssize_t sendfile(int to, int from, off_t *offset, size_t size)
{
	ssize_t total = 0, sent = 0;
	off_t start;
	void *buffer;

	if (!vb_carried(to))
		return VB_LIBC(sendfile)(to, from, offset, size);
	start = offset ? *offset : lseek(from, 0, SEEK_CUR);
	buffer = start < 0 ? NULL : malloc(SENDFILE_PIECE);
	if (!buffer)
		return -1;
	while ((size_t)total < size &&
	       (sent = send_piece(to, from, start + total, size - (size_t)total, buffer)) > 0)
		total += sent;
	free(buffer);
	if (offset)
		*offset += total;
	else
		lseek(from, total, SEEK_CUR);
	return total ? total : sent;
}

VB_EXPORT ssize_t sendfile64(int to, int from, off64_t *offset, size_t size)
	__attribute__((alias("sendfile")));
