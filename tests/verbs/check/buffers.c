/* Twins about who owns a buffer, and about order. */
#include "twins.h"

static void reuse_buffer(void)
{
	open_pair();
	post_receive(there, 7, 0, BYTES + headroom());
	fill(here, 0, BYTES, 1);
	post(here, work_at(IBV_WR_SEND, 1, 0, BYTES));
	complete_if_correct(1);
	fill(here, 0, BYTES, 2);
	complete_if_buggy(1);
	expect_completion(there, 7, IBV_WC_SUCCESS);
	expect_bytes(there, headroom(), BYTES, buggy ? 2 : 1);
}

static void send_buffer_is_reused(void)
{
	reuse_buffer();
}

static void unreliable_buffer_is_reused(void)
{
	reuse_buffer();
}

static void datagram_buffer_is_reused(void)
{
	reuse_buffer();
}

static void small_write_is_taken_for_inline(void)
{
	struct work work;

	open_pair();
	work = work_at(IBV_WR_RDMA_WRITE, 1, 0, 32);
	work.wr.send_flags = buggy ? 0 : IBV_SEND_INLINE;
	fill(here, 0, 32, 1);
	post(here, work);
	fill(here, 0, 32, 2);
	perform(here, work_at(IBV_WR_RDMA_WRITE, 2, PAGE, 8));
	await_bytes(there, 0, 32, buggy ? 2 : 1);
}

static void last_byte_of_second_sge_changes(void)
{
	struct work work;

	open_pair();
	work = work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES);
	work.sge[work.wr.num_sge++] = sge_at(here, PAGE, 8 * PAGE);
	post(here, work);
	complete_if_correct(1);
	here->buffer[9 * PAGE - 1] = 1;
	complete_if_buggy(1);
}

