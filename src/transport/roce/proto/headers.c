#include "transport/roce/proto/headers.h"

#include "transport/roce/proto/icrc.h"
#include "util/bytes.h"

#define BTH_SOLICITED 0x80
#define BTH_PAD_SHIFT 4
#define BTH_VERSION 0x0f
#define BTH_BECN 0x40
#define BTH_ACK_REQUEST 0x80
#define OPCODE_MASK 0x1f

#define WHOLE (VB_IS_FIRST | VB_IS_LAST)
#define DATA (VB_IS_REQUEST | VB_HAS_PAYLOAD)
#define ASKS (VB_IS_REQUEST | WHOLE)
#define READ_DATA (VB_IS_RESPONSE | VB_HAS_PAYLOAD)
#define RESPONSES (VB_IS_RESPONSE | WHOLE | VB_HAS_AETH)

static const struct {
	uint8_t op;
	uint16_t traits;
} opcodes[OPCODE_MASK + 1] = {
	[VB_SEND_FIRST] = { VB_OP_SEND, DATA | VB_IS_FIRST },
	[VB_SEND_MIDDLE] = { VB_OP_SEND, DATA },
	[VB_SEND_LAST] = { VB_OP_SEND, DATA | VB_IS_LAST },
	[VB_SEND_LAST_IMMEDIATE] = { VB_OP_SEND, DATA | VB_IS_LAST | VB_HAS_IMMEDIATE },
	[VB_SEND_LAST_INVALIDATE] = { VB_OP_SEND, DATA | VB_IS_LAST | VB_HAS_IETH },
	[VB_SEND_ONLY] = { VB_OP_SEND, DATA | WHOLE },
	[VB_SEND_ONLY_IMMEDIATE] = { VB_OP_SEND, DATA | WHOLE | VB_HAS_IMMEDIATE },
	[VB_SEND_ONLY_INVALIDATE] = { VB_OP_SEND, DATA | WHOLE | VB_HAS_IETH },
	[VB_WRITE_FIRST] = { VB_OP_WRITE, DATA | VB_IS_FIRST | VB_HAS_RETH },
	[VB_WRITE_MIDDLE] = { VB_OP_WRITE, DATA },
	[VB_WRITE_LAST] = { VB_OP_WRITE, DATA | VB_IS_LAST },
	[VB_WRITE_LAST_IMMEDIATE] = { VB_OP_WRITE, DATA | VB_IS_LAST | VB_HAS_IMMEDIATE },
	[VB_WRITE_ONLY] = { VB_OP_WRITE, DATA | WHOLE | VB_HAS_RETH },
	[VB_WRITE_ONLY_IMMEDIATE] = { VB_OP_WRITE, DATA | WHOLE | VB_HAS_RETH | VB_HAS_IMMEDIATE },
	[VB_READ_REQUEST] = { VB_OP_READ, ASKS | VB_HAS_RETH },
	[VB_COMPARE_SWAP] = { VB_OP_COMPARE_SWAP, ASKS | VB_HAS_ATOMIC_ETH },
	[VB_FETCH_ADD] = { VB_OP_FETCH_ADD, ASKS | VB_HAS_ATOMIC_ETH },
	[VB_FLUSH_REQUEST] = { VB_OP_FLUSH, ASKS | VB_HAS_FETH | VB_HAS_RETH },
	[VB_ATOMIC_WRITE_REQUEST] = { VB_OP_ATOMIC_WRITE, ASKS | VB_HAS_RETH | VB_HAS_OPERAND },
	[VB_READ_RESPONSE_FIRST] = { VB_OP_READ, READ_DATA | VB_IS_FIRST | VB_HAS_AETH },
	[VB_READ_RESPONSE_MIDDLE] = { VB_OP_READ, READ_DATA },
	[VB_READ_RESPONSE_LAST] = { VB_OP_READ, READ_DATA | VB_IS_LAST | VB_HAS_AETH },
	[VB_READ_RESPONSE_ONLY] = { VB_OP_READ, READ_DATA | WHOLE | VB_HAS_AETH },
	[VB_ACKNOWLEDGE] = { .traits = RESPONSES },
	[VB_ATOMIC_ACKNOWLEDGE] = { .traits = RESPONSES | VB_HAS_ATOMIC_ACK_ETH },
};

