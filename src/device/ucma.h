/* The stand-in for /dev/infiniband/rdma_cm. */
#pragma once

#include "util/base.h"

#include <sys/types.h>

/* Opens an event channel, or returns a negative errno. O_CLOEXEC and O_NONBLOCK count. */
int vb_ucma_open(int flags);

/*
 * A device has failed in this process, so its ids get RDMA_CM_EVENT_DEVICE_REMOVAL and no new one
 * gets it; or it has been closed since, and may be used again.
 */
void vb_ucma_set_device_failed(unsigned device, bool failed);

/* Whether a file of this `st_mode` is an event channel. */
bool vb_ucma_is_channel(mode_t mode);

/*
 * Runs the command in `data` on the channel `fd`. Returns 0 or a negative errno. Waiting for an
 * event is a cancellation point.
 */
int vb_ucma_write(int fd, const void *data, size_t size);

/* The inode of a channel, which is its name at the hub, or 0 if `fd` is none. It changes errno. */
uint64_t vb_ucma_inode(int fd);
