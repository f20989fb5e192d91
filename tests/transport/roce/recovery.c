/* Adaptive and strict recovery, in virtual time. */
#include "transport/roce/proto/icrc.h"
#include "transport/roce/rig.h"

#include <stdlib.h>

#define CUTS 1000

static struct vb_qp *qps[2];
static struct vb_cq *const sends = &rig.hosts[0].send_cq;
static uint64_t hash_seed;
static unsigned to_drop;

/* Two spines, of which one is cut both ways. */
static bool avoids_the_cut(const struct vb_packet *packet, const struct vb_parsed *parsed VB_UNUSED)
{
	const struct vb_flow *flow = &packet->flow;

	return vb_mix64(hash_seed << 32 | flow->source.bytes[15] << 16 | flow->source_port) & 1;
}

static bool drop_some(const struct vb_packet *packet VB_UNUSED,
		      const struct vb_parsed *parsed VB_UNUSED)
{
	return !to_drop || !to_drop--;
}

static void start(bool strict, struct terms terms)
{
	rig_start((struct setup){ .strict = strict });
	rig_connect(qps, terms);
}

static void post(unsigned opcode, uint32_t length)
{
	if (opcode == IBV_WR_SEND)
		rig_post_receive(qps[1], 0, 4096, length);
	rig_post(qps[0], (struct work){ .opcode = opcode, .length = length, .operand = 1 });
}

/* Returns how long they took. */
static vb_time perform(unsigned opcode, uint32_t length, int depth)
{
	vb_time began = rig.now;

	for (int i = 0; i < depth; i++)
		post(opcode, length);
	for (int i = 0; i < depth; i++) {
		assert_int_equal(rig_await(sends).status, IBV_WC_SUCCESS);
		if (opcode == IBV_WR_SEND)
			rig_await(&rig.hosts[1].recv_cq);
	}
	return rig.now - began;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const vb_time *)a > *(const vb_time *)b) -
	       (*(const vb_time *)a < *(const vb_time *)b);
}

static void survive_cuts(unsigned opcode, uint32_t length, int depth)
{
	vb_time stalls[CUTS];
	uint64_t count = 0, operations = 0;

	start(false, usual_terms);
	for (hash_seed = 0; count < CUTS; hash_seed++, operations += 2 * depth + 1) {
		uint64_t probes = rig_counter(0, VB_COUNTER_PROBES_SENT);

		rig.network.filter = avoids_the_cut;
		stalls[count] = perform(opcode, length, depth);
		count += rig_counter(0, VB_COUNTER_PROBES_SENT) != probes;
		/* The ports that worked are kept. */
		probes = rig_counter(0, VB_COUNTER_PROBES_SENT);
		perform(opcode, length, depth);
		assert_int_equal(rig_counter(0, VB_COUNTER_PROBES_SENT), probes);
		perform(opcode, length, 1);
	}
	qsort(stalls, CUTS, sizeof(*stalls), compare_times);
	assert_in_range(stalls[CUTS / 2], 0, 2600 * VB_US);
	assert_in_range(stalls[CUTS * 99 / 100], 0, 26 * VB_MS);
	assert_int_equal(rig_counter(0, VB_COUNTER_RECOVERED_BY_PROBE), CUTS);
	assert_int_equal(rig_counter(0, VB_COUNTER_COMPLETER_RETRY_ERR), 0);
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		assert_int_equal(*(uint64_t *)rig.hosts[1].memory, operations);
	rig_stop(NULL);
}

static void a_cut_spine_costs_milliseconds(void **state VB_UNUSED)
{
	for (int depth = 1; depth <= 32; depth += 31) {
		survive_cuts(IBV_WR_RDMA_WRITE, 2048, depth);
		survive_cuts(IBV_WR_SEND, 64, depth);
		survive_cuts(IBV_WR_RDMA_READ, 2048, depth);
		survive_cuts(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, depth);
	}
}

static void strict_waits_out_the_ack_timeout_on_one_path(void **state VB_UNUSED)
{
	vb_time timeout = vb_ack_timeout(usual_terms.timeout);

	start(true, usual_terms);
	rig.network.filter = drop_some;
	to_drop = 1;
	assert_in_range(perform(IBV_WR_SEND, 8, 1), timeout, timeout + VB_MS);
	assert_int_equal(rig_counter(0, VB_COUNTER_RECOVERED_BY_TIMEOUT), 1);
	assert_int_equal(rig_counter(0, VB_COUNTER_SENT_PKTS), 2);
	assert_int_equal(rig_counter(0, VB_COUNTER_PATH_CHANGES), 0);
}

