/* The layout of the connection manager's datagrams. */
#include "check.h"
#include "cm/ip.h"
#include "util/random.h"

#define BODY 24

static void a_request_has_its_fields_where_the_specification_says(void **state VB_UNUSED)
{
	static const uint8_t header[] = { 1, 7, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0x10 };
	struct vb_cm_msg msg = {
		.kind = VB_CM_REQ,
		.transaction = 9,
		.qpn = 0x010203,
		.responder_resources = 4,
		.remote_response_timeout = 20,
		.transport = VB_CM_UC,
		.flow_control = 1,
		.starting_psn = 0xaabbcc,
		.local_response_timeout = 20,
		.retry_count = 6,
		.pkey = 0xffff,
		.mtu = 5,
		.rnr_retry_count = 7,
		.max_retries = 15,
		.srq = 1,
		.flow_label = 0xabcde,
		.rate = 16,
		.traffic_class = 0x68,
		.hop_limit = 64,
		.sl = 3,
		.ack_timeout = 17,
	};
	struct vb_cm_ip ip = { .port_space = 0x106, .source_port = 0x8001, .dest_port = 4420 };
	uint8_t mad[VB_CM_MAD_BYTES];

	vb_addr_parse(&ip.source, "192.0.2.1");
	vb_addr_parse(&ip.dest, "192.0.2.2");
	vb_cm_ip_write(&msg, &ip);
	vb_cm_build(&msg, mad);
	assert_memory_equal(mad, header, sizeof(header));
	assert_memory_equal(mad + BODY + 8, "\0\0\0\0\x01\x06\x11\x44", 8);
	assert_memory_equal(mad + BODY + 32, "\x01\x02\x03\x04", 4);
	assert_memory_equal(mad + BODY + 43, "\xa3\xaa\xbb\xcc\xa6\xff\xff\x57\xf8", 9);
	assert_memory_equal(mad + BODY + 88, "\xab\xcd\xe0\x10\x68\x40\x30\x88", 8);
	assert_memory_equal(mad + BODY + 140, "\0\x40\x80\x01", 4);
	assert_memory_equal(mad + BODY + 154, "\0\0\xc0\0\x02\x01", 6);
	assert_memory_equal(mad + BODY + 170, "\0\0\xc0\0\x02\x02", 6);
}

static void every_kind_survives_a_round_trip(void **state VB_UNUSED)
{
	struct vb_random random = { 1 };
	unsigned parsed = 0;

	for (int round = 0; round < 2000; round++) {
		struct vb_cm_msg first = { .kind = VB_CM_REQ + round % 9 }, second;
		uint8_t mad[VB_CM_MAD_BYTES], again[VB_CM_MAD_BYTES];

		vb_cm_build(&first, mad);
		for (size_t i = BODY; i < sizeof(mad); i++)
			mad[i] = (uint8_t)vb_random_next(&random);
		if (!vb_cm_parse(&first, mad, sizeof(mad)))
			continue;
		parsed++;
		vb_cm_build(&first, again);
		assert_true(vb_cm_parse(&second, again, sizeof(again)));
		assert_memory_equal(&first.transaction, &second.transaction,
				    sizeof(first) - offsetof(struct vb_cm_msg, transaction));
	}
	assert_true(parsed > 1500);
}

static void other_datagrams_are_refused(void **state VB_UNUSED)
{
	static const size_t checked[] = { 0, 1, 2, 3, 16, 17 };
	struct vb_cm_msg msg = { .kind = VB_CM_RTU };
	uint8_t mad[VB_CM_MAD_BYTES];

	vb_cm_build(&msg, mad);
	assert_false(vb_cm_parse(&msg, mad, sizeof(mad) - 1));
	assert_false(vb_cm_parse(&msg, mad, 0));
	for (size_t i = 0; i < VB_LEN(checked); i++) {
		mad[checked[i]] ^= 0x80;
		assert_false(vb_cm_parse(&msg, mad, sizeof(mad)));
		mad[checked[i]] ^= 0x80;
	}
	assert_true(vb_cm_parse(&msg, mad, sizeof(mad)));
}

static void the_ip_header_names_both_ends(void **state VB_UNUSED)
{
	struct vb_cm_ip sent = { .port_space = 0x111, .source_port = 1, .dest_port = 65535 }, got;
	struct vb_cm_msg msg = { .kind = VB_CM_SIDR_REQ };

	vb_addr_parse(&sent.source, "2001:db8::1");
	vb_addr_parse(&sent.dest, "2001:db8::2");
	vb_cm_ip_write(&msg, &sent);
	assert_true(vb_cm_ip_read(&msg, &got));
	assert_memory_equal(&sent, &got, sizeof(got));
	msg.private_data[1] = 5 << 4;
	assert_false(vb_cm_ip_read(&msg, &got));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_request_has_its_fields_where_the_specification_says),
		cmocka_unit_test(every_kind_survives_a_round_trip),
		cmocka_unit_test(other_datagrams_are_refused),
		cmocka_unit_test(the_ip_header_names_both_ends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
