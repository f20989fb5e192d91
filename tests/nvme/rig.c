#include "nvme/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int rig_make(void **state)
{
	const char *folders[] = { getenv("VB_TMP_DISK"), getenv("VB_TMP_MEMORY") };
	const char *address = getenv("VERBENA_ADDRESS");
	struct rig *rig = calloc(1, sizeof(*rig));
	static unsigned count;

	*state = rig;
	if (!rig || !folders[0] || !folders[1])
		return -1;
	snprintf(rig->address, sizeof(rig->address), "%s:%u", address ? address : "127.0.0.1",
		 VB_NVME_PORT + count);
	snprintf(rig->other_address, sizeof(rig->other_address), "%s:%u",
		 address ? address : "127.0.0.1", VB_NVME_PORT + 1000 + count++);
	for (size_t i = 0; i < VB_LEN(folders); i++) {
		int fd;

		snprintf(rig->paths[i], sizeof(rig->paths[i]), "%s/disk.img", folders[i]);
		unlink(rig->paths[i]);
		fd = creat(rig->paths[i], 0600);
		assert_return_code(ftruncate(fd, RIG_DISK_SIZE), errno);
		close(fd);
	}
	return 0;
}

int rig_make_open(void **state)
{
	if (rig_make(state))
		return -1;
	rig_start(*state);
	rig_open(*state);
	return 0;
}

int rig_free(void **state)
{
	struct rig *rig = *state;
	int status;

	vb_nvme_disconnect(rig->host);
	vb_nvme_session_fini(&rig->raw);
	vb_nvme_region_free(&rig->memory);
	status = rig->pid ? rig_stop(rig, SIGTERM) : 0;
	free(rig);
	return status;
}

static void refuse_calls(const struct rig_refusal *refusal)
{
	for (; refusal->err; refusal++) {
		struct sock_filter steps[] = {
			BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
			BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)refusal->call, 0, 1),
			BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)refusal->err),
			BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		};
		struct sock_fprog program = { VB_LEN(steps), steps };

		if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
		    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
			_exit(126);
	}
}

static void become_target(const struct rig *rig, int output)
{
	bool names_hosts = rig->options[0] && strcmp(rig->options[0], "--allow-host") == 0;
	char verbena[PATH_MAX];

	snprintf(verbena, sizeof(verbena), "%s/verbena", getenv("VB_BUILD"));
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(output, STDOUT_FILENO);
	refuse_calls(rig->refusals);
	execl(verbena, verbena, "nvme", "serve", rig->paths[0], rig->paths[1], "--nqn", RIG_NQN,
	      "--listen", rig->address, names_hosts ? "--allow-host=nqn.other" : "--allow-any-host",
	      rig->options[0], rig->options[1], rig->options[2], rig->options[3], NULL);
	_exit(127);
}

void rig_start(struct rig *rig)
{
	char line[PATH_MAX + 64];
	bool listening = false;
	FILE *output;
	int ends[2];

	assert_return_code(pipe2(ends, O_CLOEXEC), errno);
	rig->pid = fork();
	assert_return_code(rig->pid, errno);
	if (rig->pid == 0)
		become_target(rig, ends[1]);
	close(ends[1]);
	output = fdopen(ends[0], "r");
	while (!listening && fgets(line, sizeof(line), output))
		listening = strncmp(line, "Serving", 7) == 0;
	fclose(output);
	assert_true(listening);
}

