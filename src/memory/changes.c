#include "memory/changes.h"

#include "core/holes.h"
#include "memory/leave.h"
#include "memory/proc.h"
#include "memory/quiesce.h"

#include <sys/mman.h>

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

static int holders_errno;

static bool enter(const struct vb_hull *hull, struct vb_range range)
{
	int saved_errno;

	if (vb_likely(!vb_hull_meets(hull, range)))
		return false;
	saved_errno = errno;
	if (!vb_extents_lock())
		return false;
	holders_errno = saved_errno;
	return true;
}

/* For the second half of a change, whose range the hull may have forgotten. */
static void enter_again(void)
{
	int saved_errno = errno;

	vb_extents_lock();
	holders_errno = saved_errno;
}

static void leave(void)
{
	int saved_errno = holders_errno;

	vb_extents_unlock();
	errno = saved_errno;
}

/* The hook on free gets here before a sanitizer has started. */
__attribute__((no_sanitize("address", "thread"))) uint32_t vb_change_serial(void)
{
	return vb_load_acquire(&vb_extents.serial);
}

static bool is_in_use(struct vb_range range)
{
	vb_for_each_extent(extent) {
		if (vb_extent_meets(extent, &range))
			return true;
	}
	vb_list_for_each(node, &vb_extents.exporters) {
		if (vb_exporter_next_key(vb_exporter_of(node), range, &(uint32_t){ 0 }))
			return true;
	}
	return false;
}

static void make_holes(struct vb_exporter *exporter, struct vb_range range, uint32_t serial)
{
	struct vb_queue_mem_ref *mem_ref = vb_exporter_ref(exporter);
	struct vb_key *entry;
	bool any = false;

	for (uint32_t slot = 0; (entry = vb_exporter_next_key(exporter, range, &slot));) {
		struct vb_range part = vb_range_common(range, vb_key_range(entry));

		if ((int32_t)(vb_load(&entry->serial) - serial) > 0 ||
		    vb_holes_cover(mem_ref->queue_mem, entry, part.start, part.end))
			continue;
		vb_holes_add(mem_ref->queue_mem, entry, range.start, range.end);
		if (vb_map_status_can_change(vb_load(&entry->map_status)))
			vb_store(&entry->map_status, VB_MAP_UNMAPPED);
		any = true;
	}
	if (!any)
		return;
	atomic_fetch_add(&vb_extents.generation, 1);
	vb_quiesce(mem_ref, false);
	vb_quiesce_self(mem_ref);
}

static bool is_within(struct vb_range inner, struct vb_range outer)
{
	return inner.start >= outer.start && inner.end <= outer.end;
}

static bool break_extent(struct vb_extent *extent, void *range)
{
	if (!vb_extent_meets(extent, range))
		return false;
	extent->doomed =
		!extent->broken && is_within(extent->pages.range, *(struct vb_range *)range);
	extent->broken = extent->unmapped_lately = true;
	return true;
}

/* Returns whether moved pages are affected. */
static bool forget(struct vb_range range, uint32_t serial)
{
	bool any = false;

	vb_list_for_each(node, &vb_extents.exporters)
		make_holes(vb_exporter_of(node), range, serial);
	vb_extents_withdraw(break_extent, &range);
	vb_for_each_extent(extent)
		any |= vb_extent_meets(extent, &range);
	return any;
}

bool vb_change_will_unmap(struct vb_range range)
{
	bool any;

	if (!enter(&vb_extents.watched, range))
		return false;
	any = forget(range, vb_change_serial());
	/* The worker would only stop the threads to move pages that are about to go. */
	if (any)
		atomic_fetch_add(&vb_extents.changing, 1);
	leave();
	return any;
}

/* Pages that nothing maps any more need no stop to leave. */
static void settle(struct vb_range range, bool are_gone)
{
	vb_for_each_extent(extent) {
		if (!extent->doomed || !is_within(extent->pages.range, range))
			continue;
		extent->doomed = false;
		if (are_gone && extent->state == VB_EXTENT_LEAVING)
			vb_extent_free(extent);
	}
	if (vb_leave_is_pending())
		vb_extents_wake_worker();
}

void vb_change_did_unmap(struct vb_range range, bool succeeded)
{
	enter_again();
	atomic_fetch_sub(&vb_extents.changing, 1);
	settle(range, succeeded);
	leave();
}

void vb_change_found_gone(struct vb_range range, uint32_t serial)
{
	if (!enter(&vb_extents.watched, range))
		return;
	/* They may have been moved elsewhere. */
	if (forget(range, serial))
		settle(range, false);
	leave();
}

struct unseen_search {
	struct vb_range range;
	uint32_t serial;
};

static bool is_open_in(struct vb_extent *extent, void *range)
{
	return extent->state != VB_EXTENT_LEAVING && vb_extent_meets(extent, range);
}

static bool is_home_of(const struct vb_vma *vma, const struct vb_pages *pages)
{
	return vma->shared && vma->inode == pages->inode && vma->device == pages->device &&
	       vma->range.start - vma->offset == pages->range.start - pages->offset;
}

static bool forget_if_foreign(const struct vb_vma *vma, void *context)
{
	const struct unseen_search *search = context;
	struct vb_range part = vb_range_common(vma->range, search->range);

	vb_for_each_extent(extent) {
		struct vb_range gone = vb_range_common(vma->range, extent->pages.range);

		if (is_open_in(extent, &part) && !is_home_of(vma, &extent->pages) &&
		    forget(gone, search->serial))
			settle(gone, false);
	}
	return true;
}

