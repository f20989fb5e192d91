/* The exchange that opens an iWARP connection: RFC 5044 section 7.1, as RFC 6581 extends it. */
#pragma once

#include "util/base.h"

#define VB_MPA_HEADER_BYTES 20
#define VB_MPA_MAX_PRIVATE 512 /* the enhanced parameters included */
#define VB_MPA_MAX_FRAME (VB_MPA_HEADER_BYTES + VB_MPA_MAX_PRIVATE)

/* As an IRD or ORD: the programs settle it between themselves. */
#define VB_MPA_ANY_DEPTH 0x3fff

/* The empty message with which a peer-to-peer initiator says that it is ready to receive. */
enum vb_rtr {
	VB_RTR_NONE = 0,
	VB_RTR_WRITE = 1 << 0,
	VB_RTR_READ = 1 << 1,
	VB_RTR_SEND = 1 << 2,
};

/* A request or a reply. */
struct vb_mpa_frame {
	bool is_reply;
	bool markers, crc, reject;
	uint8_t revision;

	bool enhanced; /* the next four are on the wire; if not, the depths are VB_MPA_ANY_DEPTH */
	bool peer_to_peer;
	uint8_t rtr; /* enum vb_rtr */
	uint16_t ird, ord;

	uint16_t private_length;
	uint8_t private_data[VB_MPA_MAX_PRIVATE];
};

/* A frame's bytes, whole or so far. Empty when zeroed. */
struct vb_mpa_bytes {
	uint16_t length;
	uint8_t bytes[VB_MPA_MAX_FRAME];
};

/* What one end asks for. */
struct vb_mpa_wish {
	uint8_t revision; /* initiators only, as is `peer_to_peer` */
	bool peer_to_peer;
	bool crc;
	uint8_t ird, ord;
};

/* What both have agreed, as one end sees it. */
struct vb_mpa_terms {
	bool initiator;
	bool crc;
	uint8_t rtr; /* one enum vb_rtr */
	uint8_t ird, ord;
};

enum vb_mpa_outcome {
	VB_MPA_AGREED,
	VB_MPA_REJECTED,
	VB_MPA_WANTS_MARKERS,
	VB_MPA_BAD_REPLY,
	VB_MPA_INSUFFICIENT_IRD,
	VB_MPA_NO_MATCHING_RTR,
};

void vb_mpa_encode(const struct vb_mpa_frame *frame, struct vb_mpa_bytes *out);

/*
 * How many more bytes may be read into `in` without passing the frame's end: 0 once it is whole.
 * -EPROTO as soon as the bytes cannot be the frame that is expected.
 */
int vb_mpa_missing(const struct vb_mpa_bytes *in, bool is_reply);

/* For a whole frame. Returns 0 or -EPROTO. */
int vb_mpa_decode(const struct vb_mpa_bytes *in, struct vb_mpa_frame *frame);

/* These three make frames without private data. */
void vb_mpa_request(const struct vb_mpa_wish *wish, struct vb_mpa_frame *request);
void vb_mpa_reject(const struct vb_mpa_frame *request, struct vb_mpa_frame *reply);
void vb_mpa_accept(const struct vb_mpa_frame *request, const struct vb_mpa_wish *wish,
		   struct vb_mpa_frame *reply, struct vb_mpa_terms *terms);

/* The initiator's status on a reply. `terms` is filled in whatever that is. */
enum vb_mpa_outcome vb_mpa_conclude(const struct vb_mpa_wish *wish,
				    const struct vb_mpa_frame *reply, struct vb_mpa_terms *terms);
