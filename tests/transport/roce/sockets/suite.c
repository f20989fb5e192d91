/* Shared memory and the wire together. It runs without --wire, and gives that to some peers. */
#include "harness/suite.h"

#define SENDERS 3
#define ROUNDS 20
#define LENGTH 5000
#define BURST 10

static uint64_t counter(const char *name)
{
	char path[128], text[32] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/verbena0/ports/1/hw_counters/%s", name);
	file = fopen(path, "r");
	require(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10);
}

/* Node 1 is an ordinary neighbour, node 2 has --wire, and node 3 is another host. */
static struct end *open_sender(int node)
{
	static const char *const launchers[] = {
		[1] = "",
		[2] = "env VERBENA_WIRE=1",
		[3] = "env VERBENA_DIR=\"$VERBENA_DIR-other\" "
		      "VERBENA_ADDRESS=\"$VB_OTHER_ADDRESS\"",
	};

	nodes_configure(launchers[node]);
	return open_end(node);
}

static void one_cq_and_srq_are_fed_both_ways(void)
{
	uint64_t by_wire = counter("rcvd_bytes");
	struct end *senders[SENDERS], *receivers[SENDERS];
	uint32_t seen[SENDERS] = { 0 };

	spec.srq_size = SENDERS * ROUNDS;
	for (int i = 0; i < SENDERS; i++) {
		receivers[i] = i ? open_sibling(receivers[0]) : open_end(0);
		senders[i] = open_sender(i + 1);
		connect_ends(senders[i], receivers[i]);
		fill(senders[i], 0, LENGTH, i + 1);
	}
	for (uint32_t i = 0; i < SENDERS * ROUNDS; i++)
		post_receive(receivers[0], i, i * LENGTH, LENGTH);
	for (uint32_t i = 0; i < SENDERS * ROUNDS; i++) {
		struct work work = work_for(senders[i % SENDERS], IBV_WR_SEND_WITH_IMM, LENGTH);

		work.wr.imm_data = i;
		post(senders[i % SENDERS], work);
	}
	for (uint32_t i = 0; i < SENDERS * ROUNDS; i++) {
		struct ibv_wc wc = next_completion(receivers[0]);
		uint32_t sender = wc.imm_data % SENDERS;

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(wc.qp_num, receivers[sender]->self.qpn);
		assert_int_equal(wc.imm_data / SENDERS, seen[sender]++);
		expect_bytes(receivers[0], wc.wr_id * LENGTH, LENGTH, sender + 1);
	}
	assert_true(counter("rcvd_bytes") - by_wire >= (SENDERS - 1) * ROUNDS * LENGTH);
	assert_true(counter("shm_mapped_bytes") + counter("shm_cross_copy_bytes") +
			    counter("shm_ring_bytes") >=
		    ROUNDS * LENGTH);
}

static void datagrams_pass_between_processes_with_and_without_wire(void)
{
	struct end *plain = open_end(0), *wired = open_sender(2);

	connect_ends(plain, wired);
	expect_working(plain, wired);
	expect_working(wired, plain);
}

static int poll_for_a_while(void *object, void *args)
{
	struct end *end = object;
	int64_t until = now_ms() + 5;
	struct ibv_wc wc;

	(void)args;
	while (now_ms() < until)
		if (ibv_poll_cq(end->cq, 1, &wc))
			return EIO;
	return 0;
}

static void a_target_that_stops_polling_is_still_served(void)
{
	struct end *source = open_end(0), *target = open_sender(2);

	connect_ends(source, target);
	for (unsigned round = 1; round <= 5; round++) {
		assert_ok(end_call(target, poll_for_a_while, NULL, 0));
		fill(source, 0, LENGTH, round);
		perform(source, work_for(source, IBV_WR_RDMA_WRITE, LENGTH));
		expect_bytes(target, 0, LENGTH, round);
	}
}

static int post_a_burst(void *object, void *args)
{
	struct work *work = args;
	int err = poll_for_a_while(object, NULL);

	for (int i = 0; !err && i < BURST; i++) {
		work->sge[0].addr += sizeof(uint64_t);
		work->wr.wr.rdma.remote_addr += sizeof(uint64_t);
		err = post_directly(object, work);
	}
	return err;
}

static void a_burst_leaves_though_the_program_never_polls_again(void)
{
	struct end *target = open_end(0), *source = open_sender(2);
	struct work work;

	connect_ends(source, target);
	fill(source, sizeof(uint64_t), BURST * sizeof(uint64_t), 1);
	work = work_for(source, IBV_WR_RDMA_WRITE, sizeof(uint64_t));
	assert_ok(on_node(source, post_a_burst, &work));
	await_bytes(target, sizeof(uint64_t), BURST * sizeof(uint64_t), 1);
}

static const struct test_case mixed_cases[] = {
	CASE(one_cq_and_srq_are_fed_both_ways, 0),
	CASE(datagrams_pass_between_processes_with_and_without_wire, ON_UD),
	CASE(a_target_that_stops_polling_is_still_served, 0),
	CASE(a_burst_leaves_though_the_program_never_polls_again, 0),
	{ 0 },
};

const struct topic topics[] = { { "mixed", mixed_cases }, { 0 } };
