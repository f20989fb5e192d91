#include "memory/extents.h"

#include "core/holes.h"
#include "memory/quiesce.h"
#include "util/memfd.h"

#include <unistd.h>

struct vb_extents vb_extents;

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static int cancel_state;

/* A child's earlier fork handlers reach our hooks, and the lock's holder may be the parent's
 * thread. */
static bool is_child_before_reset(void)
{
	pid_t parent = vb_load(&vb_extents.forking);

	return parent && parent != getpid();
}

bool vb_extents_lock(void)
{
	if (is_child_before_reset() || pthread_mutex_lock(&lock) != 0)
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (!vb_extents.exporters.next)
		vb_list_init(&vb_extents.exporters);
	return true;
}

void vb_extents_unlock(void)
{
	int state = cancel_state;

	if (!vb_extents.moved_bytes && !vb_extents.forking && vb_load(&vb_extents.moved.end)) {
		vb_store(&vb_extents.moved.end, 0);
		vb_pages_close_file();
	}
	if (!vb_extents.regions && !vb_extents.used)
		vb_store(&vb_extents.watched.end, 0);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(state, NULL);
}

void vb_extents_reset(void)
{
	lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	vb_list_init(&vb_extents.exporters);
	vb_extents.used = vb_extents.regions = vb_extents.pauses = 0;
	vb_extents.moved_bytes = 0;
	vb_extents.forking = 0;
	vb_store(&vb_extents.watched.end, 0);
	vb_store(&vb_extents.moved.end, 0);
	vb_store(&vb_extents.changing, 0);
	vb_pages_close_file();
}

void vb_hull_add(struct vb_hull *hull, struct vb_range range)
{
	if (!vb_load(&hull->end) || range.start < vb_load(&hull->start))
		vb_store(&hull->start, range.start);
	if (range.end > vb_load(&hull->end))
		vb_store(&hull->end, range.end);
}

struct vb_key *vb_exporter_next_key(const struct vb_exporter *exporter, struct vb_range range,
				    uint32_t *slot)
{
	struct vb_queue_mem *queue_mem = vb_exporter_ref(exporter)->queue_mem;
	struct vb_key *keys = vb_queue_mem_key(queue_mem, 0);

	while (*slot < vb_load(&queue_mem->keys_used)) {
		struct vb_key *entry = &keys[(*slot)++];

		if (vb_load_acquire(&entry->key) && vb_ranges_meet(vb_key_range(entry), range) &&
		    !(vb_key_access(entry) & IBV_ACCESS_ON_DEMAND))
			return entry;
	}
	return NULL;
}

/* The same, for regions that peers may map and that still name the memory there. */
static struct vb_key *next_region(const struct vb_exporter *exporter, struct vb_range range,
				  uint32_t *slot)
{
	struct vb_key *entry;

	while ((entry = vb_exporter_next_key(exporter, range, slot))) {
		if (entry->kind == VB_KEY_REGION &&
		    vb_map_status_can_change(vb_load(&entry->map_status)) &&
		    !vb_holes_meet(vb_exporter_ref(exporter)->queue_mem, entry, range.start,
				   vb_range_length(range)))
			break;
	}
	return entry;
}

bool vb_extents_wanted(struct vb_range range)
{
	uint64_t page = (uint64_t)getpagesize();

	vb_list_for_each(node, &vb_extents.exporters) {
		const struct vb_key *entry;

		for (uint32_t slot = 0;
		     (entry = next_region(vb_exporter_of(node), range, &slot));) {
			struct vb_range pages = { vb_align_down(entry->addr, page),
						  vb_align_up(entry->addr + entry->length, page) };

			if (2 * vb_range_length(vb_range_common(pages, range)) >=
			    vb_range_length(range))
				return true;
		}
	}
	return false;
}

struct vb_extent *vb_extent_new(enum vb_extent_state state, const struct vb_pages *pages)
{
	uint32_t index = 0;

	while (index < vb_extents.used && vb_extents.all[index].state != VB_EXTENT_FREE)
		index++;
	if (index == VB_EXTENTS)
		return NULL;
	vb_extents.used = VB_MAX(vb_extents.used, index + 1);
	vb_extents.all[index] = (struct vb_extent){ .pages = *pages, .state = (uint8_t)state };
	vb_hull_add(&vb_extents.watched, pages->range);
	if (state != VB_EXTENT_SHARED) {
		vb_hull_add(&vb_extents.moved, pages->range);
		vb_extents.moved_bytes += vb_range_length(pages->range);
	}
	return &vb_extents.all[index];
}

