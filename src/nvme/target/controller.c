/* The life of a controller: its queues, its keep-alive timer and its asynchronous events. */
#include "nvme/target/handlers.h"

#include <stdlib.h>

#define LAST_CONTROLLER_ID 0xffef
/* A discovery host that asks for no keep-alive still may not stay for ever. */
#define DISCOVERY_IDLE_TIME (120 * VB_SECOND)

struct vb_nvme_controller *vb_nvme_controller_find(struct vb_nvme_subsystem *subsystem, uint16_t id)
{
	vb_list_for_each(node, &subsystem->controllers) {
		struct vb_nvme_controller *controller =
			vb_container_of(node, struct vb_nvme_controller, link);

		if (controller->id == id)
			return controller;
	}
	return NULL;
}

struct vb_nvme_controller *vb_nvme_controller_create(struct vb_nvme_subsystem *subsystem)
{
	struct vb_nvme_controller *controller = calloc(1, sizeof(*controller));

	if (!controller)
		return NULL;
	/* The transport admits far fewer connections than there are identifiers. */
	do
		subsystem->last_controller_id =
			subsystem->last_controller_id % LAST_CONTROLLER_ID + 1;
	while (vb_nvme_controller_find(subsystem, subsystem->last_controller_id));
	controller->id = subsystem->last_controller_id;
	controller->subsystem = subsystem;
	vb_nvme_features_reset(controller);
	vb_list_append(&subsystem->controllers, &controller->link);
	return controller;
}

void vb_nvme_sq_attach(struct vb_nvme_sq *sq, struct vb_nvme_controller *controller)
{
	sq->controller = controller;
	controller->queues[sq->qid] = sq;
	controller->references++;
	vb_store(&sq->deadline, VB_NEVER);
}

static void close_io_queues(struct vb_nvme_controller *controller)
{
	pthread_mutex_lock(&controller->subsystem->lock);
	vb_store(&controller->ready, false);
	for (unsigned qid = 1; qid < VB_LEN(controller->queues); qid++) {
		struct vb_nvme_sq *sq = controller->queues[qid];

		if (sq)
			sq->close(sq);
		controller->queues[qid] = NULL;
	}
	pthread_mutex_unlock(&controller->subsystem->lock);
}

void vb_nvme_sq_detach(struct vb_nvme_sq *sq)
{
	struct vb_nvme_controller *controller = sq->controller;

	if (!controller)
		return;
	if (sq->qid == 0)
		close_io_queues(controller);
	pthread_mutex_lock(&sq->subsystem->lock);
	if (controller->queues[sq->qid] == sq)
		controller->queues[sq->qid] = NULL;
	if (--controller->references == 0) {
		vb_list_remove(&controller->link);
		free(controller);
	}
	pthread_mutex_unlock(&sq->subsystem->lock);
	sq->controller = NULL;
}

void vb_nvme_controller_reset(struct vb_nvme_controller *controller)
{
	close_io_queues(controller);
	while (controller->event_request_count) {
		struct vb_nvme_request *request =
			controller->event_requests[--controller->event_request_count];

		request->sq->release(request, false);
	}
	controller->events_pending = controller->events_masked = 0;
	controller->csts = 0;
	vb_nvme_features_reset(controller);
}

void vb_nvme_controller_keep_alive(struct vb_nvme_controller *controller)
{
	vb_time timeout = vb_load(&controller->features[NVME_FEAT_FID_KATO]) * VB_MS;

	if (!timeout && controller->is_discovery)
		timeout = DISCOVERY_IDLE_TIME;
	vb_store(&controller->queues[0]->deadline, timeout ? vb_now() + timeout : VB_NEVER);
}

static uint32_t event_result(enum vb_nvme_event_kind kind)
{
	if (kind == VB_NVME_EVENT_HEALTH)
		return NVME_AER_SMART | NVME_AER_SMART_SUBSYSTEM_RELIABILITY << 8 |
		       NVME_LOG_LID_SMART << 16;
	return NVME_AER_NOTICE | NVME_AER_NOTICE_NS_CHANGED << 8 | NVME_LOG_LID_CHANGED_NS << 16;
}

void vb_nvme_controller_announce(struct vb_nvme_controller *controller)
{
	unsigned due;

	while (controller->event_request_count &&
	       (due = controller->events_pending & ~controller->events_masked)) {
		enum vb_nvme_event_kind kind = due & -due;
		struct vb_nvme_request *request =
			controller->event_requests[--controller->event_request_count];

		/* No more of this kind until the host has read its log page. */
		controller->events_pending &= ~kind;
		controller->events_masked |= kind;
		request->result = event_result(kind);
		request->sq->release(request, true);
	}
}
