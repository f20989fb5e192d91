/* The production transport across a broken fabric, in virtual time. */
#include "sim/sim.h"
#include "fabric/rig.h"

#define BUFFER_BYTES (1 << 20)
#define TIMEOUT 14 /* 67 ms */

static struct vb_sim sim;
static struct vb_sim_end client, server;
static uint64_t counters[VB_COUNTER_COUNT];

static void stirred(struct vb_sim *simulation VB_UNUSED, struct vb_sim_host *host VB_UNUSED)
{
}

static void begin(bool strict, const struct vb_plan *plan)
{
	static const struct vb_sim_ops ops = { .stirred = stirred };

	sim = (struct vb_sim){ .ops = &ops, .host_count = 2, .strict = strict };
	sim.ack_timeout = TIMEOUT;
	memset(&client, 0, sizeof(client));
	memset(&server, 0, sizeof(server));
	assert_int_equal(vb_sim_init(&sim, plan), 0);
	assert_int_equal(vb_sim_end_init(&client, &sim.hosts[0], 4, BUFFER_BYTES), 0);
	assert_int_equal(vb_sim_end_init(&server, &sim.hosts[1], 4, BUFFER_BYTES), 0);
	assert_int_equal(vb_sim_connect(&client, &server), 0);
}

static void end(void)
{
	vb_sim_count(&sim, counters);
	vb_sim_end_fini(&client);
	vb_sim_end_fini(&server);
	vb_sim_fini(&sim);
}

static enum ibv_wc_status perform(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_wc wc;

	assert_int_equal(vb_sim_post(&client, opcode, 0, length), 0);
	while (vb_cq_poll(&client.cq, 1, &wc, NULL) == 0)
		assert_true(vb_sim_step(&sim));
	return wc.status;
}

static vb_time time_to_fail(bool strict)
{
	vb_time start;

	begin(strict, plan_from("events: [{cut: all}]"));
	start = sim.now;
	assert_int_equal(perform(IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR);
	end();
	return sim.now - start;
}

static void with_every_path_dead_adaptive_fails_when_strict_does(void **state VB_UNUSED)
{
	assert_int_equal(time_to_fail(true), 8 * vb_ack_timeout(TIMEOUT));
	assert_int_equal(counters[VB_COUNTER_PROBES_SENT], 0);
	assert_int_equal(time_to_fail(false), 8 * vb_ack_timeout(TIMEOUT));
	assert_true(counters[VB_COUNTER_PROBES_SENT] > 0);
}

static bool survives(bool strict, vb_time outage)
{
	enum ibv_wc_status status;

	begin(strict, plan_from("events: [{cut: all, for: %lldns}]", (long long)outage));
	status = perform(IBV_WR_RDMA_WRITE, 8);
	end();
	return status == IBV_WC_SUCCESS;
}

/* The lab takes the time of the last retry for the longest outage that a policy survives. */
static void an_outage_is_survived_up_to_the_last_retry(void **state VB_UNUSED)
{
	vb_time last_retry = 7 * vb_ack_timeout(TIMEOUT);

	assert_true(survives(true, last_retry - VB_US));
	assert_false(survives(true, last_retry + VB_US));
	assert_true(survives(false, last_retry - VB_US));
}

static void a_healthy_link_carries_no_extra_packet(void **state VB_UNUSED)
{
	begin(false, plan_from("events: [{delay: 200us}, {jitter: 50us}]"));
	for (int i = 0; i < 500; i++)
		assert_int_equal(perform(i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 16384), 0);
	end();
	assert_int_equal(counters[VB_COUNTER_RETRANSMITTED_PKTS], 0);
}

static void a_bottleneck_is_filled_and_its_marks_are_heeded(void **state VB_UNUSED)
{
	vb_time start, ideal = 8 * (vb_time)BUFFER_BYTES * 8;

	begin(false, plan_from("events: [{rate: 1Gbit/s, ecn: 32KiB}]"));
	start = sim.now;
	for (int i = 0; i < 8; i++)
		assert_int_equal(perform(IBV_WR_RDMA_WRITE, BUFFER_BYTES), 0);
	end();
	assert_in_range(sim.now - start, ideal, ideal * 5 / 4);
	assert_true(counters[VB_COUNTER_ECN_MARKED] > 0);
	assert_true(counters[VB_COUNTER_CNP_HANDLED] > 0);
	assert_int_equal(counters[VB_COUNTER_FAULT_DROPS], 0);
}

static void exchange_through_chaos(int seed)
{
	uint64_t sum;

	begin(false,
	      plan_from("seed: %d\ntopology: {reroute: never}\nevents: [{loss: 2%%},\n"
			"{burst-loss: 0.2%%}, {jitter: 30us}, {reorder: 2%%}, {corrupt: 2%%},\n"
			"{duplicate: 2%%}, {flap: spine0, down: 5ms, up: 3ms}]",
			seed));
	for (int i = 0; i < 50; i++)
		assert_int_equal(perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8), 0);
	memcpy(&sum, server.buffer, sizeof(sum));
	for (uint32_t i = 0; i < 100000; i++)
		client.buffer[i] = (uint8_t)vb_mix64(i + seed);
	assert_int_equal(perform(IBV_WR_RDMA_WRITE, 100000), 0);
	memset(client.buffer, 0, 100000);
	assert_int_equal(perform(IBV_WR_RDMA_READ, 100000), 0);
	for (uint32_t i = 0; i < 100000; i++) {
		if (sum != 50 || client.buffer[i] != (uint8_t)vb_mix64(i + seed))
			fail_msg("seed %d: the sum is %d, or byte %u is wrong", seed, (int)sum, i);
	}
	end();
}

