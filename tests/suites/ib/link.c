/* What an InfiniBand link layer adds: LIDs, partitions and path records. */
#include "harness/suite.h"

#include <arpa/inet.h>
#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>

#define DEFAULT 0xffff
#define FULL_1 0x8001
#define FULL_2 0x8002
#define LIMITED_1 0x0001

static int index_of(uint16_t pkey)
{
	int index = ibv_get_pkey_index(device, 1, htons(pkey));

	require(index >= 0);
	return index;
}

static void join_partition(struct end *end, const struct end *peer, uint16_t pkey)
{
	struct ibv_qp_attr attr;
	int mask;

	end->peer = peer->self;
	mask = transition(end, IBV_QPS_INIT, &attr);
	attr.pkey_index = index_of(pkey);
	assert_ok(modify(end, attr, mask));
	advance(end, IBV_QPS_INIT, IBV_QPS_RTS);
	if (spec.type == IBV_QPT_UD)
		make_address_handle(end);
}

static void open_impatient_ends(void)
{
	spec.timeout = 8;
	spec.retry_cnt = 1;
	here = open_end(0);
	there = open_end(1);
}

static void expect_lost(void)
{
	fill(here, 0, 8, 1);
	post_receive(there, 2, 0, 100);
	post(here, work_for(here, IBV_WR_SEND, 8));
	expect_completion(here, 1, spec.type == IBV_QPT_RC ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	expect_no_completion(there);
	expect_untouched(there);
}

static void a_limited_member_talks_with_a_full_one(void)
{
	struct ibv_wc wc;

	here = open_end(0);
	there = open_end(1);
	join_partition(here, there, FULL_1);
	join_partition(there, here, LIMITED_1);
	expect_working(there, here);
	post_receive(there, 2, 0, 100);
	perform(here, work_for(here, IBV_WR_SEND, 8));
	wc = expect_completion(there, 2, IBV_WC_SUCCESS);
	assert_int_equal(wc.pkey_index, index_of(LIMITED_1));
}

static void partitions_are_apart(void)
{
	struct ibv_port_attr before, after;

	assert_ok(ibv_query_port(device, 1, &before));
	open_impatient_ends();
	join_partition(here, there, FULL_1);
	join_partition(there, here, FULL_2);
	expect_lost();
	assert_ok(ibv_query_port(device, 1, &after));
	assert_true(after.bad_pkey_cntr > before.bad_pkey_cntr);
}

static void limited_members_are_apart(void)
{
	open_impatient_ends();
	join_partition(here, there, LIMITED_1);
	join_partition(there, here, LIMITED_1);
	expect_lost();
}

static void another_lid_reaches_nobody(void)
{
	open_impatient_ends();
	there->self.lid++;
	join_partition(here, there, DEFAULT);
	join_partition(there, here, DEFAULT);
	expect_lost();
}

static void a_route_has_a_path_record(void)
{
	struct sockaddr_in local = { AF_INET, htons(7000), { htonl(INADDR_LOOPBACK) }, { 0 } };
	const struct ibv_sa_path_rec *path;
	struct rdma_cm_id *id;
	union ibv_gid gid;

	assert_ok(ibv_query_gid(device, 1, 0, &gid));
	assert_ok(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	assert_ok(rdma_resolve_addr(id, NULL, (struct sockaddr *)&local, 1000));
	assert_ok(rdma_resolve_route(id, 1000));
	require(id->route.num_paths == 1);
	path = id->route.path_rec;
	assert_int_equal(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
	assert_int_not_equal(port.lid, 0);
	assert_int_equal(ntohs(path->slid), port.lid);
	assert_int_equal(ntohs(path->dlid), port.lid);
	assert_int_equal(ntohs(path->pkey), DEFAULT);
	assert_int_equal(path->mtu, port.active_mtu);
	assert_memory_equal(&path->dgid, &gid, sizeof(gid));
	assert_ok(rdma_destroy_id(id));
}

static const struct test_case link_cases[] = {
	CASE(a_limited_member_talks_with_a_full_one, IB | EVERY_TYPE),
	CASE(partitions_are_apart, IB | EVERY_TYPE),
	CASE(limited_members_are_apart, IB | EVERY_TYPE),
	CASE(another_lid_reaches_nobody, IB | EVERY_TYPE),
	CASE(a_route_has_a_path_record, IB),
	{ 0 },
};

const struct topic topics[] = { { "link", link_cases }, { 0 } };
