/* Several processes at once, and processes that stop or fork. */
#include "stream.h"

#include <sys/wait.h>

static void feed_from_processes(bool shared)
{
	struct stream_reader reader;
	struct end *senders[STREAMS];

	for (int i = 0; i < STREAMS; i++)
		senders[i] = open_end(1 + i);
	open_streams(&reader, senders, shared);
	for (int i = 0; i < STREAMS; i++)
		node_begin(1 + i, send_stream, senders[i], sizeof(struct end), &i, sizeof(i));
	read_streams(&reader);
	for (int i = 0; i < STREAMS; i++)
		assert_ok(node_end(1 + i, senders[i], sizeof(struct end), NULL, 0));
}

static void one_cq_is_fed_by_several(void)
{
	feed_from_processes(false);
}

static void one_srq_is_fed_by_several(void)
{
	feed_from_processes(true);
}

static void every_operation_completes_on_a_stopped_target(void)
{
	struct work work;

	open_pair();
	fill(here, 0, 100000, 1);
	post_receive(there, 2, 200000, 100000);
	post_receive(there, 3, 400000, 8);
	node_stop(1);
	perform(here, work_for(here, IBV_WR_RDMA_WRITE, 100000));
	perform(here, work_for(here, IBV_WR_SEND, 100000));
	perform(here, work_for(here, IBV_WR_SEND, 8));
	work = work_for(here, IBV_WR_RDMA_READ, 100000);
	work.sge[0].addr += 200000;
	perform(here, work);
	expect_bytes(here, 200000, 100000, 1);
	work = work_for(here, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	work.wr.wr.atomic.remote_addr += 500000;
	perform(here, work);
	perform(here, work);
	assert_int_equal(word_at(here, 0), 1);
	node_continue(1);
	expect_completion(there, 2, IBV_WC_SUCCESS);
	expect_completion(there, 3, IBV_WC_SUCCESS);
	expect_bytes(there, 200000, 100000, 1);
	expect_bytes(there, 400000, 8, 1);
}

static void paused_peer_causes_no_error(void)
{
	open_pair();
	fill(here, 0, 100000, 1);
	post_receive(there, 2, 0, 100000);
	node_stop(1);
	post(here, work_for(here, IBV_WR_SEND, 100000));
	usleep(100000);
	node_continue(1);
	expect_completion(here, 1, IBV_WC_SUCCESS);
	expect_completion(there, 2, IBV_WC_SUCCESS);
	expect_bytes(there, 0, 100000, 1);
}

static void child_does_not_disturb_its_parent(void)
{
	int status = -1;
	pid_t child;

	open_pair();
	expect_working(here, there);
	fill(here, 0, 65536, 1);
	child = fork();
	if (child == 0) {
		bool inherited = here->buffer[9999] == pattern(1, 9999);

		memset(here->buffer, 0xee, 65536);
		_exit(!inherited);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	expect_bytes(here, 0, 65536, 1);
	fill(there, 0, 65536, 2);
	perform(there, work_for(there, IBV_WR_RDMA_WRITE, 65536));
	await_bytes(here, 0, 65536, 2);
}

static void death_of_one_peer_spares_the_others(void)
{
	struct end *near, *far;

	spec.srq_size = 8;
	open_pair();
	near = open_sibling(here);
	far = open_end(2);
	connect_ends(far, near);
	expect_working(far, near);
	node_kill(2);
	expect_working(here, there);
	expect_working(there, here);
}

const struct test_case process_cases[] = {
	CASE(one_cq_is_fed_by_several, BOTH_APIS),
	CASE(one_srq_is_fed_by_several, BOTH_APIS),
	CASE(every_operation_completes_on_a_stopped_target, PASSIVE_TARGET),
	CASE(paused_peer_causes_no_error, 0),
	CASE(child_does_not_disturb_its_parent, 0),
	CASE(death_of_one_peer_spares_the_others, 0),
	{ 0 },
};
