/* Which pages are moved, and which are left alone. */
#include "pages.h"

#include <liburing.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>

#define SMALL (8 * PAGE)

/* The memory is reached all the same, by a slower way. */
static void expect_left_alone(uint8_t *pages)
{
	struct ibv_mr *mr = register_pages(pages, SMALL);

	assert_false(is_moved(pages + SMALL / 2));
	expect_writable(mr, pages, SMALL);
	assert_ok(ibv_dereg_mr(mr));
}

static void only_whole_pages_move_and_keep_their_bytes(void)
{
	uint8_t *pages = map_pages(SMALL);
	struct ibv_mr *mr;

	open_pair();
	paint(pages, SMALL, 1);
	mr = register_pages(pages + 100, SMALL - 200);
	assert_false(is_moved(pages));
	assert_true(is_moved(pages + PAGE) && is_moved(pages + SMALL - PAGE - 1));
	assert_false(is_moved(pages + SMALL - PAGE));
	assert_true(is_painted(pages, SMALL, 1));
	expect_writable(mr, pages + 100, SMALL - 200);
	assert_true(is_painted(pages, 100, 1));
	assert_int_equal(pages[SMALL - 100], pattern(1, SMALL - 100));
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, SMALL);
}

static void a_stack_stays(void)
{
	uint8_t on_stack[8 * 65536];

	open_pair();
	expect_left_alone(on_stack);
}

static void shared_memory_stays_shared(void)
{
	int fd = memfd_create("test", MFD_CLOEXEC);
	uint8_t *pages, byte = 0;

	open_pair();
	assert_ok(ftruncate(fd, SMALL));
	pages = mmap(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(pages != MAP_FAILED);
	expect_left_alone(pages);
	assert_int_equal(pread(fd, &byte, 1, 5), 1);
	assert_int_equal(byte, pages[5]);
	munmap(pages, SMALL);

	pages = mmap(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	require(pages != MAP_FAILED);
	expect_left_alone(pages);
	munmap(pages, SMALL);
	close(fd);
}

static void read_only_memory_stays(void)
{
	uint8_t *pages = map_pages(SMALL);
	struct ibv_mr *mr;

	open_pair();
	assert_ok(mprotect(pages, SMALL, PROT_READ));
	assert_refused(ibv_reg_mr(here->pd, pages, SMALL, ALL_RIGHTS), EFAULT);
	mr = ibv_reg_mr(here->pd, pages, SMALL, IBV_ACCESS_REMOTE_READ);
	require(mr);
	assert_true(is_anonymous(pages));
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, SMALL);
}

static void overlapping_regions_see_the_same_bytes(void)
{
	uint8_t *pages = map_pages(2 * SMALL), *common = pages + SMALL / 2;

	open_pair();
	for (int first = 0; first < 2; first++) {
		struct ibv_mr *mrs[2] = { register_pages(pages, SMALL),
					  register_pages(common, SMALL) };

		expect_writable(mrs[0], pages, SMALL);
		expect_writable(mrs[1], common, SMALL);
		expect_writable(mrs[0], common, PAGE);
		assert_ok(ibv_dereg_mr(mrs[first]));
		assert_true(is_moved(common));
		expect_writable(mrs[!first], common, PAGE);
		assert_ok(ibv_dereg_mr(mrs[!first]));
		assert_true(is_anonymous(common));
	}
	unmap_pages(pages, 2 * SMALL);
}

/* The kernel would go on reading into the pages that we had left behind. */
static void io_uring_buffers_stay(void)
{
	uint8_t *pages = map_pages(SMALL);
	struct iovec buffer = { pages, SMALL };
	struct io_uring ring;

	open_pair();
	if (io_uring_queue_init(2, &ring, 0) < 0 && !getenv("CI")) {
		print_message("io_uring is refused here\n");
		skip();
	}
	assert_ok(io_uring_register_buffers(&ring, &buffer, 1));
	expect_left_alone(pages);
	assert_ok(io_uring_unregister_buffers(&ring));
	io_uring_queue_exit(&ring);
	unmap_pages(pages, SMALL);
}

static void locked_memory_stays(void)
{
	uint8_t *pages = map_pages(SMALL);

	open_pair();
	/* Sanitizers make mlock do nothing. */
	assert_ok(mlock2(pages, SMALL, MLOCK_ONFAULT));
	expect_left_alone(pages);
	unmap_pages(pages, SMALL);
}

static void nothing_moves_under_a_file_size_limit(void)
{
	uint8_t *pages = map_pages(SMALL);
	struct rlimit limit = { 1 << 30, RLIM_INFINITY };

	open_pair();
	assert_ok(setrlimit(RLIMIT_FSIZE, &limit));
	expect_left_alone(pages);
	limit.rlim_cur = RLIM_INFINITY;
	assert_ok(setrlimit(RLIMIT_FSIZE, &limit));
	unmap_pages(pages, SMALL);
}

static void nothing_moves_beside_another_thread(void)
{
	uint8_t *pages = map_pages(SMALL);

	open_pair();
	start_thread(NULL, NULL);
	expect_left_alone(pages);
	stop_thread();
	unmap_pages(pages, SMALL);
}

static volatile uint32_t *ticks_in_region;
static volatile uint32_t ticks;

static void tick(int signal)
{
	(void)signal;
	++*ticks_in_region;
	ticks++;
}

static void signal_handlers_lose_no_store(void)
{
	uint8_t *pages = map_pages(4 * MIB);
	struct itimerval often = { { 0, 100 }, { 0, 100 } }, never = { 0 };
	struct sigaction action = { .sa_handler = tick, .sa_flags = SA_RESTART };

	open_pair();
	memset(pages + PAGE, 1, 4 * MIB - PAGE);
	ticks_in_region = (uint32_t *)(void *)pages;
	assert_ok(sigaction(SIGALRM, &action, NULL));
	assert_ok(setitimer(ITIMER_REAL, &often, NULL));
	for (int i = 0; i < 20; i++)
		assert_ok(ibv_dereg_mr(register_pages(pages, 4 * MIB)));
	assert_ok(setitimer(ITIMER_REAL, &never, NULL));
	assert_true(ticks > 0);
	assert_int_equal(*ticks_in_region, ticks);
	unmap_pages(pages, 4 * MIB);
}

static size_t resident_pages(uint8_t *pages, size_t length)
{
	uint8_t *map = malloc(length / PAGE);
	size_t count = 0;

	require(map && mincore(pages, length, map) == 0);
	for (size_t i = 0; i < length / PAGE; i++)
		count += map[i] & 1;
	free(map);
	return count;
}

static void untouched_pages_cost_nothing(void)
{
	uint8_t *pages = map_pages(1024 * MIB);
	struct ibv_mr *mr;

	open_pair();
	pages[500 * MIB] = 7;
	mr = register_pages(pages, 1024 * MIB);
	assert_true(is_moved(pages));
	/* A touch may bring in a huge page. */
	assert_in_range(resident_pages(pages, 1024 * MIB), 1, 2 * MIB / PAGE);
	assert_ok(ibv_dereg_mr(mr));
	assert_in_range(resident_pages(pages, 1024 * MIB), 1, 2 * MIB / PAGE);
	assert_int_equal(pages[500 * MIB], 7);
	unmap_pages(pages, 1024 * MIB);
}

static void much_touched_memory_stays(void)
{
	uint8_t *pages = map_pages(300 * MIB);
	struct ibv_mr *mr;

	open_pair();
	for (size_t i = 0; i < 300 * MIB; i += PAGE)
		pages[i] = 1;
	mr = register_pages(pages, 300 * MIB);
	assert_true(is_anonymous(pages));
	expect_writable(mr, pages + 299 * MIB, MIB);
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, 300 * MIB);
}

