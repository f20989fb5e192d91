/* Which pages are moved, which are mapped as they are, and which are left alone. */
#include "pages.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>

#define SMALL (8 * PAGE)

/* The memory is reached all the same, by a slower way. */
static void expect_left_alone(uint8_t *pages, const char *reason)
{
	struct ibv_mr *mr = register_pages(pages, SMALL);

	expect_reason(mr, reason);
	assert_false(goes_mapped(mr, pages, SMALL) || is_moved(pages + SMALL / 2));
	assert_ok(ibv_dereg_mr(mr));
}

static void registration_and_a_little_traffic_move_nothing(void)
{
	uint8_t *pages = map_pages(MIB);
	uint64_t pauses = read_counter("shm_pauses");
	struct ibv_mr *mr;

	open_pair();
	paint(pages, MIB, 1);
	mr = register_pages(pages, MIB);
	expect_writable(mr, pages, MIB);
	assert_true(is_anonymous(pages));
	assert_ok(ibv_dereg_mr(mr));
	assert_int_equal(read_counter("shm_pauses"), pauses);
	unmap_pages(pages, MIB);
}

static void only_the_hot_part_moves_and_is_counted(void)
{
	uint8_t *pages = map_pages(16 * MIB);
	uint64_t moves = read_counter("shm_moves"), bytes = read_counter("shm_moved_bytes");
	uint64_t paused = read_counter("shm_pause_ns");
	struct ibv_mr *mr;

	open_pair();
	memset(pages, 1, 16 * MIB);
	mr = register_pages(pages, 16 * MIB);
	move(mr, pages + 8 * MIB, 1);
	assert_true(is_anonymous(pages + 7 * MIB) && is_anonymous(pages + 9 * MIB));
	assert_int_equal(read_counter("shm_moves") - moves, 1);
	assert_int_equal(read_counter("shm_moved_bytes") - bytes, 256 << 10);
	assert_true(read_counter("shm_pause_ns") > paused);
	expect_writable(mr, pages + 8 * MIB - MIB / 2, MIB);
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, 16 * MIB);
}

static void a_word_among_other_heap_data_is_mapped(void)
{
	uint8_t *block = malloc(200);
	struct ibv_mr *mr;

	require(block);
	open_pair();
	paint(block, 200, 1);
	mr = register_and_move(block + 96, 8);
	assert_true(goes_mapped(mr, block + 96, 8));
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_painted(block, 96, 1));
	assert_int_equal(block[104], pattern(1, 104));
	free(block);
}

static bool operation_goes_mapped(enum ibv_wr_opcode opcode, uint32_t length)
{
	uint64_t before = 0;

	for (int i = 0; i < 40; i++) {
		if (i == 39)
			before = read_counter("shm_mapped_bytes");
		if (opcode == IBV_WR_SEND)
			post_receive(here, 7, 0, length);
		perform(there, work_for(there, opcode, length));
		if (opcode == IBV_WR_SEND)
			expect_completion(here, 7, IBV_WC_SUCCESS);
	}
	return read_counter("shm_mapped_bytes") - before >= length;
}

static void every_operation_makes_memory_hot(void)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		uint32_t length;
	} kinds[] = { { IBV_WR_SEND, 4096 },	  { IBV_WR_SEND, 65536 },
		      { IBV_WR_RDMA_WRITE, 8 },	  { IBV_WR_RDMA_READ, 8 },
		      { IBV_WR_RDMA_WRITE, MIB }, { IBV_WR_ATOMIC_FETCH_AND_ADD, 8 } };

	for (size_t i = 0; i < COUNT(kinds); i++) {
		open_pair();
		await(operation_goes_mapped(kinds[i].opcode, kinds[i].length));
		assert_true(is_moved(here->buffer) && close_all_ends());
	}
}

