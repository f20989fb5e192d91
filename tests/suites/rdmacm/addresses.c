/* Binding, listening, resolving and options. */
#include "support.h"

#include <unistd.h>

/* Of TEST-NET-1, which no host has. */
#define NOBODY "192.0.2.99"

static int bind_to(struct rdma_cm_id *id, const char *address, uint16_t port)
{
	return rdma_bind_addr(id, name_of(address, port).any);
}

static void a_wildcard_has_a_port_but_no_device(void **state)
{
	struct pair *pair = *state;

	pair->server = new_id(pair->server_channel, RDMA_PS_TCP);
	assert_int_equal(bind_to(pair->server, "0.0.0.0", 0), 0);
	assert_in_range(port_of(pair->server), 32768, 60999);
	assert_null(pair->server->verbs);
	assert_fails(bind_to(pair->server, "0.0.0.0", 0), EINVAL);

	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(bind_to(pair->client, device_address, 0), 0);
	assert_non_null(pair->client->verbs);
	assert_int_equal(pair->client->port_num, 1);
}

static void a_port_is_taken_within_its_space(void **state)
{
	struct pair *pair = *state;
	uint16_t port;

	pair_listen(pair, RDMA_PS_TCP, device_address);
	port = port_of(pair->listener);
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_fails(bind_to(pair->client, device_address, port), EADDRINUSE);
	drop(&pair->client);
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_fails(bind_to(pair->client, "0.0.0.0", port), EADDRNOTAVAIL);
	pair->server = new_id(pair->client_channel, RDMA_PS_UDP);
	assert_int_equal(bind_to(pair->server, device_address, port), 0);
	drop(&pair->listener);
	assert_int_equal(bind_to(pair->client, "0.0.0.0", port), 0);
}

static void only_our_addresses_can_be_bound(void **state)
{
	struct pair *pair = *state;

	pair->server = new_id(pair->server_channel, RDMA_PS_TCP);
	assert_fails(bind_to(pair->server, NOBODY, 0), EADDRNOTAVAIL);
	if (geteuid() == 0)
		assert_int_equal(bind_to(pair->server, device_address, 999), 0);
	else
		assert_fails(bind_to(pair->server, device_address, 999), EACCES);
}

static void reuseaddr_shares_a_port_until_one_listens(void **state)
{
	struct pair *pair = *state;

	pair->server = new_id(pair->server_channel, RDMA_PS_TCP);
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(set_flag(pair->server, RDMA_OPTION_ID_REUSEADDR, 1), 0);
	assert_int_equal(set_flag(pair->client, RDMA_OPTION_ID_REUSEADDR, 1), 0);
	assert_int_equal(bind_to(pair->server, device_address, 0), 0);
	assert_int_equal(bind_to(pair->client, device_address, port_of(pair->server)), 0);
	assert_fails(set_flag(pair->client, RDMA_OPTION_ID_REUSEADDR, 0), EINVAL);
	assert_fails(rdma_listen(pair->server, 1), EADDRINUSE);
	drop(&pair->client);
	assert_int_equal(rdma_listen(pair->server, 1), 0);

	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(set_flag(pair->client, RDMA_OPTION_ID_REUSEADDR, 1), 0);
	assert_fails(bind_to(pair->client, device_address, port_of(pair->server)), EADDRINUSE);
}

static void an_ipv6_wildcard_hears_ipv4(void **state)
{
	struct pair *pair = *state;

	pair_listen(pair, RDMA_PS_TCP, "::");
	pair_aim(pair, device_address);
	pair_request(pair, NULL);
	assert_address(rdma_get_local_addr(pair->server), device_address);
}

static void afonly_leaves_ipv4_to_others(void **state)
{
	struct pair *pair = *state;

	pair->listener = new_id(pair->server_channel, RDMA_PS_TCP);
	assert_int_equal(set_flag(pair->listener, RDMA_OPTION_ID_AFONLY, 1), 0);
	assert_int_equal(bind_to(pair->listener, "::", 0), 0);
	assert_int_equal(rdma_listen(pair->listener, 1), 0);
	assert_fails(set_flag(pair->listener, RDMA_OPTION_ID_AFONLY, 0), EINVAL);
	pair_aim(pair, device_address);
	assert_int_equal(rdma_connect(pair->client, NULL), 0);
	expect(pair->client_channel, RDMA_CM_EVENT_REJECTED);
	pair->server = new_id(pair->server_channel, RDMA_PS_TCP);
	assert_int_equal(bind_to(pair->server, "0.0.0.0", port_of(pair->listener)), 0);
}

static void listening_binds_an_idle_id(void **state)
{
	struct pair *pair = *state;

	pair->listener = new_id(pair->server_channel, RDMA_PS_TCP);
	assert_int_equal(rdma_listen(pair->listener, 0), 0);
	assert_address(rdma_get_local_addr(pair->listener), "0.0.0.0");
	assert_int_not_equal(port_of(pair->listener), 0);
	assert_fails(rdma_listen(pair->listener, 0), EINVAL);
}

static void any_local_address_reaches_a_listener(void **state)
{
	static const char *const local[] = { "127.0.0.1", "::1", "0.0.0.0", "::" };
	struct pair *pair = *state;

	need_verbena();
	pair_listen(pair, RDMA_PS_TCP, "::");
	for (size_t i = 0; i < VB_LEN(local); i++) {
		pair_aim(pair, local[i]);
		pair_request(pair, NULL);
		pair_accept(pair, NULL);
		assert_address(rdma_get_peer_addr(pair->server), local[i % 2]);
		pass_message(pair->client, pair->server, NULL);
		drop(&pair->client);
		drop(&pair->server);
	}
}

