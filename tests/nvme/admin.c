/* Connecting, properties and admin commands, with the status of each way to get them wrong. */
#include "nvme/rig.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define INVALID_PARAMETER VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_PARAM)
#define IN_DATA(field) (VB_NVME_CONNECT_IN_DATA | offsetof(struct nvmf_connect_data, field))

static const struct vb_nvme_command keep_alive = { .opcode = nvme_admin_keep_alive };

static enum vb_nvme_cm_status rejection_of(struct rig *rig, struct vb_nvme_cm_request request)
{
	enum vb_nvme_cm_status status;
	struct vb_nvme_link link;

	assert_int_equal(rig_dial(rig, &link, request), -ECONNREFUSED);
	status = link.rejection;
	vb_nvme_link_close(&link);
	return status;
}

static void bad_queue_requests_are_rejected(void **state)
{
	struct vb_nvme_cm_request request = vb_nvme_link_request(1, 8, 1);
	struct rig *rig = *state;

	assert_int_equal(rejection_of(rig, vb_nvme_link_request(0, 32, 0)), 4);
	assert_int_equal(rejection_of(rig, vb_nvme_link_request(1, 256, 1)), 4);
	assert_int_equal(rejection_of(rig, vb_nvme_link_request(1, 0, 1)), 4);
	assert_int_equal(rejection_of(rig, vb_nvme_link_request(17, 8, 1)), 3);
	request.host_receive_size = htole16(2);
	assert_int_equal(rejection_of(rig, request), 5);
	request.format = htole16(1);
	assert_int_equal(rejection_of(rig, request), 2);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 1, 0, 1), 0);
}

/* Also puts the matching data in the buffer, to be spoilt by the caller. */
static struct vb_nvme_command make_connect(struct rig *rig, uint16_t qid)
{
	struct nvmf_connect_data *data = (void *)rig->data;

	*data = rig->raw.identity;
	if (qid == 0)
		data->cntlid = htole16(VB_NVME_ANY_CONTROLLER);
	return (struct vb_nvme_command){
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_connect,
		.connect = { .qid = htole16(qid), .last_entry = htole16(31) },
	};
}

static uint16_t send_connect(struct rig *rig, struct vb_nvme_link *link,
			     struct vb_nvme_command command)
{
	return rig_call(rig, link, command, sizeof(struct nvmf_connect_data));
}

static void expect_invalid(struct rig *rig, struct vb_nvme_link *link,
			   struct vb_nvme_command command, uint32_t where)
{
	assert_int_equal(send_connect(rig, link, command), INVALID_PARAMETER);
	assert_int_equal(rig_result(rig), where);
}

static void connect_names_the_bad_parameter(void **state)
{
	struct rig *rig = *state;
	struct nvmf_connect_data *data = (void *)rig->data;
	struct vb_nvme_command command = make_connect(rig, 0);
	struct vb_nvme_link link;

	rig_link(rig, &link, 0);
	assert_int_equal(rig_call(rig, &link, keep_alive, 0), NVME_SC_CMD_SEQ_ERROR);
	command.connect.last_entry = 0;
	expect_invalid(rig, &link, command, 44);
	command.connect.last_entry = htole16(32);
	expect_invalid(rig, &link, command, 44);
	expect_invalid(rig, &link, make_connect(rig, 1), 42);

	command = make_connect(rig, 0);
	data->subsysnqn[5] = 'x';
	expect_invalid(rig, &link, command, IN_DATA(subsysnqn));
	memset(data->hostnqn + 4, 'x', sizeof(data->hostnqn) - 4);
	expect_invalid(rig, &link, command, IN_DATA(hostnqn));
	command = make_connect(rig, 0);
	data->cntlid = htole16(1);
	expect_invalid(rig, &link, command, IN_DATA(cntlid));
	command.connect.format = htole16(1);
	assert_int_equal(send_connect(rig, &link, command),
			 VB_NVME_SPECIFIC(NVME_SC_CONNECT_FORMAT));

	assert_int_equal(send_connect(rig, &link, make_connect(rig, 0)), 0);
	assert_int_not_equal(rig_result(rig), le16toh(rig->raw.identity.cntlid));
	assert_int_equal(send_connect(rig, &link, make_connect(rig, 0)), NVME_SC_CMD_SEQ_ERROR);
	/* The controller is not enabled yet. */
	assert_int_equal(rig_call(rig, &link, keep_alive, 0), NVME_SC_CMD_SEQ_ERROR);
	vb_nvme_link_close(&link);
}

