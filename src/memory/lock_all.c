#include "memory/lock_all.h"

#include "memory/maps.h"
#include "memory/proc.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* How util/memfd.h maps a file. */
static bool is_sparse(const struct vb_vma *vma)
{
	const uint32_t marks = VB_ADVICE_NORESERVE | VB_ADVICE_DONTDUMP;

	return vma->shared && (vma->advice & marks) == marks && !vb_vma_is_or_was_anonymous(vma);
}

static bool is_ours(const struct vb_vma *vma)
{
	return is_sparse(vma) && vb_text_after(vma->name, "/memfd:verbena-");
}

static bool add_size(const struct vb_vma *vma, void *bytes)
{
	if (!is_ours(vma))
		*(uint64_t *)bytes += vb_range_length(vma->range);
	return true;
}

static bool fits_limit(void)
{
	struct rlimit limit;
	uint64_t bytes = 0;

	return vb_maps_walk(VB_EVERYWHERE, VB_WALK_WITH_ADVICE, add_size, &bytes) == 0 &&
	       getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && bytes <= limit.rlim_cur;
}

/* As mlockall does, it passes over what cannot be filled in. */
static bool lock_mapping(const struct vb_vma *vma, void *flags)
{
	bool on_fault = (*(int *)flags & MCL_ONFAULT) || is_sparse(vma);

	if (is_ours(vma))
		vb_sys(munlock, vma->range.start, vb_range_length(vma->range));
	else
		vb_sys(mlock2, vma->range.start, vb_range_length(vma->range),
		       on_fault ? MLOCK_ONFAULT : 0);
	return true;
}

int vb_lock_all(int flags)
{
	long err = vb_sys(mlockall, flags | MCL_ONFAULT);

	if (err == -ENOMEM && fits_limit())
		err = vb_sys(munlockall);
	if (!err && (flags & MCL_FUTURE))
		err = vb_sys(mlockall, flags & ~MCL_CURRENT);
	if (!err && vb_maps_walk(VB_EVERYWHERE, VB_WALK_WITH_ADVICE, lock_mapping, &flags) < 0)
		err = vb_sys(mlockall, flags);
	return (int)err;
}