void vb_extent_free(struct vb_extent *extent)
{
	if (extent->state != VB_EXTENT_SHARED) {
		vb_pages_free(&extent->pages);
		vb_extents.moved_bytes -= vb_range_length(extent->pages.range);
	}
	extent->state = VB_EXTENT_FREE;
	while (vb_extents.used && vb_extents.all[vb_extents.used - 1].state == VB_EXTENT_FREE)
		vb_extents.used--;
}

static enum vb_map_status export_file(struct vb_exporter *exporter, uint64_t name, int fd)
{
	for (uint32_t i = 0; i < exporter->file_count; i++) {
		if (exporter->files[i] == name)
			return VB_MAP_MAPPED;
	}
	if (exporter->file_count == VB_EXPORTED_FILES)
		return VB_MAP_TOO_MANY;
	if (fd < 0 || vb_hub_client_publish(exporter->ipc->client, name, fd) < 0)
		return VB_MAP_REFUSED;
	exporter->files[exporter->file_count++] = name;
	return VB_MAP_MAPPED;
}

static bool names_file(struct vb_extent_table *table, uint64_t name)
{
	for (uint32_t i = 0; i < vb_load(&table->count); i++) {
		const struct vb_extent_entry *entry =
			&table->entries[vb_load(&table->by_address[i])];

		if (VB_NAME_OF_FILE(entry->device, entry->inode) == name)
			return true;
	}
	return false;
}

void vb_exporter_drop_files(struct vb_exporter *exporter)
{
	for (uint32_t i = exporter->file_count; i--;) {
		if (names_file(exporter->table, exporter->files[i]))
			continue;
		vb_hub_client_withdraw(exporter->ipc->client, exporter->files[i]);
		exporter->files[i] = exporter->files[--exporter->file_count];
	}
}

static struct vb_extent_entry *entry_of(const struct vb_exporter *exporter,
					const struct vb_extent *extent)
{
	return exporter->table ? &exporter->table->entries[extent - vb_extents.all] : NULL;
}

static enum vb_map_status export_extent(struct vb_exporter *exporter,
					const struct vb_extent *extent, int fd)
{
	const struct vb_pages *pages = &extent->pages;
	struct vb_extent_entry *entry = entry_of(exporter, extent);
	enum vb_map_status status =
		export_file(exporter, VB_NAME_OF_FILE(pages->device, pages->inode), fd);

	if (status != VB_MAP_MAPPED || vb_load(&entry->id))
		return status;
	vb_store(&entry->addr, pages->range.start);
	vb_store(&entry->length, vb_range_length(pages->range));
	entry->device = pages->device;
	entry->inode = pages->inode;
	entry->offset = pages->offset;
	vb_store(&entry->closing, false);
	exporter->serial = exporter->serial % UINT32_MAX + 1;
	vb_store_release(&entry->id, exporter->serial);
	vb_extent_table_link(exporter->table, (uint32_t)(extent - vb_extents.all));
	return status;
}

enum vb_map_status vb_extent_publish(struct vb_extent *extent, int fd)
{
	enum vb_map_status result = VB_MAP_MAPPED;

	vb_list_for_each(node, &vb_extents.exporters) {
		struct vb_exporter *exporter = vb_exporter_of(node);
		uint32_t slot = 0;
		struct vb_key *entry = next_region(exporter, extent->pages.range, &slot);
		enum vb_map_status status = entry ? export_extent(exporter, extent, fd) : result;

		for (; entry; entry = next_region(exporter, extent->pages.range, &slot))
			vb_store(&entry->map_status, (uint8_t)status);
		result = result == VB_MAP_MAPPED ? status : result;
	}
	return result;
}

/* Regions that have no extent left are cold again. */
static void mark_cold(struct vb_exporter *exporter, struct vb_range range)
{
	struct vb_key *entry;

	for (uint32_t slot = 0; (entry = vb_exporter_next_key(exporter, range, &slot));) {
		const struct vb_extent_entry *next =
			vb_extent_table_next(exporter->table, entry->addr);

		if (vb_load(&entry->map_status) == VB_MAP_MAPPED &&
		    (!next || vb_load(&next->addr) >= entry->addr + entry->length))
			vb_store(&entry->map_status, VB_MAP_COLD);
	}
}