static void an_io_queue_joins_only_its_own_controller(void **state)
{
	struct rig *rig = *state;
	struct nvmf_connect_data *data = (void *)rig->data;
	struct vb_nvme_command command = make_connect(rig, 2);
	struct vb_nvme_link link;

	rig_link(rig, &link, 2);
	data->hostid[0] ^= 1;
	expect_invalid(rig, &link, command, IN_DATA(hostid));
	data->hostnqn[5] = 'x';
	expect_invalid(rig, &link, command, IN_DATA(hostnqn));
	data->cntlid = htole16(999);
	expect_invalid(rig, &link, command, IN_DATA(cntlid));
	assert_int_equal(send_connect(rig, &link, make_connect(rig, 2)), 0);
	assert_int_equal(rig_call(rig, &link, rig_blocks(nvme_cmd_read, 1, 0, 1), RIG_BLOCK), 0);
	assert_int_equal(le16toh(rig->last.qid), 2);
	assert_int_equal(le16toh(rig->last.sq_head), 2);

	/* The admin queue takes the others with it. */
	vb_nvme_link_close(&rig->raw.admin);
	rig_await_close(&link);
	rig_await_close(&rig->raw.io);
}

static void a_queue_id_is_used_once(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_link link;

	rig_link(rig, &link, 1);
	assert_int_equal(send_connect(rig, &link, make_connect(rig, 1)), NVME_SC_CMD_SEQ_ERROR);
	vb_nvme_link_close(&link);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 1, 0, 1), 0);
}

static void only_allowed_hosts_see_the_subsystem(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_options options = rig_options(rig);
	struct vb_nvme_subsystem_entry *entries;

	rig->options[0] = "--allow-host";
	rig->options[1] = RIG_HOST_NQN;
	rig_start(rig);
	assert_int_equal(vb_nvme_discover(&options, &entries), 1);
	assert_string_equal(entries[0].nqn, RIG_NQN);
	assert_string_equal(entries[0].port, strchr(rig->address, ':') + 1);
	assert_memory_equal(entries[0].address, rig->address, strcspn(rig->address, ":"));
	free(entries);

	options.host_nqn = RIG_HOST_NQN "2";
	assert_int_equal(vb_nvme_discover(&options, &entries), 0);
	free(entries);
	assert_int_equal(vb_nvme_connect(&options, &rig->host), -EACCES);
	rig_connect(rig, rig_options(rig));
}

static uint16_t property(struct rig *rig, uint8_t fctype, uint32_t offset, uint64_t value)
{
	const struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.fctype = fctype,
		.property = { offset == NVME_REG_CAP, .offset = htole32(offset), htole64(value) },
	};

	return rig_admin(rig, command, 0);
}

static uint64_t get_property(struct rig *rig, uint32_t offset)
{
	assert_int_equal(property(rig, nvme_fabrics_type_property_get, offset, 0), 0);
	return rig_result(rig);
}

static void set_cc(struct rig *rig, uint64_t value)
{
	assert_int_equal(property(rig, nvme_fabrics_type_property_set, NVME_REG_CC, value), 0);
}

static uint16_t get_feature(struct rig *rig, uint32_t id)
{
	return rig_admin(
		rig, (struct vb_nvme_command){ nvme_admin_get_features, .cdw10 = htole32(id) }, 0);
}

