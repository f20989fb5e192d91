/* The NVM command set and its SGLs, checked against the backing files. */
#include "nvme/rig.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MIB_BLOCKS 2048

static void transfers_of_every_size_reach_the_file(void **state)
{
	static const uint32_t sizes[] = { 1, 7, 8, 9, 32, 33, 255, MIB_BLOCKS };
	struct rig *rig = *state;

	for (uint32_t nsid = 1; nsid <= 2; nsid++) {
		for (size_t i = 0; i < VB_LEN(sizes); i++) {
			size_t length = sizes[i] * RIG_BLOCK;
			uint64_t lba = RIG_BLOCKS - sizes[i] - i;

			rig_fill(rig->data, length, nsid << 16 | i);
			assert_int_equal(rig_io(rig, nvme_cmd_write, nsid, lba, sizes[i]), 0);
			rig_check_file(rig, nsid, lba, rig->data, length);
			memset(rig->data, 0xee, length + 1);
			assert_int_equal(rig_io(rig, nvme_cmd_read, nsid, lba, sizes[i]), 0);
			rig_check_file(rig, nsid, lba, rig->data, length);
			assert_int_equal(rig->data[length], 0xee);
		}
	}
}

static uint16_t write_in_capsule(struct rig *rig, uint64_t offset, uint32_t sent)
{
	struct vb_nvme_command command = rig_blocks(nvme_cmd_write, 1, 5, 2);

	command.sgl = vb_nvme_sgl_in_capsule(offset, 2 * RIG_BLOCK);
	return rig_call(rig, &rig->raw.io, command, sent);
}

static void in_capsule_data_stays_within_the_capsule(void **state)
{
	struct vb_nvme_command read = rig_blocks(nvme_cmd_read, 1, 0, 1);
	struct rig *rig = *state;

	rig_fill(rig->data, 4096, 1);
	assert_int_equal(write_in_capsule(rig, 0, 1023), NVME_SC_SGL_INVALID_DATA);
	assert_int_equal(write_in_capsule(rig, 3073, 4096), NVME_SC_SGL_INVALID_DATA);
	assert_int_equal(write_in_capsule(rig, 4097, 4096), NVME_SC_SGL_INVALID_OFFSET);
	assert_int_equal(write_in_capsule(rig, UINT64_MAX - 511, 4096), NVME_SC_SGL_INVALID_OFFSET);
	read.sgl = vb_nvme_sgl_in_capsule(0, RIG_BLOCK);
	assert_int_equal(rig_call(rig, &rig->raw.io, read, RIG_BLOCK), NVME_SC_SGL_INVALID_TYPE);
	rig_check_file(rig, 1, 0, NULL, RIG_DISK_SIZE);

	assert_int_equal(write_in_capsule(rig, 3072, 4096), 0);
	rig_check_file(rig, 1, 5, rig->data + 3072, 1024);
}

static void bad_commands_get_their_status_and_change_nothing(void **state)
{
	struct vb_nvme_command write = rig_blocks(nvme_cmd_write, 1, 0, 8);
	struct rig *rig = *state;
	struct vb_nvme_link *io = &rig->raw.io;

	rig_fill(rig->data, RIG_BUFFER_SIZE, 1);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, RIG_BLOCKS - 1, 2), NVME_SC_LBA_RANGE);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, UINT64_MAX, 2), NVME_SC_LBA_RANGE);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 1ULL << 55, 1), NVME_SC_LBA_RANGE);
	assert_int_equal(rig_io(rig, nvme_cmd_write_zeroes, 1, 1, RIG_BLOCKS), NVME_SC_LBA_RANGE);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 0, 0, 1), NVME_SC_INVALID_NS);
	assert_int_equal(rig_io(rig, nvme_cmd_write, NVME_NSID_ALL, 0, 1), NVME_SC_INVALID_NS);
	assert_int_equal(rig_io(rig, nvme_cmd_flush, 3, 0, 1), NVME_SC_INVALID_NS);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, MIB_BLOCKS + 1), NVME_SC_INVALID_FIELD);
	assert_int_equal(rig_io(rig, nvme_cmd_compare, 1, 0, 1), NVME_SC_INVALID_OPCODE);
	assert_int_equal(rig_call(rig, io, write, 4095), NVME_SC_SGL_INVALID_DATA);
	assert_int_equal(rig_call(rig, io, write, 0), NVME_SC_SGL_INVALID_DATA);
	assert_true(le16toh(rig->last.status) >> 1 & NVME_SC_DNR);
	write.flags = VB_NVME_FLAGS_SGL; /* the rig flips it, which asks for PRPs */
	assert_int_equal(rig_call(rig, io, write, 4096), NVME_SC_INVALID_FIELD);
	write.flags = 1; /* fused */
	assert_int_equal(rig_call(rig, io, write, 4096), NVME_SC_INVALID_FIELD);
	write.flags = 0;
	write.sgl.kind = 0x20; /* a segment */
	assert_int_equal(rig_call(rig, io, write, 4096), NVME_SC_SGL_INVALID_TYPE);
	rig_check_file(rig, 1, 0, NULL, RIG_DISK_SIZE);
}

