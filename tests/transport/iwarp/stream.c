/* Two ends, joined by a stream that may be cut into pieces anywhere. */
#include "check.h"

#define SMALL 4096

static uint8_t wire[2 * RIG_BYTES];

struct pair {
	struct rig *a, *b;
};

static struct pair pair_new(struct vb_mpa_terms terms, uint32_t size)
{
	struct pair pair = { .b = rig_new(&terms, size) };

	terms.initiator = true;
	pair.a = rig_new(&terms, size);
	return pair;
}

static void pair_free(struct pair pair)
{
	rig_free(pair.a);
	rig_free(pair.b);
}

static size_t carry(struct rig *from, struct rig *to, size_t room)
{
	size_t length = rig_output(from, wire, room);

	vb_iwarp_receive(&to->conn, wire, length);
	return length;
}

static void settle(struct pair pair, size_t room)
{
	while (carry(pair.a, pair.b, room) + carry(pair.b, pair.a, room))
		;
}

static void fill(uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = (uint8_t)vb_mix64(seed + i) | 1;
}

static void post(struct rig *rig, enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length)
{
	struct ibv_sge sge = rig_sge(rig, offset, length);
	struct ibv_send_wr wr = rig_request(rig, opcode, &sge);

	wr.imm_data = 0x11223344;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.compare_add = 5;
		wr.wr.atomic.swap = 9;
	}
	assert_int_equal(rig_post(rig, &wr), 0);
}

static uint64_t *word(const struct rig *rig, uint32_t offset)
{
	return (uint64_t *)(void *)(rig->memory + offset);
}

/* Lengths cover every amount of padding. */
static const struct {
	enum ibv_wr_opcode opcode;
	uint32_t offset, length;
	enum ibv_wc_opcode completes_as;
} script[] = {
	{ IBV_WR_SEND, 0, 13, IBV_WC_SEND },
	{ IBV_WR_RDMA_WRITE, 64, 22, IBV_WC_RDMA_WRITE },
	{ IBV_WR_RDMA_READ, 128, 31, IBV_WC_RDMA_READ },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, 192, 8, IBV_WC_RDMA_WRITE },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, 256, 8, IBV_WC_FETCH_ADD },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, 264, 8, IBV_WC_COMP_SWAP },
	{ IBV_WR_RDMA_READ, 320, 0, IBV_WC_RDMA_READ },
	{ IBV_WR_SEND, 384, 0, IBV_WC_SEND },
};

static struct pair start_script(bool crc)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ .crc = crc, .ird = 4, .ord = 4 }, SMALL);

	fill(pair.a->memory, 13, 1);
	fill(pair.a->memory + 64, 22, 2);
	fill(pair.b->memory + 128, 31, 3);
	fill(pair.a->memory + 192, 8, 4);
	*word(pair.b, 256) = 100;
	*word(pair.b, 264) = 5;
	for (int i = 0; i < 3; i++)
		rig_post_recv(pair.b, 0, 64);
	for (size_t i = 0; i < VB_LEN(script); i++)
		post(pair.a, script[i].opcode, script[i].offset, script[i].length);
	return pair;
}

static void check_script(struct pair pair)
{
	struct ibv_wc wc;

	for (size_t i = 0; i < VB_LEN(script); i++)
		assert_int_equal(expect_completion(pair.a, IBV_WC_SUCCESS).opcode,
				 script[i].completes_as);
	assert_int_equal(expect_completion(pair.b, IBV_WC_SUCCESS).byte_len, 13);
	wc = expect_completion(pair.b, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, 8);
	assert_int_equal(wc.imm_data, 0x11223344);
	assert_int_equal(expect_completion(pair.b, IBV_WC_SUCCESS).byte_len, 0);
	assert_memory_equal(pair.a->memory, pair.b->memory, 256);
	assert_int_equal(*word(pair.a, 256), 100);
	assert_int_equal(*word(pair.b, 256), 105);
	assert_int_equal(*word(pair.a, 264), 5);
	assert_int_equal(*word(pair.b, 264), 9);
	pair_free(pair);
}

