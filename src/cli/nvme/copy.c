/* `verbena nvme read` and `verbena nvme write`: copying images, in order, a few chunks at once. */
#include "cli/nvme/nvme.h"
#include "cli/output.h"
#include "util/log.h"
#include "util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNKS 8
#define CHUNK_SIZE (512 << 10)
#define UNKNOWN UINT64_MAX
/* How often to tend the connection while a pipe keeps us waiting. */
#define TEND_MS 500
#define LAST_CALL_MS 50

struct chunk {
	struct vb_nvme_io io;
	uint32_t length;   /* bytes of the file; the last block may have more */
	uint64_t position; /* in the file */
	bool busy, failed;
};

struct copy {
	struct vb_nvme_client client;
	const char *path;
	int fd;
	bool is_stream;
	uint64_t offset, length;    /* in the namespace */
	uint64_t started, finished; /* bytes */
	uint64_t saved;		    /* by a download, to the file */
	uint32_t chunk_size;
	struct chunk chunks[CHUNKS];
	struct vb_progress progress;
	char problem[512]; /* why the transfer stopped, unless the library has said it */
};

#define OFFSET_OPTION                                                                              \
	{                                                                                          \
		"offset", required_argument, NULL, 'o'                                             \
	}
#define OFFSET_HELP "  --offset SIZE               where in the namespace to start (default 0)\n"

static const struct vb_usage read_usage = {
	.command = "nvme read",
	.help = "Usage: verbena nvme read ADDRESS[:PORT] FILE [OPTIONS]\n\n"
		"Copy a namespace to FILE, or with '-' to standard output.\n" VB_NVME_HELP_PATHS
		"\n" OFFSET_HELP "  --length SIZE               how much to copy (default: all the "
		"rest)\n" VB_NVME_IO_HELP,
	.options = (const struct option[]){ OFFSET_OPTION,
					    { "length", required_argument, NULL, 'l' },
					    VB_NVME_IO_OPTIONS,
					    { 0 } },
	.takes_operands = true,
};

static const struct vb_usage write_usage = {
	.command = "nvme write",
	.help = "Usage: verbena nvme write ADDRESS[:PORT] FILE [OPTIONS]\n\n"
		"Copy FILE, or with '-' standard input, to a namespace, and flush it. The rest of\n"
		"the namespace stays as it is.\n" VB_NVME_HELP_PATHS
		"\n" OFFSET_HELP VB_NVME_IO_HELP,
	.options = (const struct option[]){ OFFSET_OPTION, VB_NVME_IO_OPTIONS, { 0 } },
	.takes_operands = true,
};

static volatile sig_atomic_t interruption; /* the signal */
static struct vb_nvme_host *_Atomic interrupted_host;

static void interrupt(int number)
{
	struct vb_nvme_host *host = vb_load(&interrupted_host);

	interruption = number;
	if (host)
		vb_nvme_wake(host);
}

/* A second signal of the same kind ends the command at once. */
static void catch_signals(struct vb_nvme_host *host)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	const struct sigaction action = { .sa_handler = interrupt, .sa_flags = SA_RESETHAND };
	struct sigaction old;

	vb_store(&interrupted_host, host);
	for (size_t i = 0; i < VB_LEN(numbers); i++) {
		if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
	}
}

static int file_failed(const struct copy *copy, const char *verb)
{
	vb_log_failure(errno, "cannot %s %s", verb, copy->path);
	return 1;
}

/* Keeps the first reason, for the one line that also says how far the copy came. Returns 1. */
VB_PRINTF(2, 3) static int give_up(struct copy *copy, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (!*copy->problem)
		vsnprintf(copy->problem, sizeof(copy->problem), format, args);
	va_end(args);
	return 1;
}

static int check_status(struct copy *copy, const struct vb_nvme_io *io)
{
	return io->status ? give_up(copy, "%s", vb_nvme_describe_failure(io).text) : 0;
}

static int parse(struct copy *copy, const struct vb_usage *usage, int argc, char **argv)
{
	struct vb_nvme_line line = { .usage = usage, .argc = argc, .argv = argv };
	int status;

	*copy = (struct copy){ .fd = -1, .length = UNKNOWN };
	copy->client.options.depth = CHUNKS;
	copy->client.options.buffer_size = CHUNKS * CHUNK_SIZE + VB_NVME_MAX_BLOCK_SIZE;
	for (int code; (code = vb_nvme_client_option(&copy->client, &line));) {
		if (code == 'o')
			copy->offset = vb_nvme_size_option(&line, "--offset");
		else
			copy->length = vb_nvme_size_option(&line, "--length");
	}
	status = vb_nvme_client_prepare(&copy->client, &line, "the file");
	if (!status)
		copy->path = argv[2];
	return status;
}

