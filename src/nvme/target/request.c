/* The capsule parser. Nothing from the host is trusted before it has passed through here. */
#include "nvme/target/handlers.h"
#include "util/bytes.h"
#include "util/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <verbena/nvme.h>

#define OPCODE_TO_HOST 2
#define LINES_PER_SECOND 100

static bool find_handler(struct vb_nvme_request *request)
{
	const struct vb_nvme_command *command = &request->command;
	const struct vb_nvme_controller *controller = request->sq->controller;
	bool is_fabrics = command->opcode == nvme_admin_fabrics;
	bool in_sequence;

	if (is_fabrics)
		in_sequence = (command->fctype == nvme_fabrics_type_connect) == !controller;
	else
		in_sequence = controller && vb_load(&controller->ready);
	if (!in_sequence)
		return vb_nvme_refuse(request, NVME_SC_CMD_SEQ_ERROR, VB_NVME_FIELD(opcode));

	if (is_fabrics)
		request->handler = vb_nvme_fabrics_handler(command->fctype, request->sq->qid);
	else if (request->sq->qid)
		request->handler = vb_nvme_io_handler(command->opcode);
	else
		request->handler = vb_nvme_admin_handler(command->opcode, controller->is_discovery);
	if (!request->handler)
		return vb_nvme_refuse(request, NVME_SC_INVALID_OPCODE,
				      is_fabrics ? VB_NVME_FIELD(fctype) : VB_NVME_FIELD(opcode));
	return true;
}

static bool sends_data_to_host(const struct vb_nvme_command *command)
{
	return (command->opcode == nvme_admin_fabrics ? command->fctype : command->opcode) &
	       OPCODE_TO_HOST;
}

static bool take_capsule_data(struct vb_nvme_request *request, uint8_t *data, uint32_t length)
{
	uint64_t offset = le64toh(request->command.sgl.address);

	if (sends_data_to_host(&request->command))
		return vb_nvme_refuse(request, NVME_SC_SGL_INVALID_TYPE, VB_NVME_FIELD(sgl.kind));
	if (offset > length)
		return vb_nvme_refuse(request, NVME_SC_SGL_INVALID_OFFSET, VB_NVME_FIELD(sgl));
	if (request->length > length - offset)
		return vb_nvme_refuse(request, NVME_SC_SGL_INVALID_DATA, VB_NVME_FIELD(sgl.length));
	/* O_DIRECT needs the alignment. */
	if (offset)
		memmove(data, data + offset, request->length);
	request->data = data;
	return true;
}

static bool parse_sgl(struct vb_nvme_request *request, uint8_t *data, uint32_t length)
{
	const struct vb_nvme_sgl *sgl = &request->command.sgl;

	if (sgl->kind != VB_NVME_SGL_IN_CAPSULE && sgl->kind != VB_NVME_SGL_KEYED &&
	    sgl->kind != VB_NVME_SGL_KEYED_INVALIDATE)
		return vb_nvme_refuse(request, NVME_SC_SGL_INVALID_TYPE, VB_NVME_FIELD(sgl.kind));
	if (vb_nvme_sgl_length(sgl) != request->length)
		return vb_nvme_refuse(request, NVME_SC_SGL_INVALID_DATA, VB_NVME_FIELD(sgl.length));
	if (sgl->kind == VB_NVME_SGL_IN_CAPSULE)
		return take_capsule_data(request, data, length);
	request->transfer =
		sends_data_to_host(&request->command) ? VB_NVME_TO_HOST : VB_NVME_FROM_HOST;
	request->remote_address = le64toh(sgl->address);
	request->remote_key = vb_get_le32(sgl->key);
	request->invalidate = sgl->kind == VB_NVME_SGL_KEYED_INVALIDATE;
	return true;
}

bool vb_nvme_request_parse(struct vb_nvme_request *request, uint8_t *capsule_data,
			   uint32_t capsule_length)
{
	uint8_t flags = request->command.flags;

	request->transfer = VB_NVME_NO_TRANSFER;
	request->data = NULL;
	request->invalidate = false;
	request->status = NVME_SC_SUCCESS;
	request->cause = 0;
	request->injected = false;
	request->result = 0;
	request->step = 0;
	if ((flags & VB_NVME_FLAGS_FUSE) || (flags & VB_NVME_FLAGS_PSDT) != VB_NVME_FLAGS_SGL)
		return vb_nvme_refuse(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(flags));
	if (!find_handler(request))
		return false;
	request->length = request->handler->length;
	if (request->handler->prepare && !request->handler->prepare(request))
		return false;
	return request->length == 0 || parse_sgl(request, capsule_data, capsule_length);
}

enum vb_nvme_next vb_nvme_request_execute(struct vb_nvme_request *request)
{
	return request->handler->execute(request);
}

static bool addresses_blocks(const struct vb_nvme_request *request)
{
	uint8_t opcode = request->command.opcode;

	return request->sq->qid && (opcode == nvme_cmd_read || opcode == nvme_cmd_write ||
				    opcode == nvme_cmd_write_zeroes);
}

