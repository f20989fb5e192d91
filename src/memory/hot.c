#include "memory/hot.h"

#include "core/access.h"
#include "memory/move.h"
#include "memory/proc.h"
#include "memory/shared_file.h"

#include <sys/mman.h>

/* The device's lock is held for a round. */
#define MOVES_PER_ROUND 64
#define BYTES_PER_ROUND (UINT64_C(32) << 20)

/* Traffic will not ask again for a region that is taken whole. */
#define TRIES_FOR_REGION 16

struct hot_round {
	struct vb_exporter *exporter;
	size_t count;
	uint64_t bytes;
	struct vb_move moves[MOVES_PER_ROUND];
	uint32_t keys[MOVES_PER_ROUND];

	/* What is being looked at. */
	struct vb_key *region;
	struct vb_range range;
	struct vb_range rest; /* of a region that is taken whole, or of a pool */
	bool in_pool;
	enum vb_map_status refusal; /* VB_MAP_NO_NEED while there is none */
	struct vb_key *hindered;    /* the last region to be refused for a lasting reason */
	enum vb_map_status hindrance;
};

static struct vb_range pages_of(const struct vb_key *region)
{
	uint64_t page = (uint64_t)getpagesize();

	return (struct vb_range){ vb_align_down(region->addr, page),
				  vb_align_up(region->addr + region->length, page) };
}

/* How many times its price a chunk must cost before it is looked at again. */
static int32_t penalty_for(enum vb_map_status status)
{
	if (status == VB_MAP_BUSY)
		return 1;
	return status == VB_MAP_UNTOUCHED || status == VB_MAP_PINNED ? 100 : 1000;
}

static void conclude(struct hot_round *round, uint32_t key, struct vb_range range,
		     enum vb_map_status status)
{
	struct vb_key *region = vb_queue_mem_key(vb_exporter_ref(round->exporter)->queue_mem, key);
	bool is_minor = status == VB_MAP_BUSY || status == VB_MAP_UNTOUCHED;

	if (status == VB_MAP_MAPPED)
		return;
	if (!round->refusal || round->refusal == VB_MAP_BUSY)
		round->refusal = status;
	if (!is_minor || vb_load(&region->map_status) != VB_MAP_MAPPED)
		vb_store(&region->map_status, (uint8_t)status);
	if (!is_minor) {
		round->hindered = region;
		round->hindrance = status;
	}
	for (uint64_t chunk = vb_align_down(range.start, VB_CHUNK_BYTES); chunk < range.end;
	     chunk += VB_CHUNK_BYTES) {
		struct vb_heat *heat = vb_heat_find(round->exporter->table, key, chunk);

		if (heat)
			vb_store(&heat->cost, -penalty_for(status) * VB_HEAT_PRICE);
	}
}

static enum vb_map_status plan_move(struct hot_round *round, const struct vb_vma *vma,
				    struct vb_range range)
{
	const struct vb_key *region = round->region;
	enum vb_map_status status =
		vb_move_obstacle(round->bytes + vb_range_length(range), round->in_pool);

	if (status != VB_MAP_COLD || round->count == MOVES_PER_ROUND)
		return status == VB_MAP_COLD ? VB_MAP_BUSY : status;
	round->keys[round->count] = vb_load(&region->key);
	round->moves[round->count++] = (struct vb_move){
		.range = range,
		.advice = VB_ADVICE_IMMOVABLE, /* until it is known */
		.company =
			(range.start < region->addr ? VB_COMPANY_IN_FIRST_PAGE : 0) |
			(range.end > region->addr + region->length ? VB_COMPANY_IN_LAST_PAGE : 0) |
			(vb_text_after(vma->name, "[heap]") ? VB_COMPANY_ANYWHERE : 0),
		.in_pool = round->in_pool,
		.status = VB_MAP_COLD,
	};
	round->bytes += vb_range_length(range);
	return VB_MAP_MAPPED;
}

/* Pages that are in already may be new to this device, or have been unable to leave. */
static enum vb_map_status publish_again(struct vb_extent *extent)
{
	if (extent->state == VB_EXTENT_LEAVING) {
		if (extent->broken || extent->cut_off)
			return VB_MAP_PINNED;
		extent->state = VB_EXTENT_MOVED;
	}
	return vb_extent_publish(extent, vb_pages_fd(&extent->pages));
}

