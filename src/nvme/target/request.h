/*
 * One command, from capsule to completion. A transport parses it, fetches its data, executes it,
 * does the disk operations that it asks for, sends its data, and completes it.
 */
#pragma once

#include "nvme/target/subsystem.h"

enum vb_nvme_next {
	VB_NVME_RESPOND,
	VB_NVME_USE_DISK, /* carry out `op`, then call `resume` */
	VB_NVME_HOLD,	  /* until the queue's `release` */
};

enum vb_nvme_transfer {
	VB_NVME_NO_TRANSFER, /* no data, or it came in the capsule */
	VB_NVME_FROM_HOST,
	VB_NVME_TO_HOST,
};

struct vb_nvme_request {
	struct vb_nvme_command command;
	struct vb_nvme_sq *sq;
	const struct vb_nvme_handler *handler;

	enum vb_nvme_transfer transfer;
	uint32_t length;
	uint8_t *data; /* for a transfer, the transport supplies it, aligned to a page */
	uint64_t remote_address;
	uint32_t remote_key;
	bool invalidate; /* the response invalidates the key */

	uint16_t status;
	uint16_t error_offset; /* of the field at fault */
	int cause;	       /* an errno from the disk, or 0 */
	bool injected;	       /* the status is that of a fault */
	uint64_t result;

	struct vb_nvme_disk_op op;
	enum vb_nvme_next (*resume)(struct vb_nvme_request *request);
	uint32_t step; /* the next range or namespace */
};

/*
 * Checks a capsule: `request->command`, then `capsule_length` bytes at `capsule_data`, which is
 * aligned to a page and stays until the response. On false, respond at once.
 */
bool vb_nvme_request_parse(struct vb_nvme_request *request, uint8_t *capsule_data,
			   uint32_t capsule_length);

enum vb_nvme_next vb_nvme_request_execute(struct vb_nvme_request *request);

/* Whether a command of the NVM set, which has its data, names any block from `first` to `last`. */
bool vb_nvme_request_touches(const struct vb_nvme_request *request, uint64_t first, uint64_t last);

static inline bool vb_nvme_request_is_io(const struct vb_nvme_request *request)
{
	return request->sq->qid && request->command.opcode != nvme_admin_fabrics &&
	       request->sq->controller;
}

/* Adds a completed I/O command to its queue's tally. */
void vb_nvme_request_count(const struct vb_nvme_request *request, vb_time latency);

/* Writes the completion, and logs an error. */
void vb_nvme_request_complete(struct vb_nvme_request *request,
			      struct vb_nvme_completion *completion);
