/* SEND and receive, and the rules of posting. */
#include "harness/suite.h"

#include <endian.h>

static uint32_t longest_message(void)
{
	if (spec.type == IBV_QPT_UD)
		return 128U << port.active_mtu;
	/* Nothing slows an unreliable sender, so a longer burst may be lost. */
	return spec.type == IBV_QPT_UC ? 1 << 15 : 1 << 20;
}

static void every_size_arrives_whole(void)
{
	static const uint32_t sizes[] = { 0,	1,    2,    3,	  7,	8,     15,    16,     31,
					  32,	33,   63,   64,	  65,	255,   1023,  1024,   1025,
					  2048, 4095, 4096, 4097, 8193, 32768, 65537, 1 << 20 };

	open_pair();
	for (unsigned i = 0; i < COUNT(sizes) && sizes[i] <= longest_message(); i++) {
		struct work work = work_for(here, IBV_WR_SEND, sizes[i]);
		uint32_t total = headroom() + sizes[i];
		struct ibv_wc wc;

		work.wr.num_sge = sizes[i] > 0;
		work.sge[0].addr += i;
		fill(here, i, sizes[i], i + 1);
		fill(there, 0, total + 64, 0);
		post_receive(there, UINT64_MAX - i, 5, total + 9);
		assert_int_equal(perform(here, work).opcode, IBV_WC_SEND);
		wc = expect_completion(there, UINT64_MAX - i, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_int_equal(wc.byte_len, total);
		assert_false(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV));
		expect_bytes(there, 0, 5, 0);
		expect_bytes(there, 5 + headroom(), sizes[i], i + 1);
		expect_bytes(there, 5 + total, 32, 0);
	}
}

static void every_path_mtu_works(void)
{
	for (spec.mtu = IBV_MTU_256; spec.mtu <= port.active_mtu; spec.mtu++) {
		open_pair();
		fill(here, 0, 9001, spec.mtu);
		post_receive(there, 2, 0, 9001);
		perform(here, work_for(here, IBV_WR_SEND, 9001));
		assert_int_equal(expect_completion(there, 2, IBV_WC_SUCCESS).byte_len, 9001);
		expect_bytes(there, 0, 9001, spec.mtu);
	}
}

