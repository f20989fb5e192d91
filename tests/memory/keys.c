/* A key names pages, not addresses: it never reaches what is mapped there later. */
#include "pages.h"

#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#define SIZE (64 * PAGE)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* Where no hook sees it. */
static void map_anew(uint8_t *addr, size_t length)
{
	require(syscall(SYS_mmap, addr, length, (long)READ_WRITE,
			(long)ANONYMOUS | MAP_FIXED_NOREPLACE, -1L, 0L) == (long)addr);
}

static void expect_out_of_reach(struct ibv_mr *mr, uint8_t *addr)
{
	paint(addr, PAGE, 2);
	fill(there, 0, PAGE, 3);
	post(there, write_to(mr, addr, PAGE));
	expect_completion(there, 1, IBV_WC_REM_ACCESS_ERR);
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_painted(addr, PAGE, 2));
}

/* With the region cold, and hot. */
static void after(void (*replace)(uint8_t *))
{
	for (int hot = 0; hot < 2; hot++) {
		uint8_t *pages = map_pages(SIZE);
		struct ibv_mr *mr;

		open_pair();
		mr = (hot ? register_and_move : register_pages)(pages, SIZE);
		expect_writable(mr, pages, PAGE);
		replace(pages);
		expect_out_of_reach(mr, pages);
		unmap_pages(pages, SIZE);
		assert_true(close_all_ends());
	}
}

static void unmap(uint8_t *pages)
{
	assert_ok(munmap(pages, SIZE));
	map_anew(pages, SIZE);
}

static void map_over(uint8_t *pages)
{
	require(mmap(pages, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == pages);
}

static void move_away(uint8_t *pages)
{
	uint8_t *grown = mremap(pages, SIZE, 2 * SIZE, MREMAP_MAYMOVE);

	require(grown != MAP_FAILED && grown != pages);
	map_anew(pages, SIZE);
	munmap(grown, 2 * SIZE);
}

static void move_onto(uint8_t *pages)
{
	void *other = mmap(NULL, SIZE, READ_WRITE, ANONYMOUS, -1, 0);

	require(mremap(other, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == pages);
}

static void unmap_unseen(uint8_t *pages)
{
	assert_ok(syscall(SYS_munmap, pages, SIZE));
	require(mmap(pages, SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == pages);
}

static void not_after_munmap_mmap_or_mremap(void)
{
	after(unmap);
	after(map_over);
	after(move_away);
	after(move_onto);
	after(unmap_unseen);
}

static void not_after_shmdt(void)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	uint8_t *pages = shmat(id, NULL, 0);
	struct ibv_mr *mr;

	assert_ok(shmctl(id, IPC_RMID, NULL));
	open_pair();
	mr = register_pages(pages, SIZE);
	assert_ok(shmdt(pages));
	map_anew(pages, SIZE);
	expect_out_of_reach(mr, pages);
	munmap(pages, SIZE);
}

/* A sanitizer's allocator keeps what is freed. */
static void not_after_free_or_realloc(void)
{
	for (int by_realloc = 0; !SANITIZED && by_realloc < 2; by_realloc++) {
		uint8_t *block = malloc(40 * MIB), *kept = NULL;
		uintptr_t last = ((uintptr_t)block + 39 * MIB) & ~(PAGE - 1);
		struct ibv_mr *mr;

		open_pair();
		mr = register_pages(block, 40 * MIB);
		move(mr, block + 39 * MIB, 1);
		if (by_realloc)
			require((kept = realloc(block, MIB)));
		else
			free(block);
		map_anew((uint8_t *)last, PAGE);
		expect_out_of_reach(mr, (uint8_t *)last);
		munmap((void *)last, PAGE);
		free(kept);
		assert_true(close_all_ends());
	}
}

/* Registration caches merge the regions of buffers that are freed one by one. */
static void the_rest_of_a_region_goes_on_working(void)
{
	uint8_t *pages = map_pages(SIZE);
	struct ibv_mr *mr;

	open_pair();
	mr = register_and_move(pages, SIZE);
	map_over(pages);
	map_over(pages + SIZE - PAGE);
	expect_writable(mr, pages + PAGE, SIZE - 2 * PAGE);
	await_mapped(mr, pages + PAGE, SIZE - 2 * PAGE);
	expect_out_of_reach(mr, pages + SIZE - PAGE);
	unmap_pages(pages, SIZE);
}

static void a_mapping_that_grows_in_place_keeps_its_key(void)
{
	uint8_t *pages = map_pages(2 * SIZE);
	struct ibv_mr *mr;

	open_pair();
	mr = register_and_move(pages, SIZE);
	assert_ok(munmap(pages + SIZE, SIZE));
	require(mremap(pages, SIZE, 2 * SIZE, 0) == pages);
	await_mapped(mr, pages, SIZE);
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, 2 * SIZE);
}

static void a_new_key_reaches_memory_that_came_unseen(void)
{
	uint8_t *pages = map_pages(SIZE);
	struct ibv_mr *older, *newer;

	open_pair();
	older = register_and_move(pages, SIZE);
	assert_ok(syscall(SYS_munmap, pages, SIZE));
	map_anew(pages, SIZE);
	newer = register_pages(pages, SIZE);
	expect_writable(newer, pages, SIZE);
	assert_ok(ibv_dereg_mr(newer));
	expect_out_of_reach(older, pages);
	unmap_pages(pages, SIZE);
}

/* A short message waits in its completion, and lands when that is polled. */
static void a_message_that_waits_does_not_land_in_new_memory(void)
{
	uint8_t *pages = map_pages(SIZE);
	struct ibv_mr *mr;

	open_pair();
	mr = register_pages(pages, SIZE);
	assert_ok(try_receive(here,
			      (struct receive){ 7, 1, { { (uintptr_t)pages, 64, mr->lkey } } }));
	fill(there, 0, 64, 1);
	perform(there, work_for(there, IBV_WR_SEND, 64));
	unmap(pages);
	next_completion(here);
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_painted(pages, 64, 0));
	unmap_pages(pages, SIZE);
}

const struct test_case key_cases[] = {
	CASE(not_after_munmap_mmap_or_mremap, 0),
	CASE(not_after_shmdt, 0),
	CASE(not_after_free_or_realloc, 0),
	CASE(the_rest_of_a_region_goes_on_working, 0),
	CASE(a_mapping_that_grows_in_place_keeps_its_key, 0),
	CASE(a_new_key_reaches_memory_that_came_unseen, 0),
	CASE(a_message_that_waits_does_not_land_in_new_memory, 0),
	{ 0 },
};
