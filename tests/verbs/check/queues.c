/* Twins about events, the sizes of queues, and a NIC's limits. */
#include "twins.h"

#include <sys/resource.h>

static void take_event(void)
{
	struct ibv_cq *cq;
	void *context;

	assert_ok(ibv_get_cq_event(here->channel, &cq, &context));
}

/* The bug sleeps without a look at the CQ after arming it. The checker wakes it in the end. */
static void completion_comes_before_the_arming(void)
{
	struct ibv_wc wc;

	spec.with_channel = true;
	open_pair();
	post(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
	assert_int_equal(ibv_poll_cq(here->cq, 1, &wc), 0);
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	if (!buggy && ibv_poll_cq(here->cq, 1, &wc) == 1)
		return;
	take_event();
	ibv_ack_cq_events(here->cq, 1);
	complete(1);
}

const struct test_case wakeup_cases[] = {
	CASE(completion_comes_before_the_arming, 0),
	{ 0 },
};

static void cq_goes_with_an_event_unacknowledged(void)
{
	spec.with_channel = true;
	open_pair();
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	post(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
	take_event();
	if (!buggy)
		ibv_ack_cq_events(here->cq, 1);
	complete(1);
	close_end(here);
}

static void qp_goes_with_an_event_unacknowledged(void)
{
	struct ibv_async_event event;

	spec.srq_size = 4;
	open_pair();
	set_state(here, IBV_QPS_ERR);
	assert_ok(ibv_get_async_event(device, &event));
	assert_int_equal(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
	if (!buggy)
		ibv_ack_async_event(&event);
	close_end(here);
}

const struct test_case acknowledgement_cases[] = {
	CASE(qp_goes_with_an_event_unacknowledged, IBTA),
	CASE(cq_goes_with_an_event_unacknowledged, 0),
	{ 0 },
};

/* The CQ never does overflow: that takes a burst of messages. */
static void receives_outnumber_the_entries(void)
{
	spec.cq_size = buggy ? 8 : 64;
	open_pair();
	for (uint32_t slot = 0; slot < 64; slot++)
		post_receive(here, slot, slot * BYTES, BYTES);
}

static void sends_are_left_out_of_the_size(void)
{
	spec.cq_size = 31;
	open_pair();
	for (uint32_t slot = buggy ? 0 : 1; slot < (uint32_t)here->cq->cqe; slot++)
		post_receive(here, slot, PAGE + slot * BYTES, BYTES);
	perform(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
}

const struct test_case cq_size_cases[] = {
	CASE(receives_outnumber_the_entries, 0),
	CASE(sends_are_left_out_of_the_size, BOTH_APIS),
	{ 0 },
};

static void no_request_is_signalled(void)
{
	uint32_t depth;

	open_pair();
	depth = here->spec.cap.max_send_wr;
	for (uint32_t count = 1; count <= depth + 1; count++) {
		struct work work = work_at(IBV_WR_RDMA_WRITE, count, 8 * count, 8);

		if (buggy || count < depth)
			work.wr.send_flags = 0;
		assert_int_equal(try_post(here, work), buggy && count > depth ? ENOMEM : 0);
		if (work.wr.send_flags)
			complete(count);
	}
	set_state(here, IBV_QPS_ERR);
}

const struct test_case signal_cases[] = {
	CASE(no_request_is_signalled, BOTH_APIS),
	{ 0 },
};

static void ask(void)
{
	spec.rnr_retry = 0;
	open_pair();
	post_receive(there, 7, 0, BYTES + headroom());
	if (!buggy)
		post_receive(here, 8, PAGE, BYTES);
	post(here, work_at(IBV_WR_SEND, 1, 0, BYTES));
	if (buggy)
		post_receive(here, 8, PAGE, BYTES);
	complete(1);
}

static void receive_follows_the_question(void)
{
	ask();
}

static void receive_follows_the_datagram(void)
{
	ask();
}

const struct test_case late_receive_cases[] = {
	CASE(receive_follows_the_question, 0),
	CASE(receive_follows_the_datagram, ON_UD),
	{ 0 },
};

static void more_is_registered_than_may_be_locked(void)
{
	struct rlimit old, low;

	here = open_end(0);
	assert_ok(getrlimit(RLIMIT_MEMLOCK, &old));
	low = (struct rlimit){ BUFFER_BYTES + PAGE, old.rlim_max };
	assert_ok(setrlimit(RLIMIT_MEMLOCK, low.rlim_cur < old.rlim_cur ? &low : &old));
	add_region(here, (struct region){ .length = PAGE + buggy });
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &old));
}

const struct test_case memlock_cases[] = {
	CASE(more_is_registered_than_may_be_locked, 0),
	{ 0 },
};

static void inline_data_is_beyond_connectx(void)
{
	spec.cap.max_inline_data = buggy ? 1000 : 512;
	open_end(0);
}

static void sges_are_beyond_connectx(void)
{
	spec.cap.max_send_wr = 8192;
	spec.cap.max_inline_data = 0;
	spec.cap.max_send_sge = buggy ? 5 : 4;
	open_end(0);
}

const struct test_case nic_limit_cases[] = {
	CASE(inline_data_is_beyond_connectx, 0),
	CASE(sges_are_beyond_connectx, 0),
	{ 0 },
};