static uint64_t room(const struct copy *copy)
{
	return copy->client.ns->blocks * copy->client.ns->block_size - copy->offset;
}

static int connect_and_check(struct copy *copy, bool to_write)
{
	const struct vb_nvme_namespace *ns;

	if (vb_nvme_client_connect(&copy->client, to_write))
		return 1;
	ns = copy->client.ns;
	copy->chunk_size = VB_MIN(CHUNK_SIZE, vb_nvme_get_info(copy->client.host)->max_transfer);
	if (copy->offset % ns->block_size)
		vb_warn("--offset must be a multiple of the block size, %u", ns->block_size);
	else if (copy->offset / ns->block_size > ns->blocks)
		vb_warn("--offset is past the end of namespace %u, which has %" PRIu64 " bytes",
			ns->id, ns->blocks * ns->block_size);
	else if (copy->length != UNKNOWN && copy->length > room(copy))
		vb_warn("%" PRIu64 " bytes do not fit: namespace %u has %" PRIu64 "%s",
			copy->length, ns->id, room(copy), copy->offset ? " after the offset" : "");
	else
		return 0;
	return 1;
}

/* Where the file's chunk of this number goes. */
static struct chunk *chunk_at(struct copy *copy, uint64_t number)
{
	size_t index = number % CHUNKS;
	struct chunk *chunk = &copy->chunks[index];

	chunk->io.data = (uint8_t *)vb_nvme_buffer(copy->client.host) + index * CHUNK_SIZE;
	return chunk;
}

static int start(struct copy *copy, struct chunk *chunk, enum vb_nvme_op op)
{
	uint32_t block_size = copy->client.ns->block_size;

	chunk->io.op = op;
	chunk->io.nsid = copy->client.nsid;
	chunk->io.lba = (copy->offset + copy->started) / block_size;
	chunk->io.blocks = (chunk->length + block_size - 1) / block_size;
	chunk->io.context = chunk;
	chunk->position = copy->started;
	chunk->busy = true;
	copy->started += chunk->length;
	return vb_nvme_submit(copy->client.host, &chunk->io) != 0;
}

static int collect(struct copy *copy, int timeout_ms)
{
	struct vb_nvme_io *done[CHUNKS];
	int count = vb_nvme_wait(copy->client.host, done, CHUNKS, timeout_ms);

	for (int i = 0; i < count; i++) {
		struct chunk *chunk = done[i]->context;

		chunk->busy = false;
		chunk->failed = check_status(copy, done[i]);
		copy->finished += chunk->length;
	}
	vb_progress_update(&copy->progress, copy->finished);
	return count < 0 || interruption || *copy->problem;
}

static int await_chunk(struct copy *copy, const struct chunk *chunk)
{
	while (chunk->busy) {
		if (collect(copy, -1))
			return 1;
	}
	return 0;
}

static int await_stream(struct copy *copy, short events)
{
	struct pollfd fd = { .fd = copy->fd, .events = events };

	while (copy->is_stream && !interruption && poll(&fd, 1, TEND_MS) <= 0) {
		if (collect(copy, 0))
			return 1;
	}
	return interruption != 0;
}

static int save_chunk(struct copy *copy, const struct chunk *chunk)
{
	for (uint32_t done = 0; done < chunk->length;) {
		ssize_t count;

		if (await_stream(copy, POLLOUT))
			return 1;
		count = write(copy->fd, (uint8_t *)chunk->io.data + done, chunk->length - done);
		if (count < 0 && errno != EINTR && errno != EAGAIN)
			return give_up(copy, "cannot write %s: %s", copy->path, strerror(errno));
		done += (uint32_t)VB_MAX(count, 0);
		copy->saved += (uint64_t)VB_MAX(count, 0);
	}
	return 0;
}