static void a_later_packet_brings_a_nak_and_going_back(void **state VB_UNUSED)
{
	start(true, usual_terms);
	rig.network.filter = drop_some;
	to_drop = 1;
	assert_in_range(perform(IBV_WR_RDMA_WRITE, 4096, 1), 0, 50 * VB_US);
	assert_int_equal(rig_counter(0, VB_COUNTER_RECOVERED_BY_NAK), 1);
	assert_int_equal(rig_counter(0, VB_COUNTER_RETRANSMITTED_PKTS), 4);
}

static vb_time time_to_fail(bool strict, struct terms terms)
{
	vb_time began;

	start(strict, terms);
	perform(IBV_WR_RDMA_WRITE, 8, 1);
	rig.network.loss = 1;
	began = rig.now;
	post(IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(rig_await(sends).status, IBV_WC_RETRY_EXC_ERR);
	assert_in_range(rig_counter(0, VB_COUNTER_PROBES_SENT), 0, 200);
	rig_stop(NULL);
	return rig.now - began;
}

static void with_every_path_dead_both_fail_at_the_same_time(void **state VB_UNUSED)
{
	struct terms terms = usual_terms;

	for (terms.retry_cnt = 0; terms.retry_cnt <= 7; terms.retry_cnt += 7)
		for (terms.timeout = 8; terms.timeout <= 17; terms.timeout += 3) {
			vb_time expected = (terms.retry_cnt + 1) * vb_ack_timeout(terms.timeout);

			assert_int_equal(time_to_fail(true, terms), expected);
			assert_int_equal(time_to_fail(false, terms), expected);
		}
}

static void a_paused_peer_causes_no_error(void **state VB_UNUSED)
{
	struct terms terms = usual_terms;

	terms.timeout = 17;
	terms.retry_cnt = 0;
	start(false, terms);
	perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 1);
	rig.hosts[1].busy_until = rig.now + 100 * VB_MS;
	assert_in_range(perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 32), 100 * VB_MS, 101 * VB_MS);
	assert_int_equal(*(uint64_t *)rig.hosts[1].memory, 33);
	/* What was only late is not sent again. */
	assert_int_equal(rig_counter(0, VB_COUNTER_RETRANSMITTED_PKTS),
			 rig_counter(0, VB_COUNTER_PROBES_SENT));
}

static void a_healthy_link_gets_no_extra_packet(void **state VB_UNUSED)
{
	start(false, usual_terms);
	for (int i = 0; i < 20; i++) {
		perform(IBV_WR_RDMA_WRITE, 1 << 18, 4);
		perform(IBV_WR_RDMA_READ, 1 << 18, 4);
		perform(IBV_WR_SEND, 8, 1);
	}
	assert_int_equal(rig_counter(0, VB_COUNTER_RETRANSMITTED_PKTS), 0);
}

static void probing_stops_once_a_longer_round_trip_is_learnt(void **state VB_UNUSED)
{
	uint64_t probes;

	start(false, usual_terms);
	perform(IBV_WR_SEND, 8, 1);
	rig.network.delay = 5 * VB_MS;
	for (int i = 0; i < 10; i++)
		perform(IBV_WR_SEND, 8, 1);
	probes = rig_counter(0, VB_COUNTER_PROBES_SENT);
	for (int i = 0; i < 10; i++)
		perform(IBV_WR_SEND, 8, 1);
	assert_int_equal(rig_counter(0, VB_COUNTER_PROBES_SENT), probes);
}

