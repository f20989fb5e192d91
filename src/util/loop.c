#include "util/loop.h"

#include "util/log.h"
#include "util/spin.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* How long after another thread's last poll the loop's thread takes over. */
#define HANDOVER (250 * VB_US)
/* How long the loop's thread keeps polling after it last found work. */
#define LINGER (30 * VB_US)
/* It does so only if no other thread has been busy for this long: that one may want the processor.
 */
#define UNATTENDED (20 * VB_MS)
/* So many polls in a row show a thread that spins, and not one that looks before it blocks. */
#define BUSY_STREAK 8
/* Waiting for a timer that is this close costs less than setting the alarm. */
#define SOON (5 * VB_US)
/* For the lock: about as long as one poll holds it. */
#define TRIES_BEFORE_SLEEP 64

static void alarm_rang(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_loop *loop = vb_container_of(watch, struct vb_loop, alarm);
	uint64_t expiries;

	if (read(watch->fd, &expiries, sizeof(expiries)) > 0)
		loop->alarm_at = VB_NEVER;
}

static void set_alarm(struct vb_loop *loop, vb_time at)
{
	struct itimerspec spec = { .it_value = { at / VB_SECOND, at % VB_SECOND } };

	if (timerfd_settime(loop->alarm.fd, TFD_TIMER_ABSTIME, &spec, NULL) == 0)
		loop->alarm_at = at;
}

/* Deadlines mostly move later, and an alarm that rings early costs less than following them. */
static void wake_by(struct vb_loop *loop, vb_time deadline)
{
	vb_time at = VB_MAX(deadline, 1); /* 0 would disarm it */

	if (at < loop->alarm_at)
		set_alarm(loop, at);
}

int vb_loop_init(struct vb_loop *loop)
{
	int err;

	*loop = (struct vb_loop){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.alarm = { timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
			   alarm_rang },
		.alarm_at = VB_NEVER,
		.epoll_fd = epoll_create1(EPOLL_CLOEXEC),
	};
	vb_list_init(&loop->pollers);
	if (loop->epoll_fd < 0 || loop->alarm.fd < 0)
		err = vb_fail(errno, "cannot create an event loop");
	else
		err = vb_loop_watch(loop, &loop->alarm, EPOLLIN);
	if (err)
		vb_loop_fini(loop);
	return err;
}

void vb_loop_fini(struct vb_loop *loop)
{
	if (loop->alarm.fd >= 0)
		close(loop->alarm.fd);
	if (loop->epoll_fd >= 0)
		close(loop->epoll_fd);
	loop->alarm.fd = loop->epoll_fd = -1;
}

/* A thread that assists would take the lock again before a sleeper had woken, so it stands back. */
static void contend(struct vb_loop *loop)
{
	int tries = vb_load(&loop->has_pollers) ? TRIES_BEFORE_SLEEP : 0;

	atomic_fetch_add_explicit(&loop->contenders, 1, memory_order_relaxed);
	for (; tries && pthread_mutex_trylock(&loop->lock) != 0; tries--)
		vb_cpu_relax();
	if (!tries)
		pthread_mutex_lock(&loop->lock);
	atomic_fetch_sub_explicit(&loop->contenders, 1, memory_order_relaxed);
}

void vb_loop_lock(struct vb_loop *loop)
{
	if (pthread_mutex_trylock(&loop->lock) != 0)
		contend(loop);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &loop->cancel_state);
}

bool vb_loop_try_lock(struct vb_loop *loop)
{
	if (vb_load(&loop->contenders) || pthread_mutex_trylock(&loop->lock) != 0)
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &loop->cancel_state);
	return true;
}

void vb_loop_unlock(struct vb_loop *loop)
{
	int cancel_state = loop->cancel_state;

	/* Setting the alarm takes microseconds, so timers are left to a thread that spins. */
	if (!loop->relieved && !loop->busy)
		wake_by(loop, vb_timers_next(&loop->timers));
	pthread_mutex_unlock(&loop->lock);
	pthread_setcancelstate(cancel_state, NULL);
}

int vb_loop_watch(struct vb_loop *loop, struct vb_watch *watch, uint32_t epoll_events)
{
	struct epoll_event event = { .events = epoll_events, .data.ptr = watch };

	if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0)
		return 0;
	if (errno == EEXIST && epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0)
		return 0;
	return vb_fail(errno, "cannot watch descriptor %d", watch->fd);
}

void vb_loop_unwatch(struct vb_loop *loop, struct vb_watch *watch)
{
	epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	loop->unwatched++;
}

