/* Connect, and the properties that stand in for a controller's registers. */
#include "nvme/target/handlers.h"
#include "util/log.h"

#define IN_DATA(field) (VB_NVME_CONNECT_IN_DATA | offsetof(struct nvmf_connect_data, field))
#define READY_TIMEOUT_HALF_SECONDS 30

static enum vb_nvme_next invalid_parameter(struct vb_nvme_request *request, uint32_t where)
{
	request->result = where;
	return vb_nvme_fail(request, VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_PARAM),
			    where & VB_NVME_CONNECT_IN_DATA ? VB_NVME_NO_FIELD : where);
}

static enum vb_nvme_next attach(struct vb_nvme_request *request,
				struct vb_nvme_controller *controller)
{
	vb_nvme_sq_attach(request->sq, controller);
	request->sq->size = le16toh(request->command.connect.last_entry) + 1;
	request->result = controller->id;
	return VB_NVME_RESPOND;
}

static enum vb_nvme_next connect_admin(struct vb_nvme_request *request,
				       const struct nvmf_connect_data *data, bool is_discovery)
{
	struct vb_nvme_controller *controller;

	if (le16toh(data->cntlid) != VB_NVME_ANY_CONTROLLER)
		return invalid_parameter(request, IN_DATA(cntlid));
	controller = vb_nvme_controller_create(request->sq->subsystem);
	if (!controller) {
		vb_nvme_fail(request, VB_NVME_SPECIFIC(NVME_SC_CONNECT_CTRL_BUSY),
			     VB_NVME_NO_FIELD);
		request->status &= ~NVME_SC_DNR;
		return VB_NVME_RESPOND;
	}
	controller->is_discovery = is_discovery;
	controller->port = request->sq->port;
	controller->peer = request->sq->peer;
	vb_nvme_features_reset(controller);
	memcpy(controller->host_nqn, data->hostnqn, sizeof(controller->host_nqn));
	memcpy(controller->host_id, data->hostid, sizeof(controller->host_id));
	attach(request, controller);
	vb_nvme_set_keep_alive(controller, le32toh(request->command.connect.keep_alive_ms));
	return VB_NVME_RESPOND;
}

static enum vb_nvme_next connect_io(struct vb_nvme_request *request,
				    const struct nvmf_connect_data *data)
{
	struct vb_nvme_sq *sq = request->sq;
	struct vb_nvme_controller *controller =
		vb_nvme_controller_find(sq->subsystem, le16toh(data->cntlid));

	if (!controller || controller->is_discovery || controller->port != sq->port)
		return invalid_parameter(request, IN_DATA(cntlid));
	if (strcmp(controller->host_nqn, data->hostnqn) != 0)
		return invalid_parameter(request, IN_DATA(hostnqn));
	if (memcmp(controller->host_id, data->hostid, sizeof(data->hostid)) != 0)
		return invalid_parameter(request, IN_DATA(hostid));
	if (!vb_load(&controller->ready) || controller->queues[sq->qid])
		return vb_nvme_fail(request, NVME_SC_CMD_SEQ_ERROR, VB_NVME_FIELD(connect.qid));
	return attach(request, controller);
}

/* Says why, in the one line that each refused Connect gets. */
static void log_refusal(const struct vb_nvme_request *request, const struct nvmf_connect_data *data)
{
	const char *peer = request->sq->peer.text;
	char name[NVME_NQN_LENGTH + 1];

	if (data && request->result == IN_DATA(subsysnqn)) {
		vb_nvme_unpad(name, data->subsysnqn, sizeof(data->subsysnqn));
		vb_warn("refused the host %s at %s: there is no subsystem '%s' here", data->hostnqn,
			peer, name);
	} else if (data && !vb_nvme_nqn_valid(data->hostnqn)) {
		vb_warn("refused the host at %s: its name is not 1 to %d printable bytes", peer,
			VB_NVME_MAX_NQN);
	} else if (data && (request->status & VB_NVME_STATUS_MASK) ==
				   VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_HOST)) {
		vb_warn("refused the host %s, which no --allow-host names, at %s", data->hostnqn,
			peer);
	} else {
		vb_warn("refused queue %u of the host at %s: Connect has status 0x%x, result 0x%x",
			request->sq->qid, peer, request->status & VB_NVME_STATUS_MASK,
			(unsigned)request->result);
	}
}

static bool prepare_connect(struct vb_nvme_request *request)
{
	const struct vb_nvme_command *command = &request->command;
	uint16_t last_entry = le16toh(command->connect.last_entry);

	if (command->connect.format)
		vb_nvme_fail(request, VB_NVME_SPECIFIC(NVME_SC_CONNECT_FORMAT),
			     VB_NVME_FIELD(connect.format));
	else if (le16toh(command->connect.qid) != request->sq->qid)
		invalid_parameter(request, VB_NVME_FIELD(connect.qid));
	else if (last_entry == 0 || last_entry >= request->sq->capacity)
		invalid_parameter(request, VB_NVME_FIELD(connect.last_entry));
	if (request->status)
		log_refusal(request, NULL);
	return request->status == NVME_SC_SUCCESS;
}

