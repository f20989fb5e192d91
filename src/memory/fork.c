#include "memory/fork.h"

#include "memory/fork_copy.h"
#include "memory/leave.h"
#include "memory/move.h"
#include "util/log.h"

#include <errno.h>
#include <unistd.h>

/*
 * Held throughout a fork. The extents' lock is not: an allocator's own handler waits for a thread
 * that may be in one of our hooks.
 */
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;

/* So much moves back in before the fork returns. The rest does when it is hot again. */
#define MOST_RETURNING_BYTES (UINT64_C(64) << 20)

static struct {
	uint32_t generation;
	size_t count;
	struct vb_move moves[VB_EXTENTS];
} returning;

static bool choose_moved(struct vb_extent *extent, void *context VB_UNUSED)
{
	/* What the child is not to have can stay as it is. */
	bool chosen = extent->state == VB_EXTENT_MOVED &&
		      (extent->advised || !(extent->pages.advice & VB_ADVICE_DONTFORK));
	size_t index = (size_t)(extent - vb_extents.all);

	if (chosen && !extent->advised) {
		returning.count = index + 1;
		returning.moves[index] = (struct vb_move){
			.range = extent->pages.range,
			.advice =
				vb_pages_current_advice(extent->pages.range, extent->pages.advice),
			.company = extent->company,
			.in_pool = extent->in_pool,
			.status = VB_MAP_COLD,
		};
	}
	return chosen;
}

static bool give_child_a_copy(void)
{
	enum vb_map_status status;

	vb_extents_withdraw(choose_moved, NULL);
	vb_pages_drop_spare_mappings();
	status = vb_leave_all(VB_LONG_PATIENCE, 0);
	vb_for_each_extent(extent) {
		if (extent->state == VB_EXTENT_LEAVING && status != VB_MAP_BUSY &&
		    status != VB_MAP_PINNED && vb_fork_copy_is_too_late_for(extent))
			vb_leave_by_demotion(extent);
	}
	return vb_fork_copy_make();
}

void vb_fork_prepare(void)
{
	int saved_errno = errno;
	bool whole;

	pthread_mutex_lock(&fork_lock);
	if (!vb_extents_lock())
		return;
	vb_extents.forking = getpid();
	returning.generation = atomic_fetch_add(&vb_extents.generation, 1) + 1;
	whole = !vb_extents.moved_bytes || give_child_a_copy();
	vb_extents_unlock();
	if (!whole)
		vb_warn("a child process will lack some registered memory, which could not be "
			"copied; '--zero-copy off' avoids this");
	errno = saved_errno;
}

/* Each move has the index of the extent that it was, and some of those never left. */
static void bring_back(void)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < returning.count; i++) {
		struct vb_move *move = &returning.moves[i];
		struct vb_extent *extent = &vb_extents.all[i];

		if (move->status != VB_MAP_COLD || !vb_extents_wanted(move->range) ||
		    (extent->state != VB_EXTENT_LEAVING &&
		     (bytes += vb_range_length(move->range)) > MOST_RETURNING_BYTES)) {
			move->status = VB_MAP_NO_NEED;
		} else if (extent->state == VB_EXTENT_LEAVING) {
			move->status = VB_MAP_NO_NEED;
			if (extent->broken || extent->cut_off)
				continue;
			extent->state = VB_EXTENT_MOVED;
			vb_extent_publish(extent, vb_pages_fd(&extent->pages));
		}
	}
	vb_move_all(returning.moves, returning.count, returning.generation, 0);
}

static void end_fork(void)
{
	for (; returning.count; returning.count--)
		returning.moves[returning.count - 1].status = VB_MAP_NO_NEED;
}

void vb_fork_end_in_parent(void)
{
	int saved_errno = errno;

	if (vb_extents_lock()) {
		vb_fork_copy_end_in_parent();
		bring_back();
		end_fork();
		vb_extents.forking = 0;
		if (vb_leave_is_pending())
			vb_extents_wake_worker();
		vb_extents_unlock();
	}
	pthread_mutex_unlock(&fork_lock);
	errno = saved_errno;
}

void vb_fork_end_in_child(void)
{
	fork_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	vb_fork_copy_end_in_child();
	end_fork();
	vb_extents_reset();
}
