/* Moved pages become the program's own again before it could tell the difference. */
#include "pages.h"

#include <sys/syscall.h>

#define SIZE (64 * PAGE)

static uint8_t *pages;
static struct ibv_mr *mr;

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

static void deregistration_restores_anonymous_memory(void)
{
	move_painted_pages();
	assert_ok(ibv_dereg_mr(mr));
	await(is_anonymous(pages));
	assert_true(is_painted(pages, SIZE, 1));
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

/* One page, since the kernel resizes only what has moved in one piece. */
static void a_mapping_that_grew_unseen_is_found(void)
{
	uint8_t *grown;

	open_pair();
	pages = map_pages(PAGE);
	paint(pages, PAGE, 1);
	mr = register_and_move(pages, PAGE);
	grown = (uint8_t *)syscall(SYS_mremap, pages, PAGE, 64 * SIZE, MREMAP_MAYMOVE);
	require(grown != MAP_FAILED);
	assert_true(is_painted(grown + SIZE, 63 * SIZE, 0));
	paint(grown + 63 * SIZE, SIZE, 2);
	assert_ok(ibv_dereg_mr(mr));
	await(is_anonymous(grown) && is_anonymous(grown + 63 * SIZE));
	assert_true(is_painted(grown, PAGE, 1) && is_painted(grown + 63 * SIZE, SIZE, 2));
	munmap(grown, 64 * SIZE);
	munmap(pages - PAGE, PAGE);
	munmap(pages + PAGE, PAGE);
}

static void realloc_keeps_the_bytes(void)
{
	uint8_t *block = malloc(40 * MIB), *grown;

	require(block);
	open_pair();
	paint(block, MIB, 1);
	mr = register_pages(block, 40 * MIB);
	move(mr, block, MIB);
	grown = realloc(block, 80 * MIB);
	require(grown);
	grown[80 * MIB - 1] = 1;
	assert_ok(ibv_dereg_mr(mr));
	assert_true(is_painted(grown, MIB, 1));
	free(grown);
}

static void discarded_pages_read_as_zero(void)
{
	move_painted_pages();
	assert_ok(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
	assert_true(is_painted(pages, PAGE, 1) && is_painted(pages + PAGE, PAGE, 0));
	assert_int_equal(pages[2 * PAGE], pattern(1, 2 * PAGE));
	assert_true(goes_mapped(mr, pages, SIZE));
	assert_ok(madvise(pages, SIZE, MADV_FREE));
	assert_ok(madvise(pages, SIZE, MADV_DONTNEED));
	assert_true(is_painted(pages, SIZE, 0));
	clean_up();
}

static void grow_and_check(long (*remap)(uint8_t *))
{
	uint8_t *grown = (uint8_t *)remap(pages);

	require(grown != MAP_FAILED);
	assert_true(is_painted(grown, SIZE, 1) && is_painted(grown + SIZE, 3 * SIZE, 0));
	munmap(grown, 4 * SIZE);
}

static long by_libc(uint8_t *addr)
{
	return (long)mremap(addr, SIZE, 4 * SIZE, MREMAP_MAYMOVE);
}

static long by_system_call(uint8_t *addr)
{
	return syscall(SYS_mremap, addr, SIZE, 4 * SIZE, MREMAP_MAYMOVE);
}

static void move_two_pages(void)
{
	pages = map_pages(SIZE);
	paint(pages, SIZE, 1);
	mr = register_and_move(pages + PAGE, 2 * PAGE);
}

static void mremap_takes_a_partly_registered_mapping(void)
{
	open_pair();
	start_thread(NULL, NULL);
	move_two_pages();
	grow_and_check(by_libc);
	assert_ok(ibv_dereg_mr(mr));
	stop_thread();
}

static void the_mapping_is_one_again_afterwards(void)
{
	open_pair();
	start_thread(NULL, NULL);
	move_two_pages();
	assert_ok(ibv_dereg_mr(mr));
	await(is_anonymous(pages + PAGE));
	grow_and_check(by_system_call);
	stop_thread();
}

static void advice_survives(void)
{
	static const struct {
		int advice;
		const char *flag;
	} kinds[] = { { MADV_DONTDUMP, " dd" },
		      { MADV_DONTFORK, " dc" },
		      { MADV_HUGEPAGE, " hg" },
		      { MADV_NOHUGEPAGE, " nh" },
		      { MADV_RANDOM, " rr" } };

	open_pair();
	for (size_t i = 0; i < 2 * COUNT(kinds); i++) {
		bool beforehand = i % 2;

		pages = map_pages(SIZE);
		paint(pages, SIZE, 1);
		assert_ok(beforehand ? syscall(SYS_madvise, pages, SIZE, kinds[i / 2].advice) : 0);
		mr = register_and_move(pages, SIZE);
		assert_ok(beforehand ? 0 : madvise(pages, SIZE, kinds[i / 2].advice));
		move(mr, pages, SIZE);
		assert_true(has_flag(pages, kinds[i / 2].flag));
		assert_ok(ibv_dereg_mr(mr));
		await(is_anonymous(pages));
		assert_true(has_flag(pages, kinds[i / 2].flag) && is_painted(pages, SIZE, 1));
		assert_int_equal(has_flag(pages, " dc"), kinds[i / 2].advice == MADV_DONTFORK);
		unmap_pages(pages, SIZE);
	}
}

/* Sanitizers make mlock do nothing. */
static void locks_survive(void)
{
	open_pair();
	for (int beforehand = 0; beforehand < 2; beforehand++) {
		pages = map_pages(SIZE);
		paint(pages, SIZE, 1);
		assert_ok(beforehand ? syscall(SYS_mlock, pages, SIZE) : 0);
		mr = register_and_move(pages, SIZE);
		assert_ok(beforehand ? 0 : syscall(SYS_mlock, pages, SIZE));
		assert_true(has_flag(pages, " lo"));
		assert_ok(syscall(SYS_munlock, pages + SIZE - PAGE, PAGE));
		assert_ok(ibv_dereg_mr(mr));
		await(is_anonymous(pages));
		assert_true(has_flag(pages, " lo") && !has_flag(pages + SIZE - PAGE, " lo"));
		unmap_pages(pages, SIZE);
	}
}

static void the_rest_leaves_when_a_part_is_unmapped(void)
{
	move_painted_pages();
	assert_ok(munmap(pages + PAGE, PAGE));
	await(is_anonymous(pages) && is_anonymous(pages + 2 * PAGE));
	assert_true(is_painted(pages, PAGE, 1));
	assert_int_equal(pages[2 * PAGE], pattern(1, 2 * PAGE));
	assert_ok(ibv_dereg_mr(mr));
	munmap(pages - PAGE, 2 * PAGE);
	munmap(pages + 2 * PAGE, SIZE - PAGE);
}

const struct test_case leaving_cases[] = {
	CASE(deregistration_restores_anonymous_memory, 0),
	CASE(protection_is_kept, 0),
	CASE(a_mapping_that_grew_unseen_is_found, 0),
	CASE(realloc_keeps_the_bytes, 0),
	CASE(discarded_pages_read_as_zero, 0),
	CASE(mremap_takes_a_partly_registered_mapping, 0),
	CASE(the_mapping_is_one_again_afterwards, 0),
	CASE(advice_survives, 0),
	CASE(locks_survive, 0),
	CASE(the_rest_leaves_when_a_part_is_unmapped, 0),
	{ 0 },
};