/* Both the write and the read are cut there, in each direction. */
static void every_operation_survives_every_split_point(void **state VB_UNUSED)
{
	struct pair whole = start_script(true);
	size_t total = carry(whole.a, whole.b, sizeof(wire));

	settle(whole, sizeof(wire));
	check_script(whole);
	assert_true(total > 400);
	for (size_t split = 0; split <= 2 * total; split++) {
		struct pair pair = start_script(split & 1);

		carry(pair.a, pair.b, split / 2);
		carry(pair.a, pair.b, sizeof(wire));
		carry(pair.b, pair.a, split / 2);
		settle(pair, sizeof(wire));
		check_script(pair);
	}
}

static void every_operation_survives_pieces_of_every_size(void **state VB_UNUSED)
{
	for (size_t room = 1; room <= 100; room++) {
		struct pair pair = start_script(true);

		settle(pair, room);
		check_script(pair);
	}
}

static void post_scattered(struct rig *rig, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sges[] = {
		rig_sge(rig, 0, length / 3),
		rig_sge(rig, length / 3, 1),
		rig_sge(rig, length / 3 + 1, length - length / 3 - 1),
	};
	struct ibv_send_wr wr = rig_request(rig, opcode, sges);

	wr.num_sge = VB_LEN(sges);
	assert_int_equal(rig_post(rig, &wr), 0);
}

static void long_messages_arrive_whole(void **state VB_UNUSED)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };
	static const uint32_t lengths[] = { VB_SEGMENT_BYTES, VB_SEGMENT_BYTES + 1, RIG_BYTES - 1 };
	struct vb_random random = { 2 };

	for (size_t i = 0; i < 18; i++) {
		struct vb_mpa_terms terms = { .crc = i / 9, .ird = 1, .ord = 1 };
		struct pair pair = pair_new(terms, RIG_BYTES);
		bool reads = opcodes[i % 3] == IBV_WR_RDMA_READ;
		uint32_t length = lengths[i / 3 % 3];

		fill((reads ? pair.b : pair.a)->memory, length, i);
		rig_post_recv(pair.b, 0, RIG_BYTES);
		post_scattered(pair.a, opcodes[i % 3], length);
		settle(pair, 1000 + vb_random_below(&random, 300000));
		expect_completion(pair.a, IBV_WC_SUCCESS);
		if (!reads)
			assert_int_equal(expect_completion(pair.b, IBV_WC_SUCCESS).byte_len,
					 length);
		assert_memory_equal(pair.a->memory, pair.b->memory, RIG_BYTES);
		pair_free(pair);
	}
}

static void each_fpdu_fits_a_tcp_segment(void **state VB_UNUSED)
{
	static const uint32_t sizes[] = { 536, 1447, 1448, 1449, 1450, 8948 };

	for (size_t i = 0; i < VB_LEN(sizes); i++) {
		struct pair pair = pair_new((struct vb_mpa_terms){ .crc = true }, RIG_BYTES);
		size_t length, frames = 0;

		vb_iwarp_set_emss(&pair.a->conn, sizes[i]);
		post(pair.a, IBV_WR_SEND, 0, 20000);
		length = rig_output(pair.a, wire, 30000);
		assert_int_equal(vb_fpdu_size(wire), sizes[i] - sizes[i] % 4);
		for (size_t at = 0; at < length; at += vb_fpdu_size(wire + at), frames++) {
			assert_in_range(vb_fpdu_size(wire + at), 0, sizes[i]);
			assert_true(vb_fpdu_crc_is_good(wire + at));
		}
		assert_true(frames > 20000 / sizes[i]);
		pair_free(pair);
	}
}

