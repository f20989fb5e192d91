#include "transport/iwarp/proto/mpa.h"

#include "core/limits.h"
#include "util/bytes.h"

#include <errno.h>
#include <string.h>

struct header {
	uint8_t key[16];
	uint8_t flags, revision, private_length[2];
};
static_assert(sizeof(struct header) == VB_MPA_HEADER_BYTES, "MPA frame wire size");

enum {
	FLAG_MARKERS = 0x80,
	FLAG_CRC = 0x40,
	FLAG_REJECT = 0x20,
	FLAG_ENHANCED = 0x10,
};

/* The enhanced parameters open the private data: RFC 6581 section 9. */
#define ENHANCED_BYTES 4
enum {
	IRD_PEER_TO_PEER = 0x8000,
	IRD_RTR_SEND = 0x4000,
	ORD_RTR_WRITE = 0x8000,
	ORD_RTR_READ = 0x4000,
};

#define EVERY_RTR (VB_RTR_WRITE | VB_RTR_READ | VB_RTR_SEND)

static const char *key_of(bool is_reply)
{
	return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

static void encode_enhanced(const struct vb_mpa_frame *frame, uint8_t *out)
{
	vb_put_be16(out, frame->ird | (frame->peer_to_peer ? IRD_PEER_TO_PEER : 0) |
				 (frame->rtr & VB_RTR_SEND ? IRD_RTR_SEND : 0));
	vb_put_be16(out + 2, frame->ord | (frame->rtr & VB_RTR_WRITE ? ORD_RTR_WRITE : 0) |
				     (frame->rtr & VB_RTR_READ ? ORD_RTR_READ : 0));
}

void vb_mpa_encode(const struct vb_mpa_frame *frame, struct vb_mpa_bytes *out)
{
	struct header *header = (struct header *)out->bytes;
	uint8_t *private_data = out->bytes + sizeof(*header);
	size_t skip = frame->enhanced ? ENHANCED_BYTES : 0;

	memcpy(header->key, key_of(frame->is_reply), sizeof(header->key));
	header->flags = (frame->markers ? FLAG_MARKERS : 0) | (frame->crc ? FLAG_CRC : 0) |
			(frame->reject ? FLAG_REJECT : 0) | (frame->enhanced ? FLAG_ENHANCED : 0);
	header->revision = frame->revision;
	vb_put_be16(header->private_length, skip + frame->private_length);
	if (frame->enhanced)
		encode_enhanced(frame, private_data);
	memcpy(private_data + skip, frame->private_data, frame->private_length);
	out->length = sizeof(*header) + skip + frame->private_length;
}

int vb_mpa_missing(const struct vb_mpa_bytes *in, bool is_reply)
{
	const struct header *header = (const struct header *)in->bytes;
	int private_length;

	if (memcmp(header->key, key_of(is_reply), VB_MIN(in->length, sizeof(header->key))) != 0)
		return -EPROTO;
	if (in->length < VB_MPA_HEADER_BYTES)
		return VB_MPA_HEADER_BYTES - in->length;
	private_length = vb_get_be16(header->private_length);
	if (private_length > VB_MPA_MAX_PRIVATE)
		return -EPROTO;
	return VB_MPA_HEADER_BYTES + private_length - in->length;
}

static void decode_enhanced(const uint8_t *in, struct vb_mpa_frame *frame)
{
	uint16_t ird = vb_get_be16(in), ord = vb_get_be16(in + 2);

	frame->ird = ird & VB_MPA_ANY_DEPTH;
	frame->ord = ord & VB_MPA_ANY_DEPTH;
	frame->peer_to_peer = ird & IRD_PEER_TO_PEER;
	if (frame->peer_to_peer)
		frame->rtr = (ird & IRD_RTR_SEND ? VB_RTR_SEND : 0) |
			     (ord & ORD_RTR_WRITE ? VB_RTR_WRITE : 0) |
			     (ord & ORD_RTR_READ ? VB_RTR_READ : 0);
}

int vb_mpa_decode(const struct vb_mpa_bytes *in, struct vb_mpa_frame *frame)
{
	const struct header *header = (const struct header *)in->bytes;
	const uint8_t *private_data = in->bytes + sizeof(*header);

	*frame = (struct vb_mpa_frame){
		.is_reply = memcmp(header->key, key_of(true), sizeof(header->key)) == 0,
		.markers = header->flags & FLAG_MARKERS,
		.crc = header->flags & FLAG_CRC,
		.reject = header->flags & FLAG_REJECT,
		.revision = header->revision,
		.enhanced = header->revision >= 2 && header->flags & FLAG_ENHANCED,
		.ird = VB_MPA_ANY_DEPTH,
		.ord = VB_MPA_ANY_DEPTH,
		.private_length = vb_get_be16(header->private_length),
	};
	if (frame->enhanced) {
		if (frame->private_length < ENHANCED_BYTES)
			return -EPROTO;
		decode_enhanced(private_data, frame);
		private_data += ENHANCED_BYTES;
		frame->private_length -= ENHANCED_BYTES;
	}
	memcpy(frame->private_data, private_data, frame->private_length);
	return 0;
}

void vb_mpa_request(const struct vb_mpa_wish *wish, struct vb_mpa_frame *request)
{
	*request = (struct vb_mpa_frame){
		.crc = wish->crc,
		.revision = wish->revision,
		.enhanced = wish->revision >= 2,
		.peer_to_peer = wish->peer_to_peer,
		.rtr = wish->peer_to_peer ? EVERY_RTR : VB_RTR_NONE,
		.ird = wish->ird,
		.ord = wish->ord,
	};
}

void vb_mpa_reject(const struct vb_mpa_frame *request, struct vb_mpa_frame *reply)
{
	*reply = (struct vb_mpa_frame){
		.is_reply = true,
		.reject = true,
		.crc = request->crc,
		.revision = request->revision == 1 ? 1 : 2,
		.enhanced = request->enhanced,
	};
}

/* A WRITE is best, since it takes neither a receive queue's number nor a place for a READ. */
static uint8_t choose_rtr(uint8_t offered)
{
	return offered & -offered;
}

void vb_mpa_accept(const struct vb_mpa_frame *request, const struct vb_mpa_wish *wish,
		   struct vb_mpa_frame *reply, struct vb_mpa_terms *terms)
{
	*terms = (struct vb_mpa_terms){
		.crc = request->crc || wish->crc,
		.ird = wish->ird,
		.ord = VB_MIN(wish->ord, request->ird),
	};
	if (request->peer_to_peer)
		terms->rtr = choose_rtr(request->rtr ? request->rtr : EVERY_RTR);
	if (terms->rtr == VB_RTR_READ && terms->ird == 0)
		terms->ird = 1;
	*reply = (struct vb_mpa_frame){
		.is_reply = true,
		.crc = terms->crc,
		.revision = request->revision,
		.enhanced = request->enhanced,
		.peer_to_peer = request->peer_to_peer,
		.rtr = terms->rtr,
		.ird = request->ord == VB_MPA_ANY_DEPTH ? VB_MPA_ANY_DEPTH : terms->ird,
		.ord = request->ird == VB_MPA_ANY_DEPTH ? VB_MPA_ANY_DEPTH : terms->ord,
	};
}

enum vb_mpa_outcome vb_mpa_conclude(const struct vb_mpa_wish *wish,
				    const struct vb_mpa_frame *reply, struct vb_mpa_terms *terms)
{
	*terms = (struct vb_mpa_terms){
		.initiator = true,
		.crc = reply->crc || wish->crc,
		.rtr = wish->peer_to_peer ? choose_rtr(reply->rtr) : VB_RTR_NONE,
		.ird = wish->ird,
		.ord = VB_MIN(wish->ord, reply->ird),
	};
	if (reply->reject)
		return VB_MPA_REJECTED;
	if (reply->revision == 0 || reply->revision > wish->revision)
		return VB_MPA_BAD_REPLY;
	if (reply->markers)
		return VB_MPA_WANTS_MARKERS;
	if (reply->peer_to_peer && terms->rtr == VB_RTR_NONE)
		return VB_MPA_NO_MATCHING_RTR;
	/* Linux's siw counts on an initiator to raise its IRD as far as it can. */
	if (reply->ord != VB_MPA_ANY_DEPTH && reply->ord > terms->ird) {
		if (reply->ord > VB_MAX_RD_ATOMIC)
			return VB_MPA_INSUFFICIENT_IRD;
		terms->ird = reply->ord;
	}
	return VB_MPA_AGREED;
}
