/*
 * Showing a process's counters to the `verbena run --summary` that it runs under.
 *
 * The observer listens at the path in VERBENA_SUMMARY, and under that path's last component in the
 * abstract namespace, for programs that have become another user. Each open device has a connection
 * to it. The observer reads the counters from the queue memory when that closes, so it also has
 * those of a process that was killed, and none of anybody else's programs.
 */
#pragma once

#include "core/limits.h"

#include <sys/socket.h>
#include <sys/un.h>

#define VB_OBSERVER_VARIABLE "VERBENA_SUMMARY"

/* The `type` of a vb_message. Each has one descriptor, and a vb_observer_note as its body. */
enum vb_observer_message {
	VB_OBSERVER_QUEUE_MEM,
	VB_OBSERVER_FABRIC,
};

struct vb_observer_note {
	uint32_t layout; /* VB_LAYOUT */
	enum vb_kind kind;
};

/* Returns the length of the abstract address that goes with `path`. */
socklen_t vb_observer_abstract_address(struct sockaddr_un *address, const char *path);

/* Returns a connection, or -1 if `path` is NULL or nobody listens there any more. */
int vb_observer_connect(const char *path);

/* Does nothing if `observer_fd` is -1. */
void vb_observer_show(int observer_fd, enum vb_observer_message type, enum vb_kind kind, int fd);
