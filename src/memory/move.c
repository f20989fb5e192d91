#include "memory/move.h"

#include "memory/leave.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Every moved byte makes the next fork slower. Ceph's receive buffers alone are 512 MiB. */
#define MOST_MOVED_BYTES (UINT64_C(256) << 20)
#define MOST_POOL_BYTES (UINT64_C(768) << 20)
/* Several small moves share a stop. */
#define MOVES_PER_STOP 32
/* Reading an untouched page of a file allocates it. Benchmarks do send what they never wrote. */
#define MOST_UNTOUCHED_BYTES (UINT64_C(16) << 20)

/* Not on the caller's stack, which may be among the pages. */
static struct move_job {
	struct vb_stop stop;
	size_t count;
	struct {
		struct vb_move *move;
		struct vb_extent *extent;
		int err;
	} parts[MOVES_PER_STOP];
} job;

static bool is_under_valgrind(void)
{
	const char *preload = getenv("LD_PRELOAD");

	return preload && strstr(preload, "/vgpreload_");
}

enum vb_map_status vb_move_obstacle(uint64_t bytes, bool in_pool)
{
	struct rlimit limit;

	vb_for_each_extent(extent) {
		if (extent->state != VB_EXTENT_SHARED && extent->in_pool == in_pool)
			bytes += vb_range_length(extent->pages.range);
	}
	if (bytes > (in_pool ? MOST_POOL_BYTES : MOST_MOVED_BYTES))
		return VB_MAP_TOO_LARGE;
	if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur != RLIM_INFINITY)
		return VB_MAP_FILE_LIMIT;
	return is_under_valgrind() ? VB_MAP_VALGRIND : VB_MAP_COLD;
}

static void do_nothing(struct vb_stop *stop VB_UNUSED)
{
}

bool vb_move_can_stop_threads(void)
{
	static enum vb_map_status status = VB_MAP_COLD;

	job.stop = (struct vb_stop){ .during = do_nothing,
				     .patience = VB_SHORT_PATIENCE,
				     .despite_pins = true };
	if (status == VB_MAP_COLD)
		status = is_under_valgrind() ? VB_MAP_VALGRIND : vb_stop_run(&job.stop);
	return status != VB_MAP_THREADS;
}

static void prepare(struct vb_stop *stop VB_UNUSED)
{
	for (size_t i = 0; i < job.count; i++)
		vb_pages_prepare(&job.parts[i].extent->pages);
}

/* A thread that is only held may still write to a lock in the heap, so shared pages stay then. */
static void drop_shared_pages(struct vb_extent *extent)
{
	uint64_t page = (uint64_t)getpagesize();
	struct vb_pages *pages = &extent->pages;

	vb_extents.moved_bytes -= vb_range_length(pages->range);
	if (extent->company & VB_COMPANY_IN_FIRST_PAGE)
		pages->range.start += page;
	if (extent->company & VB_COMPANY_IN_LAST_PAGE)
		pages->range.end -= page;
	vb_extents.moved_bytes += vb_range_length(pages->range);
	extent->company &= VB_COMPANY_ANYWHERE;
	vb_pages_free(pages);
}

static int move_part(struct vb_extent *extent)
{
	uint64_t untouched = vb_range_length(extent->pages.range);
	int err = untouched ? vb_pages_move_in(&extent->pages, extent->in_pool) : -EPERM;

	if (err != -ENODATA)
		return err;
	vb_for_each_extent(other)
		untouched += other->untouched ? vb_range_length(other->pages.range) : 0;
	extent->untouched = untouched <= MOST_UNTOUCHED_BYTES;
	return extent->untouched ? vb_pages_move_in(&extent->pages, true) : err;
}

static void move_parts(struct vb_stop *stop)
{
	for (size_t i = 0; i < job.count && !vb_load(&vb_extents.changing); i++) {
		if (!stop->traced)
			drop_shared_pages(job.parts[i].extent);
		job.parts[i].err = move_part(job.parts[i].extent);
	}
}

static enum vb_map_status add_part(struct vb_move *move)
{
	struct vb_pages pages = { .range = move->range, .advice = move->advice };
	enum vb_map_status status = vb_move_obstacle(vb_range_length(move->range), move->in_pool);
	struct vb_extent *extent;

	if (status != VB_MAP_COLD)
		return status;
	/* Another region has asked for the same pages. What remains gets hot again. */
	vb_for_each_extent(other) {
		if (other->state != VB_EXTENT_LEAVING && vb_extent_meets(other, &move->range))
			return VB_MAP_BUSY;
	}
	vb_hull_add(&vb_extents.moved, move->range);
	if (vb_pages_place(&pages) < 0)
		return VB_MAP_REFUSED;
	if (!(extent = vb_extent_new(VB_EXTENT_MOVED, &pages)))
		return VB_MAP_TOO_MANY;
	extent->company = move->company;
	extent->in_pool = move->in_pool;
	job.parts[job.count].move = move;
	job.parts[job.count].extent = extent;
	job.parts[job.count++].err = -EAGAIN;
	return VB_MAP_COLD;
}

static enum vb_map_status status_of(int err)
{
	if (err == -EAGAIN)
		return VB_MAP_BUSY;
	if (err == -EPERM)
		return VB_MAP_THREADS;
	return err == -ENODATA ? VB_MAP_UNTOUCHED : VB_MAP_REFUSED;
}

/* Returns what became of the stop. */
static enum vb_map_status run_job(void)
{
	enum vb_map_status status = vb_extents_stop(&job.stop);

	for (size_t i = 0; i < job.count; i++) {
		struct vb_extent *extent = job.parts[i].extent;
		int err = job.parts[i].err;

		if (err) {
			job.parts[i].move->status =
				status == VB_MAP_MAPPED ? status_of(err) : status;
			vb_extent_free(extent);
			continue;
		}
		vb_store(&vb_extents.has_moved, true);
		vb_extents_count(VB_COUNTER_SHM_MOVES, 1);
		vb_extents_count(VB_COUNTER_SHM_MOVED_BYTES, vb_range_length(extent->pages.range));
		job.parts[i].move->status = vb_extent_publish(extent, vb_pages_fd(&extent->pages));
	}
	return status;
}

void vb_move_all(struct vb_move *moves, size_t count, uint32_t generation, unsigned threads_held)
{
	enum vb_map_status status =
		generation == vb_load(&vb_extents.generation) ? VB_MAP_MAPPED : VB_MAP_BUSY;

	job.stop = (struct vb_stop){ .before = prepare,
				     .during = move_parts,
				     .patience = VB_SHORT_PATIENCE,
				     .threads_held = threads_held };
	for (struct vb_move *move = moves; move < moves + count;) {
		uint64_t bytes = 0;

		for (job.count = 0; move < moves + count && job.count < MOVES_PER_STOP; move++) {
			if (move->status != VB_MAP_COLD)
				continue;
			if (job.count && bytes + vb_range_length(move->range) > VB_MOVE_BYTES)
				break;
			bytes += vb_range_length(move->range);
			move->status = status == VB_MAP_MAPPED ? add_part(move) : status;
		}
		if (job.count)
			status = run_job();
	}
}
