#include "memory/pages.h"

#include "memory/maps.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The mapping may be grown by a `realloc` that we do not see, and must not run off its file. */
#define FILE_BYTES (INT64_C(1) << 46)
/* Moving costs about a second for each touched GiB. */
#define MOST_TOUCHED_BYTES (UINT64_C(256) << 20)
#define STEP_BYTES (UINT64_C(4) << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)

/* A raw call: sanitizers and registration caches watch `mmap`, and nothing changes for them. */
static bool map_over(uint64_t addr, uint64_t length, int flags, int fd, uint64_t offset)
{
	return syscall(SYS_mmap, addr, length, READ_WRITE, flags | MAP_FIXED, fd, offset) != -1;
}

static void block_signals(sigset_t *saved)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, saved);
}

/* `call` is pread64 or pwrite64. */
static int copy_file(long call, int fd, uint64_t addr, uint64_t length, uint64_t offset)
{
	for (uint64_t done = 0; done < length;) {
		long copied = syscall(call, fd, addr + done, length - done, offset + done);

		if (copied <= 0)
			return copied < 0 ? -errno : -EIO;
		done += (uint64_t)copied;
	}
	return 0;
}

static int add_up(uint64_t addr VB_UNUSED, uint64_t length, void *context)
{
	uint64_t *total = context;

	*total += length;
	return *total > MOST_TOUCHED_BYTES ? -E2BIG : 0;
}

static int save_run(uint64_t addr, uint64_t length, void *context)
{
	const struct vb_pages *pages = context;

	return copy_file(SYS_pwrite64, pages->fd, addr, length, addr - pages->addr);
}

static int create_file(struct vb_pages *pages)
{
	struct stat status;

	pages->fd = memfd_create(VB_PAGES_NAME, MFD_CLOEXEC);
	if (pages->fd < 0 || ftruncate(pages->fd, FILE_BYTES) < 0 || fstat(pages->fd, &status) < 0)
		return -errno;
	pages->device = status.st_dev;
	pages->inode = status.st_ino;
	return 0;
}

int vb_pages_move(struct vb_pages *moved, uint64_t addr, uint64_t length)
{
	struct vb_pages pages = { .fd = -1, .addr = addr, .length = length };
	uint64_t touched = 0;
	sigset_t saved;
	int err;

	/* Before Linux 5.14 there is no safe way back. */
	if (syscall(SYS_madvise, addr, 0, MADV_POPULATE_WRITE) < 0)
		return -errno;
	err = length > MOST_TOUCHED_BYTES ? vb_touched_pages(addr, addr + length, add_up, &touched)
					  : 0;
	if (!err)
		err = create_file(&pages);
	block_signals(&saved);
	if (!err)
		err = vb_touched_pages(addr, addr + length, save_run, &pages);
	if (!err && !map_over(addr, length, MAP_SHARED | MAP_NORESERVE, pages.fd, 0))
		err = -errno;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (!err)
		*moved = pages;
	else if (pages.fd >= 0)
		close(pages.fd);
	return err;
}

static bool is_ours(const struct vb_pages *pages, const struct vb_vma *vma)
{
	return vma->shared && vma->inode == pages->inode && vma->device == pages->device;
}

struct check {
	const struct vb_pages *pages;
	uint64_t next;
};

static bool check_one(const struct vb_vma *vma, void *context)
{
	struct check *check = context;

	if (vma->start > check->next || !is_ours(check->pages, vma) ||
	    vma->start - vma->offset != check->pages->addr)
		return false;
	check->next = vma->end;
	return true;
}

bool vb_pages_back(const struct vb_pages *pages, uint64_t start, uint64_t end)
{
	struct check check = { pages, start };

	return vb_maps_walk(start, end, check_one, &check) == 0 && check.next >= end;
}

struct leaving {
	struct vb_pages pages;
	enum vb_leaving how;
	uint64_t found; /* bytes of it that were still mapped */
	bool failed;
};

/* Gives the program its own copy of some pages, and frees the file's. */
static bool privatise(const struct leaving *leaving, enum vb_leaving how, uint64_t addr,
		      uint64_t length, uint64_t offset)
{
	int fd = leaving->pages.fd;

	if (how == VB_RESTORE ? copy_file(SYS_pread64, fd, addr, length, offset) < 0
			      : syscall(SYS_madvise, addr, length, MADV_POPULATE_WRITE) < 0)
		return false;
	if (how != VB_RESTORE)
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
			  (off_t)length);
	return true;
}

static bool remap(const struct leaving *leaving, const struct vb_vma *vma, enum vb_leaving how)
{
	int fd = leaving->pages.fd;
	uint64_t length = vma->end - vma->start, end = vma->offset + length;

	if (how == VB_RESTORE
		    ? !map_over(vma->start, length, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
		    : !map_over(vma->start, length, MAP_PRIVATE | MAP_NORESERVE, fd, vma->offset))
		return false;
	for (uint64_t from = vma->offset, to; from < end; from = to) {
		to = end;
		if (how != VB_DEMOTE_FULLY) {
			off_t data = lseek(fd, (off_t)from, SEEK_DATA);

			if (data < 0 || (uint64_t)data >= end)
				break;
			from = (uint64_t)data;
			to = VB_MIN((uint64_t)lseek(fd, data, SEEK_HOLE), end);
		}
		for (; from < to; from += STEP_BYTES) {
			if (!privatise(leaving, how, vma->start + (from - vma->offset),
				       VB_MIN(STEP_BYTES, to - from), from))
				return false;
		}
	}
	return true;
}

static bool leave_one(const struct vb_vma *vma, void *context)
{
	struct leaving *leaving = context;

	if (!is_ours(&leaving->pages, vma))
		return true;
	leaving->found += vma->end - vma->start;
	/* A restore that fails has left the file whole, so demoting still loses nothing. */
	if (!remap(leaving, vma, leaving->how) &&
	    (leaving->how != VB_RESTORE || !remap(leaving, vma, VB_DEMOTE)))
		leaving->failed = true;
	if (vma->protection != READ_WRITE)
		syscall(SYS_mprotect, vma->start, vma->end - vma->start, vma->protection);
	return true;
}

void vb_pages_leave(struct vb_pages *pages, enum vb_leaving how)
{
	struct leaving leaving = { .pages = *pages, .how = how };
	sigset_t saved;
	int err;

	block_signals(&saved);
	err = vb_maps_walk(pages->addr, pages->addr + pages->length, leave_one, &leaving);
	if (!err && leaving.found < pages->length)
		err = vb_maps_walk(0, UINT64_MAX, leave_one, &leaving);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (err || leaving.failed)
		vb_warn("registered memory could not be made private again, so a child process "
			"would "
			"share it; '--zero-copy off' avoids this");
	else
		fallocate(pages->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, FILE_BYTES);
	close(pages->fd);
	pages->fd = -1;
}
