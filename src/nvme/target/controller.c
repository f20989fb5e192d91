/* The life of a controller: its queues, its keep-alive timer and its asynchronous events. */
#include "nvme/target/request.h"
#include "util/log.h"
#include "util/random.h"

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
	controller->instance = vb_entropy();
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

static void end_fence(struct vb_nvme_controller *controller, bool respond)
{
	struct vb_nvme_request *fence = controller->fence;

	controller->fence = NULL;
	if (fence)
		fence->sq->release(fence, respond);
}

static void destroy(struct vb_nvme_controller *gone)
{
	vb_list_for_each(node, &gone->subsystem->controllers) {
		struct vb_nvme_controller *other =
			vb_container_of(node, struct vb_nvme_controller, link);

		if (other->fence && le64toh(other->fence->command.fence.instance) == gone->instance)
			end_fence(other, true);
	}
	if (!gone->is_discovery)
		vb_warn("controller %u: the host %s at %s has left: %s", gone->id, gone->host_nqn,
			gone->peer.text, gone->why_ended ? gone->why_ended : "it disconnected");
	free(gone);
}

void vb_nvme_sq_detach(struct vb_nvme_sq *sq)
{
	struct vb_nvme_controller *controller = sq->controller;
	bool was_last;

	if (!controller)
		return;
	if (sq->qid == 0) {
		close_io_queues(controller);
		controller->fence = NULL;
	}
	pthread_mutex_lock(&sq->subsystem->lock);
	if (controller->queues[sq->qid] == sq)
		controller->queues[sq->qid] = NULL;
	was_last = --controller->references == 0;
	if (was_last)
		vb_list_remove(&controller->link);
	pthread_mutex_unlock(&sq->subsystem->lock);
	sq->controller = NULL;
	if (was_last)
		destroy(controller);
}

void vb_nvme_controller_reset(struct vb_nvme_controller *controller)
{
	close_io_queues(controller);
	while (controller->event_request_count) {
		struct vb_nvme_request *request =
			controller->event_requests[--controller->event_request_count];

		request->sq->release(request, false);
	}
	end_fence(controller, false);
	controller->events_pending = controller->events_masked = 0;
	controller->csts = 0;
}

void vb_nvme_controller_end(struct vb_nvme_controller *controller, const char *why)
{
	if (!controller->why_ended)
		controller->why_ended = why;
	close_io_queues(controller);
	if (controller->queues[0])
		controller->queues[0]->close(controller->queues[0]);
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
	if (kind == VB_NVME_EVENT_ANA)
		return NVME_AER_NOTICE | NVME_AER_NOTICE_ANA << 8 | NVME_LOG_LID_ANA << 16;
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
