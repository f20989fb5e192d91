/* Making, refusing and ending connections. */
#include "support.h"

#define REQUEST_BYTES 56
#define REPLY_BYTES 196
#define REJECT_BYTES 148

static const uint8_t *pattern(void)
{
	static uint8_t bytes[256];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)(255 - i);
	return bytes;
}

static struct rdma_conn_param with_data(uint8_t length)
{
	return (struct rdma_conn_param){ .private_data = pattern(), .private_data_len = length };
}

static void prepare(struct pair *pair)
{
	pair_listen(pair, RDMA_PS_TCP, device_address);
	pair_aim(pair, device_address);
}

static void each_side_learns_the_other_s_terms(void **state)
{
	struct rdma_conn_param ask = { .responder_resources = 3,
				       .initiator_depth = 5,
				       .retry_count = 6,
				       .rnr_retry_count = 4 };
	struct rdma_conn_param grant = { .responder_resources = 4,
					 .initiator_depth = 2,
					 .rnr_retry_count = 1 };
	struct pair *pair = *state;
	struct event event;

	prepare(pair);
	event = pair_request(pair, &ask);
	assert_ptr_equal(event.listen_id, pair->listener);
	assert_int_equal(event.conn.responder_resources, 5);
	assert_int_equal(event.conn.initiator_depth, 3);
	assert_int_equal(event.conn.retry_count, 6);
	assert_int_equal(event.conn.rnr_retry_count, 4);
	assert_int_equal(event.conn.qp_num, pair->client->qp->qp_num);
	assert_int_equal(rdma_get_dst_port(pair->server), rdma_get_src_port(pair->client));
	assert_int_equal(port_of(pair->server), port_of(pair->listener));
	event = pair_accept(pair, &grant);
	assert_int_equal(event.conn.responder_resources, 2);
	assert_int_equal(event.conn.initiator_depth, 4);
	assert_int_equal(event.conn.qp_num, pair->server->qp->qp_num);

	assert_int_equal(query_qp(pair->client).max_rd_atomic, 4);
	assert_int_equal(query_qp(pair->client).max_dest_rd_atomic, 2);
	assert_int_equal(query_qp(pair->client).rnr_retry, 1);
	assert_int_equal(query_qp(pair->server).rnr_retry, 4);
	assert_int_equal(query_qp(pair->server).retry_cnt, 6);
}

static void both_qps_are_ready_with_linux_s_defaults(void **state)
{
	struct pair *pair = *state;
	struct ibv_qp_attr client, server;

	pair_connect(pair);
	client = query_qp(pair->client);
	server = query_qp(pair->server);
	assert_true(client.qp_state == IBV_QPS_RTS && server.qp_state == IBV_QPS_RTS);
	assert_true(client.timeout == 17 && server.timeout == 17);
	assert_int_equal(client.min_rnr_timer, 0);
	assert_int_equal(client.sq_psn, server.rq_psn);
	assert_int_equal(client.rq_psn, server.sq_psn);
	assert_int_equal(client.ah_attr.is_global, !is_infiniband(pair->client));
	assert_true(server.qp_access_flags & IBV_ACCESS_REMOTE_READ);
	pass_message(pair->client, pair->server, NULL);
	pass_message(pair->server, pair->client, NULL);
}

static void the_client_s_options_reach_both_qps(void **state)
{
	struct pair *pair = *state;

	pair_listen(pair, RDMA_PS_TCP, device_address);
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(set_byte(pair->client, RDMA_OPTION_ID_ACK_TIMEOUT, 20), 0);
	assert_int_equal(set_byte(pair->client, RDMA_OPTION_ID_TOS, 0x68), 0);
	resolve(pair->client, device_address, port_of(pair->listener));
	add_qp(pair->client);
	pair_request(pair, NULL);
	pair_accept(pair, NULL);
	assert_int_equal(query_qp(pair->client).timeout, 20);
	assert_int_equal(query_qp(pair->server).timeout, 20);
	assert_int_equal(query_qp(pair->server).ah_attr.grh.traffic_class,
			 is_infiniband(pair->server) ? 0 : 0x68);
}