static enum vb_map_status plan_mapping(struct hot_round *round, const struct vb_vma *vma,
				       struct vb_range part)
{
	if (vb_text_after(vma->name, "[stack"))
		return VB_MAP_STACK;
	if (vma->anonymous && vma->protection == (PROT_READ | PROT_WRITE))
		return plan_move(round, vma, part);
	if (!vma->shared)
		return VB_MAP_NOT_ANONYMOUS;
	if (!vb_vma_is_or_was_anonymous(vma))
		return vb_shared_file_export(vma,
					     vb_range_common(vma->range, pages_of(round->region)));
	vb_for_each_extent(extent) {
		if (vb_pages_are_in(&extent->pages, vma) &&
		    vma->range.start - extent->pages.range.start ==
			    vma->offset - extent->pages.offset)
			return publish_again(extent);
	}
	return VB_MAP_PINNED;
}

static bool is_hole(const struct hot_round *round, uint64_t addr)
{
	return vb_holes_meet(vb_exporter_ref(round->exporter)->queue_mem, round->region, addr, 1);
}

/* What was mapped into a hole of the region may have become one mapping with the rest. */
static bool visit_mapping(const struct vb_vma *vma, void *context)
{
	struct hot_round *round = context;
	struct vb_range all = vb_range_common(vma->range, round->range);

	for (struct vb_range part = { all.start, all.start }; part.end < all.end;) {
		bool gone = is_hole(round, part.start = part.end);

		while (part.end < all.end && is_hole(round, part.end) == gone)
			part.end += (uint64_t)getpagesize();
		if (!gone)
			conclude(round, vb_load(&round->region->key), part,
				 plan_mapping(round, vma, part));
	}
	return true;
}

static bool take_if_warm(struct vb_extent_table *table, uint32_t key, uint64_t chunk)
{
	struct vb_heat *heat = vb_heat_find(table, key, chunk);

	if (!heat || vb_load(&heat->cost) <= 0)
		return false;
	vb_store(&heat->cost, 0);
	return true;
}

/* The stop is paid for, so neighbours that have had any traffic come along. */
static struct vb_range take_with_neighbours(struct vb_extent_table *table, uint32_t key,
					    uint64_t chunk)
{
	struct vb_range range = { chunk, chunk + VB_CHUNK_BYTES };

	while (range.start % VB_MOVE_BYTES &&
	       take_if_warm(table, key, range.start - VB_CHUNK_BYTES))
		range.start -= VB_CHUNK_BYTES;
	while (range.end % VB_MOVE_BYTES && take_if_warm(table, key, range.end))
		range.end += VB_CHUNK_BYTES;
	return range;
}

static void plan_range(struct hot_round *round, struct vb_key *region, struct vb_range range)
{
	round->region = region;
	round->range = vb_range_common(range, pages_of(region));
	if (vb_range_length(round->range) &&
	    vb_maps_walk(round->range, VB_WALK_ALL, visit_mapping, round) < 0)
		conclude(round, vb_load(&region->key), round->range, VB_MAP_REFUSED);
}

static void plan_chunk(struct hot_round *round, struct vb_heat *heat)
{
	struct vb_queue_mem *queue_mem = vb_exporter_ref(round->exporter)->queue_mem;
	uint64_t chunk = vb_align_down(vb_load(&heat->chunk), VB_CHUNK_BYTES);
	uint32_t key = vb_load(&heat->key);
	struct vb_key *region = vb_queue_mem_key(queue_mem, key);

	vb_store(&heat->cost, 0);
	if (key && vb_key_is_live(queue_mem, key) &&
	    vb_map_status_can_change(vb_load(&region->map_status)))
		plan_range(round, region, take_with_neighbours(round->exporter->table, key, chunk));
}

static bool is_full(const struct hot_round *round)
{
	return round->count == MOVES_PER_ROUND || round->bytes >= BYTES_PER_ROUND;
}

/* Plans the next part of `round->rest`. */
static void plan_rest(struct hot_round *round)
{
	while (vb_range_length(round->rest) && !is_full(round) && !round->refusal) {
		uint64_t end = vb_align_up(round->rest.start + 1, VB_MOVE_BYTES);

		plan_range(round, round->region, (struct vb_range){ round->rest.start, end });
		round->rest.start = end;
	}
}