static void reset_and_shutdown_follow_cc(void **state)
{
	struct rig *rig = *state;
	uint64_t cc = get_property(rig, NVME_REG_CC);
	const uint32_t spoilers[] = { NVME_SET(3, CC_MPS), NVME_SET(1, CC_IOSQES),
				      NVME_SET(6, CC_IOSQES), NVME_SET(1, CC_IOCQES) };

	assert_int_equal(NVME_CAP_MQES(get_property(rig, NVME_REG_CAP)), 255);
	/* The NVM command set is bit 37. */
	assert_int_equal(get_property(rig, NVME_REG_CAP) >> 32, 0x20);
	assert_int_equal(get_property(rig, NVME_REG_VS), 0x10400);
	assert_int_equal(property(rig, nvme_fabrics_type_property_get, NVME_REG_AQA, 0),
			 NVME_SC_INVALID_FIELD);
	assert_int_equal(property(rig, nvme_fabrics_type_property_set, NVME_REG_VS, 0),
			 NVME_SC_INVALID_FIELD);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_VOLATILE_WC, 0), 0);

	set_cc(rig, 0);
	assert_int_equal(get_property(rig, NVME_REG_CSTS), 0);
	rig_await_close(&rig->raw.io);
	for (size_t i = 0; i < VB_LEN(spoilers); i++) {
		set_cc(rig, cc ^ spoilers[i]);
		assert_int_equal(get_property(rig, NVME_REG_CSTS), NVME_SET(1, CSTS_CFS));
		set_cc(rig, 0);
	}
	set_cc(rig, cc);
	assert_int_equal(get_feature(rig, NVME_FEAT_FID_VOLATILE_WC), 0);
	assert_int_equal(rig_result(rig), 1);
	assert_int_equal(rig_open_io(rig, 4), 0);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 1), 0);

	set_cc(rig, cc | NVME_SET(NVME_CC_SHN_NORMAL, CC_SHN));
	assert_int_equal(NVME_CSTS_SHST(get_property(rig, NVME_REG_CSTS)), NVME_CSTS_SHST_CMPLT);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 1), NVME_SC_CMD_SEQ_ERROR);
}

static uint16_t identify(struct rig *rig, uint8_t what, uint32_t nsid)
{
	const struct vb_nvme_command command = { .opcode = nvme_admin_identify,
						 .nsid = htole32(nsid),
						 .cdw10 = htole32(what) };

	return rig_admin(rig, command, NVME_IDENTIFY_DATA_SIZE);
}

static void identify_describes_the_disks(void **state)
{
	struct rig *rig = *state;
	const struct nvme_id_ctrl *controller = (void *)rig->data;
	const struct nvme_id_ns *ns = (void *)rig->data;
	const struct nvme_ns_list *list = (void *)rig->data;

	assert_int_equal(identify(rig, NVME_IDENTIFY_CNS_CTRL, 0), 0);
	assert_string_equal(controller->subnqn, RIG_NQN);
	assert_int_equal(controller->cntlid, rig->raw.identity.cntlid);
	assert_int_equal(4096 << controller->mdts, 1 << 20);
	assert_int_equal(le32toh(controller->nn), 2);
	assert_int_equal(identify(rig, NVME_IDENTIFY_CNS_NS, 2), 0);
	assert_int_equal(le64toh(ns->nsze), RIG_BLOCKS);
	assert_int_equal(1 << ns->lbaf[0].ds, RIG_BLOCK);
	assert_int_equal(identify(rig, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 1), 0);
	assert_int_equal(le32toh(list->ns[0]), 2);
	assert_int_equal(list->ns[1], 0);

	assert_int_equal(identify(rig, NVME_IDENTIFY_CNS_NS, 0), NVME_SC_INVALID_NS);
	assert_int_equal(identify(rig, NVME_IDENTIFY_CNS_NS_DESC_LIST, 3), NVME_SC_INVALID_NS);
	assert_int_equal(identify(rig, 0x7f, 1), NVME_SC_INVALID_FIELD);
	assert_int_equal(
		rig_admin(rig, (struct vb_nvme_command){ .opcode = nvme_admin_format_nvm }, 0),
		NVME_SC_INVALID_OPCODE);
}