static void another_host_is_out_of_reach_with_a_reason(void **state)
{
	struct pair *pair = *state;
	char said[256] = "";
	int saved, log[2];
	struct event event;

	need_verbena();
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	saved = dup(STDERR_FILENO);
	assert_int_equal(pipe(log), 0);
	dup2(log[1], STDERR_FILENO);
	rdma_resolve_addr(pair->client, NULL, name_of(NOBODY, 7471).any, 2000);
	dup2(saved, STDERR_FILENO);
	close(saved);
	close(log[1]);
	assert_true(read(log[0], said, sizeof(said) - 1) > 0);
	close(log[0]);
	assert_true(strstr(said, NOBODY) && strstr(said, "--netdev"));
	event = expect(pair->client_channel, RDMA_CM_EVENT_ADDR_ERROR);
	assert_int_equal(event.status, -ENETUNREACH);
	resolve(pair->client, device_address, 7471);
}

static void a_route_is_a_path_record(void **state)
{
	struct pair *pair = *state;
	struct rdma_cm_id *id = pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	struct ibv_port_attr port;

	resolve(id, device_address, 7471);
	assert_int_equal(ibv_query_port(id->verbs, 1, &port), 0);
	assert_int_equal(id->route.num_paths, 1);
	assert_int_equal(id->route.path_rec->mtu, port.active_mtu);
	assert_int_equal(id->route.path_rec->pkey, 0xffff);
	if (is_infiniband(id)) {
		assert_int_not_equal(port.lid, 0);
		assert_int_equal(be16toh(id->route.path_rec->dlid), port.lid);
		assert_int_equal(be16toh(id->route.path_rec->slid), port.lid);
	}
	assert_int_equal(id->route.path_rec->packet_life_time, 16);
	assert_memory_equal(&id->route.path_rec->sgid, &id->route.addr.addr.ibaddr.sgid, 16);
	assert_address(rdma_get_local_addr(id), device_address);
	assert_fails(rdma_resolve_route(id, 2000), EINVAL);
}

static void a_program_may_bring_its_own_path(void **state)
{
	struct pair *pair = *state;
	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .mtu = IBV_MTU_512, .pkey = htobe16(0x8123), .packetlifetime = 13 },
	};
	struct rdma_cm_id *id;
	uint16_t pkey;

	need_verbena();
	pair_listen(pair, RDMA_PS_TCP, device_address);
	id = pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	rdma_resolve_addr(id, NULL, name_of(device_address, port_of(pair->listener)).any, 2000);
	expect(pair->client_channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_fails(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)),
		     EINVAL);
	assert_int_equal(ibv_query_pkey(id->verbs, 1, is_infiniband(id), &pkey), 0);
	data.path.pkey = pkey;
	assert_int_equal(
		rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)), 0);
	expect(pair->client_channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(id);
	pair_request(pair, NULL);
	pair_accept(pair, NULL);
	assert_int_equal(query_qp(pair->server).path_mtu, IBV_MTU_512);
	assert_int_equal(query_qp(pair->server).pkey_index, is_infiniband(id));
	assert_int_equal(query_qp(pair->server).timeout, 14);
	pass_message(id, pair->server, NULL);
}

static void families_do_not_mix(void **state)
{
	struct pair *pair = *state;

	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(bind_to(pair->client, "::", 0), 0);
	assert_fails(rdma_resolve_addr(pair->client, NULL, name_of(device_address, 7471).any, 2000),
		     EINVAL);
}

static void bad_options_are_refused(void **state)
{
	struct pair *pair = *state;
	struct rdma_cm_id *id;

	assert_fails(rdma_create_id(pair->client_channel, &id, NULL, 0x123), EINVAL);
	id = pair->client = new_id(pair->client_channel, RDMA_PS_UDP);
	assert_fails(set_flag(id, RDMA_OPTION_ID_TOS, 8), EINVAL);
	assert_fails(set_byte(id, RDMA_OPTION_ID_REUSEADDR, 1), EINVAL);
	assert_fails(set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 14), EINVAL);
	assert_fails(set_flag(id, 99, 1), ENOSYS);
	assert_fails(rdma_set_option(id, 99, 0, &(int){ 0 }, sizeof(int)), ENOSYS);
}

static const struct CMUnitTest tests[] = {
	TEST(a_wildcard_has_a_port_but_no_device),
	TEST(a_port_is_taken_within_its_space),
	TEST(only_our_addresses_can_be_bound),
	TEST(reuseaddr_shares_a_port_until_one_listens),
	TEST(an_ipv6_wildcard_hears_ipv4),
	TEST(afonly_leaves_ipv4_to_others),
	TEST(listening_binds_an_idle_id),
	TEST(any_local_address_reaches_a_listener),
	TEST(another_host_is_out_of_reach_with_a_reason),
	TEST(a_route_is_a_path_record),
	TEST(a_program_may_bring_its_own_path),
	TEST(families_do_not_mix),
	TEST(bad_options_are_refused),
};
const struct suite addresses = { tests, VB_LEN(tests) };
