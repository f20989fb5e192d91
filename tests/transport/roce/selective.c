/* Selective repeat, its bounds, and peers that go back N, in virtual time. */
#include "transport/roce/rig.h"

#define FIRST_PSN 100
#define MTU 1024
#define PACKETS 64

static struct vb_qp *qps[2];
static struct vb_cq *const sends = &rig.hosts[0].send_cq;
static uint64_t to_lose; /* a bit for each PSN of the second message whose data are lost once */
static uint32_t read_requests;

static bool lose_some(const struct vb_packet *packet VB_UNUSED, const struct vb_parsed *parsed)
{
	uint32_t index = parsed->headers.psn - (FIRST_PSN + 1);

	read_requests += parsed->headers.opcode == VB_READ_REQUEST;
	if (!parsed->payload_length || index >= PACKETS || !(to_lose >> index & 1))
		return true;
	to_lose &= ~(UINT64_C(1) << index);
	return false;
}

static void transfer(unsigned opcode, uint32_t length)
{
	bool reads = opcode == IBV_WR_RDMA_READ;

	fill_pattern(rig.hosts[reads].memory, length, length);
	if (opcode == IBV_WR_SEND)
		rig_post_receive(qps[1], 0, 0, length);
	rig_post(qps[0], (struct work){ .opcode = opcode, .length = length });
	assert_int_equal(rig_await(sends).status, IBV_WC_SUCCESS);
	assert_true(has_pattern(rig.hosts[!reads].memory, length, length));
}

/* The first ACK shows what kind the peer is. */
static void start(unsigned strict_hosts)
{
	rig_start((struct setup){ .strict_hosts = strict_hosts });
	rig_connect(qps, usual_terms);
	transfer(IBV_WR_RDMA_WRITE, 8);
	rig.network.filter = lose_some;
	to_lose = read_requests = 0;
}

static uint64_t resent(int host)
{
	return rig_counter(host, VB_COUNTER_RETRANSMITTED_PKTS);
}

static const unsigned opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ };

static void each_lost_packet_costs_one(void **state VB_UNUSED)
{
	for (size_t i = 0; i < VB_LEN(opcodes); i++) {
		for (unsigned first = 0; first < 20; first++) {
			start(0);
			to_lose = (UINT64_C(1) | 1 << 7 | 1 << 30) << first;
			transfer(opcodes[i], PACKETS * MTU);
			assert_int_equal(resent(0), 3);
			assert_int_equal(resent(1), opcodes[i] == IBV_WR_RDMA_READ ? 3 : 0);
			assert_int_equal(rig_counter(0, VB_COUNTER_PROBES_SENT), 0);
			assert_int_equal(rig.hosts[0].roce.early.used_bytes, 0);
			assert_int_equal(rig.hosts[1].roce.early.used_bytes, 0);
			rig_stop(NULL);
		}
	}
}

static void a_late_packet_costs_at_most_one(void **state VB_UNUSED)
{
	for (size_t i = 0; i < VB_LEN(opcodes); i++) {
		start(0);
		rig.network.reordering = 0.01;
		for (int round = 0; round < 20; round++)
			transfer(opcodes[i], (1 << 20) - round);
		assert_in_range(resent(0), 20, rig.reordered);
		/* A READ request that is itself late is asked for by a NAK, and answered twice. */
		assert_in_range(resent(1), 0,
				rig.reordered + rig_counter(0, VB_COUNTER_RCVD_SEQ_ERR) * 256);
		rig_stop(NULL);
	}
}

static void a_run_of_losses_takes_few_round_trips(void **state VB_UNUSED)
{
	start(0);
	to_lose = UINT64_C(0xfffff) << 5;
	transfer(IBV_WR_RDMA_WRITE, PACKETS * MTU);
	assert_in_range(resent(0), 20, 2 * 20);
	assert_in_range(rig_counter(0, VB_COUNTER_RCVD_SEQ_ERR), 1, 3 * 20);
	assert_in_range(rig.now, 0, 150 * VB_US);
}

static void a_peer_that_keeps_nothing_gets_all_the_rest_again(void **state VB_UNUSED)
{
	start(1 << 1);
	to_lose = 1 << 4;
	transfer(IBV_WR_RDMA_WRITE, PACKETS * MTU);
	assert_int_equal(resent(0), PACKETS - 4);
	assert_int_equal(rig_counter(0, VB_COUNTER_RCVD_SEQ_ERR), 1);
	assert_int_equal(rig_counter(0, VB_COUNTER_PROBES_SENT), 0);
}

static void a_peer_that_goes_back_needs_one_nak(void **state VB_UNUSED)
{
	start(1 << 0);
	to_lose = 1 << 4 | 1 << 5 | 1 << 9;
	transfer(IBV_WR_RDMA_WRITE, PACKETS * MTU);
	assert_int_equal(rig_counter(0, VB_COUNTER_RCVD_SEQ_ERR), 1);
	assert_int_equal(rig_counter(0, VB_COUNTER_LOCAL_ACK_TIMEOUT_ERR), 0);
}