/* Each buffer gets one message, which would not make it hot by itself. */
static void a_pool_of_receive_buffers_moves_ahead_of_its_messages(void)
{
	const uint32_t length = 128 << 10;
	uint8_t *pool = map_pages(64 * MIB);
	uint64_t before = 0;
	struct ibv_mr *mr;

	open_pair();
	mr = register_pages(pool, 64 * MIB);
	fill(there, 0, length, 1);
	for (uint8_t *at = pool; at < pool + 12 * MIB; at += length) {
		if (at == pool + 8 * MIB) {
			await(is_moved(pool + 8 * MIB) && is_moved(pool + 12 * MIB - 1));
			assert_ok(ibv_dealloc_pd(ibv_alloc_pd(device)));
			before = read_counter("shm_mapped_bytes");
		}
		assert_ok(try_receive(
			here, (struct receive){ 7, 1, { { (uintptr_t)at, length, mr->lkey } } }));
		perform(there, work_for(there, IBV_WR_SEND, length));
		expect_completion(here, 7, IBV_WC_SUCCESS);
		assert_true(at == pool ? is_painted(at, length, 1) : !memcmp(at, pool, length));
	}
	assert_int_equal(read_counter("shm_mapped_bytes") - before, 4 * MIB);
	assert_ok(ibv_dereg_mr(mr));
	await(!count_mappings_of(getpid(), "verbena-pages"));
	assert_true(is_painted(pool, length, 1) && is_painted(pool + 12 * MIB, 4 * MIB, 0));
	unmap_pages(pool, 64 * MIB);
}

static void expect_mapped_with_no_move(uint8_t *pages)
{
	uint64_t pauses = read_counter("shm_pauses");
	struct ibv_mr *mr = register_pages(pages + 100, SMALL - 200);

	await_mapped(mr, pages + 100, SMALL - 200);
	assert_ok(ibv_dereg_mr(mr));
	assert_int_equal(read_counter("shm_pauses"), pauses);
}

static void a_memfd_is_mapped_as_it_is(void)
{
	int fd = memfd_create("test", MFD_CLOEXEC);
	uint8_t *pages, byte = 0;

	open_pair();
	assert_ok(ftruncate(fd, 2 * SMALL));
	pages = mmap(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_SHARED, fd, SMALL);
	require(pages != MAP_FAILED);
	expect_mapped_with_no_move(pages);
	assert_int_equal(pread(fd, &byte, 1, SMALL + 105), 1);
	assert_true(byte && byte == pages[105]);
	close(fd);
	expect_left_alone(pages, "keep its descriptor");
	munmap(pages, SMALL);
}

static void a_file_of_tmpfs_is_found_by_its_path(void)
{
	char path[] = "/dev/shm/verbena-test-XXXXXX";
	int fd = mkstemp(path);
	uint8_t *pages;

	open_pair();
	assert_ok(ftruncate(fd, SMALL));
	pages = mmap(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(pages != MAP_FAILED);
	close(fd);
	expect_mapped_with_no_move(pages);
	unlink(path);
	munmap(pages, SMALL);
}

static void a_buffer_of_the_device_is_mapped_as_it_is(void)
{
	void *(*allocate)(struct ibv_pd *, size_t, void **) = dlsym(RTLD_DEFAULT, "ibv_alloc_buf");
	void (*release)(void *) = dlsym(RTLD_DEFAULT, "ibv_free_buf");
	void *handle;
	uint8_t *pages;

	open_pair();
	require(allocate && release && (pages = allocate(here->pd, SMALL, &handle)));
	expect_mapped_with_no_move(pages);
	release(handle);
}

static void device_memory_is_mapped_as_it_is(void)
{
	uint64_t pauses = read_counter("shm_pauses"), before = 0;
	struct ibv_dm *dm = ibv_alloc_dm(device, &(struct ibv_alloc_dm_attr){ .length = 1000 });
	uint8_t bytes[1000];
	struct ibv_mr *mr;

	open_pair();
	require(dm &&
		(mr = ibv_reg_dm_mr(here->pd, dm, 0, 1000, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED)));
	await((before = read_counter("shm_mapped_bytes"), heat(mr, NULL, 1000),
	       read_counter("shm_mapped_bytes") > before));
	fill(there, 0, 1000, 3);
	perform(there, write_to(mr, NULL, 1000));
	assert_ok(ibv_memcpy_from_dm(bytes, dm, 0, 1000));
	assert_true(is_painted(bytes, 1000, 3));
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(ibv_free_dm(dm));
	assert_int_equal(read_counter("shm_pauses"), pauses);
}

static void a_private_mapping_of_a_file_stays(void)
{
	int fd = painted_file(SMALL, 1, 0);
	uint8_t *pages = mmap(NULL, SMALL, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);

	require(pages != MAP_FAILED);
	open_pair();
	expect_left_alone(pages, "private mapping of a file");
	munmap(pages, SMALL);
	close(fd);
}

static void the_main_stack_stays(void)
{
	uint8_t on_stack[8 * 65536];

	open_pair();
	expect_left_alone(on_stack, "stack");
}

static void read_only_memory_stays(void)
{
	uint8_t *pages = map_pages(SMALL);
	struct ibv_mr *mr;

	open_pair();
	assert_ok(mprotect(pages + PAGE, PAGE, PROT_READ));
	assert_refused(ibv_reg_mr(here->pd, pages, SMALL, ALL_RIGHTS), EFAULT);
	mr = ibv_reg_mr(here->pd, pages + PAGE, PAGE, IBV_ACCESS_REMOTE_READ);
	require(mr);
	expect_reason(mr, "read-only");
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, SMALL);
}

