#include "nbd/export.h"

#include "nvme/capsule.h"
#include "util/log.h"

#include <inttypes.h>
#include <string.h>

#define MAX_ZERO_BLOCKS 65536

void vb_nbd_export_init(struct vb_nbd_export *export, struct vb_nvme_host *host, uint32_t nsid,
			bool read_only)
{
	const struct vb_nvme_namespace *ns = vb_nvme_get_namespace(host, nsid);
	uint8_t *buffer = vb_nvme_buffer(host);

	*export = (struct vb_nbd_export){
		.host = host,
		.nsid = nsid,
		.max_transfer = VB_MIN(vb_nvme_get_info(host)->max_transfer, VB_NVME_MAX_TRANSFER),
		.description = { .size = ns->blocks * ns->block_size,
				 .block_size = ns->block_size,
				 .read_only = read_only || ns->read_only },
		.staging = buffer + VB_NBD_BUFFER_SIZE - VB_NVME_MAX_TRANSFER,
	};
	vb_nvme_pool_init(&export->pool, buffer, VB_NVME_POOL_MAX_ARENAS);
	vb_list_init(&export->line);
}

static bool is_change(const struct vb_nbd_request *request)
{
	return request->type != VB_NBD_CMD_READ && request->type != VB_NBD_CMD_FLUSH;
}

static bool is_aligned(const struct vb_nbd_export *export, const struct vb_nbd_request *request)
{
	return !((request->offset | request->length) & (export->description.block_size - 1));
}

static bool is_patch(const struct vb_nbd_export *export, const struct vb_nbd_request *request)
{
	return is_change(request) && !is_aligned(export, request);
}

static bool needs_staging(const struct vb_nbd_export *export, const struct vb_nbd_request *request)
{
	return !is_aligned(export, request) || (request->data && !request->pooled);
}

static enum vb_nbd_error check(const struct vb_nbd_export *export,
			       const struct vb_nbd_request *request)
{
	bool writes = request->type == VB_NBD_CMD_WRITE || request->type == VB_NBD_CMD_WRITE_ZEROES;
	unsigned flags = VB_NBD_CMD_FLAG_FUA |
			 (request->type == VB_NBD_CMD_WRITE_ZEROES ? VB_NBD_CMD_FLAG_NO_HOLE : 0);
	uint64_t size = export->description.size;

	if ((request->flags & ~flags) ||
	    (is_change(request) && !writes && request->type != VB_NBD_CMD_TRIM) ||
	    (request->type == VB_NBD_CMD_READ && request->length > VB_NBD_MAX_PAYLOAD) ||
	    (request->type == VB_NBD_CMD_FLUSH && (request->offset || request->length)))
		return VB_NBD_EINVAL;
	if (is_change(request) && export->description.read_only)
		return VB_NBD_EPERM;
	if (request->offset > size || request->length > size - request->offset)
		return writes ? VB_NBD_ENOSPC : VB_NBD_EINVAL;
	return VB_NBD_OK;
}

/* A trim is advice, so the parts of blocks at its ends may stay. */
static void shrink_to_blocks(const struct vb_nbd_export *export, struct vb_nbd_request *request)
{
	uint32_t block_size = export->description.block_size;
	uint64_t end = (request->offset + request->length) / block_size * block_size;

	request->offset = vb_align_up(request->offset, block_size);
	request->length = end > request->offset ? (uint32_t)(end - request->offset) : 0;
}

static enum vb_nvme_op write_op(const struct vb_nbd_request *request)
{
	return request->flags & VB_NBD_CMD_FLAG_FUA ? VB_NVME_WRITE_FUA : VB_NVME_WRITE;
}

static void choose_whole_blocks(const struct vb_nbd_export *export, struct vb_nbd_request *request,
				uint32_t blocks)
{
	uint32_t block_size = export->description.block_size;
	struct vb_nvme_io *io = &request->io;

	if (request->type == VB_NBD_CMD_TRIM) {
		io->op = VB_NVME_DEALLOCATE;
	} else if (request->type == VB_NBD_CMD_WRITE_ZEROES) {
		io->op = request->flags & VB_NBD_CMD_FLAG_NO_HOLE ? VB_NVME_WRITE_ZEROES
								  : VB_NVME_WRITE_ZEROES_SPARSE;
		blocks = VB_MIN(blocks, MAX_ZERO_BLOCKS);
	} else {
		io->op = request->type == VB_NBD_CMD_READ ? VB_NVME_READ : write_op(request);
		blocks = VB_MIN(blocks, export->max_transfer / block_size);
	}
	io->blocks = blocks;
	request->piece = blocks * block_size;
	if (request->pooled)
		io->data = request->data + request->done;
	else if (request->type == VB_NBD_CMD_WRITE)
		memcpy(io->data, request->data + request->done, request->piece);
}