static void data_survives_every_fault_at_once(void **state VB_UNUSED)
{
	for (int seed = 1; seed <= 100; seed++)
		exchange_through_chaos(seed);
}

/* Several requests of each kind are in flight at once, on a path that the seed chooses. */
static void stream_through_faults(int seed)
{
	enum {
		PART = BUFFER_BYTES / 4
	};
	uint64_t bits = vb_mix64(seed);
	struct ibv_wc wc;

	begin(false,
	      plan_from("seed: %d\nevents: [{loss: %.1f%%}, {burst-loss: 0.%d%%}, {delay: %dus},\n"
			"{reorder: %d%%, by: %dus}]",
			seed, (double)(bits % 40) / 10, (int)(bits >> 8 & 3),
			1 << (bits >> 16) % 13, (int)(bits >> 24 & 3), 10 << (bits >> 32 & 7)));
	for (uint32_t i = 0; i < PART; i++)
		client.buffer[i] = (uint8_t)vb_mix64(i + bits);
	for (uint32_t part = 0; part < 4; part++)
		assert_int_equal(vb_sim_post(&client, part ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
					     part * PART, PART),
				 0);
	for (uint32_t part = 0; part < 4; part++) {
		while (vb_cq_poll(&client.cq, 1, &wc, NULL) == 0)
			if (!vb_sim_step(&sim) || sim.now > 10 * VB_SECOND)
				fail_msg("seed %d: request %u hangs", seed, part);
		if (wc.status || memcmp(client.buffer + part * PART, server.buffer, PART) != 0)
			fail_msg("seed %d: request %u has status %d, or a wrong byte", seed, part,
				 wc.status);
	}
	end();
}

static void no_seed_of_loss_reordering_and_delay_gives_a_wrong_byte(void **state VB_UNUSED)
{
	for (int seed = 1; seed <= 300; seed++)
		stream_through_faults(seed);
}

static void one_seed_gives_the_same_packets(void **state VB_UNUSED)
{
	uint64_t digest;

	exchange_through_chaos(7);
	digest = sim.digest;
	exchange_through_chaos(8);
	assert_int_not_equal(sim.digest, digest);
	exchange_through_chaos(7);
	assert_int_equal(sim.digest, digest);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(with_every_path_dead_adaptive_fails_when_strict_does),
		cmocka_unit_test(an_outage_is_survived_up_to_the_last_retry),
		cmocka_unit_test(a_healthy_link_carries_no_extra_packet),
		cmocka_unit_test(a_bottleneck_is_filled_and_its_marks_are_heeded),
		cmocka_unit_test(data_survives_every_fault_at_once),
		cmocka_unit_test(no_seed_of_loss_reordering_and_delay_gives_a_wrong_byte),
		cmocka_unit_test(one_seed_gives_the_same_packets),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
