#include "preload/rsockets/carried.h"

#include "preload/next.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct vb_waiter {
	int timeout; /* 0 once it is over */
	int timer;
};

/* The process that made each socket, or 0. */
static _Atomic pid_t makers[VB_CARRIED_MAX];
static atomic_int highest;

static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
/* Readable while a thread wants the waiters out. */
static atomic_int recall = -1;
/* A signal handler must not wait for the lock that its own thread holds. */
static _Thread_local bool waiting;

bool vb_carried(int fd)
{
	return fd >= 0 && fd < VB_CARRIED_MAX && vb_load(&makers[fd]);
}

void vb_carried_set(int fd, bool carried)
{
	int seen = vb_load(&highest);

	if (fd < 0 || fd >= VB_CARRIED_MAX)
		return;
	vb_store(&makers[fd], carried ? getpid() : 0);
	while (fd > seen && !atomic_compare_exchange_weak(&highest, &seen, fd))
		;
}

void vb_carried_shut_down_all(void)
{
	pid_t self = getpid();

	for (int fd = 0; fd <= vb_load(&highest); fd++)
		if (vb_load(&makers[fd]) == self)
			VB_NEXT(shutdown)(fd, SHUT_RDWR);
}

static int recall_fd(void)
{
	int fd = vb_load(&recall), none = -1;

	if (fd >= 0)
		return fd;
	fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	if (fd < 0 || atomic_compare_exchange_strong(&recall, &none, fd))
		return fd;
	VB_LIBC(close)(fd);
	return none;
}

static void forget_waiters(void)
{
	int fd = atomic_exchange(&recall, -1);

	lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	if (fd >= 0)
		VB_LIBC(close)(fd);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_waiters);
}

void vb_waiters_exclude(void)
{
	eventfd_t one;
	int state;

	if (waiting || pthread_rwlock_trywrlock(&lock) == 0)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	eventfd_write(recall_fd(), 1);
	pthread_rwlock_wrlock(&lock);
	eventfd_read(recall_fd(), &one);
	pthread_setcancelstate(state, NULL);
}

void vb_waiters_admit(void)
{
	if (!waiting)
		pthread_rwlock_unlock(&lock);
}

static int start_timer(int timeout)
{
	struct itimerspec when = { .it_value = { timeout / 1000, timeout % 1000 * 1000000L } };
	int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);

	if (timer >= 0)
		timerfd_settime(timer, 0, &when, NULL);
	return timer;
}

/* A timer keeps the time: in rdma-core 44, once an rpoll has timed out all later ones spin. */
int vb_waiter_poll(struct vb_waiter *waiter, struct pollfd *fds, nfds_t count)
{
	struct pollfd *own = fds + count;
	nfds_t own_count = 1;
	int ready = VB_NEXT(poll)(fds, count, 0);

	if (ready || !waiter->timeout)
		return ready;
	own[0] = (struct pollfd){ .fd = recall_fd(), .events = POLLIN };
	if (waiter->timeout > 0) {
		if (waiter->timer < 0)
			waiter->timer = start_timer(waiter->timeout);
		own[own_count++] = (struct pollfd){ .fd = waiter->timer, .events = POLLIN };
	}
	if (own[0].fd < 0 || own[own_count - 1].fd < 0 ||
	    VB_NEXT(poll)(fds, count + own_count, -1) < 0)
		return -1;
	if (own_count > 1 && own[1].revents)
		waiter->timeout = 0;
	for (nfds_t i = 0; i < count; i++)
		ready += fds[i].revents != 0;
	return ready;
}

static void leave(void *context)
{
	const struct vb_waiter *waiter = context;
	int saved_errno = errno;

	pthread_rwlock_unlock(&lock);
	waiting = false;
	if (waiter->timer >= 0)
		VB_LIBC(close)(waiter->timer);
	errno = saved_errno;
}

static int repeat(struct vb_waiter *waiter, vb_waiter_round *round, void *context)
{
	int ready;

	while (!(ready = round(waiter, context)) && waiter->timeout) {
		pthread_rwlock_unlock(&lock);
		pthread_rwlock_rdlock(&lock);
	}
	return ready;
}

int vb_waiter_run(vb_waiter_round *round, void *context, int timeout)
{
	struct vb_waiter waiter = { .timeout = timeout, .timer = -1 };
	int ready;

	waiting = true;
	pthread_rwlock_rdlock(&lock);
	pthread_cleanup_push(leave, &waiter);
	ready = repeat(&waiter, round, context);
	pthread_cleanup_pop(1);
	return ready;
}
