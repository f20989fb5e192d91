/* The calls that move data which librspreload misses or gets wrong. See carried.h. */
#include "preload/next.h"
#include "preload/rsockets/carried.h"

#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#define SENDFILE_PIECE 131072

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