static void a_send_completes_only_when_the_stream_has_all_of_it(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ 0 }, SMALL);

	post(pair.a, IBV_WR_RDMA_WRITE, 0, 100);
	assert_int_equal(rig_output(pair.a, wire, 119), 119);
	expect_no_completion(pair.a);
	assert_int_equal(rig_output(pair.a, wire, 119), 1);
	expect_completion(pair.a, IBV_WC_SUCCESS);
	pair_free(pair);
}

static void no_more_reads_than_ord_are_outstanding(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ .ird = 2, .ord = 2 }, SMALL);

	for (int i = 0; i < 5; i++)
		post(pair.a, IBV_WR_RDMA_READ, 0, 8);
	assert_int_equal(carry(pair.a, pair.b, sizeof(wire)), 2 * 52);
	settle(pair, sizeof(wire));
	for (int i = 0; i < 5; i++)
		expect_completion(pair.a, IBV_WC_SUCCESS);
	pair_free(pair);
}

static void a_fence_waits_for_reads(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ .ird = 2, .ord = 2 }, SMALL);
	struct ibv_sge sge = rig_sge(pair.a, 0, 8);
	struct ibv_send_wr wr = rig_request(pair.a, IBV_WR_RDMA_WRITE, &sge);

	*word(pair.b, 0) = 77;
	post(pair.a, IBV_WR_RDMA_READ, 0, 8);
	wr.send_flags |= IBV_SEND_FENCE;
	wr.wr.rdma.remote_addr += 8;
	rig_post(pair.a, &wr);
	settle(pair, sizeof(wire));
	assert_int_equal(*word(pair.b, 8), 77);
	pair_free(pair);
}

static void a_responder_waits_for_the_first_frame(void **state VB_UNUSED)
{
	static const uint8_t rtrs[] = { VB_RTR_NONE, VB_RTR_WRITE, VB_RTR_READ, VB_RTR_SEND };

	for (size_t i = 0; i < VB_LEN(rtrs); i++) {
		struct vb_mpa_terms terms = { .rtr = rtrs[i], .ird = 1, .ord = 1 };
		struct pair pair = pair_new(terms, SMALL);

		rig_post_recv(pair.a, 0, 8);
		rig_post_recv(pair.b, 0, 8);
		post(pair.b, IBV_WR_SEND, 0, 4);
		assert_int_equal(carry(pair.b, pair.a, sizeof(wire)), 0);
		if (rtrs[i] == VB_RTR_NONE)
			post(pair.a, IBV_WR_RDMA_WRITE, 0, 0);
		settle(pair, sizeof(wire));
		if (rtrs[i] == VB_RTR_NONE)
			expect_completion(pair.a, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(pair.a, IBV_WC_SUCCESS).byte_len, 4);
		assert_int_equal(expect_completion(pair.b, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
		expect_no_completion(pair.a);
		expect_no_completion(pair.b);

		post(pair.a, IBV_WR_RDMA_READ, 0, 8);
		post(pair.a, IBV_WR_SEND, 0, 6);
		settle(pair, sizeof(wire));
		assert_int_equal(expect_completion(pair.b, IBV_WC_SUCCESS).byte_len, 6);
		pair_free(pair);
	}
}

static void expect_broken(struct rig *rig, enum ibv_event_type event)
{
	vb_hca_process_events(&rig->hca);
	assert_int_equal(vb_qp_state(&rig->qp), IBV_QPS_ERR);
	assert_int_equal(rig->conn.state, VB_IWARP_ENDED);
	assert_int_equal(rig->events, 1U << event);
}

static void a_send_without_a_receive_is_not_retried(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ 0 }, SMALL);

	post(pair.a, IBV_WR_SEND, 0, 8);
	settle(pair, sizeof(wire));
	assert_int_equal(pair.a->conn.terminate_code, 0x1202);
	expect_broken(pair.a, IBV_EVENT_QP_FATAL);
	expect_broken(pair.b, IBV_EVENT_QP_FATAL);
	pair_free(pair);
}

