/*
 * Keeps the library's descriptors off 0, 1 and 2, which a program may close at any time. The
 * linker sends each call that the library itself makes to one of these functions through its
 * wrapper here instead of the one in libc.c. The program's own calls do not come this way.
 */
#include "preload/next.h"
#include "util/std_fds.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define WRAP_IF(type, name, condition, parameters, arguments)                                      \
	type __wrap_##name parameters;                                                             \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		if (condition)                                                                     \
			vb_std_fds_reserve();                                                      \
		return ((type(*) parameters)VB_LOOK_UP(vb_libc_lookup, #name))arguments;           \
	}
#define WRAP(type, name, parameters, arguments) WRAP_IF(type, name, true, parameters, arguments)

static bool makes_descriptor(long call, long third)
{
	switch (call) {
	case SYS_openat:
		/* Nothing can be written to these, and the stand-ins are among them. */
		return !(third & O_PATH);
	case SYS_recvmsg:
		return third & MSG_CMSG_CLOEXEC;
	case SYS_accept4:
	case SYS_dup:
	case SYS_eventfd2:
	case SYS_memfd_create:
	case SYS_pidfd_getfd:
	case SYS_pidfd_open:
	case SYS_pipe2:
	case SYS_socket:
	case SYS_socketpair:
	case SYS_userfaultfd:
		return true;
	default:
		return false;
	}
}

/* On Linux a variadic function takes integers and pointers just as any other does. */
WRAP(int, open, (const char *path, int flags, int mode), (path, flags, mode))
WRAP(int, __open_2, (const char *path, int flags), (path, flags))
WRAP(int, openat, (int at, const char *path, int flags, int mode), (at, path, flags, mode))
WRAP(int, memfd_create, (const char *name, unsigned flags), (name, flags))
WRAP(int, eventfd, (unsigned count, int flags), (count, flags))
WRAP(int, timerfd_create, (int clock, int flags), (clock, flags))
WRAP(int, epoll_create1, (int flags), (flags))
WRAP(int, inotify_init1, (int flags), (flags))
WRAP(int, pipe2, (int *ends, int flags), (ends, flags))
WRAP(int, dup, (int fd), (fd))
WRAP(int, socket, (int family, int type, int protocol), (family, type, protocol))
WRAP(int, socketpair, (int family, int type, int protocol, int *ends),
     (family, type, protocol, ends))
WRAP(int, accept4, (int fd, void *peer, void *length, int flags), (fd, peer, length, flags))
WRAP_IF(ssize_t, recvmsg, flags &MSG_CMSG_CLOEXEC, (int fd, struct msghdr *message, int flags),
	(fd, message, flags))
WRAP_IF(int, fcntl, command == F_DUPFD || command == F_DUPFD_CLOEXEC,
	(int fd, int command, long argument), (fd, command, argument))

long __real_syscall(long call, ...);
long __wrap_syscall(long call, long a, long b, long c, long d, long e, long f);

/* It looks nothing up, since an allocator may get here from within dlsym. */
long __wrap_syscall(long call, long a, long b, long c, long d, long e, long f)
{
	if (makes_descriptor(call, c))
		vb_std_fds_reserve();
	return __real_syscall(call, a, b, c, d, e, f);
}