static void joined_packets_count_singly_and_a_spoiled_one_is_repeated(void **state VB_UNUSED)
{
	for (size_t i = 0; i < VB_LEN(opcodes); i++) {
		start(0);
		rig.network.trains = true;
		rig.joined = 0;
		transfer(opcodes[i], 1 << 20);
		assert_in_range(rig.joined, 900, 1022);
		for (int host = 0; host < 2; host++) {
			assert_int_equal(rig_counter(host, VB_COUNTER_RCVD_PKTS),
					 rig_counter(!host, VB_COUNTER_SENT_PKTS));
			assert_int_equal(rig_counter(host, VB_COUNTER_RCVD_BYTES),
					 rig_counter(!host, VB_COUNTER_SENT_BYTES));
		}
		rig.network.corruption = 0.01;
		transfer(opcodes[i], (2 << 20) - 1);
		assert_true(resent(0) >= 10);
		rig_stop(NULL);
	}
}

/* The peer may carry a repeated READ out again, when its key has gone. */
static void another_device_gets_no_read_twice_for_being_slow(void **state VB_UNUSED)
{
	for (int heard = 0; heard < 2; heard++) {
		rig_start((struct setup){ .strict_hosts = 1 << 1 });
		rig_connect(qps, usual_terms);
		if (heard)
			transfer(IBV_WR_RDMA_WRITE, 8);
		rig.network.filter = lose_some;
		to_lose = read_requests = 0;
		rig.hosts[1].busy_until = rig.now + 30 * VB_MS;
		transfer(IBV_WR_RDMA_READ, 8);
		rig.hosts[1].busy_until = rig.now + 30 * VB_MS;
		rig_post(qps[0], (struct work){ .opcode = IBV_WR_RDMA_WRITE });
		rig_post(qps[0], (struct work){ .opcode = IBV_WR_RDMA_READ });
		rig_run_for(VB_SECOND);
		assert_int_equal(rig_await(sends).status, IBV_WC_SUCCESS);
		assert_int_equal(rig_await(sends).status, IBV_WC_SUCCESS);
		assert_int_equal(read_requests, 2);
		rig_stop(NULL);
	}
}

static void a_kept_send_waits_for_its_receive_request(void **state VB_UNUSED)
{
	start(0);
	to_lose = 1;
	rig_post(qps[0], (struct work){ .opcode = IBV_WR_RDMA_WRITE, .length = 8 });
	rig_post(qps[0], (struct work){ .opcode = IBV_WR_SEND, .length = 8 });
	rig_run_for(100 * VB_US);
	assert_int_equal(rig_await(sends).opcode, IBV_WC_RDMA_WRITE);
	assert_int_equal(rig_counter(0, VB_COUNTER_RCVD_RNR_ERR), 1);
	rig_post_receive(qps[1], 0, 0, 8);
	assert_int_equal(rig_await(sends).status, IBV_WC_SUCCESS);
	assert_int_equal(rig_await(&rig.hosts[1].recv_cq).byte_len, 8);
}

static void early_packets_are_bounded_touch_nothing_and_go_with_their_qp(void **state VB_UNUSED)
{
	const struct vb_reorder_pool *pool = &rig.hosts[1].roce.early;
	struct vb_headers headers = { .opcode = VB_WRITE_ONLY,
				      .request = { .addr = 64, .length = 4096 } };

	start(0);
	rig.network.loss = 1;
	headers.request.rkey = rig.hosts[1].mr.key;
	for (headers.psn = FIRST_PSN + 2; headers.psn < 10000; headers.psn++)
		rig_inject(qps[1], headers, 4096, NULL);
	assert_in_range(pool->used_bytes, VB_REORDER_BYTES - 8192, VB_REORDER_BYTES);
	assert_int_equal(rig.hosts[1].memory[64], 0);
	vb_qp_modify(qps[1], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	assert_int_equal(pool->used_bytes, 0);
	assert_in_range(pool->spare_bytes, 0, 2 << 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(each_lost_packet_costs_one),
		RIG_TEST(a_late_packet_costs_at_most_one),
		RIG_TEST(a_run_of_losses_takes_few_round_trips),
		RIG_TEST(a_peer_that_keeps_nothing_gets_all_the_rest_again),
		RIG_TEST(a_peer_that_goes_back_needs_one_nak),
		RIG_TEST(joined_packets_count_singly_and_a_spoiled_one_is_repeated),
		RIG_TEST(another_device_gets_no_read_twice_for_being_slow),
		RIG_TEST(a_kept_send_waits_for_its_receive_request),
		RIG_TEST(early_packets_are_bounded_touch_nothing_and_go_with_their_qp),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