static void a_late_ack_timeout_reaches_the_server_too(void **state)
{
	struct pair *pair = *state;

	need_verbena();
	prepare(pair);
	assert_int_equal(set_byte(pair->client, RDMA_OPTION_ID_ACK_TIMEOUT, 12), 0);
	pair_request(pair, NULL);
	pair_accept(pair, NULL);
	assert_int_equal(query_qp(pair->server).timeout, 12);
}

static void a_server_may_choose_its_own_ack_timeout(void **state)
{
	struct pair *pair = *state;

	prepare(pair);
	pair_request(pair, NULL);
	assert_int_equal(set_byte(pair->server, RDMA_OPTION_ID_ACK_TIMEOUT, 15), 0);
	pair_accept(pair, NULL);
	assert_int_equal(query_qp(pair->server).timeout, 15);
	assert_int_equal(query_qp(pair->client).timeout, 17);
}

static void private_data_is_padded_to_its_field(void **state)
{
	struct rdma_conn_param ask = with_data(REQUEST_BYTES), grant = with_data(3);
	struct pair *pair = *state;
	struct event event;

	prepare(pair);
	event = pair_request(pair, &ask);
	assert_int_equal(event.conn.private_data_len, REQUEST_BYTES);
	assert_memory_equal(event.data, pattern(), REQUEST_BYTES);
	event = pair_accept(pair, &grant);
	assert_int_equal(event.conn.private_data_len, REPLY_BYTES);
	assert_memory_equal(event.data, "\xff\xfe\xfd\0\0", 5);
}

static void too_long_a_request_fails(void **state)
{
	struct rdma_conn_param ask = with_data(REQUEST_BYTES + 1), grant = with_data(REPLY_BYTES);
	struct pair *pair = *state;

	prepare(pair);
	assert_fails(rdma_connect(pair->client, &ask), EINVAL);
	pair_request(pair, NULL);
	assert_memory_equal(pair_accept(pair, &grant).data, pattern(), REPLY_BYTES);
}

static void too_long_a_reply_rejects(void **state)
{
	struct rdma_conn_param grant = with_data(REPLY_BYTES + 1);
	struct pair *pair = *state;

	prepare(pair);
	pair_request(pair, NULL);
	assert_fails(rdma_accept(pair->server, &grant), EINVAL);
	assert_int_equal(expect(pair->client_channel, RDMA_CM_EVENT_REJECTED).status,
			 CONSUMER_REJECT);
}

static void a_rejection_carries_data(void **state)
{
	struct pair *pair = *state;
	struct event event;

	prepare(pair);
	pair_request(pair, NULL);
	assert_fails(rdma_reject(pair->server, pattern(), REJECT_BYTES + 1), EINVAL);
	assert_int_equal(rdma_reject(pair->server, pattern(), REJECT_BYTES), 0);
	event = expect(pair->client_channel, RDMA_CM_EVENT_REJECTED);
	assert_int_equal(event.status, CONSUMER_REJECT);
	assert_int_equal(event.conn.private_data_len, REJECT_BYTES);
	assert_memory_equal(event.data, pattern(), REJECT_BYTES);
	assert_int_equal(query_qp(pair->client).qp_state, IBV_QPS_ERR);
	assert_fails(rdma_accept(pair->server, NULL), EINVAL);
}

static void a_port_without_a_listener_rejects(void **state)
{
	struct pair *pair = *state;

	prepare(pair);
	drop(&pair->listener);
	assert_int_equal(rdma_connect(pair->client, NULL), 0);
	assert_int_equal(expect(pair->client_channel, RDMA_CM_EVENT_REJECTED).status,
			 NO_SUCH_SERVICE);
}

