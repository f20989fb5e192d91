#include "transport/roce/io/link_queue.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define QUEUE_TIME VB_MS
#define LEAST_LIMIT (12 << 10)
/* What may go between two looks that find the queue empty, as they do on a virtual link. */
#define FREE_ROOM (144 << 10)
#define MOST_FREE_ROOM (576 << 10)
/* A queue that has stood still this long holds nobody back: it may never move. */
#define PATIENCE (100 * VB_MS)
/* Not even a socket that is nearly full does after this long. */
#define LAST_PATIENCE VB_SECOND

void vb_link_queue_init(struct vb_link_queue *queue, int fd)
{
	socklen_t length = sizeof(int);
	int buffer = 0;

	getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer, &length);
	/* The other half is for what does not wait, and for the kernel's bookkeeping. */
	*queue = (struct vb_link_queue){ .limit = LEAST_LIMIT,
					 .most = VB_MAX(buffer / 2, LEAST_LIMIT) };
}

/* The limit follows what the link carries in QUEUE_TIME, but shrinks only if it was reached. */
static void adapt(struct vb_link_queue *queue, vb_time now)
{
	vb_time elapsed = VB_MAX(now - queue->measured_at, 1);
	uint64_t fitting = (uint64_t)queue->drained * QUEUE_TIME / elapsed;

	if (queue->drained < 4 * queue->limit && elapsed < 8 * QUEUE_TIME)
		return;
	fitting = VB_MAX(fitting, queue->was_full ? queue->limit / 2 : queue->limit);
	fitting = VB_MIN(VB_MIN(fitting, 2 * (uint64_t)queue->limit), queue->most);
	queue->limit = VB_MAX(fitting, LEAST_LIMIT);
	queue->drained = 0;
	queue->was_full = false;
	queue->measured_at = now;
}

VB_OUT_OF_LINE static void look(struct vb_link_queue *queue, int fd, vb_time now)
{
	int waiting = 0;

	ioctl(fd, SIOCOUTQ, &waiting);
	if (!waiting || (uint32_t)waiting < queue->queued)
		queue->moved_at = now;
	if (!waiting) {
		/* A link that kept up says nothing of its speed, unless we had to wait for it. */
		queue->drained += queue->was_full ? queue->queued : 0;
	} else if ((uint32_t)waiting < queue->queued) {
		queue->drained += queue->queued - waiting;
	}
	queue->queued = waiting;
	queue->stuck = now - queue->moved_at > PATIENCE ? queue->queued
							: VB_MIN(queue->stuck, queue->queued);
	adapt(queue, now);
}

/* A link that has kept up with `sent` bytes is trusted with what it carries in QUEUE_TIME. */
static uint32_t free_room(struct vb_link_queue *queue, uint32_t sent)
{
	vb_time now = vb_now(); /* the caller's is from before it sent them */
	uint64_t fitting = (uint64_t)sent * QUEUE_TIME / VB_MAX(now - queue->emptied_at, 1);

	queue->emptied_at = now;
	fitting = VB_MIN(VB_MIN(fitting, 2 * (uint64_t)sent), MOST_FREE_ROOM);
	return VB_MIN(VB_MAX(VB_MAX(fitting, queue->limit), FREE_ROOM), queue->most);
}

uint32_t vb_link_queue_room(struct vb_link_queue *queue, int fd, vb_time now)
{
	uint32_t counted, sent = queue->queued;

	if (vb_likely(queue->room > FREE_ROOM / 2 ||
		      (queue->room > queue->limit / 2 && queue->was_full)))
		return queue->room;
	look(queue, fd, now);
	counted = queue->queued - queue->stuck;
	if (!queue->queued && !queue->was_full)
		queue->room = free_room(queue, sent);
	else if (counted < queue->limit &&
		 (queue->queued < queue->most || now - queue->moved_at > LAST_PATIENCE))
		queue->room = VB_MAX(queue->limit - counted, queue->limit / 2);
	else
		queue->room = 0;
	queue->was_full |= !queue->room;
	return queue->room;
}
