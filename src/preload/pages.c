/* Hooks on the calls that change the address space: see memory/changes.h. */
#include "memory/changes.h"
#include "memory/fork.h"
#include "memory/lock_all.h"
#include "memory/proc.h"
#include "memory/stop.h"
#include "preload/next.h"
#include "util/memfd.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An allocator may get here from within dlsym, before the next function can be looked up. */
static bool loaded;

__attribute__((constructor)) static void note_loaded(void)
{
	loaded = true;
}

/* So may a sanitizer that is still starting. */
VB_UNSANITIZED static bool is_too_early(void)
{
	return !loaded && !vb_change_serial();
}

/* Gives what vb_sys returned as libc would. */
VB_UNSANITIZED static long with_errno(long result)
{
	if (result < 0)
		errno = (int)-result;
	return result < 0 ? -1 : result;
}

/* Empty if the kernel will refuse the address. */
static struct vb_range pages_at(const void *addr, size_t length)
{
	uint64_t page = (uint64_t)getpagesize(), start = (uintptr_t)addr;

	return (struct vb_range){ start, start % page ? start : start + vb_align_up(length, page) };
}

static int unmap(void *addr, size_t length)
{
	struct vb_range range = pages_at(addr, length);
	bool watched = vb_change_will_unmap(range);
	int result =
		loaded ? VB_NEXT(munmap)(addr, length) : (int)syscall(SYS_munmap, addr, length);

	if (watched)
		vb_change_did_unmap(range, result == 0);
	return result;
}

VB_UNSANITIZED VB_EXPORT int munmap(void *addr, size_t length)
{
	return is_too_early() ? (int)with_errno(vb_sys(munmap, addr, length)) : unmap(addr, length);
}

VB_UNSANITIZED static void *bare_mmap(void *addr, size_t length, long protection, long flags,
				      long fd, off_t offset)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	return (void *)with_errno(vb_sys(mmap, addr, length, protection, flags, fd, offset));
}

static void *map(void *addr, size_t length, int protection, int flags, int fd, off_t offset)
{
	struct vb_range range = pages_at(addr, length);
	bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
	bool watched = replaces && vb_change_will_unmap(range);
	uint32_t serial = vb_change_serial();
	void *mapped = loaded ? VB_NEXT(mmap)(addr, length, protection, flags, fd, offset)
			      : bare_mmap(addr, length, protection, flags, fd, offset);

	if (watched)
		vb_change_did_unmap(range, mapped != MAP_FAILED);
	/* What was there before may have been unmapped where no hook saw it. */
	if (!replaces && mapped != MAP_FAILED)
		vb_change_found_gone(pages_at(mapped, length), serial);
	return mapped;
}

VB_UNSANITIZED VB_EXPORT void *mmap(void *addr, size_t length, int protection, int flags, int fd,
				    off_t offset)
{
	return is_too_early() ? bare_mmap(addr, length, protection, flags, fd, offset)
			      : map(addr, length, protection, flags, fd, offset);
}

VB_EXPORT void *mmap64(void *addr, size_t length, int protection, int flags, int fd, off_t offset)
	__attribute__((alias("mmap")));

static bool note_extent(const struct vb_vma *vma, void *range)
{
	if (vma->range.start == ((struct vb_range *)range)->start && vma->shared)
		*(struct vb_range *)range = vma->range;
	return false;
}

VB_EXPORT int shmdt(const void *addr)
{
	struct vb_range range = pages_at(addr, 0);
	bool watched;
	int result;

	vb_maps_walk(pages_at(addr, 1), VB_WALK_ALL, note_extent, &range);
	watched = vb_change_will_unmap(range);
	result = VB_NEXT(shmdt)(addr);
	if (watched)
		vb_change_did_unmap(range, result == 0);
	return result;
}

static int next_madvise(void *addr, size_t length, int advice)
{
	return loaded ? VB_NEXT(madvise)(addr, length, advice)
		      : (int)syscall(SYS_madvise, addr, length, advice);
}

VB_EXPORT int madvise(void *addr, size_t length, int advice)
{
	struct vb_range range = pages_at(addr, length);
	int result = next_madvise(addr, length, vb_change_will_advise(range, advice));

	/* MADV_FREE does not take a private mapping of a file, and this is one of its outcomes. */
	if (result < 0 && errno == EINVAL && advice == MADV_FREE && vb_change_may_have_traces() &&
	    vb_maps_are_plain(range))
		result = next_madvise(addr, length, MADV_DONTNEED);
	vb_change_did_advise();
	return result;
}

VB_EXPORT int mlockall(int flags)
{
	int err;

	/* A sanitizer's own mlockall does nothing, for the sake of its shadow memory. */
	if (!(flags & MCL_CURRENT) || !vb_memfd_has_mapped() || VB_NEXT(mlockall)(0) == 0)
		return VB_NEXT(mlockall)(flags);
	err = vb_lock_all(flags);
	if (err)
		errno = -err;
	return err ? -1 : 0;
}

