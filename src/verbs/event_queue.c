/* A context's asynchronous events. Its async_fd is a semaphore that counts them. */
#include "util/memfd.h"
#include "verbs/objects.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/uio.h>

struct queued_event {
	struct vb_list link;
	struct vb_object *object; /* NULL for the port's and the device's */
	struct ibv_async_event event;
};

void vb_events_enqueue(struct vb_context *context, struct vb_object *object,
		       struct ibv_async_event event)
{
	struct queued_event *queued = malloc(sizeof(*queued));

	if (!queued)
		return;
	*queued = (struct queued_event){ .object = object, .event = event };
	vb_list_append(&context->events, &queued->link);
	vb_eventfd_signal(context->verbs.context.async_fd);
}

void vb_eventfd_take(int fd)
{
	uint64_t one;
	struct iovec iov = { &one, sizeof(one) };
	struct pollfd readable = { .fd = fd, .events = POLLIN };

	/* Before Linux 5.8 the flag is refused, and looking first is the best that can be done. */
	if (preadv2(fd, &iov, 1, -1, RWF_NOWAIT) < 0 && errno != EAGAIN &&
	    poll(&readable, 1, 0) == 1)
		preadv2(fd, &iov, 1, -1, 0);
}

void vb_events_forget(struct vb_context *context, const struct vb_object *object)
{
	vb_list_for_each_safe(node, &context->events) {
		struct queued_event *queued = vb_container_of(node, struct queued_event, link);

		if (object && queued->object != object)
			continue;
		vb_list_remove(node);
		free(queued);
		vb_eventfd_take(context->verbs.context.async_fd);
	}
}

bool vb_events_dequeue(struct vb_context *context, struct ibv_async_event *event)
{
	struct vb_list *node;

	vb_loop_lock(context->device->nic.loop);
	node = vb_list_pop(&context->events);
	if (node) {
		struct queued_event *queued = vb_container_of(node, struct queued_event, link);

		*event = queued->event;
		if (queued->object)
			queued->object->events_taken++;
		free(queued);
	}
	vb_loop_unlock(context->device->nic.loop);
	return node != NULL;
}
