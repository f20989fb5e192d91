#include "memory/leave.h"

#include "memory/pins.h"
#include "memory/proc.h"

/* Not on the caller's stack, which may be among the pages. */
static struct leave_job {
	struct vb_stop stop;
	struct vb_pages pages;
	bool advised, demoting, failed;
	uint32_t next;
	bool left[VB_EXTENTS];
} job;

bool vb_leave_is_pending(void)
{
	vb_for_each_extent(extent) {
		if (extent->state == VB_EXTENT_LEAVING)
			return true;
	}
	return false;
}

static bool leave_mapping(const struct vb_vma *vma, void *context VB_UNUSED)
{
	/* These two are set on every mapping of ours, so only the record knows. */
	const uint32_t ours = VB_ADVICE_DONTFORK | VB_ADVICE_NORESERVE | VB_ADVICE_MERGEABLE;
	struct vb_pages pages = job.pages;

	if (job.advised)
		pages.advice = (vma->advice & ~ours) | (pages.advice & ours);
	job.failed |= (job.demoting ? vb_pages_demote : vb_pages_restore)(&pages, vma) < 0;
	return true;
}

static bool leave_extent(const struct vb_extent *extent, bool demoting)
{
	job.pages = extent->pages;
	job.advised = extent->advised;
	job.demoting = demoting;
	job.failed = false;
	return vb_pages_walk(&job.pages, job.advised ? VB_WALK_WITH_ADVICE : VB_WALK_SHARED,
			     leave_mapping, NULL) == 0 &&
	       !job.failed;
}

static void leave_some(struct vb_stop *stop)
{
	for (bool first = true; job.next < vb_extents.used; job.next++) {
		const struct vb_extent *extent = &vb_extents.all[job.next];

		if (extent->state != VB_EXTENT_LEAVING)
			continue;
		if (!first && !vb_stop_has_time(stop))
			return;
		first = false;
		/* A thread that is only held may still write to a lock in the heap. */
		job.left[job.next] = leave_extent(extent, !stop->traced && extent->company);
	}
}

enum vb_map_status vb_leave_all(vb_time patience, unsigned threads_held)
{
	enum vb_map_status status = VB_MAP_MAPPED;

	if (!vb_leave_is_pending())
		return status;
	job.stop = (struct vb_stop){ .during = leave_some,
				     .patience = patience,
				     .threads_held = threads_held };
	for (job.next = 0; status == VB_MAP_MAPPED && job.next < vb_extents.used;)
		status = vb_extents_stop(&job.stop);
	vb_for_each_extent(extent) {
		if (job.left[extent - vb_extents.all])
			vb_extent_free(extent);
		job.left[extent - vb_extents.all] = false;
	}
	if (!vb_leave_is_pending())
		return VB_MAP_MAPPED;
	if (status != VB_MAP_MAPPED)
		return status;
	vb_pages_drop_spare_mappings();
	return VB_MAP_REFUSED;
}

void vb_leave_by_demotion(struct vb_extent *extent)
{
	if (vb_pins_among_mappings() || vb_pins_among_descriptors(0))
		return;
	vb_extents_pause_peers();
	if (leave_extent(extent, true))
		vb_extent_free(extent);
	vb_extents_resume_peers();
}
