/* Twins about what is given up too early. */
#include "twins.h"

#include <sys/mman.h>

static uint32_t add_second_page(void)
{
	return add_region(here, (struct region){ .offset = PAGE,
						 .length = PAGE,
						 .rights = IBV_ACCESS_LOCAL_WRITE })
		.lkey;
}

static struct work write_from(const void *bytes, uint32_t key)
{
	struct work work = work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES);

	work.sge[0] = (struct ibv_sge){ (uintptr_t)bytes, BYTES, key };
	return work;
}

static void map_second_page_anew(void)
{
	assert_ptr_equal(mmap(here->buffer + PAGE, PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 here->buffer + PAGE);
}

/* What the request of a bug completes with depends on how far it had got. */
static void end_if_buggy(uint64_t id)
{
	if (buggy)
		assert_int_equal(next_completion(here).wr_id, id);
}

static void region_goes_under_a_write(void)
{
	open_pair();
	post(here, write_from(here->buffer + PAGE, add_second_page()));
	complete_if_correct(1);
	assert_ok(drop_region(here));
	end_if_buggy(1);
}

static void region_changes_under_a_write(void)
{
	open_pair();
	post(here, write_from(here->buffer + PAGE, add_second_page()));
	complete_if_correct(1);
	assert_ok(ibv_rereg_mr(here->extra_mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, here->buffer,
			       PAGE, 0));
	end_if_buggy(1);
}

static void region_goes_under_a_receive(void)
{
	struct receive receive = { .id = 7, .count = 1 };

	open_talking_pair();
	receive.sge[0] = (struct ibv_sge){ here->self.buffer + PAGE, BYTES, add_second_page() };
	assert_ok(try_receive(here, receive));
	if (buggy)
		assert_ok(drop_region(here));
	post(there, work_for(there, IBV_WR_SEND, BYTES));
	expect_completion(here, 7, buggy ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
	next_completion(there);
}

const struct test_case region_cases[] = {
	CASE(region_goes_under_a_write, BOTH_APIS),
	CASE(region_changes_under_a_write, 0),
	CASE(region_goes_under_a_receive, 0),
	{ 0 },
};

static void say_goodbye(void)
{
	open_pair();
	post(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
	complete_if_correct(1);
}

static void qp_goes_under_its_last_request(void)
{
	say_goodbye();
	close_end(here);
}

static void qp_is_reset_under_its_last_request(void)
{
	say_goodbye();
	set_state(here, IBV_QPS_RESET);
}

const struct test_case qp_cases[] = {
	CASE(qp_goes_under_its_last_request, BOTH_APIS),
	CASE(qp_is_reset_under_its_last_request, IBTA),
	{ 0 },
};

static void address_handle_goes_under_a_send(void)
{
	open_pair();
	post_receive(there, 7, 0, BYTES + GRH_BYTES);
	post(here, work_at(IBV_WR_SEND, 1, 0, BYTES));
	complete_if_correct(1);
	assert_ok(ibv_destroy_ah(here->ah));
	here->ah = NULL;
	complete_if_buggy(1);
}

const struct test_case ah_cases[] = {
	CASE(address_handle_goes_under_a_send, ON_UD | BOTH_APIS),
	{ 0 },
};

static void block_is_freed_under_a_write(void)
{
	void *block = calloc(1, BYTES);
	struct ibv_mr *mr;

	open_pair();
	mr = ibv_reg_mr(here->pd, block, BYTES, 0);
	require(mr);
	post(here, write_from(block, mr->lkey));
	complete_if_correct(1);
	free(block);
	assert_ok(ibv_dereg_mr(mr));
	end_if_buggy(1);
}

static void page_is_unmapped_under_a_read(void)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;
	struct work read;

	open_pair();
	mr = ibv_reg_mr(here->pd, page, PAGE, IBV_ACCESS_LOCAL_WRITE);
	require(mr);
	read = write_from(page, mr->lkey);
	read.wr.opcode = IBV_WR_RDMA_READ;
	post(here, read);
	complete_if_correct(1);
	assert_ok(munmap(page, PAGE));
	assert_ok(ibv_dereg_mr(mr));
	end_if_buggy(1);
}

static void page_is_replaced_under_a_receive(void)
{
	open_talking_pair();
	post_receive(here, 7, PAGE, BYTES);
	if (buggy)
		map_second_page_anew();
	post(there, work_for(there, IBV_WR_SEND, BYTES));
	assert_int_equal(next_completion(here).wr_id, 7);
	next_completion(there);
	map_second_page_anew();
}

const struct test_case memory_cases[] = {
	CASE(block_is_freed_under_a_write, 0),
	CASE(page_is_unmapped_under_a_read, 0),
	CASE(page_is_replaced_under_a_receive, 0),
	{ 0 },
};

static struct ibv_mr *register_block(void)
{
	struct ibv_mr *mr = ibv_reg_mr(here->pd, calloc(1, BYTES), BYTES, ALL_RIGHTS);

	require(mr);
	return mr;
}

static void freed_block_is_sent(void)
{
	struct ibv_mr *mr;
	struct work write;
	void *block;

	open_pair();
	mr = register_block();
	block = mr->addr;
	write = write_from(block, mr->lkey);
	if (buggy) {
		free(block);
		block = NULL;
	}
	perform(here, write);
	assert_ok(ibv_dereg_mr(mr));
	free(block);
}

static void peer_writes_to_a_freed_block(void)
{
	struct ibv_mr *mr;
	struct work write;
	void *block;

	open_talking_pair();
	mr = register_block();
	block = mr->addr;
	write = work_for(there, IBV_WR_RDMA_WRITE, 8);
	write.wr.wr.rdma.remote_addr = (uintptr_t)block + 100;
	write.wr.wr.rdma.rkey = mr->rkey;
	if (buggy) {
		free(block);
		block = NULL;
	}
	perform(there, write);
	expect_working(there, here);
	free(block);
	assert_ok(ibv_dereg_mr(mr));
}

const struct test_case freed_cases[] = {
	CASE(freed_block_is_sent, 0),
	CASE(peer_writes_to_a_freed_block, 0),
	{ 0 },
};

static void cached_key_outlives_its_pages(void)
{
	uint32_t key;

	open_pair();
	key = add_second_page();
	assert_ok(ibv_dereg_mr(here->mr));
	here->mr = NULL;
	perform(here, write_from(here->buffer + PAGE, key));
	map_second_page_anew();
	if (!buggy) {
		assert_ok(drop_region(here));
		key = add_second_page();
	}
	post(here, write_from(here->buffer + PAGE, key));
	complete_if_correct(1);
	end_if_buggy(1);
}

const struct test_case stale_key_cases[] = {
	CASE(cached_key_outlives_its_pages, BOTH_APIS),
	{ 0 },
};

static void key_stays_live_on_freed_memory(void)
{
	void *block = calloc(1, BYTES);
	struct ibv_mr *mr;

	open_pair();
	mr = ibv_reg_mr(here->pd, block, BYTES, ALL_RIGHTS);
	require(mr);
	if (!buggy)
		assert_ok(ibv_dereg_mr(mr));
	free(block);
	expect_working(here, there);
	if (buggy)
		assert_ok(ibv_dereg_mr(mr));
}

/* The message is not wanted, and has come before its buffer goes. */
static void last_message_is_never_polled(void)
{
	struct ibv_mr *mr;

	open_talking_pair();
	mr = register_block();
	assert_ok(try_receive(
		here, (struct receive){ 7, 1, { { (uintptr_t)mr->addr, BYTES, mr->lkey } } }));
	perform(there, work_for(there, IBV_WR_SEND, BYTES));
	perform(there, work_for(there, IBV_WR_RDMA_READ, 8));
	complete_if_correct(7);
	free(mr->addr);
	assert_ok(ibv_dereg_mr(mr));
}

const struct test_case dangling_key_cases[] = {
	CASE(last_message_is_never_polled, 0),
	CASE(key_stays_live_on_freed_memory, 0),
	{ 0 },
};

static void qp_is_stopped_under_its_last_request(void)
{
	say_goodbye();
	set_state(here, IBV_QPS_ERR);
	end_if_buggy(1);
}

static void loop_is_cut_short(void)
{
	open_pair();
	perform(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
	post(here, work_at(IBV_WR_RDMA_WRITE, 1, 0, BYTES));
	complete_if_correct(1);
	close_end(here);
}

const struct test_case unfinished_cases[] = {
	CASE(loop_is_cut_short, 0),
	CASE(qp_is_stopped_under_its_last_request, 0),
	{ 0 },
};
