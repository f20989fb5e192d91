/* Hand-made packets, good and bad: what each is answered with, counted as, and allowed to touch. */
#include "transport/roce/proto/icrc.h"
#include "transport/roce/rig.h"
#include "util/bytes.h"

#define PSN 100
#define MTU 1024

static struct vb_qp *qps[2];
static struct vb_headers responses[64];
static size_t answer_count;

static bool record(const struct vb_packet *packet VB_UNUSED, const struct vb_parsed *parsed)
{
	responses[answer_count++ % VB_LEN(responses)] = parsed->headers;
	return false;
}

static void start(enum ibv_qp_type type)
{
	struct terms terms = usual_terms;

	terms.type = type;
	rig_start((struct setup){ 0 });
	rig_connect(qps, terms);
	rig.network.filter = record;
	answer_count = 0;
}

static struct vb_headers request(enum vb_opcode opcode, uint32_t psn, uint32_t length)
{
	return (struct vb_headers){
		.opcode = opcode,
		.psn = psn,
		.ack_request = true,
		.request = { .rkey = rig.hosts[1].mr.key, .length = length, .operand = 1 },
	};
}

static void inject(struct vb_headers headers, uint32_t payload_length)
{
	rig_inject(qps[1], headers, payload_length, NULL);
}

static void expect_answer(size_t index, uint32_t psn, uint8_t syndrome)
{
	assert_true(index < answer_count);
	assert_int_equal(responses[index].psn, psn);
	assert_int_equal(responses[index].syndrome, syndrome);
}

static void expect_untouched_from(uint32_t offset)
{
	static const uint8_t zeroes[RIG_MEMORY];

	assert_memory_equal(rig.hosts[1].memory + offset, zeroes, RIG_MEMORY - offset);
}

static void reseal(struct vb_packet *packet, uint8_t *bytes)
{
	vb_icrc_seal(&packet->flow, 0, bytes, packet->length);
}

static void flip_a_bit(struct vb_packet *packet VB_UNUSED, uint8_t *bytes)
{
	bytes[30] ^= 1;
}

static void come_from_elsewhere(struct vb_packet *packet, uint8_t *bytes)
{
	packet->flow.source.bytes[14] = 9;
	reseal(packet, bytes);
}

static void go_to_another_address(struct vb_packet *packet, uint8_t *bytes)
{
	packet->flow.dest.bytes[14] = 9;
	reseal(packet, bytes);
}

static void cut_within_the_reth(struct vb_packet *packet, uint8_t *bytes)
{
	packet->length = 24;
	reseal(packet, bytes);
}

static void cut_within_the_bth(struct vb_packet *packet, uint8_t *bytes VB_UNUSED)
{
	packet->length = 8;
}

static void cut_within_a_word(struct vb_packet *packet, uint8_t *bytes)
{
	packet->length--;
	reseal(packet, bytes);
}

static void raise_the_version(struct vb_packet *packet, uint8_t *bytes)
{
	bytes[1] |= 1;
	reseal(packet, bytes);
}

static void change_partition(struct vb_packet *packet, uint8_t *bytes)
{
	vb_put_be16(bytes + 2, 0x8001);
	reseal(packet, bytes);
}

static void change_qp(struct vb_packet *packet, uint8_t *bytes)
{
	bytes[7]++;
	reseal(packet, bytes);
}

static void change_service(struct vb_packet *packet, uint8_t *bytes)
{
	bytes[0] |= VB_UC;
	reseal(packet, bytes);
}

static void strays_are_dropped_and_counted(void **state VB_UNUSED)
{
	static const struct {
		void (*tamper)(struct vb_packet *, uint8_t *);
		enum vb_counter counter;
	} cases[] = {
		{ flip_a_bit, VB_COUNTER_ICRC_ERRORS },
		{ come_from_elsewhere, VB_COUNTER_BAD_SOURCE },
		{ go_to_another_address, VB_COUNTER_BAD_SOURCE },
		{ cut_within_the_reth, VB_COUNTER_BAD_LENGTH },
		{ cut_within_the_bth, VB_COUNTER_BAD_LENGTH },
		{ cut_within_a_word, VB_COUNTER_BAD_LENGTH },
		{ raise_the_version, VB_COUNTER_BAD_HEADER },
		{ change_partition, VB_COUNTER_BAD_PKEY },
		{ change_qp, VB_COUNTER_BAD_QP },
		{ change_service, VB_COUNTER_BAD_OPCODE },
	};

	start(IBV_QPT_RC);
	for (size_t i = 0; i < VB_LEN(cases); i++) {
		uint64_t before = rig_counter(1, cases[i].counter);

		rig_inject(qps[1], request(VB_WRITE_ONLY, PSN, 64), 64, cases[i].tamper);
		assert_int_equal(rig_counter(1, cases[i].counter), before + 1);
	}
	assert_int_equal(answer_count, 0);
	expect_untouched_from(0);

	inject(request(VB_WRITE_ONLY, PSN, 64), 64);
	expect_answer(0, PSN, VB_ACK_SELECTIVE);
	assert_int_equal(rig.hosts[1].memory[63], 0xee);
	expect_untouched_from(64);
}

