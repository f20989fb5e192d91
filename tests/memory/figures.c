/* Measurements for bench/memory.sh. Each prints one figure. */
#include "pages.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <time.h>

static double now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

struct timing {
	struct work work;
	double nanoseconds;
};

static int do_time_writes(void *object, void *args)
{
	enum {
		WRITES = 1000000
	};
	struct end *end = object;
	struct timing *timing = args;
	struct ibv_send_wr *bad;
	double start = now_ns();
	struct ibv_wc wc;

	timing->work.wr.sg_list = timing->work.sge;
	for (int i = 0, count; i < WRITES; i++) {
		if (ibv_post_send(end->qp, &timing->work.wr, &bad))
			return -1;
		while (!(count = ibv_poll_cq(end->cq, 1, &wc)))
			;
		if (count < 0 || wc.status)
			return -1;
	}
	timing->nanoseconds = (now_ns() - start) / WRITES;
	return 0;
}

/* From the first WRITE on, so the slow ones before the move count too. */
static void time_writes(uint8_t *pages, void (*prepare)(const struct ibv_mr *))
{
	struct timing timing;
	struct ibv_mr *mr;

	open_pair();
	memset(pages, 1, MIB);
	mr = register_pages(pages, MIB);
	if (prepare)
		prepare(mr);
	timing.work = write_to(mr, pages, 4096);
	assert_ok(on_node(there, do_time_writes, &timing));
	printf("figure: nanoseconds for a WRITE %.1f\n", timing.nanoseconds);
	assert_ok(ibv_dereg_mr(mr));
}

static void write_to_plain(void)
{
	time_writes(map_pages(MIB), NULL);
}

static void write_to_threads(void)
{
	start_thread(NULL, NULL);
	time_writes(map_pages(MIB), NULL);
	stop_thread();
}

/* Milliseconds. */
static double time_fork(void)
{
	double start = now_ns(), end;
	pid_t child = fork();

	if (child == 0)
		_exit(0);
	end = now_ns();
	expect_child_succeeded(child);
	return (end - start) / 1e6;
}

static void move_and_fork(const struct ibv_mr *mr)
{
	move(mr, mr->addr, 4096);
	time_fork();
}

static void write_to_forked(void)
{
	time_writes(map_pages(MIB), move_and_fork);
}

static void write_to_memfd(void)
{
	int fd = memfd_create("figure", MFD_CLOEXEC);

	assert_ok(ftruncate(fd, MIB));
	time_writes(mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), NULL);
}

static void registration(void)
{
	enum {
		TIMES = 20000
	};
	uint8_t *pages = map_pages(MIB);
	double start;

	open_pair();
	memset(pages, 1, MIB);
	for (int i = 0; i < 800; i++)
		require(open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0);
	start = now_ns();
	for (int i = 0; i < TIMES; i++)
		assert_ok(ibv_dereg_mr(register_pages(pages, MIB)));
	printf("figure: microseconds to register and deregister %.2f\n",
	       (now_ns() - start) / TIMES / 1e3);
}

static void *wait_for_ever(void *by_epoll)
{
	struct epoll_event event;

	if (by_epoll)
		epoll_wait(epoll_create1(EPOLL_CLOEXEC), &event, 1, -1);
	for (;;)
		usleep(10000);
	return NULL;
}

/* The longest of 64 moves of the largest size, half in and half out, by the process's own record.
 */
static void pause_of_64_threads(void)
{
	uint8_t *pages = map_pages(32 * MIB);
	pthread_t thread;

	open_pair();
	memset(pages, 1, 32 * MIB);
	for (intptr_t i = 1; i < 64; i++)
		assert_ok(pthread_create(&thread, NULL, wait_for_ever, (void *)(i % 2)));
	assert_ok(ibv_dereg_mr(register_and_move(pages, 32 * MIB)));
	// NOLINTNEXTLINE(cert-env33-c)
	assert_ok(system("\"$VB_VERBENA\" stat --json | jq -r '\"figure: milliseconds "
			 "\\([.devices[].processes[].longest_pause_ns] | max / 1e6)\"'"));
}

static void time_fork_with(size_t hot)
{
	uint8_t *pages = map_pages(1024 * MIB);
	struct ibv_mr *mr;

	open_pair();
	mr = register_pages(pages, 1024 * MIB);
	memset(pages, 1, 1024 * MIB);
	if (hot)
		move(mr, pages, hot);
	printf("figure: milliseconds for a fork %.1f\n", time_fork());
	unmap_pages(pages, 1024 * MIB);
	assert_ok(ibv_dereg_mr(mr));
}

static void fork_with_nothing_hot(void)
{
	time_fork_with(0);
}

static void fork_with_little_hot(void)
{
	time_fork_with(MIB);
}

static void fork_with_the_most_hot(void)
{
	time_fork_with(255 * MIB);
}

const struct test_case figure_cases[] = {
	CASE(write_to_plain, 0),	 CASE(write_to_threads, 0),
	CASE(write_to_forked, 0),	 CASE(write_to_memfd, 0),
	CASE(registration, 0),		 CASE(pause_of_64_threads, 0),
	CASE(fork_with_nothing_hot, 0),	 CASE(fork_with_little_hot, 0),
	CASE(fork_with_the_most_hot, 0), { 0 },
};
