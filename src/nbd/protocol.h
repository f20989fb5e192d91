/* The NBD protocol, as far as it is offered: fixed newstyle negotiation, and simple replies. */
#pragma once

#include "util/base.h"
#include "util/bytes.h"

#define VB_NBD_MAGIC UINT64_C(0x4e42444d41474943)	 /* "NBDMAGIC" */
#define VB_NBD_OPTION_MAGIC UINT64_C(0x49484156454f5054) /* "IHAVEOPT" */
#define VB_NBD_OPTION_REPLY_MAGIC UINT64_C(0x3e889045565a9)
#define VB_NBD_REQUEST_MAGIC 0x25609513
#define VB_NBD_SIMPLE_REPLY_MAGIC 0x67446698

/* What a client may send or ask for at once, if it has not been told otherwise. */
#define VB_NBD_MAX_PAYLOAD (32 << 20)

enum vb_nbd_handshake_flag {
	VB_NBD_FLAG_FIXED_NEWSTYLE = 1 << 0,
	VB_NBD_FLAG_NO_ZEROES = 1 << 1,
};

enum vb_nbd_option {
	VB_NBD_OPT_EXPORT_NAME = 1,
	VB_NBD_OPT_ABORT = 2,
	VB_NBD_OPT_LIST = 3,
	VB_NBD_OPT_INFO = 6,
	VB_NBD_OPT_GO = 7,
};

#define VB_NBD_REP_ACK 1
#define VB_NBD_REP_SERVER 2
#define VB_NBD_REP_INFO 3
#define VB_NBD_REP_ERR_UNSUP 0x80000001
#define VB_NBD_REP_ERR_INVALID 0x80000003

enum vb_nbd_info_type {
	VB_NBD_INFO_EXPORT = 0,
	VB_NBD_INFO_BLOCK_SIZE = 3,
};

enum vb_nbd_transmission_flag {
	VB_NBD_FLAG_HAS_FLAGS = 1 << 0,
	VB_NBD_FLAG_READ_ONLY = 1 << 1,
	VB_NBD_FLAG_SEND_FLUSH = 1 << 2,
	VB_NBD_FLAG_SEND_FUA = 1 << 3,
	VB_NBD_FLAG_SEND_TRIM = 1 << 5,
	VB_NBD_FLAG_SEND_WRITE_ZEROES = 1 << 6,
	VB_NBD_FLAG_CAN_MULTI_CONN = 1 << 8,
};

enum vb_nbd_command {
	VB_NBD_CMD_READ = 0,
	VB_NBD_CMD_WRITE = 1,
	VB_NBD_CMD_DISC = 2,
	VB_NBD_CMD_FLUSH = 3,
	VB_NBD_CMD_TRIM = 4,
	VB_NBD_CMD_WRITE_ZEROES = 6,
};

enum vb_nbd_command_flag {
	VB_NBD_CMD_FLAG_FUA = 1 << 0,
	VB_NBD_CMD_FLAG_NO_HOLE = 1 << 1,
};

enum vb_nbd_error {
	VB_NBD_OK = 0,
	VB_NBD_EPERM = 1,
	VB_NBD_EIO = 5,
	VB_NBD_EINVAL = 22,
	VB_NBD_ENOSPC = 28,
};

struct vb_nbd_option_header {
	uint8_t magic[8], option[4], length[4];
};
static_assert(sizeof(struct vb_nbd_option_header) == 16, "NBD option wire size");

struct vb_nbd_request_header {
	uint8_t magic[4], flags[2], type[2];
	uint8_t cookie[8], offset[8], length[4];
};
static_assert(sizeof(struct vb_nbd_request_header) == 28, "NBD request wire size");

struct vb_nbd_simple_reply {
	uint8_t magic[4], error[4], cookie[8];
};
static_assert(sizeof(struct vb_nbd_simple_reply) == 16, "NBD reply wire size");
