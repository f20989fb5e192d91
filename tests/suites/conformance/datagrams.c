/* What is special about UD: headers, Q_Keys, address handles and multicast. */
#include "harness/suite.h"

#include <netinet/in.h>
#include <netinet/ip.h>

static struct ibv_wc receive_from_there(uint32_t length)
{
	post_receive(here, 2, 0, GRH_BYTES + length);
	perform(there, work_for(there, IBV_WR_SEND, length));
	return expect_completion(here, 2, IBV_WC_SUCCESS);
}

static void roce_header_is_the_ip_header(void)
{
	struct ibv_wc wc;
	struct iphdr ip;
	uint16_t words[sizeof(ip) / 2];
	uint32_t sum = 0;

	open_pair();
	wc = receive_from_there(100);
	assert_true(wc.wc_flags & IBV_WC_GRH);
	assert_int_equal(wc.src_qp, there->self.qpn);
	/* ConnectX reports the kind of header here, 2 for IPv4, and UCX relies on it. */
	assert_int_equal(wc.sl & 7, 2);
	peek(here, 20, &ip, sizeof(ip));
	assert_int_equal(ip.version, 4);
	assert_int_equal(ip.ihl, 5);
	assert_int_equal(ip.protocol, IPPROTO_UDP);
	/* IP, UDP, BTH, DETH, the payload and the ICRC. */
	assert_int_equal(ntohs(ip.tot_len), 20 + 8 + 12 + 8 + 100 + 4);
	assert_memory_equal(&ip.saddr, there->self.gid.raw + 12, 4);
	assert_memory_equal(&ip.daddr, here->self.gid.raw + 12, 4);
	memcpy(words, &ip, sizeof(ip));
	for (size_t i = 0; i < COUNT(words); i++)
		sum += words[i];
	assert_int_equal(sum % 0xffff, 0);
}

static void infiniband_header_is_optional(void)
{
	struct ibv_ah_attr path;
	struct ibv_grh grh;
	struct ibv_wc wc;

	open_pair();
	wc = receive_from_there(100);
	assert_false(wc.wc_flags & IBV_WC_GRH);
	assert_int_equal(wc.byte_len, GRH_BYTES + 100);
	assert_int_equal(wc.slid, there->self.lid);
	assert_int_equal(wc.src_qp, there->self.qpn);

	path = path_to(&there->self);
	path.is_global = 1;
	path.sl = 5;
	path.grh = (struct ibv_global_route){ .dgid = there->self.gid, .hop_limit = 1 };
	assert_ok(ibv_destroy_ah(here->ah));
	here->ah = ibv_create_ah(here->pd, &path);
	post_receive(there, 2, 0, 200);
	perform(here, work_for(here, IBV_WR_SEND, 100));
	wc = expect_completion(there, 2, IBV_WC_SUCCESS);
	assert_true(wc.wc_flags & IBV_WC_GRH);
	assert_int_equal(wc.sl, 5);
	peek(there, 0, &grh, sizeof(grh));
	assert_memory_equal(&grh.sgid, &here->self.gid, sizeof(grh.sgid));
	assert_memory_equal(&grh.dgid, &there->self.gid, sizeof(grh.dgid));
}

static void reply_goes_to_the_address_in_a_completion(void)
{
	struct ibv_wc wc;

	open_pair();
	wc = receive_from_there(10);
	assert_ok(ibv_destroy_ah(here->ah));
	here->ah = ibv_create_ah_from_wc(here->pd, &wc, (struct ibv_grh *)here->buffer, 1);
	require(here->ah);
	here->peer.qpn = wc.src_qp;
	expect_working(here, there);
}

