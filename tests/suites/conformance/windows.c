/* Memory windows, invalidation and re-registration. The memory is that of `there`. */
#include "errors.h"

#define WINDOW_START 4096
#define WINDOW_BYTES 1000

struct window {
	enum ibv_mw_type type;
	unsigned rights;
	uint32_t length;
	uint32_t rkey;
};

/* Posts the bind, with wr_id 1. */
static int do_bind(void *object, void *args)
{
	struct end *end = object;
	struct window *window = args;
	struct ibv_mw_bind bind = {
		.wr_id = 1,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { end->extra_mr, end->self.buffer + WINDOW_START, window->length,
			       window->rights },
	};
	struct work work = work_for(end, IBV_WR_BIND_MW, 0);
	int err;

	if (!end->mw)
		end->mw = ibv_alloc_mw(end->pd, window->type);
	if (!end->mw)
		return errno;
	if (window->type == IBV_MW_TYPE_1) {
		err = ibv_bind_mw(end->qp, end->mw, &bind);
		window->rkey = end->mw->rkey;
		return err;
	}
	window->rkey = ibv_inc_rkey(window->rkey ? window->rkey : end->mw->rkey);
	work.wr.num_sge = 0;
	work.wr.bind_mw.mw = end->mw;
	work.wr.bind_mw.rkey = window->rkey;
	work.wr.bind_mw.bind_info = bind.bind_info;
	return post_directly(end, &work);
}

static void bind_window(struct window *window, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	assert_ok(on_node(there, do_bind, window));
	wc = expect_completion(there, 1, status);
	if (status == IBV_WC_SUCCESS)
		assert_int_equal(wc.opcode, IBV_WC_BIND_MW);
}

/* The region itself grants no remote access. */
static void open_pair_with_region(unsigned rights)
{
	open_pair();
	expect_working(here, there);
	add_region(there, (struct region){ .length = 16384, .rights = rights });
	fill(here, 0, WINDOW_BYTES, 1);
}

static struct window open_window(enum ibv_mw_type type)
{
	struct window window = { type, IBV_ACCESS_REMOTE_WRITE, WINDOW_BYTES, 0 };

	open_pair_with_region(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	bind_window(&window, IBV_WC_SUCCESS);
	return window;
}

static struct work through(uint32_t rkey, enum ibv_wr_opcode opcode, uint32_t length)
{
	return aimed(work_for(here, opcode, length), rkey, there->self.buffer + WINDOW_START);
}

static void expect_open(uint32_t rkey)
{
	fill(there, WINDOW_START, WINDOW_BYTES, 0);
	fill(here, 0, WINDOW_BYTES, 1);
	perform(here, through(rkey, IBV_WR_RDMA_WRITE, WINDOW_BYTES));
	await_bytes(there, WINDOW_START, WINDOW_BYTES, 1);
}

static void expect_closed(struct work work)
{
	fill(there, WINDOW_START, 2 * WINDOW_BYTES, 0);
	expect_refusal(work, IBV_WC_REM_ACCESS_ERR);
	expect_bytes(there, WINDOW_START, 2 * WINDOW_BYTES, 0);
}

static void window_grants_its_range_and_rights_only(void)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct window window = open_window(type);

		expect_open(window.rkey);
		expect_closed(through(window.rkey, IBV_WR_RDMA_WRITE, WINDOW_BYTES + 1));
		window = open_window(type);
		expect_closed(through(window.rkey, IBV_WR_RDMA_READ, 8));
	}
}

static void rebinding_retires_the_old_key(void)
{
	struct window window = open_window(IBV_MW_TYPE_1);
	uint32_t old = window.rkey;

	bind_window(&window, IBV_WC_SUCCESS);
	assert_int_not_equal(window.rkey, old);
	expect_open(window.rkey);
	expect_closed(through(old, IBV_WR_RDMA_WRITE, 8));
}

static void bound_window_holds_its_region(void)
{
	struct window window = open_window(IBV_MW_TYPE_1);

	assert_int_equal(drop_region(there), EBUSY);
	expect_open(window.rkey);
	window.length = 0;
	bind_window(&window, IBV_WC_SUCCESS);
	assert_ok(drop_region(there));
}