static uint16_t deallocate(struct rig *rig, uint32_t nsid, const uint64_t ranges[][2],
			   uint32_t count)
{
	const struct vb_nvme_command command = { .opcode = nvme_cmd_dsm,
						 .nsid = htole32(nsid),
						 .cdw10 = htole32(count - 1),
						 .cdw11 = htole32(NVME_DSMGMT_AD) };
	struct nvme_dsm_range *list = (void *)rig->data;

	for (uint32_t i = 0; i < count; i++)
		list[i] = (struct nvme_dsm_range){ .slba = htole64(ranges[i][0]),
						   .nlb = htole32((uint32_t)ranges[i][1]) };
	return rig_call(rig, &rig->raw.io, command, count * sizeof(*list));
}

static void zeroing_and_deallocation_touch_only_their_blocks(void **state)
{
	static const uint64_t good[][2] = { { 1, 2 }, { 9, 0 }, { 1024, 1024 } };
	static const uint64_t bad[][2] = { { 4, 2 }, { RIG_BLOCKS, 1 } };
	static uint8_t model[MIB_BLOCKS * RIG_BLOCK];
	struct rig *rig = *state;
	struct stat info;

	for (uint32_t nsid = 1; nsid <= 2; nsid++) {
		rig_fill(model, sizeof(model), nsid);
		memcpy(rig->data, model, sizeof(model));
		assert_int_equal(rig_io(rig, nvme_cmd_write, nsid, 0, MIB_BLOCKS), 0);
		assert_int_equal(rig_io(rig, nvme_cmd_write_zeroes, nsid, 11, 1001), 0);
		assert_int_equal(deallocate(rig, nsid, bad, VB_LEN(bad)), NVME_SC_LBA_RANGE);
		assert_int_equal(deallocate(rig, nsid, good, VB_LEN(good)), 0);
		assert_int_equal(rig_io(rig, nvme_cmd_flush, NVME_NSID_ALL, 0, 1), 0);
		memset(model + 11 * RIG_BLOCK, 0, 1001 * RIG_BLOCK);
		memset(model + 1 * RIG_BLOCK, 0, 2 * RIG_BLOCK);
		memset(model + 1024 * RIG_BLOCK, 0, 1024 * RIG_BLOCK);
		rig_check_file(rig, nsid, 0, model, sizeof(model));
		assert_return_code(stat(rig->paths[nsid - 1], &info), errno);
		assert_int_equal(info.st_size, RIG_DISK_SIZE);
		assert_in_range(info.st_blocks, 1, MIB_BLOCKS * 3 / 4);
	}
}

static void a_read_only_target_refuses_every_change(void **state)
{
	struct rig *rig = *state;

	rig->options[0] = "--read-only";
	rig_start(rig);
	rig_open(rig);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 1), NVME_SC_NS_WRITE_PROTECTED);
	assert_int_equal(rig_io(rig, nvme_cmd_write_zeroes, 1, 0, 1), NVME_SC_NS_WRITE_PROTECTED);
	assert_int_equal(deallocate(rig, 2, (const uint64_t[][2]){ { 0, 1 } }, 1),
			 NVME_SC_NS_WRITE_PROTECTED);
	assert_int_equal(rig_io(rig, nvme_cmd_flush, 1, 0, 1), 0);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 1, 0, 1), 0);
}

static void a_wrong_key_ends_only_that_queue(void **state)
{
	struct vb_nvme_command write = rig_blocks(nvme_cmd_write, 1, 0, 8);
	struct rig *rig = *state;

	rig_fill(rig->data, 4096, 1);
	rig_connect(rig, rig_options(rig));
	write.sgl = vb_nvme_sgl_keyed((uintptr_t)rig->raw.path.memory.base, 4096,
				      rig->raw.path.memory.mr->rkey ^ 0x55);
	rig_send(rig, &rig->raw.io, write, 0);
	rig_await_close(&rig->raw.io);
	rig_check_file(rig, 1, 0, NULL, 4096);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), 0);
	assert_int_equal(vb_nvme_get_info(rig->host)->reconnects, 0);
}

