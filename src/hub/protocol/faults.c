#include "hub/protocol/faults.h"

#include "hub/protocol/rundir.h"
#include "util/memfd.h"
#include "util/random.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The bytes that stand for two locks, which the kernel releases when their holder dies. */
enum {
	EDITING,    /* exclusive */
	MEMBERSHIP, /* shared among hubs */
};

#define LOCK_ATTEMPTS 2000
#define LOCK_PAUSE (500 * VB_US)

struct block_path {
	char text[80];
};

uint64_t vb_fabric_hash(const void *bytes, size_t length)
{
	uint64_t hash = length;

	for (size_t i = 0; i < length; i++)
		hash = vb_mix64(hash + ((const uint8_t *)bytes)[i] + 1);
	return hash;
}

static struct block_path path_ending_with(const char *end)
{
	struct block_path path;

	snprintf(path.text, sizeof(path.text), "%s/verbena-fabric-%u-%s",
		 vb_in_cluster()		 ? VB_CLUSTER_RUNDIR
		 : access("/dev/shm", W_OK) == 0 ? "/dev/shm"
						 : "/tmp",
		 geteuid(), end);
	return path;
}

static struct block_path block_path(const char *key)
{
	char hash[17];

	snprintf(hash, sizeof(hash), "%016llx",
		 (unsigned long long)vb_fabric_hash(key, strlen(key)));
	return path_ending_with(hash);
}

static int set_lock(int fd, int byte, short type)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	return fcntl(fd, F_SETLK, &lock) < 0 ? -errno : 0;
}

static bool has_other_members(int fd)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = MEMBERSHIP, .l_len = 1 };

	return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

int vb_fabric_file_lock(const struct vb_fabric_file *file)
{
	for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
		int err = set_lock(file->fd, EDITING, F_WRLCK);

		if (err != -EAGAIN && err != -EACCES)
			return err;
		vb_sleep(LOCK_PAUSE);
	}
	return -EBUSY;
}

void vb_fabric_file_unlock(const struct vb_fabric_file *file)
{
	set_lock(file->fd, EDITING, F_UNLCK);
}

void vb_fabric_file_close(struct vb_fabric_file *file)
{
	if (file->block)
		munmap(file->block, sizeof(*file->block));
	close(file->fd);
	*file = (struct vb_fabric_file){ .fd = -1 };
}

static int close_with(struct vb_fabric_file *file, int err)
{
	vb_fabric_file_close(file);
	return err;
}

static int map_block(struct vb_fabric_file *file, bool fresh)
{
	struct stat status;

	if (fstat(file->fd, &status) < 0 || status.st_size != sizeof(*file->block))
		return close_with(file, -EPROTO);
	file->block = vb_memfd_map(file->fd, sizeof(*file->block));
	if (!file->block)
		return close_with(file, -ENOMEM);
	if (fresh)
		file->block->layout = VB_FABRIC_LAYOUT;
	return file->block->layout == VB_FABRIC_LAYOUT ? 0 : close_with(file, -EPROTO);
}

int vb_fabric_file_fetch(struct vb_fabric_file *file, struct vb_hub_client *client, uint32_t call)
{
	struct vb_call fetch = { .type = call };
	int err = vb_hub_client_call(client, &fetch);

	if (err < 0)
		return err;
	if (fetch.reply_fd_count != 1)
		return -EPROTO;
	*file = (struct vb_fabric_file){ .fd = fetch.reply_fds[0] };
	return map_block(file, false);
}

/* Opens and locks the block. Its folder is everybody's, so it must be a private file of ours. */
static int open_block(struct vb_fabric_file *file, const char *path, int flags)
{
	for (;;) {
		struct stat status;
		int err;

		file->block = NULL;
		file->fd = open(path, flags | O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW, 0600);
		if (file->fd < 0)
			return -errno;
		if (fstat(file->fd, &status) < 0 || !S_ISREG(status.st_mode) ||
		    status.st_uid != geteuid() || status.st_mode & 077)
			return close_with(file, -EPERM);
		err = vb_fabric_file_lock(file);
		if (err)
			return close_with(file, err);
		/* Its last member may have removed it while we waited. */
		if (fstat(file->fd, &status) < 0 || status.st_nlink > 0)
			return 0;
		vb_fabric_file_close(file);
	}
}

int vb_fabric_file_find(struct vb_fabric_file *file, const char *key)
{
	int err = open_block(file, block_path(key).text, 0);

	if (err)
		return err;
	if (!has_other_members(file->fd))
		return close_with(file, -ENOENT);
	vb_fabric_file_unlock(file);
	return map_block(file, false);
}

/* One that a killed hub left may still be mapped by its programs, so it is replaced. */
static int open_for_joining(struct vb_fabric_file *file, const char *key)
{
	for (;;) {
		int err = open_block(file, block_path(key).text, O_CREAT);

		if (err || has_other_members(file->fd))
			return err;
		if (lseek(file->fd, 0, SEEK_END) <= 0)
			return 1;
		if (unlink(block_path(key).text) < 0)
			return close_with(file, -errno);
		vb_fabric_file_close(file);
	}
}

/* Removes what killed hubs have left, whatever its key. */
static void sweep(void)
{
	glob_t found;

	if (glob(path_ending_with("????????????????").text, GLOB_NOSORT, NULL, &found) != 0)
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		struct vb_fabric_file file;

		if (open_block(&file, found.gl_pathv[i], 0))
			continue;
		if (!has_other_members(file.fd))
			unlink(found.gl_pathv[i]);
		vb_fabric_file_close(&file);
	}
	globfree(&found);
}

int vb_fabric_file_join(struct vb_fabric_file *file, const char *key)
{
	uint64_t size = sizeof(*file->block);
	int fresh, err = 0;

	sweep();
	fresh = open_for_joining(file, key);
	if (fresh < 0)
		return fresh;
	/* Claiming the pages now turns a full /dev/shm into an error, and not into SIGBUS. */
	if (fresh)
		err = vb_memfd_size_allowed(size) < size
			      ? -EFBIG
			      : -posix_fallocate(file->fd, 0, (off_t)size);
	if (!err)
		err = set_lock(file->fd, MEMBERSHIP, F_RDLCK);
	if (err) {
		vb_fabric_file_leave(file, key);
		return err;
	}
	err = map_block(file, fresh);
	return err ? err : fresh;
}

void vb_fabric_file_leave(struct vb_fabric_file *file, const char *key)
{
	if (!has_other_members(file->fd))
		unlink(block_path(key).text);
	vb_fabric_file_close(file);
}
