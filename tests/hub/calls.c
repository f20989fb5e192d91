/* The calls of the hub's own service, against a real hub. */
#include "fixture.h"

#include "hub/protocol/rundir.h"
#include "util/memfd.h"
#include "util/random.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static bool same_file(int a, int b)
{
	struct stat left, right;

	return fstat(a, &left) == 0 && fstat(b, &right) == 0 && left.st_ino == right.st_ino;
}

static bool was_rung(const struct member *member)
{
	eventfd_t rings;

	return eventfd_read(member->doorbell_fd, &rings) == 0;
}

static void slots_go_round_and_ids_do_not_repeat(void **state VB_UNUSED)
{
	struct member first = join();
	vb_process_id previous = first.id;

	assert_int_equal(vb_process_slot(first.id), 1);
	for (uint32_t i = 0; i < 300; i++) {
		struct member next = join();

		assert_int_equal(vb_process_slot(next.id), 2 + i % 253);
		assert_true(next.id >> 8 > previous >> 8);
		assert_true(vb_host_alive(first.host, next.id));
		previous = next.id;
		leave(&next);
	}
	leave(&first);
}

static void the_255th_process_is_told_the_limit(void **state VB_UNUSED)
{
	static struct member members[255];

	for (int i = 0; i < 254; i++)
		members[i] = join();
	capture_stderr();
	assert_int_equal(try_join(&members[254]), -ENOMEM);
	assert_non_null(strstr(captured_stderr(), "254 processes"));
	for (int i = 0; i < 254; i++)
		leave(&members[i]);
}

static void a_peer_gets_the_segment_and_doorbell(void **state VB_UNUSED)
{
	struct member a = join(), b = join();
	struct vb_peer_info peer;

	assert_int_equal(vb_hub_client_find_peer(a.client, vb_process_slot(b.id), &peer), 0);
	assert_int_equal(peer.id, b.id);
	assert_true(same_file(peer.queue_mem_fd, b.queue_mem_fd));
	vb_eventfd_signal(peer.doorbell_fd);
	assert_true(was_rung(&b));
	assert_false(was_rung(&a));
	vb_close_all((int[]){ peer.queue_mem_fd, peer.doorbell_fd }, 2);

	assert_int_equal(vb_hub_client_find_peer(a.client, 0, &peer), -ESRCH);
	assert_int_equal(vb_hub_client_find_peer(a.client, 200, &peer), -ESRCH);
	assert_int_equal(vb_hub_client_find_peer(a.client, 1 << 20, &peer), -ESRCH);
	assert_int_equal(vb_hub_client_join(a.client, a.queue_mem_fd, a.doorbell_fd, &peer.id),
			 -EINVAL);
	leave(&a);
	leave(&b);
}

static void descriptors_are_fetched_by_owner_and_name(void **state VB_UNUSED)
{
	struct member a = join(), b = join();
	int fd;

	assert_int_equal(vb_hub_client_publish(a.client, 7, b.queue_mem_fd), 0);
	assert_int_equal(vb_hub_client_publish(a.client, 7, a.queue_mem_fd), 0);
	fd = vb_hub_client_fetch(b.client, a.id, 7);
	assert_true(same_file(fd, a.queue_mem_fd));
	close(fd);
	assert_int_equal(vb_hub_client_fetch(b.client, b.id, 7), -ENOENT);
	assert_int_equal(vb_hub_client_fetch(b.client, a.id + VB_SLOTS, 7), -ENOENT);
	assert_int_equal(vb_hub_client_withdraw(b.client, 7), -ENOENT);
	assert_int_equal(vb_hub_client_withdraw(a.client, 7), 0);
	assert_int_equal(vb_hub_client_fetch(b.client, a.id, 7), -ENOENT);
	leave(&a);
	leave(&b);
}

static void attachments_count_once_and_are_bounded(void **state VB_UNUSED)
{
	struct member a = join();
	uint32_t qpn = vb_process_slot(a.id) << 16;
	struct vb_addr group;

	assert_true(vb_addr_parse(&group, "239.1.2.3"));
	assert_int_equal(vb_hub_client_attach(a.client, qpn, &group), 0);
	assert_int_equal(vb_hub_client_attach(a.client, qpn, &group), 0);
	assert_int_equal(a.host->attachments_used, 1);
	assert_int_equal(vb_hub_client_attach(a.client, qpn + VB_QPS_PER_SLOT, &group), -EINVAL);
	assert_int_equal(vb_hub_client_detach(a.client, qpn, &group), 0);
	assert_int_equal(vb_hub_client_detach(a.client, qpn, &group), -EINVAL);
	assert_int_equal(a.host->attachments_used, 0);
	for (uint32_t i = 0; i < VB_MAX_ATTACHMENTS; i++)
		assert_int_equal(vb_hub_client_attach(a.client, qpn + i, &group), 0);
	assert_int_equal(vb_hub_client_attach(a.client, qpn + VB_MAX_ATTACHMENTS, &group), -ENOMEM);
	leave(&a);
}

