/* Threads notice nothing of a move, whatever they are in the middle of. */
#include "pages.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define ROUNDS 8
#define SIZE (16 * PAGE)
#define LONG_BYTES (2 * MIB)

static uint8_t *pages;
static atomic_int faults;

static void begin(void)
{
	open_pair();
	pages = map_pages(SIZE);
	memset(pages, 0, SIZE);
	faults = 0;
}

static void move_in_and_out(int rounds)
{
	while (rounds--) {
		assert_ok(ibv_dereg_mr(register_and_move(pages, SIZE)));
		await(is_anonymous(pages));
	}
}

static void end(void)
{
	assert_int_equal(faults, 0);
	unmap_pages(pages, SIZE);
}

static pthread_t spawn(void *(*run)(void *), intptr_t argument)
{
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, run, (void *)argument));
	return thread;
}

static int ends[2], file;
static uint8_t *sent, *received;

static void *send_all(void *kind)
{
	struct iovec halves[] = { { sent, 1000 }, { sent + 1000, LONG_BYTES - 1000 } };
	struct msghdr message = { .msg_iov = halves, .msg_iovlen = 2 };
	ssize_t result = kind == (void *)0   ? write(ends[0], sent, LONG_BYTES)
			 : kind == (void *)1 ? writev(ends[0], halves, 2)
			 : kind == (void *)2 ? send(ends[0], sent, LONG_BYTES, 0)
			 : kind == (void *)3 ? sendmsg(ends[0], &message, 0)
					     : sendfile(ends[0], file, &(off_t){ 0 }, LONG_BYTES);

	faults += result != (ssize_t)LONG_BYTES;
	return NULL;
}

static void begin_stream(void)
{
	begin();
	sent = map_pages(LONG_BYTES);
	received = map_pages(LONG_BYTES);
	paint(sent, LONG_BYTES, 5);
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
}

static void end_stream(void)
{
	close(ends[0]);
	close(ends[1]);
	unmap_pages(sent, LONG_BYTES);
	unmap_pages(received, LONG_BYTES);
	end();
}

static void a_blocked_write_is_not_cut_short(void)
{
	begin_stream();
	file = painted_file(LONG_BYTES, 5, 0);
	for (intptr_t kind = 0; kind < 5; kind++) {
		pthread_t thread = spawn(send_all, kind);

		memset(received, 0, LONG_BYTES);
		for (size_t at = 0; at < LONG_BYTES; at += LONG_BYTES / 2) {
			assert_true(is_readable(ends[1], PATIENCE_MS));
			move_in_and_out(1);
			assert_int_equal(faults, 0);
			assert_int_equal(recv(ends[1], received + at, LONG_BYTES / 2, MSG_WAITALL),
					 LONG_BYTES / 2);
		}
		assert_ok(pthread_join(thread, NULL));
		assert_true(is_painted(received, LONG_BYTES, 5) && !is_readable(ends[1], 0));
	}
	close(file);
	end_stream();
}

