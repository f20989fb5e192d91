/*
 * Feeds capsules to the target's parser and commands, on a few queues and a small real file.
 *
 * The input is a series of records: a byte of choices, a command, a byte that counts the data in
 * 16s, and that data. The choices can mend fields that random bytes would hardly ever get right.
 */
#include "lib/fuzz.h"
#include "nvme/target/engine.h"
#include "nvme/target/handlers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define NQN "nqn.2026-01.com.example:fuzz"
#define DISK_SIZE (256 << 10)
#define QUEUES 4
#define CC_ENABLED 0x460001

enum choice {
	QUEUE_BITS = 3,
	MEND_SGL = 4,
	MEND_FIELDS = 8,
	MEND_DATA = 16,
	DISCONNECT = 0xe0,
};

static struct vb_nvme_subsystem subsystem;
static struct vb_nvme_sq queues[QUEUES];
static const uint16_t qids[QUEUES] = { 0, 1, 0, 2 };
static bool closing[QUEUES];
static char path[] = "/tmp/verbena-fuzz.XXXXXX";

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void close_queue(struct vb_nvme_sq *sq)
{
	closing[sq - queues] = true;
}

static void release(struct vb_nvme_request *request, bool respond)
{
	struct vb_nvme_completion completion;

	if (respond) {
		vb_nvme_request_complete(request, &completion);
		require(completion.id == request->command.id);
	}
	free(request);
}

static void renew(size_t index)
{
	struct vb_nvme_controller *controller = queues[index].controller;

	while (controller && qids[index] == 0 && controller->event_request_count)
		free(controller->event_requests[--controller->event_request_count]);
	vb_nvme_sq_detach(&queues[index]);
	closing[index] = false;
	queues[index] = (struct vb_nvme_sq){ .subsystem = &subsystem,
					     .qid = qids[index],
					     .capacity = VB_NVME_ADMIN_DEPTH,
					     .port = subsystem.ports,
					     .close = close_queue,
					     .release = release };
}

static enum vb_nvme_next execute(struct vb_nvme_request *request)
{
	enum vb_nvme_next next = vb_nvme_request_execute(request);
	struct vb_nvme_engine engine = { 0 };

	while (next == VB_NVME_USE_DISK) {
		const struct vb_nvme_disk_op *op = &request->op;

		require(vb_nvme_disk_op_syncs(op) ||
			(op->offset <= DISK_SIZE && op->length <= DISK_SIZE - op->offset));
		/* A sync takes long, and has nothing to do with the input. */
		if (vb_nvme_disk_op_syncs(op))
			request->op.result = 0;
		else
			vb_nvme_engine_start(&engine, &request->op);
		next = request->resume(request);
	}
	return next;
}

/* Buffers have their exact sizes, so that ASan sees any overrun. */
static uint16_t serve(struct vb_nvme_sq *sq, const struct vb_nvme_command *command,
		      const void *data, uint32_t length)
{
	struct vb_nvme_request *request = calloc(1, sizeof(*request));
	uint8_t *capsule = malloc(length + !length), *transfer = NULL;
	enum vb_nvme_next next = VB_NVME_RESPOND;
	uint16_t status = 0;

	require(request && capsule);
	request->sq = sq;
	request->command = *command;
	if (vb_nvme_request_parse(request, memcpy(capsule, data, length), length)) {
		if (request->transfer != VB_NVME_NO_TRANSFER) {
			require(request->length > 0 && request->length <= VB_NVME_MAX_TRANSFER);
			request->data = transfer = calloc(1, request->length);
			require(transfer);
			memcpy(transfer, data, VB_MIN(length, request->length));
		}
		next = execute(request);
	} else {
		require(request->status && request->transfer == VB_NVME_NO_TRANSFER);
	}
	if (next == VB_NVME_RESPOND) {
		status = request->status;
		release(request, true);
	}
	free(transfer);
	free(capsule);
	return status;
}

static struct nvmf_connect_data connect_data(size_t index)
{
	const struct vb_nvme_controller *controller = queues[0].controller;
	struct nvmf_connect_data data = { .subsysnqn = NQN, .hostnqn = NQN };

