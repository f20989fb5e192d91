#include "memory/pages.h"

#include "memory/proc.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* A mapping may be grown by an mremap that we do not see, and must not run into the next. */
#define PLACE_BYTES (UINT64_C(1) << 36)
#define FILE_BYTES (UINT64_C(1) << 62)
#define SPARE_MAPPINGS 16
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define LOCK_ADVICE (VB_ADVICE_LOCKED | VB_ADVICE_LOCKED_ON_FAULT)

static struct {
	struct vb_pages next; /* its `inode` is 0 while there is no file */
	int fd;
	long spare;
} file;

int vb_pages_fd(const struct vb_pages *pages)
{
	struct stat status;

	status.st_ino = status.st_dev = 0;
	if (!file.next.inode || vb_sys(fstat, file.fd, &status) < 0)
		return -1;
	return status.st_ino == pages->inode && status.st_dev == pages->device ? file.fd : -1;
}

void vb_pages_drop_spare_mappings(void)
{
	if (file.spare)
		vb_sys(munmap, file.spare, (long)SPARE_MAPPINGS * getpagesize());
	file.spare = 0;
}

/* Neighbours with different rights count as different mappings. */
static int keep_spare_mappings(void)
{
	long page = getpagesize(), err = 0;
	long spare = vb_sys(mmap, 0L, SPARE_MAPPINGS * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0L);

	if (spare < 0)
		return (int)spare;
	file.spare = spare;
	for (long i = 1; !err && i < SPARE_MAPPINGS; i += 2)
		err = vb_sys(mprotect, spare + i * page, page, PROT_READ);
	if (err)
		vb_pages_drop_spare_mappings();
	return (int)err;
}

void vb_pages_close_file(void)
{
	if (vb_pages_fd(&file.next) >= 0)
		vb_sys(close, file.fd);
	file.next.inode = 0;
	vb_pages_drop_spare_mappings();
}

static int open_file(void)
{
	int fd = memfd_create(VB_PAGES_NAME, MFD_CLOEXEC), err;
	struct stat status;

	if (fd < 0)
		return -errno;
	/* Before Linux 5.14 there is no safe way back. */
	if (madvise(NULL, 0, MADV_POPULATE_WRITE) < 0 || ftruncate(fd, FILE_BYTES) < 0 ||
	    fstat(fd, &status) < 0) {
		err = -errno;
		vb_sys(close, fd);
		return err;
	}
	file.fd = fd;
	file.next = (struct vb_pages){ .device = status.st_dev, .inode = status.st_ino };
	return 0;
}

int vb_pages_place(struct vb_pages *pages)
{
	int err = vb_pages_fd(&file.next) < 0 ? open_file() : 0;

	if (!err && !file.spare)
		err = keep_spare_mappings();
	if (err || file.next.offset == FILE_BYTES)
		return err ? err : -ENOSPC;
	pages->device = file.next.device;
	pages->inode = file.next.inode;
	pages->offset = file.next.offset;
	file.next.offset += PLACE_BYTES;
	return 0;
}

void vb_pages_free(const struct vb_pages *pages)
{
	if (vb_pages_fd(pages) >= 0)
		vb_sys(fallocate, file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		       pages->offset, PLACE_BYTES);
}

/* Advice that the kernel does not take for this kind of mapping waits for the way back. */
static void give_advice(struct vb_range range, uint32_t advice)
{
	static const int by_bit[] = { MADV_DONTDUMP,   MADV_DONTFORK,	MADV_HUGEPAGE,
				      MADV_NOHUGEPAGE, MADV_SEQUENTIAL, MADV_RANDOM,
				      MADV_MERGEABLE };

	for (size_t i = 0; i < VB_LEN(by_bit); i++) {
		if (advice & 1u << i)
			vb_sys(madvise, range.start, vb_range_length(range), by_bit[i]);
	}
}

uint32_t vb_pages_current_advice(struct vb_range range, uint32_t advice)
{
	if (vb_sys(msync, range.start, vb_range_length(range), MS_INVALIDATE) == -EBUSY)
		return advice | VB_ADVICE_LOCKED;
	return advice & ~(uint32_t)LOCK_ADVICE;
}

