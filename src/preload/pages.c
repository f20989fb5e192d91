/* Hooks on the calls that would behave differently on pages that zero copy has moved. */
#include "device/process.h"
#include "memory/extents.h"
#include "memory/maps.h"
#include "preload/next.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool discards(int advice)
{
	return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
	       advice == 24 /* MADV_DONTNEED_LOCKED */;
}

/* Advice that belongs to the mapping, and that a program would notice losing. */
static bool must_last(int advice)
{
	return advice == MADV_DONTFORK || advice == MADV_WIPEONFORK;
}

/* Whether a range is memory that we have left as a private mapping of a file. */
static bool was_demoted(void *addr, size_t length)
{
	struct vb_survey survey;

	return vb_extents_left_traces() &&
	       vb_maps_survey((uintptr_t)addr, (uintptr_t)addr + length, &survey) == 0 &&
	       survey.plain;
}

/* A raw call, since an allocator may get here from within dlsym. */
VB_EXPORT int madvise(void *addr, size_t length, int advice)
{
	int saved_errno = errno, err;

	if (discards(advice) || must_last(advice))
		vb_process_release_pages((uintptr_t)addr, length);
	if (must_last(advice))
		vb_extents_avoid((uintptr_t)addr, length);
	errno = saved_errno;
	if (syscall(SYS_madvise, addr, length, advice) == 0)
		return 0;
	err = errno;
	/* MADV_FREE takes only anonymous memory, and MADV_DONTNEED is one of its allowed outcomes.
	 */
	if (err == EINVAL && advice == MADV_FREE && was_demoted(addr, length))
		return (int)syscall(SYS_madvise, addr, length, MADV_DONTNEED);
	errno = err;
	return -1;
}

/* The kernel will not resize what has become several mappings. */
static void *move_by_copying(void *addr, size_t old_length, size_t new_length)
{
	void *moved =
		mmap(NULL, new_length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (moved != MAP_FAILED) {
		memcpy(moved, addr, VB_MIN(old_length, new_length));
		munmap(addr, old_length);
	}
	return moved;
}

VB_EXPORT void *mremap(void *addr, size_t old_length, size_t new_length, int flags, ...)
{
	int saved_errno = errno, err;
	void *target = NULL, *moved;

	if (flags & ~MREMAP_MAYMOVE) {
		va_list args;

		va_start(args, flags);
		target = va_arg(args, void *);
		va_end(args);
	}
	vb_process_release_pages((uintptr_t)addr, old_length);
	errno = saved_errno;
	moved = VB_NEXT(mremap)(addr, old_length, new_length, flags, target);
	if (moved != MAP_FAILED)
		return moved;
	err = errno;
	if (err == EFAULT && flags == MREMAP_MAYMOVE && was_demoted(addr, old_length))
		return move_by_copying(addr, old_length, new_length);
	errno = err;
	return MAP_FAILED;
}
