#include "memory/zero_copy.h"

#include "core/holes.h"
#include "ipc/mappings.h"
#include "memory/changes.h"
#include "memory/fork.h"
#include "memory/hot.h"
#include "memory/leave.h"
#include "memory/move.h"
#include "memory/proc.h"
#include "memory/quiesce.h"

#include <unistd.h>

/* The device's lock holds the worker still. */
#define WORKER_HELD 1

#define FIRST_RETRY (10 * VB_MS)
#define LAST_RETRY (5 * VB_SECOND)
/* Between rounds, the program gets the device's lock. */
#define NEXT_ROUND (200 * VB_US)

/* Under `ulimit -f` or `-v`, a small queue memory is better spent on queues. */
#define LEAST_QUEUE_MEM_BYTES (UINT64_C(8) << 20)

static void watch_forks(void)
{
	pthread_atfork(vb_fork_prepare, vb_fork_end_in_parent, vb_fork_end_in_child);
}

void vb_zero_copy_open(struct vb_exporter *exporter, struct vb_ipc *ipc, bool exports)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct vb_queue_mem *queue_mem = ipc->hca->mem_ref.queue_mem;

	pthread_once(&once, watch_forks);
	exporter->ipc = ipc;
	if (exports && queue_mem->size >= LEAST_QUEUE_MEM_BYTES)
		exporter->table = vb_arena_alloc(&ipc->hca->arena, sizeof(*exporter->table));
	if (exporter->table)
		vb_store_release(&ipc->self.block->extents,
				 vb_queue_mem_offset(queue_mem, exporter->table));
	vb_extents_lock();
	vb_list_append(&vb_extents.exporters, &exporter->link);
	atomic_store(&ipc->self.block->paused, vb_extents.pauses != 0);
	vb_extents_unlock();
}

/* Pages that a stopped initiator may yet write to cannot wait. */
static void leave_now(void)
{
	bool urgent = false;

	vb_for_each_extent(extent)
		urgent |= extent->cut_off;
	if (!vb_extents.forking) {
		enum vb_map_status status =
			vb_leave_all(urgent ? VB_LONG_PATIENCE : VB_SHORT_PATIENCE, WORKER_HELD);

		vb_for_each_extent(extent) {
			if (extent->cut_off && status != VB_MAP_BUSY)
				vb_leave_by_demotion(extent);
		}
	}
	if (vb_leave_is_pending())
		vb_extents_wake_worker();
}

static bool is_published_by(struct vb_extent *extent, void *context)
{
	const struct vb_exporter *exporter = context;

	return exporter->table && vb_load(&exporter->table->entries[extent - vb_extents.all].id);
}

void vb_zero_copy_close(struct vb_exporter *exporter)
{
	vb_extents_lock();
	vb_extents_withdraw(is_published_by, exporter);
	leave_now();
	vb_list_remove(&exporter->link);
	vb_extents_unlock();
}

static bool has_extent_in(const struct vb_exporter *exporter, struct vb_range range)
{
	const struct vb_extent_entry *next = vb_extent_table_next(exporter->table, range.start);

	return next && vb_load(&next->addr) < range.end;
}

void vb_zero_copy_add(struct vb_exporter *exporter, struct vb_mr *mr, enum vb_map_status status)
{
	struct vb_range range = vb_key_range(mr->entry);

	if (status == VB_MAP_COLD && !exporter->table)
		status = VB_MAP_FILE_LIMIT;
	vb_extents_lock();
	vb_extents.regions++;
	vb_store(&mr->entry->serial, atomic_fetch_add(&vb_extents.serial, 1) + 1);
	vb_change_find_unseen(range, vb_load(&mr->entry->serial) - 1);
	if (!(vb_key_access(mr->entry) & IBV_ACCESS_ON_DEMAND))
		vb_hull_add(&vb_extents.watched, range);
	if (status == VB_MAP_COLD && has_extent_in(exporter, range))
		status = VB_MAP_MAPPED;
	vb_store(&mr->entry->map_status, (uint8_t)status);
	vb_extents_unlock();
}

/*
 * A program that has no threads need not be stopped while it is inside a verb. Where nothing can be
 * stopped, its registrations are thus its only chance.
 */
static bool is_only_chance(struct vb_exporter *exporter)
{
	bool can_stop;

	if (exporter->waits_for_heat)
		return false;
	if (vb_proc_status(0, "Threads:") != 1 + WORKER_HELD) {
		exporter->waits_for_heat = true;
		return false;
	}
	vb_extents_lock();
	can_stop = vb_move_can_stop_threads();
	vb_extents_unlock();
	exporter->waits_for_heat = can_stop;
	return !can_stop;
}

void vb_zero_copy_offer(struct vb_exporter *exporter, struct vb_mr *mr, bool eager)
{
	if (exporter->table && vb_map_status_can_change(vb_load(&mr->entry->map_status)) &&
	    (eager || is_only_chance(exporter)))
		vb_hot_serve_region(exporter, mr->entry, WORKER_HELD);
}

struct removal {
	struct vb_range range;
	bool quiet, any;
};

