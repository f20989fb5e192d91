/* Completion queues and channels. */
#include "harness/suite.h"

#include <fcntl.h>
#include <sys/epoll.h>

/* Afterwards the passive side may send first, which iWARP does not allow at once. */
static void open_pair_with_channel(void)
{
	spec.with_channel = true;
	open_pair();
	expect_working(here, there);
}

static void receive_one(unsigned flags)
{
	struct work work = work_for(there, IBV_WR_SEND, 8);

	work.wr.send_flags |= flags;
	post_receive(here, 2, 0, 100);
	perform(there, work);
}

static void expect_notification(void)
{
	struct ibv_cq *cq = NULL;
	void *context = NULL;

	assert_true(is_readable(here->channel->fd, PATIENCE_MS));
	assert_ok(ibv_get_cq_event(here->channel, &cq, &context));
	assert_ptr_equal(cq, here->cq);
	assert_ptr_equal(context, here->buffer);
	ibv_ack_cq_events(cq, 1);
}

static void expect_no_notification(void)
{
	assert_false(is_readable(here->channel->fd, QUIET_MS));
}

static void arming_gives_one_notification(void)
{
	open_pair_with_channel();
	receive_one(0);
	expect_completion(here, 2, IBV_WC_SUCCESS);
	expect_no_notification();
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	expect_no_notification();
	receive_one(0);
	receive_one(0);
	expect_notification();
	expect_completion(here, 2, IBV_WC_SUCCESS);
	expect_completion(here, 2, IBV_WC_SUCCESS);
	expect_no_notification();
}

static void send_completion_notifies_without_polling(void)
{
	struct ibv_wc wc;

	open_pair_with_channel();
	for (int i = 0; i < 20; i++) {
		post_receive(there, 2, 0, 100);
		assert_ok(ibv_req_notify_cq(here->cq, 0));
		post(here, work_for(here, IBV_WR_SEND, 8));
		expect_notification();
		assert_int_equal(ibv_poll_cq(here->cq, 1, &wc), 1);
	}
}

static void solicited_only_ignores_the_rest(void)
{
	open_pair_with_channel();
	assert_ok(ibv_req_notify_cq(here->cq, 1));
	receive_one(0);
	expect_completion(here, 2, IBV_WC_SUCCESS);
	expect_working(here, there);
	expect_no_notification();
	receive_one(IBV_SEND_SOLICITED);
	expect_notification();
}

static void error_counts_as_solicited(void)
{
	open_pair_with_channel();
	post_receive(here, 2, 0, 100);
	assert_ok(ibv_req_notify_cq(here->cq, 1));
	set_state(here, IBV_QPS_ERR);
	expect_notification();
	expect_completion(here, 2, IBV_WC_WR_FLUSH_ERR);
}

static void failure_caused_by_the_peer_wakes_a_sleeper(void)
{
	struct work work;

	open_pair_with_channel();
	post_receive(here, 2, 0, 100);
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	work = work_for(there, IBV_WR_RDMA_WRITE, 8);
	work.wr.wr.rdma.rkey ^= 0x5a;
	post(there, work);
	expect_notification();
	expect_completion(here, 2, IBV_WC_WR_FLUSH_ERR);
}

static void channel_works_with_epoll_and_nonblock(void)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct ibv_cq *cq;
	void *context;

	open_pair_with_channel();
	assert_false(fcntl(here->channel->fd, F_GETFL) & O_NONBLOCK);
	assert_ok(fcntl(here->channel->fd, F_SETFL, O_NONBLOCK));
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, here->channel->fd, &event));
	for (int i = 0; i < 3; i++) {
		assert_int_equal(ibv_get_cq_event(here->channel, &cq, &context), -1);
		assert_int_equal(errno, EAGAIN);
		assert_ok(ibv_req_notify_cq(here->cq, 0));
		receive_one(0);
		assert_int_equal(epoll_wait(epoll, &event, 1, PATIENCE_MS), 1);
		expect_notification();
		expect_completion(here, 2, IBV_WC_SUCCESS);
	}
	close(epoll);
}

