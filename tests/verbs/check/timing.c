/* Twins whose bug no rule can name. The bug must get wrong data, and the twin right data. */
#include "twins.h"

static bool holds(struct end *end, uint32_t offset, unsigned seed)
{
	uint8_t bytes[64];

	peek(end, offset, bytes, sizeof(bytes));
	for (size_t i = 0; i < sizeof(bytes); i++)
		if (bytes[i] != pattern(seed, i))
			return false;
	return true;
}

/* The buffer holds the right bytes beforehand, as in a test that reads the same thing again. */
static void read_sink_is_used_early(void)
{
	open_pair();
	fill(there, 0, BYTES, 1);
	fill(here, 0, BYTES, 1);
	post(here, work_at(IBV_WR_RDMA_READ, 1, 0, BYTES));
	complete_if_correct(1);
	assert_int_equal(holds(here, 0, 1), !buggy);
	complete_if_buggy(1);
}

static void atomic_result_is_used_early(void)
{
	open_pair();
	post(here, work_at(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0, 8));
	complete_if_correct(1);
	assert_int_equal(word_at(here, 0) == 0, !buggy);
	complete_if_buggy(1);
}

static void receive_is_used_on_the_senders_word(void)
{
	open_talking_pair();
	fill(there, 0, BYTES, 1);
	post_receive(here, 7, PAGE, BYTES);
	perform(there, work_for(there, IBV_WR_SEND, BYTES));
	complete_if_correct(7);
	assert_int_equal(holds(here, PAGE, 1), !buggy);
	complete_if_buggy(7);
}

static void receive_is_posted_again_before_its_use(void)
{
	struct receive receive = { .id = 7, .count = 1 };

	open_talking_pair();
	receive.sge[0] = sge_at(here, PAGE, BYTES);
	receive.sge[0].lkey = add_region(here, (struct region){ .offset = PAGE,
								.length = PAGE,
								.rights = IBV_ACCESS_LOCAL_WRITE })
				      .lkey;
	fill(there, 0, BYTES, 1);
	assert_ok(try_receive(here, receive));
	post_receive(here, 8, 2 * PAGE, BYTES);
	perform(there, work_for(there, IBV_WR_SEND, BYTES));
	complete(7);
	if (buggy)
		assert_ok(try_receive(here, receive));
	assert_int_equal(holds(here, PAGE, 1), !buggy);
}

/* A WRITE's completion on iWARP says only that TCP has it, so the twin reads behind it. */
static void write_is_taken_to_have_landed(void)
{
	open_pair();
	fill(here, 0, BYTES, 1);
	post(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
	complete_if_correct(1);
	if (!buggy)
		perform(here, work_at(IBV_WR_RDMA_READ, 2, PAGE, 8));
	assert_int_equal(holds(there, 0, 1), !buggy);
	complete_if_buggy(1);
}

static void two_qps_are_taken_to_keep_order(void)
{
	struct end *other, *others_peer;
	struct work data;

	open_pair();
	other = open_sibling(here);
	others_peer = open_sibling(there);
	connect_ends(other, others_peer);
	fill(here, 0, BYTES, 1);
	data = work_for(buggy ? other : here, IBV_WR_RDMA_WRITE, BYTES);
	data.wr.send_flags = 0;
	post_receive(there, 7, PAGE, 8);
	post(buggy ? other : here, data);
	perform(here, work_at(IBV_WR_SEND, 2, PAGE, 8));
	expect_completion(there, 7, IBV_WC_SUCCESS);
	assert_int_equal(holds(there, 0, 1), !buggy);
	await_bytes(there, 0, BYTES, 1);
}

static int reuse_when_told(void *object, void *args)
{
	struct end *end = object;
	struct ibv_wc wc;
	int err = wait_directly(end, &wc, PATIENCE_MS);

	(void)args;
	memset(end->buffer, 0, BYTES);
	return err;
}

/* The SEND tells the peer that it may reuse what the READ takes. */
static void release_passes_the_read(void)
{
	struct work release;
	char nothing = 0;

	open_pair();
	release = work_at(IBV_WR_SEND, 2, PAGE, 8);
	release.wr.send_flags |= buggy ? 0 : IBV_SEND_FENCE;
	fill(there, 0, BYTES, 1);
	post_receive(there, 7, PAGE, 8);
	node_begin(there->node, reuse_when_told, there, sizeof(*there), &nothing, 1);
	post(here, work_at(IBV_WR_RDMA_READ, 1, 0, BYTES));
	post(here, release);
	complete(1);
	complete(2);
	assert_ok(node_end(there->node, there, sizeof(*there), &nothing, 1));
	assert_int_equal(holds(here, 0, 1), !buggy);
}

static int answer(void *object, void *work)
{
	struct ibv_wc wc;
	int err = wait_directly(object, &wc, PATIENCE_MS);

	err = err ? err : post_directly(object, work);
	return err ? err : wait_directly(object, &wc, PATIENCE_MS);
}

/* The twin would tell the two completions apart by their wr_id. */
static void answer_passes_the_sends_completion(void)
{
	struct ibv_wc first, second;
	struct work work;

	open_pair();
	work = work_for(there, IBV_WR_SEND, 8);
	post_receive(there, 7, PAGE, 8);
	post_receive(here, 8, PAGE, 8);
	node_begin(there->node, answer, there, sizeof(*there), &work, sizeof(work));
	post(here, work_at(IBV_WR_SEND, 1, 0, 8));
	first = next_completion(here);
	second = next_completion(here);
	assert_ok(node_end(there->node, there, sizeof(*there), &work, sizeof(work)));
	assert_int_equal(first.wr_id + second.wr_id, 1 + 8);
	if (buggy)
		assert_int_equal(first.wr_id, 8);
}

const struct test_case timing_cases[] = {
	CASE(answer_passes_the_sends_completion, 0),
	CASE(read_sink_is_used_early, BOTH_APIS),
	CASE(atomic_result_is_used_early, 0),
	CASE(receive_is_used_on_the_senders_word, 0),
	CASE(receive_is_posted_again_before_its_use, 0),
	CASE(write_is_taken_to_have_landed, 0),
	CASE(two_qps_are_taken_to_keep_order, 0),
	CASE(release_passes_the_read, 0),
	{ 0 },
};
