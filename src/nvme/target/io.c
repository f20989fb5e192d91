/* The NVM command set. A command is a chain of disk operations, each naming the next step. */
#include "nvme/target/handlers.h"

#include <errno.h>

/* Never written. It is not const, so that it takes no room in the program's file. */
static alignas(4096) uint8_t zeroes[256 << 10];

static enum vb_nvme_next use_disk(struct vb_nvme_request *request, enum vb_nvme_disk_verb verb,
				  vb_nvme_step *resume)
{
	request->op.verb = verb;
	request->resume = resume;
	return VB_NVME_USE_DISK;
}

VB_COLD static enum vb_nvme_next disk_failed(struct vb_nvme_request *request, int err)
{
	bool reading = request->op.verb == VB_NVME_DISK_READ;
	uint16_t status = VB_NVME_MEDIA(reading ? NVME_SC_READ_ERROR : NVME_SC_WRITE_FAULT);

	request->cause = err;
	if (err == ENOSPC || err == EDQUOT || err == EFBIG)
		status = NVME_SC_CAP_EXCEEDED;
	return vb_nvme_fail(request, status, VB_NVME_NO_FIELD);
}

static enum vb_nvme_next synced(struct vb_nvme_request *request)
{
	struct vb_nvme_disk_op *op = &request->op;

	if (op->result < 0) {
		atomic_store(&op->disk->lost_writes, true);
		return disk_failed(request, -op->result);
	}
	return atomic_load(&op->disk->lost_writes) ? disk_failed(request, EIO) : VB_NVME_RESPOND;
}

/* A disk that fails does not keep the others from being synced. */
static enum vb_nvme_next synced_one_of_all(struct vb_nvme_request *request)
{
	synced(request);
	return vb_nvme_sync_all(request);
}

enum vb_nvme_next vb_nvme_sync_all(struct vb_nvme_request *request)
{
	while ((request->op.disk =
			vb_nvme_subsystem_disk(request->sq->subsystem, ++request->step))) {
		if (!request->op.disk->read_only)
			return use_disk(request, VB_NVME_DISK_SYNC, synced_one_of_all);
	}
	return VB_NVME_RESPOND;
}

/* The host may send the command again, by another path. */
static bool check_access(struct vb_nvme_request *request, uint32_t nsid)
{
	uint8_t state = vb_load(&request->sq->port->ana_states[nsid - 1]);

	if (vb_likely(state <= NVME_ANA_STATE_NONOPTIMIZED))
		return true;
	request->error_offset = VB_NVME_NO_FIELD;
	if (state == NVME_ANA_STATE_INACCESSIBLE)
		request->status = VB_NVME_PATH(NVME_SC_ANA_INACCESSIBLE);
	else if (state == NVME_ANA_STATE_PERSISTENT_LOSS)
		request->status = VB_NVME_PATH(NVME_SC_ANA_PERSISTENT_LOSS);
	else
		request->status = VB_NVME_PATH(NVME_SC_ANA_TRANSITION);
	return false;
}

static bool find_disk(struct vb_nvme_request *request, bool to_write)
{
	uint32_t nsid = le32toh(request->command.nsid);

	request->op.disk = vb_nvme_subsystem_disk(request->sq->subsystem, nsid);
	if (!request->op.disk)
		return vb_nvme_refuse(request, NVME_SC_INVALID_NS, VB_NVME_FIELD(nsid));
	if (!check_access(request, nsid))
		return false;
	if (to_write && request->op.disk->read_only)
		return vb_nvme_refuse(request, NVME_SC_NS_WRITE_PROTECTED, VB_NVME_FIELD(nsid));
	return true;
}

static enum vb_nvme_next flush(struct vb_nvme_request *request)
{
	if (le32toh(request->command.nsid) == NVME_NSID_ALL)
		return vb_nvme_sync_all(request);
	if (!find_disk(request, false) || request->op.disk->read_only)
		return VB_NVME_RESPOND;
	return use_disk(request, VB_NVME_DISK_SYNC, synced);
}

/* Points the operation at some blocks. False if the disk does not have them all. */
static bool select_blocks(struct vb_nvme_disk_op *op, uint64_t lba, uint64_t count)
{
	uint64_t blocks = vb_load(&op->disk->blocks);

	op->offset = lba << op->disk->block_shift;
	op->length = count << op->disk->block_shift;
	return lba <= blocks && count <= blocks - lba;
}