/* A window of type 2 is the one kind of key that a program can let its peer invalidate. */
static void the_response_invalidates_the_key_if_asked(void **state)
{
	struct vb_nvme_command read = rig_blocks(nvme_cmd_read, 1, 0, 8);
	struct rig *rig = *state;
	struct ibv_pd *pd = rig->raw.path.pd;
	struct ibv_mr *mr =
		ibv_reg_mr(pd, rig->data, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	struct ibv_send_wr bind = { .opcode = IBV_WR_BIND_MW }, *bad;

	assert_non_null(mr);
	assert_non_null(window);
	bind.bind_mw.mw = window;
	bind.bind_mw.rkey = ibv_inc_rkey(window->rkey);
	bind.bind_mw.bind_info = (struct ibv_mw_bind_info){ mr, (uintptr_t)rig->data, 4096,
							    IBV_ACCESS_REMOTE_WRITE };
	assert_int_equal(ibv_post_send(rig->raw.io.qp.id->qp, &bind, &bad), 0);

	read.sgl = vb_nvme_sgl_keyed((uintptr_t)rig->data, 4096, bind.bind_mw.rkey);
	assert_int_equal(rig_call(rig, &rig->raw.io, read, 0), 0);
	read.sgl.kind = VB_NVME_SGL_KEYED_INVALIDATE;
	assert_int_equal(rig_call(rig, &rig->raw.io, read, 0), 0);
	rig_send(rig, &rig->raw.io, read, 0);
	rig_await_close(&rig->raw.io);
	assert_int_equal(ibv_dealloc_mw(window), 0);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

#define MIXED_SLOTS 300
#define SLOT_BLOCKS (RIG_BLOCKS / MIXED_SLOTS)

static void finish_all(struct rig *rig, unsigned count)
{
	struct vb_nvme_io *done[64];

	while (count) {
		int got = vb_nvme_wait(rig->host, done, VB_LEN(done), -1);

		assert_in_range(got, 1, count);
		for (int i = 0; i < got; i++)
			assert_int_equal(done[i]->status, 0);
		count -= (unsigned)got;
	}
}

/* More I/Os than the queue holds, and more data than the target has buffers for. */
static void run_full_queue(struct rig *rig)
{
	struct vb_nvme_options options = rig_options(rig);
	static struct vb_nvme_io ios[MIXED_SLOTS];
	struct vb_random random = { 1 };

	options.depth = 1000;
	options.buffer_size = RIG_DISK_SIZE;
	rig_connect(rig, options);
	assert_int_equal(vb_nvme_get_info(rig->host)->depth, 255);
	for (enum vb_nvme_op op = VB_NVME_WRITE, round = 0; round < 2; op = VB_NVME_READ, round++) {
		rig_fill(rig->data, RIG_DISK_SIZE, round);
		for (size_t i = 0; i < MIXED_SLOTS; i++) {
			ios[i] = (struct vb_nvme_io){ op, RIG_ON_DISK, i * SLOT_BLOCKS,
						      1 + vb_random_below(&random, SLOT_BLOCKS),
						      .data = rig->data +
							      i * SLOT_BLOCKS * RIG_BLOCK };
			assert_int_equal(vb_nvme_submit(rig->host, &ios[i]), 0);
		}
		finish_all(rig, MIXED_SLOTS);
		for (size_t i = 0; i < MIXED_SLOTS; i++)
			rig_check_file(rig, RIG_ON_DISK, ios[i].lba, ios[i].data,
				       ios[i].blocks * RIG_BLOCK);
	}
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE_ZEROES, RIG_ON_DISK, 0, RIG_BLOCKS / 2), 0);
	assert_int_equal(
		rig_execute(rig, VB_NVME_DEALLOCATE, RIG_ON_DISK, RIG_BLOCKS / 2, RIG_BLOCKS / 2),
		0);
	rig_check_file(rig, RIG_ON_DISK, 0, NULL, RIG_DISK_SIZE);
	assert_int_equal(vb_nvme_get_info(rig->host)->reconnects, 0);
}

static void a_full_queue_of_mixed_sizes_is_served(void **state)
{
	rig_start(*state);
	run_full_queue(*state);
}

static void io_uring_does_the_work_where_it_can(void **state)
{
	struct rig *rig = *state;
	long ring = syscall(SYS_io_uring_setup, 0, NULL);

	/* Where the call exists and is allowed, it objects to these arguments. */
	if (ring < 0 && errno != EFAULT && errno != EINVAL)
		skip();
	rig->refusals[0] = (struct rig_refusal){ SYS_pwrite64, EIO };
	rig_start(rig);
	run_full_queue(rig);
}