static void invalid_requests_are_refused_and_end_the_connection(void **state VB_UNUSED)
{
	static const struct {
		uint8_t opcode;
		uint32_t length, payload;
		uint64_t addr;
		uint32_t wrong_bits;
		enum vb_counter counter;
	} cases[] = {
		{ 0x1f, 0, 0, 0, 0, VB_COUNTER_BAD_OPCODE },
		{ VB_WRITE_MIDDLE, 0, MTU, 0, 0, VB_COUNTER_BAD_OPCODE },
		{ VB_SEND_LAST, 0, 8, 0, 0, VB_COUNTER_BAD_OPCODE },
		{ VB_WRITE_ONLY, 8, 16, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_WRITE_ONLY, 16, 8, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_WRITE_ONLY, 2 * MTU, 2 * MTU, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_WRITE_FIRST, 2 * MTU, MTU / 2, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_WRITE_FIRST, MTU, MTU, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_READ_REQUEST, 8, 8, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_READ_REQUEST, UINT32_MAX, 0, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_ATOMIC_WRITE_REQUEST, 16, 0, 0, 0, VB_COUNTER_BAD_LENGTH },
		{ VB_FETCH_ADD, 8, 0, 4, 0, VB_COUNTER_INVALID_REQUESTS },
		{ VB_WRITE_ONLY, 8, 8, 0, 1, VB_COUNTER_REMOTE_ACCESS_ERRORS },
		{ VB_FETCH_ADD, 8, 0, 0, 0x100, VB_COUNTER_REMOTE_ACCESS_ERRORS },
		{ VB_READ_REQUEST, 8, 0, RIG_MEMORY - 4, 0, VB_COUNTER_REMOTE_ACCESS_ERRORS },
		{ VB_WRITE_ONLY, 8, 8, UINT64_MAX - 3, 0, VB_COUNTER_REMOTE_ACCESS_ERRORS },
		{ VB_WRITE_FIRST, MTU + 1, MTU, RIG_MEMORY - MTU, 0,
		  VB_COUNTER_REMOTE_ACCESS_ERRORS },
	};

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		bool access = cases[i].counter == VB_COUNTER_REMOTE_ACCESS_ERRORS;
		struct vb_headers headers;

		start(IBV_QPT_RC);
		headers = request(cases[i].opcode, PSN, cases[i].length);
		headers.request.addr = cases[i].addr;
		headers.request.rkey ^= cases[i].wrong_bits;
		inject(headers, cases[i].payload);
		expect_answer(0, PSN, access ? VB_NAK_ACCESS : VB_NAK_INVALID_REQUEST);
		assert_int_equal(rig_counter(1, cases[i].counter), 1);
		assert_int_equal(vb_qp_state(qps[1]), IBV_QPS_ERR);
		expect_untouched_from(0);
		rig_stop(NULL);
	}
}

static void a_write_cannot_run_past_its_length(void **state VB_UNUSED)
{
	start(IBV_QPT_RC);
	inject(request(VB_WRITE_FIRST, PSN, MTU + 8), MTU);
	inject(request(VB_WRITE_LAST, PSN + 1, 0), 12);
	expect_answer(1, PSN + 1, VB_NAK_INVALID_REQUEST);
	expect_untouched_from(MTU);
}

static void a_gap_gets_one_nak_after_an_ack_for_what_came(void **state VB_UNUSED)
{
	struct vb_headers quiet;

	start(IBV_QPT_RC);
	quiet = request(VB_WRITE_ONLY, PSN, 8);
	quiet.ack_request = false;
	inject(quiet, 8);
	assert_int_equal(answer_count, 0);
	inject(request(VB_WRITE_ONLY, PSN + 2, 64), 64);
	inject(request(VB_WRITE_ONLY, PSN + 3, 64), 64);
	assert_int_equal(answer_count, 2);
	expect_answer(0, PSN, VB_ACK_SELECTIVE);
	expect_answer(1, PSN + 1, VB_NAK_SEQUENCE);
	assert_int_equal(rig_counter(1, VB_COUNTER_OUT_OF_SEQ_REQUEST), 2);
	expect_untouched_from(8);
}

