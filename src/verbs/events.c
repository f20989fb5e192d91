/* Asynchronous events. A context's async_fd is a semaphore that counts its queue. */
#include "util/memfd.h"
#include "verbs/exports.h"
#include "verbs/xrc_target.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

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

void vb_events_announce(struct vb_device *device, const struct vb_event *event)
{
	struct ibv_async_event out = { .event_type = event->type };

	if (event->qp && event->qp->type == IBV_QPT_XRC_RECV) {
		vb_xrc_target_announce(device, event);
	} else if (event->qp) {
		struct vb_verbs_qp *qp = vb_container_of(event->qp, struct vb_verbs_qp, qp);

		out.element.qp = &qp->ibv;
		vb_events_enqueue(qp->object.context, &qp->object, out);
	} else if (event->cq) {
		struct vb_verbs_cq *cq = vb_container_of(event->cq, struct vb_verbs_cq, cq);

		out.element.cq = &cq->ibv;
		vb_events_enqueue(cq->object.context, &cq->object, out);
	} else if (event->srq) {
		struct vb_verbs_srq *srq = vb_container_of(event->srq, struct vb_verbs_srq, srq);

		out.element.srq = &srq->ibv;
		vb_events_enqueue(srq->object.context, &srq->object, out);
	} else {
		out.element.port_num = event->type == IBV_EVENT_DEVICE_FATAL ? 0 : VB_PORT;
		vb_list_for_each(node, vb_contexts()) {
			struct vb_context *context = vb_container_of(node, struct vb_context, link);

			if (context->device == device)
				vb_events_enqueue(context, NULL, out);
		}
	}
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

static bool dequeue(struct vb_context *context, struct ibv_async_event *event)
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

VB_EXPORT int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *event)
{
	struct vb_context *context = vb_context_of(ibv);
	uint64_t one;

	if (context->device->nic.inherited) {
		if (vb_positive_errno(vb_context_lock(ibv, __func__)))
			return -1;
		vb_verb_unlock(context->device);
	}
	/* A plain read blocks, obeys O_NONBLOCK, is interrupted and is cancelled as programs
	 * expect. */
	while (read(ibv->async_fd, &one, sizeof(one)) == sizeof(one)) {
		if (dequeue(context, event))
			return 0;
	}
	return -1;
}

static void acknowledge(pthread_mutex_t *mutex, pthread_cond_t *cond, uint32_t *count,
			uint32_t more)
{
	pthread_mutex_lock(mutex);
	*count += more;
	pthread_cond_broadcast(cond);
	pthread_mutex_unlock(mutex);
}

VB_EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_cq *cq = event->element.cq;
	struct ibv_qp *qp = event->element.qp;
	struct ibv_srq *srq = event->element.srq;

	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		acknowledge(&cq->mutex, &cq->cond, &cq->async_events_completed, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		acknowledge(&qp->mutex, &qp->cond, &qp->events_completed, 1);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		acknowledge(&srq->mutex, &srq->cond, &srq->events_completed, 1);
		break;
	default:
		break;
	}
}

VB_EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, count);
}

void vb_events_await_acks(pthread_mutex_t *mutex, pthread_cond_t *cond,
			  const uint32_t *acknowledged, uint32_t taken)
{
	pthread_mutex_lock(mutex);
	while ((int32_t)(taken - *acknowledged) > 0)
		pthread_cond_wait(cond, mutex);
	pthread_mutex_unlock(mutex);
}