static bool prepare_blocks(struct vb_nvme_request *request)
{
	const struct vb_nvme_command *command = &request->command;

	if (!find_disk(request, command->opcode != nvme_cmd_read))
		return false;
	if (!select_blocks(&request->op, le64toh(command->rw.lba),
			   le16toh(command->rw.last_block) + 1))
		return vb_nvme_refuse(request, NVME_SC_LBA_RANGE, VB_NVME_FIELD(rw.lba));
	return true;
}

static bool prepare_transfer(struct vb_nvme_request *request)
{
	if (!prepare_blocks(request))
		return false;
	if (request->op.length > VB_NVME_MAX_TRANSFER)
		return vb_nvme_refuse(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(rw.last_block));
	request->length = (uint32_t)request->op.length;
	return true;
}

static bool has_control(const struct vb_nvme_request *request, uint16_t flag)
{
	return le16toh(request->command.rw.control) & flag;
}

static bool must_sync(const struct vb_nvme_request *request)
{
	return has_control(request, NVME_IO_FUA) ||
	       !vb_load(&request->sq->controller->features[NVME_FEAT_FID_VOLATILE_WC]);
}

static enum vb_nvme_next finish_write(struct vb_nvme_request *request)
{
	if (request->op.verb == VB_NVME_DISK_WRITE_THROUGH || !must_sync(request))
		return VB_NVME_RESPOND;
	select_blocks(&request->op, le64toh(request->command.rw.lba),
		      le16toh(request->command.rw.last_block) + 1);
	return use_disk(request, VB_NVME_DISK_COMMIT, synced);
}

/* Moves past what a read or write has done. Returns 0 or a positive errno. */
static int advance(struct vb_nvme_disk_op *op)
{
	if (op->result <= 0)
		return op->result ? -op->result : ENODATA; /* the file has shrunk */
	op->offset += (uint64_t)op->result;
	op->length -= (uint64_t)op->result;
	op->data += op->result;
	return 0;
}

static enum vb_nvme_next transferred(struct vb_nvme_request *request)
{
	bool reading = request->op.verb == VB_NVME_DISK_READ;
	int err = advance(&request->op);

	if (err)
		return disk_failed(request, err);
	if (request->op.length)
		return VB_NVME_USE_DISK;
	return reading ? VB_NVME_RESPOND : finish_write(request);
}

static enum vb_nvme_next read_blocks(struct vb_nvme_request *request)
{
	request->op.data = request->data;
	return use_disk(request, VB_NVME_DISK_READ, transferred);
}

/* A file is synced in a step of its own, where a failed write-back cannot pass for this write's. */
static enum vb_nvme_next write_blocks(struct vb_nvme_request *request)
{
	bool through = request->op.disk->is_device && must_sync(request);

	request->op.data = request->data;
	return use_disk(request, through ? VB_NVME_DISK_WRITE_THROUGH : VB_NVME_DISK_WRITE,
			transferred);
}

static vb_nvme_step wrote_zeroes;

/* `step` holds how many bytes are left: at most 65,536 blocks of 4 KiB. */
static enum vb_nvme_next write_more_zeroes(struct vb_nvme_request *request)
{
	request->op.data = zeroes;
	request->op.length = VB_MIN(request->step, sizeof(zeroes));
	return use_disk(request, VB_NVME_DISK_WRITE, wrote_zeroes);
}

static enum vb_nvme_next wrote_zeroes(struct vb_nvme_request *request)
{
	int err = advance(&request->op);

	if (err)
		return disk_failed(request, err);
	request->step -= (uint32_t)request->op.result;
	return request->step ? write_more_zeroes(request) : finish_write(request);
}

static enum vb_nvme_next zeroed(struct vb_nvme_request *request)
{
	if (request->op.result == -EOPNOTSUPP) {
		request->step = (uint32_t)request->op.length;
		return write_more_zeroes(request);
	}
	return request->op.result < 0 ? disk_failed(request, -request->op.result)
				      : finish_write(request);
}