static void features_keep_what_is_set(void **state)
{
	const struct vb_nvme_command get_host_id = { .opcode = nvme_admin_get_features,
						     .cdw10 = htole32(NVME_FEAT_FID_HOST_ID),
						     .cdw11 = htole32(1) };
	struct rig *rig = *state;

	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_KATO, 99901), 0);
	assert_int_equal(get_feature(rig, NVME_FEAT_FID_KATO), 0);
	assert_int_equal(rig_result(rig), 100000);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_TEMP_THRESH, 350), 0);
	assert_int_equal(get_feature(rig, NVME_FEAT_FID_TEMP_THRESH), 0);
	assert_int_equal(rig_result(rig), 350);
	assert_int_equal(
		get_feature(rig, NVME_FEAT_FID_TEMP_THRESH | NVME_GET_FEATURES_SEL_DEFAULT << 8),
		0);
	assert_int_equal(rig_result(rig), 0xffff);
	assert_int_equal(rig_admin(rig, get_host_id, 16), 0);
	assert_memory_equal(rig->data, rig->raw.identity.hostid, 16);

	assert_int_equal(get_feature(rig, NVME_FEAT_FID_IRQ_COALESCE), NVME_SC_INVALID_FIELD);
	assert_int_equal(get_feature(rig, 0xc0), NVME_SC_INVALID_FIELD);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_POWER_MGMT, 1), NVME_SC_INVALID_FIELD);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_NUM_QUEUES, 0), NVME_SC_CMD_SEQ_ERROR);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_VOLATILE_WC | 1U << 31, 0),
			 VB_NVME_SPECIFIC(NVME_SC_FEATURE_NOT_SAVEABLE));
}

static void logs_tell_what_happened(void **state)
{
	struct rig *rig = *state;
	const struct nvme_error_log_page *error = (void *)rig->data;
	const struct nvme_smart_log *health = (void *)rig->data;
	const struct nvme_cmd_effects_log *effects = (void *)rig->data;
	struct vb_nvme_command far = { .opcode = nvme_admin_get_log_page,
				       .log = { NVME_LOG_LID_SMART,
						.offset = htole64(1ULL << 40) } };

	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 2000), 0);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 2, RIG_BLOCKS, 1), NVME_SC_LBA_RANGE);
	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_ERROR, 2 * sizeof(*error)), 0);
	assert_int_equal(le64toh(error->error_count), 1);
	assert_int_equal(le16toh(error->status_field) >> 1, NVME_SC_LBA_RANGE | NVME_SC_DNR);
	assert_int_equal(le16toh(error->parm_error_location), 40);
	assert_int_equal(le64toh(error->lba), RIG_BLOCKS);
	assert_int_equal(le32toh(error->nsid), 2);
	assert_int_equal(error[1].error_count, 0);

	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_SMART, sizeof(*health)), 0);
	assert_int_equal(health->host_writes[0], 1);
	assert_int_equal(health->data_units_written[0], 2);
	assert_int_equal(health->host_reads[0], 0);
	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_CMD_EFFECTS, sizeof(*effects)), 0);
	assert_int_equal(le32toh(effects->iocs[nvme_cmd_write]), 3);
	assert_int_equal(effects->iocs[nvme_cmd_compare], 0);

	/* What lies past a page is zeroes, and not an earlier command's data. */
	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_FW_SLOT, 4096), 0);
	assert_int_equal(effects->iocs[nvme_cmd_write], 0);
	assert_int_equal(rig_admin(rig, far, 4), NVME_SC_INVALID_FIELD);
	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_DISCOVER, 1024),
			 VB_NVME_SPECIFIC(NVME_SC_INVALID_LOG_PAGE));
}