static enum vb_nvme_next admit(struct vb_nvme_request *request,
			       const struct nvmf_connect_data *data)
{
	struct vb_nvme_subsystem *subsystem = request->sq->subsystem;
	bool is_discovery =
		strncmp(data->subsysnqn, VB_NVME_DISCOVERY_NQN, sizeof(data->subsysnqn)) == 0;
	enum vb_nvme_next next;

	/* Another Connect may have won while this one's data was fetched. */
	if (request->sq->controller)
		return vb_nvme_fail(request, NVME_SC_CMD_SEQ_ERROR, VB_NVME_FIELD(opcode));
	if (!vb_nvme_nqn_valid(data->hostnqn))
		return invalid_parameter(request, IN_DATA(hostnqn));
	if (is_discovery ? request->sq->qid != 0
			 : strncmp(data->subsysnqn, subsystem->nqn, sizeof(data->subsysnqn)) != 0)
		return invalid_parameter(request, IN_DATA(subsysnqn));
	if (!is_discovery && !vb_nvme_subsystem_allows(subsystem, data->hostnqn))
		return vb_nvme_fail(request, VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_HOST),
				    VB_NVME_NO_FIELD);
	pthread_mutex_lock(&subsystem->lock);
	next = request->sq->qid ? connect_io(request, data)
				: connect_admin(request, data, is_discovery);
	pthread_mutex_unlock(&subsystem->lock);
	return next;
}

static enum vb_nvme_next connect_queue(struct vb_nvme_request *request)
{
	const struct vb_nvme_sq *sq = request->sq;
	struct nvmf_connect_data data;
	enum vb_nvme_next next;

	memcpy(&data, request->data, sizeof(data));
	next = admit(request, &data);
	if (request->status)
		log_refusal(request, &data);
	else if (sq->qid == 0 && !sq->controller->is_discovery)
		vb_warn("controller %u: the host %s at %s has connected to %s", sq->controller->id,
			data.hostnqn, sq->peer.text, sq->local.text);
	return next;
}

static enum vb_nvme_next get_property(struct vb_nvme_request *request)
{
	const struct vb_nvme_controller *controller = request->sq->controller;
	uint32_t offset = le32toh(request->command.property.offset);

	switch (offset) {
	case NVME_REG_CAP:
		request->result = VB_NVME_CAP(VB_NVME_MAX_DEPTH - 1, MQES) | VB_NVME_CAP(1, CQR) |
				  VB_NVME_CAP(READY_TIMEOUT_HALF_SECONDS, TO) |
				  VB_NVME_CAP(NVME_CAP_CSS_NVM, CSS);
		break;
	case NVME_REG_VS:
		request->result = VB_NVME_VERSION;
		break;
	case NVME_REG_CC:
		request->result = controller->cc;
		break;
	case NVME_REG_CSTS:
		request->result = controller->csts;
		break;
	default:
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(property.offset));
	}
	if ((request->command.property.wide & 7) != (offset == NVME_REG_CAP))
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(property.wide));
	return VB_NVME_RESPOND;
}

static const char *find_bad_setting(const struct vb_nvme_controller *controller)
{
	uint32_t cc = controller->cc;

	if (NVME_CC_CSS(cc) != NVME_CC_CSS_NVM)
		return "CSS is not the NVM command set";
	if (NVME_CC_MPS(cc) || NVME_CC_AMS(cc))
		return "MPS and AMS must be 0";
	/* A discovery controller has no I/O queues, so its hosts may leave their sizes out. */
	if (!controller->is_discovery &&
	    (NVME_CC_IOSQES(cc) != VB_NVME_SQE_SHIFT || NVME_CC_IOCQES(cc) != VB_NVME_CQE_SHIFT))
		return "IOSQES must be 6, and IOCQES 4";
	return NULL;
}

static void enable(struct vb_nvme_controller *controller)
{
	const char *bad = find_bad_setting(controller);

	if (bad)
		vb_warn("controller %u: cannot enable it with CC 0x%x: %s", controller->id,
			controller->cc, bad);
	controller->csts = bad ? NVME_SET(1, CSTS_CFS) : NVME_SET(1, CSTS_RDY);
	vb_store(&controller->ready, !bad);
}

static void disable(struct vb_nvme_controller *controller)
{
	vb_nvme_controller_reset(controller);
	vb_nvme_features_reset(controller);
	controller->why_ended = NULL;
}

/* The response waits for the disks, so a host that then reads CSTS finds the truth. */
static enum vb_nvme_next shut_down(struct vb_nvme_request *request)
{
	struct vb_nvme_controller *controller = request->sq->controller;

	vb_store(&controller->ready, false);
	controller->why_ended = "it shut the controller down";
	controller->csts |= NVME_CSTS_SHST_CMPLT << NVME_CSTS_SHST_SHIFT;
	return controller->is_discovery ? VB_NVME_RESPOND : vb_nvme_sync_all(request);
}

static enum vb_nvme_next set_property(struct vb_nvme_request *request)
{
	struct vb_nvme_controller *controller = request->sq->controller;
	uint32_t old = controller->cc, cc = (uint32_t)le64toh(request->command.property.value);

	if (le32toh(request->command.property.offset) != NVME_REG_CC)
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(property.offset));
	if (request->command.property.wide & 7)
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(property.wide));
	controller->cc = cc;
	if (NVME_CC_EN(cc) && !NVME_CC_EN(old))
		enable(controller);
	else if (!NVME_CC_EN(cc) && NVME_CC_EN(old))
		disable(controller);
	return NVME_CC_SHN(cc) && !NVME_CC_SHN(old) ? shut_down(request) : VB_NVME_RESPOND;
}

const struct vb_nvme_handler *vb_nvme_fabrics_handler(uint8_t fctype, uint16_t qid)
{
	static const struct vb_nvme_handler handlers[] = {
		[nvme_fabrics_type_property_set] = { .execute = set_property },
		[nvme_fabrics_type_connect] = { .execute = connect_queue,
						.prepare = prepare_connect,
						.length = sizeof(struct nvmf_connect_data) },
		[nvme_fabrics_type_property_get] = { .execute = get_property },
	};

	if (fctype >= VB_LEN(handlers) || (qid && fctype != nvme_fabrics_type_connect))
		return NULL;
	return handlers[fctype].execute ? &handlers[fctype] : NULL;
}