static struct ibv_qp *failed_qp(struct ibv_cq *send_cq, struct ibv_cq *recv_cq)
{
	struct ibv_qp_init_attr init = { .send_cq = send_cq,
					 .recv_cq = recv_cq,
					 .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_qp *qp = ibv_create_qp(here->pd, &init);
	struct ibv_qp_attr attr;
	int mask = transition(here, IBV_QPS_INIT, &attr);

	require(qp);
	assert_ok(ibv_modify_qp(qp, &attr, mask));
	attr.qp_state = IBV_QPS_ERR;
	assert_ok(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	return qp;
}

static void channel_tells_its_cqs_apart(void)
{
	struct ibv_send_wr send = { .wr_id = 1, .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_recv_wr receive = { .wr_id = 2 }, *bad_receive;
	struct ibv_cq *second, *cq;
	struct ibv_qp *qp;
	struct ibv_wc wc;
	void *context;

	spec.with_channel = true;
	here = open_end(0);
	second = ibv_create_cq(device, 4, &second, here->channel, 0);
	require(second);
	qp = failed_qp(second, here->cq);
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	assert_ok(ibv_req_notify_cq(second, 0));
	assert_ok(ibv_post_send(qp, &send, &bad_send));
	assert_ok(ibv_get_cq_event(here->channel, &cq, &context));
	assert_true(cq == second && context == &second);
	ibv_ack_cq_events(second, 1);
	assert_int_equal(ibv_poll_cq(here->cq, 1, &wc), 0);
	assert_int_equal(ibv_poll_cq(second, 1, &wc), 1);
	assert_ok(ibv_post_recv(qp, &receive, &bad_receive));
	expect_notification();

	/* An event that nobody has fetched goes with its CQ. */
	assert_ok(ibv_req_notify_cq(second, 0));
	assert_ok(ibv_post_send(qp, &send, &bad_send));
	assert_true(is_readable(here->channel->fd, PATIENCE_MS));
	assert_ok(ibv_destroy_qp(qp));
	assert_ok(ibv_destroy_cq(second));
	assert_ok(fcntl(here->channel->fd, F_SETFL, O_NONBLOCK));
	assert_int_equal(ibv_get_cq_event(here->channel, &cq, &context), -1);
}

/* Leaves receive completions 0 to count - 1 in the CQ of `here`. */
static void accumulate(unsigned count)
{
	for (unsigned id = 0; id < count; id++) {
		post_receive(here, id, 0, 100);
		perform(there, work_for(there, IBV_WR_SEND, 8));
	}
	/* The answer to a READ comes after all of them. */
	perform(there, work_for(there, IBV_WR_RDMA_READ, 8));
}

static void poll_takes_no_more_than_asked(void)
{
	struct ibv_wc wc[16];

	open_pair_with_channel();
	accumulate(10);
	assert_int_equal(ibv_poll_cq(here->cq, 0, wc), 0);
	assert_int_equal(ibv_poll_cq(here->cq, 3, wc), 3);
	assert_int_equal(ibv_poll_cq(here->cq, 13, wc + 3), 7);
	for (unsigned id = 0; id < 10; id++)
		assert_int_equal(wc[id].wr_id, id);
}

static void extended_poll_walks_a_batch(void)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *cq;
	unsigned id = 0;

	spec.extended = true;
	open_pair_with_channel();
	cq = (struct ibv_cq_ex *)here->cq;
	accumulate(40);
	assert_ok(ibv_start_poll(cq, &attr));
	assert_int_equal(cq->wr_id, id++);
	ibv_end_poll(cq);
	assert_ok(ibv_start_poll(cq, &attr));
	do
		assert_int_equal(cq->wr_id, id++);
	while (ibv_next_poll(cq) == 0);
	ibv_end_poll(cq);
	assert_int_equal(id, 40);
	assert_int_equal(ibv_start_poll(cq, &attr), ENOENT);
}

static void timestamps_follow_the_device_clock(void)
{
	struct ibv_values_ex clock = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_device_attr_ex device_attr;
	uint64_t stamps[2];
	struct ibv_cq_ex *cq;

	spec.extended = spec.stamped = true;
	open_pair_with_channel();
	cq = (struct ibv_cq_ex *)here->cq;
	assert_ok(ibv_query_device_ex(device, NULL, &device_attr));
	assert_true(device_attr.hca_core_clock && device_attr.completion_timestamp_mask);
	accumulate(1);
	usleep(20000);
	accumulate(1);
	for (int i = 0; i < 2; i++) {
		assert_ok(ibv_start_poll(cq, &attr));
		stamps[i] = ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
	}
	/* They tell when the messages came, not when they were polled. The clock is in kHz. */
	assert_in_range((stamps[1] - stamps[0]) / device_attr.hca_core_clock, 19, PATIENCE_MS);
	assert_ok(ibv_query_rt_values_ex(device, &clock));
	assert_true((uint64_t)clock.raw_clock.tv_sec * 1000000000 + clock.raw_clock.tv_nsec >=
		    stamps[1]);
}

static void resize_keeps_the_completions(void)
{
	spec.cq_size = 8;
	open_pair_with_channel();
	accumulate(6);
	assert_int_equal(ibv_resize_cq(here->cq, 2), EINVAL);
	assert_int_equal(ibv_resize_cq(here->cq, limits.max_cqe + 1), EINVAL);
	assert_ok(ibv_resize_cq(here->cq, 500));
	assert_true(here->cq->cqe >= 500);
	accumulate(60);
	for (unsigned id = 0; id < 66; id++)
		expect_completion(here, id < 6 ? id : id - 6, IBV_WC_SUCCESS);
	assert_ok(ibv_resize_cq(here->cq, 4));
	expect_working(there, here);
}

static void full_cq_is_not_overrun(void)
{
	spec.cq_size = 7;
	open_pair_with_channel();
	for (int round = 0; round < 3; round++) {
		accumulate(here->cq->cqe);
		for (int id = 0; id < here->cq->cqe; id++)
			expect_completion(here, id, IBV_WC_SUCCESS);
	}
	expect_no_event(here, IBV_EVENT_CQ_ERR);
}

static void overrun_by_receives_is_announced(void)
{
	there = open_end(1);
	spec.cq_size = 4;
	here = open_end(0);
	connect_ends(there, here);
	for (int id = 0; id < here->cq->cqe + 2; id++)
		post_receive(here, id, 0, 100);
	for (int id = 0; id < here->cq->cqe + 2; id++)
		post(there, work_for(there, IBV_WR_SEND, 8));
	expect_event(here, IBV_EVENT_CQ_ERR);
	await_state(here, IBV_QPS_ERR);
}

static void overrun_by_sends_is_announced(void)
{
	spec.cq_size = 4;
	open_pair();
	for (int id = 0; id < here->cq->cqe + 2; id++)
		post(here, work_for(here, IBV_WR_RDMA_WRITE, 8));
	expect_event(here, IBV_EVENT_CQ_ERR);
	await_state(here, IBV_QPS_ERR);
}

static void destroyed_qp_leaves_its_cq_usable(void)
{
	struct end *near, *far;

	open_pair_with_channel();
	near = open_sibling(here);
	far = open_sibling(there);
	connect_ends(near, far);
	post_receive(near, 7, 0, 100);
	post(near, work_for(near, IBV_WR_RDMA_WRITE, 8));
	set_state(near, IBV_QPS_ERR);
	close_end(near);
	/* Providers remove a destroyed QP's completions. */
	expect_no_completion(here);
	expect_working(here, there);
}

const struct test_case completion_cases[] = {
	CASE(arming_gives_one_notification, EVERY_TYPE | BOTH_APIS),
	CASE(send_completion_notifies_without_polling, EVERY_TYPE),
	CASE(solicited_only_ignores_the_rest, EVERY_TYPE | BOTH_APIS),
	CASE(error_counts_as_solicited, 0),
	CASE(failure_caused_by_the_peer_wakes_a_sleeper, 0),
	CASE(channel_works_with_epoll_and_nonblock, 0),
	CASE(channel_tells_its_cqs_apart, IBTA),
	CASE(poll_takes_no_more_than_asked, 0),
	CASE(extended_poll_walks_a_batch, 0),
	CASE(timestamps_follow_the_device_clock, 0),
	CASE(resize_keeps_the_completions, BOTH_APIS),
	CASE(full_cq_is_not_overrun, 0),
	CASE(overrun_by_receives_is_announced, 0),
	CASE(overrun_by_sends_is_announced, 0),
	CASE(destroyed_qp_leaves_its_cq_usable, 0),
	{ 0 },
};
