/* The QP state machine: IBTA volume 1, section 10.3. */
#include "harness/suite.h"

static void open_unconnected_pair(void)
{
	here = open_end(0);
	there = open_end(1);
	here->peer = there->self;
	there->peer = here->self;
	if (spec.type == IBV_QPT_UD)
		make_address_handle(here);
}

static void bring_to(struct end *end, enum ibv_qp_state state)
{
	set_state(end, IBV_QPS_RESET);
	advance(end, IBV_QPS_RESET, state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
	if (state > IBV_QPS_RTS)
		set_state(end, state);
}

static bool is_legal(enum ibv_qp_state from, enum ibv_qp_state to)
{
	switch (to) {
	case IBV_QPS_RESET:
		return true;
	case IBV_QPS_INIT:
		return from <= IBV_QPS_INIT;
	case IBV_QPS_RTR:
		return from == IBV_QPS_INIT;
	case IBV_QPS_RTS:
		return from >= IBV_QPS_RTR && from <= IBV_QPS_SQD;
	case IBV_QPS_SQD:
		return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
	case IBV_QPS_ERR:
		return from != IBV_QPS_RESET;
	default:
		return false;
	}
}

static void only_legal_transitions_happen(void)
{
	open_unconnected_pair();
	for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++) {
		for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++) {
			struct ibv_qp_attr attr;
			int mask = transition(here, to, &attr), err;

			/* Only an error leads to SQE; kernels differ on RESET to ERR. */
			if (from == IBV_QPS_SQE || (from == IBV_QPS_RESET && to == IBV_QPS_ERR))
				continue;
			bring_to(here, from);
			err = modify(here, attr,
				     to == IBV_QPS_RTS && from >= to ? IBV_QP_STATE : mask);
			if (err != (is_legal(from, to) ? 0 : EINVAL))
				fail_msg("from state %d to %d: %s", from, to, strerror(err));
			assert_int_equal(query(here).qp_state, err ? from : to);
		}
	}
}

static void every_required_attribute_is_required(void)
{
	open_unconnected_pair();
	for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
		struct ibv_qp_attr attr;
		int mask = transition(here, to, &attr);

		for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
			if (mask & bit && modify(here, attr, mask & ~bit) != EINVAL)
				fail_msg("state %d did not need attribute %#x", to, bit);
		assert_int_equal(modify(here, attr,
					mask | (to == IBV_QPS_RTS ? IBV_QP_RQ_PSN : IBV_QP_SQ_PSN)),
				 EINVAL);
		assert_int_equal(query(here).qp_state, to - 1);
		assert_ok(modify(here, attr, mask));
	}
}

#define assert_bad_value(state, field, value)                                                      \
	do {                                                                                       \
		struct ibv_qp_attr attr;                                                           \
		int mask = transition(here, state, &attr);                                         \
                                                                                                   \
		attr.field = value;                                                                \
		assert_int_equal(modify(here, attr, mask), EINVAL);                                \
		assert_int_equal(query(here).qp_state, (state)-1);                                 \
	} while (0)

