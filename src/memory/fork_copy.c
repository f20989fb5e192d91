#include "memory/fork_copy.h"

#include "memory/leave.h"
#include "memory/proc.h"

#include <sys/mman.h>

/* Around the stack pointer and the thread's control block. */
#define NEAR_BYTES (UINT64_C(64) << 10)
#define MOST_PIECES (4 * VB_EXTENTS)
#define READ_WRITE (PROT_READ | PROT_WRITE)

struct fork_piece {
	struct vb_vma vma;
	struct vb_extent *extent;
	char *copy;
	char *alias; /* of the file's pages, while the parent uses private ones */
	uint32_t advice;
	bool early; /* the child may touch it before our handler runs */
};

static struct {
	struct vb_stop stop;
	uint64_t stack, control_block;
	size_t count;
	bool failed;
	struct fork_piece pieces[MOST_PIECES];
} job;

static struct vb_range around(uint64_t addr)
{
	return (struct vb_range){ addr - NEAR_BYTES, addr + NEAR_BYTES };
}

bool vb_fork_copy_is_too_late_for(const struct vb_extent *extent)
{
	return extent->company ||
	       vb_ranges_meet(extent->pages.range, around((uintptr_t)__builtin_frame_address(0))) ||
	       vb_ranges_meet(extent->pages.range, around((uintptr_t)__builtin_thread_pointer()));
}

static bool is_needed_early(const struct vb_extent *extent, struct vb_range page)
{
	return (extent->company & VB_COMPANY_ANYWHERE) ||
	       ((extent->company & VB_COMPANY_IN_FIRST_PAGE) &&
		page.start == extent->pages.range.start) ||
	       ((extent->company & VB_COMPANY_IN_LAST_PAGE) &&
		page.end == extent->pages.range.end) ||
	       vb_ranges_meet(page, around(job.stack)) ||
	       vb_ranges_meet(page, around(job.control_block));
}

static bool add_pieces(const struct vb_vma *vma, void *extent)
{
	uint64_t page = (uint64_t)getpagesize();
	struct fork_piece *piece = NULL;

	for (uint64_t at = vma->range.start; at < vma->range.end; at += page) {
		bool early = is_needed_early(extent, (struct vb_range){ at, at + page });

		if (!piece || piece->early != early) {
			if ((job.failed |= job.count == MOST_PIECES))
				return false;
			piece = &job.pieces[job.count++];
			*piece = (struct fork_piece){ .vma = *vma,
						      .extent = extent,
						      .early = early };
			piece->vma.range.start = at;
			piece->vma.offset += at - vma->range.start;
			piece->advice = piece->extent->pages.advice;
		}
		piece->vma.range.end = at + page;
	}
	return true;
}

static void list_pieces(struct vb_extent *extent)
{
	const struct vb_vma whole = { .range = extent->pages.range,
				      .offset = extent->pages.offset,
				      .protection = READ_WRITE };

	if (vb_pages_walk(&extent->pages, VB_WALK_SHARED, add_pieces, extent) == 0)
		return;
	/* There is no descriptor left to read /proc with. */
	if (extent->broken)
		job.failed = true;
	else
		add_pieces(&whole, extent);
}

static uint64_t length_of(const struct fork_piece *piece)
{
	return vb_range_length(piece->vma.range);
}

static bool copy_piece(struct fork_piece *piece)
{
	long copy =
		vb_sys(mmap, 0, length_of(piece), READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy < 0)
		return false;
	piece->copy = vb_pointer((uint64_t)copy);
	piece->alias = vb_pages_alias(piece->vma.range);
	if (piece->alias)
		vb_pages_copy_out(&piece->extent->pages, &piece->vma, piece->alias, piece->copy);
	return piece->alias != NULL;
}

static void drop_alias(struct fork_piece *piece)
{
	if (piece->alias)
		vb_sys(munmap, piece->alias, length_of(piece));
	piece->alias = NULL;
}

/* Leaves pages of zeroes untouched. */
static void put_copy_in_place(const struct fork_piece *piece)
{
	volatile uint64_t *to = vb_pointer(piece->vma.range.start);
	const uint64_t *from = (const void *)piece->copy;

	for (size_t i = 0; i < length_of(piece) / sizeof(*from); i++) {
		if (from[i])
			to[i] = from[i];
	}
}