static void illegal_binds_fail(void)
{
	struct window window = { IBV_MW_TYPE_2, IBV_ACCESS_REMOTE_WRITE, WINDOW_BYTES, 0 };

	open_pair_with_region(IBV_ACCESS_LOCAL_WRITE);
	bind_window(&window, IBV_WC_MW_BIND_ERR);
	await_state(there, IBV_QPS_ERR);

	open_pair_with_region(IBV_ACCESS_MW_BIND);
	window.rkey = 0;
	bind_window(&window, IBV_WC_MW_BIND_ERR);

	open_pair_with_region(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	window.rkey = 0;
	window.length = 16384 - WINDOW_START + 1;
	bind_window(&window, IBV_WC_MW_BIND_ERR);

	window = open_window(IBV_MW_TYPE_2);
	bind_window(&window, IBV_WC_MW_BIND_ERR);
}

static void local_invalidate_closes_a_window(void)
{
	struct window window = open_window(IBV_MW_TYPE_2);
	struct work work = work_for(there, IBV_WR_LOCAL_INV, 0);

	work.wr.num_sge = 0;
	work.wr.invalidate_rkey = window.rkey;
	assert_int_equal(perform(there, work).opcode, IBV_WC_LOCAL_INV);
	bind_window(&window, IBV_WC_SUCCESS);
	expect_open(window.rkey);
	work.wr.invalidate_rkey = window.rkey;
	perform(there, work);
	expect_closed(through(window.rkey, IBV_WR_RDMA_WRITE, 8));
}

static void send_with_invalidate_closes_a_window(void)
{
	struct window window = open_window(IBV_MW_TYPE_2);
	struct work work = work_for(here, IBV_WR_SEND_WITH_INV, 100);
	struct ibv_wc wc;

	expect_open(window.rkey);
	work.wr.invalidate_rkey = window.rkey;
	post_receive(there, 2, 0, 100);
	assert_int_equal(perform(here, work).opcode, IBV_WC_SEND);
	wc = expect_completion(there, 2, IBV_WC_SUCCESS);
	assert_int_equal(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, window.rkey);
	expect_bytes(there, 0, 100, 1);
	expect_closed(through(window.rkey, IBV_WR_RDMA_WRITE, 8));
}

static void ordinary_region_cannot_be_invalidated(void)
{
	struct end *near, *far;
	struct work work;

	open_pair();
	work = work_for(here, IBV_WR_SEND_WITH_INV, 8);
	work.wr.invalidate_rkey = there->self.key;
	post_receive(there, 2, 0, 100);
	post(here, work);
	next_completion(here);
	assert_int_not_equal(next_completion(there).status, IBV_WC_SUCCESS);
	near = open_sibling(here);
	far = open_sibling(there);
	connect_ends(near, far);
	perform(near, work_for(near, IBV_WR_RDMA_READ, 8));
}

static void only_type_2_is_tied_to_its_qp(void)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct window window = open_window(type);

		here = open_sibling(here);
		there = open_sibling(there);
		connect_ends(here, there);
		if (type == IBV_MW_TYPE_1)
			expect_open(window.rkey);
		else
			expect_closed(through(window.rkey, IBV_WR_RDMA_WRITE, 8));
	}
}

struct change {
	int flags;
	struct region region;
};

static int do_reregister(void *object, void *args)
{
	struct end *end = object;
	struct change *change = args;
	int err;

	if (!end->other_pd)
		end->other_pd = ibv_alloc_pd(device);
	err = ibv_rereg_mr(end->extra_mr, change->flags, end->other_pd,
			   end->buffer + change->region.offset, change->region.length,
			   change->region.rights);
	change->region.rkey = end->extra_mr->rkey;
	return err;
}

static uint32_t reregister(int flags, struct region region)
{
	struct change change = { flags, region };

	assert_ok(on_node(there, do_reregister, &change));
	return change.region.rkey;
}

static void reregistration_changes_rights(void)
{
	uint32_t rkey;

	open_pair_with_region(IBV_ACCESS_LOCAL_WRITE);
	expect_open(
		reregister(IBV_REREG_MR_CHANGE_ACCESS, (struct region){ .rights = ALL_RIGHTS }));
	rkey = reregister(IBV_REREG_MR_CHANGE_ACCESS, (struct region){ .rights = 0 });
	expect_closed(through(rkey, IBV_WR_RDMA_WRITE, 8));
}

static void reregistration_changes_range(void)
{
	struct region region = { .offset = WINDOW_START, .length = WINDOW_BYTES };
	uint32_t rkey;

	open_pair_with_region(ALL_RIGHTS);
	rkey = reregister(IBV_REREG_MR_CHANGE_TRANSLATION, region);
	expect_open(rkey);
	expect_closed(through(rkey, IBV_WR_RDMA_WRITE, WINDOW_BYTES + 1));
}

static void reregistration_changes_domain(void)
{
	open_pair_with_region(ALL_RIGHTS);
	expect_closed(through(reregister(IBV_REREG_MR_CHANGE_PD, (struct region){ 0 }),
			      IBV_WR_RDMA_WRITE, 8));
}

const struct test_case window_cases[] = {
	CASE(window_grants_its_range_and_rights_only, 0),
	CASE(rebinding_retires_the_old_key, 0),
	CASE(bound_window_holds_its_region, 0),
	CASE(illegal_binds_fail, BOTH_APIS),
	CASE(local_invalidate_closes_a_window, BOTH_APIS),
	CASE(send_with_invalidate_closes_a_window, BOTH_APIS),
	CASE(ordinary_region_cannot_be_invalidated, 0),
	CASE(only_type_2_is_tied_to_its_qp, 0),
	CASE(reregistration_changes_rights, 0),
	CASE(reregistration_changes_range, 0),
	CASE(reregistration_changes_domain, 0),
	{ 0 },
};
