#include "ipc/mappings.h"

#include "util/memfd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * One that a thread of ours may still be copying to. Empty memory takes the place of the peer's
 * pages, and stays until the peer has gone.
 */
struct vb_abandoned_mapping {
	struct vb_mapping mapping;
	struct vb_abandoned_mapping *next;
};

static _Atomic uint64_t mapped_bytes;

static void unmap(struct vb_mapping *mapping)
{
	if (mapping->base) {
		syscall(SYS_munmap, mapping->base, mapping->length);
		atomic_fetch_sub(&mapped_bytes, mapping->length);
	}
	*mapping = (struct vb_mapping){ 0 };
}

/* The peer has waited for us before it withdrew the extent, unless it had to cut somebody off. */
static void drop(struct vb_peer *peer, struct vb_mapping *mapping)
{
	if (mapping->base && vb_load(&mapping->entry->cut_offs) != mapping->cut_offs) {
		struct vb_abandoned_mapping *kept = malloc(sizeof(*kept));

		syscall(SYS_mmap, mapping->base, mapping->length, (long)PROT_READ | PROT_WRITE,
			(long)MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1L, 0L);
		if (kept) {
			*kept = (struct vb_abandoned_mapping){ *mapping, peer->abandoned };
			peer->abandoned = kept;
		}
		mapping->base = NULL;
	}
	unmap(mapping);
}

/* Under `ulimit -v`, the address space is the program's first. */
static bool has_room_for(uint64_t length)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_AS, &limit) == 0 &&
	       vb_load(&mapped_bytes) + length <= limit.rlim_cur / 8;
}

static char *map_file(struct vb_peer *peer, const struct vb_extent_entry *entry, uint64_t length)
{
	uint32_t slot = vb_process_slot(peer->mem_ref.self);
	int fd = vb_hub_client_fetch(peer->ipc->client, peer->id,
				     VB_NAME_OF_FILE(entry->device, entry->inode));
	struct stat status;
	char *base = NULL;

	if (fd < 0)
		return NULL;
	atomic_fetch_or(&vb_peer_extents(peer)->mappers[slot / 64], UINT64_C(1) << slot % 64);
	if (fstat(fd, &status) == 0 && status.st_ino == entry->inode &&
	    status.st_dev == entry->device)
		base = vb_memfd_map_part(fd, entry->offset, length);
	syscall(SYS_close, fd);
	if (base) {
		syscall(SYS_madvise, base, length, MADV_DONTFORK);
		atomic_fetch_add(&mapped_bytes, length);
	}
	return base;
}

/* A failure is remembered, so that the slower way is not slowed further by asking again. */
static void map(struct vb_peer *peer, const struct vb_extent_entry *entry, uint32_t id,
		struct vb_mapping *mapping)
{
	int saved_errno = errno;

	drop(peer, mapping);
	*mapping = (struct vb_mapping){ .addr = vb_load(&entry->addr),
					.length = vb_load(&entry->length),
					.entry = entry,
					.id = id,
					.cut_offs = vb_load(&entry->cut_offs) };
	if (has_room_for(mapping->length))
		mapping->base = map_file(peer, entry, mapping->length);
	/* The entry may have become another while we read it. */
	if (vb_load_acquire(&entry->id) != id)
		unmap(mapping);
	errno = saved_errno;
}

static struct vb_mapping look_up(struct vb_peer *peer, const struct vb_extent_entry *entry)
{
	size_t index = (size_t)(entry - vb_peer_extents(peer)->entries);
	struct vb_mapping found = { 0 };
	uint32_t id;

	pthread_mutex_lock(&peer->lock);
	id = vb_load_acquire(&entry->id);
	if (!peer->mappings)
		peer->mappings = calloc(VB_EXTENTS, sizeof(*peer->mappings));
	if (id && !vb_load(&entry->closing) && peer->mappings) {
		if (peer->mappings[index].id != id)
			map(peer, entry, id, &peer->mappings[index]);
		found = peer->mappings[index];
	}
	pthread_mutex_unlock(&peer->lock);
	return found;
}

static void put_first(struct vb_peer_route *route, struct vb_mapping mapping, size_t replaced)
{
	for (size_t i = replaced; i; i--)
		route->mappings[i] = route->mappings[i - 1];
	route->mappings[0] = mapping;
}