static uint32_t place_in_block(const struct vb_nbd_export *export,
			       const struct vb_nbd_request *request)
{
	return (uint32_t)(request->offset + request->done) & (export->description.block_size - 1);
}

/* Prepares the next command. Returns false if the request needs no more. */
static bool choose_command(const struct vb_nbd_export *export, struct vb_nbd_request *request)
{
	uint32_t block_size = export->description.block_size;
	uint32_t skip = place_in_block(export, request), left = request->length - request->done;
	struct vb_nvme_io *io = &request->io;
	bool flushed = io->op == VB_NVME_FLUSH;

	*io = (struct vb_nvme_io){ .nsid = export->nsid,
				   .lba = (request->offset + request->done) / block_size,
				   .data = export->staging,
				   .context = request };
	request->piece = 0;
	if (!left) {
		io->op = VB_NVME_FLUSH;
		/* Commands without data have no FUA in the host's interface. */
		return !flushed && (request->type == VB_NBD_CMD_FLUSH ||
				    (!request->data && is_change(request) &&
				     (request->flags & VB_NBD_CMD_FLAG_FUA)));
	}
	if (skip || left < block_size) {
		io->op = VB_NVME_READ;
		io->blocks = 1;
		request->piece = VB_MIN(left, block_size - skip);
	} else {
		choose_whole_blocks(export, request, left / block_size);
	}
	return true;
}

/* A command has succeeded. Prepares the next, as above. */
static bool follow_command(const struct vb_nbd_export *export, struct vb_nbd_request *request)
{
	uint8_t *staged = export->staging + place_in_block(export, request);
	struct vb_nvme_io *io = &request->io;

	if (io->op == VB_NVME_READ && is_change(request)) {
		if (request->data)
			memcpy(staged, request->data + request->done, request->piece);
		else
			memset(staged, 0, request->piece);
		io->op = write_op(request);
		return true;
	}
	if (io->op == VB_NVME_READ && io->data == export->staging)
		memcpy(request->data + request->done, staged, request->piece);
	request->done += request->piece;
	return choose_command(export, request);
}

static void finish(struct vb_nbd_export *export, struct vb_nbd_request *request)
{
	if (request->in_line) {
		vb_list_remove(&request->link);
		export->line_runs = false;
		export->patches_in_line -= is_patch(export, request);
	} else {
		export->changes_beside_line -= is_change(request);
	}
	vb_list_append(request->replies, &request->link);
}

static void submit_or_finish(struct vb_nbd_export *export, struct vb_nbd_request *request,
			     bool has_command)
{
	if (has_command && vb_nvme_submit(export->host, &request->io))
		request->error = VB_NBD_EIO;
	if (!has_command || request->error)
		finish(export, request);
}

static void move_line(struct vb_nbd_export *export)
{
	while (!export->line_runs && !vb_list_empty(&export->line)) {
		struct vb_nbd_request *first =
			vb_container_of(export->line.next, struct vb_nbd_request, link);

		if (is_patch(export, first) && export->changes_beside_line)
			return;
		export->line_runs = true;
		submit_or_finish(export, first, choose_command(export, first));
	}
}

void vb_nbd_export_start(struct vb_nbd_export *export, struct vb_nbd_request *request)
{
	request->error = check(export, request);
	if (request->error) {
		vb_list_append(request->replies, &request->link);
		return;
	}
	if (request->type == VB_NBD_CMD_TRIM)
		shrink_to_blocks(export, request);
	request->in_line =
		needs_staging(export, request) || (is_change(request) && export->patches_in_line);
	if (request->in_line) {
		export->patches_in_line += is_patch(export, request);
		vb_list_append(&export->line, &request->link);
		move_line(export);
	} else {
		export->changes_beside_line += is_change(request);
		submit_or_finish(export, request, choose_command(export, request));
	}
}

VB_COLD static enum vb_nbd_error report_failure(const struct vb_nbd_request *request)
{
	uint16_t status = request->io.status;

	vb_warn("a request for %u bytes at %" PRIu64 " failed: %s (NVMe status 0x%x)",
		request->length, request->offset, vb_nvme_status_text(status), status);
	if (status == NVME_SC_CAP_EXCEEDED)
		return VB_NBD_ENOSPC;
	return status == NVME_SC_NS_WRITE_PROTECTED ? VB_NBD_EPERM : VB_NBD_EIO;
}

void vb_nbd_export_complete(struct vb_nbd_export *export, struct vb_nvme_io *io)
{
	struct vb_nbd_request *request = io->context;

	if (io->status)
		request->error = report_failure(request);
	submit_or_finish(export, request, !io->status && follow_command(export, request));
	move_line(export);
}