static int download(struct copy *copy)
{
	for (uint64_t asked = 0, saved = 0; saved < asked || copy->started < copy->length;) {
		uint64_t left = copy->length - copy->started;
		bool ask = left && asked - saved < CHUNKS;
		struct chunk *chunk = chunk_at(copy, ask ? asked++ : saved++);

		if (ask)
			chunk->length = (uint32_t)VB_MIN(copy->chunk_size, left);
		if (ask ? start(copy, chunk, VB_NVME_READ)
			: await_chunk(copy, chunk) || save_chunk(copy, chunk))
			return 1;
	}
	return 0;
}

/* Leaves the chunk short only at the end of the file. */
static int load_chunk(struct copy *copy, struct chunk *chunk)
{
	for (chunk->length = 0; chunk->length < copy->chunk_size;) {
		ssize_t count;

		if (await_stream(copy, POLLIN))
			return 1;
		count = read(copy->fd, (uint8_t *)chunk->io.data + chunk->length,
			     copy->chunk_size - chunk->length);
		if (count == 0)
			break;
		if (count < 0 && errno != EINTR && errno != EAGAIN)
			return give_up(copy, "cannot read %s: %s", copy->path, strerror(errno));
		chunk->length += (uint32_t)VB_MAX(count, 0);
	}
	return 0;
}

/* Waits for all the chunks, and then does one I/O. */
static int execute(struct copy *copy, struct vb_nvme_io io)
{
	for (size_t i = 0; i < CHUNKS; i++) {
		if (await_chunk(copy, &copy->chunks[i]))
			return 1;
	}
	io.nsid = copy->client.nsid;
	return vb_nvme_execute(copy->client.host, &io) < 0 || check_status(copy, &io);
}

/* A file that ends within a block leaves the rest of that block as it was. */
static int complete_last_block(struct copy *copy, struct chunk *chunk)
{
	uint32_t block_size = copy->client.ns->block_size, used = chunk->length % block_size;
	uint8_t *old = (uint8_t *)vb_nvme_buffer(copy->client.host) + CHUNKS * CHUNK_SIZE;
	uint64_t lba = (copy->offset + copy->started + chunk->length) / block_size;

	if (!used)
		return 0;
	if (execute(copy, (struct vb_nvme_io){
				  .op = VB_NVME_READ, .lba = lba, .blocks = 1, .data = old }))
		return 1;
	memcpy((uint8_t *)chunk->io.data + chunk->length, old + used, block_size - used);
	return 0;
}

static int upload(struct copy *copy)
{
	uint64_t number = 0;
	struct chunk *chunk;

	do {
		chunk = chunk_at(copy, number++);
		if (await_chunk(copy, chunk) || load_chunk(copy, chunk))
			return 1;
		if (chunk->length > room(copy) - copy->started)
			return give_up(copy,
				       "%s does not fit: namespace %u has room for %" PRIu64
				       " bytes",
				       copy->path, copy->client.nsid, room(copy));
		if (chunk->length && (complete_last_block(copy, chunk) ||
				      start(copy, chunk, VB_NVME_WRITE) || collect(copy, 0)))
			return 1;
	} while (chunk->length == copy->chunk_size);
	return execute(copy, (struct vb_nvme_io){ .op = VB_NVME_FLUSH });
}

static int open_file(struct copy *copy, int flags, int standard_fd, struct stat *info)
{
	bool standard = strcmp(copy->path, "-") == 0;

	copy->fd = standard ? dup(standard_fd) : open(copy->path, flags | O_CLOEXEC, 0666);
	if (standard)
		copy->path = standard_fd == STDIN_FILENO ? "standard input" : "standard output";
	if (copy->fd < 0 || fstat(copy->fd, info) < 0)
		return file_failed(copy, "open");
	if (S_ISDIR(info->st_mode)) {
		errno = EISDIR;
		return file_failed(copy, "read");
	}
	copy->is_stream = !S_ISREG(info->st_mode) && !S_ISBLK(info->st_mode);
	return 0;
}

/* The bytes from the start that have all arrived. Those of an upload may not be flushed yet. */
static uint64_t bytes_in_place(const struct copy *copy, bool uploading)
{
	uint64_t bytes = uploading ? copy->started : copy->saved;

	for (size_t i = 0; uploading && i < CHUNKS; i++) {
		if (copy->chunks[i].busy || copy->chunks[i].failed)
			bytes = VB_MIN(bytes, copy->chunks[i].position);
	}
	return bytes;
}

