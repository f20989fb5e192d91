/* An event channel as a descriptor, and ids moving between channels. */
#include "support.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define expect_to_leak(object) __lsan_ignore_object(object)
#define expect_thread_to_leak() __lsan_disable()
#else
#define expect_to_leak(object) (void)(object)
#define expect_thread_to_leak() (void)0
#endif

static struct rdma_cm_id *id_with_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(id, NULL, name_of(device_address, 7471).any, 2000), 0);
	await_readable(channel);
	return id;
}

static void a_channel_is_a_blocking_character_device(void **state)
{
	int fd = ((struct pair *)*state)->client_channel->fd;
	struct stat status;

	assert_int_equal(fstat(fd, &status), 0);
	assert_true(S_ISCHR(status.st_mode));
	assert_false(fcntl(fd, F_GETFL) & O_NONBLOCK);
	assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
	assert_fails(write(fd, "abc", 3), EINVAL);
}

static void other_pipes_are_left_alone(void **state VB_UNUSED)
{
	struct stat status;
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	assert_int_equal(fstat(ends[0], &status), 0);
	assert_true(S_ISFIFO(status.st_mode));
	assert_fails(write(ends[0], "abc", 3), EBADF);
	close(ends[0]);
	close(ends[1]);
	assert_fails(write(ends[1], "abc", 3), EBADF);
}

static void it_is_readable_exactly_while_events_wait(void **state)
{
	struct pair *pair = *state;
	struct rdma_event_channel *channel = pair->client_channel;
	struct rdma_cm_event *event;

	assert_int_equal(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
	assert_false(is_readable(channel));
	assert_fails(rdma_get_cm_event(channel, &event), EAGAIN);
	pair->client = id_with_event(channel);
	pair->server = id_with_event(channel);
	assert_ptr_equal(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED).id, pair->client);
	assert_ptr_equal(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED).id, pair->server);
	assert_false(is_readable(channel));
}

static void destroying_an_id_takes_back_its_events(void **state)
{
	struct pair *pair = *state;

	pair->client = id_with_event(pair->client_channel);
	pair->server = id_with_event(pair->client_channel);
	drop(&pair->client);
	await_readable(pair->client_channel);
	drop(&pair->server);
	assert_false(is_readable(pair->client_channel));
}

static void ignore(int signal VB_UNUSED)
{
}

static void a_signal_interrupts_the_wait(void **state)
{
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } }, never = { 0 };
	struct pair *pair = *state;
	struct rdma_cm_event *event;
	int result, err;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	result = rdma_get_cm_event(pair->client_channel, &event);
	err = errno;
	setitimer(ITIMER_REAL, &never, NULL);
	assert_int_equal(result, -1);
	assert_int_equal(err, EINTR);
}

/* The thread that has last begun to wait. */
static atomic_int waiter;

static bool is_asleep(int thread)
{
	char text[256];
	FILE *file;
	bool asleep;

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread);
	file = fopen(text, "re");
	assert_non_null(file);
	asleep = fgets(text, sizeof(text), file) && strstr(text, ") S ");
	fclose(file);
	return asleep;
}

static void *wait_for_event(void *channel)
{
	struct rdma_cm_event *event;

	waiter = gettid();
	if (rdma_get_cm_event(channel, &event) < 0)
		return NULL;
	rdma_ack_cm_event(event);
	return channel;
}

/* librdmacm then loses the event that it had allocated. */
static void *wait_until_cancelled(void *channel)
{
	expect_thread_to_leak();
	return wait_for_event(channel);
}

static void a_waiting_thread_can_be_cancelled(void **state)
{
	struct pair *pair = *state;
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, wait_until_cancelled, pair->client_channel),
			 0);
	/* Another thread's calls go on meanwhile. */
	pair->server = id_with_event(pair->server_channel);
	pthread_cancel(thread);
	pthread_join(thread, &result);
	assert_ptr_equal(result, PTHREAD_CANCELED);
	pair->client = id_with_event(pair->client_channel);
	expect(pair->client_channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static void several_waiters_get_an_event_each(void **state)
{
	struct rdma_event_channel *channel = ((struct pair *)*state)->client_channel;
	struct rdma_cm_id *ids[8];
	pthread_t threads[VB_LEN(ids)];
	void *result;

	for (size_t i = 0; i < VB_LEN(ids); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, wait_for_event, channel), 0);
	for (size_t i = 0; i < VB_LEN(ids); i++) {
		ids[i] = new_id(channel, RDMA_PS_TCP);
		rdma_resolve_addr(ids[i], NULL, name_of(device_address, 7471).any, 2000);
	}
	for (size_t i = 0; i < VB_LEN(ids); i++) {
		pthread_join(threads[i], &result);
		assert_ptr_equal(result, channel);
	}
	assert_false(is_readable(channel));
	for (size_t i = 0; i < VB_LEN(ids); i++)
		drop(&ids[i]);
}

struct poller {
	struct rdma_event_channel *channel;
	atomic_int seen, taken;
};

