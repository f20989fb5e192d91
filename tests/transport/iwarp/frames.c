/* Frames written out by hand, and the Terminate or answer that each must get. */
#include "check.h"

#include <stdlib.h>

#define SIZE 4096

/* Headers without their length. K, L and P stand for the keys RIG_OPEN, _LOCAL_ONLY and _OTHER_PD.
 */
#define WRITE "c1 40 "
#define SEND "41 43 00000000 00000000 00000001 00000000 "
#define READ(msn) "41 41 00000000 00000001 0000000" #msn " 00000000 0000abcd 0000000000000010 "
#define ATOMIC "41 4a 00000000 00000001 00000001 00000000 "
#define START " 0000000000100000 "
#define NEAR_END " 0000000000100ffe "
#define ZERO " 0000000000000000 "
#define ONES " ffffffffffffffff "

static uint32_t slow_crc32c(const uint8_t *bytes, size_t length)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < 8 * length; i++)
		crc = (crc >> 1) ^ ((crc ^ (bytes[i / 8] >> i % 8)) & 1 ? 0x82f63b78 : 0);
	return ~crc;
}

static size_t make_frame(const struct rig *rig, const char *text, uint8_t *frame)
{
	static const char keys[] = "KLP";
	size_t end = 2;

	for (; *text; text++) {
		if (strchr(keys, *text)) {
			vb_put_be32(frame + end, rig->regions[strchr(keys, *text) - keys].key);
			end += 4;
		} else if (*text != ' ') {
			frame[end++] = strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
			text++;
		}
	}
	vb_put_be16(frame, end - 2);
	while (end % 4)
		frame[end++] = 0;
	vb_put_le32(frame + end, slow_crc32c(frame, end));
	return end + 4;
}

static struct rig *new_target(void)
{
	struct vb_mpa_terms terms = { .initiator = true, .crc = true, .ird = 1, .ord = 1 };
	struct rig *rig = rig_new(&terms, SIZE);

	rig_post_recv(rig, 0, 4);
	return rig;
}

static void feed(struct rig *rig, const char *text)
{
	uint8_t frame[128];

	vb_iwarp_receive(&rig->conn, frame, make_frame(rig, text, frame));
}

static void expect_output(struct rig *rig, const char *text)
{
	uint8_t wanted[128], sent[256];
	size_t length = make_frame(rig, text, wanted);

	assert_int_equal(rig_output(rig, sent, sizeof(sent)), length);
	assert_memory_equal(sent, wanted, length);
}

static void expect_terminate(struct rig *rig, uint16_t code)
{
	uint8_t sent[256];

	assert_in_range(rig_output(rig, sent, sizeof(sent)), 28, VB_TERMINATE_MAX_BYTES);
	assert_memory_equal(sent + 2, "\x41\x47\0\0\0\0\0\0\0\2\0\0\0\1\0\0\0\0", 18);
	assert_int_equal(vb_get_be16(sent + 20), code);
	assert_int_equal(vb_qp_state(&rig->qp), IBV_QPS_ERR);
	rig_free(rig);
}

static void each_fault_gets_its_code_and_changes_no_byte(void **state VB_UNUSED)
{
	static const struct {
		uint16_t code;
		const char *frame;
	} cases[] = {
		{ 0x1100, WRITE "deadbeef" START "ff" },
		{ 0x1101, WRITE "K" NEAR_END "ffffff" },
		{ 0x1101, WRITE "K 00000000000fffff ffff" },
		{ 0x1102, WRITE "P" START "ff" },
		{ 0x1103, WRITE "K" ONES "ffff" },
		{ 0x0102, WRITE "L" START "ff" },
		{ 0x1104, "c2 40 K" START "ff" },
		{ 0x0205, "c1 80 K" START "ff" },
		{ 0x0206, "c1 43 K" START "ff" },
		{ 0x0206, "c1 42 K" START "ff" },
		{ 0x0206, "41 4f 00000000 00000000 00000001 00000000" },
		{ 0x0206, "41 43 00000000 00000001 00000001 00000000 ff" },
		{ 0x0206, "41 4b 00000000 00000003 00000001 00000000 00000001" ONES },
		{ 0x0207, "41 43 0000" },
		{ 0x0207, "" },
		{ 0x1201, "41 43 00000000 00000004 00000001 00000000 ff" },
		{ 0x1203, "41 43 00000000 00000000 00000002 00000000 ff" },
		{ 0x1204, "41 43 00000000 00000000 00000001 00000001 ff" },
		{ 0x1205, SEND "ffffffffff" },
		{ 0x1206, "40 43 00000000 00000000 00000001 00000000 ff" },
		{ 0x0109, "41 44 K 00000000 00000001 00000000" },
		{ 0x0100, READ(1) "00000001 deadbeef" START },
		{ 0x0101, READ(1) "00000003 K" NEAR_END },
		{ 0x0102, READ(1) "00000001 L" START },
		{ 0x0103, READ(1) "00000001 P" START },
		{ 0x0104, READ(1) "00000002 K" ONES },
		{ 0x0207, READ(1) "00000001 K" },
		{ 0x0102, ATOMIC "00000000 00000007 L" START ONES ZERO ZERO ONES },
		{ 0x0206, ATOMIC "00000001 00000007 K" START ONES ZERO ZERO ONES },
		{ 0x0207, ATOMIC "00000000 00000007 K 0000000000100004" ONES ZERO ZERO ONES },
		{ 0x0207, "41 48 00000000 00000000 00000001 00000000 ffffffff" },
	};

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		struct rig *rig = new_target();

		feed(rig, cases[i].frame);
		feed(rig, WRITE "K" START "ff");
		if (rig->conn.terminate_code != cases[i].code)
			fail_msg("%s got %#x", cases[i].frame, rig->conn.terminate_code);
		assert_true(rig_is_zero(rig->memory, SIZE));
		expect_terminate(rig, cases[i].code);
	}
}