static void plain_calls_do_it_where_io_uring_is_refused(void **state)
{
	struct rig *rig = *state;

	rig->refusals[0] = (struct rig_refusal){ SYS_io_uring_setup, EPERM };
	rig_start(rig);
	run_full_queue(rig);
}

#define SMALL_IOS 32

/* The odd ones lie in the second half of the file in memory. */
static void run_small_ios(struct rig *rig, enum vb_nvme_op op, uint16_t odd_status)
{
	struct vb_nvme_io ios[SMALL_IOS], *done;

	rig_fill(rig->data, SMALL_IOS * 4096, op + odd_status);
	for (size_t i = 0; i < SMALL_IOS; i++) {
		ios[i] = (struct vb_nvme_io){ op, RIG_IN_MEMORY, i % 2 * RIG_BLOCKS / 2 + 8 * i,
					      1 + i % 8, .data = rig->data + i * 4096 };
		assert_int_equal(vb_nvme_submit(rig->host, &ios[i]), 0);
	}
	for (size_t i = 0; i < SMALL_IOS; i++)
		assert_int_equal(vb_nvme_wait(rig->host, &done, 1, -1), 1);
	for (size_t i = 0; i < SMALL_IOS; i++) {
		assert_int_equal(ios[i].status, i % 2 ? odd_status : 0);
		if (!ios[i].status)
			rig_check_file(rig, RIG_IN_MEMORY, ios[i].lba, ios[i].data,
				       ios[i].blocks * RIG_BLOCK);
	}
}

static void each_io_of_a_batch_has_its_own_result(void **state)
{
	const struct rlimit limit = { RIG_DISK_SIZE / 2, RIG_DISK_SIZE / 2 };
	struct rig *rig = *state;

	rig_start(rig);
	rig_connect(rig, rig_options(rig));
	run_small_ios(rig, VB_NVME_WRITE, 0);
	run_small_ios(rig, VB_NVME_READ, 0);
	assert_return_code(prlimit(rig->pid, RLIMIT_FSIZE, &limit, NULL), errno);
	run_small_ios(rig, VB_NVME_WRITE, NVME_SC_CAP_EXCEEDED);
}

static void plain_calls_do_it_where_batches_are_refused(void **state)
{
	struct rig *rig = *state;

	rig->refusals[0] = (struct rig_refusal){ SYS_io_submit, EPERM };
	rig_start(rig);
	rig_connect(rig, rig_options(rig));
	run_small_ios(rig, VB_NVME_WRITE, 0);
	run_small_ios(rig, VB_NVME_READ, 0);
}

static void the_library_checks_each_io(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_io io = { VB_NVME_READ, 1, .blocks = 2 }, *done;

	rig_connect(rig, rig_options(rig));
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 3, 0, 1), -ENXIO);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 0), -EINVAL);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, MIB_BLOCKS + 1), -EINVAL);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE_ZEROES, 1, 0, 65537), -EINVAL);
	assert_int_equal(vb_nvme_submit(rig->host, &io), -EFAULT);
	io.data = rig->data + RIG_BUFFER_SIZE - RIG_BLOCK;
	assert_int_equal(vb_nvme_submit(rig->host, &io), -EFAULT);
	assert_int_equal(vb_nvme_wait(rig->host, &done, 1, -1), 0);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, RIG_BLOCKS, 1), NVME_SC_LBA_RANGE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_OPEN_TEST(transfers_of_every_size_reach_the_file),
		RIG_OPEN_TEST(in_capsule_data_stays_within_the_capsule),
		RIG_OPEN_TEST(bad_commands_get_their_status_and_change_nothing),
		RIG_OPEN_TEST(zeroing_and_deallocation_touch_only_their_blocks),
		RIG_TEST(a_read_only_target_refuses_every_change),
		RIG_OPEN_TEST(a_wrong_key_ends_only_that_queue),
		RIG_OPEN_TEST(the_response_invalidates_the_key_if_asked),
		RIG_TEST(a_full_queue_of_mixed_sizes_is_served),
		RIG_TEST(io_uring_does_the_work_where_it_can),
		RIG_TEST(plain_calls_do_it_where_io_uring_is_refused),
		RIG_TEST(each_io_of_a_batch_has_its_own_result),
		RIG_TEST(plain_calls_do_it_where_batches_are_refused),
		RIG_OPEN_TEST(the_library_checks_each_io),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