static bool is_to_go(struct vb_extent *extent, void *context)
{
	struct removal *removal = context;

	if (extent->state == VB_EXTENT_LEAVING || !vb_extent_meets(extent, &removal->range) ||
	    (removal->quiet && vb_extents_wanted(extent->pages.range)))
		return false;
	extent->cut_off |= !removal->quiet;
	return removal->any = true;
}

void vb_zero_copy_remove(struct vb_exporter *exporter, struct vb_mr *mr)
{
	struct vb_queue_mem_ref *mem_ref = vb_exporter_ref(exporter);
	/* Not under the lock: a thread that we wait for may allocate, and so come to need it. */
	struct removal removal = { vb_key_range(mr->entry), vb_quiesce(mem_ref, true), false };

	vb_extents_lock();
	vb_extents.regions--;
	vb_extents_withdraw(is_to_go, &removal);
	if (removal.any)
		leave_now();
	vb_extents_unlock();
}

void vb_zero_copy_forget(struct vb_exporter *exporter, struct vb_mr *mr)
{
	if (!(vb_key_access(mr->entry) & VB_ACCESS_HOLED))
		return;
	vb_extents_lock();
	vb_holes_remove(vb_exporter_ref(exporter)->queue_mem, mr->key);
	vb_extents_unlock();
}

void vb_zero_copy_evict(struct vb_exporter *exporter, struct vb_qp_shared *qp)
{
	struct vb_queue_mem_ref *mem_ref = vb_exporter_ref(exporter);

	if (qp ? vb_quiesce_qp(mem_ref, qp) : vb_quiesce(mem_ref, true))
		return;
	vb_extents_lock();
	vb_for_each_extent(extent)
		extent->cut_off |= is_published_by(extent, exporter);
	vb_extents_withdraw(is_published_by, exporter);
	leave_now();
	vb_extents_unlock();
}

bool vb_zero_copy_has_work(const struct vb_exporter *exporter)
{
	return exporter->table && (vb_load(&exporter->table->hot) || vb_load(&exporter->untidy));
}

static void tell_mappers(struct vb_exporter *exporter)
{
	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		_Atomic uint64_t *word = &exporter->table->mappers[slot / 64];
		uint64_t bit = UINT64_C(1) << slot % 64;
		struct vb_peer *peer =
			vb_load(word) & bit ? vb_peer_get(exporter->ipc, slot) : NULL;

		if (peer && !atomic_exchange(&peer->block->has_stale_mappings, true))
			peer->mem_ref.ops->wake_owner(&peer->mem_ref);
		else if (!peer && (vb_load(word) & bit))
			atomic_fetch_and(word, ~bit);
		vb_peer_put(peer);
	}
}

/* Returns whether something has yet to leave. */
static bool retry_leaving(struct vb_exporter *exporter, unsigned threads_held)
{
	bool pending;

	vb_extents_lock();
	vb_exporter_drop_files(exporter);
	if (!vb_extents.forking && !vb_load(&vb_extents.changing))
		vb_leave_all(VB_SHORT_PATIENCE, threads_held);
	pending = vb_leave_is_pending();
	vb_extents_unlock();
	return pending;
}

vb_time vb_zero_copy_work(struct vb_exporter *exporter, unsigned threads_held)
{
	bool untidy = atomic_exchange(&exporter->untidy, false);

	if (untidy)
		tell_mappers(exporter);
	if (vb_load(&exporter->table->hot))
		vb_hot_serve(exporter, threads_held);
	if (untidy || exporter->retry_delay) {
		vb_time delay = VB_MIN(VB_MAX(2 * exporter->retry_delay, FIRST_RETRY), LAST_RETRY);

		exporter->retry_delay = retry_leaving(exporter, threads_held) ? delay : 0;
	}
	if (vb_load(&exporter->table->hot))
		return NEXT_ROUND;
	return exporter->retry_delay ? exporter->retry_delay : VB_NEVER;
}

/* A dead peer cannot wait for our threads, so we withdraw its extents on its behalf. */
static void withdraw_for(struct vb_peer *peer)
{
	struct vb_extent_table *table = vb_peer_extents(peer);

	for (size_t i = 0; i < VB_EXTENTS; i++) {
		if (vb_load(&table->entries[i].id))
			atomic_store(&table->entries[i].closing, true);
	}
	if (vb_quiesce_self(&peer->mem_ref))
		vb_mappings_sweep(peer, true);
}

void vb_zero_copy_sweep(struct vb_exporter *exporter, bool exited)
{
	struct vb_ipc *ipc = exporter->ipc;
	atomic_bool *stale = &ipc->self.block->has_stale_mappings;

	if (!(vb_load(stale) && atomic_exchange(stale, false)) && !exited)
		return;
	for (size_t slot = 0; slot < VB_SLOTS; slot++) {
		struct vb_peer *peer;

		pthread_mutex_lock(&ipc->peers_lock);
		peer = ipc->peers[slot];
		if (peer)
			atomic_fetch_add(&peer->references, 1);
		pthread_mutex_unlock(&ipc->peers_lock);
		if (peer && vb_peer_extents(peer) && !vb_peer_alive(peer))
			withdraw_for(peer);
		else if (peer)
			vb_mappings_sweep(peer, false);
		vb_peer_put(peer);
	}
}