void vb_pages_protect(struct vb_range range, int protection, uint32_t advice)
{
	/* After mlockall, any new mapping is locked. */
	if (advice & VB_ADVICE_LOCKED)
		vb_sys(mlock2, range.start, vb_range_length(range),
		       advice & VB_ADVICE_LOCKED_ON_FAULT ? MLOCK_ONFAULT : 0);
	else
		vb_sys(munlock, range.start, vb_range_length(range));
	if (protection != READ_WRITE)
		vb_sys(mprotect, range.start, vb_range_length(range), protection);
}

/* Maps over a range, and keeps its NUMA policy. */
static int map_over(struct vb_range range, int flags, int fd, uint64_t offset, uint32_t advice)
{
	unsigned long nodes[16] = { 0 };
	int policy = MPOL_DEFAULT;
	long addr;

	vb_sys(get_mempolicy, &policy, nodes, sizeof(nodes) * 8, range.start, (long)MPOL_F_ADDR);
	/* The old lock would count against the limit while the new mapping is made. */
	if (advice & VB_ADVICE_LOCKED)
		vb_sys(munlock, range.start, vb_range_length(range));
	addr = vb_sys(mmap, range.start, vb_range_length(range), READ_WRITE, flags, fd, offset);
	if (addr < 0)
		return (int)addr;
	if (policy != MPOL_DEFAULT)
		vb_sys(mbind, range.start, vb_range_length(range), (long)policy, nodes,
		       sizeof(nodes) * 8, 0);
	give_advice(range, advice);
	return 0;
}

int vb_pages_map_private(struct vb_range range, uint32_t advice, int flags)
{
	/* With the flags of its neighbours, it becomes one mapping with them again. */
	flags |= MAP_PRIVATE | MAP_ANONYMOUS | (advice & VB_ADVICE_NORESERVE ? MAP_NORESERVE : 0);
	return map_over(range, flags, -1, 0, advice);
}

struct pages_saving {
	const struct vb_pages *pages;
	bool any;
};

static uint64_t offset_of(const struct vb_pages *pages, uint64_t addr)
{
	return pages->offset + (addr - pages->range.start);
}

static int allocate_run(struct vb_range run, void *context)
{
	const struct pages_saving *saving = context;

	return (int)vb_sys(fallocate, file.fd, FALLOC_FL_KEEP_SIZE,
			   offset_of(saving->pages, run.start), vb_range_length(run));
}

void vb_pages_prepare(const struct vb_pages *pages)
{
	if (vb_pages_fd(pages) >= 0)
		vb_touched_pages(pages->range, VB_TOUCHED_SURELY, allocate_run,
				 &(struct pages_saving){ .pages = pages });
}

static int save_run(struct vb_range run, void *context)
{
	struct pages_saving *saving = context;

	saving->any = true;
	while (run.start < run.end) {
		long copied = vb_sys(pwrite64, file.fd, run.start, vb_range_length(run),
				     offset_of(saving->pages, run.start));

		if (copied <= 0)
			return copied < 0 ? (int)copied : -EIO;
		run.start += (uint64_t)copied;
	}
	return 0;
}

int vb_pages_move_in(const struct vb_pages *pages, bool even_if_untouched)
{
	struct pages_saving saving = { .pages = pages };
	uint32_t advice = vb_pages_current_advice(pages->range, pages->advice);
	int err;

	if (vb_pages_fd(pages) < 0)
		return -EBADF;
	if (!vb_maps_are_plain(pages->range) || advice != pages->advice)
		return -EAGAIN;
	err = vb_touched_pages(pages->range, VB_TOUCHED_ALL, save_run, &saving);
	if (err || !(saving.any || even_if_untouched))
		return err ? err : -ENODATA;
	/* A child that no handler of ours has prepared for must not share them. */
	err = map_over(pages->range, MAP_SHARED | MAP_NORESERVE | MAP_FIXED, file.fd, pages->offset,
		       advice | VB_ADVICE_DONTFORK);
	vb_pages_protect(pages->range, READ_WRITE, advice);
	return err;
}

bool vb_pages_are_in(const struct vb_pages *pages, const struct vb_vma *vma)
{
	return vma->shared && vma->inode == pages->inode && vma->device == pages->device &&
	       vma->offset - pages->offset < PLACE_BYTES;
}

struct pages_search {
	const struct vb_pages *pages;
	bool (*visit)(const struct vb_vma *, void *);
	void *context;
	uint64_t at_home;
};

