/*
 * Random work over a faulty network, against a model: each message arrives once, whole and in
 * order, or the QP fails with the right status. `test_roce_model SEED [COUNT]` repeats a run.
 */
#include "transport/roce/rig.h"

#include <stdlib.h>

#define MOST_STREAMS 6
#define MOST_OPS 24
#define SLOT 8192
/* A stream's memory, at the same offsets on both hosts: a slot for each operation, then a word. */
#define STREAM_BYTES ((MOST_OPS + 1) * SLOT)

#define check(condition)                                                                           \
	do {                                                                                       \
		if (!(condition))                                                                  \
			fail_msg("seed %llu: %s", (unsigned long long)rig.setup.seed, #condition); \
	} while (0)

struct op {
	struct work work;
	uint64_t pattern;
	uint64_t before, after; /* the stream's word */
};

/* One direction of a connection. Streams 2n and 2n + 1 face each other. */
struct stream {
	struct vb_qp *from, *to;
	uint8_t *local, *remote;
	struct op ops[MOST_OPS];
	uint32_t count, posted, completed;
	uint32_t succeeded;
	uint32_t offered,
		received; /* no receive request from here on is posted, or has completed */
	bool failed;
};

static uint64_t first_seed, seed_count = 2500;
static struct stream streams[MOST_STREAMS];
static uint32_t stream_count;
static struct terms terms;
static bool harsh; /* retries may run out */
static uint64_t statuses[IBV_WC_GENERAL_ERR];

static uint32_t below(uint32_t bound)
{
	return vb_random_below(&rig.random, bound);
}

static bool takes_receive(const struct op *op)
{
	return op->work.opcode >= IBV_WR_RDMA_WRITE_WITH_IMM &&
	       op->work.opcode <= IBV_WR_SEND_WITH_IMM;
}

static bool carries_data(const struct op *op)
{
	return op->work.opcode <= IBV_WR_SEND_WITH_IMM;
}

static uint32_t any_length(void)
{
	uint32_t mtu = vb_mtu_bytes(terms.mtu);

	switch (below(4)) {
	case 0:
		return below(16);
	case 1:
		return mtu * (1 + below(2)) - below(2);
	case 2:
		return mtu + below(3);
	default:
		return below(SLOT + 1);
	}
}

static void plan_word_op(struct op *op, uint32_t word_offset)
{
	struct work *work = &op->work;

	work->remote = word_offset;
	work->length = sizeof(uint64_t);
	work->operand = vb_random_next(&rig.random);
	work->compare = op->before + below(2);
	if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		op->after = op->before + work->operand;
	else if (work->opcode == VB_WR_ATOMIC_WRITE ||
		 (work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP && work->compare == op->before))
		op->after = work->operand;
}

/* It fetches what the WRITE just before it has put there, or else a slot of its own. */
static void plan_read(struct stream *stream, struct op *op)
{
	if (op != stream->ops && op[-1].work.opcode == IBV_WR_RDMA_WRITE) {
		op->work.remote = op[-1].work.remote;
		op->work.length = op[-1].work.length;
		op->pattern = op[-1].pattern;
	} else {
		fill_pattern(stream->remote + op->work.remote, op->work.length, op->pattern);
	}
}

static void plan_op(struct stream *stream, uint32_t index)
{
	static const unsigned opcodes[] = {
		IBV_WR_RDMA_WRITE,	     IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,	     IBV_WR_RDMA_READ,		 IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,	 VB_WR_FLUSH,
		VB_WR_ATOMIC_WRITE,
	};
	uint32_t number = stream - streams, base = number * STREAM_BYTES;
	struct op *op = &stream->ops[index];

	op->work = (struct work){
		.id = number * MOST_OPS + index,
		.opcode = opcodes[below(terms.type == IBV_QPT_RC ? VB_LEN(opcodes) : 4)],
		.flags = rig_chance(0.1) ? IBV_SEND_FENCE : 0,
		.local = base + index * SLOT,
		.remote = base + index * SLOT,
		.length = any_length(),
		.immediate = below(UINT32_MAX),
	};
	op->pattern = op->work.id + 1;
	op->before = op->after = index ? op[-1].after : 0;
	if (carries_data(op))
		fill_pattern(stream->local + op->work.local, op->work.length, op->pattern);
	else if (op->work.opcode == IBV_WR_RDMA_READ)
		plan_read(stream, op);
	else
		plan_word_op(op, base + MOST_OPS * SLOT);
	if (harsh && op->work.length && rig_chance(0.005) && !takes_receive(op))
		op->work.wrong_bits = 0x100;
}

static double any_chance(double most)
{
	return below(3) ? most * vb_random_unit(&rig.random) : 0;
}

static void plan_run(uint64_t seed, enum ibv_qp_type type)
{
	uint64_t bits = vb_mix64(seed);

	rig_start((struct setup){
		.seed = seed,
		.ipv6 = bits & 1,
		.strict_hosts = bits & 2 ? bits >> 8 & 3 : 0,
		.capacity = bits & 4 ? 16384 : 0,
	});
	harsh = type == IBV_QPT_RC && rig_chance(0.3);
	terms = (struct terms){
		.type = type,
		.mtu = IBV_MTU_256 + below(5),
		.psn = below(2) ? VB_PSN_MASK - below(60) : below(VB_PSN_MASK),
		.timeout = 10 + below(4),
		.retry_cnt = harsh ? below(8) : 7,
		.rnr_retry = harsh ? below(8) : 7,
		.min_rnr_timer = 1 + below(12),
		.rd_atomic = 1 + below(VB_MAX_RD_ATOMIC),
	};
	rig.network = (struct network){
		.delay = (1 + below(100)) * VB_US,
		.loss = any_chance(harsh ? 0.4 : 0.05),
		.duplication = any_chance(0.1),
		.reordering = any_chance(0.1),
		.corruption = any_chance(0.02),
		.trains = seed % 2,
	};
	stream_count = 2 * (1 + below(MOST_STREAMS / 2));
	for (uint32_t i = 0; i < stream_count; i++) {
		static struct vb_qp *qps[2];

		if (i % 2 == 0)
			rig_connect(qps, terms);
		streams[i] = (struct stream){
			.from = qps[i % 2],
			.to = qps[1 - i % 2],
			.local = rig.hosts[i % 2].memory,
			.remote = rig.hosts[1 - i % 2].memory,
			.count = below(MOST_OPS + 1),
		};
		for (uint32_t index = 0; index < streams[i].count; index++)
			plan_op(&streams[i], index);
	}
}

static void check_success(const struct stream *stream, const struct op *op)
{
	const struct work *work = &op->work;
	uint64_t word;

	check(!work->wrong_bits && !stream->failed);
	if (carries_data(op))
		check(has_pattern(stream->remote + work->remote, work->length, op->pattern));
	else if (work->opcode == IBV_WR_RDMA_READ)
		check(has_pattern(stream->local + work->local, work->length, op->pattern));
	memcpy(&word, stream->local + work->local, sizeof(word));
	if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	    work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		check(word == op->before);
}

static void check_failure(const struct stream *stream, const struct op *op,
			  enum ibv_wc_status status)
{
	check(harsh && vb_qp_state(stream->from) == IBV_QPS_ERR);
	if (stream->failed)
		check(status == IBV_WC_WR_FLUSH_ERR);
	else if (status == IBV_WC_REM_ACCESS_ERR)
		check(op->work.wrong_bits);
	else if (status == IBV_WC_RNR_RETRY_EXC_ERR)
		check(takes_receive(op) && terms.rnr_retry < 7);
	else if (status == IBV_WC_WR_FLUSH_ERR) /* its responder has refused something */
		check(rig_counter((stream - streams) % 2, VB_COUNTER_REMOTE_ACCESS_ERRORS));
	else
		check(status == IBV_WC_RETRY_EXC_ERR);
}

static void take_send_completion(const struct ibv_wc *wc)
{
	struct stream *stream = &streams[wc->wr_id / MOST_OPS];
	const struct op *op = &stream->ops[stream->completed];

	check(wc->wr_id % MOST_OPS == stream->completed++);
	statuses[wc->status]++;
	if (wc->status != IBV_WC_SUCCESS) {
		check_failure(stream, op, wc->status);
		stream->failed = true;
	} else if (terms.type == IBV_QPT_RC) {
		check_success(stream, op);
		stream->succeeded++;
	}
}

static void check_message(const struct stream *stream, const struct op *op, uint32_t buffer,
			  const struct ibv_wc *wc)
{
	bool is_write = op->work.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

	check(wc->opcode == (is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	check(wc->byte_len == op->work.length);
	check(has_pattern(stream->remote + (is_write ? op->work.remote : buffer), wc->byte_len,
			  op->pattern));
	check(!(wc->wc_flags & IBV_WC_WITH_IMM) == (op->work.opcode == IBV_WR_SEND));
	check(op->work.opcode == IBV_WR_SEND || wc->imm_data == op->work.immediate);
}

static void take_receive_completion(const struct ibv_wc *wc)
{
	struct stream *stream = &streams[wc->wr_id / MOST_OPS];
	uint32_t index = wc->wr_id % MOST_OPS;

	if (wc->status != IBV_WC_SUCCESS) {
		check(harsh && wc->status == IBV_WC_WR_FLUSH_ERR);
		return;
	}
	check(index >= stream->received && index < stream->posted);
	for (; stream->received < index; stream->received++)
		check(!takes_receive(&stream->ops[stream->received]));
	stream->received++;
	check_message(stream, &stream->ops[index], stream->ops[index].work.remote, wc);
}

static void poll_hosts(void (*take_receive)(const struct ibv_wc *))
{
	struct ibv_wc wc;

	for (int host = 0; host < 2; host++) {
		while (vb_cq_poll(&rig.hosts[host].recv_cq, 1, &wc, NULL) == 1)
			take_receive(&wc);
		while (vb_cq_poll(&rig.hosts[host].send_cq, 1, &wc, NULL) == 1)
			take_send_completion(&wc);
	}
}

/* Receive requests come at their own pace, and so are sometimes late. */
static void post_some(struct stream *stream)
{
	for (uint32_t n = below(8); n && stream->offered < stream->count; n--) {
		const struct op *op = &stream->ops[stream->offered++];

		if (takes_receive(op))
			rig_post_receive(stream->to, op->work.id, op->work.remote, SLOT);
	}
	for (uint32_t n = below(8); n && stream->posted < stream->count; n--)
		rig_post(stream->from, stream->ops[stream->posted++].work);
}

static bool all_complete(void)
{
	for (uint32_t i = 0; i < stream_count; i++)
		if (streams[i].completed < streams[i].count)
			return false;
	return true;
}

/* The word shows every atomic that succeeded, once, and perhaps some whose answers were lost. */
static void check_outcome(const struct stream *stream)
{
	uint32_t done = stream->succeeded;
	uint64_t word;
	bool explained;

	memcpy(&word, stream->remote + (stream - streams) * STREAM_BYTES + MOST_OPS * SLOT,
	       sizeof(word));
	explained = word == (done ? stream->ops[done - 1].after : 0);
	for (uint32_t i = done; i < stream->count; i++)
		explained |= word == stream->ops[i].after;
	check(explained);
	for (uint32_t i = stream->received; i < done; i++)
		check(!takes_receive(&stream->ops[i]));
}

static void reliable_run(uint64_t seed)
{
	plan_run(seed, IBV_QPT_RC);
	while (!all_complete()) {
		vb_time until = rig.now + below(400) * VB_US;

		check(rig.now < 10 * VB_SECOND);
		post_some(&streams[below(stream_count)]);
		do
			poll_hosts(take_receive_completion);
		while (rig_step(until));
	}
	rig_run_for(100 * VB_MS);
	poll_hosts(take_receive_completion);
	check(!rig.timers.root);
	for (uint32_t i = 0; i < stream_count; i++)
		check_outcome(&streams[i]);
	rig_stop(NULL);
}

static void rc_delivers_once_whole_and_in_order_or_fails(void **state VB_UNUSED)
{
	for (uint64_t i = 0; i < seed_count; i++)
		reliable_run(first_seed + i);
	if (seed_count < 1000)
		return;
	assert_true(statuses[IBV_WC_SUCCESS] > 10 * seed_count);
	assert_true(statuses[IBV_WC_RETRY_EXC_ERR] && statuses[IBV_WC_RNR_RETRY_EXC_ERR] &&
		    statuses[IBV_WC_REM_ACCESS_ERR]);
}

static uint32_t unreliable_buffer(uint64_t id)
{
	return MOST_STREAMS * STREAM_BYTES + id * SLOT;
}

static uint64_t unreliable_messages;

/* Whatever arrives is some message, whole. The immediate data say which. */
static void take_unreliable_completion(const struct ibv_wc *wc)
{
	const struct stream *stream = &streams[wc->wr_id / MOST_OPS];
	const struct op *op = stream->ops;

	check(wc->status == IBV_WC_SUCCESS);
	while (op < &stream->ops[stream->count - 1] && op->work.immediate != wc->imm_data)
		op++;
	check_message(stream, op, unreliable_buffer(wc->wr_id), wc);
	unreliable_messages++;
}

static void uc_delivers_whole_messages_or_nothing(void **state VB_UNUSED)
{
	for (uint64_t seed = first_seed; seed < first_seed + (seed_count + 4) / 5; seed++) {
		plan_run(seed, IBV_QPT_UC);
		rig.network.duplication = 0; /* UC would deliver a message twice */
		for (struct stream *stream = streams; stream < streams + stream_count; stream++)
			for (struct op *op = stream->ops; op < stream->ops + stream->count; op++) {
				op->work.opcode |= 1; /* with immediate data */
				rig_post_receive(stream->to, op->work.id,
						 unreliable_buffer(op->work.id), SLOT);
				rig_post(stream->from, op->work);
			}
		rig_run_for(VB_SECOND);
		poll_hosts(take_unreliable_completion);
		check(all_complete());
		rig_stop(NULL);
	}
	assert_true(seed_count < 1000 || unreliable_messages > seed_count);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(rc_delivers_once_whole_and_in_order_or_fails),
		RIG_TEST(uc_delivers_whole_messages_or_nothing),
	};

	if (argc > 1) {
		first_seed = strtoull(argv[1], NULL, 0);
		seed_count = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
