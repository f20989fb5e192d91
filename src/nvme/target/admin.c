/* The table of admin commands, and the short ones. */
#include "nvme/target/handlers.h"

#define NOT_ABORTED 1

/* Hosts send these every few seconds, so watching the disks needs no timer of its own. */
static enum vb_nvme_next keep_alive(struct vb_nvme_request *request)
{
	vb_nvme_controller_keep_alive(request->sq->controller);
	vb_nvme_subsystem_watch(request->sq->subsystem);
	return VB_NVME_RESPOND;
}

static enum vb_nvme_next request_event(struct vb_nvme_request *request)
{
	struct vb_nvme_controller *controller = request->sq->controller;

	if (controller->event_request_count == VB_NVME_MAX_EVENT_REQUESTS)
		return vb_nvme_fail(request, VB_NVME_SPECIFIC(NVME_SC_ASYNC_LIMIT),
				    VB_NVME_NO_FIELD);
	controller->event_requests[controller->event_request_count++] = request;
	vb_nvme_controller_announce(controller);
	return VB_NVME_HOLD;
}

/* Only an event request waits where it can be called back. Other commands run to their end. */
static enum vb_nvme_next abort_command(struct vb_nvme_request *request)
{
	struct vb_nvme_controller *controller = request->sq->controller;
	uint32_t which = le32toh(request->command.cdw10);

	request->result = NOT_ABORTED;
	for (unsigned i = 0; (uint16_t)which == 0 && i < controller->event_request_count; i++) {
		struct vb_nvme_request *held = controller->event_requests[i];

		if (le16toh(held->command.id) != which >> 16)
			continue;
		controller->event_requests[i] =
			controller->event_requests[--controller->event_request_count];
		held->status = NVME_SC_ABORT_REQ;
		held->error_offset = VB_NVME_NO_FIELD;
		held->sq->release(held, true);
		request->result = 0;
		break;
	}
	return VB_NVME_RESPOND;
}

static enum vb_nvme_next fence(struct vb_nvme_request *request)
{
	struct vb_nvme_controller *controller = request->sq->controller;
	uint64_t instance = le64toh(request->command.fence.instance);

	if (controller->fence)
		return vb_nvme_fail(request, NVME_SC_CMD_SEQ_ERROR, VB_NVME_FIELD(opcode));
	vb_list_for_each(node, &controller->subsystem->controllers) {
		struct vb_nvme_controller *other =
			vb_container_of(node, struct vb_nvme_controller, link);

		if (other->instance != instance)
			continue;
		if (other == controller || strcmp(other->host_nqn, controller->host_nqn) != 0)
			return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(fence));
		controller->fence = request;
		vb_nvme_controller_end(other, "it has moved to another controller");
		return VB_NVME_HOLD;
	}
	return VB_NVME_RESPOND;
}

static vb_nvme_step get_log;

static const struct vb_nvme_handler handlers[VB_NVME_OPCODES] = {
	[nvme_admin_get_log_page] = { .execute = get_log,
				      .prepare = vb_nvme_get_log_prepare,
				      .for_discovery = true },
	[nvme_admin_identify] = { .execute = vb_nvme_identify,
				  .length = NVME_IDENTIFY_DATA_SIZE,
				  .for_discovery = true },
	[nvme_admin_abort_cmd] = { .execute = abort_command },
	[nvme_admin_set_features] = { .execute = vb_nvme_set_features,
				      .prepare = vb_nvme_features_prepare,
				      .for_discovery = true },
	[nvme_admin_get_features] = { .execute = vb_nvme_get_features,
				      .prepare = vb_nvme_features_prepare,
				      .for_discovery = true },
	[nvme_admin_async_event] = { .execute = request_event, .for_discovery = true },
	[nvme_admin_keep_alive] = { .execute = keep_alive, .for_discovery = true },
	[VB_NVME_ADMIN_FENCE] = { .execute = fence },
};

static enum vb_nvme_next get_log(struct vb_nvme_request *request)
{
	return vb_nvme_get_log(request, handlers);
}

const struct vb_nvme_handler *vb_nvme_admin_handler(uint8_t opcode, bool is_discovery)
{
	const struct vb_nvme_handler *handler = &handlers[opcode];

	return handler->execute && (!is_discovery || handler->for_discovery) ? handler : NULL;
}
