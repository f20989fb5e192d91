/* Moved pages become the program's own again before it could tell the difference. */
#include "pages.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#define SIZE (64 * PAGE)

static uint8_t *pages;
static struct ibv_mr *mr;

static void move_painted_pages(void)
{
	open_pair();
	pages = map_pages(SIZE);
	paint(pages, SIZE, 1);
	mr = register_pages(pages, SIZE);
	assert_true(is_moved(pages));
}

static void clean_up(void)
{
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, SIZE);
}

static void expect_child_succeeded(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void deregistration_restores_anonymous_memory(void)
{
	move_painted_pages();
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_anonymous(pages) && is_painted(pages, SIZE, 1));
	unmap_pages(pages, SIZE);
}

static void protection_is_kept(void)
{
	move_painted_pages();
	assert_ok(mprotect(pages + PAGE, PAGE, PROT_READ));
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_painted(pages, SIZE, 1));
	assert_refused(ibv_reg_mr(here->pd, pages + PAGE, PAGE, ALL_RIGHTS), EFAULT);
	unmap_pages(pages, SIZE);
}

static void a_reused_address_is_not_touched(void)
{
	struct ibv_mr *newer;

	move_painted_pages();
	require(mmap(pages, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		     -1, 0) == pages);
	newer = register_pages(pages, SIZE);
	expect_writable(newer, pages, SIZE);
	paint(pages, SIZE, 2);
	/* As with pinned pages, the old key leads to the old memory. */
	perform(there, write_to(mr, pages, SIZE));
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_painted(pages, SIZE, 2));
	mr = newer;
	expect_writable(mr, pages, SIZE);
	clean_up();
}

/* glibc's realloc calls mremap where no hook sees it. */
static void a_mapping_that_grew_unseen_is_found(void)
{
	uint8_t *grown;

	move_painted_pages();
	grown = (uint8_t *)syscall(SYS_mremap, pages, SIZE, 64 * SIZE, MREMAP_MAYMOVE);
	require(grown != MAP_FAILED);
	assert_true(is_painted(grown + SIZE, 63 * SIZE, 0));
	paint(grown + 63 * SIZE, SIZE, 2);
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_anonymous(grown) && is_anonymous(grown + 63 * SIZE));
	assert_true(is_painted(grown, SIZE, 1) && is_painted(grown + 63 * SIZE, SIZE, 2));
	munmap(grown, 64 * SIZE);
	munmap(pages - PAGE, PAGE);
	munmap(pages + SIZE, PAGE);
}

static void realloc_keeps_the_bytes(void)
{
	uint8_t *block = malloc(40 * MIB), *grown;

	require(block);
	open_pair();
	paint(block, MIB, 1);
	mr = register_pages(block, 40 * MIB);
	assert_true(is_moved(block + MIB));
	grown = realloc(block, 80 * MIB);
	require(grown);
	grown[80 * MIB - 1] = 1;
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_painted(grown, MIB, 1));
	free(grown);
}

static void check_fork(void)
{
	int pipe_fds[2];
	pid_t child;
	char go;

	assert_ok(pipe(pipe_fds));
	child = fork();
	if (child == 0) {
		bool kept = read(pipe_fds[0], &go, 1) == 1 && is_painted(pages, SIZE, 1);

		memset(pages, 0, SIZE);
		_exit(!kept);
	}
	expect_writable(mr, pages, SIZE);
	paint(pages, SIZE, 3);
	assert_int_equal(write(pipe_fds[1], "", 1), 1);
	expect_child_succeeded(child);
	assert_true(is_painted(pages, SIZE, 3));
	close(pipe_fds[0]);
	close(pipe_fds[1]);
}

