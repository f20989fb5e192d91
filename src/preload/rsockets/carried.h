/*
 * This library stands in front of rdma-core's librspreload, which carries sockets over RDMA but
 * knows only the oldest calls. It puts the newer ones (socket flags, accept4, epoll, sendfile64,
 * the fortified forms) in terms of those, and supplies librspreload's configuration.
 *
 * Here: which descriptors are carried, and the lock that waiting threads share. librspreload frees
 * a socket under a thread that polls it, so whoever closes one, or changes an epoll set, first
 * calls all waiters out. They then look again and go on waiting.
 */
#pragma once

#include "util/base.h"

#include <poll.h>

/* librspreload carries no descriptor beyond these. */
#define VB_CARRIED_MAX 65536

bool vb_carried(int fd);
void vb_carried_set(int fd, bool carried);

/* Shuts down the sockets that this process made and has not closed. */
void vb_carried_shut_down_all(void);

/* Between these no other thread waits, or reads an epoll set. */
void vb_waiters_exclude(void);
void vb_waiters_admit(void);

/*
 * A round of waiting: it fills a list, passes that to vb_waiter_poll, and returns how much is
 * ready, or -1 with errno.
 */
struct vb_waiter;
typedef int vb_waiter_round(struct vb_waiter *waiter, void *context);

/* Repeats `round` until something is ready, or until `timeout` in ms (if not negative) is over. */
int vb_waiter_run(vb_waiter_round *round, void *context, int timeout);

/* As poll, but it may return 0 early. `fds` has room for VB_WAITER_FDS more. */
#define VB_WAITER_FDS 2
int vb_waiter_poll(struct vb_waiter *waiter, struct pollfd *fds, nfds_t count);