/* The listener's backlog is 2. */
static void a_full_backlog_makes_a_client_try_again(void **state)
{
	struct pair *pair = *state;
	struct rdma_cm_id *clients[3];

	pair_listen(pair, RDMA_PS_TCP, device_address);
	for (size_t i = 0; i < VB_LEN(clients); i++) {
		pair_aim(pair, device_address);
		assert_int_equal(rdma_connect(pair->client, NULL), 0);
		clients[i] = pair->client;
	}
	pair->client = NULL;
	await_readable(pair->server_channel);
	drop(&pair->listener);
	assert_false(is_readable(pair->server_channel));
	/* The two unread requests went with the listener; the third finds it gone. */
	for (size_t i = 0; i < VB_LEN(clients); i++) {
		struct event event = expect(pair->client_channel, RDMA_CM_EVENT_REJECTED);

		if (event.id == clients[2])
			assert_int_equal(event.status, NO_SUCH_SERVICE);
	}
	for (size_t i = 0; i < VB_LEN(clients); i++)
		drop(&clients[i]);
}

static void a_client_that_gives_up_rejects_the_reply(void **state)
{
	struct pair *pair = *state;

	prepare(pair);
	pair_request(pair, NULL);
	assert_int_equal(rdma_accept(pair->server, NULL), 0);
	await_readable(pair->client_channel);
	drop(&pair->client);
	assert_int_equal(expect(pair->server_channel, RDMA_CM_EVENT_REJECTED).status,
			 CONSUMER_REJECT);
}