static void many_regions_leave_descriptors_and_mappings(void)
{
	enum {
		REGIONS = 2000
	};
	static struct ibv_mr *mrs[REGIONS];
	uint8_t *pages = map_pages(REGIONS * PAGE);
	struct rlimit old, limit;
	int before, moved = 0;

	open_pair();
	assert_ok(getrlimit(RLIMIT_NOFILE, &old));
	limit = (struct rlimit){ 1024, old.rlim_max };
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	before = count_mappings();
	for (int i = 0; i < REGIONS; i++)
		mrs[i] = register_pages(pages + i * PAGE, PAGE);
	for (int i = 0; i < REGIONS; i += 10) {
		moved += 10 * is_moved(pages + i * PAGE);
		expect_writable(mrs[i], pages + i * PAGE, PAGE);
	}
	assert_in_range(moved, 100, 140);
	for (int i = 0; i < REGIONS; i++)
		assert_ok(ibv_dereg_mr(mrs[i]));
	assert_in_range(count_mappings(), 0, before + 16);
	assert_ok(setrlimit(RLIMIT_NOFILE, &old));
	unmap_pages(pages, REGIONS * PAGE);
}

const struct test_case moving_cases[] = {
	CASE(only_whole_pages_move_and_keep_their_bytes, 0),
	CASE(a_stack_stays, 0),
	CASE(shared_memory_stays_shared, 0),
	CASE(read_only_memory_stays, 0),
	CASE(overlapping_regions_see_the_same_bytes, 0),
	CASE(io_uring_buffers_stay, 0),
	CASE(locked_memory_stays, 0),
	CASE(nothing_moves_under_a_file_size_limit, 0),
	CASE(nothing_moves_beside_another_thread, 0),
	CASE(signal_handlers_lose_no_store, 0),
	CASE(untouched_pages_cost_nothing, 0),
	CASE(much_touched_memory_stays, 0),
	CASE(many_regions_leave_descriptors_and_mappings, 0),
	{ 0 },
};