static void set_asleep(struct vb_loop *loop, bool asleep)
{
	if (loop->asleep == asleep)
		return;
	loop->asleep = asleep;
	vb_list_for_each(node, &loop->pollers) {
		struct vb_poller *poller = vb_container_of(node, struct vb_poller, link);

		poller->set_asleep(poller, asleep);
	}
}

static bool run_pollers(struct vb_loop *loop, vb_time now)
{
	bool worked = false;

	vb_list_for_each_safe(node, &loop->pollers) {
		struct vb_poller *poller = vb_container_of(node, struct vb_poller, link);

		worked |= poller->poll(poller, now);
	}
	return worked;
}

void vb_loop_add_poller(struct vb_loop *loop, struct vb_poller *poller)
{
	set_asleep(loop, false);
	vb_list_append(&loop->pollers, &poller->link);
	vb_store(&loop->has_pollers, true);
	wake_by(loop, 0);
}

void vb_loop_remove_poller(struct vb_loop *loop, struct vb_poller *poller)
{
	vb_list_remove(&poller->link);
	vb_store(&loop->has_pollers, !vb_list_empty(&loop->pollers));
}

/* Returns whether a busy thread still does the polling, and runs the timers. */
static bool is_relieved(struct vb_loop *loop, vb_time now)
{
	loop->relieved &= now < loop->assisted_at + HANDOVER;
	if (loop->relieved)
		wake_by(loop, loop->assisted_at + HANDOVER);
	return loop->relieved;
}

/* Gives the pollers their turn on the loop's thread. Returns whether that thread must stay up. */
static bool serve_pollers(struct vb_loop *loop, vb_time now)
{
	bool worked = run_pollers(loop, now);

	if (loop->visited)
		loop->visited_at = now;
	loop->visited = false;
	if (worked && now >= VB_MAX(loop->assisted_at, loop->visited_at) + UNATTENDED)
		loop->linger_until = vb_now() + LINGER;
	if (now < loop->linger_until) {
		set_asleep(loop, false);
		return true;
	}
	if (worked || loop->asleep)
		return worked;
	set_asleep(loop, true);
	return run_pollers(loop, now);
}

void vb_loop_wait(struct vb_loop *loop)
{
	struct epoll_event events[VB_LOOP_BATCH];
	uint32_t unwatched = loop->unwatched;
	int timeout = loop->busy ? 0 : -1, count;
	vb_time now;

	vb_loop_unlock(loop);
	count = epoll_wait(loop->epoll_fd, events, VB_LOOP_BATCH, timeout);
	/* The program has closed our descriptor. */
	if (vb_unlikely(count < 0 && errno != EINTR))
		vb_sleep(100 * VB_MS);
	/* No contender: it may share its processor with the thread that would stand back. */
	pthread_mutex_lock(&loop->lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &loop->cancel_state);

	/* Events that are skipped here are reported again. */
	for (int i = 0; i < count && unwatched == loop->unwatched; i++) {
		struct vb_watch *watch = events[i].data.ptr;

		watch->ready(watch, events[i].events);
	}
	now = vb_now();
	loop->busy = false;
	if (is_relieved(loop, now))
		return;
	/* Pollers come first: what a timer is about to miss may have arrived. */
	loop->busy = serve_pollers(loop, now);
	vb_timers_run(&loop->timers, now);
	loop->busy |= vb_timers_next(&loop->timers) <= now + SOON;
}

bool vb_loop_assist(struct vb_loop *loop)
{
	vb_time now;
	bool worked;

	if (!vb_loop_try_lock(loop))
		return false;
	now = vb_now();
	loop->streak = now < loop->assisted_at + HANDOVER ? loop->streak + 1 : 0;
	loop->assisted_at = now;
	if (!loop->relieved && loop->streak >= BUSY_STREAK) {
		loop->relieved = true;
		set_asleep(loop, false);
		wake_by(loop, now + HANDOVER);
	} else if (loop->relieved && loop->alarm_at > now && loop->alarm_at < now + HANDOVER / 2) {
		/* The loop's thread would take the processor only to find us still here. */
		set_alarm(loop, now + HANDOVER);
	}
	worked = run_pollers(loop, now);
	vb_timers_run(&loop->timers, now);
	vb_loop_unlock(loop);
	return worked;
}

void vb_loop_stop_assisting(struct vb_loop *loop)
{
	loop->streak = 0;
	if (!loop->relieved)
		return;
	loop->relieved = false;
	set_asleep(loop, true);
	if (run_pollers(loop, vb_now()))
		wake_by(loop, 0);
}
