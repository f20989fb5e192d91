#include "memory/shared_file.h"

#include "memory/proc.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

struct file_search {
	const struct vb_vma *vma;
	int fd;
	bool is_open; /* in the program, perhaps only for reading */
};

static bool is_file_of(int fd, const struct vb_vma *vma)
{
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_ino == vma->inode &&
	       status.st_dev == vma->device;
}

static bool try_descriptor(int folder VB_UNUSED, const char *entry, void *context)
{
	struct file_search *search = context;
	int fd = (int)vb_text_number(&entry, 10);

	if (!is_file_of(fd, search->vma))
		return true;
	search->is_open = true;
	if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR)
		search->fd = fd;
	return search->fd < 0;
}

/* Opening something else, a device say, could do harm. */
static int open_by_path(const struct vb_vma *vma)
{
	struct stat status;

	if (vb_sys(newfstatat, AT_FDCWD, vma->name, &status, 0) < 0 || !S_ISREG(status.st_mode) ||
	    status.st_ino != vma->inode || status.st_dev != vma->device)
		return -1;
	return (int)vb_sys(openat, AT_FDCWD, vma->name, O_RDWR | O_CLOEXEC);
}

/* Widens the range to the file's pages, and cuts it where the file ends. */
static bool fit_to_file(int fd, const struct vb_vma *vma, struct vb_range *range)
{
	struct statfs system;
	struct stat status;
	uint64_t size;

	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || fstatfs(fd, &system) < 0 ||
	    (system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC))
		return false;
	size = vb_align_up((uint64_t)status.st_size, (uint64_t)system.f_bsize);
	range->start = vb_align_down(range->start, (uint64_t)system.f_bsize);
	range->end = vb_align_up(range->end, (uint64_t)system.f_bsize);
	range->end = VB_MIN(range->end, vma->range.start + size - VB_MIN(size, vma->offset));
	return vb_range_length(*range) != 0;
}

/* Extents never overlap, so those that are there already grow together with the new one. */
static enum vb_map_status export_range(int fd, const struct vb_vma *vma, struct vb_range range)
{
	struct vb_pages pages = { .range = range, .device = vma->device, .inode = vma->inode };
	struct vb_extent *created;

	vb_for_each_extent(extent) {
		struct vb_range old = vb_range_common(extent->pages.range, vma->range);

		if (extent->state != VB_EXTENT_SHARED || !vb_ranges_meet(old, range))
			continue;
		if (old.start <= range.start && old.end >= range.end)
			return vb_extent_publish(extent, fd);
		pages.range.start = VB_MIN(pages.range.start, old.start);
		pages.range.end = VB_MAX(pages.range.end, old.end);
	}
	vb_extents_withdraw(vb_extent_meets, &pages.range);
	pages.offset = vma->offset + (pages.range.start - vma->range.start);
	created = vb_extent_new(VB_EXTENT_SHARED, &pages);
	return created ? vb_extent_publish(created, fd) : VB_MAP_TOO_MANY;
}

enum vb_map_status vb_shared_file_export(const struct vb_vma *vma, struct vb_range range)
{
	struct file_search search = { .vma = vma, .fd = -1 };
	enum vb_map_status status = VB_MAP_NO_FILE;

	/* Closing a descriptor of our own would drop the program's locks, if it has the file open.
	 */
	if (vb_proc_numbers(0, "fd", try_descriptor, &search) == 0 && !search.is_open)
		search.fd = open_by_path(vma);
	if (search.fd >= 0 && fit_to_file(search.fd, vma, &range))
		status = export_range(search.fd, vma, range);
	if (search.fd >= 0 && !search.is_open)
		vb_sys(close, search.fd);
	return status;
}
