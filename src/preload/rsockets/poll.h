/* poll and select for carried sockets, and what epoll shares with them. See carried.h. */
#pragma once

#include "preload/rsockets/carried.h"

#include <signal.h>

/* As vb_waiter_run, with `mask` in force meanwhile unless it is NULL. */
int vb_poll_masked(vb_waiter_round *round, void *context, int timeout, const sigset_t *mask);

/* A list of this thread's, with room for `count` and VB_WAITER_FDS more; or NULL with errno. */
struct pollfd *vb_poll_list(nfds_t count);

/* Rounded up, and -1 for NULL. */
int vb_poll_milliseconds(const struct timespec *time);
