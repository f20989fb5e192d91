/*
 * An event loop: descriptors, timers and pollers under one lock.
 *
 * One thread calls vb_loop_wait over and over. Any other thread may take the lock and use the
 * same objects. Callbacks run with the lock held, and all functions but init, fini, lock and
 * vb_loop_assist require it. Cancellation is disabled while the lock is held.
 */
#pragma once

#include "util/list.h"
#include "util/timer.h"

#include <pthread.h>
#include <sys/epoll.h>

struct vb_watch {
	int fd;
	void (*ready)(struct vb_watch *watch, uint32_t epoll_events);
};

/* A source of work that a thread which is busy waiting anyway can serve without a wake-up. */
struct vb_poller {
	/* Does what can be done without blocking. Returns whether there was anything. */
	bool (*poll)(struct vb_poller *poller, vb_time now);
	/*
	 * The loop's thread is about to sleep with nobody polling (true), or somebody polls again
	 * (false). While asleep, new work must make a watched descriptor ready. `poll` is called
	 * once more after it.
	 */
	void (*set_asleep)(struct vb_poller *poller, bool asleep);
	struct vb_list link;
};

#define VB_LOOP_BATCH 32

struct vb_loop {
	pthread_mutex_t lock;
	_Atomic uint32_t contenders; /* threads that wait for the lock */
	int cancel_state;	     /* the holder's, to restore */
	int epoll_fd;
	struct vb_timers timers; /* use with vb_timer_set; unlocking wakes the thread if need be */
	struct vb_watch alarm;	 /* a timerfd */
	vb_time alarm_at;

	struct vb_list pollers;
	atomic_bool has_pollers;
	bool asleep;	 /* what the pollers were last told */
	bool busy;	 /* the loop's thread must not block */
	bool relieved;	 /* another thread spins, so the loop's only checks that it still does */
	uint32_t streak; /* of that thread's polls */
	vb_time assisted_at; /* when it last polled */
	bool visited;	     /* by vb_loop_note_visit, since the loop's thread last looked */
	vb_time visited_at;
	vb_time linger_until;

	uint32_t unwatched; /* counts removals, which make a batch of events stale */
};

int vb_loop_init(struct vb_loop *loop);

/* Closes its descriptors and touches nothing else, so a forked child may call it too. */
void vb_loop_fini(struct vb_loop *loop);

void vb_loop_lock(struct vb_loop *loop);
/* For a thread that spins: it stands back while others wait for the lock. */
bool vb_loop_try_lock(struct vb_loop *loop);
void vb_loop_unlock(struct vb_loop *loop);

/* Adds a watch or changes its events. Level-triggered. Returns 0 or a negative errno. */
int vb_loop_watch(struct vb_loop *loop, struct vb_watch *watch, uint32_t epoll_events);

/* After this the watch is never called again, and may be freed. Call it before closing. */
void vb_loop_unwatch(struct vb_loop *loop, struct vb_watch *watch);

/* A poller starts awake. */
void vb_loop_add_poller(struct vb_loop *loop, struct vb_poller *poller);
void vb_loop_remove_poller(struct vb_loop *loop, struct vb_poller *poller);

/* Waits, with the lock released, until something is due, and runs it. */
void vb_loop_wait(struct vb_loop *loop);

/*
 * Runs pollers and timers from a thread that is busy waiting, unless the lock is taken. While
 * such calls keep coming, the loop's thread leaves the pollers alone. Returns whether there was
 * work.
 */
bool vb_loop_assist(struct vb_loop *loop);

/* The calling thread has brought work, and may now spin on memory, which the loop cannot see. */
static inline void vb_loop_note_visit(struct vb_loop *loop)
{
	loop->visited = true;
}

/* The assisting thread is about to block: the loop's thread takes the pollers back at once. */
void vb_loop_stop_assisting(struct vb_loop *loop);
