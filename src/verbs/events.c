/* Which contexts hear of an asynchronous event, and how programs take and acknowledge events. */
#include "verbs/exports.h"
#include "verbs/xrc_target.h"

#include <unistd.h>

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

VB_EXPORT int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *event)
{
	struct vb_context *context = vb_context_of(ibv);
	uint64_t one;

	if (context->device->nic.inherited) {
		if (vb_positive_errno(vb_context_lock(ibv, __func__)))
			return -1;
		vb_verb_unlock(context->device);
	}
	/* A plain read blocks, obeys O_NONBLOCK, and is interrupted or cancelled as expected. */
	while (read(ibv->async_fd, &one, sizeof(one)) == sizeof(one)) {
		if (vb_events_dequeue(context, event))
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