int rig_stop(struct rig *rig, int signal_number)
{
	int status;

	assert_true(rig->pid > 0);
	kill(rig->pid, signal_number);
	assert_int_equal(waitpid(rig->pid, &status, 0), rig->pid);
	rig->pid = 0;
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

struct vb_nvme_options rig_options(const struct rig *rig)
{
	return (struct vb_nvme_options){ .address = rig->address,
					 .nqn = RIG_NQN,
					 .host_nqn = RIG_HOST_NQN,
					 .buffer_size = RIG_BUFFER_SIZE,
					 .keep_alive_ms = 120000 };
}

void rig_init(struct rig *rig)
{
	struct vb_nvme_options options = rig_options(rig);
	struct vb_nvme_endpoint target;

	vb_nvme_session_fini(&rig->raw);
	vb_nvme_region_free(&rig->memory);
	assert_int_equal(vb_nvme_endpoint_parse(&target, rig->address), 0);
	assert_int_equal(vb_nvme_region_map(&rig->memory, RIG_BUFFER_SIZE + VB_NVME_SESSION_PAGE),
			 0);
	assert_int_equal(vb_nvme_session_init(&rig->raw, &options, RIG_NQN, &target, &rig->memory,
					      RIG_BUFFER_SIZE),
			 0);
	rig->data = rig->raw.path.memory.base;
}

int rig_open_io(struct rig *rig, uint32_t depth)
{
	return vb_nvme_session_finish(&rig->raw, vb_nvme_session_open_io(&rig->raw, depth));
}

int rig_shut_down(struct rig *rig)
{
	return vb_nvme_session_finish(&rig->raw, vb_nvme_session_shut_down(&rig->raw));
}

void rig_open(struct rig *rig)
{
	rig_init(rig);
	if (vb_nvme_session_finish(&rig->raw, vb_nvme_session_open(&rig->raw)) ||
	    rig_open_io(rig, 32))
		fail_msg("%s", rig->raw.path.error);
}

void rig_connect(struct rig *rig, struct vb_nvme_options options)
{
	vb_nvme_disconnect(rig->host);
	assert_int_equal(vb_nvme_connect(&options, &rig->host), 0);
	rig->data = vb_nvme_buffer(rig->host);
}

static int sleep_on(struct vb_nvme_link *link)
{
	struct pollfd fds[VB_NVME_LINK_FDS];

	vb_nvme_link_fds(link, fds);
	assert_true(vb_nvme_poll_until(fds, VB_LEN(fds), vb_now() + RIG_PATIENCE) > 0);
	return vb_nvme_link_wake(link, fds);
}

static int receive(struct vb_nvme_link *link, struct vb_nvme_completion *completion)
{
	int result;

	while (!(result = vb_nvme_link_arm(link)) &&
	       !(result = vb_nvme_link_poll(link, completion, 1)) && !(result = sleep_on(link)))
		;
	return VB_MIN(result, 0);
}

int rig_dial(struct rig *rig, struct vb_nvme_link *link, struct vb_nvme_cm_request request)
{
	int err = vb_nvme_link_start(link, &rig->raw.path, &request);

	while (!err && link->state != VB_NVME_LINK_OPEN)
		err = sleep_on(link);
	return err;
}

void rig_link(struct rig *rig, struct vb_nvme_link *link, uint16_t qid)
{
	if (rig_dial(rig, link, vb_nvme_link_request(qid, VB_NVME_ADMIN_DEPTH - 1, 0)))
		fail_msg("%s", rig->raw.path.error);
}

void rig_send(struct rig *rig, struct vb_nvme_link *link, struct vb_nvme_command command,
	      uint32_t length)
{
	uint8_t *data = rig->raw.path.memory.base;

	command.flags ^= VB_NVME_FLAGS_SGL;
	if (!command.sgl.kind)
		command.sgl = vb_nvme_link_sgl(link, data, length);
	vb_nvme_link_send(link, &command, data,
			  command.sgl.kind == VB_NVME_SGL_IN_CAPSULE ? length : 0);
}

uint16_t rig_receive(struct rig *rig, struct vb_nvme_link *link)
{
	if (receive(link, &rig->last))
		fail_msg("%s", link->path->error);
	return vb_nvme_completion_status(&rig->last);
}

uint16_t rig_call(struct rig *rig, struct vb_nvme_link *link, struct vb_nvme_command command,
		  uint32_t length)
{
	rig_send(rig, link, command, length);
	return rig_receive(rig, link);
}

uint16_t rig_admin(struct rig *rig, struct vb_nvme_command command, uint32_t length)
{
	return rig_call(rig, &rig->raw.admin, command, length);
}

uint64_t rig_result(const struct rig *rig)
{
	return le64toh(rig->last.result);
}

void rig_await_close(struct vb_nvme_link *link)
{
	struct vb_nvme_completion completion;

	assert_int_equal(receive(link, &completion), -ECONNRESET);
	vb_nvme_link_close(link);
}

struct vb_nvme_command rig_blocks(uint8_t opcode, uint32_t nsid, uint64_t lba, uint32_t blocks)
{
	return (struct vb_nvme_command){
		.opcode = opcode,
		.nsid = htole32(nsid),
		.rw = { .lba = htole64(lba), .last_block = htole16((uint16_t)(blocks - 1)) },
	};
}

uint16_t rig_io(struct rig *rig, uint8_t opcode, uint32_t nsid, uint64_t lba, uint32_t blocks)
{
	bool has_data = opcode == nvme_cmd_read || opcode == nvme_cmd_write;

	return rig_call(rig, &rig->raw.io, rig_blocks(opcode, nsid, lba, blocks),
			has_data ? blocks * RIG_BLOCK : 0);
}

uint16_t rig_get_log(struct rig *rig, uint8_t id, uint32_t length)
{
	const struct vb_nvme_command command = {
		.opcode = nvme_admin_get_log_page,
		.log = { .id = id, .last_dword_low = htole16((uint16_t)(length / 4 - 1)) },
	};

	return rig_admin(rig, command, length);
}

uint16_t rig_set_feature(struct rig *rig, uint32_t id, uint32_t value)
{
	const struct vb_nvme_command command = { .opcode = nvme_admin_set_features,
						 .cdw10 = htole32(id),
						 .cdw11 = htole32(value) };

	return rig_admin(rig, command, 0);
}

int rig_execute(struct rig *rig, enum vb_nvme_op op, uint32_t nsid, uint64_t lba, uint32_t blocks)
{
	struct vb_nvme_io io = { .op = op,
				 .nsid = nsid,
				 .lba = lba,
				 .blocks = blocks,
				 .data = vb_nvme_buffer(rig->host) };

	return vb_nvme_execute(rig->host, &io);
}

void rig_fill(void *data, size_t size, uint64_t seed)
{
	struct vb_random random = { vb_mix64(seed) };

	for (uint64_t *word = data; size >= sizeof(*word); size -= sizeof(*word))
		*word++ = vb_random_next(&random);
}

void rig_check_file(const struct rig *rig, uint32_t nsid, uint64_t lba, const void *data,
		    size_t size)
{
	static uint8_t found[RIG_DISK_SIZE], zeroes[RIG_DISK_SIZE];
	int fd = open(rig->paths[nsid - 1], O_RDONLY | O_CLOEXEC);

	assert_int_equal(pread(fd, found, size, (off_t)(lba * RIG_BLOCK)), size);
	close(fd);
	if (memcmp(found, data ? data : zeroes, size) != 0)
		fail_msg("namespace %u has wrong data in %zu bytes at block %u", nsid, size,
			 (unsigned)lba);
}

void rig_verbena(const char *format, ...)
{
	char line[512] = "\"$VB_BUILD/verbena\" ";
	size_t used = strlen(line);
	va_list args;

	va_start(args, format);
	vsnprintf(line + used, sizeof(line) - used, format, args);
	va_end(args);
	assert_int_equal(system(line), 0);
}

long rig_status(const struct rig *rig, const char *name)
{
	char line[256];
	long value = -1;
	FILE *file;

	snprintf(line, sizeof(line), "/proc/%d/status", rig->pid);
	file = fopen(line, "re");
	assert_non_null(file);
	while (value < 0 && fgets(line, sizeof(line), file)) {
		if (strncmp(line, name, strlen(name)) == 0)
			value = strtol(line + strlen(name) + 1, NULL, 10);
	}
	fclose(file);
	assert_true(value >= 0);
	return value;
}