static void plan_pool(struct hot_round *round, struct vb_pool_heat *pool)
{
	struct vb_queue_mem *queue_mem = vb_exporter_ref(round->exporter)->queue_mem;
	uint64_t start = vb_load(&pool->start), end = vb_load(&pool->end);
	uint32_t key = vb_load(&pool->key);

	round->region = vb_queue_mem_key(queue_mem, key);
	round->refusal = VB_MAP_NO_NEED;
	round->rest = (struct vb_range){ 0 };
	if (vb_key_is_live(queue_mem, key) &&
	    vb_map_status_can_change(vb_load(&round->region->map_status)))
		round->rest = vb_range_common(
			(struct vb_range){ vb_align_down(start, VB_MOVE_BYTES), end },
			pages_of(round->region));
	plan_rest(round);
	/* A newer request stands. */
	if (vb_range_length(round->rest) && !round->refusal)
		atomic_compare_exchange_strong(&pool->start, &start, round->rest.start);
	else
		atomic_compare_exchange_strong(&pool->end, &end, 0);
}

/* A round serves pools or chunks, so that no pages are planned twice. */
static bool plan_pools(struct hot_round *round)
{
	struct vb_extent_table *table = round->exporter->table;

	for (struct vb_pool_heat *pool = table->pools; pool < table->pools + VB_POOL_SLOTS;
	     pool++) {
		if (!vb_load(&pool->end))
			continue;
		round->in_pool = true;
		plan_pool(round, pool);
	}
	return round->in_pool;
}

static void plan_hot(struct hot_round *round)
{
	struct vb_extent_table *table = round->exporter->table;

	atomic_store(&table->hot, false);
	if (plan_pools(round)) {
		vb_store(&table->hot, true);
		return;
	}
	for (struct vb_heat *heat = table->heat; heat < table->heat + VB_HEAT_SLOTS; heat++) {
		if (vb_load(&heat->cost) < VB_HEAT_PRICE)
			continue;
		if (is_full(round)) {
			vb_store(&table->hot, true);
			return;
		}
		plan_chunk(round, heat);
	}
}

static bool note_advice(const struct vb_vma *vma, void *context)
{
	struct hot_round *round = context;

	for (struct vb_move *move = round->moves; move < round->moves + round->count; move++) {
		if (move->range.start >= vma->range.start && move->range.end <= vma->range.end)
			move->advice = vma->advice;
	}
	return true;
}

/* This is the slow part, so no hook is kept waiting for it. */
static void read_advice(struct hot_round *round)
{
	struct vb_range all = { UINT64_MAX, 0 };

	for (size_t i = 0; i < round->count; i++) {
		all.start = VB_MIN(all.start, round->moves[i].range.start);
		all.end = VB_MAX(all.end, round->moves[i].range.end);
	}
	vb_maps_walk(all, VB_WALK_WITH_ADVICE, note_advice, round);
	for (size_t i = 0; i < round->count; i++) {
		if (round->moves[i].advice & VB_ADVICE_IMMOVABLE)
			round->moves[i].status = VB_MAP_ADVISED;
	}
}

static void run_round(struct hot_round *round, void (*plan)(struct hot_round *),
		      unsigned threads_held)
{
	uint32_t generation;

	round->count = round->bytes = 0;
	vb_extents_lock();
	generation = vb_load(&vb_extents.generation);
	if (vb_extents.forking || vb_load(&vb_extents.changing))
		round->refusal = VB_MAP_BUSY;
	else
		plan(round);
	vb_extents_unlock();
	if (!round->count)
		return;
	read_advice(round);

	vb_extents_lock();
	vb_move_all(round->moves, round->count, generation, threads_held);
	for (size_t i = 0; i < round->count; i++)
		conclude(round, round->keys[i], round->moves[i].range,
			 generation == vb_load(&vb_extents.generation) ? round->moves[i].status
								       : VB_MAP_BUSY);
	/* The parts that did move must not hide why the others did not. */
	if (round->hindered)
		vb_store(&round->hindered->map_status, (uint8_t)round->hindrance);
	vb_extents_unlock();
}

void vb_hot_serve(struct vb_exporter *exporter, unsigned threads_held)
{
	run_round(&(struct hot_round){ .exporter = exporter }, plan_hot, threads_held);
}

void vb_hot_serve_region(struct vb_exporter *exporter, struct vb_key *region, unsigned threads_held)
{
	struct hot_round round = { .exporter = exporter,
				   .region = region,
				   .rest = pages_of(region) };

	for (int tries = 0; vb_range_length(round.rest) && !round.refusal;) {
		uint64_t start = round.rest.start;

		run_round(&round, plan_rest, threads_held);
		if (round.refusal == VB_MAP_BUSY && ++tries < TRIES_FOR_REGION) {
			round.refusal = VB_MAP_NO_NEED;
			round.rest.start = start;
		}
	}
}