static void memory_that_is_wiped_on_fork_stays(void)
{
	uint8_t *pages = map_pages(SMALL);

	open_pair();
	assert_ok(madvise(pages, SMALL, MADV_WIPEONFORK));
	expect_left_alone(pages, "wiped on fork");
	unmap_pages(pages, SMALL);
}

static void nothing_moves_under_a_file_size_limit(void)
{
	uint8_t *pages = map_pages(SMALL);
	struct rlimit limit = { 1 << 30, RLIM_INFINITY };

	open_pair();
	assert_ok(setrlimit(RLIMIT_FSIZE, &limit));
	expect_left_alone(pages, "ulimit -f");
	limit.rlim_cur = RLIM_INFINITY;
	assert_ok(setrlimit(RLIMIT_FSIZE, &limit));
	unmap_pages(pages, SMALL);
}

static void overlapping_regions_see_the_same_bytes(void)
{
	uint8_t *pages = map_pages(2 * SMALL), *common = pages + SMALL / 2;

	open_pair();
	for (int first = 0; first < 2; first++) {
		struct ibv_mr *mrs[2] = { register_and_move(pages, SMALL), NULL };

		mrs[1] = register_and_move(common, SMALL);
		/* What the last round left may still be moving out. */
		await_mapped(mrs[0], pages, SMALL);
		await_mapped(mrs[1], common, SMALL);
		assert_ok(ibv_dereg_mr(mrs[first]));
		assert_true(goes_mapped(mrs[!first], common, PAGE));
		assert_ok(ibv_dereg_mr(mrs[!first]));
		await(is_anonymous(common));
	}
	unmap_pages(pages, 2 * SMALL);
}

const struct test_case moving_cases[] = {
	CASE(registration_and_a_little_traffic_move_nothing, 0),
	CASE(only_the_hot_part_moves_and_is_counted, 0),
	CASE(a_word_among_other_heap_data_is_mapped, 0),
	CASE(every_operation_makes_memory_hot, 0),
	CASE(a_pool_of_receive_buffers_moves_ahead_of_its_messages, 0),
	CASE(a_memfd_is_mapped_as_it_is, 0),
	CASE(a_file_of_tmpfs_is_found_by_its_path, 0),
	CASE(a_buffer_of_the_device_is_mapped_as_it_is, 0),
	CASE(device_memory_is_mapped_as_it_is, 0),
	CASE(a_private_mapping_of_a_file_stays, 0),
	CASE(the_main_stack_stays, 0),
	CASE(read_only_memory_stays, 0),
	CASE(memory_that_is_wiped_on_fork_stays, 0),
	CASE(nothing_moves_under_a_file_size_limit, 0),
	CASE(overlapping_regions_see_the_same_bytes, 0),
	{ 0 },
};