static void print_error(const struct vb_nvme_request *request, bool is_last)
{
	static const char *const names[] = { [nvme_cmd_flush] = "Flush",
					     [nvme_cmd_write] = "Write",
					     [nvme_cmd_read] = "Read",
					     [nvme_cmd_write_zeroes] = "Write Zeroes",
					     [nvme_cmd_dsm] = "Dataset Management" };
	const struct vb_nvme_command *command = &request->command;
	char what[96], cause[256] = "";
	int length;

	if (request->sq->qid && command->opcode < VB_LEN(names) && names[command->opcode])
		length = snprintf(what, sizeof(what), "%s", names[command->opcode]);
	else
		length = snprintf(what, sizeof(what), "command 0x%x", command->opcode);
	if (addresses_blocks(request))
		snprintf(what + length, sizeof(what) - (size_t)length, " of %u blocks at %" PRIu64,
			 le16toh(command->rw.last_block) + 1, (uint64_t)le64toh(command->rw.lba));
	if (request->cause)
		snprintf(cause, sizeof(cause), ": %s", strerror(request->cause));
	vb_warn("controller %u: %s in namespace %u failed: %s (status 0x%x)%s%s",
		request->sq->controller->id, what, le32toh(command->nsid),
		vb_nvme_status_text(request->status), request->status & VB_NVME_STATUS_MASK,
		request->injected ? ", by an injected fault" : cause,
		is_last ? "; further errors of this second are only counted" : "");
}

/* Hosts find out what a controller can do by trying admin commands, so those get no line. */
static bool deserves_line(const struct vb_nvme_request *request)
{
	return request->cause || request->injected ||
	       (vb_nvme_request_is_io(request) && !vb_nvme_status_is_of_path(request->status));
}

/* Under the subsystem's lock. Returns the error's place among those of this second. */
static uint64_t count_line(struct vb_nvme_subsystem *subsystem)
{
	vb_time second = vb_now() / VB_SECOND;

	if (second != subsystem->log_second)
		subsystem->log_errors = 0;
	subsystem->log_second = second;
	return ++subsystem->log_errors;
}

VB_COLD static void log_error(struct vb_nvme_request *request)
{
	const struct vb_nvme_command *command = &request->command;
	struct vb_nvme_controller *controller = request->sq->controller;
	struct nvme_error_log_page entry = {
		.sqid = htole16(request->sq->qid),
		.cmdid = command->id,
		.status_field = htole16((uint16_t)(request->status << 1)),
		.parm_error_location = htole16(request->error_offset),
		.lba = addresses_blocks(request) ? command->rw.lba : 0,
		.nsid = command->opcode == nvme_admin_fabrics ? 0 : command->nsid,
		.trtype = NVMF_TRTYPE_RDMA,
	};
	uint64_t line;

	pthread_mutex_lock(&controller->subsystem->lock);
	entry.error_count = htole64(controller->error_count + 1);
	controller->errors[controller->error_count++ % VB_NVME_ERROR_LOG_ENTRIES] = entry;
	line = deserves_line(request) ? count_line(controller->subsystem) : UINT64_MAX;
	pthread_mutex_unlock(&controller->subsystem->lock);
	if (line <= LINES_PER_SECOND)
		print_error(request, line == LINES_PER_SECOND);
	request->status |= NVME_SC_MORE;
}

void vb_nvme_request_count(const struct vb_nvme_request *request, vb_time latency)
{
	struct vb_nvme_sq *sq = request->sq;
	struct vb_nvme_disk *disk =
		vb_nvme_subsystem_disk(sq->subsystem, le32toh(request->command.nsid));
	uint8_t opcode = request->command.opcode;
	struct vb_nvme_tally *tally = &sq->tally;

	if (disk != sq->tallied)
		vb_nvme_sq_account(sq);
	sq->tallied = disk;
	vb_nvme_tally_latency(tally, latency);
	if (vb_unlikely(request->status)) {
		vb_nvme_tally_add(tally, VB_NVME_ERRORS, 1);
		if ((request->status & VB_NVME_STATUS_MASK) >> NVME_SCT_SHIFT == NVME_SCT_MEDIA)
			vb_nvme_tally_add(tally, VB_NVME_MEDIA_ERRORS, 1);
	} else if (opcode == nvme_cmd_read) {
		vb_nvme_tally_add(tally, VB_NVME_READS, 1);
		vb_nvme_tally_add(tally, VB_NVME_BYTES_READ, request->length);
	} else if (opcode == nvme_cmd_write) {
		vb_nvme_tally_add(tally, VB_NVME_WRITES, 1);
		vb_nvme_tally_add(tally, VB_NVME_BYTES_WRITTEN, request->length);
	} else if (opcode == nvme_cmd_flush) {
		vb_nvme_tally_add(tally, VB_NVME_FLUSHES, 1);
	} else {
		vb_nvme_tally_add(tally,
				  opcode == nvme_cmd_dsm ? VB_NVME_DEALLOCATIONS : VB_NVME_ZEROINGS,
				  1);
	}
}

void vb_nvme_request_complete(struct vb_nvme_request *request,
			      struct vb_nvme_completion *completion)
{
	struct vb_nvme_sq *sq = request->sq;

	if (request->status && sq->controller && !sq->controller->is_discovery)
		log_error(request);
	if (++sq->head >= sq->size)
		sq->head = 0;
	*completion = (struct vb_nvme_completion){
		.result = htole64(request->result),
		.sq_head = htole16(sq->head),
		.qid = htole16(sq->qid),
		.id = request->command.id,
		.status = htole16((uint16_t)(request->status << 1)),
	};
}