static uint32_t traits_of(uint8_t service, uint8_t opcode)
{
	uint32_t traits = opcodes[opcode].traits;

	switch (service) {
	case VB_RC:
		return traits;
	case VB_XRC:
		return traits & VB_IS_REQUEST ? traits | VB_HAS_XRCETH : traits;
	case VB_UC:
		return opcode <= VB_WRITE_ONLY_IMMEDIATE ? traits : 0;
	case VB_UD:
		if (opcode != VB_SEND_ONLY && opcode != VB_SEND_ONLY_IMMEDIATE)
			return 0;
		return traits | VB_HAS_DETH;
	case VB_CONGESTION:
		return opcode == VB_CNP ? VB_HAS_CNP_PADDING : 0;
	default:
		return 0;
	}
}

static uint32_t header_length(uint32_t traits)
{
	static const uint8_t sizes[] = { 4, 8, 4, 16, 28, 4, 8, 4, 4, 8, 16 }; /* by trait */
	uint32_t length = sizeof(struct vb_bth);

	for (uint32_t left = traits & (VB_HAS_PAYLOAD - 1); left; left &= left - 1)
		length += sizes[__builtin_ctz(left)];
	return length;
}

static void read_target(const uint8_t *at, struct vb_request *request)
{
	request->addr = vb_get_be64(at);
	request->rkey = vb_get_be32(at + 8);
}

static void read_extensions(const uint8_t *at, uint32_t traits, struct vb_headers *headers)
{
	struct vb_request *request = &headers->request;

	if (traits & VB_HAS_XRCETH) {
		request->srqn = vb_get_be24(at + 1);
		at += 4;
	}
	if (traits & VB_HAS_DETH) {
		headers->qkey = vb_get_be32(at);
		headers->source_qpn = vb_get_be24(at + 5);
		at += 8;
	}
	if (traits & VB_HAS_FETH) {
		request->flush_level = at[3] >> 4 & 3;
		request->flush_type = at[3] & 0xf;
		at += 4;
	}
	if (traits & VB_HAS_RETH) {
		read_target(at, request);
		request->length = vb_get_be32(at + 12);
		at += 16;
	}
	if (traits & VB_HAS_ATOMIC_ETH) {
		read_target(at, request);
		request->length = sizeof(uint64_t);
		request->operand = vb_get_be64(at + 12);
		request->compare = vb_get_be64(at + 20);
	}
	if (traits & VB_HAS_AETH) {
		headers->syndrome = at[0];
		headers->msn = vb_get_be24(at + 1);
	}
	if (traits & VB_HAS_ATOMIC_ACK_ETH)
		headers->original = vb_get_be64(at + 4);
	if (traits & VB_HAS_IMMEDIATE) {
		request->flags |= VB_WITH_IMMEDIATE;
		memcpy(&request->immediate, at, 4);
	}
	if (traits & VB_HAS_IETH) {
		request->flags |= VB_WITH_INVALIDATE;
		request->immediate = vb_get_be32(at);
	}
	if (traits & VB_HAS_OPERAND)
		memcpy(&request->operand, at, 8);
}

static void write_target(uint8_t *at, const struct vb_request *request)
{
	vb_put_be64(at, request->addr);
	vb_put_be32(at + 8, request->rkey);
}

