#include "transport/iwarp/proto/fpdu.h"

#include "transport/crc/crc.h"

#include <string.h>

const char *vb_terminate_text(uint16_t code)
{
	static const struct {
		uint16_t code;
		const char *text;
	} texts[] = {
#define TEXT(name, code, text) { code, text },
		VB_TERMINATE_CODES(TEXT)
#undef TEXT
	};

	for (size_t i = 0; i < VB_LEN(texts); i++)
		if (texts[i].code == code)
			return texts[i].text;
	return "an unspecified error";
}

enum vb_ddp_queue vb_rdmap_queue(unsigned opcode)
{
	switch (opcode) {
	case VB_RDMAP_SEND:
	case VB_RDMAP_SEND_INVALIDATE:
	case VB_RDMAP_SEND_SOLICITED:
	case VB_RDMAP_SEND_SOLICITED_INVALIDATE:
	case VB_RDMAP_IMMEDIATE:
	case VB_RDMAP_IMMEDIATE_SOLICITED:
		return VB_QUEUE_SEND;
	case VB_RDMAP_READ_REQUEST:
	case VB_RDMAP_ATOMIC_REQUEST:
		return VB_QUEUE_REQUEST;
	case VB_RDMAP_TERMINATE:
		return VB_QUEUE_TERMINATE;
	case VB_RDMAP_ATOMIC_RESPONSE:
		return VB_QUEUE_ATOMIC_RESPONSE;
	default:
		return VB_QUEUES;
	}
}

uint32_t vb_fpdu_put_header(uint8_t *frame, const struct vb_segment_header *header)
{
	enum vb_ddp_queue queue = vb_rdmap_queue(header->opcode);
	struct vb_fpdu *fpdu = (struct vb_fpdu *)frame;
	uint32_t size;

	fpdu->ddp_control = VB_DDP_VERSION | (header->last ? VB_DDP_LAST : 0);
	fpdu->rdmap_control = VB_RDMAP_VERSION | header->opcode;
	if (queue == VB_QUEUES) {
		struct vb_tagged *tagged = (struct vb_tagged *)frame;

		fpdu->ddp_control |= VB_DDP_TAGGED;
		vb_put_be32(tagged->stag, header->stag);
		vb_put_be64(tagged->offset, header->offset);
	} else {
		struct vb_untagged *untagged = (struct vb_untagged *)frame;

		vb_put_be32(untagged->invalidate, header->stag);
		vb_put_be32(untagged->queue, queue);
		vb_put_be32(untagged->msn, header->msn);
		vb_put_be32(untagged->offset, (uint32_t)header->offset);
	}
	size = vb_fpdu_header_size(fpdu);
	vb_put_be16(fpdu->length, size - sizeof(fpdu->length) + header->length);
	return size;
}

void vb_fpdu_seal(uint8_t *frame, bool crc)
{
	uint32_t end = vb_fpdu_end(frame), covered = vb_fpdu_size(frame) - 4;

	memset(frame + end, 0, covered - end);
	vb_put_le32(frame + covered, crc ? vb_crc(VB_CRC32C, 0, frame, covered) : 0);
}

bool vb_fpdu_crc_is_good(const uint8_t *frame)
{
	uint32_t covered = vb_fpdu_size(frame) - 4;

	return vb_get_le32(frame + covered) == vb_crc(VB_CRC32C, 0, frame, covered);
}

/* How much of a faulty frame a Terminate repeats, and the flags that say so. */
static uint32_t quoted_size(const uint8_t *culprit, uint8_t *flags)
{
	const struct vb_fpdu *fpdu = (const struct vb_fpdu *)culprit;
	uint32_t size = vb_fpdu_header_size(fpdu);

	if (vb_fpdu_end(culprit) < size)
		return 0;
	*flags = VB_TERMINATE_LENGTH | VB_TERMINATE_DDP;
	if (vb_fpdu_opcode(fpdu) != VB_RDMAP_READ_REQUEST ||
	    vb_fpdu_end(culprit) < size + sizeof(struct vb_read_request))
		return size;
	*flags |= VB_TERMINATE_RDMAP;
	return size + sizeof(struct vb_read_request);
}

void vb_fpdu_put_terminate(uint8_t frame[VB_TERMINATE_MAX_BYTES], uint16_t code,
			   const uint8_t *culprit, bool crc)
{
	struct vb_terminate terminate = { 0 };
	uint32_t quoted = culprit ? quoted_size(culprit, &terminate.flags) : 0;
	struct vb_segment_header header = {
		.opcode = VB_RDMAP_TERMINATE,
		.last = true,
		.length = sizeof(terminate) + quoted,
		.msn = 1,
	};
	uint8_t *payload = frame + vb_fpdu_put_header(frame, &header);

	vb_put_be16(terminate.code, code);
	memcpy(payload, &terminate, sizeof(terminate));
	if (quoted)
		memcpy(payload + sizeof(terminate), culprit, quoted);
	vb_fpdu_seal(frame, crc);
}
