/* A target with two paths: ANA on the wire, the Fence command, and a host that follows both. */
#include "nvme/rig.h"

#include <stdio.h>

#define INACCESSIBLE VB_NVME_PATH(NVME_SC_ANA_INACCESSIBLE)

static int make_two_paths(void **state)
{
	struct rig *rig;

	if (rig_make(state))
		return -1;
	rig = *state;
	rig->options[0] = "--listen";
	rig->options[1] = rig->other_address;
	rig_start(rig);
	rig_open(rig);
	return 0;
}

static void identify_controller(struct rig *rig, struct nvme_id_ctrl *id)
{
	const struct vb_nvme_command command = { .opcode = nvme_admin_identify,
						 .cdw10 = htole32(NVME_IDENTIFY_CNS_CTRL) };

	assert_int_equal(rig_admin(rig, command, sizeof(*id)), 0);
	memcpy(id, rig->raw.path.memory.base, sizeof(*id));
}

static void the_target_reports_and_enforces_ana(void **state)
{
	static const struct {
		const char *name;
		uint8_t state;
		uint16_t status;
	} cases[] = { { "non-optimized", 2, 0 },
		      { "inaccessible", 3, 0x302 },
		      { "persistent-loss", 4, 0x301 },
		      { "change", 15, 0x303 },
		      { "optimized", 1, 0 } };
	struct rig *rig = *state;
	struct nvme_id_ctrl id;

	identify_controller(rig, &id);
	assert_int_equal(id.cmic, 0x0b);
	assert_int_equal(le32toh(id.nanagrpid), 2);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_ASYNC_EVENT, 1 << 11), 0);
	for (size_t i = 0; i < VB_LEN(cases); i++) {
		rig_verbena("nvme ana %s %s --namespace 2", rig->address, cases[i].name);
		assert_int_equal(
			rig_admin(rig, (struct vb_nvme_command){ .opcode = nvme_admin_async_event },
				  0),
			0);
		assert_int_equal(rig_result(rig), 0x0c0302);
		/* A header of 16 bytes, then for each group 32 and its namespace. */
		assert_int_equal(rig_get_log(rig, NVME_LOG_LID_ANA, 88), 0);
		assert_int_equal(rig->data[0], i + 1);
		assert_int_equal(rig->data[8], 2);
		assert_int_equal(rig->data[16 + 16], 1);
		assert_int_equal(rig->data[52 + 16], cases[i].state);
		assert_int_equal(rig->data[52 + 32], 2);
		assert_int_equal(rig_io(rig, nvme_cmd_read, 2, 0, 1), cases[i].status);
		assert_int_equal(le16toh(rig->last.status) >> 1 & NVME_SC_DNR, 0);
		assert_int_equal(rig_io(rig, nvme_cmd_read, 1, 0, 1), 0);
	}
}

static bool is_in_use(struct rig *rig, uint32_t index, uint32_t nsid)
{
	struct vb_nvme_path_info path;

	assert_int_equal(vb_nvme_get_path(rig->host, index, nsid, &path), 0);
	return path.in_use;
}

static void write_until_in_use(struct rig *rig, uint32_t index, uint32_t nsid)
{
	vb_time deadline = vb_now() + RIG_PATIENCE;

	do {
		assert_true(vb_now() < deadline);
		rig_fill(rig->data, 8192, (uint64_t)vb_now());
		assert_int_equal(rig_execute(rig, VB_NVME_WRITE, nsid, 0, 16), 0);
		rig_check_file(rig, nsid, 0, rig->data, 8192);
	} while (!is_in_use(rig, index, nsid));
}

static void a_host_learns_the_paths_and_follows_their_states(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_options options = rig_options(rig);

	options.reconnect_ms = 1;
	rig_connect(rig, options);
	assert_int_equal(vb_nvme_get_info(rig->host)->path_count, 2);
	rig_verbena("nvme ana %s inaccessible --namespace 2", rig->address);
	write_until_in_use(rig, 1, 2);
	rig_verbena("nvme ana %s optimized", rig->address);
	rig_verbena("nvme ana %s non-optimized", rig->other_address);
	write_until_in_use(rig, 0, 2);
	assert_true(vb_nvme_get_info(rig->host)->failovers >= 2);

	rig_verbena("nvme ana %s inaccessible", rig->address);
	rig_verbena("nvme ana %s persistent-loss --namespace 1", rig->other_address);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 1), INACCESSIBLE);
	write_until_in_use(rig, 1, 2);
}

static void a_host_uses_the_addresses_that_it_is_given(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_options options = rig_options(rig);
	char addresses[200];

	options.flags = VB_NVME_NO_DISCOVERED_PATHS;
	rig_connect(rig, options);
	assert_int_equal(vb_nvme_get_info(rig->host)->path_count, 1);

	/* Nothing listens on the first. */
	snprintf(addresses, sizeof(addresses), "%.*s:9, %s", (int)strcspn(rig->address, ":"),
		 rig->address, rig->other_address);
	options.address = addresses;
	options.nqn = NULL;
	rig_connect(rig, options);
	assert_int_equal(vb_nvme_get_info(rig->host)->path_count, 2);
	write_until_in_use(rig, 1, 1);
}

static uint16_t fence(struct rig *rig, uint64_t instance)
{
	return rig_admin(rig,
			 (struct vb_nvme_command){ VB_NVME_ADMIN_FENCE, .fence = { instance } }, 0);
}

static void a_fence_ends_only_another_controller_of_the_same_host(void **state)
{
	struct rig *rig = *state, other = { 0 };
	struct vb_nvme_vendor_data vendor;
	struct nvme_id_ctrl id;

	identify_controller(rig, &id);
	memcpy(&vendor, id.vs, sizeof(vendor));
	assert_int_equal(fence(rig, vendor.instance), NVME_SC_INVALID_FIELD);
	rig_verbena("fault disk-delay 1min --command write");
	rig_fill(rig->data, 4096, 1);
	rig_send(rig, &rig->raw.io, rig_blocks(nvme_cmd_write, 1, 0, 8), 4096);
	assert_int_equal(rig_io(rig, nvme_cmd_flush, 1, 0, 1), 0);

	memcpy(other.address, rig->other_address, sizeof(other.address));
	rig_init(&other);
	strcpy(other.raw.identity.hostnqn, "stranger");
	assert_int_equal(vb_nvme_session_finish(&other.raw, vb_nvme_session_open(&other.raw)), 0);
	assert_int_equal(fence(&other, vendor.instance), NVME_SC_INVALID_FIELD);

	rig_open(&other);
	assert_int_equal(fence(&other, vendor.instance), 0);
	rig_await_close(&rig->raw.io);
	rig_await_close(&rig->raw.admin);
	assert_int_equal(fence(&other, vendor.instance), 0);
	rig_check_file(rig, 1, 0, NULL, 4096);
	vb_nvme_session_fini(&other.raw);
	vb_nvme_region_free(&other.memory);
	rig_verbena("fault clear");
}

#define PATHS_TEST(test) cmocka_unit_test_setup_teardown(test, make_two_paths, rig_free)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PATHS_TEST(the_target_reports_and_enforces_ana),
		PATHS_TEST(a_host_learns_the_paths_and_follows_their_states),
		PATHS_TEST(a_host_uses_the_addresses_that_it_is_given),
		PATHS_TEST(a_fence_ends_only_another_controller_of_the_same_host),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