static bool count_at_home(const struct vb_vma *vma, void *context)
{
	struct pages_search *search = context;

	if (vb_pages_are_in(search->pages, vma))
		search->at_home +=
			vb_range_length(vb_range_common(vma->range, search->pages->range));
	return true;
}

static bool visit_if_ours(const struct vb_vma *vma, void *context)
{
	const struct pages_search *search = context;

	return !vb_pages_are_in(search->pages, vma) || search->visit(vma, search->context);
}

int vb_pages_walk(const struct vb_pages *pages, enum vb_walk kind,
		  bool (*visit)(const struct vb_vma *, void *), void *context)
{
	struct pages_search search = { pages, visit, context, 0 };
	struct vb_range range = pages->range;
	int err = vb_maps_walk(range, VB_WALK_ALL, count_at_home, &search);

	if (search.at_home < vb_range_length(range))
		range = VB_EVERYWHERE;
	return err ? err : vb_maps_walk(range, kind, visit_if_ours, &search);
}

char *vb_pages_alias(struct vb_range range)
{
	uint32_t advice = vb_pages_current_advice(range, 0);
	long alias;

	if (advice)
		vb_sys(munlock, range.start, vb_range_length(range));
	alias = vb_sys(mremap, range.start, 0L, vb_range_length(range), MREMAP_MAYMOVE);
	if (advice)
		vb_pages_protect(range, READ_WRITE, advice);
	if (alias < 0)
		return NULL;
	vb_sys(mprotect, alias, vb_range_length(range), READ_WRITE);
	return vb_pointer((uint64_t)alias);
}

static void copy_run(char *to, const char *from, uint64_t length)
{
	typedef uint64_t block __attribute__((vector_size(16), may_alias));

	vb_sys(madvise, from, length, MADV_POPULATE_READ);
	vb_sys(madvise, to, length, MADV_POPULATE_WRITE);
#pragma GCC unroll 8
	for (uint64_t i = 0; i < length / sizeof(block); i++)
		((volatile block *)(void *)to)[i] = ((const block *)(const void *)from)[i];
}

/* The caller's stack may be where it copies to, so it takes its arguments by value. */
static void copy_data(int fd, uint64_t offset, uint64_t length, const char *from, char *to)
{
	if (fd < 0) {
		copy_run(to, from, length);
		return;
	}
	for (uint64_t start, end = 0; end < length;) {
		long data = vb_sys(lseek, fd, offset + end, SEEK_DATA);

		if (data < 0 || (start = (uint64_t)data - offset) >= length)
			break;
		end = (uint64_t)vb_sys(lseek, fd, data, SEEK_HOLE) - offset;
		end = VB_MIN(end, length);
		copy_run(to + start, from + start, end - start);
	}
}

void vb_pages_copy_out(const struct vb_pages *pages, const struct vb_vma *vma, const char *from,
		       char *to)
{
	copy_data(vb_pages_fd(pages), vma->offset, vb_range_length(vma->range), from, to);
}

int vb_pages_restore(const struct vb_pages *pages, const struct vb_vma *vma)
{
	uint32_t advice = vb_pages_current_advice(vma->range, pages->advice);
	uint64_t length = vb_range_length(vma->range);
	char *alias = vb_pages_alias(vma->range);
	int fd = vb_pages_fd(pages), err;

	if (!alias)
		return -ENOMEM;
	err = vb_pages_map_private(vma->range, advice, MAP_FIXED);
	if (!err) {
		copy_data(fd, vma->offset, length, alias, vb_pointer(vma->range.start));
		if (fd < 0)
			vb_sys(madvise, alias, length, MADV_REMOVE);
	}
	vb_pages_protect(vma->range, vma->protection, advice);
	vb_sys(munmap, alias, length);
	return err;
}

int vb_pages_demote(const struct vb_pages *pages, const struct vb_vma *vma)
{
	uint32_t advice = vb_pages_current_advice(vma->range, pages->advice);
	int err = map_over(vma->range, MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, vb_pages_fd(pages),
			   vma->offset, advice);

	/* Each page becomes a copy, so that the file's can go. */
	if (!err)
		err = (int)vb_sys(madvise, vma->range.start, vb_range_length(vma->range),
				  MADV_POPULATE_WRITE);
	vb_pages_protect(vma->range, vma->protection, advice);
	return err;
}
