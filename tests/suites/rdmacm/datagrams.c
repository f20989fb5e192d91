/* The datagram port space: finding a peer's QP, and multicast. */
#include "support.h"

#define REQUEST_BYTES 180
#define REPLY_BYTES 136
#define GROUP "239.77.0.1"

/* InfiniBand's statuses, which come with RDMA_CM_EVENT_UNREACHABLE. */
#define SERVICE_UNSUPPORTED 1
#define SERVICE_REJECTED 2

static void prepare(struct pair *pair)
{
	pair_listen(pair, RDMA_PS_UDP, device_address);
	pair_aim(pair, device_address);
}

static void a_lookup_gives_an_address_to_send_to(void **state)
{
	static const char question[REQUEST_BYTES + 1] = "who", answer[REPLY_BYTES] = "me";
	struct rdma_conn_param ask = { .private_data = question,
				       .private_data_len = sizeof(question) };
	struct rdma_conn_param grant = { .private_data = answer,
					 .private_data_len = sizeof(answer) };
	struct pair *pair = *state;
	struct event event;

	prepare(pair);
	assert_fails(rdma_connect(pair->client, &ask), EINVAL);
	ask.private_data_len--;
	event = pair_request(pair, &ask);
	assert_int_equal(event.ud.private_data_len, REQUEST_BYTES);
	assert_string_equal((char *)event.data, question);
	event = pair_accept(pair, &grant);
	assert_int_equal(event.ud.private_data_len, REPLY_BYTES);
	assert_string_equal((char *)event.data, answer);
	assert_int_equal(event.ud.qp_num, pair->server->qp->qp_num);
	assert_int_equal(event.ud.qkey, RDMA_UDP_QKEY);
	pass_message(pair->client, pair->server, &event.ud);
	assert_false(is_readable(pair->server_channel));
}

static void a_rejected_lookup_is_unreachable(void **state)
{
	struct pair *pair = *state;
	struct event event;

	prepare(pair);
	pair_request(pair, NULL);
	assert_int_equal(rdma_reject(pair->server, "no", 3), 0);
	event = expect(pair->client_channel, RDMA_CM_EVENT_UNREACHABLE);
	assert_int_equal(event.status, SERVICE_REJECTED);
	assert_string_equal((char *)event.data, "no");
}

static void so_is_a_port_without_a_listener(void **state)
{
	struct pair *pair = *state;

	prepare(pair);
	drop(&pair->listener);
	assert_int_equal(rdma_connect(pair->client, NULL), 0);
	assert_int_equal(expect(pair->client_channel, RDMA_CM_EVENT_UNREACHABLE).status,
			 SERVICE_UNSUPPORTED);
}

static struct rdma_cm_id *bound_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id = new_id(channel, space);

	assert_int_equal(rdma_bind_addr(id, name_of(device_address, 0).any), 0);
	add_qp(id);
	return id;
}

static void members_of_a_group_hear_each_other(void **state)
{
	struct pair *pair = *state;
	struct event event;

	pair->client = bound_id(pair->client_channel, RDMA_PS_UDP);
	pair->server = bound_id(pair->server_channel, RDMA_PS_UDP);
	assert_int_equal(rdma_join_multicast(pair->server, name_of(GROUP, 0).any, NULL), 0);
	expect(pair->server_channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_int_equal(rdma_join_multicast(pair->client, name_of(GROUP, 0).any, pair), 0);
	event = expect(pair->client_channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_ptr_equal(event.ud.private_data, pair);
	assert_int_equal(event.ud.qp_num, 0xffffff);
	assert_int_equal(event.ud.qkey, RDMA_UDP_QKEY);
	assert_int_equal(event.ud.ah_attr.dlid >= 0xc000, is_infiniband(pair->client));
	/* Linux's rxe does not bring a group's packets back to their own host. */
	if (is_verbena())
		pass_message(pair->client, pair->server, &event.ud);
	assert_int_equal(rdma_leave_multicast(pair->client, name_of(GROUP, 0).any), 0);
	assert_int_equal(rdma_leave_multicast(pair->server, name_of(GROUP, 0).any), 0);
}

static void leaving_takes_back_an_unread_join(void **state)
{
	struct pair *pair = *state;

	pair->client = bound_id(pair->client_channel, RDMA_PS_UDP);
	assert_int_equal(rdma_join_multicast(pair->client, name_of(GROUP, 0).any, NULL), 0);
	await_readable(pair->client_channel);
	assert_int_equal(rdma_leave_multicast(pair->client, name_of(GROUP, 0).any), 0);
	assert_false(is_readable(pair->client_channel));
}

static void joining_needs_a_device_and_datagrams(void **state)
{
	struct pair *pair = *state;

	pair->client = new_id(pair->client_channel, RDMA_PS_UDP);
	assert_fails(rdma_join_multicast(pair->client, name_of(GROUP, 0).any, NULL), EINVAL);
	pair->server = bound_id(pair->server_channel, RDMA_PS_TCP);
	assert_fails(rdma_join_multicast(pair->server, name_of(GROUP, 0).any, NULL), EINVAL);
}

static const struct CMUnitTest tests[] = {
	TEST(a_lookup_gives_an_address_to_send_to), TEST(a_rejected_lookup_is_unreachable),
	TEST(so_is_a_port_without_a_listener),	    TEST(members_of_a_group_hear_each_other),
	TEST(leaving_takes_back_an_unread_join),    TEST(joining_needs_a_device_and_datagrams),
};
const struct suite datagrams = { tests, VB_LEN(tests) };
