/* Verbs are thread-safe. Threads here return an errno, since only the main one may assert. */
#include "stream.h"

#include <pthread.h>
#include <stdatomic.h>

#define THREADS 3
#define ROUNDS 300

struct worker {
	pthread_t thread;
	node_function *function;
	struct end *end;
	int number, result;
};

static struct worker workers[THREADS];
static atomic_uint completed;

static void *work_in_thread(void *argument)
{
	struct worker *worker = argument;

	worker->result = worker->function(worker->end, &worker->number);
	return NULL;
}

static void start(int number, node_function *function, struct end *end)
{
	workers[number] = (struct worker){ .function = function, .end = end, .number = number };
	assert_ok(pthread_create(&workers[number].thread, NULL, work_in_thread, &workers[number]));
}

static void join(int count)
{
	for (int i = 0; i < count; i++)
		assert_ok(pthread_join(workers[i].thread, NULL));
	for (int i = 0; i < count; i++)
		assert_ok(workers[i].result);
}

static void one_srq_is_fed_by_several(void)
{
	struct stream_reader reader;
	struct end *senders[STREAMS];

	for (int i = 0; i < STREAMS; i++)
		senders[i] = open_end(0);
	open_streams(&reader, senders, true);
	for (int i = 0; i < STREAMS; i++)
		start(i, send_stream, senders[i]);
	read_streams(&reader);
	join(STREAMS);
}

/* Each takes one completion for each request, though not necessarily its own. */
static int add_and_poll(void *object, void *args)
{
	struct end *end = object;

	for (int i = 0; i < ROUNDS; i++) {
		struct work work = work_for(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		struct ibv_wc wc;

		work.sge[0].addr += 8 * (*(int *)args * ROUNDS + i);
		if (post_directly(end, &work) || wait_directly(end, &wc, PATIENCE_MS) || wc.status)
			return EIO;
		completed++;
	}
	return 0;
}

static void one_qp_and_cq_serve_several(void)
{
	bool seen[THREADS * ROUNDS] = { false };

	open_pair();
	completed = 0;
	for (int i = 0; i < THREADS; i++)
		start(i, add_and_poll, here);
	join(THREADS);
	assert_int_equal(completed, COUNT(seen));
	for (size_t i = 0; i < COUNT(seen); i++) {
		uint64_t fetched = word_at(here, 8 * i);

		require(fetched < COUNT(seen) && !seen[fetched]);
		seen[fetched] = true;
	}
	expect_no_completion(here);
}

static int churn_objects(void *object, void *args)
{
	struct end *end = object;
	struct ibv_qp_init_attr attr = { .recv_cq = end->cq,
					 .cap = { 4, 4, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };

	for (int i = 0; i < ROUNDS; i++) {
		struct ibv_mr *mr =
			ibv_reg_mr(end->pd, end->buffer + 4096 * *(int *)args, 65536, ALL_RIGHTS);
		struct ibv_qp *qp;

		attr.send_cq = ibv_create_cq(device, 4, NULL, NULL, 0);
		qp = attr.send_cq ? ibv_create_qp(end->pd, &attr) : NULL;
		if (!mr || !qp || ibv_destroy_qp(qp) || ibv_destroy_cq(attr.send_cq) ||
		    ibv_dereg_mr(mr))
			return EIO;
	}
	return 0;
}

static void objects_come_and_go_during_traffic(void)
{
	open_pair();
	for (int i = 0; i < THREADS; i++)
		start(i, churn_objects, here);
	for (int i = 0; i < ROUNDS / 3; i++) {
		expect_working(here, there);
		expect_working(there, here);
	}
	join(THREADS);
}

/* The loop that the manual gives: arm, drain, sleep. A lost wake-up would hang it. */
static int sleep_for_messages(void *object, void *args)
{
	struct end *end = object;

	(void)args;
	for (int received = 0;;) {
		struct ibv_cq *cq;
		struct ibv_wc wc;
		void *context;

		if (ibv_req_notify_cq(end->cq, 0))
			return EIO;
		while (ibv_poll_cq(end->cq, 1, &wc) == 1)
			received += wc.status == IBV_WC_SUCCESS;
		if (received == ROUNDS)
			return 0;
		if (!is_readable(end->channel->fd, PATIENCE_MS) ||
		    ibv_get_cq_event(end->channel, &cq, &context))
			return ETIMEDOUT;
		ibv_ack_cq_events(cq, 1);
	}
}

static void sleeper_misses_no_message(void)
{
	spec.with_channel = true;
	spec.cq_size = spec.cap.max_recv_wr = ROUNDS;
	there = open_end(1);
	here = open_end(0);
	connect_ends(there, here);
	for (int i = 0; i < ROUNDS; i++)
		post_receive(here, i, 8 * i, 8);
	start(0, sleep_for_messages, here);
	for (int i = 0; i < ROUNDS; i++)
		perform(there, work_for(there, IBV_WR_SEND, 8));
	join(1);
}

static int wait_for_ever(void *object, void *args)
{
	struct end *end = object;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	if (*(int *)args)
		ibv_get_async_event(device, &event);
	else
		ibv_get_cq_event(end->channel, &cq, &context);
	return EIO;
}

static void waiters_can_be_cancelled(void)
{
	spec.with_channel = true;
	open_pair();
	for (int i = 0; i < 2; i++)
		start(i, wait_for_ever, here);
	usleep(QUIET_MS * 1000);
	for (int i = 0; i < 2; i++)
		assert_ok(pthread_cancel(workers[i].thread));
	join(2);
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	expect_working(here, there);
	assert_true(is_readable(here->channel->fd, PATIENCE_MS));
}

static int destroy_cq(void *object, void *args)
{
	struct end *end = object;
	int err = ibv_destroy_cq(end->cq);

	(void)args;
	completed = 1;
	return err;
}

static void destroying_a_cq_waits_for_its_events_to_be_acknowledged(void)
{
	struct ibv_cq *cq;
	void *context;

	spec.with_channel = true;
	open_pair();
	assert_ok(ibv_req_notify_cq(here->cq, 0));
	expect_working(here, there);
	assert_ok(ibv_get_cq_event(here->channel, &cq, &context));
	assert_ok(ibv_destroy_qp(here->qp));
	here->qp = NULL;
	completed = 0;
	start(0, destroy_cq, here);
	usleep(QUIET_MS * 1000);
	assert_false(completed);
	ibv_ack_cq_events(cq, 1);
	join(1);
	here->cq = NULL;
}

const struct test_case thread_cases[] = {
	CASE(one_srq_is_fed_by_several, BOTH_APIS),
	CASE(one_qp_and_cq_serve_several, BOTH_APIS),
	CASE(objects_come_and_go_during_traffic, 0),
	CASE(sleeper_misses_no_message, 0),
	CASE(waiters_can_be_cancelled, 0),
	CASE(destroying_a_cq_waits_for_its_events_to_be_acknowledged, 0),
	{ 0 },
};
