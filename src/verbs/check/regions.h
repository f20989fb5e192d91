/* The program's memory regions, by key and by address. Under the checker's lock unless noted. */
#pragma once

#include "verbs/check/state.h"

#define VB_REGION_HOLES 4

/* Bytes of a region that the program has given up while its key was live. */
struct vb_region_hole {
	uint64_t addr, length;
	const char *call; /* such as "munmap" */
	struct vb_place *place;
	uint64_t serial; /* regions that were made later are not concerned */
};

struct vb_check_region {
	struct vb_check_record record;
	struct vb_interval range; /* where it lies in this process */
	struct vb_check_region *next_in_bucket;
	uint32_t key, access, pd;
	uint64_t iova, serial;
	uint32_t users;	  /* segments of requests */
	bool had_freeing; /* some of its bytes may be in quarantine */
	bool was_changed; /* another record has taken its place */

	uint32_t hole_count;
	struct vb_region_hole holes[VB_REGION_HOLES]; /* where its pages are no longer mapped */
	struct vb_region_hole dangling;		      /* the last given up in any way */
	struct vb_list on_dangling;
};

void vb_regions_reset(void);

/* Only regions of ordinary memory get a record. The checker touches no other buffer. */
void vb_regions_add(struct vb_object *object, const struct ibv_mr *mr, uint64_t iova,
		    uint32_t access);
void vb_regions_remove(struct vb_check_region *region);

/* The region, if the device will accept this SGE from a queue of that PD. */
struct vb_check_region *vb_regions_find(const struct ibv_pd *pd, const struct ibv_sge *sge,
					bool writing);

/* A region that the range overlaps, or NULL. */
const struct vb_check_region *vb_regions_at(uint64_t addr, uint64_t length);

/* Whether there is one. Needs no lock. */
bool vb_regions_overlap(uint64_t addr, uint64_t length);

/* That of the newest region. */
uint64_t vb_regions_serial(void);

/* The program has given these bytes up. If `unmapped`, their pages have gone too. */
void vb_regions_lose(const struct vb_region_hole *hole, bool unmapped);

/* A hole that the range overlaps, or NULL. */
const struct vb_region_hole *vb_region_hole_at(const struct vb_check_region *region, uint64_t addr,
					       uint64_t length);

/* The program goes on working: notes each key that it has left live on lost memory. */
void vb_regions_note_dangling(void);
