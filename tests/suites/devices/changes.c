/*
 * A device whose interface changes under a program. As root, in a network namespace where eth0 has
 * 10.88.0.1/24, and with --netdev eth0. It deletes that interface.
 */
#include "../rdmacm/support.h"

#include "util/addr.h"

#include <poll.h>
#include <stdlib.h>

#define PATIENCE_MS 30000

const char *device_address = "10.88.0.1";

static struct ibv_context *context;

static void run(const char *command)
{
	assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

/* Passes over other events. */
static void expect_async(enum ibv_event_type type)
{
	struct pollfd ready = { .fd = context->async_fd, .events = POLLIN };
	struct ibv_async_event event;

	do {
		assert_int_equal(poll(&ready, 1, PATIENCE_MS), 1);
		assert_int_equal(ibv_get_async_event(context, &event), 0);
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
}

static union ibv_gid gid_of(const char *address)
{
	struct vb_addr addr;
	union ibv_gid gid;

	assert_true(vb_addr_parse(&addr, address));
	memcpy(&gid, &addr, sizeof(gid));
	return gid;
}

/* Returns its first index, or -1. */
static int find_gid(const char *address)
{
	union ibv_gid wanted = gid_of(address), gid;

	for (int index = 0; ibv_query_gid(context, 1, index, &gid) == 0; index++)
		if (memcmp(gid.raw, wanted.raw, sizeof(gid.raw)) == 0)
			return index;
	return -1;
}

static struct ibv_ah_attr path_to(const char *from, const char *to)
{
	return (struct ibv_ah_attr){ .grh = { .dgid = gid_of(to),
					      .sgid_index = (uint8_t)find_gid(from),
					      .hop_limit = 1 },
				     .is_global = 1,
				     .port_num = 1 };
}

static int enter_rtr(struct ibv_qp *qp, const char *from, const char *to)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = 0x100,
				    .ah_attr = path_to(from, to) };

	return ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER);
}

static void a_gid_with_no_route_is_refused(void **state)
{
	struct pair *pair = *state;
	struct ibv_ah_attr nowhere;

	if (context->device->transport_type == IBV_TRANSPORT_IWARP)
		return;
	nowhere = path_to(device_address, "10.77.0.2");
	pair->client = new_id(pair->client_channel, RDMA_PS_TCP);
	assert_int_equal(rdma_bind_addr(pair->client, name_of(device_address, 0).any), 0);
	add_qp(pair->client);
	assert_int_equal(enter_rtr(pair->client->qp, device_address, "10.77.0.2"), ENETUNREACH);
	assert_int_equal(enter_rtr(pair->client->qp, "fd88::1", "fd77::2"), ENETUNREACH);
	assert_int_equal(query_qp(pair->client).qp_state, IBV_QPS_INIT);
	assert_null(ibv_create_ah(pair->client->pd, &nowhere));
	assert_int_equal(errno, ENETUNREACH);

	run("ip route add 10.77.0.0/24 via 10.88.0.2");
	assert_int_equal(enter_rtr(pair->client->qp, device_address, "10.77.0.2"), 0);
}

static void the_device_follows_its_address(void **state)
{
	struct pair *pair = *state;

	pair_listen(pair, RDMA_PS_TCP, "0.0.0.0");
	run("ip address delete 10.88.0.1/24 dev eth0");
	do
		expect_async(IBV_EVENT_GID_CHANGE);
	while (find_gid("10.88.0.1") >= 0);

	device_address = "10.88.0.7";
	run("ip address add 10.88.0.7/24 dev eth0");
	/* A new program, beside this one, both listens and connects at the new address. */
	run("rping -s -C 1 -V -p 7471 & "
	    "until verbena stat | grep -q ':7471 '; do kill -0 $! || exit; sleep 0.01; done; "
	    "rping -c -C 1 -V -a 10.88.0.7 -p 7471 && wait $!");
	run("test \"$(verbena stat --json | jq '.devices | length')\" = 1");
	do
		expect_async(IBV_EVENT_GID_CHANGE);
	while (find_gid(device_address) != 0);
	pair_aim(pair, device_address);
	pair_request(pair, NULL);
	pair_accept(pair, NULL);
	pass_message(pair->client, pair->server, NULL);
}

static void deleting_the_interface_removes_the_device(void **state)
{
	struct pair *pair = *state;
	struct ibv_device **list;
	int count;

	pair_connect(pair);
	run("ip link delete eth0");
	expect_async(IBV_EVENT_DEVICE_FATAL);
	expect(pair->client_channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
	assert_ptr_equal(expect(pair->server_channel, RDMA_CM_EVENT_DEVICE_REMOVAL).id,
			 pair->listener);
	assert_ptr_equal(expect(pair->server_channel, RDMA_CM_EVENT_DEVICE_REMOVAL).id,
			 pair->server);
	list = ibv_get_device_list(&count);
	assert_int_equal(count, 0);
	ibv_free_device_list(list);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		TEST(a_gid_with_no_route_is_refused),
		TEST(the_device_follows_its_address),
		TEST(deleting_the_interface_removes_the_device),
	};
	struct ibv_device **list = ibv_get_device_list(NULL);

	context = list ? ibv_open_device(*list) : NULL;
	ibv_free_device_list(list);
	return context ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
