#include "nvme/target/undo.h"

#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK_BLOCKS 256

struct vb_nvme_undo {
	/* First, since O_DIRECT needs the alignment. */
	alignas(VB_NVME_MAX_DISK_BLOCK) uint8_t buffer[CHUNK_BLOCKS * VB_NVME_MAX_DISK_BLOCK];
	pthread_mutex_t lock;
	int contents; /* each saved block, at its own offset */
	int marks;    /* a byte for each block, which is not 0 if it is saved */
};

int vb_nvme_undo_open(struct vb_nvme_disk *disk)
{
	const char *folder = getenv("TMPDIR");
	struct vb_nvme_undo *undo = aligned_alloc(alignof(struct vb_nvme_undo), sizeof(*undo));

	if (!undo)
		return vb_fail(ENOMEM, "cannot keep track of writes to %s", disk->path);
	if (!folder || !*folder)
		folder = "/var/tmp";
	pthread_mutex_init(&undo->lock, NULL);
	undo->contents = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	undo->marks = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	disk->undo = undo;
	if (undo->contents < 0 || undo->marks < 0)
		return vb_fail(errno, "a power cut needs scratch files, and %s (TMPDIR) takes none",
			       folder);
	return 0;
}

void vb_nvme_undo_close(struct vb_nvme_disk *disk)
{
	if (!disk->undo)
		return;
	close(disk->undo->contents);
	close(disk->undo->marks);
	free(disk->undo);
	disk->undo = NULL;
}

/* What lies past the end of a file reads as zeroes. */
static int read_all(int fd, uint8_t *data, size_t length, uint64_t offset)
{
	ssize_t count = pread(fd, data, length, (off_t)offset);

	if (count < 0)
		return vb_negative_errno(errno);
	memset(data + count, 0, length - (size_t)count);
	return 0;
}

static int write_all(int fd, const uint8_t *data, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		ssize_t count = pwrite(fd, data + done, length - done, (off_t)(offset + done));

		if (count <= 0)
			return vb_negative_errno(errno);
		done += (size_t)count;
	}
	return 0;
}

/* Of `count` blocks from `first`, copies those whose mark is `wanted`. Returns how many. */
static int copy_marked(struct vb_nvme_disk *disk, int from, int to, uint64_t first, size_t count,
		       bool wanted)
{
	struct vb_nvme_undo *undo = disk->undo;
	uint8_t marks[CHUNK_BLOCKS];
	int err = read_all(undo->marks, marks, count, first), copied = 0;

	for (size_t start = 0, end; !err && start < count; start = end) {
		uint64_t offset = (first + start) << disk->block_shift;

		for (end = start; end < count && marks[end] == marks[start];)
			end++;
		if (marks[start] != wanted)
			continue;
		err = read_all(from, undo->buffer, (end - start) << disk->block_shift, offset);
		if (!err)
			err = write_all(to, undo->buffer, (end - start) << disk->block_shift,
					offset);
		copied += (int)(end - start);
	}
	return err ? err : copied;
}

static int set_marks(struct vb_nvme_undo *undo, uint64_t first, uint64_t count, bool saved)
{
	uint8_t marks[CHUNK_BLOCKS];
	int err = 0;

	memset(marks, saved, sizeof(marks));
	for (uint64_t done = 0; !err && done < count; done += CHUNK_BLOCKS)
		err = write_all(undo->marks, marks, VB_MIN(count - done, CHUNK_BLOCKS),
				first + done);
	return err;
}

/* Where the next data may be, at or after `offset`. */
static uint64_t skip_hole(int fd, uint64_t offset)
{
	off_t data = lseek(fd, (off_t)offset, SEEK_DATA);

	return data >= 0 ? (uint64_t)data : errno == ENXIO ? UINT64_MAX : offset;
}

static int save(const struct vb_nvme_disk_op *op)
{
	struct vb_nvme_disk *disk = op->disk;
	unsigned shift = disk->block_shift;
	uint64_t end = vb_align_up(op->offset + op->length, 1u << shift) >> shift;
	int result = 0;

	for (uint64_t block = op->offset >> shift; result >= 0; block += CHUNK_BLOCKS) {
		size_t count;

		/* Clearing a hole changes nothing, and a host may clear a whole disk at once. */
		if (op->verb == VB_NVME_DISK_ZERO || op->verb == VB_NVME_DISK_PUNCH)
			block = skip_hole(disk->fd, block << shift) >> shift;
		if (block >= end)
			return 0;
		count = VB_MIN(end - block, CHUNK_BLOCKS);
		result = copy_marked(disk, disk->fd, disk->undo->contents, block, count, false);
		if (result > 0)
			result = set_marks(disk->undo, block, count, true);
	}
	return result;
}

static int forget_all(struct vb_nvme_undo *undo)
{
	if (ftruncate(undo->marks, 0) < 0 || ftruncate(undo->contents, 0) < 0)
		return vb_negative_errno(errno);
	return 0;
}

static int forget_what_is_durable(const struct vb_nvme_disk_op *op)
{
	struct vb_nvme_undo *undo = op->disk->undo;
	unsigned shift = op->disk->block_shift;

	if (op->verb == VB_NVME_DISK_SYNC)
		return forget_all(undo);
	if (op->verb == VB_NVME_DISK_COMMIT)
		return set_marks(undo, op->offset >> shift, op->length >> shift, false);
	if (op->verb == VB_NVME_DISK_WRITE_THROUGH)
		return set_marks(undo, op->offset >> shift, (uint64_t)op->result >> shift, false);
	return 0;
}

void vb_nvme_undo_run(struct vb_nvme_disk_op *op)
{
	int err;

	pthread_mutex_lock(&op->disk->undo->lock);
	err = vb_nvme_disk_op_syncs(op) ? 0 : save(op);
	if (!err) {
		vb_nvme_disk_run(op);
		err = op->result < 0 ? 0 : forget_what_is_durable(op);
	}
	pthread_mutex_unlock(&op->disk->undo->lock);
	if (err)
		op->result =
			vb_fail(-err, "cannot keep track of writes to %s, in TMPDIR or /var/tmp",
				op->disk->path);
}

static int64_t restore(struct vb_nvme_disk *disk)
{
	struct vb_nvme_undo *undo = disk->undo;
	uint64_t end = vb_load(&disk->blocks);
	off_t marked = lseek(undo->marks, 0, SEEK_END);
	int64_t bytes = 0;
	int err;

	end = VB_MIN(end, (uint64_t)marked);
	for (uint64_t block = 0; (block = skip_hole(undo->marks, block)) < end;
	     block += CHUNK_BLOCKS) {
		int count = copy_marked(disk, undo->contents, disk->fd, block,
					VB_MIN(end - block, CHUNK_BLOCKS), true);

		if (count < 0)
			return count;
		bytes += (int64_t)count << disk->block_shift;
	}
	err = fdatasync(disk->fd) < 0 ? vb_negative_errno(errno) : forget_all(undo);
	return err ? err : bytes;
}

int64_t vb_nvme_undo_roll_back(struct vb_nvme_disk *disk)
{
	int64_t result;

	pthread_mutex_lock(&disk->undo->lock);
	result = restore(disk);
	pthread_mutex_unlock(&disk->undo->lock);
	return result;
}
