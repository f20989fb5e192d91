/* The faults of disks that `verbena fault` injects. */
#include "nvme/rig.h"

#define READ_ERROR 0x281
#define MODEL_BLOCKS 1024

static int make_faulty(void **state)
{
	struct rig *rig;

	if (rig_make(state))
		return -1;
	rig = *state;
	rig->options[0] = "--allow-power-cuts";
	rig_start(rig);
	rig_connect(rig, rig_options(rig));
	return 0;
}

/* This process is still in the fabric when the next target starts. */
static int clear_and_free(void **state)
{
	rig_verbena("fault clear");
	return rig_free(state);
}

static uint64_t reconnects(const struct rig *rig)
{
	return vb_nvme_get_info(rig->host)->reconnects;
}

static void the_nth_command_fails_and_does_nothing(void **state)
{
	struct rig *rig = *state;

	rig_verbena("fault disk-error capacity-exceeded --command write --nth 3 --count 2");
	rig_fill(rig->data, 8192, 1);
	for (uint64_t n = 1; n <= 6; n++) {
		bool struck = n == 3 || n == 4;

		assert_int_equal(rig_execute(rig, VB_NVME_FLUSH, 2, 0, 0), 0);
		assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 1, 16 * n, 16), struck ? 0x81 : 0);
		rig_check_file(rig, 1, 16 * n, struck ? NULL : rig->data, 8192);
	}
}

static void bad_blocks_stay_bad(void **state)
{
	static const struct {
		uint64_t lba;
		uint32_t blocks;
		uint16_t status;
	} cases[] = { { 92, 8, 0 },  { 93, 8, READ_ERROR },  { 199, 1, READ_ERROR },
		      { 200, 8, 0 }, { 0, 300, READ_ERROR }, { 150, 1, READ_ERROR } };
	struct rig *rig = *state;

	rig_verbena("fault disk-error read-error --blocks 100-199 --namespace 2");
	for (size_t i = 0; i < VB_LEN(cases); i++) {
		uint64_t lba = cases[i].lba;
		uint32_t blocks = cases[i].blocks;

		assert_int_equal(rig_execute(rig, VB_NVME_READ, 2, lba, blocks), cases[i].status);
		assert_int_equal(rig_execute(rig, VB_NVME_DEALLOCATE, 2, lba, blocks),
				 cases[i].status);
		assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, lba, blocks), 0);
	}
	assert_int_equal(rig_execute(rig, VB_NVME_FLUSH, 2, 0, 0), 0);
	rig_verbena("fault clear");
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 2, 100, 1), 0);
}

static void a_delayed_command_holds_up_no_other(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_io slow = { VB_NVME_READ, 1, .lba = 7, .blocks = 1, .data = rig->data };
	struct vb_nvme_io quick = slow, *done;
	vb_time began;

	rig_verbena("fault disk-delay 50ms --blocks 5");
	began = vb_now();
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 5, 1), 0);
	assert_true(vb_now() - began >= 50 * VB_MS);

	rig_verbena("fault disk-delay 1min --blocks 7");
	quick.lba = 8;
	assert_int_equal(vb_nvme_submit(rig->host, &slow) || vb_nvme_submit(rig->host, &quick), 0);
	assert_int_equal(vb_nvme_wait(rig->host, &done, 1, -1), 1);
	assert_ptr_equal(done, &quick);
	vb_nvme_wake(rig->host);
	assert_int_equal(vb_nvme_wait(rig->host, &done, 1, -1), 0);
}

static void a_hung_command_is_sent_again_and_at_last_given_up(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_options options = rig_options(rig);

	options.io_timeout_ms = 20;
	rig_connect(rig, options);
	rig_verbena("fault disk-hang write --blocks 64");
	rig_fill(rig->data, 8192, 1);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 2, 64, 16), 0x371);
	assert_int_equal(reconnects(rig), 5);
	rig_check_file(rig, 2, 64, NULL, 8192);

	options.io_timeout_ms = 300;
	rig_connect(rig, options);
	rig_verbena("fault disk-hang");
	rig_fill(rig->data, 8192, 1);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 2, 0, 16), 0);
	assert_true(reconnects(rig) >= 1);
	rig_check_file(rig, 2, 0, rig->data, 8192);
}

