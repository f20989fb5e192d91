#include "nvme/target/disk.h"

#include "util/clock.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#define DEFAULT_BLOCK_SIZE 512

/* A target that was just killed holds on to its disks until its last write has landed. */
#define BUSY_TRIES 100
#define BUSY_PAUSE (10 * VB_MS)

/* A link such as /dev/disk/by-id/NAME outlasts the device name that it points to: keep it. */
static char *stable_path(const char *path, bool is_device)
{
	char parent[PATH_MAX], resolved[PATH_MAX], *joined;
	const char *slash = strrchr(path, '/');

	if (!is_device)
		return realpath(path, NULL);
	snprintf(parent, sizeof(parent), "%s", path);
	if (!realpath(dirname(parent), resolved) ||
	    asprintf(&joined, "%s/%s", resolved, slash ? slash + 1 : path) < 0)
		return NULL;
	return joined;
}

static int open_path(struct vb_nvme_disk *disk, const char *path)
{
	int flags = O_CLOEXEC | (disk->read_only ? O_RDONLY : O_RDWR);
	int tries = BUSY_TRIES;

	if (disk->is_device)
		flags |= O_DIRECT | (disk->read_only ? 0 : O_EXCL);
	while ((disk->fd = open(path, flags)) < 0 && errno == EBUSY && tries--)
		vb_sleep(BUSY_PAUSE);
	if (disk->fd >= 0)
		return 0;
	if (errno == EBUSY)
		return vb_fail(errno, "%s is mounted, or another target serves it", path);
	if (!disk->read_only && (errno == EACCES || errno == EROFS))
		return vb_fail(errno, "cannot open %s for writing (--read-only may do)", path);
	return vb_fail(errno, "cannot open %s", path);
}

static bool is_in_memory(int fd)
{
	struct statfs fs;
	struct statx info;

	if (fstatfs(fd, &fs) == 0 && (fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC))
		return true;
	return statx(fd, "", AT_EMPTY_PATH, 0, &info) == 0 &&
	       (info.stx_attributes & STATX_ATTR_DAX);
}

static int inspect_device(struct vb_nvme_disk *disk, uint32_t wanted_size)
{
	int block_size, read_only;

	if (ioctl(disk->fd, BLKSSZGET, &block_size) < 0 ||
	    ioctl(disk->fd, BLKROGET, &read_only) < 0)
		return vb_fail(errno, "cannot query %s", disk->path);
	if (block_size > VB_NVME_MAX_DISK_BLOCK)
		return vb_fail(ENOTSUP, "%s has blocks of %d bytes, and the most is %d", disk->path,
			       block_size, VB_NVME_MAX_DISK_BLOCK);
	if (read_only && !disk->read_only)
		return vb_fail(EROFS, "cannot write to %s (--read-only may do)", disk->path);
	if (wanted_size && wanted_size < (uint32_t)block_size) {
		vb_warn("%s has blocks of %d bytes, so --block-size cannot be less", disk->path,
			block_size);
		return -EINVAL;
	}
	if (!wanted_size)
		disk->block_shift = (unsigned)__builtin_ctz((unsigned)block_size);
	return 0;
}

static int measure(struct vb_nvme_disk *disk)
{
	off_t size = lseek(disk->fd, 0, SEEK_END);
	off_t block_size = (off_t)1 << disk->block_shift;

	if (size < 0)
		return vb_fail(errno, "cannot find the size of %s", disk->path);
	if (size < block_size) {
		vb_warn("%s is smaller than one block; give it a size, as with 'truncate -s 1G'",
			disk->path);
		return -EINVAL;
	}
	if (size % block_size)
		vb_warn("the last %d bytes of %s are less than a block, and are not served",
			(int)(size % block_size), disk->path);
	vb_store(&disk->blocks, (uint64_t)size >> disk->block_shift);
	return 0;
}

static int inspect(struct vb_nvme_disk *disk, const char *path,
		   const struct vb_nvme_target_config *config)
{
	int err = 0;

	disk->path = stable_path(path, disk->is_device);
	if (!disk->path)
		return vb_fail(errno, "cannot resolve %s", path);
	/* It saves a look at the clock in every read. Only the file's owner may ask for it. */
	fcntl(disk->fd, F_SETFL, fcntl(disk->fd, F_GETFL) | O_NOATIME);
	disk->uuid = vb_nvme_uuid_derive("namespace", config->nqn, disk->path);
	if (disk->is_device)
		err = inspect_device(disk, config->block_size);
	else
		disk->in_memory = is_in_memory(disk->fd);
	return err ? err : measure(disk);
}

