#include "core/holes.h"

static uint32_t region_of(const struct vb_key *entry)
{
	return entry->kind == VB_KEY_REGION ? vb_load(&entry->key) : entry->region;
}

/* Whether a hole starts at or below `latest_start`, and ends at or above `earliest_end`. */
static bool has_hole(const struct vb_queue_mem *queue_mem, const struct vb_key *entry,
		     uint64_t latest_start, uint64_t earliest_end)
{
	uint32_t key = region_of(entry);
	bool listed = false;

	/* Pairs with the release in vb_holes_add: the hole is listed before the key says so. */
	if (!(__atomic_load_n(&entry->access, __ATOMIC_ACQUIRE) & VB_ACCESS_HOLED))
		return false;
	for (const struct vb_hole *hole = queue_mem->holes; hole < queue_mem->holes + VB_HOLES;
	     hole++) {
		if (!key || vb_load_acquire(&hole->key) != key)
			continue;
		if (hole->start <= latest_start && hole->end >= earliest_end)
			return true;
		listed = true;
	}
	return !listed;
}

bool vb_holes_meet(const struct vb_queue_mem *queue_mem, const struct vb_key *entry, uint64_t addr,
		   uint64_t length)
{
	return length && has_hole(queue_mem, entry, addr + length - 1, addr + 1);
}

bool vb_holes_cover(const struct vb_queue_mem *queue_mem, const struct vb_key *entry,
		    uint64_t start, uint64_t end)
{
	return has_hole(queue_mem, entry, start, end);
}

void vb_holes_remove(struct vb_queue_mem *queue_mem, uint32_t key)
{
	for (size_t i = 0; i < VB_HOLES; i++) {
		if (vb_load(&queue_mem->holes[i].key) == key)
			vb_store(&queue_mem->holes[i].key, 0);
	}
}

/* False if there is no room. */
static bool list_hole(struct vb_queue_mem *queue_mem, uint32_t key, uint64_t start, uint64_t end)
{
	struct vb_hole *free_slot = NULL;

	for (struct vb_hole *hole = queue_mem->holes; hole < queue_mem->holes + VB_HOLES; hole++) {
		if (vb_load(&hole->key) == key && start <= hole->end && end >= hole->start) {
			hole->start = VB_MIN(hole->start, start);
			hole->end = VB_MAX(hole->end, end);
			return true;
		}
		if (!free_slot && !vb_load(&hole->key))
			free_slot = hole;
	}
	if (!free_slot)
		return false;
	free_slot->start = start;
	free_slot->end = end;
	vb_store_release(&free_slot->key, key);
	return true;
}

void vb_holes_add(struct vb_queue_mem *queue_mem, struct vb_key *entry, uint64_t start,
		  uint64_t end)
{
	uint32_t key = vb_load(&entry->key);
	bool all = start <= entry->addr && end >= entry->addr + entry->length;

	if (entry->kind == VB_KEY_REGION && key && (all || !list_hole(queue_mem, key, start, end)))
		vb_holes_remove(queue_mem, key);
	__atomic_fetch_or(&entry->access, VB_ACCESS_HOLED, __ATOMIC_RELEASE);
}