static void an_rnr_wait_has_no_probes_and_lasts_as_told(void **state VB_UNUSED)
{
	struct terms terms = usual_terms;

	terms.min_rnr_timer = 20;
	terms.rnr_retry = 3;
	start(false, terms);
	rig_post(qps[0], (struct work){ .opcode = IBV_WR_SEND });
	assert_int_equal(rig_await(sends).status, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_in_range(rig.now, 3 * vb_rnr_delay(20), 3 * vb_rnr_delay(20) + 100 * VB_US);
	assert_int_equal(rig_counter(0, VB_COUNTER_SENT_PKTS), 4);
}

static void rnr_naks_that_probes_cause_spend_no_retry(void **state VB_UNUSED)
{
	struct terms terms = usual_terms;

	terms.min_rnr_timer = 1;
	terms.rnr_retry = 3;
	start(false, terms);
	rig.hosts[1].busy_until = 20 * VB_MS;
	rig_post(qps[0], (struct work){ .opcode = IBV_WR_SEND });
	assert_int_equal(rig_await(sends).status, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_true(rig_counter(0, VB_COUNTER_PROBES_SENT) > 3);
	assert_int_equal(rig_counter(0, VB_COUNTER_RCVD_RNR_ERR),
			 4 + rig_counter(0, VB_COUNTER_PROBES_SENT));
}

static void a_cut_is_survived_while_the_receiver_is_not_ready(void **state VB_UNUSED)
{
	struct terms terms = usual_terms;

	terms.retry_cnt = 0;
	start(false, terms);
	rig.network.filter = avoids_the_cut;
	rig_post(qps[0], (struct work){ .opcode = IBV_WR_SEND });
	for (hash_seed = 0; hash_seed < 20; hash_seed++)
		rig_run_for(100 * VB_MS);
	rig_post_receive(qps[1], 0, 0, 0);
	assert_int_equal(rig_await(sends).status, IBV_WC_SUCCESS);
}

static bool drop_what_rxe_would(const struct vb_packet *packet, const struct vb_parsed *parsed)
{
	uint8_t bytes[VB_MAX_PACKET_BYTES];

	vb_icrc_seal(&packet->flow, 0, memcpy(bytes, packet->bytes, packet->length),
		     packet->length);
	return parsed->headers.opcode != VB_FLUSH_REQUEST ||
	       memcmp(bytes, packet->bytes, packet->length) != 0;
}

static void a_flush_takes_the_form_that_rxe_accepts_once_one_is_lost(void **state VB_UNUSED)
{
	start(false, usual_terms);
	perform(VB_WR_FLUSH, 8, 1);
	assert_int_equal(rig_counter(0, VB_COUNTER_SENT_PKTS), 1);
	rig.network.filter = drop_what_rxe_would;
	perform(VB_WR_FLUSH, 8, 1);
	perform(VB_WR_FLUSH, 8, 4);
	assert_int_equal(rig_counter(0, VB_COUNTER_PROBES_SENT), 1);
}

static void a_drained_queue_finishes_what_it_began_and_no_more(void **state VB_UNUSED)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD };
	struct ibv_wc wc;

	start(false, usual_terms);
	rig.network.loss = 0.05;
	post(IBV_WR_RDMA_WRITE, 1 << 20);
	post(IBV_WR_RDMA_READ, 8);
	assert_int_equal(vb_qp_modify(qps[0], &attr, IBV_QP_STATE), 0);
	rig_run_for(VB_SECOND);
	assert_int_equal(rig_await(sends).opcode, IBV_WC_RDMA_WRITE);
	assert_int_equal(vb_cq_poll(sends, 1, &wc, NULL), 0);
	attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(vb_qp_modify(qps[0], &attr, IBV_QP_STATE), 0);
	assert_int_equal(rig_await(sends).status, IBV_WC_SUCCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_cut_spine_costs_milliseconds),
		RIG_TEST(strict_waits_out_the_ack_timeout_on_one_path),
		RIG_TEST(a_later_packet_brings_a_nak_and_going_back),
		RIG_TEST(with_every_path_dead_both_fail_at_the_same_time),
		RIG_TEST(a_paused_peer_causes_no_error),
		RIG_TEST(a_healthy_link_gets_no_extra_packet),
		RIG_TEST(probing_stops_once_a_longer_round_trip_is_learnt),
		RIG_TEST(an_rnr_wait_has_no_probes_and_lasts_as_told),
		RIG_TEST(rnr_naks_that_probes_cause_spend_no_retry),
		RIG_TEST(a_cut_is_survived_while_the_receiver_is_not_ready),
		RIG_TEST(a_flush_takes_the_form_that_rxe_accepts_once_one_is_lost),
		RIG_TEST(a_drained_queue_finishes_what_it_began_and_no_more),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
