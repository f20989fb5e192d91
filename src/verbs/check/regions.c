#include "verbs/check/regions.h"

#include "util/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define BUCKETS 4096

static struct {
	struct vb_check_region **buckets;
	struct vb_spin lock; /* also taken to change `ranges`, so that it suffices to read them */
	struct vb_intervals ranges;
	struct vb_list dangling;
	uint64_t serial;
	uint64_t pinned; /* as Linux would count it */
} regions;

void vb_regions_reset(void)
{
	regions = (__typeof__(regions)){ .buckets = calloc(BUCKETS, sizeof(*regions.buckets)) };
	vb_list_init(&regions.dangling);
}

static struct vb_check_region **bucket_of(uint32_t key)
{
	return &regions.buckets[vb_mix64(key) % BUCKETS];
}

static uint64_t pinned_by(const struct vb_check_region *region)
{
	uint64_t page = (uint64_t)getpagesize();

	return vb_align_up(region->range.end, page) - vb_align_down(region->range.start, page);
}

static void note_memlock(const struct vb_check_region *region)
{
	struct vb_finding note = { .kind = VB_NOTE_MEMLOCK,
				   .place = region->record.created_at,
				   .place_label = "registered at",
				   .addr = region->range.start,
				   .length = region->range.end - region->range.start };
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || regions.pinned <= limit.rlim_cur)
		return;
	snprintf(note.text, sizeof(note.text),
		 "%" PRIu64 " KiB are registered and 'ulimit -l' is %" PRIu64
		 ", so a NIC would refuse this to a user without CAP_IPC_LOCK",
		 regions.pinned / 1024, (uint64_t)limit.rlim_cur / 1024);
	vb_finding_report(&note);
}

void vb_regions_add(struct vb_object *object, const struct ibv_mr *mr, uint64_t iova,
		    uint32_t access)
{
	bool is_ordinary = mr->addr && !(access & IBV_ACCESS_ON_DEMAND) && regions.buckets;
	struct vb_check_region *region = is_ordinary ? malloc(sizeof(*region)) : NULL;

	if (!region)
		return;
	*region = (struct vb_check_region){
		.range = { (uintptr_t)mr->addr, (uintptr_t)mr->addr + mr->length },
		.next_in_bucket = *bucket_of(mr->lkey),
		.serial = ++regions.serial,
		.key = mr->lkey,
		.access = access,
		.pd = mr->pd->handle,
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
	};
	vb_check_record_add(&region->record, VB_CHECK_REGION, object);
	vb_list_init(&region->on_dangling);
	*bucket_of(region->key) = region;
	vb_spin_lock(&regions.lock);
	vb_intervals_add(&regions.ranges, &region->range);
	vb_spin_unlock(&regions.lock);
	regions.pinned += pinned_by(region);
	note_memlock(region);
}

void vb_regions_remove(struct vb_check_region *region)
{
	struct vb_check_region **link = bucket_of(region->key);

	while (*link != region)
		link = &(*link)->next_in_bucket;
	*link = region->next_in_bucket;
	vb_spin_lock(&regions.lock);
	vb_intervals_remove(&regions.ranges, &region->range);
	vb_spin_unlock(&regions.lock);
	vb_list_remove(&region->on_dangling);
	regions.pinned -= pinned_by(region);
}

struct vb_check_region *vb_regions_find(const struct ibv_pd *pd, const struct ibv_sge *sge,
					bool writing)
{
	struct vb_check_region *region = regions.buckets ? *bucket_of(sge->lkey) : NULL;
	uint64_t offset, length;

	while (region && (region->key != sge->lkey || region->pd != pd->handle))
		region = region->next_in_bucket;
	if (!region || (writing && !(region->access & IBV_ACCESS_LOCAL_WRITE)))
		return NULL;
	offset = sge->addr - region->iova;
	length = region->range.end - region->range.start;
	return offset <= length && sge->length <= length - offset ? region : NULL;
}

const struct vb_check_region *vb_regions_at(uint64_t addr, uint64_t length)
{
	struct vb_interval *range = vb_intervals_next(&regions.ranges, addr, addr + length, NULL);

	return range ? vb_container_of(range, struct vb_check_region, range) : NULL;
}

bool vb_regions_overlap(uint64_t addr, uint64_t length)
{
	bool found;

	vb_spin_lock(&regions.lock);
	found = vb_regions_at(addr, length) != NULL;
	vb_spin_unlock(&regions.lock);
	return found;
}

uint64_t vb_regions_serial(void)
{
	return regions.serial;
}

void vb_regions_lose(const struct vb_region_hole *hole, bool unmapped)
{
	vb_intervals_for_each(range, &regions.ranges, hole->addr, hole->addr + hole->length) {
		struct vb_check_region *region =
			vb_container_of(range, struct vb_check_region, range);
		struct vb_region_hole part = *hole;

		if (region->serial > hole->serial)
			continue;
		region->had_freeing |= !unmapped;
		part.addr = VB_MAX(hole->addr, range->start);
		part.length = VB_MIN(hole->addr + hole->length, range->end) - part.addr;
		/* With no room left, the last hole is forgotten. */
		if (unmapped && region->hole_count < VB_REGION_HOLES)
			region->hole_count++;
		if (unmapped)
			region->holes[region->hole_count - 1] = part;
		/* A neighbour that shares a page with the region is no news. */
		if (!unmapped && part.length < (range->end - range->start) / 2)
			continue;
		region->dangling = part;
		vb_list_remove(&region->on_dangling);
		vb_list_append(&regions.dangling, &region->on_dangling);
	}
}

const struct vb_region_hole *vb_region_hole_at(const struct vb_check_region *region, uint64_t addr,
					       uint64_t length)
{
	for (uint32_t i = 0; i < region->hole_count; i++)
		if (vb_ranges_overlap(addr, length, region->holes[i].addr, region->holes[i].length))
			return &region->holes[i];
	return NULL;
}

VB_COLD static void note_dangling(const struct vb_check_region *region)
{
	struct vb_finding note = { .kind = VB_NOTE_DANGLING_KEY,
				   .place = region->dangling.place,
				   .place_label = "given up at",
				   .other = region->record.created_at,
				   .other_label = "registered at",
				   .addr = region->dangling.addr,
				   .length = region->dangling.length };

	snprintf(note.text, sizeof(note.text),
		 "the program goes on with key %#x live after %s of its memory", region->key,
		 region->dangling.call);
	vb_finding_report(&note);
}

void vb_regions_note_dangling(void)
{
	for (struct vb_list *node; vb_unlikely(node = vb_list_pop(&regions.dangling));)
		note_dangling(vb_container_of(node, struct vb_check_region, on_dangling));
}
