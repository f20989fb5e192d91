/*
 * Extents: ranges of the program's memory that lie in files which peers map. Either the pages have
 * been moved there, or they were shared already. There is one address space, so there is one set of
 * extents; each open device has an exporter, which publishes those that its regions use.
 *
 * One lock guards all this. Hooks take it inside allocators, so its holder never allocates or calls
 * the program, and never waits without limit for another thread. The device's lock comes before it.
 * Within memory/, and under that lock unless noted.
 */
#pragma once

#include "ipc/peer.h"
#include "memory/pages.h"
#include "memory/stop.h"

enum vb_extent_state {
	VB_EXTENT_FREE,
	VB_EXTENT_SHARED, /* the program's own file */
	VB_EXTENT_MOVED,
	VB_EXTENT_LEAVING, /* withdrawn, but still on our file: see leave.h */
};

/* Where other things than registered memory may lie. libc touches those in a new child. */
enum vb_extent_company {
	VB_COMPANY_IN_FIRST_PAGE = 1 << 0,
	VB_COMPANY_IN_LAST_PAGE = 1 << 1,
	VB_COMPANY_ANYWHERE =
		1 << 2, /* in malloc's heap, since a cache keeps what has been freed */
};

struct vb_extent {
	struct vb_pages pages;
	uint8_t state;	      /* enum vb_extent_state */
	uint8_t company;      /* enum vb_extent_company */
	bool broken;	      /* parts may have been unmapped, or be elsewhere */
	bool untouched;	      /* when it moved */
	bool in_pool;	      /* it moved ahead of the traffic: see struct vb_pool_heat */
	bool doomed;	      /* all of it is about to be unmapped */
	bool unmapped_lately; /* a part, since the fork began */
	bool advised;	      /* since the move */
	bool cut_off;	      /* a stopped initiator may yet write to its place in the file */
};

#define VB_EXPORTED_FILES 256

struct vb_exporter {
	struct vb_list link;
	struct vb_ipc *ipc;
	struct vb_extent_table *table; /* NULL where no peer may map anything */
	uint32_t serial;
	atomic_bool untidy;  /* something has been withdrawn, and the worker has yet to say so */
	bool waits_for_heat; /* registration is known to have nothing to do */
	vb_time retry_delay;
	uint32_t file_count;
	uint64_t files[VB_EXPORTED_FILES]; /* their names at the hub */
};

/* The smallest range that holds some others. It may be read without the lock. */
struct vb_hull {
	_Atomic uint64_t start, end;
};

extern struct vb_extents {
	struct vb_list exporters;
	struct vb_extent all[VB_EXTENTS];
	uint32_t used; /* no slot from here on is */
	uint32_t regions, pauses;
	uint64_t moved_bytes;
	_Atomic pid_t forking;	/* the process, from before its fork until after it; else 0 */
	struct vb_hull watched; /* regions and extents */
	struct vb_hull moved;

	/* These need no lock. */
	_Atomic uint32_t serial;     /* of the latest registration */
	_Atomic uint32_t generation; /* changes when registered memory is unmapped or advised */
	_Atomic uint32_t changing;   /* threads that are between a hook and the end of its call */
	atomic_bool has_moved;	     /* ever */
} vb_extents;

#define vb_for_each_extent(extent)                                                                 \
	for (struct vb_extent *extent = vb_extents.all; extent < vb_extents.all + vb_extents.used; \
	     extent++)                                                                             \
		if (extent->state != VB_EXTENT_FREE)

static inline struct vb_exporter *vb_exporter_of(struct vb_list *link)
{
	return vb_container_of(link, struct vb_exporter, link);
}

static inline struct vb_queue_mem_ref *vb_exporter_ref(const struct vb_exporter *exporter)
{
	return &exporter->ipc->hca->mem_ref;
}

static inline struct vb_range vb_key_range(const struct vb_key *entry)
{
	return (struct vb_range){ entry->addr, entry->addr + entry->length };
}

static inline bool vb_hull_meets(const struct vb_hull *hull, struct vb_range range)
{
	return vb_ranges_meet(range,
			      (struct vb_range){ vb_load(&hull->start), vb_load(&hull->end) });
}

void vb_hull_add(struct vb_hull *hull, struct vb_range range);

/*
 * False, and not locked, if a signal has interrupted this very thread while it held it; and in a
 * forked child until vb_extents_reset.
 */
bool vb_extents_lock(void);
void vb_extents_unlock(void);

/* In a forked child: forgets everything, the lock too. */
void vb_extents_reset(void);

/* The next live key from `*slot` on that meets the range and is not paged on demand, or NULL. */
struct vb_key *vb_exporter_next_key(const struct vb_exporter *exporter, struct vb_range range,
				    uint32_t *slot);

/* Whether some one region that peers may map covers a good part of the range. */
bool vb_extents_wanted(struct vb_range range);

/* NULL if all are in use. */
struct vb_extent *vb_extent_new(enum vb_extent_state state, const struct vb_pages *pages);
void vb_extent_free(struct vb_extent *extent);

/* Lets the peers of each device that has a region in it map it. `fd` is its file. */
enum vb_map_status vb_extent_publish(struct vb_extent *extent, int fd);

/*
 * Takes the extents that `choose` picks from their peers, and waits for those. Shared ones are then
 * freed, and moved ones are leaving.
 */
void vb_extents_withdraw(bool (*choose)(struct vb_extent *, void *), void *context);

/* For `choose`, with a struct vb_range. */
bool vb_extent_meets(struct vb_extent *extent, void *range);

/* Keeps peers' cross-process copies out of this address space. Pauses nest. */
void vb_extents_pause_peers(void);
void vb_extents_resume_peers(void);

/* vb_stop_run, with peers paused, and counted. */
enum vb_map_status vb_extents_stop(struct vb_stop *stop);

void vb_extents_count(enum vb_counter counter, uint64_t amount);

/* Has the worker tidy up, and try again what has to leave. */
void vb_extents_wake_worker(void);

/* Has the hub close the files that no entry names any more. */
void vb_exporter_drop_files(struct vb_exporter *exporter);
