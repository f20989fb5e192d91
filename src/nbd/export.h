/*
 * A namespace as an NBD export: it turns each request into NVMe commands, one after another.
 *
 * Most requests have their data where the target can reach it, and run side by side. The others
 * (parts of blocks, more than a pool's buffer holds) take turns with one staging buffer.
 */
#pragma once

#include "nbd/handshake.h"
#include "nvme/pool.h"
#include "util/list.h"

#include <verbena/nvme.h>

/* What the host's buffer must hold: the pool, and the staging buffer. */
#define VB_NBD_BUFFER_SIZE ((size_t)(VB_NVME_POOL_MAX_ARENAS + 1) * VB_NVME_MAX_TRANSFER)

struct vb_nbd_request {
	struct vb_list link;	 /* in the export's line, or among the replies */
	struct vb_list siblings; /* all of its client's */
	uint16_t type, flags;
	uint64_t offset;
	uint32_t length;
	uint8_t *data;
	bool pooled;		 /* `data` is from the export's pool */
	struct vb_list *replies; /* where it goes when it has finished */
	struct vb_nbd_simple_reply reply;
	enum vb_nbd_error error;

	/* The export's. */
	struct vb_nvme_io io;
	uint32_t done, piece; /* bytes before the running command, and bytes that it covers */
	bool in_line;
};

struct vb_nbd_export {
	struct vb_nvme_host *host;
	uint32_t nsid, max_transfer;
	struct vb_nbd_description description;
	struct vb_nvme_pool pool;
	uint8_t *staging;

	struct vb_list line; /* only the first may run */
	bool line_runs;
	/* A block that is read, patched and written back must not change meanwhile. */
	unsigned patches_in_line, changes_beside_line;
};

void vb_nbd_export_init(struct vb_nbd_export *export, struct vb_nvme_host *host, uint32_t nsid,
			bool read_only);

/* The export has the request until it appears on its list of replies. */
void vb_nbd_export_start(struct vb_nbd_export *export, struct vb_nbd_request *request);

/* For each I/O that the host has finished. */
void vb_nbd_export_complete(struct vb_nbd_export *export, struct vb_nvme_io *io);