/* Waits for those who use the entries that are closing, and removes these. */
static void remove_closing(struct vb_exporter *exporter)
{
	bool quiet = vb_quiesce(vb_exporter_ref(exporter), false);
	struct vb_range all = { UINT64_MAX, 0 };

	vb_for_each_extent(extent) {
		struct vb_extent_entry *entry = entry_of(exporter, extent);

		if (!vb_load(&entry->id) || !vb_load(&entry->closing))
			continue;
		extent->cut_off |= !quiet;
		vb_store(&entry->cut_offs, vb_load(&entry->cut_offs) + extent->cut_off);
		atomic_store(&entry->id, 0);
		vb_extent_table_unlink(exporter->table, (uint32_t)(extent - vb_extents.all));
		all.start = VB_MIN(all.start, extent->pages.range.start);
		all.end = VB_MAX(all.end, extent->pages.range.end);
	}
	mark_cold(exporter, all);
	vb_store(&exporter->untidy, true);
	vb_eventfd_signal(exporter->ipc->self.doorbell_fd);
}

void vb_extents_withdraw(bool (*choose)(struct vb_extent *, void *), void *context)
{
	bool chosen[VB_EXTENTS] = { false };

	vb_for_each_extent(extent)
		chosen[extent - vb_extents.all] = choose(extent, context);
	vb_list_for_each(node, &vb_extents.exporters) {
		bool any = false;

		vb_for_each_extent(extent) {
			struct vb_extent_entry *entry = entry_of(vb_exporter_of(node), extent);

			if (entry && chosen[extent - vb_extents.all] && vb_load(&entry->id)) {
				atomic_store(&entry->closing, true);
				any = true;
			}
		}
		if (any)
			remove_closing(vb_exporter_of(node));
	}
	vb_for_each_extent(extent) {
		if (chosen[extent - vb_extents.all] && extent->state == VB_EXTENT_SHARED)
			vb_extent_free(extent);
		else if (chosen[extent - vb_extents.all])
			extent->state = VB_EXTENT_LEAVING;
	}
}

bool vb_extent_meets(struct vb_extent *extent, void *range)
{
	return vb_ranges_meet(extent->pages.range, *(const struct vb_range *)range);
}

void vb_extents_pause_peers(void)
{
	if (vb_extents.pauses++)
		return;
	vb_list_for_each(node, &vb_extents.exporters) {
		atomic_store(&vb_exporter_of(node)->ipc->self.block->paused, true);
		vb_quiesce(vb_exporter_ref(vb_exporter_of(node)), false);
	}
}

void vb_extents_resume_peers(void)
{
	if (--vb_extents.pauses)
		return;
	vb_list_for_each(node, &vb_extents.exporters)
		atomic_store(&vb_exporter_of(node)->ipc->self.block->paused, false);
}

void vb_extents_count(enum vb_counter counter, uint64_t amount)
{
	if (!vb_list_empty(&vb_extents.exporters))
		vb_hca_count(vb_exporter_of(vb_extents.exporters.next)->ipc->hca, counter, amount);
}

static void note_pause(vb_time pause)
{
	vb_extents_count(VB_COUNTER_SHM_PAUSES, 1);
	vb_extents_count(VB_COUNTER_SHM_PAUSE_NS, (uint64_t)pause);
	vb_list_for_each(node, &vb_extents.exporters) {
		struct vb_queue_mem *queue_mem = vb_exporter_ref(vb_exporter_of(node))->queue_mem;

		if (pause > vb_load(&queue_mem->longest_pause))
			vb_store(&queue_mem->longest_pause, pause);
	}
}

enum vb_map_status vb_extents_stop(struct vb_stop *stop)
{
	enum vb_map_status status;

	vb_extents_pause_peers();
	status = vb_stop_run(stop);
	vb_extents_resume_peers();
	if (stop->pause)
		note_pause(stop->pause);
	return status;
}

void vb_extents_wake_worker(void)
{
	vb_list_for_each(node, &vb_extents.exporters) {
		vb_store(&vb_exporter_of(node)->untidy, true);
		vb_eventfd_signal(vb_exporter_of(node)->ipc->self.doorbell_fd);
	}
}
