#include "memory/extents.h"

#include "core/access.h"
#include "ipc/peer.h"
#include "memory/maps.h"
#include "memory/pages.h"
#include "memory/quiesce.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#define PEER_RIGHTS (VB_ACCESS_WRITING | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND)

struct extent {
	uint32_t id;	/* 0 while the slot is free */
	uint32_t users; /* regions */
	bool mapped;	/* not yet demoted */
	struct vb_pages pages;
};

/* The smallest range that holds some others. */
struct hull {
	_Atomic uint64_t start, end;
};

static struct {
	pthread_mutex_t lock;
	struct vb_ipc *ipc;
	uint32_t serial, mapped;
	struct hull moved, advised;
	atomic_bool left_traces;
	struct extent table[VB_EXTENTS];
} extents = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void hull_add(struct hull *hull, uint64_t start, uint64_t end)
{
	if (!vb_load(&hull->end) || start < vb_load(&hull->start))
		vb_store(&hull->start, start);
	if (end > vb_load(&hull->end))
		vb_store(&hull->end, end);
}

static bool hull_meets(const struct hull *hull, uint64_t start, uint64_t end)
{
	return start < vb_load(&hull->end) && end > vb_load(&hull->start);
}

static bool meets(const struct extent *extent, uint64_t start, uint64_t end)
{
	return extent->mapped && start < extent->pages.addr + extent->pages.length &&
	       end > extent->pages.addr;
}

static struct vb_queue_mem_ref *own_ref(void)
{
	return &extents.ipc->hca->mem_ref;
}

static bool is_alone(unsigned own_threads)
{
	struct vb_process_status status;

	return vb_read_process_status(&status) == 0 && status.threads == 1 + own_threads;
}

/* Keeps peers' copies out of this address space. False if a stopped one is still inside a QP. */
static bool pause_peers(void)
{
	atomic_store(&extents.ipc->self.block->paused, true);
	return vb_quiesce(own_ref(), false);
}

static void resume_peers(void)
{
	atomic_store(&extents.ipc->self.block->paused, false);
}

static void mark_demoted(uint32_t id)
{
	struct vb_queue_mem *queue_mem = own_ref()->queue_mem;
	struct vb_key *keys = vb_queue_mem_key(queue_mem, 0);

	for (uint32_t i = 0; i < vb_load(&queue_mem->keys_used); i++) {
		if (vb_load(&keys[i].extent) == id)
			vb_store(&keys[i].map_status, VB_MAP_DEMOTED);
	}
}

static void demote(struct extent *extent, bool alone)
{
	enum vb_leaving how = alone ? VB_RESTORE : VB_DEMOTE;

	/* Pausing comes first, or a peer that finds the extent gone would start a copy at once. */
	atomic_store(&extents.ipc->self.block->paused, true);
	atomic_store(&own_ref()->queue_mem->extents[extent->id % VB_EXTENTS].closing, true);
	if (!pause_peers() && !alone)
		how = VB_DEMOTE_FULLY;
	atomic_store(&own_ref()->queue_mem->extents[extent->id % VB_EXTENTS].id, 0);
	vb_pages_leave(&extent->pages, how);
	resume_peers();
	if (!alone)
		vb_store(&extents.left_traces, true);
	if (extent->users)
		mark_demoted(extent->id);
	extent->mapped = false;
	if (!--extents.mapped)
		vb_store(&extents.moved.end, 0);
}

void vb_extents_open(struct vb_ipc *ipc)
{
	pthread_mutex_lock(&extents.lock);
	extents.ipc = ipc;
	pthread_mutex_unlock(&extents.lock);
}

void vb_extents_close(void)
{
	vb_extents_demote(0, UINT64_MAX, 0);
	pthread_mutex_lock(&extents.lock);
	memset(extents.table, 0, sizeof(extents.table));
	extents.ipc = NULL;
	pthread_mutex_unlock(&extents.lock);
}

void vb_extents_forked(void)
{
	extents.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	if (extents.ipc)
		memset(extents.table, 0, sizeof(extents.table));
	extents.ipc = NULL;
}

/* Pages are never moved twice: a region that overlaps an extent uses the part that they share. */
static struct extent *find_shared(uint64_t start, uint64_t end)
{
	for (size_t i = 0; hull_meets(&extents.moved, start, end) && i < VB_EXTENTS; i++) {
		struct extent *extent = &extents.table[i];
		const struct vb_pages *pages = &extent->pages;

		if (meets(extent, start, end) &&
		    vb_pages_back(pages, VB_MAX(start, pages->addr),
				  VB_MIN(end, pages->addr + pages->length)))
			return extent;
	}
	return NULL;
}

/* Each extent holds a descriptor, and the program must not run short of those. */
static struct extent *find_free(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || extents.mapped >= limit.rlim_cur / 8)
		return NULL;
	for (size_t i = 0; i < VB_EXTENTS; i++) {
		struct extent *extent = &extents.table[(extents.serial + i + 1) % VB_EXTENTS];

		if (!extent->id)
			return extent;
	}
	return NULL;
}

static enum vb_map_status judge(uint64_t start, uint64_t end, unsigned own_threads)
{
	struct vb_process_status status;
	struct vb_survey survey;
	struct rlimit limit;