static void duplicates_are_answered_but_not_carried_out(void **state VB_UNUSED)
{
	uint64_t *word;

	start(IBV_QPT_RC);
	word = (uint64_t *)rig.hosts[1].memory;
	inject(request(VB_WRITE_ONLY, PSN, 8), 8);
	*word = 41;
	inject(request(VB_FETCH_ADD, PSN + 1, 8), 0);
	inject(request(VB_FETCH_ADD, PSN + 1, 8), 0);
	inject(request(VB_WRITE_ONLY, PSN, 8), 8);
	assert_int_equal(*word, 42);
	assert_int_equal(answer_count, 4);
	assert_int_equal(responses[1].original, 41);
	assert_int_equal(responses[2].original, 41);
	expect_answer(3, PSN + 1, VB_ACK_SELECTIVE);
	assert_int_equal(rig_counter(1, VB_COUNTER_DUPLICATE_REQUEST), 2);
}

static void deliver_thrice(struct vb_packet *packet, uint8_t *bytes VB_UNUSED)
{
	vb_roce_receive(&rig.hosts[1].roce, packet, rig.now);
	vb_roce_receive(&rig.hosts[1].roce, packet, rig.now);
}

static void queued_duplicates_of_a_read_get_one_answer(void **state VB_UNUSED)
{
	start(IBV_QPT_RC);
	inject(request(VB_READ_REQUEST, PSN, 3 * MTU), 0);
	rig_inject(qps[1], request(VB_READ_REQUEST, PSN + 1, 2 * MTU), 0, deliver_thrice);
	assert_int_equal(answer_count, 5);
	assert_int_equal(responses[3].opcode, VB_READ_RESPONSE_FIRST);
	assert_int_equal(responses[3].psn, PSN + 1);
	assert_int_equal(responses[4].opcode, VB_READ_RESPONSE_LAST);
}

static void a_late_duplicate_read_of_a_dropped_region_is_harmless(void **state VB_UNUSED)
{
	start(IBV_QPT_RC);
	inject(request(VB_READ_REQUEST, PSN, 8), 0);
	assert_int_equal(vb_mr_revoke(&rig.hosts[1].mr), 0);
	inject(request(VB_READ_REQUEST, PSN, 8), 0);
	assert_int_equal(answer_count, 1);
	assert_int_equal(vb_qp_state(qps[1]), IBV_QPS_RTS);
}

static void a_long_read_goes_in_parts_and_before_a_later_ack(void **state VB_UNUSED)
{
	const uint32_t packets = RIG_MEMORY / MTU;

	start(IBV_QPT_RC);
	inject(request(VB_READ_REQUEST, PSN, RIG_MEMORY), 0);
	inject(request(VB_WRITE_ONLY, PSN + packets, 0), 0);
	assert_in_range(answer_count, 1, packets - 1);
	rig_run_for(VB_MS);
	assert_int_equal(answer_count, packets + 1);
	assert_int_equal(responses[packets % VB_LEN(responses)].opcode, VB_ACKNOWLEDGE);
}

static void acks_are_coalesced(void **state VB_UNUSED)
{
	start(IBV_QPT_RC);
	rig_inject(qps[1], request(VB_WRITE_ONLY, PSN, 8), 8, deliver_thrice);
	assert_int_equal(answer_count, 1);
}

static void echo(uint32_t psn)
{
	answer_count = 0;
	inject(request(VB_WRITE_ONLY, psn, 8), 8);
	rig_post(qps[1], (struct work){ .opcode = IBV_WR_RDMA_WRITE });
	assert_int_equal(answer_count, 2);
}

static void an_ack_follows_a_prompt_reply_or_goes_alone_soon(void **state VB_UNUSED)
{
	start(IBV_QPT_RC);
	echo(PSN);
	assert_int_equal(responses[0].opcode, VB_ACKNOWLEDGE);
	echo(PSN + 1);
	assert_int_equal(responses[1].opcode, VB_ACKNOWLEDGE);

	inject(request(VB_WRITE_ONLY, PSN + 2, 8), 8);
	assert_int_equal(answer_count, 2);
	rig_run_for(50 * VB_US);
	expect_answer(2, PSN + 2, VB_ACK_SELECTIVE);
	echo(PSN + 3);
	assert_int_equal(responses[0].opcode, VB_ACKNOWLEDGE);
}