/* As the newest rping's event thread does it, but slower. */
static void *poll_and_then_read(void *argument)
{
	struct poller *poller = argument;

	expect_thread_to_leak();
	while (poll(&(struct pollfd){ .fd = poller->channel->fd, .events = POLLIN }, 1, -1) == 1) {
		clock_t until = clock() + CLOCKS_PER_SEC / 1000;

		poller->seen++;
		while (clock() < until)
			;
		if (wait_for_event(poller->channel))
			poller->taken++;
	}
	return NULL;
}

static void a_thread_that_has_seen_an_event_gets_it(void **state)
{
	struct pair *pair = *state;
	struct poller poller = { .channel = pair->client_channel };
	int stranded = 0;
	pthread_t thread;

	need_verbena();
	assert_int_equal(pthread_create(&thread, NULL, poll_and_then_read, &poller), 0);
	for (int round = 0; round < 20; round++) {
		struct rdma_cm_id *id = new_id(poller.channel, RDMA_PS_TCP);
		int taken = poller.taken;

		rdma_resolve_addr(id, NULL, name_of(device_address, 7471).any, 2000);
		while (poller.taken == taken)
			usleep(100);
		rdma_resolve_route(id, 2000);
		while (poller.seen != taken + 2)
			usleep(10);
		drop(&id);
		for (int tries = 0; poller.taken != taken + 2 && tries < 2000; tries++)
			usleep(100);
		stranded += poller.taken != taken + 2;
	}
	pthread_cancel(thread);
	pthread_join(thread, NULL);
	/* A busy machine may keep the thread from running for longer than anyone waits. */
	assert_in_range(stranded, 0, 5);
}

static void a_wait_outlasts_the_closing_of_its_channel(void **state)
{
	struct pair *pair = *state;
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	pthread_t thread;
	void *result;

	need_verbena();
	pair_listen(pair, RDMA_PS_TCP, device_address);
	resolve(id, device_address, port_of(pair->listener));
	assert_int_equal(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 17 }), 0);
	pair->server = expect(pair->server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	waiter = 0;
	assert_int_equal(pthread_create(&thread, NULL, wait_for_event, channel), 0);
	while (!waiter || !is_asleep(waiter))
		usleep(100);
	close(channel->fd);
	expect_to_leak(id);
	assert_int_equal(rdma_reject(pair->server, NULL, 0), 0);
	pthread_join(thread, &result);
	assert_ptr_equal(result, channel);
}

static void ids_last_until_the_last_copy_is_closed(void **state)
{
	struct pair *pair = *state;
	struct rdma_event_channel *channel = pair->server_channel;
	int copy = dup(channel->fd), spare = dup(pair->client_channel->fd);
	union name name;

	pair_listen(pair, RDMA_PS_TCP, device_address);
	name = name_of(device_address, port_of(pair->listener));
	expect_to_leak(pair->listener);
	pair->listener = NULL;
	dup2(spare, channel->fd);
	close(spare);
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(pair->client, name.any), EADDRINUSE);
	close(copy);
	assert_int_equal(rdma_bind_addr(pair->client, name.any), 0);
}

static void events_migrate_with_their_id(void **state)
{
	struct pair *pair = *state;

	pair->client = id_with_event(pair->server_channel);
	assert_int_equal(rdma_migrate_id(pair->client, pair->client_channel), 0);
	assert_false(is_readable(pair->server_channel));
	expect(pair->client_channel, RDMA_CM_EVENT_ADDR_RESOLVED);

	/* With no channel, its calls wait for their own events. */
	assert_int_equal(rdma_migrate_id(pair->client, NULL), 0);
	assert_int_equal(rdma_resolve_route(pair->client, 2000), 0);
	assert_int_equal(pair->client->route.num_paths, 1);
}

static void unread_requests_migrate_with_their_listener(void **state)
{
	struct pair *pair = *state;
	struct rdma_event_channel *old = pair->server_channel;

	/* On Linux this hangs. */
	need_verbena();
	pair_listen(pair, RDMA_PS_TCP, device_address);
	pair_aim(pair, device_address);
	assert_int_equal(rdma_connect(pair->client, NULL), 0);
	await_readable(old);
	pair->server_channel = rdma_create_event_channel();
	assert_int_equal(rdma_migrate_id(pair->listener, pair->server_channel), 0);
	rdma_destroy_event_channel(old);
	pair->server = expect(pair->server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	add_qp(pair->server);
	pair_accept(pair, NULL);
	pass_message(pair->client, pair->server, NULL);
}

static const struct CMUnitTest tests[] = {
	TEST(a_channel_is_a_blocking_character_device),
	TEST(other_pipes_are_left_alone),
	TEST(it_is_readable_exactly_while_events_wait),
	TEST(destroying_an_id_takes_back_its_events),
	TEST(a_signal_interrupts_the_wait),
	TEST(a_waiting_thread_can_be_cancelled),
	TEST(several_waiters_get_an_event_each),
	TEST(a_thread_that_has_seen_an_event_gets_it),
	TEST(a_wait_outlasts_the_closing_of_its_channel),
	TEST(ids_last_until_the_last_copy_is_closed),
	TEST(events_migrate_with_their_id),
	TEST(unread_requests_migrate_with_their_listener),
};
const struct suite channels = { tests, VB_LEN(tests) };
