/* Memory is withdrawn while threads, or an initiator that is running or stopped, use it. */
#include "pages.h"

#include <sys/wait.h>

#define ROUNDS 6
#define WORDS (MIB / sizeof(uint64_t))

struct counting {
	volatile uint64_t *words;
	volatile uint64_t sweeps;
	bool lost;
};

/* Through a system call too, which page protection would have made fail. */
static void sweep(void *argument)
{
	struct counting *counting = argument;

	for (size_t i = 1; i < WORDS; i += 64)
		counting->lost |= counting->words[i]++ != counting->sweeps;
	counting->lost |= !getcwd((char *)&counting->words[2], 400) && errno == EFAULT;
	counting->sweeps++;
}

static void running_threads_lose_no_store(void)
{
	open_pair();
	for (int round = 0; round < 2 * ROUNDS; round++) {
		uint8_t *pages = map_pages(MIB);
		struct counting counting = { .words = (uint64_t *)(void *)pages };
		struct ibv_mr *mr = register_pages(pages, MIB);

		start_thread(sweep, &counting);
		move(mr, pages, MIB);
		while (counting.sweeps < 2)
			usleep(10);
		assert_ok(ibv_dereg_mr(mr));
		stop_thread();
		sweep(&counting);
		assert_false(counting.lost);
		await(is_anonymous(pages));
		unmap_pages(pages, MIB);
	}
}

/* Repeats a request until it fails, and returns how. */
static int do_hammer(void *end, void *args)
{
	struct ibv_wc wc = { 0 };

	while (wc.status == IBV_WC_SUCCESS) {
		if (post_directly(end, args) || wait_directly(end, &wc, PATIENCE_MS))
			return -1;
	}
	return wc.status;
}

struct hammering {
	uint8_t *pages;
	struct ibv_mr *mr;
	struct work work;
};

static struct hammering start_hammering(uint32_t length, bool mapped)
{
	struct hammering hammering = { .pages = map_pages(MIB) };
	volatile uint8_t *last = hammering.pages + length - 1;

	spec.timeout = 8;
	open_pair();
	/* That keeps it from moving. */
	if (!mapped)
		assert_ok(madvise(hammering.pages, MIB, MADV_WIPEONFORK));
	hammering.mr = (mapped ? register_and_move : register_pages)(hammering.pages, MIB);
	fill(there, 0, length, 1);
	hammering.work = write_to(hammering.mr, hammering.pages, length);
	node_begin(there->node, do_hammer, there, sizeof(*there), &hammering.work,
		   sizeof(hammering.work));
	for (int seen = 0; seen < 3; seen++) {
		*last = 0;
		while (!*last)
			usleep(50);
	}
	return hammering;
}

static void expect_nothing_more(struct hammering *hammering, enum ibv_wc_status status,
				bool stopped)
{
	memset(hammering->pages, 0, MIB);
	if (stopped)
		node_continue(there->node);
	assert_int_equal(node_end(there->node, there, sizeof(*there), &hammering->work,
				  sizeof(hammering->work)),
			 status);
	assert_true(is_painted(hammering->pages, MIB, 0));
}

static void deregister_under_fire(uint32_t length, bool mapped)
{
	for (int round = 0; round < 2 * ROUNDS; round++) {
		struct hammering hammering = start_hammering(length, mapped);
		bool stopped = round % 2;
		/* It keeps the pages on their file, unless the initiator has to be cut off. */
		struct ibv_mr *other = round % 4 >= 2 ? register_pages(hammering.pages, MIB) : NULL;

		if (stopped)
			node_stop(there->node);
		if (round % 3 == 0)
			start_thread(NULL, NULL);
		assert_ok(ibv_dereg_mr(hammering.mr));
		if (round % 3 == 0)
			stop_thread();
		expect_nothing_more(&hammering, IBV_WC_REM_ACCESS_ERR, stopped);
		assert_true(!other || ibv_dereg_mr(other) == 0);
		unmap_pages(hammering.pages, MIB);
		assert_true(close_all_ends());
	}
}