	if (vb_maps_survey(start, end, &survey) < 0 || vb_read_process_status(&status) < 0)
		return VB_MAP_REFUSED;
	if (survey.stack)
		return VB_MAP_STACK;
	if (!survey.plain)
		return VB_MAP_NOT_ANONYMOUS;
	if (status.threads != 1 + own_threads)
		return VB_MAP_THREADS;
	if (vb_has_pinned_pages(&status) || hull_meets(&extents.advised, start, end))
		return VB_MAP_PINNED;
	if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur != RLIM_INFINITY)
		return VB_MAP_FILE_LIMIT;
	return VB_MAP_MAPPED;
}

static enum vb_map_status create(struct extent *extent, uint64_t start, uint64_t end)
{
	size_t index = (size_t)(extent - extents.table);
	struct vb_extent_shared *shared = &own_ref()->queue_mem->extents[index];
	int err;

	/* An earlier region may hold the same pages, and be in use. */
	pause_peers();
	err = vb_pages_move(&extent->pages, start, end - start);
	resume_peers();
	if (err)
		return err == -E2BIG ? VB_MAP_TOO_LARGE : VB_MAP_REFUSED;
	do
		extents.serial++;
	while (!extents.serial || extents.serial % VB_EXTENTS != index);
	if (vb_hub_client_publish(extents.ipc->client, VB_NAME_OF_EXTENT(extents.serial),
				  extent->pages.fd) < 0) {
		pause_peers();
		vb_pages_leave(&extent->pages, VB_RESTORE);
		resume_peers();
		return VB_MAP_REFUSED;
	}
	extent->id = extents.serial;
	extent->mapped = true;
	extents.mapped++;
	hull_add(&extents.moved, start, end);
	shared->addr = start;
	shared->length = end - start;
	vb_store(&shared->closing, false);
	vb_store_release(&shared->id, extent->id);
	return VB_MAP_MAPPED;
}

static enum vb_map_status add(struct vb_key *entry, unsigned own_threads)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t start = vb_align_up(entry->addr, page);
	uint64_t end = vb_align_down(entry->addr + entry->length, page);
	struct extent *extent;

	if (entry->access & IBV_ACCESS_ON_DEMAND)
		return VB_MAP_ON_DEMAND;
	if (!(entry->access & PEER_RIGHTS))
		return VB_MAP_NO_NEED;
	extent = find_shared(entry->addr, entry->addr + entry->length);
	if (!extent) {
		enum vb_map_status map_status =
			start < end ? judge(start, end, own_threads) : VB_MAP_NO_WHOLE_PAGE;

		if (map_status != VB_MAP_MAPPED)
			return map_status;
		extent = find_free();
		map_status = extent ? create(extent, start, end) : VB_MAP_TOO_MANY;
		if (map_status != VB_MAP_MAPPED)
			return map_status;
	}
	extent->users++;
	vb_store_release(&entry->extent, extent->id);
	return VB_MAP_MAPPED;
}

void vb_extents_add(struct vb_mr *mr, unsigned own_threads)
{
	pthread_mutex_lock(&extents.lock);
	vb_store(&mr->entry->map_status, (uint8_t)add(mr->entry, own_threads));
	pthread_mutex_unlock(&extents.lock);
}

void vb_extents_remove(struct vb_mr *mr, unsigned own_threads)
{
	uint32_t id = atomic_exchange(&mr->entry->extent, 0);
	struct extent *extent = &extents.table[id % VB_EXTENTS];
	/* Not under the lock: a thread that we wait for may allocate, and so come to need it. */
	bool quiet = vb_quiesce(&mr->pd->hca->mem_ref, true);

	if (!id)
		return;
	pthread_mutex_lock(&extents.lock);
	extent->users--;
	if (extent->mapped && (!extent->users || !quiet))
		demote(extent, is_alone(own_threads));
	if (!extent->users) {
		vb_hub_client_withdraw(extents.ipc->client, VB_NAME_OF_EXTENT(id));
		extent->id = 0;
	}
	pthread_mutex_unlock(&extents.lock);
}

void vb_extents_evict(struct vb_qp_shared *qp)
{
	if (!vb_quiesce_qp(own_ref(), qp))
		vb_extents_demote(0, UINT64_MAX, 0);
}

static uint64_t end_of(uint64_t addr, uint64_t length)
{
	return addr + length < addr ? UINT64_MAX : addr + length;
}

bool vb_extents_may_hold(uint64_t addr, uint64_t length)
{
	return hull_meets(&extents.moved, addr, end_of(addr, length));
}

void vb_extents_demote(uint64_t addr, uint64_t length, unsigned own_threads)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&extents.lock);
	for (size_t i = 0; extents.mapped && i < VB_EXTENTS; i++) {
		if (meets(&extents.table[i], addr, end_of(addr, length)))
			demote(&extents.table[i], is_alone(own_threads));
	}
	pthread_mutex_unlock(&extents.lock);
	pthread_setcancelstate(cancel_state, NULL);
}

void vb_extents_avoid(uint64_t addr, uint64_t length)
{
	pthread_mutex_lock(&extents.lock);
	hull_add(&extents.advised, addr, end_of(addr, length));
	pthread_mutex_unlock(&extents.lock);
}

bool vb_extents_left_traces(void)
{
	return vb_load(&extents.left_traces);
}