static void a_held_ack_goes_when_the_qp_does(void **state VB_UNUSED)
{
	start(IBV_QPT_RC);
	echo(PSN);
	inject(request(VB_WRITE_ONLY, PSN + 1, 8), 8);
	assert_int_equal(answer_count, 2);
	vb_qp_modify(qps[1], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	expect_answer(2, PSN + 1, VB_ACK_SELECTIVE);
}

static void responses_that_do_not_fit_their_request_fail_it(void **state VB_UNUSED)
{
	static const struct {
		unsigned posted;
		uint8_t opcode;
		uint32_t payload;
	} cases[] = {
		{ IBV_WR_RDMA_READ, VB_READ_RESPONSE_ONLY, 16 },
		{ IBV_WR_RDMA_READ, VB_ATOMIC_ACKNOWLEDGE, 0 },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, VB_READ_RESPONSE_ONLY, 8 },
		{ IBV_WR_RDMA_WRITE, VB_READ_RESPONSE_ONLY, 8 },
	};

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		start(IBV_QPT_RC);
		rig_post(qps[1], (struct work){ .opcode = cases[i].posted, .length = 8 });
		/* One for a request that was never made is only dropped. */
		inject((struct vb_headers){ .opcode = cases[i].opcode, .psn = PSN + 1 }, 0);
		assert_int_equal(vb_qp_state(qps[1]), IBV_QPS_RTS);
		inject((struct vb_headers){ .opcode = cases[i].opcode, .psn = PSN },
		       cases[i].payload);
		assert_int_equal(rig_await(&rig.hosts[1].send_cq).status, IBV_WC_BAD_RESP_ERR);
		expect_untouched_from(0);
		rig_stop(NULL);
	}
}

static void uc_drops_a_bad_request_in_silence_and_carries_on(void **state VB_UNUSED)
{
	struct vb_headers headers;

	start(IBV_QPT_UC);
	headers = request(VB_WRITE_ONLY, PSN, 8);
	headers.service = VB_UC;
	headers.request.rkey++;
	inject(headers, 8);
	expect_untouched_from(0);
	headers.request.rkey--;
	headers.psn += 50;
	inject(headers, 8);
	assert_int_equal(rig.hosts[1].memory[7], 0xee);
	assert_int_equal(answer_count, 0);
}

static void a_datagram_needs_its_qkey_and_brings_its_ip_header(void **state VB_UNUSED)
{
	struct vb_headers headers = { .service = VB_UD, .opcode = VB_SEND_ONLY, .source_qpn = 77 };
	const uint8_t *ip;
	struct ibv_wc wc;

	start(IBV_QPT_UD);
	rig_post_receive(qps[1], 1, 0, 100);
	inject(headers, 8);
	inject(request(VB_WRITE_ONLY, PSN, 8), 8);
	assert_int_equal(rig_counter(1, VB_COUNTER_BAD_QKEY), 1);
	assert_int_equal(rig_counter(1, VB_COUNTER_BAD_OPCODE), 1);
	expect_untouched_from(0);

	headers.qkey = RIG_QKEY;
	inject(headers, 7);
	wc = rig_await(&rig.hosts[1].recv_cq);
	assert_int_equal(wc.byte_len, VB_GRH_BYTES + 7);
	assert_int_equal(wc.src_qp, 77);
	ip = rig.hosts[1].memory + 20;
	assert_int_equal(ip[0], 0x45);
	assert_memory_equal(ip + 12, "\x0a\0\0\x01\x0a\0\0\x02", 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(strays_are_dropped_and_counted),
		RIG_TEST(invalid_requests_are_refused_and_end_the_connection),
		RIG_TEST(a_write_cannot_run_past_its_length),
		RIG_TEST(a_gap_gets_one_nak_after_an_ack_for_what_came),
		RIG_TEST(duplicates_are_answered_but_not_carried_out),
		RIG_TEST(queued_duplicates_of_a_read_get_one_answer),
		RIG_TEST(a_late_duplicate_read_of_a_dropped_region_is_harmless),
		RIG_TEST(a_long_read_goes_in_parts_and_before_a_later_ack),
		RIG_TEST(acks_are_coalesced),
		RIG_TEST(an_ack_follows_a_prompt_reply_or_goes_alone_soon),
		RIG_TEST(a_held_ack_goes_when_the_qp_does),
		RIG_TEST(responses_that_do_not_fit_their_request_fail_it),
		RIG_TEST(uc_drops_a_bad_request_in_silence_and_carries_on),
		RIG_TEST(a_datagram_needs_its_qkey_and_brings_its_ip_header),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
