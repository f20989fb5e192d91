/* A child has the bytes of the moment of the fork, and its parent keeps the fast way. */
#include "pages.h"

#include <ucontext.h>

#define SIZE (64 * PAGE)

static uint8_t *pages;
static struct ibv_mr *mr;

void expect_fork_copies(const struct ibv_mr *region, uint8_t *bytes, uint32_t length, unsigned seed)
{
	int pipe_fds[2];
	pid_t child;
	char go;

	assert_ok(pipe(pipe_fds));
	child = fork();
	if (child == 0) {
		bool kept = read(pipe_fds[0], &go, 1) == 1 && is_painted(bytes, length, seed);

		memset(bytes, 0, length);
		_exit(!kept);
	}
	assert_true(is_painted(bytes, length, seed));
	expect_writable(region, bytes, length);
	paint(bytes, length, seed + 1);
	assert_int_equal(write(pipe_fds[1], "", 1), 1);
	expect_child_succeeded(child);
	assert_true(is_painted(bytes, length, seed + 1));
	close(pipe_fds[0]);
	close(pipe_fds[1]);
}

static void move_painted_pages(void)
{
	open_pair();
	pages = map_pages(SIZE);
	paint(pages, SIZE, 1);
	mr = register_and_move(pages, SIZE);
}

static void clean_up(void)
{
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, SIZE);
}

static void a_child_gets_a_copy_and_the_parent_stays_mapped(void)
{
	move_painted_pages();
	expect_fork_copies(mr, pages, SIZE, 1);
	start_thread(NULL, NULL);
	expect_fork_copies(mr, pages, SIZE, 2);
	stop_thread();
	assert_true(goes_mapped(mr, pages, SIZE));
	clean_up();
}

/* libc resets the lock of every FILE in the child, before any handler runs. */
static void libc_may_use_a_moved_page_in_the_child(void)
{
	FILE *file = fopen("/dev/null", "we");
	pid_t child;

	require(file);
	open_pair();
	mr = register_and_move(file, 8);
	child = fork();
	if (child == 0)
		_exit(fputs("text", file) < 0 || fclose(file));
	expect_child_succeeded(child);
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(fclose(file));
}

static volatile uint64_t outside;

static void count_in_step(void *inside)
{
	++*(volatile uint64_t *)inside;
	outside++;
}

static void the_copy_is_of_the_same_moment_as_all_other_memory(void)
{
	volatile uint64_t *inside;

	move_painted_pages();
	inside = (void *)pages;
	*inside = outside = 0;
	start_thread(count_in_step, pages);
	for (int i = 0; i < 5; i++) {
		pid_t child = i % 2 && !SANITIZED ? _Fork() : fork();

		if (child == 0)
			_exit(*inside - outside > 1);
		expect_child_succeeded(child);
	}
	stop_thread();
	assert_int_equal(*inside, outside);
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
	return pd && ibv_reg_mr(pd, pages, SIZE, ALL_RIGHTS) && ibv_close_device(device) == 0;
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

static void advice_about_forks_is_heeded(void)
{
	pid_t child;

	move_painted_pages();
	assert_ok(madvise(pages, PAGE, MADV_WIPEONFORK));
	assert_ok(madvise(pages + PAGE, PAGE, MADV_DONTFORK));
	move(mr, pages + PAGE, SIZE - PAGE);
	child = fork();
	if (child == 0)
		_exit(!is_painted(pages, PAGE, 0) || msync(pages + PAGE, PAGE, MS_ASYNC) == 0 ||
		      pages[2 * PAGE] != pattern(1, 2 * PAGE));
	expect_child_succeeded(child);
	assert_true(is_painted(pages, SIZE, 1));
	clean_up();
}

static void run_on_the_pool(void)
{
	volatile int local = 7;
	pid_t child;

	mr = register_and_move(pages, MIB);
	child = fork();
	if (child == 0)
		_exit(local++ != 7);
	expect_child_succeeded(child);
	assert_true(is_moved((const void *)&local) && local == 7);
	assert_ok(ibv_dereg_mr(mr));
}

void run_on_stack(void (*run)(void), uint8_t *pool)
{
	static ucontext_t outer, inner;

	assert_ok(getcontext(&inner));
	inner.uc_stack = (stack_t){ .ss_sp = pool, .ss_size = MIB / 2 };
	inner.uc_link = &outer;
	makecontext(&inner, run, 0);
	assert_ok(swapcontext(&outer, &inner));
}

static void a_program_may_run_on_a_stack_in_its_pool(void)
{
	open_pair();
	pages = map_pages(MIB);
	run_on_stack(run_on_the_pool, pages);
	unmap_pages(pages, MIB);
}

const struct test_case fork_cases[] = {
	CASE(a_child_gets_a_copy_and_the_parent_stays_mapped, 0),
	CASE(libc_may_use_a_moved_page_in_the_child, 0),
	CASE(the_copy_is_of_the_same_moment_as_all_other_memory, 0),
	CASE(a_child_cannot_harm_its_parents_objects, 0),
	CASE(advice_about_forks_is_heeded, 0),
	CASE(a_program_may_run_on_a_stack_in_its_pool, 0),
	{ 0 },
};