static void illegal_values_change_nothing(void)
{
	open_unconnected_pair();
	assert_bad_value(IBV_QPS_INIT, port_num, 0);
	assert_bad_value(IBV_QPS_INIT, port_num, 2);
	assert_bad_value(IBV_QPS_INIT, pkey_index, port.pkey_tbl_len);
	advance(here, IBV_QPS_RESET, IBV_QPS_INIT);
	assert_bad_value(IBV_QPS_RTR, path_mtu, 0);
	assert_bad_value(IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	assert_bad_value(IBV_QPS_RTR, ah_attr.port_num, 2);
	assert_bad_value(IBV_QPS_RTR, max_dest_rd_atomic, limits.max_qp_rd_atom + 1);
	if (device_kind == ROCE)
		assert_bad_value(IBV_QPS_RTR, ah_attr.is_global, 0);
	advance(here, IBV_QPS_INIT, IBV_QPS_RTR);
	assert_bad_value(IBV_QPS_RTS, max_rd_atomic, limits.max_qp_init_rd_atom + 1);
	assert_bad_value(IBV_QPS_RTS, timeout, 32);
	advance(here, IBV_QPS_RTR, IBV_QPS_RTS);
	advance(there, IBV_QPS_RESET, IBV_QPS_RTS);
	expect_working(here, there);
}

static void query_returns_what_was_set(void)
{
	struct ibv_qp_attr attr;

	spec.retry_cnt = 5;
	spec.rnr_retry = 3;
	open_pair();
	attr = query(here);
	assert_int_equal(attr.qp_state, IBV_QPS_RTS);
	assert_int_equal(attr.qp_access_flags & REMOTE_RIGHTS, REMOTE_RIGHTS);
	assert_int_equal(attr.port_num, 1);
	assert_int_equal(attr.path_mtu, spec.mtu);
	assert_int_equal(attr.dest_qp_num, there->self.qpn);
	assert_int_equal(attr.sq_psn, spec.psn);
	assert_int_equal(attr.rq_psn, spec.psn);
	assert_int_equal(attr.timeout, spec.timeout);
	assert_int_equal(attr.retry_cnt, 5);
	assert_int_equal(attr.rnr_retry, 3);
	assert_int_equal(attr.min_rnr_timer, spec.min_rnr_timer);
	assert_int_equal(attr.max_rd_atomic, spec.rd_atomic);
	assert_int_equal(attr.max_dest_rd_atomic, spec.rd_atomic);
	assert_int_equal(attr.ah_attr.dlid, there->self.lid);
	if (device_kind == ROCE)
		assert_memory_equal(&attr.ah_attr.grh.dgid, &there->self.gid,
				    sizeof(union ibv_gid));
}

static void sending_needs_rts(void)
{
	open_unconnected_pair();
	for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		bring_to(here, state);
		assert_int_equal(try_post(here, work_for(here, IBV_WR_SEND, 8)), EINVAL);
	}
	expect_no_completion(here);
}

static void receiving_needs_init(void)
{
	open_unconnected_pair();
	assert_int_equal(try_receive(there, (struct receive){ .id = 1 }), EINVAL);
	advance(there, IBV_QPS_RESET, IBV_QPS_INIT);
	post_receive(there, 2, 0, 100);
	advance(there, IBV_QPS_INIT, IBV_QPS_RTR);
	advance(here, IBV_QPS_RESET, IBV_QPS_RTS);
	perform(here, work_for(here, IBV_WR_SEND, 8));
	expect_completion(there, 2, IBV_WC_SUCCESS);
	assert_int_equal(query(there).qp_state, IBV_QPS_RTR);
}

static void first_packet_in_rtr_is_announced_once(void)
{
	open_unconnected_pair();
	advance(there, IBV_QPS_RESET, IBV_QPS_RTR);
	advance(here, IBV_QPS_RESET, IBV_QPS_RTS);
	expect_working(here, there);
	expect_event(there, IBV_EVENT_COMM_EST);
	expect_working(here, there);
	expect_no_event(there, IBV_EVENT_COMM_EST);
}

