#include "verbs/check/quarantine.h"

#include "verbs/check/poison.h"

#define BLOCKS 256
/* glibc unmaps larger blocks, and keeping those would hide the keys that go stale with them. */
#define LARGEST_BLOCK (127 << 10)

struct freed_block {
	struct vb_interval range; /* empty in an unused slot */
	struct vb_place *freed_at, *registered_at;
};

static struct {
	struct freed_block blocks[BLOCKS];
	struct vb_intervals ranges;
	uint32_t turn;
} quarantine;

void vb_quarantine_reset(void)
{
	quarantine.ranges = (struct vb_intervals){ 0 };
	for (size_t i = 0; i < BLOCKS; i++)
		quarantine.blocks[i].range.end = 0;
}

static void poison(const struct freed_block *block)
{
	memset(vb_pointer(block->range.start), VB_POISON, block->range.end - block->range.start);
	vb_poison_hide(vb_pointer(block->range.start), block->range.end - block->range.start, true);
}

/* Leaves the block accessible. */
static void verify(const struct freed_block *block)
{
	const uint8_t *first = vb_pointer(block->range.start), *end = vb_pointer(block->range.end);

	vb_poison_hide(first, (size_t)(end - first), false);
	if (vb_poison_is_intact(first, (size_t)(end - first)))
		return;
	while (first + 1 < end && *first == VB_POISON)
		first++;
	while (first + 1 < end && end[-1] == VB_POISON)
		end--;
	vb_finding_report(&(struct vb_finding){
		.kind = VB_FINDING_USE_AFTER_FREE,
		.place = block->freed_at,
		.place_label = "freed at",
		.other = block->registered_at,
		.other_label = "registered at",
		.addr = (uintptr_t)first,
		.length = (uint64_t)(end - first),
		.text = "memory was freed while its key was live, and was then written to",
	});
}

void *vb_quarantine_exchange(const struct vb_region_hole *freed)
{
	const struct vb_check_region *region = vb_regions_at(freed->addr, freed->length);
	struct freed_block *block = &quarantine.blocks[quarantine.turn % BLOCKS];
	void *evicted = block->range.end ? vb_pointer(block->range.start) : NULL;

	if (!region || freed->length > LARGEST_BLOCK ||
	    vb_finding_is_suppressed(VB_FINDING_USE_AFTER_FREE, freed->place))
		return vb_pointer(freed->addr);
	if (evicted) {
		verify(block);
		vb_intervals_remove(&quarantine.ranges, &block->range);
	}
	*block = (struct freed_block){ { .start = freed->addr, .end = freed->addr + freed->length },
				       freed->place,
				       region->record.created_at };
	vb_intervals_add(&quarantine.ranges, &block->range);
	poison(block);
	quarantine.turn++;
	return evicted;
}

struct vb_place *vb_quarantine_find(uint64_t addr, uint64_t length)
{
	const struct vb_interval *range =
		vb_intervals_next(&quarantine.ranges, addr, addr + length, NULL);

	return range ? ((const struct freed_block *)range)->freed_at : NULL;
}

void vb_quarantine_verify(uint64_t start, uint64_t end)
{
	vb_intervals_for_each(range, &quarantine.ranges, start, end) {
		verify((struct freed_block *)range);
		poison((struct freed_block *)range);
	}
}
