/* RDMA WRITE and READ. */
#include "harness/suite.h"

#include <endian.h>
#include <sys/mman.h>

static const uint32_t sizes[] = { 1,	2,    3,    7,	  8,	9,     63,    64,     65,
				  1023, 1024, 1025, 4096, 8193, 32768, 65537, 1 << 20 };

/* Only InfiniBand's reliable transport completes a WRITE after the target has taken it. */
static void expect_written(uint32_t offset, uint32_t length, unsigned seed)
{
	if (spec.type == IBV_QPT_RC && !is_iwarp())
		expect_bytes(there, offset, length, seed);
	else
		await_bytes(there, offset, length, seed);
}

static void write_places_exactly_its_bytes(void)
{
	open_pair();
	for (unsigned i = 0; i < COUNT(sizes) && (spec.type == IBV_QPT_RC || sizes[i] <= 32768);
	     i++) {
		struct work work = work_for(here, IBV_WR_RDMA_WRITE, sizes[i]);

		work.wr.wr.rdma.remote_addr += 4090 + i;
		fill(here, 0, sizes[i], i + 1);
		fill(there, 4000, sizes[i] + 200, 0);
		assert_int_equal(perform(here, work).opcode, IBV_WC_RDMA_WRITE);
		expect_written(4090 + i, sizes[i], i + 1);
		expect_bytes(there, 4000, 90 + i, 0);
		expect_bytes(there, 4090 + i + sizes[i], 64, 0);
	}
	expect_no_completion(there);
}

static void read_fetches_exactly_its_bytes(void)
{
	open_pair();
	fill(there, 0, BUFFER_BYTES, 1);
	for (unsigned i = 0; i < COUNT(sizes); i++) {
		struct work work = work_for(here, IBV_WR_RDMA_READ, sizes[i]);
		struct ibv_wc wc;

		work.wr.wr.rdma.remote_addr += 4090 + i;
		work.sge[0].addr += 3;
		fill(here, 0, sizes[i] + 100, 0);
		wc = perform(here, work);
		assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
		assert_int_equal(wc.byte_len, sizes[i]);
		expect_bytes(here, 0, 3, 0);
		expect_part(here, 3, sizes[i], 1, 4090 + i);
		expect_bytes(here, 3 + sizes[i], 64, 0);
	}
	expect_no_completion(there);
}