struct resizing {
	struct vb_range range;
	uint64_t next, last; /* where the mappings seen so far end, and where the last one starts */
	char *target;
	bool failed;
};

/* What the program made as one mapping consists of anonymous memory and of moved pages. */
static bool check_piece(const struct vb_vma *vma, void *context)
{
	struct resizing *resizing = context;

	if (vma->range.start > resizing->next || !vb_vma_is_or_was_anonymous(vma))
		return false;
	resizing->last = resizing->next;
	resizing->next = vma->range.end;
	return true;
}

static bool move_piece(const struct vb_vma *vma, void *context)
{
	struct resizing *resizing = context;
	struct vb_range piece = vb_range_common(vma->range, resizing->range);
	size_t length = vb_range_length(piece);

	resizing->failed =
		VB_NEXT(mremap)(
			vb_pointer(piece.start), length, length, MREMAP_MAYMOVE | MREMAP_FIXED,
			resizing->target + (piece.start - resizing->range.start)) == MAP_FAILED;
	return !resizing->failed;
}

/* The kernel will not resize what has become several mappings, but each can be moved. */
static void *resize_in_pieces(struct vb_range range, size_t new_length, int flags, void *target)
{
	struct resizing resizing = { .range = range, .next = range.start };
	size_t old_length = vb_range_length(range);
	int fixed = flags & MREMAP_FIXED ? MAP_FIXED : flags ? 0 : MAP_FIXED_NOREPLACE;

	vb_maps_walk(range, VB_WALK_ALL, check_piece, &resizing);
	errno = EFAULT;
	if (resizing.next < range.end || resizing.last == range.start || (flags & MREMAP_DONTUNMAP))
		return MAP_FAILED;
	if (!flags) {
		if (mmap(vb_pointer(range.end), new_length - old_length, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | fixed, -1, 0) != MAP_FAILED)
			return vb_pointer(range.start);
		errno = ENOMEM;
		return MAP_FAILED;
	}
	resizing.target = mmap(target, new_length, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | fixed, -1, 0);
	if (resizing.target == MAP_FAILED)
		return MAP_FAILED;
	resizing.range = pages_at(vb_pointer(range.start), VB_MIN(old_length, new_length));
	vb_maps_walk(resizing.range, VB_WALK_ALL, move_piece, &resizing);
	if (!resizing.failed && resizing.range.end < range.end)
		VB_NEXT(munmap)(vb_pointer(resizing.range.end), range.end - resizing.range.end);
	return resizing.failed ? MAP_FAILED : resizing.target;
}

static void *remap(void *addr, size_t old_length, size_t new_length, int flags, void *target)
{
	struct vb_range range = pages_at(addr, old_length), gone = range;
	uint32_t serial = vb_change_serial();
	bool watched = vb_change_will_remap(range);
	void *moved = VB_NEXT(mremap)(addr, old_length, new_length, flags, target);

	if (moved == MAP_FAILED && errno == EFAULT && vb_change_may_have_traces())
		moved = resize_in_pieces(range, new_length, flags, target);
	if (moved == addr)
		gone.start = pages_at(addr, new_length).end;
	if (watched)
		vb_change_did_remap(moved == MAP_FAILED ? pages_at(addr, 0) : gone, serial);
	if (moved != MAP_FAILED)
		vb_change_found_gone(
			(struct vb_range){ moved == addr ? range.end : (uintptr_t)moved,
					   pages_at(moved, new_length).end },
			serial);
	return moved;
}

VB_EXPORT void *mremap(void *addr, size_t old_length, size_t new_length, int flags, ...)
{
	void *target = NULL, *moved;
	bool watched;

	if (flags & ~MREMAP_MAYMOVE) {
		va_list args;

		va_start(args, flags);
		target = va_arg(args, void *);
		va_end(args);
	}
	watched = (flags & MREMAP_FIXED) && vb_change_will_unmap(pages_at(target, new_length));
	moved = remap(addr, old_length, new_length, flags, target);
	if (watched)
		vb_change_did_unmap(pages_at(target, new_length), moved != MAP_FAILED);
	return moved;
}

/* It runs no handlers. */
VB_EXPORT pid_t _Fork(void)
{
	pid_t child;

	if (!vb_change_may_have_traces())
		return VB_NEXT(_Fork)();
	vb_fork_prepare();
	child = VB_NEXT(_Fork)();
	(child ? vb_fork_end_in_parent : vb_fork_end_in_child)();
	return child;
}

VB_EXPORT int prctl(int option, ...)
{
	unsigned long rest[4];
	va_list args;
	int result;

	va_start(args, option);
	for (size_t i = 0; i < VB_LEN(rest); i++)
		rest[i] = va_arg(args, unsigned long);
	va_end(args);
	result = VB_NEXT(prctl)(option, rest[0], rest[1], rest[2], rest[3]);
	if (option == PR_SET_PTRACER && result == 0)
		vb_stop_note_ptracer((int)rest[0] == -1 ? PR_SET_PTRACER_ANY : rest[0]);
	return result;
}