static void a_departure_is_announced_and_cleared_up(void **state VB_UNUSED)
{
	struct member stays = join(), goes;
	pid_t hub = hub_pid(stays.client);
	int descriptors = count_descriptors(hub);
	uint64_t totals[VB_COUNTER_COUNT];
	struct vb_addr group = { { 0xff, 0x0e } };

	goes = join();
	vb_count(stays.queue_mem, VB_COUNTER_SENT_PKTS, 5);
	vb_count(goes.queue_mem, VB_COUNTER_SENT_PKTS, 37);
	assert_int_equal(vb_hub_client_publish(goes.client, 1, goes.queue_mem_fd), 0);
	assert_int_equal(vb_hub_client_attach(goes.client, vb_process_slot(goes.id) << 16, &group),
			 0);
	leave(&goes);

	assert_soon(was_rung(&stays));
	assert_int_equal(stays.host->departures, 1);
	assert_false(vb_host_alive(stays.host, goes.id));
	assert_int_equal(stays.host->attachments_used, 0);
	assert_int_equal(vb_hub_client_counters(stays.client, totals), 0);
	assert_int_equal(totals[VB_COUNTER_SENT_PKTS], 42);
	assert_int_equal(count_descriptors(hub), descriptors);
	leave(&stays);
}

static void a_segment_whose_tables_lie_outside_it_is_not_read(void **state VB_UNUSED)
{
	struct member a = join();
	uint64_t totals[VB_COUNTER_COUNT];

	a.queue_mem->qps = UINT32_MAX;
	a.queue_mem->qps_used = 1;
	assert_int_equal(vb_hub_client_counters(a.client, totals), 0);
	assert_int_equal(totals[VB_COUNTER_REQUEST_BYTES], 0);
	leave(&a);
}

static void the_default_port_is_up_with_its_address_four_times(void **state VB_UNUSED)
{
	struct vb_hub_client *client = open_link();
	struct vb_port port;

	vb_hub_client_port(client, &port);
	assert_true(port.up);
	assert_int_equal(port.active_mtu, IBV_MTU_4096);
	assert_string_equal(port.netdev, "lo");
	assert_int_equal(port.lid, 0);
	for (int i = 0; i < 4; i++)
		assert_string_equal(vb_addr_format(&port.gids[i]).text, "127.0.0.1");
	vb_hub_client_close(client);
}

static void another_loopback_address_is_another_host(void **state VB_UNUSED)
{
	struct vb_hub_client *first = open_link(), *second;
	struct vb_port one, other;

	assert_true(vb_addr_parse(&config.address, "127.0.0.2"));
	second = open_link();
	vb_hub_client_port(first, &one);
	vb_hub_client_port(second, &other);
	assert_int_not_equal(hub_pid(first), hub_pid(second));
	assert_int_not_equal(one.guid, other.guid);
	assert_false(vb_port_has_gid(&other, &one.gids[0]));
	assert_false(vb_port_has_gid(&one, &other.gids[0]));
	vb_hub_client_close(first);
	vb_hub_client_close(second);
}

static void an_infiniband_port_has_a_lid_and_partitions(void **state VB_UNUSED)
{
	struct vb_hub_client *client;
	struct vb_port port;

	config.kind = VB_KIND_IB;
	client = open_link();
	vb_hub_client_port(client, &port);
	assert_int_not_equal(port.lid, 0);
	assert_true(vb_addr_is_link_local(&port.gids[0]));
	assert_memory_equal(port.gids[0].bytes + 8, &port.guid, 8);
	assert_true(port.pkey_count > 1);
	assert_int_equal(port.pkeys[0], VB_DEFAULT_PKEY);
	vb_hub_client_close(client);
}

static void malformed_calls_are_refused_and_leak_nothing(void **state VB_UNUSED)
{
	static char request[VB_CALL_MAX_BYTES], reply[VB_CALL_MAX_BYTES];
	struct vb_hub_client *client = open_link();
	pid_t hub = hub_pid(client);
	int descriptors = count_descriptors(hub), fds[] = { 0, 1, 2 };
	struct vb_random random = { 1 };

	for (int i = 0; i < 1000; i++) {
		struct vb_call call = { .type = vb_random_below(&random, VB_HOST_DETACH + 1),
					.request = request,
					.request_size = 21 + vb_random_below(&random, 60000),
					.fds = fds,
					.fd_count = i % 2 ? 3 : 0,
					.reply = reply,
					.reply_size = sizeof(reply) };

		assert_true(vb_hub_client_call(client, &call) < 0);
	}
	assert_int_equal(vb_hub_client_call(client, &(struct vb_call){ .type = 0xff00 }),
			 -EOPNOTSUPP);
	assert_int_equal(vb_hub_client_call(client, &(struct vb_call){ .type = VB_HOST_COUNTERS }),
			 -EMSGSIZE);
	assert_int_equal(hub_pid(client), hub);
	assert_int_equal(count_descriptors(hub), descriptors);
	vb_hub_client_close(client);
}

