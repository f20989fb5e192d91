/*
 * What a process tells its peers about its extents: ranges of its memory that lie in files which
 * they can map. And what they tell it: how much the slower ways have cost them, chunk by chunk.
 *
 * The owner writes the entries, under the lock of memory/extents.h. Heat needs no lock, since an
 * update that gets lost only delays a move.
 */
#pragma once

#include "core/queue_mem.h"
#include "core/request.h"

#define VB_EXTENTS 1024

struct vb_extent_entry {
	_Atomic uint32_t id;	   /* 0 when there is none; never the same again */
	atomic_bool closing;	   /* no new copy may start; one that is under way still counts */
	_Atomic uint32_t cut_offs; /* times that it was withdrawn from under a stopped initiator */
	_Atomic uint64_t addr, length;
	uint64_t device, inode, offset;
};

#define VB_CHUNK_BYTES (UINT64_C(256) << 10)
#define VB_HEAT_SLOTS 4096

/* What a chunk must have cost, in nanoseconds, before it is worth a move. */
#define VB_HEAT_PRICE 100000

struct vb_heat {
	_Atomic uint64_t chunk; /* its address */
	_Atomic uint32_t key;
	_Atomic int32_t cost; /* below zero after a refusal */
};

#define VB_POOL_SLOTS 64

/*
 * A region of receive buffers. Those are posted in turn and over and over, but a large pool takes
 * long to come round. So its traffic counts as a whole, and it moves ahead of the messages.
 */
struct vb_pool_heat {
	_Atomic uint32_t key;
	_Atomic uint64_t bytes;	     /* of SENDs that went a slower way */
	_Atomic uint64_t asked_at;   /* what `bytes` was at the last request */
	_Atomic uint64_t start, end; /* what the owner has yet to move of that request */
};

struct vb_extent_table {
	_Atomic uint32_t count;
	_Atomic uint16_t by_address[VB_EXTENTS]; /* indices of the entries in use */
	struct vb_extent_entry entries[VB_EXTENTS];

	alignas(VB_CACHE_LINE) _Atomic uint64_t
		mappers[VB_SLOTS / 64]; /* slots to tell of a withdrawal */
	atomic_bool hot;		/* some chunk has reached its price */
	alignas(VB_CACHE_LINE) struct vb_heat heat[VB_HEAT_SLOTS];
	struct vb_pool_heat pools[VB_POOL_SLOTS];
};

/* The first entry that ends above `addr`, or NULL. While the owner is at work, it may be wrong. */
struct vb_extent_entry *vb_extent_table_next(struct vb_extent_table *table, uint64_t addr);

/* For the owner: makes an entry findable, or no longer so. */
void vb_extent_table_link(struct vb_extent_table *table, uint32_t index);
void vb_extent_table_unlink(struct vb_extent_table *table, uint32_t index);

/* Notes that a span went a slower way. Returns whether the owner must now be woken. */
bool vb_heat_add(struct vb_extent_table *table, const struct vb_queue_mem *queue_mem,
		 const struct vb_span *span);

/* The same for the pool of a receive buffer. */
bool vb_heat_add_to_pool(struct vb_extent_table *table, const struct vb_queue_mem *queue_mem,
			 const struct vb_span *span);

/* NULL if nothing is known of the chunk. */
struct vb_heat *vb_heat_find(struct vb_extent_table *table, uint32_t key, uint64_t chunk);