static void a_reset_loses_nothing(void **state)
{
	struct rig *rig = *state;

	rig_fill(rig->data, 8192, 1);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 1, 0, 16), 0);
	rig_verbena("fault disk-reset");
	rig_verbena("fault disk-reset --command write --nth 2");
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 1, 16, 16), 0);
	assert_int_equal(reconnects(rig), 1);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 1, 32, 16), 0);
	assert_int_equal(reconnects(rig), 2);
	for (uint64_t lba = 0; lba <= 32; lba += 16)
		rig_check_file(rig, 1, lba, rig->data, 8192);
}

struct model {
	uint8_t current[MODEL_BLOCKS * RIG_BLOCK], durable[MODEL_BLOCKS * RIG_BLOCK];
};

static void change_at_random(struct rig *rig, uint32_t nsid, struct model *model,
			     struct vb_random *random)
{
	static const enum vb_nvme_op ops[] = { VB_NVME_WRITE,	     VB_NVME_WRITE,
					       VB_NVME_WRITE,	     VB_NVME_WRITE_FUA,
					       VB_NVME_WRITE_ZEROES, VB_NVME_WRITE_ZEROES_SPARSE,
					       VB_NVME_DEALLOCATE };
	enum vb_nvme_op op = ops[vb_random_below(random, VB_LEN(ops))];
	uint32_t blocks =
		1 + (uint32_t)vb_random_below(random, vb_random_below(random, 4) ? 20 : 600);
	uint64_t lba = vb_random_below(random, MODEL_BLOCKS - blocks);
	size_t size = (size_t)blocks * RIG_BLOCK;

	memset(rig->data, 0, size);
	if (op == VB_NVME_WRITE || op == VB_NVME_WRITE_FUA)
		rig_fill(rig->data, size, vb_random_next(random));
	assert_int_equal(rig_execute(rig, op, nsid, lba, blocks), 0);
	memcpy(model->current + lba * RIG_BLOCK, rig->data, size);
	if (op == VB_NVME_WRITE_FUA)
		memcpy(model->durable + lba * RIG_BLOCK, rig->data, size);
	if (vb_random_below(random, 20) == 0) {
		assert_int_equal(rig_execute(rig, VB_NVME_FLUSH, nsid, 0, 0), 0);
		memcpy(model->durable, model->current, sizeof(model->durable));
	}
}

static void a_power_cut_loses_exactly_what_was_not_flushed(void **state)
{
	static struct model models[2];
	struct vb_random random = { 1 };
	struct rig *rig = *state;

	for (unsigned cuts = 1; cuts <= 8; cuts++) {
		for (unsigned i = 0; i < 60; i++)
			change_at_random(rig, 1 + i % 2, &models[i % 2], &random);
		for (uint32_t i = 0; i < 2; i++)
			rig_check_file(rig, 1 + i, 0, models[i].current, sizeof(models[i].current));
		if (cuts % 2)
			rig_verbena("fault power-cut");
		else
			rig_verbena("fault power-cut --command read");
		assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 1), 0);
		assert_int_equal(reconnects(rig), cuts);
		for (uint32_t i = 0; i < 2; i++) {
			rig_check_file(rig, 1 + i, 0, models[i].durable, sizeof(models[i].durable));
			memcpy(models[i].current, models[i].durable, sizeof(models[i].durable));
		}
	}
}

#define FAULT_TEST(test) cmocka_unit_test_setup_teardown(test, make_faulty, clear_and_free)

int main(void)
{
	const struct CMUnitTest tests[] = {
		FAULT_TEST(the_nth_command_fails_and_does_nothing),
		FAULT_TEST(bad_blocks_stay_bad),
		FAULT_TEST(a_delayed_command_holds_up_no_other),
		FAULT_TEST(a_hung_command_is_sent_again_and_at_last_given_up),
		FAULT_TEST(a_reset_loses_nothing),
		FAULT_TEST(a_power_cut_loses_exactly_what_was_not_flushed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
