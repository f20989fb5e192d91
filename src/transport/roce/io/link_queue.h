/*
 * How much of one socket's traffic waits in this host for its link. As TCP does, a sender keeps
 * about a millisecond there: more would overflow the socket or the interface's queue, and take the
 * link from others. The socket owns it.
 */
#pragma once

#include "util/base.h"
#include "util/clock.h"

struct vb_link_queue {
	uint32_t limit, most;
	uint32_t queued;  /* at the latest look, and all that was sent since */
	uint32_t room;	  /* what may be sent before the next look */
	uint32_t stuck;	  /* of `queued`, what seems to wait for a neighbour that has gone */
	uint32_t drained; /* since `measured_at` */
	bool was_full;	  /* likewise */
	vb_time measured_at, moved_at;
	vb_time emptied_at; /* when a look last found nothing waiting */
};

void vb_link_queue_init(struct vb_link_queue *queue, int fd);

static inline void vb_link_queue_add(struct vb_link_queue *queue, uint32_t bytes)
{
	queue->queued += VB_MIN(bytes, UINT32_MAX - queue->queued);
	queue->room -= VB_MIN(bytes, queue->room);
}

/* How many bytes may be sent now. */
uint32_t vb_link_queue_room(struct vb_link_queue *queue, int fd, vb_time now);