static void disconnecting_takes_both_sides(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	assert_int_equal(rdma_disconnect(pair->client), 0);
	assert_int_equal(expect(pair->server_channel, RDMA_CM_EVENT_DISCONNECTED).status, 0);
	assert_int_equal(query_qp(pair->server).qp_state, IBV_QPS_RTS);
	assert_false(is_readable(pair->client_channel));
	assert_int_equal(rdma_disconnect(pair->server), 0);
	assert_int_equal(expect(pair->client_channel, RDMA_CM_EVENT_DISCONNECTED).status, 0);
	assert_int_equal(rdma_disconnect(pair->client), 0);
	expect(pair->client_channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	expect(pair->server_channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

static void a_connection_outlives_its_listener_but_not_its_id(void **state)
{
	struct pair *pair = *state;

	pair_connect(pair);
	drop(&pair->listener);
	pass_message(pair->client, pair->server, NULL);
	drop(&pair->server);
	expect(pair->client_channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void calls_out_of_turn_fail(void **state)
{
	struct pair *pair = *state;

	prepare(pair);
	assert_fails(rdma_reject(pair->client, NULL, 0), EINVAL);
	assert_fails(rdma_notify(pair->client, IBV_EVENT_COMM_EST), EINVAL);
	assert_fails(rdma_listen(pair->client, 1), EINVAL);
	assert_fails(rdma_connect(pair->listener, &(struct rdma_conn_param){ .qp_num = 9 }),
		     EINVAL);
	pair_request(pair, NULL);
	assert_fails(rdma_connect(pair->client, NULL), EINVAL);
	pair_accept(pair, NULL);
	assert_fails(rdma_reject(pair->server, NULL, 0), EINVAL);
	assert_fails(rdma_notify(pair->server, IBV_EVENT_COMM_EST), EISCONN);
	pass_message(pair->client, pair->server, NULL);
}

/* As UCX does. */
static void a_program_may_drive_its_own_qp(void **state)
{
	struct pair *pair = *state;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;

	pair_listen(pair, RDMA_PS_TCP, device_address);
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	resolve(pair->client, device_address, port_of(pair->listener));
	pair_request(pair, &(struct rdma_conn_param){ .qp_num = 0x123456 });
	assert_fails(rdma_init_qp_attr(pair->client, &attr, &mask), EINVAL);
	assert_int_equal(rdma_accept(pair->server, NULL), 0);
	expect(pair->client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_int_equal(rdma_init_qp_attr(pair->client, &attr, &mask), 0);
	assert_int_equal(attr.dest_qp_num, pair->server->qp->qp_num);
	assert_false(is_readable(pair->server_channel));

	/* Data may overtake the client's last message. */
	assert_int_equal(rdma_notify(pair->server, IBV_EVENT_COMM_EST), 0);
	expect(pair->server_channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(rdma_establish(pair->client), 0);
}

static struct rdma_cm_id *ib_endpoint(struct rdma_event_channel *channel, int type, uint16_t port)
{
	union name name = name_of(device_address, port);
	struct rdma_addrinfo info = { .ai_qp_type = type, .ai_port_space = RDMA_PS_IB };
	struct rdma_cm_id *id;

	info.ai_flags = port ? 0 : RAI_PASSIVE;
	*(port ? &info.ai_dst_addr : &info.ai_src_addr) = name.any;
	*(port ? &info.ai_dst_len : &info.ai_src_len) = sizeof(struct sockaddr_in);
	assert_return_code(rdma_create_ep(&id, &info, NULL, NULL), errno);
	assert_int_equal(rdma_migrate_id(id, channel), 0);
	return id;
}

static void the_ib_port_space_connects_uc(void **state)
{
	struct pair *pair = *state;

	pair->listener = ib_endpoint(pair->server_channel, IBV_QPT_UC, 0);
	assert_int_equal(rdma_listen(pair->listener, 1), 0);
	pair->client = ib_endpoint(pair->client_channel, IBV_QPT_UC, port_of(pair->listener));
	add_qp(pair->client);
	pair_request(pair, &(struct rdma_conn_param){ 0 });
	pair_accept(pair, NULL);
	pass_message(pair->client, pair->server, NULL);
}

static void a_listener_with_no_qp_type_takes_any(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct pair *pair = *state;
	struct event event;

	pair->listener = ib_endpoint(pair->server_channel, 0, 0);
	assert_int_equal(rdma_listen(pair->listener, 1), 0);
	for (size_t i = 0; i < VB_LEN(types); i++) {
		pair->client = ib_endpoint(pair->client_channel, types[i], port_of(pair->listener));
		add_qp(pair->client);
		assert_int_equal(rdma_connect(pair->client, &(struct rdma_conn_param){ 0 }), 0);
		pair->server = expect(pair->server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
		/* librdmacm has copied the listener's. */
		pair->server->qp_type = types[i];
		add_qp(pair->server);
		event = pair_accept(pair, NULL);
		pass_message(pair->client, pair->server, types[i] == IBV_QPT_UD ? &event.ud : NULL);
		drop(&pair->server);
		drop(&pair->client);
	}
}

static void a_request_s_own_terms_can_accept_it(void **state)
{
	struct pair *pair = *state;
	struct ibv_device_attr limits;
	struct event event;

	pair_listen(pair, RDMA_PS_TCP, device_address);
	pair_aim(pair, device_address);
	event = pair_request(pair, NULL);
	assert_int_equal(ibv_query_device(pair->server->verbs, &limits), 0);
	assert_in_range(event.conn.responder_resources, 1, limits.max_qp_rd_atom);
	assert_in_range(event.conn.initiator_depth, 1, limits.max_qp_init_rd_atom);
	event.conn.private_data = event.data;
	pair_accept(pair, &event.conn);
	assert_true(query_qp(pair->client).max_rd_atomic <=
		    query_qp(pair->server).max_dest_rd_atomic);
	pass_message(pair->client, pair->server, NULL);
}

static const struct CMUnitTest tests[] = {
	TEST(each_side_learns_the_other_s_terms),
	TEST(both_qps_are_ready_with_linux_s_defaults),
	TEST(the_client_s_options_reach_both_qps),
	TEST(a_late_ack_timeout_reaches_the_server_too),
	TEST(a_server_may_choose_its_own_ack_timeout),
	TEST(private_data_is_padded_to_its_field),
	TEST(too_long_a_request_fails),
	TEST(too_long_a_reply_rejects),
	TEST(a_rejection_carries_data),
	TEST(a_port_without_a_listener_rejects),
	TEST(a_full_backlog_makes_a_client_try_again),
	TEST(a_client_that_gives_up_rejects_the_reply),
	TEST(disconnecting_takes_both_sides),
	TEST(a_connection_outlives_its_listener_but_not_its_id),
	TEST(calls_out_of_turn_fail),
	TEST(a_program_may_drive_its_own_qp),
	TEST(the_ib_port_space_connects_uc),
	TEST(a_listener_with_no_qp_type_takes_any),
	TEST(a_request_s_own_terms_can_accept_it),
};
const struct suite connections = { tests, VB_LEN(tests) };