static void no_flipped_bit_gets_past_the_crc(void **state VB_UNUSED)
{
	/* A flipped length may leave the frame unfinished instead. */
	for (size_t bit = 16; bit < 24 * 8; bit++) {
		struct rig *rig = new_target();
		uint8_t frame[128];

		assert_int_equal(make_frame(rig, WRITE "K" START "ffff", frame), 24);
		frame[bit / 8] ^= 1 << bit % 8;
		vb_iwarp_receive(&rig->conn, frame, 24);
		assert_true(rig_is_zero(rig->memory, SIZE));
		expect_terminate(rig, 0x2002);
	}
}

static void a_terminate_quotes_the_headers_at_fault(void **state VB_UNUSED)
{
	struct rig *rig = new_target();

	feed(rig, READ(1) "00000003 K" NEAR_END);
	expect_output(rig, "41 47 00000000 00000002 00000001 00000000 0101 e000 002e " READ(
				   1) "00000003 K" NEAR_END);
	rig_free(rig);
}

static void a_terminate_is_not_answered(void **state VB_UNUSED)
{
	struct rig *rig = new_target();
	uint8_t sent[64];

	feed(rig, "41 47 00000000 00000002 00000001 00000000 1100 0000");
	assert_int_equal(rig_output(rig, sent, sizeof(sent)), 0);
	expect_completion(rig, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(rig->events, 1U << IBV_EVENT_QP_ACCESS_ERR);
	rig_free(rig);
}

static void one_read_more_than_ird_is_refused(void **state VB_UNUSED)
{
	struct rig *rig = new_target();

	feed(rig, READ(1) "00000001 K" START);
	feed(rig, READ(2) "00000001 K" START);
	expect_terminate(rig, 0x1202);
}

static void a_read_is_answered_at_its_sink(void **state VB_UNUSED)
{
	struct rig *rig = new_target();

	feed(rig, WRITE "K" START "a1b2c3");
	feed(rig, READ(1) "00000003 K" START);
	expect_output(rig, "c1 42 0000abcd 0000000000000010 a1b2c3");
	feed(rig, READ(2) "00000000 deadbeef" ONES);
	expect_output(rig, "c1 42 0000abcd 0000000000000010");
	rig_free(rig);
}

static void an_answer_must_fit_its_read(void **state VB_UNUSED)
{
	static const struct {
		uint16_t code;
		const char *frame;
	} cases[] = {
		{ 0x1100, "c1 42 K" START "ffff" },
		{ 0x1101, "c1 42 L" START "ffffff" },
		{ 0x1101, "c1 42 L" START "ff" },
		{ 0x1101, "c1 42 L" NEAR_END "ffff" },
		{ 0x0206, "41 4b 00000000 00000003 00000001 00000000 00000001" ONES },
	};

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		struct rig *rig = new_target();
		struct ibv_sge sge = rig_sge(rig, 0, 2);
		struct ibv_send_wr wr = rig_request(rig, IBV_WR_RDMA_READ, &sge);

		rig_post(rig, &wr);
		expect_output(rig, "41 41 00000000 00000001 00000001 00000000 L" START
				   "00000002 K" START);
		feed(rig, cases[i].frame);
		expect_completion(rig, IBV_WC_BAD_RESP_ERR);
		assert_true(rig_is_zero(rig->memory, SIZE));
		expect_terminate(rig, cases[i].code);
	}
}

static void masked_atomics_keep_to_their_fields(void **state VB_UNUSED)
{
	static const struct {
		uint64_t result;
		const char *frame;
	} cases[] = {
		{ 0x0000000200000000,
		  ATOMIC "00000000 00000007 K" START "0000000000000001" ZERO ZERO ONES },
		{ 0x0000000100000000, ATOMIC "00000000 00000007 K" START
					     "0000000000000001 0000000080000000" ZERO ONES },
		{ 0x00000001ffffff12,
		  ATOMIC "00000002 00000007 K" START
			 "abcdabcdabcdab12 00000000000000ff 0000000100000000 ffffffff00000000" },
		{ 0x00000001ffffffff, ATOMIC "00000002 00000007 K" START ZERO ONES
					     "0000000200000000 ffffffff00000000" },
	};

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		struct rig *rig = new_target();
		uint64_t *value = (uint64_t *)(void *)rig->memory;

		*value = 0x1ffffffff;
		feed(rig, cases[i].frame);
		expect_output(
			rig, "41 4b 00000000 00000003 00000001 00000000 00000007 00000001ffffffff");
		assert_int_equal(*value, cases[i].result);
		rig_free(rig);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_fault_gets_its_code_and_changes_no_byte),
		cmocka_unit_test(no_flipped_bit_gets_past_the_crc),
		cmocka_unit_test(a_terminate_quotes_the_headers_at_fault),
		cmocka_unit_test(a_terminate_is_not_answered),
		cmocka_unit_test(one_read_more_than_ird_is_refused),
		cmocka_unit_test(a_read_is_answered_at_its_sink),
		cmocka_unit_test(an_answer_must_fit_its_read),
		cmocka_unit_test(masked_atomics_keep_to_their_fields),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
