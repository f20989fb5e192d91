/* MPA's request and reply: their bytes, and what two ends agree on. */
#include "check.h"

#include <errno.h>

static const struct vb_mpa_wish eager = { 2, true, true, 4, 8 };

static struct vb_mpa_bytes bytes_of(const char *text, size_t length)
{
	struct vb_mpa_bytes bytes = { .length = length };

	memcpy(bytes.bytes, text, length);
	return bytes;
}
#define BYTES(text) bytes_of(text, sizeof(text) - 1)

static void requests_have_the_bytes_of_the_rfcs(void **state VB_UNUSED)
{
	struct vb_mpa_bytes enhanced = BYTES("MPA ID Req Frame\x50\x02\x00\x06\xc0\x04\xc0\x08hi");
	struct vb_mpa_bytes plain = BYTES("MPA ID Req Frame\x00\x01\x00\x00"), out;
	struct vb_mpa_frame frame;

	vb_mpa_request(&eager, &frame);
	frame.private_length = 2;
	memcpy(frame.private_data, "hi", 2);
	vb_mpa_encode(&frame, &out);
	assert_int_equal(out.length, enhanced.length);
	assert_memory_equal(out.bytes, enhanced.bytes, out.length);

	vb_mpa_request(&(struct vb_mpa_wish){ .revision = 1, .ird = 3 }, &frame);
	vb_mpa_encode(&frame, &out);
	assert_int_equal(out.length, plain.length);
	assert_memory_equal(out.bytes, plain.bytes, out.length);
}

static void a_frame_resumes_at_every_byte_and_reads_no_further(void **state VB_UNUSED)
{
	struct vb_mpa_bytes in = BYTES("MPA ID Rep Frame\x50\x02\x00\x07\x80\x05\x40\x03xyz");
	int whole = in.length;
	struct vb_mpa_frame frame;

	for (in.length = 0; in.length < whole; in.length++)
		assert_in_range(vb_mpa_missing(&in, true), 1, whole - in.length);
	assert_int_equal(vb_mpa_missing(&in, true), 0);
	assert_int_equal(vb_mpa_decode(&in, &frame), 0);
	assert_true(frame.is_reply && frame.crc && frame.peer_to_peer && !frame.markers);
	assert_int_equal(frame.rtr, VB_RTR_READ);
	assert_int_equal(frame.ird, 5);
	assert_int_equal(frame.ord, 3);
	assert_int_equal(frame.private_length, 3);
	assert_memory_equal(frame.private_data, "xyz", 3);
}

static void other_bytes_are_refused_early(void **state VB_UNUSED)
{
	struct vb_mpa_bytes http = BYTES("G"), reply = BYTES("MPA ID Rep");
	struct vb_mpa_bytes huge = BYTES("MPA ID Req Frame\x00\x01\x02\x01");
	struct vb_mpa_bytes stunted = BYTES("MPA ID Req Frame\x10\x02\x00\x03xyz");
	struct vb_mpa_frame frame;

	assert_int_equal(vb_mpa_missing(&http, false), -EPROTO);
	assert_int_equal(vb_mpa_missing(&reply, false), -EPROTO);
	assert_int_equal(vb_mpa_missing(&huge, false), -EPROTO);
	assert_int_equal(vb_mpa_decode(&stunted, &frame), -EPROTO);
}

static void cross_the_wire(struct vb_mpa_frame *frame)
{
	struct vb_mpa_bytes bytes;

	vb_mpa_encode(frame, &bytes);
	assert_int_equal(vb_mpa_decode(&bytes, frame), 0);
}

static void check_agreement(const struct vb_mpa_wish *wish, const struct vb_mpa_wish *answer)
{
	struct vb_mpa_frame request, reply;
	struct vb_mpa_terms ours, theirs;

	vb_mpa_request(wish, &request);
	cross_the_wire(&request);
	vb_mpa_accept(&request, answer, &reply, &theirs);
	cross_the_wire(&reply);
	assert_int_equal(vb_mpa_conclude(wish, &reply, &ours), VB_MPA_AGREED);
	assert_int_equal(reply.revision, wish->revision);
	assert_int_equal(ours.crc, wish->crc || answer->crc);
	assert_int_equal(theirs.crc, ours.crc);
	assert_int_equal(ours.rtr, wish->peer_to_peer ? VB_RTR_WRITE : VB_RTR_NONE);
	assert_int_equal(theirs.rtr, ours.rtr);
	assert_int_equal(ours.ord,
			 wish->revision == 1 ? wish->ord : VB_MIN(wish->ord, answer->ird));
	assert_int_equal(theirs.ord,
			 wish->revision == 1 ? answer->ord : VB_MIN(answer->ord, wish->ird));
}

static void both_ends_reach_the_same_terms(void **state VB_UNUSED)
{
	struct vb_random random = { 1 };

	for (int i = 0; i < 2000; i++) {
		uint64_t bits = vb_random_next(&random);
		struct vb_mpa_wish wish = { bits % 3 ? 2 : 1, bits % 3 == 2, bits & 256,
					    (bits >> 16) % 17, (bits >> 24) % 17 };
		struct vb_mpa_wish answer = { 2, true, bits & 512, (bits >> 32) % 17,
					      (bits >> 40) % 17 };

		check_agreement(&wish, &answer);
	}
}

static void a_responder_picks_one_of_the_offered_rtrs(void **state VB_UNUSED)
{
	struct vb_mpa_frame request, reply;
	struct vb_mpa_terms terms;

	vb_mpa_request(&eager, &request);
	request.rtr = VB_RTR_READ | VB_RTR_SEND;
	vb_mpa_accept(&request, &(struct vb_mpa_wish){ 0 }, &reply, &terms);
	assert_int_equal(reply.rtr, VB_RTR_READ);
	assert_int_equal(reply.ird, 1);
	request.rtr = VB_RTR_SEND;
	vb_mpa_accept(&request, &(struct vb_mpa_wish){ 0 }, &reply, &terms);
	assert_int_equal(reply.rtr, VB_RTR_SEND);
}

static void an_initiator_judges_the_reply(void **state VB_UNUSED)
{
	static const struct {
		struct vb_mpa_frame reply;
		enum vb_mpa_outcome outcome;
	} cases[] = {
		{ { .revision = 1, .ord = VB_MPA_ANY_DEPTH }, VB_MPA_AGREED },
		{ { .revision = 2, .ord = VB_MAX_RD_ATOMIC }, VB_MPA_AGREED },
		{ { .revision = 2, .ord = VB_MAX_RD_ATOMIC + 1 }, VB_MPA_INSUFFICIENT_IRD },
		{ { .revision = 2, .reject = true }, VB_MPA_REJECTED },
		{ { .revision = 2, .markers = true }, VB_MPA_WANTS_MARKERS },
		{ { .revision = 2, .peer_to_peer = true }, VB_MPA_NO_MATCHING_RTR },
		{ { .revision = 3 }, VB_MPA_BAD_REPLY },
	};
	struct vb_mpa_terms terms;

	for (size_t i = 0; i < VB_LEN(cases); i++)
		assert_int_equal(vb_mpa_conclude(&eager, &cases[i].reply, &terms),
				 cases[i].outcome);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_have_the_bytes_of_the_rfcs),
		cmocka_unit_test(a_frame_resumes_at_every_byte_and_reads_no_further),
		cmocka_unit_test(other_bytes_are_refused_early),
		cmocka_unit_test(both_ends_reach_the_same_terms),
		cmocka_unit_test(a_responder_picks_one_of_the_offered_rtrs),
		cmocka_unit_test(an_initiator_judges_the_reply),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
