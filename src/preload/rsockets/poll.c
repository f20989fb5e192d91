#include "preload/rsockets/poll.h"

#include "preload/next.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>
#include <sys/time.h>

int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		const sigset_t *mask, size_t room);

struct poll_call {
	struct pollfd *fds;
	nfds_t count;
};

enum {
	READ_SET,
	WRITE_SET,
	EXCEPT_SET,
	SET_COUNT
};

struct select_call {
	int limit;
	fd_set *sets[SET_COUNT];
};

static pthread_key_t list_key;

static void make_list_key(void)
{
	pthread_key_create(&list_key, free);
}

struct pollfd *vb_poll_list(nfds_t count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct pollfd *list;

	pthread_once(&once, make_list_key);
	list = reallocarray(pthread_getspecific(list_key), count + VB_WAITER_FDS, sizeof(*list));
	if (list)
		pthread_setspecific(list_key, list);
	return list;
}

int vb_poll_masked(vb_waiter_round *round, void *context, int timeout, const sigset_t *mask)
{
	sigset_t old;
	int ready;

	if (mask)
		pthread_sigmask(SIG_SETMASK, mask, &old);
	ready = vb_waiter_run(round, context, timeout);
	if (mask)
		pthread_sigmask(SIG_SETMASK, &old, NULL);
	return ready;
}

int vb_poll_milliseconds(const struct timespec *time)
{
	if (!time)
		return -1;
	if (time->tv_sec >= INT_MAX / 1000 - 1)
		return INT_MAX;
	return (int)(time->tv_sec * 1000 + (time->tv_nsec + 999999) / 1000000);
}

static bool polls_carried(const struct pollfd *fds, nfds_t count)
{
	for (nfds_t i = 0; i < count; i++)
		if (vb_carried(fds[i].fd))
			return true;
	return false;
}

/* Negative descriptors are left out, since librspreload would use them as an index. */
static int poll_round(struct vb_waiter *waiter, void *context)
{
	const struct poll_call *call = context;
	struct pollfd *list = vb_poll_list(call->count);
	nfds_t count = 0;
	int ready;

	if (!list)
		return -1;
	for (nfds_t i = 0; i < call->count; i++)
		if (call->fds[i].fd >= 0)
			list[count++] = call->fds[i];
	/* The last carried socket was closed meanwhile, and may not be quite gone. */
	ready = polls_carried(list, count) ? vb_waiter_poll(waiter, list, count)
					   : VB_LIBC(poll)(list, count, 0);
	for (nfds_t i = 0; i < call->count; i++)
		call->fds[i].revents = (short)(call->fds[i].fd >= 0 ? list++->revents : 0);
	return ready;
}

VB_EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (!polls_carried(fds, count))
		return VB_LIBC(poll)(fds, count, timeout);
	return vb_waiter_run(poll_round, &(struct poll_call){ fds, count }, timeout);
}

VB_EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		    const sigset_t *mask)
{
	if (!polls_carried(fds, count))
		return VB_LIBC(ppoll)(fds, count, timeout, mask);
	return vb_poll_masked(poll_round, &(struct poll_call){ fds, count },
			      vb_poll_milliseconds(timeout), mask);
}

VB_EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room)
{
	if (count > room / sizeof(*fds))
		return VB_LIBC(__poll_chk)(fds, count, timeout, room);
	return poll(fds, count, timeout);
}

VB_EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
			  const sigset_t *mask, size_t room)
{
	if (count > room / sizeof(*fds))
		return VB_LIBC(__ppoll_chk)(fds, count, timeout, mask, room);
	return ppoll(fds, count, timeout, mask);
}

static const short asked_by_set[SET_COUNT] = { POLLIN, POLLOUT, POLLPRI };
static const short shown_in_set[SET_COUNT] = { POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR,
					       POLLPRI };

static short events_asked(const struct select_call *call, int fd)
{
	int events = 0;

	for (int set = 0; set < SET_COUNT; set++)
		if (call->sets[set] && FD_ISSET(fd, call->sets[set]))
			events |= asked_by_set[set];
	return (short)events;
}

static bool selects_carried(const struct select_call *call)
{
	for (int fd = 0; fd < VB_MIN(call->limit, VB_CARRIED_MAX); fd++)
		if (vb_carried(fd) && events_asked(call, fd))
			return true;
	return false;
}

/* A socket that has hung up counts as writable, as a TCP socket would. */
static bool shows(const struct pollfd *entry, int set)
{
	return (entry->events & asked_by_set[set]) &&
	       (entry->revents & (shown_in_set[set] | (set == WRITE_SET ? POLLHUP : 0)));
}

static int fill_sets(const struct select_call *call, const struct pollfd *list, nfds_t count)
{
	int ready = 0;

	for (nfds_t i = 0; i < count; i++) {
		if (list[i].revents & POLLNVAL) {
			errno = EBADF;
			return -1;
		}
		for (int set = 0; set < SET_COUNT; set++)
			if (shows(&list[i], set))
				ready++;
			else if (call->sets[set])
				FD_CLR(list[i].fd, call->sets[set]);
	}
	return ready;
}

static int select_by_poll(const struct select_call *call, const struct timespec *timeout,
			  const sigset_t *mask)
{
	struct pollfd *list = calloc((size_t)call->limit, sizeof(*list));
	nfds_t count = 0;
	int ready;

	if (!list)
		return -1;
	for (int fd = 0; fd < call->limit; fd++)
		if (events_asked(call, fd))
			list[count++] = (struct pollfd){ fd, events_asked(call, fd), 0 };
	ready = ppoll(list, count, timeout, mask);
	if (ready >= 0)
		ready = fill_sets(call, list, count);
	free(list);
	return ready;
}

VB_EXPORT int select(int limit, fd_set *reads, fd_set *writes, fd_set *excepts,
		     struct timeval *timeout)
{
	struct select_call call = { limit, { reads, writes, excepts } };
	struct timespec time;
	int ready;

	if (!selects_carried(&call))
		return VB_LIBC(select)(limit, reads, writes, excepts, timeout);
	if (!timeout)
		return select_by_poll(&call, NULL, NULL);
	TIMEVAL_TO_TIMESPEC(timeout, &time);
	ready = select_by_poll(&call, &time, NULL);
	if (!ready)
		*timeout = (struct timeval){ 0 };
	return ready;
}

VB_EXPORT int pselect(int limit, fd_set *reads, fd_set *writes, fd_set *excepts,
		      const struct timespec *timeout, const sigset_t *mask)
{
	struct select_call call = { limit, { reads, writes, excepts } };

	if (!selects_carried(&call))
		return VB_LIBC(pselect)(limit, reads, writes, excepts, timeout, mask);
	return select_by_poll(&call, timeout, mask);
}
