#include "transport/roce/proto/icrc.h"

#include "transport/crc/crc.h"
#include "transport/roce/proto/headers.h"
#include "util/bytes.h"

#include <endian.h>
#include <netinet/in.h>
#include <pthread.h>

/* Polynomials are reflected, as in the CRC's register: the top bit is the constant term. */
#define POLYNOMIAL UINT32_C(0xedb88320)
#define ONE UINT32_C(0x80000000)

#define IPV4_BYTES 20
#define DONT_FRAGMENT 0x4000
#define UDP_BYTES 8
#define BYTES_FROM_ID_TO_BTH 24
#define FLUSH_BYTES 32 /* BTH, FETH and RETH */

#define MOST_WORDS ((BYTES_FROM_ID_TO_BTH + VB_MAX_PACKET_BYTES) / 4)

/* Entry i is x^(32 i), the effect of i words of zeroes on a CRC; and its inverse. */
static uint32_t wind[MOST_WORDS], unwind[MOST_WORDS];
static pthread_once_t powers_once = PTHREAD_ONCE_INIT;

/* Of the masked headers, the two that change within a run. */
#define ID_WORD 3
#define PSN_WORD 7

/* The bytes of two 32-bit words, in the network's order. */
static uint64_t pair(uint32_t first, uint32_t second)
{
	return htobe64((uint64_t)first << 32 | second);
}

/*
 * What the ICRC covers up to the end of the BTH, which `bytes` begins with. Eight bytes of ones
 * stand for the LRH, and fields that routers change are all ones too.
 */
static void mask_headers(struct vb_crc_front *front, const struct vb_flow *flow, uint16_t id,
			 const uint8_t *bytes, uint32_t length)
{
	const uint8_t *source = flow->source.bytes, *dest = flow->dest.bytes;
	uint32_t udp_length = UDP_BYTES + length;
	uint64_t *words = front->words;

	if (vb_addr_is_ipv4(&flow->dest)) {
		words[0] = words[1] = 0;
		words[2] = pair(0, UINT32_MAX);
		words[ID_WORD] = pair(0x45ff0000 | (IPV4_BYTES + udp_length),
				      (uint32_t)id << 16 | DONT_FRAGMENT);
		words[4] = pair(0xff00ffff | IPPROTO_UDP << 16, vb_get_be32(source + 12));
	} else {
		words[0] = pair(UINT32_MAX, 0x6fffffff);
		words[1] = pair(udp_length << 16 | IPPROTO_UDP << 8 | 0xff, vb_get_be32(source));
		words[2] = htobe64(vb_get_be64(source + 4));
		words[3] = pair(vb_get_be32(source + 12), vb_get_be32(dest));
		words[4] = htobe64(vb_get_be64(dest + 4));
	}
	words[5] = pair(vb_get_be32(dest + 12), (uint32_t)flow->source_port << 16 | VB_ROCE_PORT);
	words[6] = pair(udp_length << 16 | 0xffff, vb_get_be32(bytes));
	words[PSN_WORD] = pair(0xff000000 | vb_get_be32(bytes + 4), vb_get_be32(bytes + 8));
}

/* What lies between the BTH and the ICRC is also copied to `to`, unless that is NULL. */
static uint32_t compute(const struct vb_flow *flow, uint16_t id, const uint8_t *bytes,
			uint32_t length, uint8_t *to)
{
	struct vb_crc_front front;

	mask_headers(&front, flow, id, bytes, length);
	return vb_crc_after(VB_CRC32, &front, to, bytes + sizeof(struct vb_bth),
			    length - sizeof(struct vb_bth) - VB_ICRC_BYTES);
}

void vb_icrc_write(const struct vb_tx_packet *tx, uint16_t ip_id, uint8_t *bytes)
{
	const struct vb_span *span = tx->payload.span, *end = span + tx->payload.count;
	struct vb_span first = { .addr = (uintptr_t)tx->header + sizeof(struct vb_bth),
				 .length = tx->header_length - sizeof(struct vb_bth) };
	uint8_t *at = mempcpy(bytes, tx->header, sizeof(struct vb_bth));
	uint8_t *icrc = bytes + tx->length - VB_ICRC_BYTES;
	struct vb_crc_front front;
	uint32_t crc;

	if (!first.length && span != end) {
		first.addr = span->addr;
		first.length = span++->length;
	}
	mask_headers(&front, &tx->flow, ip_id, tx->header, tx->length);
	crc = vb_crc_after(VB_CRC32, &front, at, vb_pointer(first.addr), first.length);
	for (at += first.length; span != end; at += span++->length)
		crc = vb_crc_copy(VB_CRC32, crc, at, vb_pointer(span->addr), span->length);
	if (at != icrc)
		crc = vb_crc(VB_CRC32, crc, memset(at, 0, icrc - at), icrc - at);
	vb_put_le32(icrc, crc);
}