static void each_namespace_has_its_own_smart_log(void **state)
{
	struct rig *rig = *state;
	const struct nvme_smart_log *health = (void *)rig->data;
	struct vb_nvme_command command = {
		.opcode = nvme_admin_get_log_page,
		.log = { NVME_LOG_LID_SMART, .last_dword_low = htole16(sizeof(*health) / 4 - 1) },
	};

	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 8), 0);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 2, 0, 8), 0);
	for (uint32_t nsid = 0; nsid <= 2; nsid++) {
		command.nsid = htole32(nsid);
		assert_int_equal(rig_admin(rig, command, sizeof(*health)), 0);
		assert_int_equal(health->host_writes[0], nsid != 2);
		assert_int_equal(health->host_reads[0], nsid != 1);
	}
	command.nsid = htole32(3);
	assert_int_equal(rig_admin(rig, command, sizeof(*health)), NVME_SC_INVALID_NS);
}

static void request_event(struct rig *rig, uint16_t id)
{
	rig_send(rig, &rig->raw.admin,
		 (struct vb_nvme_command){ .opcode = nvme_admin_async_event, .id = htole16(id) },
		 0);
}

static void a_grown_file_is_announced_once(void **state)
{
	struct rig *rig = *state;
	const struct nvme_ns_list *changed = (void *)rig->data;

	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_NA), 0);
	request_event(rig, 7);
	request_event(rig, 7);
	assert_return_code(truncate(rig->paths[1], 2 * RIG_DISK_SIZE), errno);
	assert_int_equal(rig_admin(rig, keep_alive, 0), 0);
	assert_int_equal(le16toh(rig->last.id), 7);
	assert_int_equal(rig_result(rig), NVME_AER_NOTICE | NVME_LOG_LID_CHANGED_NS << 16);
	assert_int_equal(rig_receive(rig, &rig->raw.admin), 0);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 2, RIG_BLOCKS, 1), 0);

	assert_return_code(truncate(rig->paths[0], 2 * RIG_DISK_SIZE), errno);
	assert_int_equal(rig_admin(rig, keep_alive, 0), 0);
	assert_int_equal(rig->last.id, 0);
	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_CHANGED_NS, sizeof(*changed)), 0);
	assert_int_equal(le32toh(changed->ns[0]), 1);
	assert_int_equal(le32toh(changed->ns[1]), 2);
	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_CHANGED_NS, sizeof(*changed)), 0);
	assert_int_equal(changed->ns[0], 0);
}

static void event_requests_are_limited_and_can_be_aborted(void **state)
{
	struct vb_nvme_command abort = { .opcode = nvme_admin_abort_cmd,
					 .cdw10 = htole32(2 << 16) };
	struct rig *rig = *state;

	for (uint16_t id = 1; id <= 5; id++)
		request_event(rig, id);
	assert_int_equal(rig_receive(rig, &rig->raw.admin), VB_NVME_SPECIFIC(NVME_SC_ASYNC_LIMIT));
	assert_int_equal(le16toh(rig->last.id), 5);

	assert_int_equal(rig_admin(rig, abort, 0), NVME_SC_ABORT_REQ);
	assert_int_equal(le16toh(rig->last.id), 2);
	assert_int_equal(rig_receive(rig, &rig->raw.admin), 0);
	assert_int_equal(rig_result(rig), 0);
	assert_int_equal(rig_admin(rig, abort, 0), 0);
	assert_int_equal(rig_result(rig), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_OPEN_TEST(bad_queue_requests_are_rejected),
		RIG_OPEN_TEST(connect_names_the_bad_parameter),
		RIG_OPEN_TEST(an_io_queue_joins_only_its_own_controller),
		RIG_OPEN_TEST(a_queue_id_is_used_once),
		RIG_TEST(only_allowed_hosts_see_the_subsystem),
		RIG_OPEN_TEST(reset_and_shutdown_follow_cc),
		RIG_OPEN_TEST(identify_describes_the_disks),
		RIG_OPEN_TEST(features_keep_what_is_set),
		RIG_OPEN_TEST(logs_tell_what_happened),
		RIG_OPEN_TEST(each_namespace_has_its_own_smart_log),
		RIG_OPEN_TEST(a_grown_file_is_announced_once),
		RIG_OPEN_TEST(event_requests_are_limited_and_can_be_aborted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