static void another_version_is_told_so(void **state VB_UNUSED)
{
	struct vb_hub_client *client = open_link();
	struct sockaddr_un address =
		vb_hub_address(config.dir, -1, vb_hub_file(&config, VB_SOCKET_SUFFIX).name);
	struct vb_hello hello = { .version = VB_PROTOCOL_VERSION + 1, .layout = VB_LAYOUT };
	const size_t sizes[] = { sizeof(hello), sizeof(hello.version) };

	for (size_t i = 0; i < VB_LEN(sizes); i++) {
		struct vb_message message = { .body = &hello, .size = sizes[i] };
		int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

		assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
		assert_int_equal(vb_message_send(fd, &message), 0);
		assert_true(vb_await_input(fd));
		assert_int_equal(vb_message_receive(fd, &message), 0);
		assert_int_equal(message.header.result, -EPROTO);
		assert_int_equal(message.fd_count, 0);
		assert_non_null(strstr(message.header.explanation, "another version"));
		close(fd);
	}
	vb_hub_client_close(client);
}

static void a_hub_out_of_descriptors_says_so_and_recovers(void **state VB_UNUSED)
{
	struct member a = join();
	pid_t hub = hub_pid(a.client);
	rlim_t most = (rlim_t)count_descriptors(hub) + 8;
	struct vb_hub_client *clients[16];
	size_t count = 0;
	uint64_t name = 0;
	int err;

	assert_int_equal(prlimit(hub, RLIMIT_NOFILE, &(struct rlimit){ most, most }, NULL), 0);
	capture_stderr();
	while ((err = vb_hub_client_publish(a.client, name, a.queue_mem_fd)) == 0)
		name++;
	assert_non_null(strstr(captured_stderr(), "ulimit -n"));
	assert_int_equal(err, -EMFILE);

	/* It has kept a few back, which new clients may take. */
	capture_stderr();
	while (count < VB_LEN(clients) && (err = vb_hub_client_open(&clients[count], &config)) == 0)
		count++;
	assert_non_null(strstr(captured_stderr(), "ulimit -n"));
	assert_int_equal(err, -ENFILE);

	while (count--)
		vb_hub_client_close(clients[count]);

	while (name--)
		assert_int_equal(vb_hub_client_withdraw(a.client, name), 0);
	vb_hub_client_close(open_link());
	leave(&a);
}

static void *ask_for_own_slot(void *argument)
{
	struct member *member = argument;

	for (int i = 0; i < 300; i++) {
		struct vb_peer_info peer;

		if (vb_hub_client_find_peer(member->client, vb_process_slot(member->id), &peer) ||
		    peer.id != member->id)
			return member;
		vb_close_all((int[]){ peer.queue_mem_fd, peer.doorbell_fd }, 2);
	}
	return NULL;
}

static void threads_that_share_a_link_get_their_own_replies(void **state VB_UNUSED)
{
	struct member members[4], shared[4];
	pthread_t threads[4];
	void *failed;

	for (int i = 0; i < 4; i++) {
		shared[i] = members[i] = join();
		shared[i].client = members[0].client;
		assert_int_equal(pthread_create(&threads[i], NULL, ask_for_own_slot, &shared[i]),
				 0);
	}
	for (int i = 0; i < 4; i++) {
		pthread_join(threads[i], &failed);
		assert_null(failed);
	}
	for (int i = 0; i < 4; i++)
		leave(&members[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		hub_test(slots_go_round_and_ids_do_not_repeat),
		hub_test(the_255th_process_is_told_the_limit),
		hub_test(a_peer_gets_the_segment_and_doorbell),
		hub_test(descriptors_are_fetched_by_owner_and_name),
		hub_test(attachments_count_once_and_are_bounded),
		hub_test(a_departure_is_announced_and_cleared_up),
		hub_test(a_segment_whose_tables_lie_outside_it_is_not_read),
		hub_test(the_default_port_is_up_with_its_address_four_times),
		hub_test(another_loopback_address_is_another_host),
		hub_test(an_infiniband_port_has_a_lid_and_partitions),
		hub_test(malformed_calls_are_refused_and_leak_nothing),
		hub_test(another_version_is_told_so),
		hub_test(a_hub_out_of_descriptors_says_so_and_recovers),
		hub_test(threads_that_share_a_link_get_their_own_replies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
