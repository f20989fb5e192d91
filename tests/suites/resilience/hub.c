/* The hub's death. Nothing can run after this topic. */
#include "harness/suite.h"
#include "usage.h"

#include <rdma/rdma_cma.h>
#include <signal.h>

static int do_await_fatal(void *object, void *args)
{
	struct ibv_async_event event;

	(void)object, (void)args;
	if (!is_readable(device->async_fd, PATIENCE_MS) || ibv_get_async_event(device, &event))
		return ETIMEDOUT;
	ibv_ack_async_event(&event);
	return event.event_type == IBV_EVENT_DEVICE_FATAL ? 0 : EPROTO;
}

static void death_is_an_error_not_a_hang(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	require(channel);
	assert_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	spec.with_channel = true;
	open_pair();
	expect_working(here, there);
	post_receive(here, 2, 0, 100);
	assert_ok(ibv_req_notify_cq(here->cq, 0));

	assert_ok(kill(hub_pid(), SIGKILL));
	assert_ok(end_call(here, do_await_fatal, NULL, 0));
	assert_ok(end_call(there, do_await_fatal, NULL, 0));
	assert_true(is_readable(here->channel->fd, PATIENCE_MS));
	expect_completion(here, 2, IBV_WC_WR_FLUSH_ERR);
	if (try_post(here, work_for(here, IBV_WR_SEND, 8)) == 0)
		expect_completion(here, 1, IBV_WC_WR_FLUSH_ERR);
	if (rdma_get_cm_event(channel, &event) == 0) {
		assert_int_equal(event->event, RDMA_CM_EVENT_DEVICE_REMOVAL);
		rdma_ack_cm_event(event);
	}
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}

const struct test_case hub_cases[] = {
	CASE(death_is_an_error_not_a_hang, 0),
	{ 0 },
};
