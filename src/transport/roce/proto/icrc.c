#include "transport/roce/proto/icrc.h"

#include "transport/crc/crc.h"
#include "transport/roce/proto/headers.h"
#include "util/bytes.h"

#include <netinet/in.h>
#include <pthread.h>

/* Polynomials are reflected, as in the CRC's register: the top bit is the constant term. */
#define POLYNOMIAL UINT32_C(0xedb88320)
#define ONE UINT32_C(0x80000000)

#define LRH_BYTES 8
#define UDP_BYTES 8
#define BYTES_FROM_ID_TO_BTH 24
#define FLUSH_BYTES 32 /* BTH, FETH and RETH */

#define MOST_WORDS ((BYTES_FROM_ID_TO_BTH + VB_MAX_PACKET_BYTES) / 4)

/* Entry i is x^(32 i), the effect of i words of zeroes on a CRC; and its inverse. */
static uint32_t wind[MOST_WORDS], unwind[MOST_WORDS];
static pthread_once_t powers_once = PTHREAD_ONCE_INIT;

/* Fields that routers change stay as the caller left them: all ones. */
static uint8_t *mask_ipv4(uint8_t *ip, const struct vb_flow *flow, uint16_t id, uint32_t udp_length)
{
	ip[0] = 0x45;
	vb_put_be16(ip + 2, 20 + udp_length);
	vb_put_be16(ip + 4, id);
	vb_put_be16(ip + 6, 0x4000); /* don't fragment */
	ip[9] = IPPROTO_UDP;
	memcpy(ip + 12, flow->source.bytes + 12, 4);
	memcpy(ip + 16, flow->dest.bytes + 12, 4);
	return ip + 20;
}

static uint8_t *mask_ipv6(uint8_t *ip, const struct vb_flow *flow, uint32_t udp_length)
{
	ip[0] = 0x6f;
	vb_put_be16(ip + 4, udp_length);
	ip[6] = IPPROTO_UDP;
	memcpy(ip + 8, flow->source.bytes, 16);
	memcpy(ip + 24, flow->dest.bytes, 16);
	return ip + 40;
}

/* The CRC up to the end of the BTH, which `bytes` begins with. */
static uint32_t begin(const struct vb_flow *flow, uint16_t id, const uint8_t *bytes,
		      uint32_t length)
{
	uint8_t front[LRH_BYTES + 40 + UDP_BYTES + sizeof(struct vb_bth)];
	uint32_t udp_length = UDP_BYTES + length;
	struct vb_bth *bth;
	uint8_t *udp;

	memset(front, 0xff, sizeof(front));
	udp = vb_addr_is_ipv4(&flow->dest) ? mask_ipv4(front + LRH_BYTES, flow, id, udp_length)
					   : mask_ipv6(front + LRH_BYTES, flow, udp_length);
	vb_put_be16(udp, flow->source_port);
	vb_put_be16(udp + 2, VB_ROCE_PORT);
	vb_put_be16(udp + 4, udp_length);
	bth = memcpy(udp + UDP_BYTES, bytes, sizeof(*bth));
	bth->congestion = 0xff;

	return vb_crc(VB_CRC32, 0, front, (uint8_t *)(bth + 1) - front);
}

static uint32_t compute(const struct vb_flow *flow, uint16_t id, const uint8_t *bytes,
			uint32_t length)
{
	return vb_crc(VB_CRC32, begin(flow, id, bytes, length), bytes + sizeof(struct vb_bth),
		      length - sizeof(struct vb_bth) - VB_ICRC_BYTES);
}

void vb_icrc_write(const struct vb_tx_packet *tx, uint16_t ip_id, uint8_t *bytes)
{
	uint32_t crc = begin(&tx->flow, ip_id, tx->header, tx->length);
	uint8_t *at = mempcpy(bytes, tx->header, tx->header_length);
	uint8_t *icrc = bytes + tx->length - VB_ICRC_BYTES;

	if (tx->header_length > sizeof(struct vb_bth))
		crc = vb_crc(VB_CRC32, crc, tx->header + sizeof(struct vb_bth),
			     tx->header_length - sizeof(struct vb_bth));
	for (uint32_t i = 0; i < tx->payload.count; i++) {
		const struct vb_span *span = &tx->payload.span[i];

		crc = vb_crc_copy(VB_CRC32, crc, at, vb_pointer(span->addr), span->length);
		at += span->length;
	}
	if (at != icrc)
		crc = vb_crc(VB_CRC32, crc, memset(at, 0, icrc - at), icrc - at);
	vb_put_le32(icrc, crc);
}

void vb_icrc_seal(const struct vb_flow *flow, uint16_t ip_id, uint8_t *bytes, uint32_t length)
{
	vb_put_le32(bytes + length - VB_ICRC_BYTES, compute(flow, ip_id, bytes, length));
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
static int solve_for_id(const struct vb_packet *packet, uint32_t covered, uint32_t difference)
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
	crc = compute(&packet->flow, packet->ip_id, packet->bytes, packet->length);
	id = match(packet, covered, crc);
	if (vb_unlikely(id < 0) && packet->bytes[0] == VB_FLUSH_REQUEST && covered == FLUSH_BYTES)
		id = match(packet, 2 * covered, vb_crc(VB_CRC32, crc, packet->bytes, covered));
	return id;
}