static void immediate_data_arrives(void)
{
	open_pair();
	for (uint32_t length = 0; length <= 1000; length += 500) {
		struct work work = work_for(here, IBV_WR_SEND_WITH_IMM, length);
		struct ibv_wc wc;

		work.wr.num_sge = length > 0;
		work.wr.imm_data = htobe32(0x01020304 + length);
		fill(here, 0, length, 1);
		post_receive(there, 2, 0, 2000);
		assert_int_equal(perform(here, work).opcode, IBV_WC_SEND);
		wc = expect_completion(there, 2, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
		assert_int_equal(be32toh(wc.imm_data), 0x01020304 + length);
		assert_int_equal(wc.byte_len, headroom() + length);
		expect_bytes(there, headroom(), length, 1);
	}
}

static void lists_gather_and_scatter(void)
{
	struct receive receive = { .id = 2, .count = 4 };
	struct work work;

	open_pair();
	fill(here, 0, 1000, 1);
	memcpy(here->buffer + 9000, here->buffer, 3);
	memcpy(here->buffer + 4090, here->buffer + 3, 600);
	work = work_for(here, IBV_WR_SEND, 0);
	work.wr.num_sge = 3;
	work.sge[0] = sge_at(here, 9000, 3);
	work.sge[1] = sge_at(here, 4090, 600);
	work.sge[2] = sge_at(here, 603, 397);
	receive.sge[0] = sge_at(there, 20000, headroom() + 1);
	receive.sge[1] = sge_at(there, 8190, 500);
	receive.sge[2] = sge_at(there, 100, 900);
	receive.sge[3] = sge_at(there, 30000, 100);
	assert_ok(try_receive(there, receive));
	perform(here, work);
	assert_int_equal(expect_completion(there, 2, IBV_WC_SUCCESS).byte_len, headroom() + 1000);
	expect_part(there, 20000 + headroom(), 1, 1, 0);
	expect_part(there, 8190, 500, 1, 1);
	expect_part(there, 100, 499, 1, 501);
	expect_bytes(there, 599, 401, 0);
	expect_bytes(there, 30000, 100, 0);
}

static void inline_data_needs_no_key_and_is_copied(void)
{
	uint8_t data[64];
	struct work work;

	open_pair();
	for (int pieces = 1; pieces <= 2; pieces++) {
		for (size_t i = 0; i < sizeof(data); i++)
			data[i] = pattern(pieces, i);
		work = work_for(here, IBV_WR_SEND, 0);
		work.wr.send_flags |= IBV_SEND_INLINE;
		work.wr.num_sge = pieces;
		work.sge[0] = (struct ibv_sge){ (uintptr_t)data, sizeof(data) / pieces, 0xbad };
		work.sge[1] = (struct ibv_sge){ (uintptr_t)data + 32, 32, 0xbad };
		post_receive(there, 2, 0, 200);
		post(here, work);
		explicit_bzero(data, sizeof(data));
		expect_completion(here, 1, IBV_WC_SUCCESS);
		expect_completion(there, 2, IBV_WC_SUCCESS);
		expect_bytes(there, headroom(), sizeof(data), pieces);
	}
}

static void too_much_inline_data_is_refused(void)
{
	struct work work;

	open_pair();
	work = work_for(here, IBV_WR_SEND, here->spec.cap.max_inline_data + 1);
	work.wr.send_flags |= IBV_SEND_INLINE;
	/* Providers differ: mlx5 says ENOMEM, rxe EINVAL. */
	assert_in_set(try_post(here, work), ((uintmax_t[]){ EINVAL, ENOMEM }), 2);
	expect_working(here, there);
}

static void only_signalled_requests_complete(void)
{
	struct work work;

	open_pair();
	work = work_for(here, IBV_WR_SEND, 8);
	for (work.wr.wr_id = 1; work.wr.wr_id <= 9; work.wr.wr_id++) {
		post_receive(there, work.wr.wr_id, 0, 100);
		work.wr.send_flags = work.wr.wr_id % 3 ? 0 : IBV_SEND_SIGNALED;
		post(here, work);
	}
	for (int id = 1; id <= 9; id++)
		expect_completion(there, id, IBV_WC_SUCCESS);
	for (int id = 3; id <= 9; id += 3)
		expect_completion(here, id, IBV_WC_SUCCESS);
	expect_no_completion(here);
}

static void signal_all_overrides_the_flag(void)
{
	struct work work;

	spec.signal_all = true;
	open_pair();
	work = work_for(here, IBV_WR_SEND, 8);
	work.wr.send_flags = 0;
	post_receive(there, 2, 0, 100);
	perform(here, work);
}

static void messages_keep_their_order_across_psn_wrap(void)
{
	spec.psn = 0xffffff - 20;
	open_pair();
	for (unsigned round = 0; round < 5; round++) {
		for (unsigned i = 0; i < 40; i++)
			post_receive(there, i, i * 4096, 4096);
		for (unsigned i = 0; i < 40; i++) {
			struct work work = work_for(here, IBV_WR_SEND, 0);

			work.wr.wr_id = i;
			work.sge[0] = sge_at(here, i * 4096, i % 2 ? 1 + i : 100 * i + 1);
			fill(here, i * 4096, 4096, round * 40 + i + 1);
			post(here, work);
		}
		for (unsigned i = 0; i < 40; i++) {
			uint32_t length = i % 2 ? 1 + i : 100 * i + 1;

			expect_completion(here, i, IBV_WC_SUCCESS);
			assert_int_equal(expect_completion(there, i, IBV_WC_SUCCESS).byte_len,
					 length);
			expect_bytes(there, i * 4096, length, round * 40 + i + 1);
		}
	}
}

static void chain_stops_at_the_bad_request(void)
{
	struct ibv_send_wr chain[3], *bad = NULL;
	struct ibv_sge *sges;

	open_pair();
	sges = calloc(here->spec.cap.max_send_sge + 1, sizeof(*sges));
	require(sges);
	sges[0] = sge_at(here, 0, 8);
	for (int i = 0; i < 3; i++) {
		chain[i] = work_for(here, IBV_WR_SEND, 8).wr;
		chain[i].wr_id = i;
		chain[i].sg_list = sges;
		chain[i].next = i < 2 ? &chain[i + 1] : NULL;
		post_receive(there, i, 0, 100);
	}
	chain[1].num_sge = here->spec.cap.max_send_sge + 1;
	assert_in_set(ibv_post_send(here->qp, chain, &bad), ((uintmax_t[]){ EINVAL, ENOMEM }), 2);
	free(sges);
	assert_ptr_equal(bad, &chain[1]);
	expect_completion(here, 0, IBV_WC_SUCCESS);
	expect_completion(there, 0, IBV_WC_SUCCESS);
	expect_no_completion(there);
}

static void receive_chain_stops_at_the_bad_request(void)
{
	struct ibv_recv_wr chain[3] = { { 0, &chain[1], NULL, 0 }, { 1, &chain[2], NULL, 0 } },
			   *bad;

	open_pair();
	chain[1].num_sge = here->spec.cap.max_recv_sge + 1;
	chain[1].sg_list = (void *)here->buffer;
	assert_int_equal(ibv_post_recv(here->qp, chain, &bad), EINVAL);
	assert_ptr_equal(bad, &chain[1]);
	set_state(here, IBV_QPS_ERR);
	expect_completion(here, 0, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(here);
}

static void full_receive_queue_refuses(void)
{
	spec.cap.max_recv_wr = 4;
	open_pair();
	for (uint32_t i = 0; i < there->spec.cap.max_recv_wr; i++)
		post_receive(there, i, 0, 100);
	assert_int_equal(try_receive(there, (struct receive){ .id = 9 }), ENOMEM);
	perform(here, work_for(here, IBV_WR_SEND, 8));
	expect_completion(there, 0, IBV_WC_SUCCESS);
	post_receive(there, 9, 0, 100);
}

/* The classic bug of a program that never signals shows only if the device is this strict. */
static void only_polling_frees_send_slots(void)
{
	struct work work;
	uint32_t depth;

	spec.cap.max_send_wr = 8;
	open_pair();
	depth = here->spec.cap.max_send_wr;
	work = work_for(here, IBV_WR_SEND, 8);
	for (int round = 0; round < 2; round++) {
		for (work.wr.wr_id = 1; work.wr.wr_id <= depth; work.wr.wr_id++) {
			work.wr.send_flags = work.wr.wr_id == depth ? IBV_SEND_SIGNALED : 0;
			post_receive(there, 2, 0, 100);
			post(here, work);
			expect_completion(there, 2, IBV_WC_SUCCESS);
		}
		assert_int_equal(try_post(here, work), ENOMEM);
		expect_completion(here, depth, IBV_WC_SUCCESS);
	}
}

static void opcode_that_the_type_lacks_is_refused(void)
{
	open_pair();
	assert_int_equal(try_post(here, work_for(here, IBV_WR_RDMA_READ, 8)), EINVAL);
	assert_int_equal(try_post(here, work_for(here, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)), EINVAL);
	if (spec.type == IBV_QPT_UD)
		assert_int_equal(try_post(here, work_for(here, IBV_WR_RDMA_WRITE, 8)), EINVAL);
	expect_working(here, there);
}

static void aborted_batch_sends_nothing(void)
{
	struct ibv_qp_ex *qp;

	spec.extended = true;
	open_pair();
	qp = ibv_qp_to_qp_ex(here->qp);
	for (int commit = 0; commit <= 1; commit++) {
		post_receive(there, commit, 0, 100);
		ibv_wr_start(qp);
		for (int i = 0; i < 2; i++) {
			qp->wr_id = 10 * commit + i;
			qp->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_send(qp);
			ibv_wr_set_sge(qp, here->lkey, here->self.buffer, 10 * commit + i + 1);
		}
		if (commit)
			assert_ok(ibv_wr_complete(qp));
		else
			ibv_wr_abort(qp);
	}
	for (int i = 0; i < 2; i++) {
		expect_completion(here, 10 + i, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(there, i, IBV_WC_SUCCESS).byte_len, 11 + i);
	}
	expect_no_completion(here);
}

static void two_qps_of_one_process_talk(void)
{
	here = open_end(0);
	there = open_end(0);
	connect_ends(here, there);
	expect_working(here, there);
	expect_working(there, here);
}

static void qp_talks_to_itself(void)
{
	struct ibv_wc first, second;

	here = open_end(0);
	here->peer = here->self;
	advance(here, IBV_QPS_RESET, IBV_QPS_RTS);
	fill(here, 0, 3000, 1);
	post_receive(here, 2, 8192, 3000);
	post(here, work_for(here, IBV_WR_SEND, 3000));
	first = next_completion(here);
	second = next_completion(here);
	assert_int_equal(first.status | second.status, IBV_WC_SUCCESS);
	assert_int_equal(first.wr_id + second.wr_id, 3);
	expect_bytes(here, 8192, 3000, 1);
}

static void unreliable_send_without_a_receive_is_lost(void)
{
	struct work marker;

	open_pair();
	perform(here, work_for(here, IBV_WR_SEND, 8));
	if (spec.type == IBV_QPT_UC) {
		fill(here, 0, 8, 1);
		perform(here, work_for(here, IBV_WR_RDMA_WRITE, 8));
		await_bytes(there, 0, 8, 1);
	} else {
		/* What a second QP receives came after the first message. */
		struct end *witness = open_sibling(there);

		advance(witness, IBV_QPS_RESET, IBV_QPS_RTS);
		post_receive(witness, 3, 0, 100);
		marker = work_for(here, IBV_WR_SEND, 8);
		marker.wr.wr.ud.remote_qpn = witness->self.qpn;
		perform(here, marker);
		expect_completion(witness, 3, IBV_WC_SUCCESS);
	}
	expect_working(here, there);
	expect_no_completion(there);
}

const struct test_case send_cases[] = {
	CASE(every_size_arrives_whole, EVERY_TYPE | BOTH_APIS),
	CASE(every_path_mtu_works, CONNECTED | IBTA),
	CASE(immediate_data_arrives, EVERY_TYPE | BOTH_APIS | IBTA),
	CASE(lists_gather_and_scatter, EVERY_TYPE | BOTH_APIS),
	CASE(inline_data_needs_no_key_and_is_copied, EVERY_TYPE | BOTH_APIS),
	CASE(too_much_inline_data_is_refused, BOTH_APIS),
	CASE(only_signalled_requests_complete, EVERY_TYPE | BOTH_APIS),
	CASE(signal_all_overrides_the_flag, BOTH_APIS),
	CASE(messages_keep_their_order_across_psn_wrap, 0),
	CASE(chain_stops_at_the_bad_request, EVERY_TYPE),
	CASE(receive_chain_stops_at_the_bad_request, 0),
	CASE(full_receive_queue_refuses, EVERY_TYPE),
	CASE(only_polling_frees_send_slots, EVERY_TYPE | BOTH_APIS),
	CASE(opcode_that_the_type_lacks_is_refused, ON_UC | ON_UD),
	CASE(aborted_batch_sends_nothing, CONNECTED),
	CASE(two_qps_of_one_process_talk, EVERY_TYPE),
	CASE(qp_talks_to_itself, CONNECTED | IBTA),
	CASE(unreliable_send_without_a_receive_is_lost, ON_UC | ON_UD),
	{ 0 },
};
