/* The shared window: small buffers, many QPs, many senders and ECN, in virtual time. */
#include "transport/roce/rig.h"

#define USUAL_BUFFER 212992
#define MESSAGE 65536
#define LONG_MESSAGE (2 << 20)
#define MOST_FLOWS 1000
/* What a host of the rig takes in, in bytes a microsecond. */
#define LINE_RATE 3300

static struct flow {
	struct vb_qp *qps[2];
	uint32_t completed;
} flows[MOST_FLOWS];
static int flow_count;

/* Hosts 1 and up each have `each` connections to host 0. */
static void start(int senders, int each, bool strict)
{
	struct terms terms = usual_terms;

	terms.mtu = IBV_MTU_4096;
	rig_start((struct setup){ .hosts = 1 + senders,
				  .crowded = true,
				  .strict = strict,
				  .capacity = USUAL_BUFFER });
	rig.network.buffer = USUAL_BUFFER;
	flow_count = senders * each;
	for (int i = 0; i < flow_count; i++) {
		flows[i].completed = 0;
		rig_connect_hosts(flows[i].qps, 1 + i % senders, 0, terms);
	}
}

/* READs are posted at host 0, so that the data flow towards it either way. */
static void post_bytes(int index, unsigned opcode, uint32_t length)
{
	rig_post(flows[index].qps[opcode == IBV_WR_RDMA_READ],
		 (struct work){ .id = index, .opcode = opcode, .length = length });
}

static void post(int index, unsigned opcode)
{
	post_bytes(index, opcode, MESSAGE);
}

/* Replaces each request that completes. Returns the goodput as a percentage of the line rate. */
static uint64_t keep_busy(unsigned opcode, uint32_t length, vb_time duration)
{
	vb_time until = rig.now + duration;
	uint64_t bytes = 0;
	struct ibv_wc wc;

	while (rig_step(until))
		for (int host = 0; host < rig.setup.hosts; host++)
			while (vb_cq_poll(&rig.hosts[host].send_cq, 1, &wc, NULL) == 1) {
				assert_int_equal(wc.status, IBV_WC_SUCCESS);
				flows[wc.wr_id].completed++;
				bytes += length;
				post_bytes((int)wc.wr_id, opcode, length);
			}
	return 100 * bytes / (LINE_RATE * duration / VB_US);
}

static uint64_t saturate(unsigned opcode, vb_time duration)
{
	for (int i = 0; i < 4 * flow_count; i++)
		post(i % flow_count, opcode);
	return keep_busy(opcode, MESSAGE, duration);
}

/* No flow has less than `1 / factor` of the mean. */
static void expect_shares(uint32_t factor)
{
	uint32_t total = 0;

	for (int i = 0; i < flow_count; i++)
		total += flows[i].completed;
	for (int i = 0; i < flow_count; i++)
		assert_in_range(flows[i].completed * factor * flow_count, total, UINT32_MAX);
}

