#include "preload/rsockets/epoll.h"

#include "preload/next.h"
#include "preload/rsockets/poll.h"

#include <stdlib.h>
#include <sys/epoll.h>

struct epoll_member {
	int set, fd;
	struct epoll_event event;
	atomic_bool spent; /* EPOLLONESHOT has fired */
};

struct epoll_call {
	int set;
	struct epoll_event *events;
	int room;
};

static struct epoll_member *members;
static size_t member_count;
/* Descriptors that have been a set with a carried member, since they were opened. */
static atomic_bool has_members[VB_CARRIED_MAX];

static struct epoll_member *find(int set, int fd)
{
	for (size_t i = 0; i < member_count; i++)
		if (members[i].set == set && members[i].fd == fd)
			return &members[i];
	return NULL;
}

static struct epoll_member *add(int set)
{
	struct epoll_member *more = reallocarray(members, member_count + 1, sizeof(*more));

	if (!more)
		return NULL;
	members = more;
	vb_store(&has_members[set], true);
	return &members[member_count++];
}

static int change(int set, int operation, int fd, const struct epoll_event *event)
{
	struct epoll_member *member = find(set, fd);

	if (operation == EPOLL_CTL_ADD && member)
		return EEXIST;
	if (operation != EPOLL_CTL_ADD && !member)
		return ENOENT;
	if (operation == EPOLL_CTL_DEL) {
		*member = members[--member_count];
		return 0;
	}
	if (!event)
		return EFAULT;
	if (!member && !(member = add(set)))
		return ENOMEM;
	*member = (struct epoll_member){ .set = set, .fd = fd, .event = *event };
	return 0;
}

VB_EXPORT int epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
	int err;

	if (!vb_carried(fd) || set < 0 || set >= VB_CARRIED_MAX)
		return VB_NEXT(epoll_ctl)(set, operation, fd, event);
	vb_waiters_exclude();
	err = change(set, operation, fd, event);
	vb_waiters_admit();
	if (err)
		errno = err;
	return err ? -1 : 0;
}

void vb_epoll_forget(int fd)
{
	if (fd < 0 || fd >= VB_CARRIED_MAX ||
	    !(vb_carried(fd) || atomic_exchange(&has_members[fd], false)))
		return;
	vb_waiters_exclude();
	for (size_t i = member_count; i--;)
		if (members[i].set == fd || members[i].fd == fd)
			members[i] = members[--member_count];
	vb_carried_set(fd, false);
	vb_waiters_admit();
}

static int report(const struct epoll_call *call, const struct pollfd *entry, int ready)
{
	struct epoll_member *member;

	if (!entry->revents)
		return ready;
	if (entry->fd == call->set) {
		int more =
			VB_NEXT(epoll_wait)(call->set, call->events + ready, call->room - ready, 0);

		return more < 0 && !ready ? -1 : ready + VB_MAX(more, 0);
	}
	member = find(call->set, entry->fd);
	if (!member ||
	    ((member->event.events & EPOLLONESHOT) && atomic_exchange(&member->spent, true)))
		return ready;
	call->events[ready].events = (uint16_t)entry->revents;
	call->events[ready].data = member->event.data;
	return ready + 1;
}

/* Each round starts its report further on, so that none starves where there is little room. */
static int epoll_round(struct vb_waiter *waiter, void *context)
{
	static _Thread_local nfds_t turn;
	const struct epoll_call *call = context;
	struct pollfd *list = vb_poll_list(member_count + 1);
	nfds_t count = 0;
	int ready = 0;

	if (!list)
		return -1;
	list[count++] = (struct pollfd){ .fd = call->set, .events = POLLIN };
	for (size_t i = 0; i < member_count; i++)
		if (members[i].set == call->set && !vb_load(&members[i].spent))
			list[count++] =
				(struct pollfd){ members[i].fd, (short)members[i].event.events, 0 };
	if (vb_waiter_poll(waiter, list, count) < 0)
		return -1;
	turn++;
	for (nfds_t i = 0; i < count && ready >= 0 && ready < call->room; i++)
		ready = report(call, &list[(turn + i) % count], ready);
	return ready;
}

/* A set with no carried member goes this way too, since another thread may add one. */
VB_EXPORT int epoll_pwait(int set, struct epoll_event *events, int room, int timeout,
			  const sigset_t *mask)
{
	if (set < 0 || room <= 0)
		return VB_NEXT(epoll_pwait)(set, events, room, timeout, mask);
	return vb_poll_masked(epoll_round, &(struct epoll_call){ set, events, room }, timeout,
			      mask);
}

VB_EXPORT int epoll_wait(int set, struct epoll_event *events, int room, int timeout)
{
	return epoll_pwait(set, events, room, timeout, NULL);
}

VB_EXPORT int epoll_pwait2(int set, struct epoll_event *events, int room,
			   const struct timespec *timeout, const sigset_t *mask)
{
	return epoll_pwait(set, events, room, vb_poll_milliseconds(timeout), mask);
}
