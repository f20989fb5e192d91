/*
 * What NVMe over Fabrics puts on the wire and libnvme's headers lack: queue entries, SGL
 * descriptors and the RDMA transport's private data. Integers are little-endian.
 */
#pragma once

#include "util/base.h"

#include <endian.h>
#include <nvme/types.h>

#define VB_NVME_DISCOVERY_NQN "nqn.2014-08.org.nvmexpress.discovery"
#define VB_NVME_ADMIN_DEPTH 32
#define VB_NVME_ANY_CONTROLLER 0xffff

/* A status with its type, from libnvme's codes. Generic ones need no wrapping. */
#define VB_NVME_SPECIFIC(code) (NVME_SCT_CMD_SPECIFIC << NVME_SCT_SHIFT | (code))
#define VB_NVME_MEDIA(code) (NVME_SCT_MEDIA << NVME_SCT_SHIFT | (code))
#define VB_NVME_PATH(code) (NVME_SCT_PATH << NVME_SCT_SHIFT | (code))
#define VB_NVME_STATUS_MASK 0x7ff

/* libnvme's NVME_SET works in 32 bits from its version 1.7 on, and CAP has 64. */
#define VB_NVME_CAP(value, field) ((uint64_t)(value) << NVME_CAP_##field##_SHIFT)

/* The sizes of queue entries, as powers of two. */
#define VB_NVME_SQE_SHIFT 6
#define VB_NVME_CQE_SHIFT 4

/*
 * Verbena's own admin command. It ends another controller of the same host, and completes once no
 * command of that one can reach a disk any more. A controller that has it says so at the start of
 * the vendor's part of Identify Controller.
 */
#define VB_NVME_ADMIN_FENCE 0xc0
#define VB_NVME_VENDOR_SIGNATURE "Verbena"

struct vb_nvme_vendor_data {
	char signature[8];
	__le64 instance; /* random, since a controller's identifier is soon used again */
};

/* A descriptor's last byte: its type, then its subtype. */
enum vb_nvme_sgl_kind {
	VB_NVME_SGL_IN_CAPSULE = 0x01,
	VB_NVME_SGL_KEYED = 0x40,
	VB_NVME_SGL_KEYED_INVALIDATE = 0x4f,
};

struct vb_nvme_sgl {
	__le64 address; /* or the offset into the capsule's data */
	union {
		struct {
			uint8_t length[3], key[4], kind;
		};
		__le32 capsule_length;
	};
};
static_assert(sizeof(struct vb_nvme_sgl) == 16, "SGL descriptor wire size");

#define VB_NVME_FLAGS_FUSE 0x03
#define VB_NVME_FLAGS_PSDT 0xc0
#define VB_NVME_FLAGS_SGL 0x40

/* Submission queue entry. */
struct vb_nvme_command {
	uint8_t opcode, flags;
	__le16 id;
	union {
		__le32 nsid;
		uint8_t fctype;
	};
	uint8_t reserved[16];
	struct vb_nvme_sgl sgl;
	union {
		struct {
			__le32 cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
		};
		struct {
			__le64 lba;
			__le16 last_block, control; /* counts from 0; enum nvme_io_control_flags */
		} rw;
		struct {
			__le16 format, qid, last_entry;
			uint8_t attributes, reserved;
			__le32 keep_alive_ms;
		} connect;
		struct {
			uint8_t wide, reserved[3];
			__le32 offset;
			__le64 value;
		} property;
		struct {
			uint8_t id, flags;
			__le16 last_dword_low, last_dword_high, specific;
			__le64 offset;
		} log;
		struct {
			__le64 instance;
		} fence;
	};
};
static_assert(sizeof(struct vb_nvme_command) == 64, "SQE wire size");

#define VB_NVME_LOG_RETAIN_EVENT 0x80

/* Completion queue entry. */
struct vb_nvme_completion {
	__le64 result;
	__le16 sq_head, qid, id;
	__le16 status; /* above the phase bit, which fabrics leave unused */
};
static_assert(sizeof(struct vb_nvme_completion) == 16, "CQE wire size");

/* In a failed Connect's result: the offset below it is into the data, not the command. */
#define VB_NVME_CONNECT_IN_DATA (1 << 16)

struct vb_nvme_cm_request {
	__le16 format, qid;
	__le16 host_receive_size;
	__le16 host_last_entry; /* the send queue's size, from 0 */
	__le16 controller_id;
	uint8_t reserved[22];
};
static_assert(sizeof(struct vb_nvme_cm_request) == 32, "RDMA_CM request private data size");

struct vb_nvme_cm_accept {
	__le16 format, receive_size;
	uint8_t reserved[28];
};
static_assert(sizeof(struct vb_nvme_cm_accept) == 32, "RDMA_CM accept private data size");

struct vb_nvme_cm_reject {
	__le16 format, status;
};

enum vb_nvme_cm_status {
	VB_NVME_CM_OK,
	VB_NVME_CM_INVALID_LENGTH,
	VB_NVME_CM_INVALID_FORMAT,
	VB_NVME_CM_INVALID_QID,
	VB_NVME_CM_INVALID_SEND_SIZE,
	VB_NVME_CM_INVALID_RECEIVE_SIZE,
	VB_NVME_CM_NO_RESOURCES,
	VB_NVME_CM_INVALID_IRD,
	VB_NVME_CM_INVALID_ORD,
	VB_NVME_CM_INVALID_CONTROLLER,
};

static inline uint16_t vb_nvme_completion_status(const struct vb_nvme_completion *completion)
{
	return (le16toh(completion->status) >> 1) & VB_NVME_STATUS_MASK;
}

static inline bool vb_nvme_status_is_of_path(uint16_t status)
{
	return (status & VB_NVME_STATUS_MASK) >> NVME_SCT_SHIFT == NVME_SCT_PATH;
}

static inline struct vb_nvme_sgl vb_nvme_sgl_keyed(uint64_t address, uint32_t length, uint32_t key)
{
	return (struct vb_nvme_sgl){
		.address = htole64(address),
		.length = { length, length >> 8, length >> 16 },
		.key = { key, key >> 8, key >> 16, key >> 24 },
		.kind = VB_NVME_SGL_KEYED,
	};
}

static inline struct vb_nvme_sgl vb_nvme_sgl_in_capsule(uint64_t offset, uint32_t length)
{
	struct vb_nvme_sgl sgl = { .address = htole64(offset), .kind = VB_NVME_SGL_IN_CAPSULE };

	sgl.capsule_length = htole32(length);
	return sgl;
}

static inline uint32_t vb_nvme_sgl_length(const struct vb_nvme_sgl *sgl)
{
	uint32_t length = le32toh(sgl->capsule_length);

	return sgl->kind == VB_NVME_SGL_IN_CAPSULE ? length : length & 0xffffff;
}