static void wrong_qkey_or_qp_is_dropped(void)
{
	struct work work;

	open_pair();
	post_receive(there, 2, 0, 200);
	work = work_for(here, IBV_WR_SEND, 8);
	work.wr.wr.ud.remote_qkey = QKEY + 1;
	perform(here, work);
	work = work_for(here, IBV_WR_SEND, 8);
	work.wr.wr.ud.remote_qpn ^= 0x4000;
	perform(here, work);
	perform(here, work_for(here, IBV_WR_SEND, 9));
	assert_int_equal(expect_completion(there, 2, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 9);
}

/* C10-15: a Q_Key with its top bit set stands for the sending QP's own. */
static void controlled_qkey_means_the_senders(void)
{
	struct work work;

	open_pair();
	post_receive(there, 2, 0, 200);
	work = work_for(here, IBV_WR_SEND, 8);
	work.wr.wr.ud.remote_qkey = 0x80000000;
	perform(here, work);
	expect_completion(there, 2, IBV_WC_SUCCESS);
}

static void datagram_longer_than_the_mtu_fails(void)
{
	open_pair();
	post_receive(there, 2, 0, 10000);
	post(here, work_for(here, IBV_WR_SEND, (128U << port.active_mtu) + 1));
	expect_completion(here, 1, IBV_WC_LOC_LEN_ERR);
	expect_no_completion(there);
}

static void datagram_that_does_not_fit_is_dropped(void)
{
	open_pair();
	fill(here, 0, 100, 1);
	post_receive(there, 2, 0, GRH_BYTES + 99);
	perform(here, work_for(here, IBV_WR_SEND, 100));
	expect_no_completion(there);
	expect_bytes(there, 0, 300, 0);
	perform(here, work_for(here, IBV_WR_SEND, 99));
	assert_int_equal(expect_completion(there, 2, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 99);
	expect_bytes(there, GRH_BYTES, 99, 1);
	assert_int_equal(query(there).qp_state, IBV_QPS_RTS);
}

static void one_qp_reaches_many(void)
{
	here = open_end(0);
	advance(here, IBV_QPS_RESET, IBV_QPS_RTS);
	for (int node = 0; node < NODES; node++) {
		there = open_end(node);
		advance(there, IBV_QPS_RESET, IBV_QPS_RTR);
		here->peer = there->self;
		make_address_handle(here);
		expect_working(here, there);
	}
}

static struct address group(void)
{
	static const struct address roce = { .gid.raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	static const struct address ib = { .gid.raw = { 0xff, 0x12, [15] = 3 }, .lid = 0xc003 };

	return device_kind == IB ? ib : roce;
}

static int do_attach(void *object, void *args)
{
	struct address *address = args;

	return ibv_attach_mcast(((struct end *)object)->qp, &address->gid, address->lid);
}

static int do_detach(void *object, void *args)
{
	struct address *address = args;

	return ibv_detach_mcast(((struct end *)object)->qp, &address->gid, address->lid);
}

static void multicast_reaches_each_member_once(void)
{
	struct address address = group();
	struct ibv_ah_attr path = path_to(&address);
	struct end *members[2];

	here = open_end(0);
	advance(here, IBV_QPS_RESET, IBV_QPS_RTS);
	path.is_global = 1;
	path.grh.dgid = address.gid;
	path.grh.hop_limit = 1;
	here->ah = ibv_create_ah(here->pd, &path);
	require(here->ah);
	here->peer.qpn = 0xffffff;
	for (int i = 0; i < 2; i++) {
		members[i] = open_end(1 + i);
		advance(members[i], IBV_QPS_RESET, IBV_QPS_RTR);
		assert_ok(on_node(members[i], do_attach, &address));
		assert_ok(on_node(members[i], do_attach, &address));
		for (int id = 1; id <= 3; id++)
			post_receive(members[i], id, 0, 200);
	}
	fill(here, 0, 100, 1);
	perform(here, work_for(here, IBV_WR_SEND, 100));
	for (int i = 0; i < 2; i++) {
		assert_true(expect_completion(members[i], 1, IBV_WC_SUCCESS).wc_flags & IBV_WC_GRH);
		expect_bytes(members[i], GRH_BYTES, 100, 1);
	}
	assert_ok(on_node(members[0], do_detach, &address));
	perform(here, work_for(here, IBV_WR_SEND, 100));
	expect_completion(members[1], 2, IBV_WC_SUCCESS);
	assert_ok(on_node(members[1], do_detach, &address));
	expect_no_completion(members[0]);
	expect_no_completion(members[1]);
}

static void multicast_arguments_are_checked(void)
{
	struct address address = group();

	here = open_end(0);
	advance(here, IBV_QPS_RESET, IBV_QPS_INIT);
	assert_int_equal(do_attach(here, &here->self), EINVAL);
	assert_int_equal(do_detach(here, &address), EINVAL);
	assert_ok(do_attach(here, &address));
	assert_int_equal(ibv_destroy_qp(here->qp), EBUSY);
	assert_ok(do_detach(here, &address));
	spec.type = IBV_QPT_RC;
	assert_int_equal(do_attach(open_end(0), &address), EINVAL);
}

const struct test_case datagram_cases[] = {
	CASE(roce_header_is_the_ip_header, ON_UD | BOTH_APIS | ROCE),
	CASE(infiniband_header_is_optional, ON_UD | BOTH_APIS | IB),
	CASE(reply_goes_to_the_address_in_a_completion, ON_UD),
	CASE(wrong_qkey_or_qp_is_dropped, ON_UD),
	CASE(controlled_qkey_means_the_senders, ON_UD),
	CASE(datagram_longer_than_the_mtu_fails, ON_UD),
	CASE(datagram_that_does_not_fit_is_dropped, ON_UD),
	CASE(one_qp_reaches_many, ON_UD),
	CASE(multicast_reaches_each_member_once, ON_UD),
	CASE(multicast_arguments_are_checked, ON_UD),
	{ 0 },
};
