/*
 * The events of a channel. They wait here; a byte in the channel's pipe says that there are some. A
 * program that wants one first reads that byte, and we write another if more remain.
 */
#include "hub/server/cm/id.h"

#include "util/log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

bool vb_channel_is_abandoned(const struct vb_channel *channel)
{
	return poll(&(struct pollfd){ .fd = channel->pipe.fd }, 1, 0) == 1;
}

bool vb_channel_signal(struct vb_channel *channel)
{
	int unread = 0;

	ioctl(channel->pipe.fd, FIONREAD, &unread);
	if (vb_list_empty(&channel->events))
		return unread > 0;
	if (!unread && write(channel->pipe.fd, "", 1) < 0)
		vb_debug("an event came for a channel that has just been closed");
	return false;
}

/* Keeps the state that observers see. */
static void follow(struct vb_id *id, int type)
{
	if (type == VB_CMA_ESTABLISHED)
		id->state = VB_ID_ESTABLISHED;
	else if (type == VB_CMA_CONNECT_ERROR || type == VB_CMA_UNREACHABLE ||
		 type == VB_CMA_REJECTED || type == VB_CMA_DISCONNECTED ||
		 type == VB_CMA_DEVICE_REMOVAL)
		id->state = VB_ID_CLOSED;
}

struct vb_cma_event *vb_event_queue(struct vb_id *id, int type, int status)
{
	struct vb_id *counted = type == VB_CMA_CONNECT_REQUEST ? id->listener : id;
	struct vb_cma_event *event;

	if (id->removed)
		return NULL;
	follow(id, type);
	if (counted->nameless)
		return NULL;
	event = malloc(sizeof(*event));
	if (!event)
		return NULL;
	*event = (struct vb_cma_event){
		.id = counted,
		.request = counted == id ? NULL : id,
		.body = { .uid = counted->uid, .id = id->handle, .event = type, .status = status },
	};
	counted->events_queued++;
	vb_list_append(&counted->channel->events, &event->link);
	vb_channel_signal(counted->channel);
	return event;
}

void vb_event_explain(struct vb_cma_event *event, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (event && vasprintf(&event->cause, format, arguments) < 0)
		event->cause = NULL;
	va_end(arguments);
}

void vb_cma_report(struct vb_cma_id *cma, enum vb_cma_event_type type, int status,
		   const struct rdma_ucm_conn_param *param)
{
	struct vb_cma_event *event = vb_event_queue(vb_id_of(cma), type, status);

	if (event && param)
		event->body.param.conn = *param;
}

static void free_event(struct vb_cma_event *event)
{
	if (event->request) {
		event->request->listener = NULL;
		event->id->unread_requests--;
	}
	event->id->events_queued--;
	vb_list_remove(&event->link);
	free(event->cause);
	free(event);
}

struct vb_id *vb_event_take(struct vb_channel *channel, struct rdma_ucm_event_resp *body)
{
	struct vb_cma_event *event;
	struct vb_id *id;

	if (vb_list_empty(&channel->events))
		return NULL;
	event = vb_container_of(channel->events.next, struct vb_cma_event, link);
	id = event->id;
	id->events_reported++;
	if (event->group)
		event->group->events_reported++;
	if (event->cause)
		vb_hub_explain(channel->client, 0, "%s", event->cause);
	*body = event->body;
	free_event(event);
	return id;
}

/* Moves an id's unread events, or only those about `group`, to the end of another list. */
static void move_events(struct vb_id *id, const struct vb_mcast_group *group, struct vb_list *to)
{
	if (!id->events_queued)
		return;
	vb_list_for_each_safe(node, &id->channel->events) {
		struct vb_cma_event *event = vb_container_of(node, struct vb_cma_event, link);

		if (event->id == id && (!group || event->group == group)) {
			vb_list_remove(node);
			vb_list_append(to, node);
		}
	}
}

void vb_event_discard(struct vb_id *id, const struct vb_mcast_group *group,
		      struct vb_list *requests)
{
	struct vb_list unread;

	vb_list_init(&unread);
	move_events(id, group, &unread);
	vb_list_for_each_safe(node, &unread) {
		struct vb_cma_event *event = vb_container_of(node, struct vb_cma_event, link);
		struct vb_id *request = event->request;

		free_event(event);
		if (request) {
			vb_list_remove(&request->in_channel);
			vb_list_append(requests, &request->in_channel);
		}
	}
}

static void move_id(struct vb_id *id, struct vb_channel *channel)
{
	vb_list_remove(&id->in_channel);
	vb_list_append(&channel->ids, &id->in_channel);
	id->channel = channel;
}

/*
 * A listener stays ahead of its unread requests in the channel's list, so that closing the channel
 * destroys them through their events.
 */
void vb_id_migrate(struct vb_id *id, struct vb_channel *channel)
{
	if (channel == id->channel)
		return;
	move_events(id, NULL, &channel->events);
	move_id(id, channel);
	vb_list_for_each(node, &channel->events) {
		struct vb_cma_event *event = vb_container_of(node, struct vb_cma_event, link);

		if (event->id == id && event->request)
			move_id(event->request, channel);
	}
	vb_channel_signal(channel);
}