static void write_with_immediate_takes_a_receive(void)
{
	open_pair();
	for (uint32_t length = 0; length <= 5000; length += 2500) {
		struct work work = work_for(here, IBV_WR_RDMA_WRITE_WITH_IMM, length);
		struct ibv_wc wc;

		work.wr.num_sge = length > 0;
		work.wr.imm_data = htobe32(0xa1b2c3d4);
		fill(here, 0, length, length);
		post_receive(there, 2, 65536, 16);
		assert_int_equal(perform(here, work).opcode, IBV_WC_RDMA_WRITE);
		wc = expect_completion(there, 2, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
		assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
		assert_int_equal(be32toh(wc.imm_data), 0xa1b2c3d4);
		/* On iWARP the immediate data are a message of their own. */
		if (!is_iwarp())
			assert_int_equal(wc.byte_len, length);
		expect_bytes(there, 0, length, length);
		expect_bytes(there, 65536, 16, 0);
	}
}

static void write_gathers_and_read_scatters(void)
{
	struct work work;

	open_pair();
	fill(here, 0, 9000, 1);
	memcpy(here->buffer + 20001, here->buffer, 1500);
	work = work_for(here, IBV_WR_RDMA_WRITE, 0);
	work.wr.num_sge = 2;
	work.sge[0] = sge_at(here, 20001, 1500);
	work.sge[1] = sge_at(here, 1500, 7500);
	perform(here, work);
	expect_written(0, 9000, 1);

	work.wr.opcode = IBV_WR_RDMA_READ;
	work.wr.num_sge = 3;
	work.sge[0] = sge_at(here, 90000, 1);
	work.sge[1] = sge_at(here, 70001, 4999);
	work.sge[2] = sge_at(here, 50000, 4000);
	perform(here, work);
	expect_part(here, 90000, 1, 1, 0);
	expect_part(here, 70001, 4999, 1, 1);
	expect_part(here, 50000, 4000, 1, 5000);
}

static void write_can_be_inline(void)
{
	struct work work;

	open_pair();
	fill(here, 0, 60, 1);
	work = work_for(here, IBV_WR_RDMA_WRITE, 60);
	work.wr.send_flags |= IBV_SEND_INLINE;
	work.sge[0].lkey = 0xbad;
	post(here, work);
	fill(here, 0, 60, 2);
	expect_completion(here, 1, IBV_WC_SUCCESS);
	expect_written(0, 60, 1);
}

/* C9-88: with no bytes to move, the key is not looked at. */
static void empty_transfers_need_no_key(void)
{
	struct work work;

	open_pair();
	work = work_for(here, IBV_WR_RDMA_WRITE, 0);
	work.wr.num_sge = 0;
	work.wr.wr.rdma.rkey = 0;
	work.wr.wr.rdma.remote_addr = 0;
	perform(here, work);
	work.wr.opcode = IBV_WR_RDMA_READ;
	perform(here, work);
	expect_working(here, there);
}

static void send_and_read_follow_earlier_writes(void)
{
	struct work write, read;

	open_pair();
	write = work_for(here, IBV_WR_RDMA_WRITE, 300000);
	write.wr.send_flags = 0;
	fill(here, 0, 300000, 1);
	post_receive(there, 2, 400000, 8);
	post(here, write);
	post(here, work_for(here, IBV_WR_SEND, 8));
	expect_completion(there, 2, IBV_WC_SUCCESS);
	expect_bytes(there, 0, 300000, 1);
	expect_completion(here, 1, IBV_WC_SUCCESS);

	fill(here, 0, 300000, 2);
	read = work_for(here, IBV_WR_RDMA_READ, 300000);
	read.sge[0].addr += 400000;
	post(here, write);
	perform(here, read);
	expect_bytes(here, 400000, 300000, 2);
}

static void fence_waits_for_earlier_reads(void)
{
	struct work send;

	open_pair();
	fill(there, 0, 300000, 1);
	post_receive(there, 3, 400000, 1000);
	send = work_for(here, IBV_WR_SEND, 1000);
	send.wr.wr_id = 2;
	send.wr.send_flags |= IBV_SEND_FENCE;
	send.sge[0].addr += 299000;
	post(here, work_for(here, IBV_WR_RDMA_READ, 300000));
	post(here, send);
	expect_completion(here, 1, IBV_WC_SUCCESS);
	expect_completion(here, 2, IBV_WC_SUCCESS);
	expect_completion(there, 3, IBV_WC_SUCCESS);
	expect_part(there, 400000, 1000, 1, 299000);
}

static void reads_beyond_the_depth_wait_their_turn(void)
{
	spec.rd_atomic = 2;
	open_pair();
	fill(there, 0, 60 * 5000, 1);
	for (unsigned i = 0; i < 60; i++) {
		struct work work = work_for(here, IBV_WR_RDMA_READ, 5000);

		work.wr.wr_id = i;
		work.sge[0].addr += i * 5000;
		work.wr.wr.rdma.remote_addr += i * 5000;
		post(here, work);
	}
	for (unsigned i = 0; i < 60; i++)
		expect_completion(here, i, IBV_WC_SUCCESS);
	expect_bytes(here, 0, 60 * 5000, 1);
}

static int do_watch_last_byte(void *object, void *args)
{
	struct end *end = object;
	const volatile uint8_t *bytes = end->buffer;
	uint32_t length = *(uint32_t *)args;
	int64_t deadline = now_ms() + PATIENCE_MS;

	while (!bytes[length - 1])
		if (now_ms() > deadline)
			return ETIMEDOUT;
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	for (uint32_t i = length; i-- > 0;)
		if (!bytes[i])
			return EAGAIN;
	return 0;
}

static void last_byte_lands_last(void)
{
	open_pair();
	fill(here, 0, 1 << 20, 1);
	for (uint32_t length = 100; length <= 1 << 20; length = length * 3 + 1) {
		fill(there, 0, length, 0);
		node_begin(1, do_watch_last_byte, there, sizeof(*there), &length, sizeof(length));
		usleep(200);
		perform(here, work_for(here, IBV_WR_RDMA_WRITE, length));
		assert_ok(node_end(1, there, sizeof(*there), NULL, 0));
	}
}

static void region_can_have_its_own_addresses(void)
{
	struct region region = { .offset = 4096 + 8, .length = 5000, .rights = ALL_RIGHTS };
	struct work work;

	open_pair();
	region.iova = 0x7000008;
	region = add_region(there, region);
	fill(here, 0, 4900, 1);
	work = work_for(here, IBV_WR_RDMA_WRITE, 4900);
	work.wr.wr.rdma.rkey = region.rkey;
	work.wr.wr.rdma.remote_addr = region.iova + 100;
	perform(here, work);
	expect_written(region.offset + 100, 4900, 1);
}

/* Heap, stack and shared mappings are reached in other ways than whole private pages. */
static void any_kind_of_memory_can_be_a_target(void)
{
	enum {
		LENGTH = 3 * 4096 + 11
	};
	static uint8_t global[LENGTH];
	uint8_t stack[LENGTH], *heap = malloc(LENGTH);
	uint8_t *shared =
		mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint8_t *const targets[] = { global, stack, heap, shared };

	require(heap && shared != MAP_FAILED);
	open_pair();
	expect_working(here, there);
	for (unsigned i = 0; i < COUNT(targets); i++) {
		struct work work = work_for(there, IBV_WR_RDMA_WRITE, LENGTH);

		here->extra_mr = ibv_reg_mr(here->pd, targets[i], LENGTH, ALL_RIGHTS);
		require(here->extra_mr);
		work.wr.wr.rdma.remote_addr = (uintptr_t)targets[i];
		work.wr.wr.rdma.rkey = here->extra_mr->rkey;
		fill(there, 0, LENGTH, i + 1);
		perform(there, work);
		work.wr.opcode = IBV_WR_RDMA_READ;
		work.sge[0].addr += 65536;
		perform(there, work);
		expect_bytes(there, 65536, LENGTH, i + 1);
		assert_ok(drop_region(here));
		for (size_t j = 0; j < LENGTH; j++)
			assert_int_equal(targets[i][j], pattern(i + 1, j));
	}
	munmap(shared, LENGTH);
	free(heap);
}

static void overlapping_regions_share_their_bytes(void)
{
	struct region region = { .offset = 8192, .length = 65536, .rights = ALL_RIGHTS };
	struct work work;

	open_pair();
	region = add_region(there, region);
	fill(here, 0, 65536, 1);
	work = work_for(here, IBV_WR_RDMA_WRITE, 65536);
	work.wr.wr.rdma.rkey = region.rkey;
	work.wr.wr.rdma.remote_addr += 8192;
	perform(here, work);
	expect_written(8192, 65536, 1);
	assert_ok(drop_region(there));
	work = work_for(here, IBV_WR_RDMA_READ, 8192 + 65536);
	perform(here, work);
	expect_bytes(here, 8192, 65536, 1);
}

const struct test_case rdma_cases[] = {
	CASE(write_places_exactly_its_bytes, CONNECTED | BOTH_APIS),
	CASE(read_fetches_exactly_its_bytes, BOTH_APIS),
	CASE(write_with_immediate_takes_a_receive, CONNECTED | BOTH_APIS),
	CASE(write_gathers_and_read_scatters, BOTH_APIS),
	CASE(write_can_be_inline, CONNECTED | BOTH_APIS),
	CASE(empty_transfers_need_no_key, BOTH_APIS),
	CASE(send_and_read_follow_earlier_writes, 0),
	CASE(fence_waits_for_earlier_reads, BOTH_APIS),
	CASE(reads_beyond_the_depth_wait_their_turn, 0),
	CASE(last_byte_lands_last, 0),
	CASE(region_can_have_its_own_addresses, 0),
	CASE(any_kind_of_memory_can_be_a_target, 0),
	CASE(overlapping_regions_share_their_bytes, 0),
	{ 0 },
};
