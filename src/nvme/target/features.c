/* Get Features and Set Features. Nothing can be saved. */
#include "nvme/target/handlers.h"

#define SAVE (UINT32_C(1) << 31)
#define CAPABILITY_CHANGEABLE 4
#define EXTENDED_HOST_ID 1
#define TEMPERATURE_SENSOR (0xf << 16)
#define TEMPERATURE_UNDER (1 << 20)
#define ALL_QUEUES ((VB_NVME_MAX_IO_QUEUES - 1) * 0x10001)

static const struct feature {
	bool supported, for_discovery;
	uint32_t initial;
	uint32_t kept;	  /* the bits that a host may change */
	uint32_t refused; /* those that ask for what is not there */
} features[NVME_FEAT_FID_KATO + 1] = {
	[NVME_FEAT_FID_ARBITRATION] = { true, .initial = 7, .kept = 0xffffff07 },
	[NVME_FEAT_FID_POWER_MGMT] = { true, .kept = 0xe0, .refused = 0x1f },
	[NVME_FEAT_FID_TEMP_THRESH] = { true, .initial = 0xffff, .kept = 0xffff },
	[NVME_FEAT_FID_ERR_RECOVERY] = { true, .kept = 0xffff, .refused = 1 << 16 },
	[NVME_FEAT_FID_VOLATILE_WC] = { true, .initial = 1, .kept = 1 },
	[NVME_FEAT_FID_NUM_QUEUES] = { true, .initial = ALL_QUEUES },
	[NVME_FEAT_FID_WRITE_ATOMIC] = { true, .kept = 1 },
	[NVME_FEAT_FID_ASYNC_EVENT] = { true, true,
					.kept = 0xff | NVME_CTRL_OAES_NA | NVME_CTRL_OAES_ANA },
	[NVME_FEAT_FID_KATO] = { true, true, .kept = UINT32_MAX },
};

void vb_nvme_features_reset(struct vb_nvme_controller *controller)
{
	for (unsigned id = 0; id < NVME_FEAT_FID_KATO; id++)
		vb_store(&controller->features[id], features[id].initial);
	controller->under_temperature = 0;
}

void vb_nvme_set_keep_alive(struct vb_nvme_controller *controller, uint32_t timeout_ms)
{
	uint64_t units = ((uint64_t)timeout_ms + VB_NVME_KEEP_ALIVE_UNIT_MS - 1) /
			 VB_NVME_KEEP_ALIVE_UNIT_MS;

	vb_store(&controller->features[NVME_FEAT_FID_KATO],
		 (uint32_t)VB_MIN(units * VB_NVME_KEEP_ALIVE_UNIT_MS, UINT32_MAX));
	vb_nvme_controller_keep_alive(controller);
}

static uint8_t feature_id(const struct vb_nvme_request *request)
{
	return (uint8_t)le32toh(request->command.cdw10);
}

static unsigned selection(const struct vb_nvme_request *request)
{
	return (le32toh(request->command.cdw10) >> 8) & 7;
}

static bool prepare_host_id(struct vb_nvme_request *request)
{
	/* Connect has set it. */
	if (request->command.opcode == nvme_admin_set_features)
		return vb_nvme_refuse(request, NVME_SC_CMD_SEQ_ERROR, VB_NVME_FIELD(cdw10));
	if (selection(request) == NVME_GET_FEATURES_SEL_SUPPORTED)
		return true;
	if (!(le32toh(request->command.cdw11) & EXTENDED_HOST_ID))
		return vb_nvme_refuse(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw11));
	request->length = sizeof(request->sq->controller->host_id);
	return true;
}

bool vb_nvme_features_prepare(struct vb_nvme_request *request)
{
	bool is_discovery = request->sq->controller->is_discovery;
	uint32_t sensor = le32toh(request->command.cdw11) & TEMPERATURE_SENSOR;
	uint8_t id = feature_id(request);

	if (id == NVME_FEAT_FID_HOST_ID && !is_discovery)
		return prepare_host_id(request);
	if (id >= VB_LEN(features) ||
	    !(is_discovery ? features[id].for_discovery : features[id].supported))
		return vb_nvme_refuse(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw10));
	if (id == NVME_FEAT_FID_TEMP_THRESH && sensor && sensor != TEMPERATURE_SENSOR)
		return vb_nvme_refuse(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw11));
	return true;
}

static bool means_under_temperature(const struct vb_nvme_request *request)
{
	return feature_id(request) == NVME_FEAT_FID_TEMP_THRESH &&
	       (le32toh(request->command.cdw11) & TEMPERATURE_UNDER);
}

enum vb_nvme_next vb_nvme_get_features(struct vb_nvme_request *request)
{
	const struct vb_nvme_controller *controller = request->sq->controller;
	bool current = selection(request) == NVME_GET_FEATURES_SEL_CURRENT;
	uint8_t id = feature_id(request);

	if (selection(request) > NVME_GET_FEATURES_SEL_SUPPORTED)
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw10));
	if (selection(request) == NVME_GET_FEATURES_SEL_SUPPORTED)
		request->result = id == NVME_FEAT_FID_HOST_ID ? 0 : CAPABILITY_CHANGEABLE;
	else if (id == NVME_FEAT_FID_HOST_ID)
		memcpy(request->data, controller->host_id, sizeof(controller->host_id));
	else if (means_under_temperature(request))
		request->result = current ? controller->under_temperature : 0;
	else
		request->result =
			current ? vb_load(&controller->features[id]) : features[id].initial;
	return VB_NVME_RESPOND;
}

static enum vb_nvme_next set_queue_count(struct vb_nvme_request *request, uint32_t wanted)
{
	struct vb_nvme_controller *controller = request->sq->controller;
	bool has_io_queues = false;

	if ((uint16_t)wanted == UINT16_MAX || wanted >> 16 == UINT16_MAX)
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw11));
	pthread_mutex_lock(&controller->subsystem->lock);
	for (unsigned qid = 1; qid < VB_LEN(controller->queues); qid++)
		has_io_queues |= controller->queues[qid] != NULL;
	pthread_mutex_unlock(&controller->subsystem->lock);
	if (has_io_queues)
		return vb_nvme_fail(request, NVME_SC_CMD_SEQ_ERROR, VB_NVME_FIELD(cdw10));
	request->result = ALL_QUEUES;
	return VB_NVME_RESPOND;
}

enum vb_nvme_next vb_nvme_set_features(struct vb_nvme_request *request)
{
	struct vb_nvme_controller *controller = request->sq->controller;
	uint32_t value = le32toh(request->command.cdw11);
	uint8_t id = feature_id(request);

	if (le32toh(request->command.cdw10) & SAVE)
		return vb_nvme_fail(request, VB_NVME_SPECIFIC(NVME_SC_FEATURE_NOT_SAVEABLE),
				    VB_NVME_FIELD(cdw10));
	if (value & features[id].refused)
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw11));
	if (id == NVME_FEAT_FID_NUM_QUEUES)
		return set_queue_count(request, value);
	value &= features[id].kept;
	if (id == NVME_FEAT_FID_KATO)
		vb_nvme_set_keep_alive(controller, value);
	else if (means_under_temperature(request))
		controller->under_temperature = value;
	else
		vb_store(&controller->features[id], value);
	/* Without a write cache the host sends no Flush, not even for what it wrote before. */
	return id == NVME_FEAT_FID_VOLATILE_WC && !value ? vb_nvme_sync_all(request)
							 : VB_NVME_RESPOND;
}