static void one_round_of_many_is_hasty(void)
{
	open_pair();
	for (int round = 0; round < 400; round++) {
		bool hasty = buggy && round == 390;

		post(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
		here->buffer[0] += hasty;
		complete(1);
	}
}

/* The peer's answer shows that the SEND has left, though it has no completion. */
static void reuse_does_not_await_the_answer(void)
{
	struct work work;

	open_pair();
	work = work_at(IBV_WR_SEND, 1, 0, BYTES);
	work.wr.send_flags = 0;
	post_receive(there, 7, 0, BYTES);
	post_receive(here, 8, PAGE, BYTES);
	post(here, work);
	if (buggy)
		fill(here, 0, BYTES, 2);
	expect_completion(there, 7, IBV_WC_SUCCESS);
	perform(there, work_for(there, IBV_WR_SEND, 8));
	complete(8);
	fill(here, 0, BYTES, 3);
}

const struct test_case send_buffer_cases[] = {
	CASE(send_buffer_is_reused, BOTH_APIS),
	CASE(unreliable_buffer_is_reused, ON_UC),
	CASE(datagram_buffer_is_reused, ON_UD | BOTH_APIS),
	CASE(small_write_is_taken_for_inline, BOTH_APIS),
	CASE(last_byte_of_second_sge_changes, 0),
	CASE(one_round_of_many_is_hasty, 0),
	CASE(reuse_does_not_await_the_answer, 0),
	{ 0 },
};

static void prepare_receive_buffer(void)
{
	open_talking_pair();
	if (!buggy)
		fill(here, PAGE, BYTES, 2);
	post_receive(here, 7, PAGE, BYTES);
	if (buggy)
		fill(here, PAGE, BYTES, 2);
	perform(there, work_for(there, IBV_WR_SEND, BYTES));
	complete(7);
}

static void receive_is_prepared_late(void)
{
	prepare_receive_buffer();
}

static void shared_receive_is_prepared_late(void)
{
	spec.srq_size = 4;
	prepare_receive_buffer();
}

static void read_sink_is_cleared_late(void)
{
	open_pair();
	fill(there, 0, BYTES, 1);
	if (!buggy)
		fill(here, 0, BYTES, 0);
	post(here, work_at(IBV_WR_RDMA_READ, 1, 0, BYTES));
	if (buggy)
		fill(here, 0, BYTES, 0);
	complete(1);
	expect_bytes(here, 0, BYTES, 1);
}

const struct test_case receive_buffer_cases[] = {
	CASE(receive_is_prepared_late, 0),
	CASE(shared_receive_is_prepared_late, 0),
	CASE(read_sink_is_cleared_late, BOTH_APIS),
	{ 0 },
};

/* Inline data is copied during the post, so a fence does not help. */
static void read_is_forwarded_inline(void)
{
	struct work forward;

	open_pair();
	forward = work_at(IBV_WR_RDMA_WRITE, 2, 0, 32);
	forward.wr.wr.rdma.remote_addr += PAGE;
	forward.wr.send_flags |= IBV_SEND_INLINE | IBV_SEND_FENCE;
	post(here, work_at(IBV_WR_RDMA_READ, 1, 0, 32));
	complete_if_correct(1);
	post(here, forward);
	complete_if_buggy(1);
	complete(2);
}

static void read_is_forwarded_on_another_qp(void)
{
	struct end *other;

	open_pair();
	other = open_sibling(here);
	connect_ends(other, open_end(1));
	post(here, work_at(IBV_WR_RDMA_READ, 1, 0, BYTES));
	complete_if_correct(1);
	post(other, work_for(other, IBV_WR_RDMA_WRITE, BYTES));
	for (int left = buggy ? 2 : 1; left; left--)
		assert_ok(next_completion(here).status);
}

const struct test_case early_read_cases[] = {
	CASE(read_is_forwarded_inline, BOTH_APIS),
	CASE(read_is_forwarded_on_another_qp, 0),
	{ 0 },
};

static void post_behind(struct work first, struct work second)
{
	second.wr.send_flags |= buggy ? 0 : IBV_SEND_FENCE;
	post(here, first);
	post(here, second);
	complete(first.wr.wr_id);
	complete(second.wr.wr_id);
}

static void send_takes_what_a_read_brings(void)
{
	open_pair();
	fill(there, 0, BYTES, 1);
	post_receive(there, 7, PAGE, BYTES);
	post_behind(work_at(IBV_WR_RDMA_READ, 1, 0, BYTES), work_at(IBV_WR_SEND, 2, 0, BYTES));
	expect_completion(there, 7, IBV_WC_SUCCESS);
	if (!buggy)
		expect_bytes(there, PAGE, BYTES, 1);
}

static void write_takes_what_an_atomic_brings(void)
{
	struct work write;

	open_pair();
	write = work_at(IBV_WR_RDMA_WRITE, 2, 0, 8);
	write.wr.wr.rdma.remote_addr += PAGE;
	post_behind(work_at(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0, 8), write);
}

static void write_changes_what_a_read_takes(void)
{
	struct work write;

	open_pair();
	fill(there, 0, BYTES, 1);
	fill(here, PAGE, BYTES, 2);
	write = work_at(IBV_WR_RDMA_WRITE, 2, 0, BYTES);
	write.sge[0].addr += PAGE;
	post_behind(work_at(IBV_WR_RDMA_READ, 1, 0, BYTES), write);
	expect_bytes(here, 0, BYTES, buggy ? 2 : 1);
}

const struct test_case fence_cases[] = {
	CASE(send_takes_what_a_read_brings, BOTH_APIS),
	CASE(write_takes_what_an_atomic_brings, 0),
	CASE(write_changes_what_a_read_takes, BOTH_APIS),
	{ 0 },
};

static void receive_into_slots(uint32_t stride)
{
	open_talking_pair();
	for (uint32_t slot = 0; slot < 2; slot++)
		post_receive(here, slot, PAGE + slot * stride, BYTES);
	for (uint32_t slot = 0; slot < 2; slot++) {
		perform(there, work_for(there, IBV_WR_SEND, BYTES));
		complete(slot);
	}
}

static void slots_are_one_buffer(void)
{
	receive_into_slots(buggy ? 0 : BYTES);
}

static void slots_overlap_by_a_byte(void)
{
	receive_into_slots(BYTES - buggy);
}

static void two_reads_fill_one_slot(void)
{
	struct work second;

	open_pair();
	second = work_at(IBV_WR_RDMA_READ, 2, BYTES, BYTES);
	second.sge[0].addr -= buggy ? BYTES : 0;
	post(here, work_at(IBV_WR_RDMA_READ, 1, 0, BYTES));
	post(here, second);
	complete(1);
	complete(2);
}

const struct test_case overlap_cases[] = {
	CASE(two_reads_fill_one_slot, BOTH_APIS),
	CASE(slots_are_one_buffer, 0),
	CASE(slots_overlap_by_a_byte, 0),
	{ 0 },
};

static void reads_share_a_sink(void)
{
	open_pair();
	post(here, work_at(IBV_WR_RDMA_READ, 1, 0, BYTES));
	post(here, work_at(IBV_WR_RDMA_READ, 2, buggy ? 0 : BYTES, BYTES));
	complete(1);
	complete(2);
}

static void send_is_from_a_posted_receive(void)
{
	open_pair();
	post_receive(there, 7, 0, BYTES);
	post_receive(here, 8, buggy ? 0 : BYTES, BYTES);
	perform(here, work_at(IBV_WR_SEND, 1, 0, BYTES));
	expect_completion(there, 7, IBV_WC_SUCCESS);
}

static void last_round_is_flagged(void)
{
	open_pair();
	post(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
	complete_if_correct(1);
	here->buffer[BYTES - 1] = 1;
	post(here, work_at(IBV_WR_RDMA_WRITE, 2, 0, BYTES));
	complete_if_buggy(1);
	complete(2);
}

static void flag_ends_what_a_read_takes(void)
{
	struct work flag;

	open_pair();
	flag = work_at(IBV_WR_RDMA_WRITE, 2, BYTES - 1, 1);
	flag.sge[0].addr += PAGE;
	post_behind(work_at(IBV_WR_RDMA_READ, 1, 0, BYTES), flag);
}

const struct test_case shared_buffer_cases[] = {
	CASE(flag_ends_what_a_read_takes, 0),
	CASE(last_round_is_flagged, 0),
	CASE(reads_share_a_sink, 0),
	CASE(send_is_from_a_posted_receive, 0),
	{ 0 },
};
