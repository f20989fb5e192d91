/* The other nodes have --wire, and start only after this one's UD QP is ready. */
#include "harness/suite.h"

static void send_from_new_process(int node, struct address to)
{
	there = open_end(node);
	there->peer = to;
	advance(there, IBV_QPS_RESET, IBV_QPS_RTS);
	make_address_handle(there);
	fill(there, 0, 100, 1);
	perform(there, work_for(there, IBV_WR_SEND, 100));
	expect_completion(here, 2, IBV_WC_SUCCESS);
	expect_bytes(here, GRH_BYTES, 100, 1);
}

static void open_receiver(void)
{
	here = open_end(0);
	advance(here, IBV_QPS_RESET, IBV_QPS_RTS);
	post_receive(here, 2, 0, 200);
}

static void unicast(void)
{
	open_receiver();
	send_from_new_process(1, here->self);
}

static void multicast(void)
{
	struct address group = { .gid.raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 }, .qpn = 0xffffff };

	open_receiver();
	assert_ok(ibv_attach_mcast(here->qp, &group.gid, 0));
	send_from_new_process(1, group);
	assert_ok(ibv_detach_mcast(here->qp, &group.gid, 0));
}

static const struct test_case cases[] = { CASE(unicast, ON_UD), CASE(multicast, ON_UD), { 0 } };

const struct topic topics[] = { { "late_wire", cases }, { 0 } };