void vb_change_find_unseen(struct vb_range range, uint32_t serial)
{
	bool any = false;

	vb_for_each_extent(extent)
		any |= is_open_in(extent, &range);
	if (any && vb_maps_walk(range, VB_WALK_ALL, forget_if_foreign,
				&(struct unseen_search){ range, serial }) < 0)
		vb_extents_withdraw(is_open_in, &range);
}

/* If they cannot leave, the worker tries again. */
static void leave_range(struct vb_range range)
{
	vb_extents_withdraw(vb_extent_meets, &range);
	if (!vb_extents.forking && vb_leave_all(VB_LONG_PATIENCE, 0) != VB_MAP_MAPPED)
		vb_extents_wake_worker();
}

bool vb_change_will_remap(struct vb_range range)
{
	bool in_use;

	if (!enter(&vb_extents.watched, range))
		return false;
	in_use = is_in_use(range);
	if (in_use) {
		leave_range(range);
		vb_for_each_extent(extent) {
			if (vb_extent_meets(extent, &range))
				extent->broken = extent->unmapped_lately = true;
		}
		atomic_fetch_add(&vb_extents.changing, 1);
		vb_extents_pause_peers();
	}
	leave();
	return in_use;
}

void vb_change_did_remap(struct vb_range gone, uint32_t serial)
{
	enter_again();
	if (vb_range_length(gone))
		forget(gone, serial);
	vb_extents_resume_peers();
	atomic_fetch_sub(&vb_extents.changing, 1);
	settle(gone, false);
	leave();
}

struct discarding {
	struct vb_range range;
	int advice;
	bool any;
};

/* A hole in the file reads as zero, for the program and its peers. Locked pages refuse it. */
static void discard_part(struct discarding *discarding, struct vb_range moved)
{
	struct vb_range part = vb_range_common(moved, discarding->range);
	uint32_t lock = 0;

	if (!vb_range_length(part))
		return;
	if (discarding->advice == MADV_DONTNEED_LOCKED && (lock = vb_pages_current_advice(part, 0)))
		vb_sys(munlock, part.start, vb_range_length(part));
	vb_sys(madvise, part.start, vb_range_length(part), MADV_REMOVE);
	if (lock)
		vb_sys(mlock2, part.start, vb_range_length(part), MLOCK_ONFAULT);
	discarding->any = true;
}

static bool discard_mapping(const struct vb_vma *vma, void *context)
{
	if (vb_vma_is_or_was_anonymous(vma))
		discard_part(context, vma->range);
	return true;
}

static bool discard(struct vb_range range, int advice)
{
	struct discarding discarding = { range, advice, false };
	bool near = false;

	vb_for_each_extent(extent)
		near |= extent->state != VB_EXTENT_SHARED &&
			(extent->broken || vb_extent_meets(extent, &range));
	if (!near || vb_maps_walk(range, VB_WALK_SHARED, discard_mapping, &discarding) == 0)
		return discarding.any;
	vb_for_each_extent(extent) {
		if (extent->state != VB_EXTENT_SHARED && !extent->broken)
			discard_part(&discarding, extent->pages.range);
	}
	return discarding.any;
}

static bool is_moved_in(struct vb_extent *extent, void *range)
{
	return extent->state != VB_EXTENT_SHARED && vb_extent_meets(extent, range);
}

/* The pages leave for it. Where they cannot, as much as possible is kept for later. */
static void take_lasting_advice(struct vb_range range, int advice)
{
	bool any = false;

	if (!is_in_use(range))
		return;
	atomic_fetch_add(&vb_extents.generation, 1);
	vb_for_each_extent(extent)
		any |= is_moved_in(extent, &range);
	if (any)
		leave_range(range);
	vb_for_each_extent(extent) {
		if (!is_moved_in(extent, &range))
			continue;
		extent->advised = true;
		if (advice == MADV_DOFORK)
			extent->pages.advice &= ~(uint32_t)VB_ADVICE_DONTFORK;
		else if (advice == MADV_DONTFORK && is_within(extent->pages.range, range))
			extent->pages.advice |= VB_ADVICE_DONTFORK;
	}
}

static bool is_only_a_hint(int advice)
{
	return advice == MADV_WILLNEED || advice == MADV_COLD || advice == MADV_PAGEOUT ||
	       advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE;
}

int vb_change_will_advise(struct vb_range range, int advice)
{
	atomic_fetch_add(&vb_extents.changing, 1);
	if (advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_DONTNEED_LOCKED) {
		if (!enter(&vb_extents.moved, range))
			return advice;
		/* MADV_FREE takes only anonymous memory, and this is one of its outcomes. */
		if (discard(range, advice) && advice == MADV_FREE)
			advice = MADV_DONTNEED;
		leave();
	} else if (!is_only_a_hint(advice) && enter(&vb_extents.watched, range)) {
		take_lasting_advice(range, advice);
		leave();
	}
	return advice;
}

void vb_change_did_advise(void)
{
	atomic_fetch_sub(&vb_extents.changing, 1);
}

bool vb_change_may_have_traces(void)
{
	return vb_load(&vb_extents.has_moved);
}
