/* Frames on an open connection: MPA (RFC 5044), DDP (RFC 5041), RDMAP (RFC 5040 and 7306). */
#pragma once

#include "util/base.h"
#include "util/bytes.h"

enum vb_rdmap_opcode {
	VB_RDMAP_WRITE,
	VB_RDMAP_READ_REQUEST,
	VB_RDMAP_READ_RESPONSE,
	VB_RDMAP_SEND,
	VB_RDMAP_SEND_INVALIDATE,
	VB_RDMAP_SEND_SOLICITED,
	VB_RDMAP_SEND_SOLICITED_INVALIDATE,
	VB_RDMAP_TERMINATE,
	VB_RDMAP_IMMEDIATE,
	VB_RDMAP_IMMEDIATE_SOLICITED,
	VB_RDMAP_ATOMIC_REQUEST,
	VB_RDMAP_ATOMIC_RESPONSE,
	VB_RDMAP_OPCODES,
};

/* Each untagged queue numbers its messages from 1. */
enum vb_ddp_queue {
	VB_QUEUE_SEND,
	VB_QUEUE_REQUEST,
	VB_QUEUE_TERMINATE,
	VB_QUEUE_ATOMIC_RESPONSE,
	VB_QUEUES,
};

enum {
	VB_DDP_TAGGED = 0x80,
	VB_DDP_LAST = 0x40,
	VB_DDP_VERSION_MASK = 0x03,
	VB_DDP_VERSION = 0x01,
	VB_RDMAP_VERSION_MASK = 0xc0,
	VB_RDMAP_VERSION = 0x40,
	VB_RDMAP_OPCODE_MASK = 0x0f,
};

/* How every frame begins. `length` counts what follows it, but neither padding nor CRC. */
struct vb_fpdu {
	uint8_t length[2], ddp_control, rdmap_control;
};

struct vb_tagged {
	struct vb_fpdu fpdu;
	uint8_t stag[4], offset[8];
};
static_assert(sizeof(struct vb_tagged) == 16, "tagged header wire size");

struct vb_untagged {
	struct vb_fpdu fpdu;
	uint8_t invalidate[4], queue[4], msn[4], offset[4];
};
static_assert(sizeof(struct vb_untagged) == 20, "untagged header wire size");

struct vb_read_request {
	uint8_t sink_stag[4], sink_offset[8], size[4], source_stag[4], source_offset[8];
};
static_assert(sizeof(struct vb_read_request) == 28, "READ request wire size");

enum {
	VB_ATOMIC_FETCH_ADD = 0,
	VB_ATOMIC_COMPARE_SWAP = 2
};

struct vb_atomic_request {
	uint8_t reserved[3], operation, id[4], stag[4], offset[8];
	uint8_t operand[8], operand_mask[8], compare[8], compare_mask[8];
};
static_assert(sizeof(struct vb_atomic_request) == 52, "atomic request wire size");

struct vb_atomic_response {
	uint8_t id[4], original[8];
};
static_assert(sizeof(struct vb_atomic_response) == 12, "atomic response wire size");

/* Verbs have four bytes of immediate data, which go first. */
#define VB_IMMEDIATE_BYTES 8

/* The flags say what follows: the start of the frame that was at fault. */
enum {
	VB_TERMINATE_LENGTH = 0x80,
	VB_TERMINATE_DDP = 0x40,
	VB_TERMINATE_RDMAP = 0x20
};

struct vb_terminate {
	uint8_t code[2], flags, reserved;
};

