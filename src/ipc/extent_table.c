#include "ipc/extent_table.h"

#include "core/access.h"

/* A system call, and the pinning of each page. */
#define COST_OF_REQUEST 1000
#define BYTES_PER_NANOSECOND 8

/* The slots that a chunk may use are one cache line. */
#define HEAT_WAYS 4

/* A pool moves once it has cost this much, by so many times its cost, and by no more at once. */
#define POOL_PRICE_BYTES (UINT64_C(2) << 20)
#define POOL_AHEAD 8
#define POOL_MOST_AHEAD (UINT64_C(256) << 20)

static struct vb_extent_entry *entry_at(struct vb_extent_table *table, uint32_t position)
{
	return &table->entries[vb_load(&table->by_address[position]) % VB_EXTENTS];
}

static uint32_t position_above(struct vb_extent_table *table, uint32_t count, uint64_t addr)
{
	uint32_t low = 0;

	while (low < count) {
		uint32_t middle = (low + count) / 2;
		const struct vb_extent_entry *entry = entry_at(table, middle);

		if (vb_load(&entry->addr) + vb_load(&entry->length) > addr)
			count = middle;
		else
			low = middle + 1;
	}
	return low;
}

struct vb_extent_entry *vb_extent_table_next(struct vb_extent_table *table, uint64_t addr)
{
	uint32_t count = vb_load(&table->count), position;

	count = VB_MIN(count, VB_EXTENTS);
	position = position_above(table, count, addr);
	return position < count ? entry_at(table, position) : NULL;
}

void vb_extent_table_link(struct vb_extent_table *table, uint32_t index)
{
	uint32_t count = vb_load(&table->count);
	uint32_t position = position_above(table, count, vb_load(&table->entries[index].addr));

	for (uint32_t i = count; i > position; i--)
		vb_store(&table->by_address[i], vb_load(&table->by_address[i - 1]));
	vb_store(&table->by_address[position], (uint16_t)index);
	vb_store(&table->count, count + 1);
}

void vb_extent_table_unlink(struct vb_extent_table *table, uint32_t index)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < vb_load(&table->count); i++) {
		uint16_t other = vb_load(&table->by_address[i]);

		if (other != index)
			vb_store(&table->by_address[kept++], other);
	}
	vb_store(&table->count, kept);
}

static struct vb_heat *ways_of(struct vb_extent_table *table, uint32_t key, uint64_t chunk)
{
	uint64_t set = chunk / VB_CHUNK_BYTES + (key >> 8);

	return &table->heat[set * HEAT_WAYS % VB_HEAT_SLOTS];
}

struct vb_heat *vb_heat_find(struct vb_extent_table *table, uint32_t key, uint64_t chunk)
{
	struct vb_heat *ways = ways_of(table, key, chunk);

	for (struct vb_heat *heat = ways; heat < ways + HEAT_WAYS; heat++) {
		if (vb_load(&heat->key) == key && vb_load(&heat->chunk) == chunk)
			return heat;
	}
	return NULL;
}

/* Takes a slot that is out of use, or else halves the others' heat, so that the hottest stays. */
static struct vb_heat *take_slot(struct vb_extent_table *table,
				 const struct vb_queue_mem *queue_mem, uint32_t key, uint64_t chunk)
{
	struct vb_heat *ways = ways_of(table, key, chunk);

	for (struct vb_heat *heat = ways; heat < ways + HEAT_WAYS; heat++) {
		if (vb_load(&heat->cost) && vb_key_is_live(queue_mem, vb_load(&heat->key)))
			continue;
		vb_store(&heat->cost, 0);
		vb_store(&heat->key, key);
		vb_store(&heat->chunk, chunk);
		return heat;
	}
	for (struct vb_heat *heat = ways; heat < ways + HEAT_WAYS; heat++)
		vb_store(&heat->cost, vb_load(&heat->cost) / 2);
	return NULL;
}

static bool heat_chunk(struct vb_extent_table *table, const struct vb_queue_mem *queue_mem,
		       uint32_t key, uint64_t chunk, uint64_t bytes)
{
	struct vb_heat *heat = vb_heat_find(table, key, chunk);
	int32_t cost;

	if (!heat && !(heat = take_slot(table, queue_mem, key, chunk)))
		return false;
	cost = vb_load(&heat->cost);
	if (cost < VB_HEAT_PRICE) {
		cost += COST_OF_REQUEST + (int32_t)(bytes / BYTES_PER_NANOSECOND);
		vb_store(&heat->cost, cost);
	}
	return cost >= VB_HEAT_PRICE;
}

static bool mark_hot(struct vb_extent_table *table)
{
	return !vb_load(&table->hot) && !atomic_exchange(&table->hot, true);
}

bool vb_heat_add_to_pool(struct vb_extent_table *table, const struct vb_queue_mem *queue_mem,
			 const struct vb_span *span)
{
	const struct vb_key *entry = vb_queue_mem_key(queue_mem, span->key);
	struct vb_pool_heat *pool =
		&table->pools[(size_t)(entry - vb_queue_mem_key(queue_mem, 0)) % VB_POOL_SLOTS];
	uint64_t bytes = span->length;

	if (!vb_map_status_can_change(vb_load(&entry->map_status)))
		return false;
	if (vb_load(&pool->key) == span->key) {
		bytes += vb_load(&pool->bytes);
	} else {
		vb_store(&pool->end, 0);
		vb_store(&pool->asked_at, 0);
		vb_store(&pool->key, span->key);
	}
	vb_store(&pool->bytes, bytes);
	/* Ever more seldom, since the owner may be refusing. */
	if (bytes < VB_MAX(POOL_PRICE_BYTES, vb_load(&pool->asked_at) / 2 * 3))
		return false;
	vb_store(&pool->asked_at, bytes);
	vb_store(&pool->start, span->addr - VB_MIN(bytes, span->addr - entry->addr));
	vb_store(&pool->end, span->addr + VB_MIN(POOL_AHEAD * bytes, POOL_MOST_AHEAD));
	return mark_hot(table);
}

bool vb_heat_add(struct vb_extent_table *table, const struct vb_queue_mem *queue_mem,
		 const struct vb_span *span)
{
	const struct vb_key *entry = vb_queue_mem_key(queue_mem, span->key);
	uint32_t key = entry->kind == VB_KEY_REGION ? span->key : entry->region;
	uint64_t end = span->addr + span->length;
	bool hot = false;

	if (!vb_map_status_can_change(vb_load(&vb_queue_mem_key(queue_mem, key)->map_status)))
		return false;
	for (uint64_t at = span->addr, next; at < end; at = next) {
		uint64_t chunk = vb_align_down(at, VB_CHUNK_BYTES);

		next = VB_MIN(chunk + VB_CHUNK_BYTES, end);
		hot |= heat_chunk(table, queue_mem, key, chunk, next - at);
	}
	return hot && mark_hot(table);
}