static void check_discarding(void)
{
	assert_ok(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
	assert_true(is_painted(pages, PAGE, 1) && is_painted(pages + PAGE, PAGE, 0));
	assert_int_equal(pages[2 * PAGE], pattern(1, 2 * PAGE));
	expect_writable(mr, pages, SIZE);
	assert_ok(madvise(pages, SIZE, MADV_FREE));
	assert_ok(madvise(pages, SIZE, MADV_DONTNEED));
	assert_true(is_painted(pages, SIZE, 0));
}

static void alone(void (*check)(void))
{
	move_painted_pages();
	check();
	clean_up();
}

static void among_threads(void (*check)(void))
{
	move_painted_pages();
	start_thread(NULL, NULL);
	check();
	stop_thread();
	clean_up();
}

static void a_child_gets_a_copy(void)
{
	alone(check_fork);
	among_threads(check_fork);
}

static void discarded_pages_read_as_zero(void)
{
	alone(check_discarding);
	among_threads(check_discarding);
}

static void mremap_takes_a_partly_registered_mapping(void)
{
	open_pair();
	for (int threads = 0; threads < 2; threads++) {
		uint8_t *grown;

		pages = map_pages(SIZE);
		paint(pages, SIZE, 1);
		mr = register_pages(pages + PAGE, 2 * PAGE);
		if (threads)
			start_thread(NULL, NULL);
		grown = mremap(pages, SIZE, 4 * SIZE, MREMAP_MAYMOVE);
		if (threads)
			stop_thread();
		require(grown != MAP_FAILED);
		assert_ok(ibv_dereg_mr(mr));
		assert_true(is_painted(grown, SIZE, 1) && is_painted(grown + SIZE, 3 * SIZE, 0));
		munmap(grown, 4 * SIZE);
	}
}

static void demoted_pages_can_move_again(void)
{
	move_painted_pages();
	start_thread(NULL, NULL);
	assert_ok(ibv_dereg_mr(mr));
	stop_thread();
	assert_false(is_moved(pages));
	mr = register_pages(pages, SIZE);
	assert_true(is_moved(pages) && is_painted(pages, SIZE, 1));
	expect_writable(mr, pages, SIZE);
	clean_up();
}

static bool child_is_on_its_own(void)
{
	struct work work = work_for(here, IBV_WR_RDMA_WRITE, 8);
	struct ibv_wc wc;
	struct ibv_pd *pd;

	if (post_directly(here, &work) != EIO || ibv_poll_cq(here->cq, 1, &wc) >= 0 ||
	    ibv_destroy_qp(here->qp) || ibv_dereg_mr(here->mr))
		return false;
	pd = ibv_alloc_pd(device);
	return pd && ibv_reg_mr(pd, pages, SIZE, ALL_RIGHTS) && is_moved(pages) &&
	       ibv_close_device(device) == 0;
}

static void a_child_cannot_harm_its_parents_objects(void)
{
	pid_t child;

	move_painted_pages();
	child = fork();
	if (child == 0)
		_exit(!child_is_on_its_own());
	expect_child_succeeded(child);
	expect_working(here, there);
	expect_working(there, here);
	clean_up();
}

/* Its pages stay mapped, since their addresses are avoided from then on. */
static void wiping_on_fork_still_works(void)
{
	pid_t child;

	move_painted_pages();
	assert_ok(madvise(pages, SIZE, MADV_WIPEONFORK));
	assert_ok(ibv_dereg_mr(mr));
	mr = register_pages(pages, SIZE);
	child = fork();
	if (child == 0)
		_exit(!is_painted(pages, SIZE, 0));
	expect_child_succeeded(child);
	assert_true(is_painted(pages, SIZE, 1));
	assert_ok(ibv_dereg_mr(mr));
}

const struct test_case leaving_cases[] = {
	CASE(deregistration_restores_anonymous_memory, 0),
	CASE(protection_is_kept, 0),
	CASE(a_reused_address_is_not_touched, 0),
	CASE(a_mapping_that_grew_unseen_is_found, 0),
	CASE(realloc_keeps_the_bytes, 0),
	CASE(a_child_gets_a_copy, 0),
	CASE(discarded_pages_read_as_zero, 0),
	CASE(mremap_takes_a_partly_registered_mapping, 0),
	CASE(demoted_pages_can_move_again, 0),
	CASE(a_child_cannot_harm_its_parents_objects, 0),
	CASE(wiping_on_fork_still_works, 0),
	{ 0 },
};