static void nothing_lands_after_deregistration_when_mapped(void)
{
	deregister_under_fire(MIB, true);
}

static void nothing_lands_after_deregistration_by_rkey_cache(void)
{
	deregister_under_fire(16384, true);
}

static void nothing_lands_after_deregistration_when_not_mapped(void)
{
	deregister_under_fire(64, false);
}

static void a_qp_can_be_destroyed_under_a_stopped_initiator(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct hammering hammering =
			start_hammering(round % 2 ? MIB : 16384, round % 3 != 2);

		node_stop(there->node);
		assert_ok(ibv_destroy_qp(here->qp));
		here->qp = NULL;
		expect_nothing_more(&hammering, IBV_WC_RETRY_EXC_ERR, true);
		assert_ok(ibv_dereg_mr(hammering.mr));
		unmap_pages(hammering.pages, MIB);
		assert_true(close_all_ends());
	}
}

/* Writes each word of the region once. */
static int do_fill_words(void *end, void *args)
{
	struct work work = *(struct work *)args;
	struct ibv_wc wc;

	for (size_t i = 0; i < WORDS; i++, work.wr.wr.rdma.remote_addr += sizeof(uint64_t)) {
		if (post_directly(end, &work) || wait_directly(end, &wc, PATIENCE_MS) || wc.status)
			return -1;
	}
	return 0;
}

static void a_fork_loses_no_write(void)
{
	open_pair();
	for (int round = 0; round < ROUNDS; round++) {
		uint8_t *pages = map_pages(MIB);
		struct ibv_mr *mr = (round % 3 ? register_and_move : register_pages)(pages, MIB);
		struct work work = write_to(mr, pages, 8);
		pid_t child;

		fill(there, 0, 8, 1);
		if (round % 2)
			start_thread(NULL, NULL);
		node_begin(there->node, do_fill_words, there, sizeof(*there), &work, sizeof(work));
		while (!*(volatile uint8_t *)pages)
			;
		child = fork();
		if (child == 0)
			_exit(0);
		assert_int_equal(waitpid(child, NULL, 0), child);
		assert_ok(node_end(there->node, there, sizeof(*there), &work, sizeof(work)));
		if (round % 2)
			stop_thread();
		for (size_t i = 0; i < MIB; i += 8)
			assert_true(is_painted(pages + i, 8, 1));
		assert_ok(ibv_dereg_mr(mr));
		unmap_pages(pages, MIB);
	}
}

/* A connection remembers the region that it used last. */
static void rights_that_are_taken_away_are_missed_at_once(void)
{
	for (int way = 0; way < 2; way++) {
		open_pair();
		move(here->mr, here->buffer, 64);
		for (int i = 0; i < 3; i++)
			expect_writable(here->mr, here->buffer, 64);
		fill(here, 0, 64, 0);
		if (way)
			assert_ok(ibv_rereg_mr(here->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
					       IBV_ACCESS_LOCAL_WRITE));
		else
			assert_ok(modify(here, (struct ibv_qp_attr){ .qp_access_flags = 0 },
					 IBV_QP_ACCESS_FLAGS));
		post(there, write_to(here->mr, here->buffer, 64));
		expect_completion(there, 1, way ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR);
		expect_untouched(here);
	}
}

const struct test_case racing_cases[] = {
	CASE(running_threads_lose_no_store, 0),
	CASE(nothing_lands_after_deregistration_when_mapped, 0),
	CASE(nothing_lands_after_deregistration_by_rkey_cache, 0),
	CASE(nothing_lands_after_deregistration_when_not_mapped, 0),
	CASE(a_qp_can_be_destroyed_under_a_stopped_initiator, 0),
	CASE(a_fork_loses_no_write, 0),
	CASE(rights_that_are_taken_away_are_missed_at_once, 0),
	{ 0 },
};
