/* The transport headers, between their bytes and their meaning: IBTA volume 1, chapter 9. */
#pragma once

#include "core/counters.h"
#include "transport/roce/proto/packet.h"
#include "util/bytes.h"

/* Base Transport Header: section 9.2. */
struct vb_bth {
	uint8_t opcode, flags, pkey[2];
	uint8_t congestion, dest_qp[3];
	uint8_t ack_req, psn[3];
};
static_assert(sizeof(struct vb_bth) == 12, "BTH wire size");

#define VB_BTH_MIGRATED 0x40

/* An opcode's top three bits. */
enum vb_service_type {
	VB_RC = 0x00,
	VB_UC = 0x20,
	VB_UD = 0x60,
	VB_CONGESTION = 0x80,
	VB_XRC = 0xa0,
};

/* Its other five. */
enum vb_opcode {
	VB_SEND_FIRST = 0x00,
	VB_SEND_MIDDLE,
	VB_SEND_LAST,
	VB_SEND_LAST_IMMEDIATE,
	VB_SEND_ONLY,
	VB_SEND_ONLY_IMMEDIATE,
	VB_WRITE_FIRST,
	VB_WRITE_MIDDLE,
	VB_WRITE_LAST,
	VB_WRITE_LAST_IMMEDIATE,
	VB_WRITE_ONLY,
	VB_WRITE_ONLY_IMMEDIATE,
	VB_READ_REQUEST,
	VB_READ_RESPONSE_FIRST,
	VB_READ_RESPONSE_MIDDLE,
	VB_READ_RESPONSE_LAST,
	VB_READ_RESPONSE_ONLY,
	VB_ACKNOWLEDGE,
	VB_ATOMIC_ACKNOWLEDGE,
	VB_COMPARE_SWAP,
	VB_FETCH_ADD,
	VB_SEND_LAST_INVALIDATE = 0x16,
	VB_SEND_ONLY_INVALIDATE,
	VB_FLUSH_REQUEST = 0x1c,
	VB_ATOMIC_WRITE_REQUEST,
	VB_CNP = 0x01, /* with VB_CONGESTION */
};

/* What an opcode implies. The extension headers are listed in their order on the wire. */
enum vb_traits {
	VB_HAS_XRCETH = 1 << 0,
	VB_HAS_DETH = 1 << 1,
	VB_HAS_FETH = 1 << 2,
	VB_HAS_RETH = 1 << 3,
	VB_HAS_ATOMIC_ETH = 1 << 4,
	VB_HAS_AETH = 1 << 5,
	VB_HAS_ATOMIC_ACK_ETH = 1 << 6,
	VB_HAS_IMMEDIATE = 1 << 7,
	VB_HAS_IETH = 1 << 8,
	VB_HAS_OPERAND = 1 << 9, /* the eight bytes of an ATOMIC WRITE */
	VB_HAS_CNP_PADDING = 1 << 10,
	VB_HAS_PAYLOAD = 1 << 11,
	VB_IS_FIRST = 1 << 12,
	VB_IS_LAST = 1 << 13,
	VB_IS_REQUEST = 1 << 14,
	VB_IS_RESPONSE = 1 << 15,
};

/* AETH syndromes: section 9.7.5. */
enum vb_syndrome {
	VB_SYNDROME_TYPE = 0x60,
	VB_SYNDROME_ACK = 0x00,
	VB_SYNDROME_RNR = 0x20, /* with a timer code */
	VB_SYNDROME_NAK = 0x60,
	VB_SYNDROME_VALUE = 0x1f,
	VB_ACK_WITHOUT_CREDITS = 0x1f,
	/*
	 * 32,768 credits, which limit no requester, and which other devices do not give. It stands
	 * for a responder that keeps early packets, repeats just the part of a READ that is asked
	 * for, and ignores a repeated READ whose key has gone.
	 */
	VB_ACK_SELECTIVE = 0x1e,
	VB_NAK_SEQUENCE = 0x60,
	VB_NAK_INVALID_REQUEST,
	VB_NAK_ACCESS,
	VB_NAK_OPERATION,
};

/* Fields that the opcode has no header for are zero when read, and ignored when written. */
struct vb_headers {
	uint8_t service; /* enum vb_service_type */
	uint8_t opcode;	 /* enum vb_opcode */
	uint8_t syndrome;
	bool ack_request;
	bool sealed_twice; /* see vb_icrc_seal_again */
	uint16_t pkey;
	uint32_t dest_qpn, psn, msn;
	uint32_t qkey, source_qpn;
	uint64_t original; /* an atomic's result */
	struct vb_request request;
};

struct vb_parsed {
	struct vb_headers headers;
	uint32_t traits; /* enum vb_traits; 0 for a reserved opcode */
	uint32_t count;	 /* of packets, with as many PSNs: more than 1 if they were joined */
	uint32_t payload_length;
	const uint8_t *payload;
};

/* For PSNs that have been widened to 32 bits. */
static inline bool vb_psn_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* The 32-bit PSN that is nearest to `near` and ends in the 24 bits of `psn`. */
static inline uint32_t vb_psn_widen(uint32_t psn, uint32_t near)
{
	return near + vb_psn_diff(psn, near);
}

static inline bool vb_length_is_possible(uint32_t length)
{
	return length >= sizeof(struct vb_bth) + VB_ICRC_BYTES && length <= VB_MAX_PACKET_BYTES &&
	       length % 4 == 0;
}

/* Checks the ICRC and reads the headers. On failure `*fault` is the counter that says why. */
bool vb_packet_parse(const struct vb_packet *packet, struct vb_parsed *parsed,
		     enum vb_counter *fault);

/* Fills in a packet's header and lengths. Its flow and payload are the caller's to set. */
void vb_tx_packet_set_headers(struct vb_tx_packet *tx, const struct vb_headers *headers,
			      uint32_t payload_length);

/* Moves the PSN of a packet without AckReq on. One store, since it is soon read as one word. */
static inline void vb_tx_packet_renumber(struct vb_tx_packet *tx, uint32_t distance)
{
	uint8_t *word = tx->header + offsetof(struct vb_bth, ack_req);

	vb_put_be32(word, (vb_get_be32(word) + distance) & VB_PSN_MASK);
}

/* The opcode for a packet of a request, given whether it is the first, the last, or both. */
enum vb_opcode vb_request_opcode(const struct vb_request *request, bool first, bool last);

/* One of the packets that `joined` stands for. */
static inline struct vb_parsed vb_parsed_part(const struct vb_parsed *joined, uint32_t index)
{
	struct vb_parsed part = *joined;

	part.count = 1;
	part.headers.psn = (joined->headers.psn + index) & VB_PSN_MASK;
	part.payload_length /= joined->count;
	part.payload += (size_t)index * part.payload_length;
	return part;
}