static bool is_connected(const struct copy *copy)
{
	struct vb_nvme_path_info path = { 0 };

	for (uint32_t i = 0; i < vb_nvme_get_info(copy->client.host)->path_count && !path.in_use;
	     i++)
		vb_nvme_get_path(copy->client.host, i, copy->client.nsid, &path);
	return path.in_use;
}

static void say_how_far(struct copy *copy, bool uploading)
{
	char total[32] = "";
	uint64_t bytes;

	/* What is on its way may as well count, unless that takes a new connection. */
	for (size_t i = 0;
	     uploading && copy->finished < copy->started && i < CHUNKS && is_connected(copy); i++)
		collect(copy, LAST_CALL_MS);
	bytes = bytes_in_place(copy, uploading);
	give_up(copy, interruption ? "interrupted" : "stopped");
	if (copy->length != UNKNOWN)
		snprintf(total, sizeof(total), " of %" PRIu64, copy->length);
	vb_warn("%s; the first %" PRIu64 "%s bytes (%s) were copied, up to offset %" PRIu64
		" of namespace %u",
		copy->problem, bytes, total, vb_format_size(bytes).text, copy->offset + bytes,
		copy->client.nsid);
}

static int run(struct copy *copy, const char *label, int (*transfer)(struct copy *copy))
{
	vb_time began = vb_now(), took;
	int status;

	vb_progress_start(&copy->progress, label,
			  copy->length == UNKNOWN ? room(copy) : copy->length);
	catch_signals(copy->client.host);
	status = transfer(copy);
	vb_progress_finish(&copy->progress);
	took = vb_now() - began;
	if (status)
		say_how_far(copy, transfer == upload);
	if (!status)
		fprintf(stderr, "Copied %s in %s (%s)\n", vb_format_size(copy->finished).text,
			vb_format_duration(took).text,
			vb_format_quantity((double)copy->finished * 1e9 / (double)took, "B/s")
				.text);
	return status;
}

static int finish(struct copy *copy, int status)
{
	vb_store(&interrupted_host, NULL);
	vb_nvme_disconnect(copy->client.host);
	if (status && interruption)
		raise(interruption);
	if (copy->fd >= 0 && close(copy->fd) < 0 && !status)
		return file_failed(copy, "close");
	return status;
}

/* The file is cut to length only at the end, since it may be the very one that is served. */
static int read_to_file(struct copy *copy)
{
	bool named = strcmp(copy->path, "-") != 0;
	struct stat info;

	if (copy->length == UNKNOWN)
		copy->length = room(copy);
	if (!named && isatty(STDOUT_FILENO)) {
		vb_warn("will not write an image to a terminal; name a file, or use a pipe");
		return 1;
	}
	if (open_file(copy, O_WRONLY | O_CREAT, STDOUT_FILENO, &info))
		return 1;
	named &= S_ISREG(info.st_mode);
	if (named && flock(copy->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		vb_warn("will not overwrite %s: a target or another program has locked it",
			copy->path);
		return 1;
	}
	if (run(copy, "Reading", download))
		return 1;
	return named && ftruncate(copy->fd, (off_t)copy->length) < 0 ? file_failed(copy, "write")
								     : 0;
}

int vb_nvme_read_main(int argc, char **argv)
{
	struct copy copy;
	int status = parse(&copy, &read_usage, argc, argv);

	if (!status)
		status = connect_and_check(&copy, false);
	return finish(&copy, status ? status : read_to_file(&copy));
}

static int open_source(struct copy *copy)
{
	struct stat info;
	off_t here, end;

	if (open_file(copy, O_RDONLY, STDIN_FILENO, &info))
		return 1;
	if (copy->is_stream)
		return 0;
	here = lseek(copy->fd, 0, SEEK_CUR);
	end = lseek(copy->fd, 0, SEEK_END);
	if (here < 0 || end < 0 || lseek(copy->fd, here, SEEK_SET) < 0)
		return file_failed(copy, "measure");
	copy->length = (uint64_t)VB_MAX(end - here, 0);
	return 0;
}

int vb_nvme_write_main(int argc, char **argv)
{
	struct copy copy;
	int status = parse(&copy, &write_usage, argc, argv);

	if (!status)
		status = open_source(&copy);
	if (!status)
		status = connect_and_check(&copy, true);
	return finish(&copy, status ? status : run(&copy, "Writing", upload));
}