/* Whether `addr` is mapped, now first in the route. `*end` comes down to where that may change. */
static bool find(struct vb_peer_route *route, uint64_t addr, uint64_t *end, bool *is_cold)
{
	struct vb_extent_table *table = vb_peer_extents(route->peer);
	const struct vb_extent_entry *entry;
	struct vb_mapping mapping;
	size_t i = 0;

	while (i < VB_LEN(route->mappings) && !vb_mapping_holds(&route->mappings[i], addr, 1))
		i++;
	if (i < VB_LEN(route->mappings)) {
		mapping = route->mappings[i];
	} else if (table && (entry = vb_extent_table_next(table, addr))) {
		uint64_t start = vb_load(&entry->addr);

		if ((*is_cold = start > addr)) {
			*end = VB_MIN(*end, start);
			return false;
		}
		mapping = look_up(route->peer, entry);
		if (!mapping.base || !vb_mapping_holds(&mapping, addr, 1))
			return false;
		i--;
	} else {
		*is_cold = table != NULL;
		return false;
	}
	put_first(route, mapping, i);
	*end = VB_MIN(*end, mapping.addr + mapping.length);
	return true;
}

VB_OUT_OF_LINE char *vb_mappings_search(struct vb_peer_route *route, const struct vb_span *span)
{
	struct vb_queue_mem_ref *mem_ref = &route->peer->mem_ref;
	uint64_t limit = span->addr + span->length;

	for (uint64_t addr = span->addr, end; addr < limit; addr = end) {
		bool is_cold = false;

		end = limit;
		if (find(route, addr, &end, &is_cold) && end - addr == span->length)
			return vb_mapping_address(route->mappings, addr);
		if (is_cold &&
		    vb_heat_add(vb_peer_extents(route->peer), mem_ref->queue_mem,
				&(struct vb_span){ addr, (uint32_t)(end - addr), span->key }))
			mem_ref->ops->wake_owner(mem_ref);
	}
	return NULL;
}

char *vb_mappings_first_part(struct vb_peer_route *route, struct vb_span *span)
{
	uint64_t end = span->addr + span->length;
	bool is_cold, found;

	if (route->peer->is_self)
		return vb_pointer(span->addr);
	found = find(route, span->addr, &end, &is_cold);
	span->length = (uint32_t)(end - span->addr);
	return found ? vb_mapping_address(route->mappings, span->addr) : NULL;
}

bool vb_mappings_cover(struct vb_peer_route *route, const struct vb_span *span)
{
	for (uint32_t done = 0; done < span->length;) {
		struct vb_span part = { span->addr + done, span->length - done, span->key };

		if (!vb_mappings_first_part(route, &part))
			return false;
		done += part.length;
	}
	return true;
}

VB_OUT_OF_LINE void vb_mappings_heat_pool(struct vb_peer_route *route, const struct vb_span *span)
{
	struct vb_extent_table *table = vb_peer_extents(route->peer);
	struct vb_queue_mem_ref *mem_ref = &route->peer->mem_ref;

	if (table && !vb_mappings_cover(route, span) &&
	    vb_heat_add_to_pool(table, mem_ref->queue_mem, span))
		mem_ref->ops->wake_owner(mem_ref);
}

void vb_mappings_sweep(struct vb_peer *peer, bool all)
{
	pthread_mutex_lock(&peer->lock);
	for (size_t i = 0; peer->mappings && i < VB_EXTENTS; i++) {
		struct vb_mapping *mapping = &peer->mappings[i];

		if (mapping->id && (all || vb_load_acquire(&mapping->entry->id) != mapping->id))
			drop(peer, mapping);
	}
	pthread_mutex_unlock(&peer->lock);
}

void vb_mappings_free(struct vb_peer *peer)
{
	for (size_t i = 0; peer->mappings && i < VB_EXTENTS; i++)
		unmap(&peer->mappings[i]);
	free(peer->mappings);
	while (peer->abandoned) {
		struct vb_abandoned_mapping *kept = peer->abandoned;

		peer->abandoned = kept->next;
		unmap(&kept->mapping);
		free(kept);
	}
}
