#include "transport/roce/proto/coalesce.h"

#include "core/mem_op.h"
#include "transport/roce/proto/headers.h"
#include "transport/roce/proto/icrc.h"
#include "util/bytes.h"

#define FRAMING (sizeof(struct vb_bth) + VB_ICRC_BYTES)
#define PSN_AT offsetof(struct vb_bth, ack_req)

/* A whole MTU of data, with no other header and no AckReq. */
static bool is_plain(const struct vb_bth *bth, uint32_t payload)
{
	bool middle = bth->opcode == (VB_RC | VB_SEND_MIDDLE) ||
		      bth->opcode == (VB_RC | VB_WRITE_MIDDLE) ||
		      bth->opcode == (VB_RC | VB_READ_RESPONSE_MIDDLE);

	return middle && !(bth->flags & ~VB_BTH_MIGRATED) && !bth->ack_req && payload >= 256 &&
	       payload <= 4096 && !(payload & (payload - 1));
}

static bool continues(const uint8_t *first, const uint8_t *other, uint32_t distance)
{
	return memcmp(first, other, PSN_AT) == 0 &&
	       vb_get_be32(other + PSN_AT) ==
		       ((vb_get_be32(first + PSN_AT) + distance) & VB_PSN_MASK);
}

VB_FLATTEN uint32_t vb_coalesce(struct vb_packet *packet, uint8_t *bytes, uint32_t count,
				bool *spoiled)
{
	uint32_t payload = packet->length - FRAMING, joined = 1;
	uint8_t *payloads = bytes + sizeof(struct vb_bth);
	struct vb_packet next = *packet;
	int id;

	*spoiled = false;
	if (count < 2 || packet->length < FRAMING || !is_plain((const void *)bytes, payload) ||
	    !continues(bytes, bytes + packet->length, 1) || (id = vb_icrc_check(packet)) < 0)
		return 1;
	count = VB_MIN(count, VB_SCRATCH_BYTES / payload);
	for (; joined < count && continues(bytes, next.bytes + next.length, joined); joined++) {
		next.bytes += next.length;
		next.ip_id = id + 1;
		id = vb_icrc_check_and_move(&next, payloads + (size_t)joined * payload);
		if (id < 0)
			break;
	}
	packet->joined = joined;
	packet->length = FRAMING + joined * payload;
	*spoiled = id < 0;
	return joined + *spoiled;
}
