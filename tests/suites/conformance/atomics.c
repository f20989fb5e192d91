/* Compare-and-swap and fetch-and-add. */
#include "harness/suite.h"

#define ADDS_EACH 500

static uint64_t apply(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	struct work work = work_for(here, opcode, 8);
	struct ibv_wc wc;

	work.wr.wr.atomic.remote_addr += 8;
	work.wr.wr.atomic.compare_add = compare_add;
	work.wr.wr.atomic.swap = swap;
	wc = perform(here, work);
	assert_int_equal(wc.opcode,
			 opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	assert_int_equal(wc.byte_len, 8);
	return word_at(here, 0);
}

static void fetch_and_add_wraps(void)
{
	open_pair();
	assert_int_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 0x01020304fffffffe, 0), 0);
	assert_int_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0), 0x01020304fffffffe);
	assert_int_equal(word_at(there, 8), 0x0102030500000001);
	apply(IBV_WR_ATOMIC_FETCH_AND_ADD, -0x0102030500000002, 0);
	assert_int_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0), UINT64_MAX);
	assert_int_equal(word_at(there, 8), 1);
	assert_int_equal(word_at(there, 0) | word_at(there, 16), 0);
}

static void swap_happens_only_on_a_match(void)
{
	open_pair();
	assert_int_equal(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 0, 0x1122334455667788), 0);
	assert_int_equal(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 0x55667788, 5), 0x1122334455667788);
	assert_int_equal(word_at(there, 8), 0x1122334455667788);
	assert_int_equal(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 0x1122334455667788, 5),
			 0x1122334455667788);
	assert_int_equal(word_at(there, 8), 5);
}

static void pipelined_atomics_apply_in_order(void)
{
	open_pair();
	for (unsigned i = 0; i < 50; i++) {
		struct work work = work_for(here, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

		work.wr.wr_id = i;
		work.sge[0].addr += 8 * i;
		post(here, work);
	}
	for (unsigned i = 0; i < 50; i++) {
		expect_completion(here, i, IBV_WC_SUCCESS);
		assert_int_equal(word_at(here, 8 * i), i);
	}
}

/* Leaves the sum of the values that it fetched. */
static int do_add(void *object, void *args)
{
	struct end *end = object;
	uint64_t *sum = args, fetched;

	for (int i = 0; i < ADDS_EACH; i++) {
		struct work work = work_for(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		struct ibv_wc wc;

		if (post_directly(end, &work) || wait_directly(end, &wc, PATIENCE_MS) || wc.status)
			return EIO;
		memcpy(&fetched, end->buffer, sizeof(fetched));
		*sum += fetched;
	}
	return 0;
}

static void processes_never_lose_an_add(void)
{
	const uint64_t total = (uint64_t)ADDS_EACH * NODES;
	struct end *adders[NODES];
	uint64_t sum = 0, part = 0;

	here = open_end(0);
	for (int node = 0; node < NODES; node++) {
		adders[node] = open_end(node);
		connect_ends(adders[node], open_sibling(here));
	}
	for (int node = 1; node < NODES; node++)
		node_begin(node, do_add, adders[node], sizeof(struct end), &part, sizeof(part));
	assert_ok(do_add(adders[0], &sum));
	for (int node = 1; node < NODES; node++) {
		assert_ok(node_end(node, adders[node], sizeof(struct end), &part, sizeof(part)));
		sum += part;
	}
	assert_int_equal(word_at(here, 0), total);
	assert_int_equal(sum, total * (total - 1) / 2);
}

const struct test_case atomic_cases[] = {
	CASE(fetch_and_add_wraps, BOTH_APIS),
	CASE(swap_happens_only_on_a_match, BOTH_APIS),
	CASE(pipelined_atomics_apply_in_order, 0),
	CASE(processes_never_lose_an_add, 0),
	{ 0 },
};
