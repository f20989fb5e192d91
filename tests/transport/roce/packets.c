/* Headers and the ICRC, against packets that Linux 6.12's rxe sent. */
#include "transport/roce/proto/icrc.h"
#include "transport/roce/proto/mad.h"
#include "transport/roce/rig.h"

/* Each carries five bytes of 0x7b to QP 0x10011. */
static const struct sample {
	const char *source, *dest;
	uint16_t source_port, ip_id;
	uint8_t service;
	uint32_t psn, length;
	uint8_t bytes[32];
} samples[] = {
	{ "10.77.0.2", "10.77.0.1", 0xc124, 0xf32a, VB_UC, 0x2e5d5e, 24,
	  "\x24\x30\xff\xff\x00\x01\x00\x11\x00\x2e\x5d\x5e\x7b\x7b\x7b\x7b\x7b\0\0\0\xed\x19\xbe"
	  "\xa3" },
	{ "fd77::2", "fd77::1", 0xc13b, 0, VB_UC, 0xbff291, 24,
	  "\x24\x30\xff\xff\x00\x01\x00\x11\x00\xbf\xf2\x91\x7b\x7b\x7b\x7b\x7b\0\0\0\x08\x5d\x35"
	  "\x11" },
	{ "10.77.0.2", "10.77.0.1", 0xd078, 0xf6a3, VB_UD, 0xc3d2af, 32,
	  "\x64\x30\xff\xff\x00\x01\x00\x11\x00\xc3\xd2\xaf\x11\x11\x11\x11\x00\x00\x00\x13"
	  "\x7b\x7b\x7b\x7b\x7b\0\0\0\x8d\xad\xef\x01" },
};

static struct vb_packet packet_of(const struct sample *sample)
{
	struct vb_packet packet = {
		.flow.source_port = sample->source_port,
		.bytes = sample->bytes,
		.length = sample->length,
		.ip_id_guessed = true,
	};

	assert_true(vb_addr_parse(&packet.flow.source, sample->source));
	assert_true(vb_addr_parse(&packet.flow.dest, sample->dest));
	return packet;
}

static void linux_packets_are_read_and_their_ids_found(void **state VB_UNUSED)
{
	for (const struct sample *sample = samples; sample < samples + VB_LEN(samples); sample++) {
		struct vb_packet packet = packet_of(sample);
		struct vb_parsed parsed;
		enum vb_counter fault;

		assert_int_equal(vb_icrc_check(&packet), sample->ip_id);
		assert_true(vb_packet_parse(&packet, &parsed, &fault));
		assert_int_equal(parsed.headers.service, sample->service);
		assert_int_equal(parsed.headers.opcode, VB_SEND_ONLY);
		assert_int_equal(parsed.headers.dest_qpn, 0x10011);
		assert_int_equal(parsed.headers.psn, sample->psn);
		assert_int_equal(parsed.headers.qkey, sample->service == VB_UD ? 0x11111111 : 0);
		assert_int_equal(parsed.payload_length, 5);
		assert_memory_equal(parsed.payload, "\x7b\x7b\x7b\x7b\x7b", 5);
	}
}

static void our_icrc_is_the_one_that_linux_makes(void **state VB_UNUSED)
{
	for (const struct sample *sample = samples; sample < samples + VB_LEN(samples); sample++) {
		struct vb_packet packet = packet_of(sample);
		uint8_t bytes[sizeof(sample->bytes)] = { 0 };

		memcpy(bytes, sample->bytes, sample->length - VB_ICRC_BYTES);
		vb_icrc_seal(&packet.flow, sample->ip_id, bytes, sample->length);
		assert_memory_equal(bytes, sample->bytes, sample->length);
	}
}