static void a_refused_read_fails_and_nothing_after_it_lands(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ .ird = 1, .ord = 1 }, SMALL);
	struct ibv_sge sge = rig_sge(pair.a, 0, 8);
	struct ibv_send_wr wr = rig_request(pair.a, IBV_WR_RDMA_READ, &sge);

	fill(pair.a->memory, 8, 1);
	wr.wr.rdma.rkey ^= 1;
	rig_post(pair.a, &wr);
	post(pair.a, IBV_WR_RDMA_WRITE, 0, 8);
	settle(pair, sizeof(wire));
	expect_completion(pair.a, IBV_WC_REM_ACCESS_ERR);
	expect_completion(pair.a, IBV_WC_WR_FLUSH_ERR);
	expect_broken(pair.b, IBV_EVENT_QP_ACCESS_ERR);
	assert_true(rig_is_zero(pair.b->memory, SMALL));
	pair_free(pair);
}

static void a_local_fault_fails_in_order_and_tells_the_peer(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ .ird = 1, .ord = 1 }, SMALL);

	post(pair.a, IBV_WR_RDMA_READ, 0, 8);
	post(pair.a, IBV_WR_RDMA_WRITE, SMALL - 4, 8);
	post(pair.a, IBV_WR_RDMA_WRITE, 0, 8);
	settle(pair, sizeof(wire));
	expect_completion(pair.a, IBV_WC_SUCCESS);
	expect_completion(pair.a, IBV_WC_LOC_PROT_ERR);
	expect_completion(pair.a, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(pair.b->conn.ending, VB_IWARP_PEER_TERMINATED);
	assert_int_equal(pair.b->conn.terminate_code, 0x0000);
	pair_free(pair);
}

static void a_read_without_ord_fails_locally(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ 0 }, SMALL);

	post(pair.a, IBV_WR_RDMA_READ, 0, 8);
	settle(pair, sizeof(wire));
	expect_completion(pair.a, IBV_WC_LOC_QP_OP_ERR);
	pair_free(pair);
}

static void a_region_that_goes_in_mid_read_is_read_no_further(void **state VB_UNUSED)
{
	struct pair pair = pair_new((struct vb_mpa_terms){ .ird = 1, .ord = 1 }, RIG_BYTES);

	fill(pair.b->memory, RIG_BYTES, 1);
	post(pair.a, IBV_WR_RDMA_READ, 0, RIG_BYTES);
	carry(pair.a, pair.b, sizeof(wire));
	carry(pair.b, pair.a, 1000);
	vb_mr_revoke(&pair.b->regions[RIG_OPEN]);
	settle(pair, sizeof(wire));
	expect_completion(pair.a, IBV_WC_REM_ACCESS_ERR);
	assert_true(rig_is_zero(pair.a->memory + VB_BATCH_BYTES, RIG_BYTES - VB_BATCH_BYTES));
	pair_free(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_operation_survives_every_split_point),
		cmocka_unit_test(every_operation_survives_pieces_of_every_size),
		cmocka_unit_test(long_messages_arrive_whole),
		cmocka_unit_test(each_fpdu_fits_a_tcp_segment),
		cmocka_unit_test(a_send_completes_only_when_the_stream_has_all_of_it),
		cmocka_unit_test(no_more_reads_than_ord_are_outstanding),
		cmocka_unit_test(a_fence_waits_for_reads),
		cmocka_unit_test(a_responder_waits_for_the_first_frame),
		cmocka_unit_test(a_send_without_a_receive_is_not_retried),
		cmocka_unit_test(a_refused_read_fails_and_nothing_after_it_lands),
		cmocka_unit_test(a_local_fault_fails_in_order_and_tells_the_peer),
		cmocka_unit_test(a_read_without_ord_fails_locally),
		cmocka_unit_test(a_region_that_goes_in_mid_read_is_read_no_further),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