static void write_extensions(uint8_t *at, uint32_t traits, const struct vb_headers *headers)
{
	const struct vb_request *request = &headers->request;

	if (traits & VB_HAS_XRCETH) {
		vb_put_be32(at, request->srqn & 0xffffff);
		at += 4;
	}
	if (traits & VB_HAS_DETH) {
		vb_put_be32(at, headers->qkey);
		vb_put_be32(at + 4, headers->source_qpn);
		at += 8;
	}
	if (traits & VB_HAS_FETH) {
		vb_put_be32(at, (request->flush_level & 3) << 4 | (request->flush_type & 0xf));
		at += 4;
	}
	if (traits & VB_HAS_RETH) {
		write_target(at, request);
		vb_put_be32(at + 12, request->length);
		at += 16;
	}
	if (traits & VB_HAS_ATOMIC_ETH) {
		write_target(at, request);
		vb_put_be64(at + 12, request->operand);
		vb_put_be64(at + 20, request->op == VB_OP_COMPARE_SWAP ? request->compare : 0);
	}
	if (traits & VB_HAS_AETH) {
		at[0] = headers->syndrome;
		vb_put_be24(at + 1, headers->msn);
	}
	if (traits & VB_HAS_ATOMIC_ACK_ETH)
		vb_put_be64(at + 4, headers->original);
	if (traits & VB_HAS_IMMEDIATE)
		memcpy(at, &request->immediate, 4);
	if (traits & VB_HAS_IETH)
		vb_put_be32(at, request->immediate);
	if (traits & VB_HAS_OPERAND)
		memcpy(at, &request->operand, 8);
	if (traits & VB_HAS_CNP_PADDING)
		memset(at, 0, 16);
}

/* Returns false if the packet is too short for its headers and padding. */
static bool read_headers(const struct vb_packet *packet, struct vb_parsed *parsed)
{
	const struct vb_bth *bth = (const void *)packet->bytes;
	uint8_t service = bth->opcode & ~OPCODE_MASK, opcode = bth->opcode & OPCODE_MASK;
	uint32_t traits = traits_of(service, opcode), length = header_length(traits);
	uint32_t framing = length + (bth->flags >> BTH_PAD_SHIFT & 3) + VB_ICRC_BYTES;

	if (packet->length < framing)
		return false;
	*parsed = (struct vb_parsed){
		.headers = {
			.service = service,
			.opcode = opcode,
			.ack_request = bth->ack_req & BTH_ACK_REQUEST,
			.pkey = vb_get_be16(bth->pkey),
			.dest_qpn = vb_get_be24(bth->dest_qp),
			.psn = vb_get_be24(bth->psn),
			.request.op = opcodes[opcode].op,
			.request.flags = bth->flags & BTH_SOLICITED ? VB_SOLICITED : 0,
		},
		.traits = traits,
		.count = VB_MAX(packet->joined, 1),
		.payload = packet->bytes + length,
		.payload_length = packet->length - framing,
	};
	read_extensions(packet->bytes + sizeof(*bth), traits, &parsed->headers);
	return true;
}

bool vb_packet_parse(const struct vb_packet *packet, struct vb_parsed *parsed,
		     enum vb_counter *fault)
{
	const struct vb_bth *bth = (const void *)packet->bytes;

	*fault = VB_COUNTER_BAD_LENGTH;
	if (packet->joined)
		return read_headers(packet, parsed);
	if (!vb_length_is_possible(packet->length))
		return false;
	if (vb_icrc_check(packet) < 0)
		*fault = VB_COUNTER_ICRC_ERRORS;
	else if (bth->flags & BTH_VERSION)
		*fault = VB_COUNTER_BAD_HEADER;
	else
		return read_headers(packet, parsed);
	return false;
}

void vb_tx_packet_set_headers(struct vb_tx_packet *tx, const struct vb_headers *headers,
			      uint32_t payload_length)
{
	uint32_t traits = traits_of(headers->service, headers->opcode), pad = -payload_length & 3;
	bool solicited = (traits & VB_IS_LAST) && (headers->request.flags & VB_SOLICITED);
	struct vb_bth *bth = (void *)tx->header;

	bth->opcode = headers->service | headers->opcode;
	bth->flags = (solicited ? BTH_SOLICITED : 0) | VB_BTH_MIGRATED | pad << BTH_PAD_SHIFT;
	vb_put_be16(bth->pkey, headers->pkey);
	bth->congestion = headers->service == VB_CONGESTION ? BTH_BECN : 0;
	vb_put_be24(bth->dest_qp, headers->dest_qpn);
	bth->ack_req = headers->ack_request ? BTH_ACK_REQUEST : 0;
	vb_put_be24(bth->psn, headers->psn);
	write_extensions(tx->header + sizeof(*bth), traits, headers);
	tx->sealed_twice = headers->sealed_twice;
	tx->header_length = header_length(traits);
	tx->length = tx->header_length + payload_length + pad + VB_ICRC_BYTES;
}

