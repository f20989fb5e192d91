/* Receivers that are not ready, and peers that do not answer. */
#include "errors.h"

/* 4.096 us << 11 is 8.4 ms, and there are three tries. */
static void be_impatient(void)
{
	spec.timeout = 11;
	spec.retry_cnt = 2;
}

static void expect_retries_exceeded(void)
{
	struct work work = work_for(here, IBV_WR_RDMA_WRITE, 8);
	int64_t start = now_ms();

	post(here, work);
	work.wr.wr_id = 2;
	post(here, work);
	expect_completion(here, 1, IBV_WC_RETRY_EXC_ERR);
	assert_true(now_ms() - start >= 3 * 8);
	expect_completion(here, 2, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(query(here).qp_state, IBV_QPS_ERR);
}

static void sender_waits_for_a_receive(void)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };

	open_pair();
	for (unsigned i = 0; i < COUNT(opcodes); i++) {
		struct work behind = aimed(work_for(here, IBV_WR_RDMA_WRITE, 8), there->self.key,
					   there->self.buffer + 8192 + 8 * i);

		behind.wr.wr_id = 2;
		fill(here, 0, 3000, i + 1);
		post(here, work_for(here, opcodes[i], 3000));
		post(here, behind);
		expect_no_completion(here);
		expect_bytes(there, 8192 + 8 * i, 8, 0);
		post_receive(there, 3, 0, 3000);
		expect_completion(there, 3, IBV_WC_SUCCESS);
		expect_bytes(there, 0, 3000, i + 1);
		expect_completion(here, 1, IBV_WC_SUCCESS);
		expect_completion(here, 2, IBV_WC_SUCCESS);
	}
}

static void rnr_retries_run_out(void)
{
	for (spec.rnr_retry = 0; spec.rnr_retry <= 3; spec.rnr_retry += 3) {
		int64_t start;

		spec.min_rnr_timer = 20; /* 10.24 ms */
		open_pair();
		start = now_ms();
		post(here, work_for(here, IBV_WR_SEND, 8));
		expect_completion(here, 1, IBV_WC_RNR_RETRY_EXC_ERR);
		assert_true(now_ms() - start >= 10 * spec.rnr_retry);
		assert_int_equal(query(here).qp_state, IBV_QPS_ERR);
		assert_int_equal(query(there).qp_state, IBV_QPS_RTS);
	}
}

static void iwarp_send_without_a_receive_is_fatal(void)
{
	open_pair();
	expect_refusal(work_for(here, IBV_WR_SEND, 8), IBV_WC_REM_OP_ERR);
}

static void peer_in_error_is_silent(void)
{
	be_impatient();
	open_pair();
	set_state(there, IBV_QPS_ERR);
	expect_retries_exceeded();
}

static void destroyed_peer_is_silent(void)
{
	be_impatient();
	open_pair();
	close_end(there);
	expect_retries_exceeded();
}

static void dead_peer_is_silent(void)
{
	spec.timeout = 15;
	spec.retry_cnt = 3;
	open_pair();
	expect_working(here, there);
	node_kill(1);
	expect_retries_exceeded();
}

static void iwarp_notices_a_dead_peer(void)
{
	open_pair();
	expect_working(here, there);
	post_receive(here, 2, 0, 8);
	node_kill(1);
	expect_completion(here, 2, IBV_WC_WR_FLUSH_ERR);
}

static void peer_that_is_late_is_found_by_a_retry(void)
{
	spec.timeout = 16;
	here = open_end(0);
	there = open_end(1);
	here->peer = there->self;
	there->peer = here->self;
	advance(here, IBV_QPS_RESET, IBV_QPS_RTS);
	advance(there, IBV_QPS_RESET, IBV_QPS_INIT);
	fill(here, 0, 100, 1);
	post_receive(there, 2, 0, 100);
	post(here, work_for(here, IBV_WR_SEND, 100));
	expect_no_completion(there);
	advance(there, IBV_QPS_INIT, IBV_QPS_RTR);
	expect_completion(here, 1, IBV_WC_SUCCESS);
	expect_completion(there, 2, IBV_WC_SUCCESS);
	expect_bytes(there, 0, 100, 1);
}

static void sender_ahead_of_the_expected_psn_fails(void)
{
	be_impatient();
	here = open_end(0);
	spec.psn -= 100;
	there = open_end(1);
	connect_ends(here, there);
	fill(here, 0, 8, 1);
	post(here, work_for(here, IBV_WR_RDMA_WRITE, 8));
	expect_completion(here, 1, IBV_WC_RETRY_EXC_ERR);
	expect_untouched(there);
}

static void larger_path_mtu_than_the_peers_fails(void)
{
	here = open_end(0);
	spec.mtu = IBV_MTU_512;
	there = open_end(1);
	connect_ends(here, there);
	perform(here, work_for(here, IBV_WR_RDMA_WRITE, 512));
	expect_refusal(work_for(here, IBV_WR_RDMA_WRITE, 4000), IBV_WC_REM_INV_REQ_ERR);
}

const struct test_case retry_cases[] = {
	CASE(sender_waits_for_a_receive, IBTA),
	CASE(rnr_retries_run_out, IBTA),
	CASE(iwarp_send_without_a_receive_is_fatal, IWARP),
	CASE(peer_in_error_is_silent, IBTA),
	CASE(destroyed_peer_is_silent, IBTA),
	CASE(dead_peer_is_silent, IBTA),
	CASE(iwarp_notices_a_dead_peer, IWARP),
	CASE(peer_that_is_late_is_found_by_a_retry, IBTA),
	CASE(sender_ahead_of_the_expected_psn_fails, IBTA),
	CASE(larger_path_mtu_than_the_peers_fails, IBTA),
	{ 0 },
};