	data.cntlid = htole16(qids[index] && controller ? controller->id : VB_NVME_ANY_CONTROLLER);
	if (index == 2)
		memcpy(data.subsysnqn, VB_NVME_DISCOVERY_NQN, sizeof(VB_NVME_DISCOVERY_NQN));
	return data;
}

static void bring_up(size_t index)
{
	const struct nvmf_connect_data data = connect_data(index);
	struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.flags = VB_NVME_FLAGS_SGL,
		.fctype = nvme_fabrics_type_connect,
		.sgl = vb_nvme_sgl_in_capsule(0, sizeof(data)),
		.connect = { .qid = htole16(qids[index]), .last_entry = htole16(7) },
	};

	require(serve(&queues[index], &command, &data, sizeof(data)) == 0);
	command = (struct vb_nvme_command){
		.opcode = nvme_admin_fabrics,
		.flags = VB_NVME_FLAGS_SGL,
		.property = { .offset = htole32(NVME_REG_CC), .value = htole64(CC_ENABLED) },
	};
	require(qids[index] || serve(&queues[index], &command, &data, 0) == 0);
}

static void mend_fields(struct vb_nvme_command *command)
{
	command->flags = VB_NVME_FLAGS_SGL;
	command->nsid &= htole32(7);
	if (command->opcode != nvme_admin_fabrics)
		command->opcode &= 0x1f;
	else if (command->fctype != nvme_fabrics_type_connect)
		command->property.offset &= htole32(0x1c);
	command->cdw10 &= htole32(0x1ff01ff);
	command->cdw12 &= htole32(0xffff00ff);
}

/* Parsing has no effects, and says how much data the command calls for. */
static void mend_sgl(struct vb_nvme_sq *sq, struct vb_nvme_command *command)
{
	struct vb_nvme_request trial = { .command = *command, .sq = sq };

	trial.command.sgl.kind = VB_NVME_SGL_KEYED;
	vb_nvme_request_parse(&trial, NULL, 0);
	command->sgl =
		command->sgl.kind & 1
			? vb_nvme_sgl_in_capsule(le64toh(command->sgl.address) & 0xff, trial.length)
			: vb_nvme_sgl_keyed(0, trial.length, 0);
}

static void feed(uint8_t choices, struct vb_nvme_command *command, const uint8_t *data,
		 uint32_t length)
{
	size_t index = choices & QUEUE_BITS;
	struct nvmf_connect_data good;

	if ((choices & DISCONNECT) == DISCONNECT)
		renew(index);
	if (choices & MEND_FIELDS)
		mend_fields(command);
	if (choices & MEND_SGL)
		mend_sgl(&queues[index], command);
	good = connect_data(index);
	if (choices & MEND_DATA)
		serve(&queues[index], command, &good, sizeof(good));
	else
		serve(&queues[index], command, data, length);
	for (size_t i = 0; i < QUEUES; i++) {
		if (closing[i])
			renew(i);
	}
}

static void open_subsystem(void)
{
	char *paths[] = { path };
	const struct vb_nvme_target_config config = {
		.nqn = NQN, .paths = paths, .path_count = 1, .listen_count = 1
	};
	int fd = mkstemp(path);

	setenv("VERBENA_LOG", "off", 0);
	require(fd >= 0 && ftruncate(fd, DISK_SIZE) == 0);
	require(vb_nvme_subsystem_open(&subsystem, &config) == 0);
	unlink(path);
	close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const size_t header = 2 + sizeof(struct vb_nvme_command);

	if (!subsystem.disks)
		open_subsystem();
	for (size_t i = 0; i < QUEUES; i++)
		renew(i);
	for (size_t i = 0; i < QUEUES - 1; i++)
		bring_up(i);
	while (size >= header) {
		uint32_t length = (uint32_t)VB_MIN(data[header - 1] * (size_t)16, size - header);
		struct vb_nvme_command command;

		memcpy(&command, data + 1, sizeof(command));
		feed(data[0], &command, data + header, length);
		data += header + length;
		size -= header + length;
	}
	for (size_t i = 0; i < QUEUES; i++)
		renew(i);
	require(vb_list_empty(&subsystem.controllers));
	return 0;
}