int vb_nvme_disk_open(struct vb_nvme_disk *disk, const char *path,
		      const struct vb_nvme_target_config *config)
{
	uint32_t block_size = config->block_size ? config->block_size : DEFAULT_BLOCK_SIZE;
	struct stat info;
	int err;

	*disk = (struct vb_nvme_disk){ .read_only = config->read_only,
				       .block_shift = (unsigned)__builtin_ctz(block_size) };
	if (stat(path, &info) < 0)
		return vb_fail(errno, "cannot open %s", path);
	disk->is_device = S_ISBLK(info.st_mode);
	if (!disk->is_device && !S_ISREG(info.st_mode)) {
		vb_warn("%s is neither a regular file nor a block device", path);
		return -EINVAL;
	}
	err = open_path(disk, path);
	if (err)
		return err;
	err = inspect(disk, path, config);
	if (err) {
		close(disk->fd);
		free(disk->path);
	}
	return err;
}

int vb_nvme_disk_lock(struct vb_nvme_disk *disk)
{
	int tries = BUSY_TRIES;

	/* O_EXCL has claimed a device already. */
	if (disk->read_only || disk->is_device)
		return 0;
	while (flock(disk->fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return vb_fail(errno, "cannot lock %s", disk->path);
		if (!tries--) {
			vb_warn("%s is in use: another target or program has locked it for writing "
				"('lslocks' shows which)",
				disk->path);
			return -EBUSY;
		}
		vb_sleep(BUSY_PAUSE);
	}
	/* Past the end, a hole changes no data. */
	disk->has_holes = fallocate(disk->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				    lseek(disk->fd, 0, SEEK_END), 1) == 0;
	return 0;
}

int vb_nvme_disk_close(struct vb_nvme_disk *disk)
{
	int err = 0;

	if (!disk->read_only && fdatasync(disk->fd) < 0)
		err = vb_fail(errno, "cannot sync %s", disk->path);
	else if (vb_load(&disk->lost_writes))
		err = vb_fail(EIO, "writes to %s were lost", disk->path);
	close(disk->fd);
	free(disk->path);
	return err;
}

bool vb_nvme_disk_resize(struct vb_nvme_disk *disk)
{
	off_t size = lseek(disk->fd, 0, SEEK_END);
	uint64_t blocks = (uint64_t)size >> disk->block_shift;

	return size >= 0 && atomic_exchange(&disk->blocks, blocks) != blocks;
}

int vb_nvme_disk_fallocate_mode(const struct vb_nvme_disk_op *op)
{
	return FALLOC_FL_KEEP_SIZE |
	       (op->verb == VB_NVME_DISK_ZERO ? FALLOC_FL_ZERO_RANGE : FALLOC_FL_PUNCH_HOLE);
}

static ssize_t call(const struct vb_nvme_disk_op *op)
{
	off_t offset = (off_t)op->offset;
	int fd = op->disk->fd;

	switch (op->verb) {
	case VB_NVME_DISK_READ:
		return pread(fd, op->data, op->length, offset);
	case VB_NVME_DISK_WRITE:
		return pwrite(fd, op->data, op->length, offset);
	case VB_NVME_DISK_WRITE_THROUGH:
		return pwritev2(fd, &(struct iovec){ op->data, op->length }, 1, offset, RWF_DSYNC);
	case VB_NVME_DISK_SYNC:
	case VB_NVME_DISK_COMMIT:
		return fdatasync(fd);
	case VB_NVME_DISK_ZERO:
	case VB_NVME_DISK_PUNCH:
		return fallocate(fd, vb_nvme_disk_fallocate_mode(op), offset, (off_t)op->length);
	case VB_NVME_DISK_DISCARD:
		break;
	}
	return ioctl(fd, BLKDISCARD, (uint64_t[]){ op->offset, op->length });
}

void vb_nvme_disk_run(struct vb_nvme_disk_op *op)
{
	ssize_t result = call(op);

	op->result = result < 0 ? vb_negative_errno(errno) : (int)result;
}
