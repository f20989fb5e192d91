/*
 * Two devices in one process: test_devices ADDRESS0 ADDRESS1 [PATTERN]. It runs `verbena fault`.
 */
#include "../rdmacm/support.h"

#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_MS 30000

const char *device_address;
static const char *addresses_of[2];
static const char *const names[] = { "verbena0", "verbena1" };

static struct ibv_context *open_device(int index)
{
	int count;
	struct ibv_device **list = ibv_get_device_list(&count);
	struct ibv_context *context;

	assert_int_equal(count, 2);
	context = ibv_open_device(list[index]);
	assert_non_null(context);
	assert_string_equal(context->device->name, names[index]);
	ibv_free_device_list(list);
	return context;
}

static struct ibv_port_attr port_attr(struct ibv_context *context)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	return port;
}

static bool is_iwarp(struct ibv_context *context)
{
	return context->device->transport_type == IBV_TRANSPORT_IWARP;
}

static unsigned long long sends_of(int device)
{
	char path[128], text[32] = "";
	int fd;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/1/hw_counters/rdma_sends",
		 names[device]);
	fd = open(path, O_RDONLY);
	assert_true(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	return strtoull(text, NULL, 10);
}

static void inject(const char *fault, int device)
{
	char command[128];

	snprintf(command, sizeof(command), "verbena fault %s --nic %s >/dev/null", fault,
		 names[device]);
	assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

static void expect_async(struct ibv_context *context, enum ibv_event_type type)
{
	struct pollfd ready = { .fd = context->async_fd, .events = POLLIN };
	struct ibv_async_event event;

	assert_int_equal(poll(&ready, 1, PATIENCE_MS), 1);
	assert_int_equal(ibv_get_async_event(context, &event), 0);
	assert_int_equal(event.event_type, type);
	ibv_ack_async_event(&event);
}

static void expect_no_async(struct ibv_context *context)
{
	assert_int_equal(poll(&(struct pollfd){ .fd = context->async_fd, .events = POLLIN }, 1, 0),
			 0);
}

/* `pair->listener` is there. A negative `from` leaves the choice to the device. */
static void connect_devices(struct pair *pair, int from, int to)
{
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	if (from >= 0)
		assert_int_equal(rdma_bind_addr(pair->client, name_of(addresses_of[from], 0).any),
				 0);
	resolve(pair->client, addresses_of[to], port_of(pair->listener));
	add_qp(pair->client);
	pair_request(pair, NULL);
	pair_accept(pair, NULL);
	assert_string_equal(pair->client->verbs->device->name, names[from < 0 ? to : from]);
	assert_string_equal(pair->server->verbs->device->name, names[to]);
}

static void hang_up(struct pair *pair)
{
	drop(&pair->client);
	drop(&pair->server);
}

static void each_has_its_own_identity(void **state VB_UNUSED)
{
	struct ibv_context *contexts[] = { open_device(0), open_device(1) };
	struct ibv_device_attr attrs[2];
	union ibv_gid gids[2];

	for (int i = 0; i < 2; i++) {
		assert_int_equal(ibv_query_device(contexts[i], &attrs[i]), 0);
		assert_int_equal(ibv_query_gid(contexts[i], 1, 0, &gids[i]), 0);
		assert_int_equal(attrs[i].node_guid, ibv_get_device_guid(contexts[i]->device));
		assert_int_equal(attrs[i].phys_port_cnt, 1);
	}
	assert_int_not_equal(attrs[0].node_guid, attrs[1].node_guid);
	assert_memory_not_equal(&gids[0], &gids[1], sizeof(*gids));
	if (port_attr(contexts[0]).link_layer == IBV_LINK_LAYER_INFINIBAND)
		assert_int_not_equal(port_attr(contexts[0]).lid, port_attr(contexts[1]).lid);
	ibv_close_device(contexts[0]);
	ibv_close_device(contexts[1]);
}

static void one_outlives_the_other(void **state VB_UNUSED)
{
	struct ibv_context *contexts[] = { open_device(0), open_device(1) };

	for (int round = 0; round < 4; round++) {
		struct ibv_pd *pd;

		assert_int_equal(ibv_close_device(contexts[round % 2]), 0);
		pd = ibv_alloc_pd(contexts[!(round % 2)]);
		assert_non_null(pd);
		assert_int_equal(ibv_dealloc_pd(pd), 0);
		contexts[round % 2] = open_device(round % 2);
	}
	ibv_close_device(contexts[0]);
	ibv_close_device(contexts[1]);
}

static void an_imported_context_finds_its_device(void **state VB_UNUSED)
{
	struct ibv_context *own = open_device(1), *imported = ibv_import_device(dup(own->cmd_fd));

	assert_non_null(imported);
	assert_string_equal(imported->device->name, names[1]);
	ibv_close_device(imported);
	ibv_close_device(own);
}

static void objects_of_two_devices_do_not_mix(void **state VB_UNUSED)
{
	struct ibv_context *first = open_device(0), *second = open_device(1);
	struct ibv_cq *cq = ibv_create_cq(second, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };

	assert_null(ibv_create_qp(ibv_alloc_pd(first), &attr));
	assert_int_equal(errno, EINVAL);
	ibv_close_device(first);
	ibv_close_device(second);
}

static void a_wildcard_listener_serves_both(void **state)
{
	struct pair *pair = *state;

	pair_listen(pair, RDMA_PS_TCP, "0.0.0.0");
	for (int device = 0; device < 2; device++) {
		unsigned long long own = sends_of(device), other = sends_of(!device);

		connect_devices(pair, -1, device);
		pass_message(pair->client, pair->server, NULL);
		assert_int_equal(sends_of(device), own + 1);
		assert_int_equal(sends_of(!device), other);
		hang_up(pair);
	}
}

static void the_source_address_chooses_the_device(void **state)
{
	struct pair *pair = *state;

	pair_listen(pair, RDMA_PS_TCP, "0.0.0.0");
	for (int from = 0; from < 2; from++) {
		connect_devices(pair, from, !from);
		assert_address(rdma_get_peer_addr(pair->server), addresses_of[from]);
		pass_message(pair->client, pair->server, NULL);
		pass_message(pair->server, pair->client, NULL);
		hang_up(pair);
	}
}

static void a_bound_listener_serves_its_own_device(void **state)
{
	struct pair *pair = *state;

	pair_listen(pair, RDMA_PS_TCP, addresses_of[1]);
	assert_string_equal(pair->listener->verbs->device->name, names[1]);
	pair_aim(pair, addresses_of[0]);
	assert_int_equal(rdma_connect(pair->client, NULL), 0);
	expect(pair->client_channel, RDMA_CM_EVENT_REJECTED);
}

/* On every kind of device, and between two. */
static void default_terms_fit_the_device(void **state)
{
	struct pair *pair = *state;
	struct event event;

	pair_listen(pair, RDMA_PS_TCP, "0.0.0.0");
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(rdma_bind_addr(pair->client, name_of(addresses_of[0], 0).any), 0);
	resolve(pair->client, addresses_of[1], port_of(pair->listener));
	add_qp(pair->client);
	event = pair_request(pair, NULL);
	assert_int_equal(event.conn.responder_resources, 16);
	assert_int_equal(event.conn.initiator_depth, 16);
	event.conn.private_data = event.data;
	pair_accept(pair, &event.conn);
	pass_message(pair->client, pair->server, NULL);
}

static void datagrams_cross_between_devices(void **state)
{
	struct pair *pair = *state;
	struct event event;

	pair->client = new_id(pair->client_channel, RDMA_PS_UDP);
	assert_int_equal(rdma_bind_addr(pair->client, name_of(addresses_of[0], 0).any), 0);
	if (is_iwarp(pair->client->verbs))
		return;
	pair_listen(pair, RDMA_PS_UDP, addresses_of[1]);
	resolve(pair->client, addresses_of[1], port_of(pair->listener));
	add_qp(pair->client);
	pair_request(pair, NULL);
	event = pair_accept(pair, NULL);
	pass_message(pair->client, pair->server, &event.ud);
}

static void a_port_goes_down_alone(void **state)
{
	struct ibv_context *contexts[] = { open_device(0), open_device(1) };
	struct pair *pair = *state;

	inject("port down", 1);
	expect_async(contexts[1], IBV_EVENT_PORT_ERR);
	assert_int_equal(port_attr(contexts[1]).state, IBV_PORT_DOWN);
	assert_int_equal(port_attr(contexts[0]).state, IBV_PORT_ACTIVE);
	pair_listen(pair, RDMA_PS_TCP, "0.0.0.0");
	connect_devices(pair, -1, 0);
	pass_message(pair->client, pair->server, NULL);

	inject("port up", 1);
	expect_async(contexts[1], IBV_EVENT_PORT_ACTIVE);
	expect_no_async(contexts[0]);
	ibv_close_device(contexts[0]);
	ibv_close_device(contexts[1]);
}

static void nothing_reaches_a_port_that_is_down(void **state)
{
	struct ibv_context *watched = open_device(1);
	struct pair *pair = *state;
	struct ibv_wc wc;

	/* TCP does not meet the faults of a port. */
	if (is_iwarp(watched)) {
		ibv_close_device(watched);
		return;
	}
	pair_listen(pair, RDMA_PS_TCP, "0.0.0.0");
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(set_byte(pair->client, RDMA_OPTION_ID_ACK_TIMEOUT, 10), 0);
	assert_int_equal(rdma_bind_addr(pair->client, name_of(addresses_of[0], 0).any), 0);
	resolve(pair->client, addresses_of[1], port_of(pair->listener));
	add_qp(pair->client);
	pair_request(pair, NULL);
	pair_accept(pair, NULL);
	inject("port down", 1);
	expect_async(watched, IBV_EVENT_PORT_ERR);
	/* The other device hears of it in the same moment, but perhaps second. */
	poll(NULL, 0, 100);
	assert_int_equal(rdma_post_writev(pair->client, NULL, NULL, 0, IBV_SEND_SIGNALED, 0, 0), 0);
	assert_int_equal(rdma_get_send_comp(pair->client, &wc), 1);
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
	inject("port up", 1);
	expect_async(watched, IBV_EVENT_PORT_ACTIVE);
	ibv_close_device(watched);
}

static void a_forked_child_gets_both(void **state VB_UNUSED)
{
	struct ibv_context *contexts[] = { open_device(0), open_device(1) };
	int status;

	if (fork() == 0)
		_exit(!ibv_alloc_pd(contexts[1]) || !ibv_alloc_pd(contexts[0]));
	assert_true(wait(&status) > 0);
	assert_int_equal(status, 0);
	ibv_close_device(contexts[0]);
	ibv_close_device(contexts[1]);
}

/* librdmacm never opens a device again, so this comes last. */
static void a_fatal_fault_removes_one_device(void **state)
{
	struct pair *pair = *state;
	struct rdma_cm_id *late;

	pair_listen(pair, RDMA_PS_TCP, "0.0.0.0");
	connect_devices(pair, -1, 1);
	inject("fatal all", 1);
	assert_ptr_equal(expect(pair->client_channel, RDMA_CM_EVENT_DEVICE_REMOVAL).id,
			 pair->client);
	assert_ptr_equal(expect(pair->server_channel, RDMA_CM_EVENT_DEVICE_REMOVAL).id,
			 pair->server);
	assert_fails(rdma_notify(pair->client, IBV_EVENT_COMM_EST), ENXIO);
	hang_up(pair);
	assert_false(is_readable(pair->server_channel));

	late = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(late, name_of(addresses_of[1], 0).any), ENODEV);
	drop(&late);
	connect_devices(pair, -1, 0);
	pass_message(pair->client, pair->server, NULL);
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_has_its_own_identity),
		cmocka_unit_test(one_outlives_the_other),
		cmocka_unit_test(an_imported_context_finds_its_device),
		cmocka_unit_test(objects_of_two_devices_do_not_mix),
		cmocka_unit_test(a_forked_child_gets_both),
		TEST(a_wildcard_listener_serves_both),
		TEST(the_source_address_chooses_the_device),
		TEST(a_bound_listener_serves_its_own_device),
		TEST(default_terms_fit_the_device),
		TEST(datagrams_cross_between_devices),
		TEST(a_port_goes_down_alone),
		TEST(nothing_reaches_a_port_that_is_down),
		TEST(a_fatal_fault_removes_one_device),
	};

	if (argc < 3)
		return 2;
	device_address = addresses_of[0] = argv[1];
	addresses_of[1] = argv[2];
	if (argc > 3)
		cmocka_set_test_filter(argv[3]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
