/*
 * Kills the target under load, 200 times. One host lives through it all, and after each restart
 * the files must equal the writes that were acknowledged to it.
 */
#include "nvme/rig.h"

#include <signal.h>
#include <stdlib.h>

#define KILLS 200
#define DEPTH 16
/* Each slot has its own part of both disks, so no two writes in flight overlap. */
#define SLOT_BLOCKS 128
#define SLOT_SIZE (SLOT_BLOCKS * RIG_BLOCK)

struct load {
	struct rig *rig;
	struct vb_random random;
	struct vb_nvme_io ios[DEPTH];
	unsigned in_flight;
	uint8_t model[2][DEPTH * SLOT_SIZE];
};

static void start_write(struct load *load, size_t slot)
{
	uint64_t most = vb_random_below(&load->random, 2) ? 8 : SLOT_BLOCKS / 2;
	uint32_t blocks = 1 + (uint32_t)vb_random_below(&load->random, most);
	struct vb_nvme_io *io = &load->ios[slot];

	*io = (struct vb_nvme_io){
		.op = vb_random_below(&load->random, 256) ? VB_NVME_WRITE : VB_NVME_WRITE_FUA,
		.nsid = 1 + (uint32_t)vb_random_below(&load->random, 2),
		.lba = slot * SLOT_BLOCKS + vb_random_below(&load->random, SLOT_BLOCKS - blocks),
		.blocks = blocks,
		.data = load->rig->data + slot * SLOT_SIZE,
	};
	rig_fill(io->data, blocks * RIG_BLOCK, vb_random_next(&load->random));
	assert_int_equal(vb_nvme_submit(load->rig->host, io), 0);
	load->in_flight++;
}

static void collect(struct load *load, int timeout_ms, bool go_on)
{
	struct vb_nvme_io *io;
	int count = vb_nvme_wait(load->rig->host, &io, 1, timeout_ms);

	assert_in_range(count, 0, 1);
	if (!count)
		return;
	assert_int_equal(io->status, 0);
	memcpy(load->model[io->nsid - 1] + io->lba * RIG_BLOCK, io->data, io->blocks * RIG_BLOCK);
	load->in_flight--;
	if (go_on)
		start_write(load, (size_t)(io - load->ios));
}

static void every_acknowledged_write_survives(void **state)
{
	static struct load load = { .random = { 1 } };
	struct rig *rig = load.rig = *state;

	rig_start(rig);
	rig_connect(rig, rig_options(rig));
	for (unsigned kills = 1; kills <= KILLS; kills++) {
		for (size_t slot = 0; slot < DEPTH; slot++)
			start_write(&load, slot);
		for (uint64_t i = vb_random_below(&load.random, 100); i < 100; i++)
			collect(&load, -1, true);
		collect(&load, 0, true);
		assert_int_equal(rig_stop(rig, SIGKILL), -1);

		rig_start(rig);
		while (load.in_flight)
			collect(&load, -1, false);
		for (uint32_t nsid = 1; nsid <= 2; nsid++)
			rig_check_file(rig, nsid, 0, load.model[nsid - 1], sizeof(load.model[0]));
		assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 1), 0);
		assert_int_equal(vb_nvme_get_info(rig->host)->reconnects, kills);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { RIG_TEST(every_acknowledged_write_survives) };

	setenv("VERBENA_LOG", "off", 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