static const unsigned both_ways[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

static void one_sender_fills_the_line_and_not_the_buffer(void **state VB_UNUSED)
{
	for (size_t i = 0; i < VB_LEN(both_ways); i++) {
		start(1, 1, true);
		assert_in_range(saturate(both_ways[i], 20 * VB_MS), 90, 110);
		assert_int_equal(rig.overflows, 0);
		rig_stop(NULL);
	}
}

static void a_thousand_qps_take_turns(void **state VB_UNUSED)
{
	for (size_t i = 0; i < VB_LEN(both_ways); i++) {
		start(1, MOST_FLOWS, false);
		assert_in_range(saturate(both_ways[i], 100 * VB_MS), 80, 110);
		expect_shares(2);
		rig_stop(NULL);
	}
}

/* With some delays, a sender loses every packet that it times for a long while. */
static void eight_senders_share_one_receiver(void **state VB_UNUSED)
{
	for (size_t i = 0; i < VB_LEN(both_ways); i++) {
		for (vb_time delay = 3 * VB_US; delay <= 5 * VB_US; delay += VB_US) {
			start(8, 1, false);
			rig.network.delay = delay;
			assert_in_range(saturate(both_ways[i], 40 * VB_MS), 90, 110);
			expect_shares(2);
			rig_stop(NULL);
		}
	}
}

static void expect_marks_to_prevent_loss(unsigned opcode)
{
	start(8, 1, false);
	rig.network.buffer = 0;
	rig.network.mark_above = USUAL_BUFFER / 2;
	saturate(opcode, 10 * VB_MS);
	rig.network.buffer = USUAL_BUFFER;
	assert_in_range(saturate(opcode, 20 * VB_MS), 90, 110);
	assert_int_equal(rig.overflows, 0);
}

static void marks_bring_cnps_which_prevent_loss(void **state VB_UNUSED)
{
	expect_marks_to_prevent_loss(IBV_WR_RDMA_WRITE);
	assert_in_range(rig_counter(0, VB_COUNTER_CNP_SENT), 1,
			rig_counter(0, VB_COUNTER_ECN_MARKED));
	assert_true(rig_counter(1, VB_COUNTER_CNP_HANDLED) > 0);
}

static void marked_read_responses_shrink_the_readers_window(void **state VB_UNUSED)
{
	expect_marks_to_prevent_loss(IBV_WR_RDMA_READ);
}

/* One flow with a deep queue, between hosts with large buffers. */
static void start_stream(unsigned opcode, struct network network)
{
	struct terms terms = usual_terms;

	terms.mtu = IBV_MTU_4096;
	rig_start((struct setup){ .crowded = true, .seed = 1 });
	rig.network = network;
	flow_count = 1;
	rig_connect_hosts(flows[0].qps, 1, 0, terms);
	for (int i = 0; i < 16; i++)
		post_bytes(0, opcode, LONG_MESSAGE);
}

static void a_long_path_is_filled_without_a_burst(void **state VB_UNUSED)
{
	const vb_time round_trip = 4 * VB_MS;

	for (size_t i = 0; i < VB_LEN(both_ways); i++) {
		start_stream(both_ways[i], (struct network){ .delay = round_trip / 2 });
		/* By then the window is 7 MiB, and half of it would queue if not paced. */
		keep_busy(both_ways[i], LONG_MESSAGE, 7 * round_trip);
		assert_in_range(rig.longest_queue, 0, 600 * VB_US);
		keep_busy(both_ways[i], LONG_MESSAGE, 4 * round_trip);
		assert_in_range(keep_busy(both_ways[i], LONG_MESSAGE, 8 * round_trip), 90, 105);
		rig_stop(NULL);
	}
}

static void rare_losses_are_not_taken_for_congestion(void **state VB_UNUSED)
{
	for (size_t i = 0; i < VB_LEN(both_ways); i++) {
		start_stream(both_ways[i], (struct network){ .delay = 20 * VB_US, .loss = 0.01 });
		assert_in_range(keep_busy(both_ways[i], LONG_MESSAGE, 20 * VB_MS), 60, 100);
		rig_stop(NULL);
	}
}

static void a_qp_whose_peer_has_gone_does_not_keep_the_window(void **state VB_UNUSED)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	start(1, 2, true);
	assert_int_equal(vb_qp_modify(flows[0].qps[1], &attr, IBV_QP_STATE), 0);
	for (int i = 0; i < 8; i++)
		post(0, IBV_WR_RDMA_WRITE);
	post(1, IBV_WR_RDMA_WRITE);
	assert_int_equal(rig_await(&rig.hosts[1].send_cq).wr_id, 1);
	assert_in_range(rig.now, 0, 25 * VB_MS);
}

static void qps_that_wait_for_a_dead_peer_fail_on_time(void **state VB_UNUSED)
{
	vb_time expected = (usual_terms.retry_cnt + 1) * vb_ack_timeout(usual_terms.timeout);

	start(1, 100, false);
	rig.network.loss = 1;
	for (int i = 0; i < flow_count; i++)
		post(i, IBV_WR_RDMA_WRITE);
	for (int i = 0; i < flow_count; i++) {
		assert_int_equal(rig_await(&rig.hosts[1].send_cq).status, IBV_WC_RETRY_EXC_ERR);
		assert_in_range(rig.now, expected, expected + expected / 4);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(one_sender_fills_the_line_and_not_the_buffer),
		RIG_TEST(a_thousand_qps_take_turns),
		RIG_TEST(eight_senders_share_one_receiver),
		RIG_TEST(marks_bring_cnps_which_prevent_loss),
		RIG_TEST(marked_read_responses_shrink_the_readers_window),
		RIG_TEST(a_long_path_is_filled_without_a_burst),
		RIG_TEST(rare_losses_are_not_taken_for_congestion),
		RIG_TEST(a_qp_whose_peer_has_gone_does_not_keep_the_window),
		RIG_TEST(qps_that_wait_for_a_dead_peer_fail_on_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