/* Its first part lands in the pages that are moving. */
static void *receive_all(void *by_message)
{
	struct iovec parts[] = { { pages, SIZE }, { received + SIZE, SIZE } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	if (by_message)
		faults += recvmsg(ends[1], &message, MSG_WAITALL) != (ssize_t)(2 * SIZE);
	else
		faults += recv(ends[1], pages, SIZE, MSG_WAITALL) != (ssize_t)SIZE;
	return NULL;
}

static void a_read_that_waits_for_all_gets_all(void)
{
	begin_stream();
	for (intptr_t by_message = 0; by_message < 2; by_message++) {
		pthread_t thread = spawn(receive_all, by_message);

		memset(pages, 0, SIZE);
		for (size_t at = 0; at < (size_t)(by_message + 1) * SIZE; at += SIZE / 2) {
			move_in_and_out(1);
			assert_int_equal(write(ends[0], sent + at, SIZE / 2), SIZE / 2);
		}
		assert_ok(pthread_join(thread, NULL));
		assert_true(is_painted(pages, SIZE, 5));
	}
	end_stream();
}

static void read_zeroes(void *fd)
{
	faults += read(*(int *)fd, received, LONG_BYTES) != (ssize_t)LONG_BYTES;
}

static void a_long_read_of_a_device_is_whole(void)
{
	int fd = open("/dev/zero", O_RDONLY | O_CLOEXEC);

	begin_stream();
	start_thread(read_zeroes, &fd);
	move_in_and_out(ROUNDS);
	stop_thread();
	close(fd);
	end_stream();
}

static atomic_int waits_ended;

static void *wait_for_nothing(void *kind)
{
	const struct timespec timeout = { 0, 100000000 };
	int fd = epoll_create1(EPOLL_CLOEXEC);
	int64_t start = now_ms();
	struct epoll_event event;
	sigset_t set;

	sigemptyset(&set);
	if (kind == (void *)0)
		faults += epoll_wait(fd, &event, 1, 100) != 0;
	else if (kind == (void *)1)
		faults += sigtimedwait(&set, NULL, &timeout) >= 0 || errno != EAGAIN;
	else
		faults += nanosleep(&timeout, NULL) != 0;
	faults += now_ms() - start < 99;
	close(fd);
	waits_ended++;
	return NULL;
}

/* Moves keep coming, so a wait that started over at each would never end. */
static void waits_are_neither_interrupted_nor_endless(void)
{
	pthread_t threads[3];

	begin();
	waits_ended = 0;
	for (intptr_t kind = 0; kind < 3; kind++)
		threads[kind] = spawn(wait_for_nothing, kind);
	await((move_in_and_out(1), waits_ended == 3));
	for (int i = 0; i < 3; i++)
		assert_ok(pthread_join(threads[i], NULL));
	end();
}

static atomic_int signals;

static void count_signal(int signal)
{
	(void)signal;
	++*(volatile uint32_t *)(void *)pages;
	signals++;
}

static void *wait_for_a_signal(void *fd)
{
	struct epoll_event event;

	faults += epoll_wait((int)(intptr_t)fd, &event, 1, -1) >= 0 || errno != EINTR || !signals;
	waits_ended++;
	return NULL;
}

static void a_real_signal_or_a_cancellation_still_ends_a_wait(void)
{
	int fd = epoll_create1(EPOLL_CLOEXEC);
	pthread_t thread;
	void *result;

	begin();
	signals = waits_ended = 0;
	assert_ok(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count_signal }, NULL));
	thread = spawn(wait_for_a_signal, fd);
	move_in_and_out(2);
	await(waits_ended || pthread_kill(thread, SIGUSR1));
	assert_ok(pthread_join(thread, NULL));
	thread = spawn(wait_for_a_signal, fd);
	move_in_and_out(2);
	assert_ok(pthread_cancel(thread));
	assert_ok(pthread_join(thread, &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	close(fd);
	end();
}

static void raise_one(void *raised)
{
	faults += raise(SIGUSR1) != 0;
	++*(int *)raised;
}

static void no_signal_is_lost_or_added(void)
{
	struct sigaction action = { .sa_handler = count_signal }, old;
	int raised = 0;

	begin();
	signals = 0;
	assert_ok(sigaction(SIGUSR1, &action, NULL));
	assert_ok(sigaction(SIGCHLD, &action, &old));
	start_thread(raise_one, &raised);
	move_in_and_out(ROUNDS);
	stop_thread();
	assert_ok(sigaction(SIGCHLD, &old, NULL));
	assert_int_equal(signals, raised);
	assert_int_equal(*(uint32_t *)(void *)pages, raised);
	assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), 0);
	end();
}

static void *sleep_on_semaphore(void *semaphore)
{
	faults += sem_wait(semaphore) != 0;
	return NULL;
}

/* The kernel knows a sleeper on a shared futex by its page, which changes under it. */
static void a_sleeper_in_the_pages_is_woken(void)
{
	pthread_t thread;
	struct ibv_mr *mr;
	sem_t *semaphore;

	begin();
	semaphore = (void *)pages;
	assert_ok(sem_init(semaphore, 1, 0));
	thread = spawn(sleep_on_semaphore, (intptr_t)semaphore);
	mr = register_and_move(pages, SIZE);
	assert_ok(sem_post(semaphore));
	assert_ok(pthread_join(thread, NULL));
	thread = spawn(sleep_on_semaphore, (intptr_t)semaphore);
	usleep(2000);
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(sem_post(semaphore));
	assert_ok(pthread_join(thread, NULL));
	end();
}

static void *add_one(void *nothing)
{
	for (int i = 0; i < 1000; i++)
		++*(volatile uint32_t *)(void *)pages;
	return nothing;
}

static void make_a_thread(void *count)
{
	pthread_t thread;

	faults += pthread_create(&thread, NULL, add_one, NULL) || pthread_join(thread, NULL);
	++*(uint32_t *)count;
}

static void threads_may_come_and_go(void)
{
	uint32_t count = 0;

	begin();
	start_thread(make_a_thread, &count);
	move_in_and_out(2 * ROUNDS);
	stop_thread();
	assert_int_equal(*(uint32_t *)(void *)pages, 1000 * count);
	end();
}

const struct test_case thread_cases[] = {
	CASE(a_blocked_write_is_not_cut_short, 0),
	CASE(a_read_that_waits_for_all_gets_all, 0),
	CASE(a_long_read_of_a_device_is_whole, 0),
	CASE(waits_are_neither_interrupted_nor_endless, 0),
	CASE(a_real_signal_or_a_cancellation_still_ends_a_wait, 0),
	CASE(no_signal_is_lost_or_added, 0),
	CASE(a_sleeper_in_the_pages_is_woken, 0),
	CASE(threads_may_come_and_go, 0),
	{ 0 },
};
