/* A message that has arrived is the program's, whatever happens before its completion is polled. */
#include "harness/suite.h"

#define STRIDE 8192

static const uint32_t lengths[] = { 1, 16, 17, 200, 256, 257, 900, 5000, 8192 };

static int do_await_event(void *object, void *args)
{
	struct end *end = object;
	struct ibv_cq *cq;
	void *context;

	(void)args;
	if (!is_readable(end->channel->fd, PATIENCE_MS) ||
	    ibv_get_cq_event(end->channel, &cq, &context))
		return ETIMEDOUT;
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static int do_arm(void *object, void *args)
{
	(void)args;
	return ibv_req_notify_cq(((struct end *)object)->cq, 0);
}

static void receive_into(struct region region, uint64_t id, uint32_t offset)
{
	struct ibv_sge sge = { there->self.buffer + offset, STRIDE, region.lkey };

	assert_ok(try_receive(there, (struct receive){ id, 1, { sge } }));
}

static struct region add_receive_region(void)
{
	return add_region(there,
			  (struct region){ .length = 1 << 20, .rights = IBV_ACCESS_LOCAL_WRITE });
}

static void message_survives_deregistration(void)
{
	int none = 0;

	spec.with_channel = true;
	open_pair();
	for (size_t i = 0; i < COUNT(lengths) && (!headroom() || lengths[i] < 1024); i++) {
		fill(here, 0, lengths[i], i + 1);
		receive_into(add_receive_region(), 2, 0);
		assert_ok(on_node(there, do_arm, &none));
		perform(here, work_for(here, IBV_WR_SEND, lengths[i]));
		assert_ok(on_node(there, do_await_event, &none));
		assert_ok(drop_region(there));
		expect_bytes(there, headroom(), lengths[i], i + 1);
		/* It lands once: the buffer is the program's again. */
		fill(there, headroom(), lengths[i], 99);
		expect_completion(there, 2, IBV_WC_SUCCESS);
		expect_bytes(there, headroom(), lengths[i], 99);
	}
}

static void backlog_of_every_size_arrives_whole(void)
{
	const uint32_t backlog = 40;
	struct region region;

	open_pair();
	region = add_receive_region();
	for (uint32_t first = 0; first < 4 * backlog; first += backlog) {
		for (uint32_t id = first; id < first + backlog; id++) {
			receive_into(region, id, (id - first) * STRIDE);
			fill(here, 0, lengths[id % COUNT(lengths)], id + 1);
			perform(here, work_for(here, IBV_WR_SEND, lengths[id % COUNT(lengths)]));
		}
		for (uint32_t id = first; id < first + backlog; id++) {
			expect_completion(there, id, IBV_WC_SUCCESS);
			expect_bytes(there, (id - first) * STRIDE, lengths[id % COUNT(lengths)],
				     id + 1);
		}
	}
}

const struct test_case arrival_cases[] = {
	CASE(message_survives_deregistration, EVERY_TYPE),
	CASE(backlog_of_every_size_arrives_whole, 0),
	{ 0 },
};
