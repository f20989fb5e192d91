/* The kernel goes on using pages that it has pinned, so those move neither in nor out. */
#include "pages.h"

#include <fcntl.h>
#include <liburing.h>
#include <linux/aio_abi.h>
#include <sys/syscall.h>

#define SIZE (64 * PAGE)

static struct io_uring ring;
static uint8_t *pages;
static struct ibv_mr *mr;

static void pin(void *addr, size_t length)
{
	if (io_uring_queue_init(2, &ring, 0) < 0 && !getenv("CI")) {
		print_message("io_uring is refused here\n");
		skip();
	}
	assert_ok(io_uring_register_buffers(&ring, &(struct iovec){ addr, length }, 1));
}

static void expect_fixed_read_arrives(uint8_t *addr, unsigned length)
{
	static unsigned seed = 10;
	int fd = painted_file(length, ++seed, 0);
	struct io_uring_cqe *cqe;

	io_uring_prep_read_fixed(io_uring_get_sqe(&ring), fd, addr, length, 0, 0);
	assert_int_equal(io_uring_submit(&ring), 1);
	assert_ok(io_uring_wait_cqe(&ring, &cqe));
	assert_int_equal(cqe->res, length);
	io_uring_cqe_seen(&ring, cqe);
	assert_true(is_painted(addr, length, seed));
	close(fd);
}

static void unpin(void)
{
	assert_ok(io_uring_unregister_buffers(&ring));
	io_uring_queue_exit(&ring);
}

static void pinned_pages_do_not_move_in(void)
{
	open_pair();
	pages = map_pages(SIZE);
	pin(pages, SIZE);
	mr = register_pages(pages, SIZE);
	expect_reason(mr, "io_uring");
	expect_fixed_read_arrives(pages, SIZE);
	expect_writable(mr, pages, SIZE);
	unpin();
	await_mapped(mr, pages, SIZE);
	assert_ok(ibv_dereg_mr(mr));
	unmap_pages(pages, SIZE);
}

static void they_stay_in_past_deregistration(void)
{
	open_pair();
	pages = map_pages(SIZE);
	mr = register_and_move(pages, SIZE);
	pin(pages, SIZE);
	assert_ok(ibv_dereg_mr(mr));
	expect_fixed_read_arrives(pages, SIZE);
	mr = register_pages(pages, SIZE);
	await_mapped(mr, pages, SIZE);
	expect_fixed_read_arrives(pages, SIZE);
	assert_ok(ibv_dereg_mr(mr));
	unpin();
	await(is_anonymous(pages));
	unmap_pages(pages, SIZE);
}

/* The second buffer shares its first and last pages with the heap. */
static void they_stay_in_over_a_fork(void)
{
	uint8_t *buffers[] = { map_pages(SIZE), malloc(SIZE / 4) };

	open_pair();
	for (size_t i = 0; i < COUNT(buffers); i++) {
		mr = register_and_move(buffers[i], SIZE / 4);
		pin(buffers[i], SIZE / 4);
		paint(buffers[i], SIZE / 4, 1);
		expect_fork_copies(mr, buffers[i], SIZE / 4, 1);
		expect_fixed_read_arrives(buffers[i], SIZE / 4);
		assert_true(goes_mapped(mr, buffers[i], SIZE / 4));
		assert_ok(ibv_dereg_mr(mr));
		unpin();
		await(!is_moved(buffers[i]));
	}
	unmap_pages(buffers[0], SIZE);
	free(buffers[1]);
}

static void fork_here(void)
{
	volatile int local = 7;
	pid_t child = fork();

	if (child == 0)
		_exit(local++ != 7 || !is_painted(pages + MIB / 2, MIB / 2, 1));
	expect_child_succeeded(child);
	assert_int_equal(local, 7);
}

static void also_when_the_stack_is_among_them(void)
{
	open_pair();
	pages = map_pages(MIB);
	mr = register_and_move(pages, MIB);
	pin(pages, MIB);
	paint(pages + MIB / 2, MIB / 2, 1);
	run_on_stack(fork_here, pages);
	expect_fixed_read_arrives(pages, MIB);
	assert_ok(ibv_dereg_mr(mr));
	unpin();
	unmap_pages(pages, MIB);
}

static void mremap_takes_them_along(void)
{
	uint8_t *grown;

	open_pair();
	pages = map_pages(SIZE);
	paint(pages, SIZE, 1);
	mr = register_and_move(pages + PAGE, 2 * PAGE);
	pin(pages + PAGE, PAGE);
	grown = mremap(pages, SIZE, 2 * SIZE, MREMAP_MAYMOVE);
	require(grown != MAP_FAILED);
	assert_ok(ibv_dereg_mr(mr));
	unpin();
	await(is_anonymous(grown + PAGE));
	assert_true(is_painted(grown, SIZE, 1) && is_painted(grown + SIZE, SIZE, 0));
	munmap(grown, 2 * SIZE);
}

static void a_direct_read_in_flight_arrives(void)
{
	int fd = painted_file(8 * MIB, 7, O_DIRECT);
	aio_context_t aio = 0;
	struct io_event done;

	open_pair();
	assert_ok(syscall(SYS_io_setup, 4, &aio));
	for (int round = 0; round < 3; round++) {
		uint8_t *buffer = map_pages(8 * MIB);
		struct iocb request = { .aio_fildes = (uint32_t)fd,
					.aio_buf = (uintptr_t)buffer,
					.aio_nbytes = 8 * MIB };

		assert_int_equal(syscall(SYS_io_submit, aio, 1, &(struct iocb *){ &request }), 1);
		mr = register_pages(buffer + 8 * MIB - PAGE, PAGE);
		expect_reason(mr, "AIO");
		assert_int_equal(syscall(SYS_io_getevents, aio, 1, 1, &done, NULL), 1);
		assert_true(done.res == (int64_t)(8 * MIB) && is_painted(buffer, 8 * MIB, 7));
		assert_ok(ibv_dereg_mr(mr));
		unmap_pages(buffer, 8 * MIB);
	}
	assert_ok(syscall(SYS_io_destroy, aio));
	close(fd);
}

static bool lost;

static void read_directly(void *fd)
{
	memset(pages, 0, SIZE);
	lost |= pread(*(int *)fd, pages, SIZE, 0) != (ssize_t)SIZE || !is_painted(pages, SIZE, 7);
}

static void so_does_that_of_another_thread(void)
{
	int fd = painted_file(SIZE, 7, O_DIRECT);

	open_pair();
	pages = map_pages(SIZE);
	start_thread(read_directly, &fd);
	for (int round = 0; round < 10; round++)
		assert_ok(ibv_dereg_mr(register_and_move(pages, SIZE)));
	stop_thread();
	assert_false(lost);
	unmap_pages(pages, SIZE);
	close(fd);
}

const struct test_case pin_cases[] = {
	CASE(pinned_pages_do_not_move_in, 0),	 CASE(they_stay_in_past_deregistration, 0),
	CASE(they_stay_in_over_a_fork, 0),	 CASE(also_when_the_stack_is_among_them, 0),
	CASE(mremap_takes_them_along, 0),	 CASE(a_direct_read_in_flight_arrives, 0),
	CASE(so_does_that_of_another_thread, 0), { 0 },
};