static void no_id_excuses_a_flipped_bit(void **state VB_UNUSED)
{
	static uint8_t bytes[VB_MAX_PACKET_BYTES];
	struct vb_packet packet = packet_of(samples);

	packet.bytes = bytes;
	packet.length = sizeof(bytes);
	vb_icrc_seal(&packet.flow, 0xbeef, bytes, packet.length);
	for (uint32_t bit = 0; bit < 8 * packet.length; bit++) {
		bool variant = bit / 8 == offsetof(struct vb_bth, congestion);

		bytes[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(vb_icrc_check(&packet), variant ? 0xbeef : -1);
		bytes[bit / 8] ^= 1 << bit % 8;
	}
}

static void packets_are_told_apart(void **state VB_UNUSED)
{
	static const struct {
		struct vb_headers headers;
		enum vb_packet_kind kind;
	} cases[] = {
		{ { .service = VB_XRC, .opcode = VB_SEND_LAST_INVALIDATE }, VB_PACKET_SEND },
		{ { .service = VB_UC, .opcode = VB_WRITE_MIDDLE }, VB_PACKET_WRITE },
		{ { .service = VB_UC, .opcode = VB_READ_REQUEST }, VB_PACKET_MALFORMED },
		{ { .service = VB_RC, .opcode = VB_READ_REQUEST }, VB_PACKET_READ_REQUEST },
		{ { .service = VB_RC, .opcode = VB_READ_RESPONSE_LAST }, VB_PACKET_READ_RESPONSE },
		{ { .service = VB_RC, .opcode = VB_ATOMIC_WRITE_REQUEST }, VB_PACKET_ATOMIC },
		{ { .service = VB_RC, .opcode = VB_ATOMIC_ACKNOWLEDGE },
		  VB_PACKET_ATOMIC_RESPONSE },
		{ { .service = VB_RC, .opcode = VB_FLUSH_REQUEST }, VB_PACKET_FLUSH },
		{ { VB_RC, VB_ACKNOWLEDGE, .syndrome = 0x1f }, VB_PACKET_ACK },
		{ { VB_RC, VB_ACKNOWLEDGE, .syndrome = 0x2c }, VB_PACKET_RNR_NAK },
		{ { VB_RC, VB_ACKNOWLEDGE, .syndrome = 0x62 }, VB_PACKET_NAK },
		{ { VB_UD, VB_SEND_ONLY, .dest_qpn = 2 }, VB_PACKET_DATAGRAM },
		{ { VB_UD, VB_SEND_ONLY, .dest_qpn = 1 }, VB_PACKET_MAD },
		{ { .service = VB_CONGESTION, .opcode = VB_CNP }, VB_PACKET_CNP },
	};

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		struct vb_tx_packet tx = { .flow = packet_of(samples).flow };
		uint8_t bytes[VB_MAX_PACKET_BYTES];
		struct vb_packet packet;

		vb_tx_packet_set_headers(&tx, &cases[i].headers, 0);
		packet = vb_tx_packet_write(&tx, 0, bytes);
		assert_int_equal(vb_packet_kind(&packet), cases[i].kind);
	}
}

static void only_a_proper_datagram_for_qp_1_is_a_mad(void **state VB_UNUSED)
{
	static const struct {
		size_t byte;
		enum vb_counter fault;
	} flaws[] = {
		{ 0, VB_COUNTER_BAD_OPCODE }, { 1, VB_COUNTER_BAD_LENGTH },
		{ 3, VB_COUNTER_BAD_PKEY },   { 7, VB_COUNTER_BAD_QP },
		{ 15, VB_COUNTER_BAD_QKEY },
	};
	uint8_t mad[VB_MAD_PAYLOAD_BYTES] = { 1, 7, 2 }, bytes[VB_MAX_PACKET_BYTES];
	struct vb_tx_packet tx = { .flow = packet_of(samples).flow };
	struct vb_packet packet;
	enum vb_counter fault;

	vb_mad_wrap(&tx, mad, 0);
	for (size_t i = 0; i < VB_LEN(flaws); i++) {
		packet = vb_tx_packet_write(&tx, 0, bytes);
		assert_memory_equal(vb_mad_unwrap(&packet, &fault), mad, sizeof(mad));
		bytes[flaws[i].byte] ^= 0x20;
		vb_icrc_seal(&packet.flow, 0, bytes, packet.length);
		assert_null(vb_mad_unwrap(&packet, &fault));
		assert_int_equal(fault, flaws[i].fault);
	}
}

static void a_run_is_written_as_its_packets_would_be(void **state VB_UNUSED)
{
	enum {
		COUNT = 5,
		MTU = 256,
		LENGTH = MTU + 16
	};
	static uint8_t data[COUNT * MTU], run[COUNT * LENGTH], single[LENGTH];
	struct vb_headers headers = { .opcode = VB_WRITE_MIDDLE, .dest_qpn = 0x123456 };

	fill_pattern(data, sizeof(data), 1);
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct vb_tx_packet tx = { .flow.source_port = 50000, .payload.count = 1 };

		tx.flow.source = tx.flow.dest =
			vb_addr_from_ipv4((const uint8_t[]){ 192, 0, 2, 1 });
		tx.flow.source.bytes[0] = tx.flow.dest.bytes[0] = ipv6 ? 0xfd : 0;
		for (uint32_t i = 0; i < COUNT; i++) {
			headers.psn = (VB_PSN_MASK - 1 + i) & VB_PSN_MASK;
			tx.payload.span[0] =
				(struct vb_span){ .addr = (uintptr_t)&data[(size_t)i * MTU],
						  .length = MTU };
			vb_tx_packet_set_headers(&tx, &headers, MTU);
			if (i == 0)
				vb_icrc_write_run(&tx, COUNT, 7, run);
			vb_tx_packet_write(&tx, 7 + i, single);
			assert_memory_equal(&run[(size_t)i * LENGTH], single, LENGTH);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_run_is_written_as_its_packets_would_be),
		cmocka_unit_test(linux_packets_are_read_and_their_ids_found),
		cmocka_unit_test(our_icrc_is_the_one_that_linux_makes),
		cmocka_unit_test(no_id_excuses_a_flipped_bit),
		cmocka_unit_test(packets_are_told_apart),
		cmocka_unit_test(only_a_proper_datagram_for_qp_1_is_a_mad),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
