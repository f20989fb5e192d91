/* Making, copying and closing carried sockets, and their options. See carried.h. */
#include "preload/next.h"
#include "preload/rsockets/carried.h"
#include "preload/rsockets/epoll.h"
#include "preload/rsockets/transfer.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

#define LAST_ARGUMENT(before)                                                                      \
	({                                                                                         \
		va_list args;                                                                      \
		void *last;                                                                        \
                                                                                                   \
		va_start(args, before);                                                            \
		last = va_arg(args, void *);                                                       \
		va_end(args);                                                                      \
		last;                                                                              \
	})

/* librspreload calls close to count its own references; those calls are not the program's. */
static _Thread_local bool closing;

/*
 * librspreload numbers a socket by opening /dev/null. An idle TCP socket takes that one's place, to
 * answer fstat and to hold the options that rsockets does not know.
 */
static int adopt(int fd, int family, int flags)
{
	struct stat status;
	int idle;

	if (fd < 0)
		return fd;
	if (VB_LIBC(fstat)(fd, &status) == 0 && !S_ISSOCK(status.st_mode)) {
		idle = VB_LIBC(socket)(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		VB_LIBC(dup2)(idle, fd);
		VB_LIBC(close)(idle);
		vb_carried_set(fd, true);
	}
	if (flags & SOCK_CLOEXEC)
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	if (flags & SOCK_NONBLOCK)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

VB_EXPORT int socket(int family, int type, int protocol)
{
	if ((family != AF_INET && family != AF_INET6) || (type & ~SOCKET_FLAGS) != SOCK_STREAM)
		return VB_NEXT(socket)(family, type, protocol);
	return adopt(VB_NEXT(socket)(family, SOCK_STREAM, protocol), family, type & SOCKET_FLAGS);
}

VB_EXPORT int accept4(int fd, __SOCKADDR_ARG name, socklen_t *length, int flags)
{
	int family = AF_INET;

	if (!vb_carried(fd))
		return VB_LIBC(accept4)(fd, name, length, flags);
	VB_LIBC(getsockopt)(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	return adopt(VB_NEXT(accept)(fd, name, length), family, flags);
}

VB_EXPORT int accept(int fd, __SOCKADDR_ARG name, socklen_t *length)
{
	return accept4(fd, name, length, 0);
}

/* The connection manager knows no IPv4 address in IPv6's clothes, which is how Java writes all. */
static int call_unmapped(__typeof__(&bind) call, int fd, __CONST_SOCKADDR_ARG name,
			 socklen_t length)
{
	const struct sockaddr_in6 *six = name.__sockaddr_in6__;
	struct sockaddr_in four = { .sin_family = AF_INET };

	if (!vb_carried(fd) || !six || length < sizeof(*six) || six->sin6_family != AF_INET6 ||
	    !IN6_IS_ADDR_V4MAPPED(&six->sin6_addr))
		return call(fd, name, length);
	four.sin_port = six->sin6_port;
	four.sin_addr.s_addr = six->sin6_addr.s6_addr32[3];
	return call(fd, (__CONST_SOCKADDR_ARG){ .__sockaddr_in__ = &four }, sizeof(four));
}

VB_EXPORT int bind(int fd, __CONST_SOCKADDR_ARG name, socklen_t length)
{
	return call_unmapped(VB_NEXT(bind), fd, name, length);
}

VB_EXPORT int connect(int fd, __CONST_SOCKADDR_ARG name, socklen_t length)
{
	return call_unmapped(VB_NEXT(connect), fd, name, length);
}

VB_EXPORT int close(int fd)
{
	bool carried = vb_carried(fd);
	int result;

	if (closing)
		return VB_NEXT(close)(fd);
	vb_epoll_forget(fd);
	closing = carried;
	result = VB_NEXT(close)(fd);
	closing = false;
	return result;
}

/* librspreload sets itself up in only some of its functions, and the others crash until then. */
__attribute__((constructor)) static void start_librspreload(void)
{
	VB_NEXT(close)(-1);
	errno = 0;
}

/* The kernel would send what is left, and then tell the peer. */
__attribute__((destructor)) static void finish_sockets(void)
{
	vb_carried_shut_down_all();
}

VB_EXPORT int dup2(int from, int to)
{
	bool carried = vb_carried(from), replaces = vb_carried(to);
	int result;

	if (from == to || (!carried && !replaces))
		return VB_LIBC(dup2)(from, to);
	vb_epoll_forget(to);
	closing = true;
	result = VB_NEXT(dup2)(from, to);
	closing = false;
	vb_carried_set(to, result < 0 ? replaces : carried);
	return result;
}

VB_EXPORT int dup3(int from, int to, int flags)
{
	if (from == to || (!vb_carried(from) && !vb_carried(to)))
		return VB_LIBC(dup3)(from, to, flags);
	if (dup2(from, to) < 0)
		return -1;
	VB_LIBC(fcntl)(to, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
	return to;
}

VB_EXPORT int fcntl(int fd, int command, ...)
{
	void *argument = LAST_ARGUMENT(command);
	int result;

	if (vb_carried(fd) && command == F_SETFL)
		return VB_NEXT(fcntl)(fd, command, (long)argument & O_NONBLOCK);
	if (vb_carried(fd) && command == F_GETFL)
		return VB_NEXT(fcntl)(fd, command) | O_RDWR;
	result = VB_LIBC(fcntl)(fd, command, argument);
	if (vb_carried(fd) && result >= 0 && (command == F_DUPFD || command == F_DUPFD_CLOEXEC))
		return dup3(fd, result, command == F_DUPFD ? 0 : O_CLOEXEC);
	return result;
}

VB_EXPORT int fcntl64(int fd, int command, ...) __attribute__((alias("fcntl")));

VB_EXPORT int dup(int fd)
{
	return fcntl(fd, F_DUPFD, 0L);
}

/* rsockets cannot tell how much has arrived, but by showing it. */
static int count_unread(int fd, int *count)
{
	char sample[8192];
	ssize_t size = recv(fd, sample, sizeof(sample), MSG_PEEK | MSG_DONTWAIT);

	*count = (int)VB_MAX(size, 0);
	return 0;
}

VB_EXPORT int ioctl(int fd, unsigned long request, ...)
{
	int *argument = LAST_ARGUMENT(request);

	if (vb_carried(fd) && request == FIONBIO)
		return fcntl(fd, F_SETFL, *argument ? (long)O_NONBLOCK : 0L);
	if (vb_carried(fd) && request == FIONREAD)
		return count_unread(fd, argument);
	return VB_NEXT(ioctl)(fd, request, argument);
}

/* The idle socket takes the others. They only tune TCP, but for the timeouts: see transfer.c. */
VB_EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	int result = VB_NEXT(setsockopt)(fd, level, name, value, length);

	if (result == 0 || errno != ENOTSUP || !vb_carried(fd))
		return result;
	if (level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO))
		vb_transfer_expect_timeouts();
	return VB_LIBC(setsockopt)(fd, level, name, value, length);
}

VB_EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	int result = VB_NEXT(getsockopt)(fd, level, name, value, length);

	if (result == 0 || errno != ENOTSUP || !vb_carried(fd))
		return result;
	return VB_LIBC(getsockopt)(fd, level, name, value, length);
}
