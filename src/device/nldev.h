/* The stand-in for sockets of NETLINK_RDMA: see hub/protocol/nldev.h. */
#pragma once

#include "util/base.h"

/* `type` is socket's. Returns a descriptor or a negative errno. */
int vb_nldev_open(int type);

/* It changes errno. */
bool vb_nldev_is_socket(int fd);

/* Has a request answered, which the kernel has just refused. Returns 0 or a negative errno. */
int vb_nldev_send(int fd, const void *request, size_t size);