static enum vb_nvme_next write_zeroes(struct vb_nvme_request *request)
{
	bool punch = request->op.disk->has_holes && has_control(request, NVME_IO_DEAC);

	return use_disk(request, punch ? VB_NVME_DISK_PUNCH : VB_NVME_DISK_ZERO, zeroed);
}

static bool prepare_ranges(struct vb_nvme_request *request)
{
	uint32_t count = (uint8_t)le32toh(request->command.cdw10) + 1;
	uint32_t given = vb_nvme_sgl_length(&request->command.sgl);

	request->length = count * sizeof(struct nvme_dsm_range);
	/* Some hosts always describe room for the most ranges that there can be. */
	if (given > request->length && given <= NVME_DSM_MAX_RANGES * sizeof(struct nvme_dsm_range))
		request->length = given;
	return find_disk(request, le32toh(request->command.cdw11) & NVME_DSMGMT_AD);
}

/* Points the operation at range number `index`. */
static bool select_range(struct vb_nvme_request *request, uint32_t index)
{
	const struct nvme_dsm_range *range = (const struct nvme_dsm_range *)request->data + index;

	return select_blocks(&request->op, le64toh(range->slba), le32toh(range->nlb));
}

static enum vb_nvme_next deallocate_next(struct vb_nvme_request *request)
{
	struct vb_nvme_disk_op *op = &request->op;

	/* Deallocation is advice, which a device need not take. */
	if (op->result < 0 && op->result != -EOPNOTSUPP)
		return disk_failed(request, -op->result);
	while (request->step <= (uint8_t)le32toh(request->command.cdw10)) {
		if (select_range(request, request->step++) && op->length)
			return use_disk(request,
					op->disk->is_device ? VB_NVME_DISK_DISCARD
							    : VB_NVME_DISK_PUNCH,
					deallocate_next);
	}
	return VB_NVME_RESPOND;
}

static enum vb_nvme_next manage_dataset(struct vb_nvme_request *request)
{
	for (uint32_t i = 0; i <= (uint8_t)le32toh(request->command.cdw10); i++) {
		if (!select_range(request, i))
			return vb_nvme_fail(request, NVME_SC_LBA_RANGE, VB_NVME_NO_FIELD);
	}
	if (!(le32toh(request->command.cdw11) & NVME_DSMGMT_AD))
		return VB_NVME_RESPOND;
	request->op.result = 0;
	return deallocate_next(request);
}

static bool overlaps(uint64_t lba, uint64_t count, uint64_t first, uint64_t last)
{
	return count && lba <= last && (lba >= first || first - lba < count);
}

bool vb_nvme_request_touches(const struct vb_nvme_request *request, uint64_t first, uint64_t last)
{
	const struct vb_nvme_command *command = &request->command;
	const struct nvme_dsm_range *ranges = (const struct nvme_dsm_range *)request->data;

	if (command->opcode == nvme_cmd_flush)
		return false;
	if (command->opcode != nvme_cmd_dsm)
		return overlaps(le64toh(command->rw.lba), le16toh(command->rw.last_block) + 1,
				first, last);
	for (uint32_t i = 0; i <= (uint8_t)le32toh(command->cdw10); i++) {
		if (overlaps(le64toh(ranges[i].slba), le32toh(ranges[i].nlb), first, last))
			return true;
	}
	return false;
}

const struct vb_nvme_handler *vb_nvme_io_handler(uint8_t opcode)
{
	static const struct vb_nvme_handler handlers[] = {
		[nvme_cmd_flush] = { .execute = flush },
		[nvme_cmd_write] = { .execute = write_blocks,
				     .prepare = prepare_transfer,
				     .effects = NVME_CMD_EFFECTS_LBCC },
		[nvme_cmd_read] = { .execute = read_blocks, .prepare = prepare_transfer },
		[nvme_cmd_write_zeroes] = { .execute = write_zeroes,
					    .prepare = prepare_blocks,
					    .effects = NVME_CMD_EFFECTS_LBCC },
		[nvme_cmd_dsm] = { .execute = manage_dataset,
				   .prepare = prepare_ranges,
				   .effects = NVME_CMD_EFFECTS_LBCC },
	};

	return opcode < VB_LEN(handlers) && handlers[opcode].execute ? &handlers[opcode] : NULL;
}
