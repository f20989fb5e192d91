/*
 * Packets that came before their turn, kept until the hole in front of them is filled. An engine
 * has one pool, which bounds the memory of all its queues. The device's lock guards them.
 */
#pragma once

#include "transport/roce/proto/headers.h"
#include "util/list.h"

/* How much a pool holds, bookkeeping included. A packet beyond that is dropped. */
#define VB_REORDER_BYTES (32 << 20)

struct vb_early_packet;

/* Empty when zeroed. */
struct vb_reorder_pool {
	struct vb_early_packet **buckets;		  /* by queue and PSN; made at first need */
	struct vb_early_packet *spares[IBV_MTU_4096 + 1]; /* by the MTU that they have room for */
	uint32_t used_bytes, spare_bytes;
};

/* The early packets of one direction of one connection. PSNs are widened. */
struct vb_reorder_queue {
	struct vb_reorder_pool *pool;
	struct vb_list packets;
	uint32_t end; /* one past the highest PSN, unless it is empty */
};

/* After every queue has been cleared. */
void vb_reorder_pool_fini(struct vb_reorder_pool *pool);

void vb_reorder_init(struct vb_reorder_queue *queue, struct vb_reorder_pool *pool);

static inline bool vb_reorder_is_empty(const struct vb_reorder_queue *queue)
{
	return vb_list_empty(&queue->packets);
}

/* Keeps a copy, unless it has one, memory is short, or `psn` is too far ahead of `hole`. */
void vb_reorder_keep(struct vb_reorder_queue *queue, uint32_t hole, uint32_t psn,
		     const struct vb_parsed *parsed);

bool vb_reorder_has(const struct vb_reorder_queue *queue, uint32_t psn);

/*
 * Removes the packet `psn` and returns it, for vb_reorder_release; or NULL. No earlier PSN will be
 * asked for, so what a peer has made us keep for those goes too, sooner or later.
 */
const struct vb_parsed *vb_reorder_take(struct vb_reorder_queue *queue, uint32_t psn);
void vb_reorder_release(struct vb_reorder_pool *pool, const struct vb_parsed *parsed);

void vb_reorder_clear(struct vb_reorder_queue *queue);