static enum vb_opcode data_opcode(const struct vb_request *request, bool first, bool last)
{
	enum vb_opcode base = request->op == VB_OP_SEND ? VB_SEND_FIRST : VB_WRITE_FIRST;

	if (!last)
		return base + (first ? VB_SEND_FIRST : VB_SEND_MIDDLE);
	if (request->flags & VB_WITH_INVALIDATE)
		return first ? VB_SEND_ONLY_INVALIDATE : VB_SEND_LAST_INVALIDATE;
	if (request->flags & VB_WITH_IMMEDIATE)
		return base + (first ? VB_SEND_ONLY_IMMEDIATE : VB_SEND_LAST_IMMEDIATE);
	return base + (first ? VB_SEND_ONLY : VB_SEND_LAST);
}

enum vb_opcode vb_request_opcode(const struct vb_request *request, bool first, bool last)
{
	switch (request->op) {
	case VB_OP_READ:
		return VB_READ_REQUEST;
	case VB_OP_COMPARE_SWAP:
		return VB_COMPARE_SWAP;
	case VB_OP_FETCH_ADD:
		return VB_FETCH_ADD;
	case VB_OP_FLUSH:
		return VB_FLUSH_REQUEST;
	case VB_OP_ATOMIC_WRITE:
		return VB_ATOMIC_WRITE_REQUEST;
	default:
		return data_opcode(request, first, last);
	}
}

static enum vb_packet_kind response_kind(const struct vb_headers *headers)
{
	if (headers->opcode == VB_ATOMIC_ACKNOWLEDGE)
		return VB_PACKET_ATOMIC_RESPONSE;
	if (headers->opcode != VB_ACKNOWLEDGE)
		return VB_PACKET_READ_RESPONSE;
	if ((headers->syndrome & VB_SYNDROME_TYPE) == VB_SYNDROME_RNR)
		return VB_PACKET_RNR_NAK;
	return headers->syndrome & VB_SYNDROME_TYPE ? VB_PACKET_NAK : VB_PACKET_ACK;
}

enum vb_packet_kind vb_packet_kind(const struct vb_packet *packet)
{
	static const uint8_t by_op[] = {
		[VB_OP_SEND] = VB_PACKET_SEND,		 [VB_OP_WRITE] = VB_PACKET_WRITE,
		[VB_OP_READ] = VB_PACKET_READ_REQUEST,	 [VB_OP_COMPARE_SWAP] = VB_PACKET_ATOMIC,
		[VB_OP_FETCH_ADD] = VB_PACKET_ATOMIC,	 [VB_OP_FLUSH] = VB_PACKET_FLUSH,
		[VB_OP_ATOMIC_WRITE] = VB_PACKET_ATOMIC,
	};
	struct vb_parsed parsed;

	if (!vb_length_is_possible(packet->length) || !read_headers(packet, &parsed) ||
	    !parsed.traits)
		return VB_PACKET_MALFORMED;
	if (parsed.headers.service == VB_CONGESTION)
		return VB_PACKET_CNP;
	if (parsed.headers.service == VB_UD)
		return parsed.headers.dest_qpn == VB_GSI_QPN ? VB_PACKET_MAD : VB_PACKET_DATAGRAM;
	if (parsed.traits & VB_IS_RESPONSE)
		return response_kind(&parsed.headers);
	return by_op[parsed.headers.request.op];
}