static void error_state_flushes_in_order(void)
{
	struct work unsignalled;

	open_pair();
	for (int id = 1; id <= 5; id++)
		post_receive(here, id, 0, 100);
	set_state(here, IBV_QPS_ERR);
	for (int id = 1; id <= 5; id++)
		expect_completion(here, id, IBV_WC_WR_FLUSH_ERR);
	post_receive(here, 6, 0, 100);
	expect_completion(here, 6, IBV_WC_WR_FLUSH_ERR);
	unsignalled = work_for(here, IBV_WR_SEND, 8);
	unsignalled.wr.send_flags = 0;
	post(here, unsignalled);
	expect_completion(here, 1, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(here);
	expect_no_event(here, IBV_EVENT_QP_FATAL);
}

static void error_state_flushes_waiting_sends(void)
{
	struct work work;

	open_pair();
	work = work_for(here, IBV_WR_SEND, 8);
	for (work.wr.wr_id = 1; work.wr.wr_id <= 4; work.wr.wr_id++) {
		work.wr.send_flags ^= IBV_SEND_SIGNALED;
		post(here, work);
	}
	set_state(here, IBV_QPS_ERR);
	for (int id = 1; id <= 4; id++)
		expect_completion(here, id, IBV_WC_WR_FLUSH_ERR);
}

static void reset_discards_work_and_allows_reuse(void)
{
	open_pair();
	expect_working(here, there);
	post_receive(there, 7, 0, 200);
	set_state(there, IBV_QPS_RESET);
	set_state(here, IBV_QPS_RESET);
	expect_no_completion(there);
	here->spec.psn = there->spec.psn = 77;
	connect_ends(here, there);
	expect_working(here, there);
}

static void failed_qp_can_be_connected_elsewhere(void)
{
	struct end *other;

	open_pair();
	expect_working(here, there);
	set_state(here, IBV_QPS_ERR);
	set_state(here, IBV_QPS_RESET);
	other = open_end(2);
	connect_ends(here, other);
	expect_working(here, other);
	expect_working(other, here);
}

static void drain(struct end *end)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	assert_ok(modify(end, attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
}

static void drained_queue_holds_new_sends(void)
{
	open_pair();
	drain(here);
	expect_event(here, IBV_EVENT_SQ_DRAINED);
	assert_false(query(here).sq_draining);
	expect_working(there, here);
	post_receive(there, 2, 0, 100);
	post(here, work_for(here, IBV_WR_SEND, 8));
	expect_no_completion(here);
	expect_no_completion(there);
	set_state(here, IBV_QPS_RTS);
	expect_completion(here, 1, IBV_WC_SUCCESS);
	expect_completion(there, 2, IBV_WC_SUCCESS);
}

static void draining_waits_for_started_sends(void)
{
	open_pair();
	post(here, work_for(here, IBV_WR_SEND, 8));
	expect_no_completion(here);
	drain(here);
	expect_no_event(here, IBV_EVENT_SQ_DRAINED);
	assert_true(query(here).sq_draining);
	post_receive(there, 2, 0, 100);
	expect_completion(here, 1, IBV_WC_SUCCESS);
	expect_event(here, IBV_EVENT_SQ_DRAINED);
}

static void rights_can_change_in_rts(void)
{
	spec.qp_rights = 0;
	open_pair();
	assert_ok(modify(there, (struct ibv_qp_attr){ .qp_access_flags = IBV_ACCESS_REMOTE_READ },
			 IBV_QP_ACCESS_FLAGS));
	fill(there, 0, 100, 1);
	perform(here, work_for(here, IBV_WR_RDMA_READ, 100));
	expect_bytes(here, 0, 100, 1);
}

const struct test_case state_cases[] = {
	CASE(only_legal_transitions_happen, EVERY_TYPE | IBTA),
	CASE(every_required_attribute_is_required, EVERY_TYPE | IBTA),
	CASE(illegal_values_change_nothing, IBTA),
	CASE(query_returns_what_was_set, IBTA),
	CASE(sending_needs_rts, EVERY_TYPE | BOTH_APIS | IBTA),
	CASE(receiving_needs_init, EVERY_TYPE | IBTA),
	CASE(first_packet_in_rtr_is_announced_once, CONNECTED | IBTA),
	CASE(error_state_flushes_in_order, EVERY_TYPE | BOTH_APIS),
	CASE(error_state_flushes_waiting_sends, IBTA),
	CASE(reset_discards_work_and_allows_reuse, EVERY_TYPE | IBTA),
	CASE(failed_qp_can_be_connected_elsewhere, CONNECTED | IBTA),
	CASE(drained_queue_holds_new_sends, EVERY_TYPE | IBTA),
	CASE(draining_waits_for_started_sends, IBTA),
	CASE(rights_can_change_in_rts, IBTA),
	{ 0 },
};