void vb_icrc_write_run(const struct vb_tx_packet *tx, uint32_t count, uint16_t ip_id,
		       uint8_t *bytes)
{
	const struct vb_bth *bth = (const void *)tx->header;
	const uint8_t *payload = vb_pointer(tx->payload.span[0].addr);
	uint32_t length = tx->payload.span[0].length, psn = vb_get_be24(bth->psn);
	uint64_t next_id = vb_addr_is_ipv4(&tx->flow.dest) ? 1 << 16 : 0;
	struct vb_crc_front front;

	mask_headers(&front, &tx->flow, ip_id, tx->header, tx->length);
	for (; count; count--, payload += length) {
		uint8_t *at = mempcpy(bytes, bth, sizeof(*bth));

		vb_put_be24(((struct vb_bth *)bytes)->psn, psn++);
		vb_put_le32(at + length, vb_crc_after(VB_CRC32, &front, at, payload, length));
		bytes = at + length + VB_ICRC_BYTES;
		front.words[ID_WORD] = htobe64(be64toh(front.words[ID_WORD]) + next_id);
		front.words[PSN_WORD] =
			pair(be64toh(front.words[PSN_WORD]) >> 32, psn & VB_PSN_MASK);
	}
}

void vb_icrc_seal(const struct vb_flow *flow, uint16_t ip_id, uint8_t *bytes, uint32_t length)
{
	vb_put_le32(bytes + length - VB_ICRC_BYTES, compute(flow, ip_id, bytes, length, NULL));
}

void vb_icrc_seal_again(uint8_t *bytes, uint32_t length)
{
	uint8_t *icrc = bytes + length - VB_ICRC_BYTES;

	vb_put_le32(icrc, vb_crc(VB_CRC32, vb_get_le32(icrc), bytes, length - VB_ICRC_BYTES));
}

static void fill_powers(void)
{
	uint32_t up = ONE, down = ONE;

	for (size_t i = 0; i < MOST_WORDS; i++) {
		wind[i] = up;
		unwind[i] = down;
		for (int bit = 0; bit < 32; bit++) {
			up = up >> 1 ^ (POLYNOMIAL & -(up & 1));
			down = down & ONE ? (down ^ POLYNOMIAL) << 1 | 1 : down << 1;
		}
	}
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
	}
	return product;
}

void vb_icrc_renumber(const struct vb_flow *flow, uint16_t ip_id, uint8_t *bytes, uint32_t length)
{
	uint32_t words = (BYTES_FROM_ID_TO_BTH + length - VB_ICRC_BYTES) / 4;
	uint8_t *icrc = bytes + length - VB_ICRC_BYTES;

	if (!ip_id || !vb_addr_is_ipv4(&flow->dest))
		return;
	pthread_once(&powers_once, fill_powers);
	vb_put_le32(icrc, vb_get_le32(icrc) ^ multiply(wind[words], __builtin_bswap16(ip_id)));
}

/*
 * A CRC is linear, so a wrong ID shows as its own error shifted over the bytes that follow it.
 * Shifting back must leave nothing outside the ID's 16 bits.
 */
VB_OUT_OF_LINE static int solve_for_id(const struct vb_packet *packet, uint32_t covered,
				       uint32_t difference)
{
	uint32_t words = (BYTES_FROM_ID_TO_BTH + covered) / 4, error;

	pthread_once(&powers_once, fill_powers);
	error = multiply(difference, unwind[words]);
	return error >> 16 ? -1 : packet->ip_id ^ __builtin_bswap16(error);
}

/* `crc` is ours, over `covered` bytes from the BTH on. */
static int match(const struct vb_packet *packet, uint32_t covered, uint32_t crc)
{
	uint32_t difference = crc ^ vb_get_le32(packet->bytes + packet->length - VB_ICRC_BYTES);

	if (vb_likely(!difference))
		return packet->ip_id;
	if (!packet->ip_id_guessed || !vb_addr_is_ipv4(&packet->flow.dest))
		return -1;
	return solve_for_id(packet, covered, difference);
}

int vb_icrc_check(const struct vb_packet *packet)
{
	uint32_t covered = packet->length - VB_ICRC_BYTES, crc;
	int id;

	if (!vb_length_is_possible(packet->length))
		return -1;
	crc = compute(&packet->flow, packet->ip_id, packet->bytes, packet->length, NULL);
	id = match(packet, covered, crc);
	if (vb_unlikely(id < 0) && packet->bytes[0] == VB_FLUSH_REQUEST && covered == FLUSH_BYTES)
		id = match(packet, 2 * covered, vb_crc(VB_CRC32, crc, packet->bytes, covered));
	return id;
}

int vb_icrc_check_and_move(const struct vb_packet *packet, uint8_t *to)
{
	return match(packet, packet->length - VB_ICRC_BYTES,
		     compute(&packet->flow, packet->ip_id, packet->bytes, packet->length, to));
}