/* Layer, error type and error code: RFC 5040 section 4.8, RFC 5041 section 7.2. */
#define VB_TERMINATE_CODES(X)                                                                      \
	X(LOCAL_ERROR, 0x0000, "a local error")                                                    \
	X(INVALID_STAG, 0x0100, "a READ or atomic with an invalid key")                            \
	X(BOUNDS, 0x0101, "a READ or atomic outside its region")                                   \
	X(RIGHTS, 0x0102, "an access without the right to it")                                     \
	X(FOREIGN_STAG, 0x0103, "a READ or atomic with another protection domain's key")           \
	X(WRAP, 0x0104, "a READ or atomic whose address wraps")                                    \
	X(CANNOT_INVALIDATE, 0x0109, "a key that cannot be invalidated")                           \
	X(RDMAP_VERSION, 0x0205, "an unknown RDMAP version")                                       \
	X(OPCODE, 0x0206, "an unexpected opcode")                                                  \
	X(STREAM_ERROR, 0x0207, "a malformed or misaligned request")                               \
	X(DDP_ERROR, 0x1000, "a receive request that cannot be used")                              \
	X(TAGGED_INVALID_STAG, 0x1100, "a WRITE with an invalid key")                              \
	X(TAGGED_BOUNDS, 0x1101, "a WRITE outside its region")                                     \
	X(TAGGED_FOREIGN_STAG, 0x1102, "a WRITE with another protection domain's key")             \
	X(TAGGED_WRAP, 0x1103, "a WRITE whose address wraps")                                      \
	X(TAGGED_VERSION, 0x1104, "an unknown DDP version")                                        \
	X(INVALID_QUEUE, 0x1201, "an invalid queue number")                                        \
	X(NO_BUFFER, 0x1202, "a message with no receive request posted, or one READ too many")     \
	X(INVALID_MSN, 0x1203, "a message out of sequence")                                        \
	X(INVALID_OFFSET, 0x1204, "a segment out of sequence")                                     \
	X(TOO_LONG, 0x1205, "a message too long for its receive request")                          \
	X(UNTAGGED_VERSION, 0x1206, "an unknown DDP version")                                      \
	X(CRC, 0x2002, "a bad CRC")                                                                \
	X(BAD_MPA_FRAME, 0x2004, "an invalid MPA request or reply")                                \
	X(INSUFFICIENT_IRD, 0x2006, "more READs at once than the device can serve")                \
	X(NO_MATCHING_RTR, 0x2007, "no ready-to-receive message in common")

enum vb_terminate_code {
#define VB_TERMINATE_ID(name, code, text) VB_TERM_##name = code,
	VB_TERMINATE_CODES(VB_TERMINATE_ID)
#undef VB_TERMINATE_ID
};

/* A phrase for people. */
const char *vb_terminate_text(uint16_t code);

#define VB_FPDU_MAX_TRAILER 7
#define VB_FPDU_MAX_BYTES (2 + UINT16_MAX + VB_FPDU_MAX_TRAILER)

/* The most that we put in one segment; with its header it stays under MPA's limit of 64,768. */
#define VB_SEGMENT_BYTES (63 * 1024)

#define VB_TERMINATE_MAX_BYTES                                                                     \
	(2 * sizeof(struct vb_untagged) + sizeof(struct vb_terminate) +                            \
	 sizeof(struct vb_read_request) + VB_FPDU_MAX_TRAILER)

/* Where a frame's payload ends. Only its first two bytes are read. */
static inline uint32_t vb_fpdu_end(const void *frame)
{
	return 2 + (uint32_t)vb_get_be16(frame);
}

/* The same with padding and CRC. */
static inline uint32_t vb_fpdu_size(const void *frame)
{
	return (uint32_t)vb_align_up(vb_fpdu_end(frame), 4) + 4;
}

static inline unsigned vb_fpdu_opcode(const struct vb_fpdu *fpdu)
{
	return fpdu->rdmap_control & VB_RDMAP_OPCODE_MASK;
}

static inline uint32_t vb_fpdu_header_size(const struct vb_fpdu *fpdu)
{
	return fpdu->ddp_control & VB_DDP_TAGGED ? sizeof(struct vb_tagged)
						 : sizeof(struct vb_untagged);
}

/* The queue of an untagged message; VB_QUEUES for other opcodes. */
enum vb_ddp_queue vb_rdmap_queue(unsigned opcode);

/* One DDP segment, as its header describes it. */
struct vb_segment_header {
	uint8_t opcode;
	bool last;
	uint32_t length; /* of the payload */
	uint32_t stag;	 /* where to place it; or, if untagged, what to invalidate */
	uint32_t msn;
	uint64_t offset; /* an address if tagged, else within the message */
};

/* Returns the header's size. */
uint32_t vb_fpdu_put_header(uint8_t *frame, const struct vb_segment_header *header);

/* Adds padding and the CRC field to a whole frame. */
void vb_fpdu_seal(uint8_t *frame, bool crc);
bool vb_fpdu_crc_is_good(const uint8_t *frame);

/* Makes a whole Terminate. `culprit` is the frame that was at fault, or NULL. */
void vb_fpdu_put_terminate(uint8_t frame[VB_TERMINATE_MAX_BYTES], uint16_t code,
			   const uint8_t *culprit, bool crc);