static void swap_out(struct vb_stop *stop VB_UNUSED)
{
	for (struct fork_piece *piece = job.pieces; piece < job.pieces + job.count; piece++) {
		if (!piece->early)
			continue;
		piece->advice = vb_pages_current_advice(piece->vma.range, piece->advice);
		if (!copy_piece(piece) ||
		    vb_pages_map_private(piece->vma.range, piece->advice, MAP_FIXED) < 0) {
			drop_alias(piece);
			job.failed = true;
			continue;
		}
		put_copy_in_place(piece);
		vb_pages_protect(piece->vma.range, piece->vma.protection, piece->advice);
	}
}

/* The kernel may have written to the file's pages meanwhile, so only the changed bytes go back. */
static void swap_in(struct vb_stop *stop VB_UNUSED)
{
	for (struct fork_piece *piece = job.pieces; piece < job.pieces + job.count; piece++) {
		const char *now = vb_pointer(piece->vma.range.start);
		uint64_t length = length_of(piece);

		if (!piece->alias || piece->extent->unmapped_lately)
			continue;
		vb_sys(mprotect, now, length, READ_WRITE);
		for (uint64_t i = 0; i < length; i++) {
			if (now[i] != piece->copy[i])
				((volatile char *)piece->alias)[i] = now[i];
		}
		if (vb_sys(mremap, piece->alias, length, length, MREMAP_MAYMOVE | MREMAP_FIXED,
			   now) > 0)
			piece->alias = NULL;
		vb_pages_protect(piece->vma.range, piece->vma.protection, piece->advice);
	}
}

static bool run_stop(void (*during)(struct vb_stop *))
{
	job.stop = (struct vb_stop){ .during = during,
				     .patience = VB_LONG_PATIENCE,
				     .despite_pins = true };
	return vb_extents_stop(&job.stop) == VB_MAP_MAPPED;
}

bool vb_fork_copy_make(void)
{
	bool any_early = false;

	job.stack = (uintptr_t)__builtin_frame_address(0);
	job.control_block = (uintptr_t)__builtin_thread_pointer();
	job.failed = false;
	vb_for_each_extent(extent) {
		extent->unmapped_lately = false;
		if (extent->state == VB_EXTENT_LEAVING &&
		    !(extent->pages.advice & VB_ADVICE_DONTFORK))
			list_pieces(extent);
	}
	for (size_t i = 0; i < job.count; i++)
		any_early |= job.pieces[i].early;
	if (any_early && !run_stop(swap_out))
		job.failed = true;
	for (struct fork_piece *piece = job.pieces; piece < job.pieces + job.count; piece++) {
		if (piece->copy)
			continue;
		/* MADV_DOFORK may have reached it. */
		vb_sys(madvise, piece->vma.range.start, length_of(piece), MADV_DONTFORK);
		job.failed |= !copy_piece(piece);
		drop_alias(piece);
	}
	return !job.failed;
}

static void drop_copies(void)
{
	for (struct fork_piece *piece = job.pieces; piece < job.pieces + job.count; piece++) {
		if (piece->copy)
			vb_sys(munmap, piece->copy, length_of(piece));
	}
	job.count = 0;
}

void vb_fork_copy_end_in_parent(void)
{
	bool any_swapped = false;

	for (size_t i = 0; i < job.count; i++)
		any_swapped |= job.pieces[i].alias != NULL;
	if (any_swapped)
		run_stop(swap_in);
	for (struct fork_piece *piece = job.pieces; piece < job.pieces + job.count; piece++) {
		piece->extent->broken |= piece->alias != NULL;
		drop_alias(piece);
	}
	drop_copies();
}

void vb_fork_copy_end_in_child(void)
{
	for (const struct fork_piece *piece = job.pieces; piece < job.pieces + job.count; piece++) {
		uint32_t advice = piece->advice & ~(uint32_t)VB_ADVICE_LOCKED;

		if (!piece->copy || piece->alias ||
		    vb_pages_map_private(piece->vma.range, advice, MAP_FIXED_NOREPLACE) < 0)
			continue;
		put_copy_in_place(piece);
		vb_pages_protect(piece->vma.range, piece->vma.protection, advice);
	}
	drop_copies();
}
