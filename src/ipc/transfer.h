/* Moving bytes to and from a peer's memory, as the initiator. */
#pragma once

#include "core/access.h"
#include "core/responder.h"
#include "core/scatter.h"
#include "ipc/peer.h"

enum vb_moved {
	VB_MOVED,
	VB_MOVE_AGAIN,	 /* the memory changed under us: start the request over */
	VB_MOVE_BY_RING, /* the peer must do it */
	VB_MOVE_FAULT,	 /* the pages are not there */
};

/* The responder lock is held. */
struct vb_transfer {
	struct vb_peer_route *route;
	struct vb_qp_shared *target;
	struct vb_qp_stats *stats; /* the initiator's */
	bool reading;
	bool watched; /* a program may spin on the last byte */
};

enum vb_moved vb_transfer_slowly(const struct vb_transfer *transfer, const struct vb_spans *remote,
				 const struct vb_spans *local);

/* Both atomics, and ATOMIC WRITE. `local` gets the original word. */
enum vb_moved vb_transfer_atomic(struct vb_transfer *transfer, const struct vb_request *request,
				 const struct vb_spans *remote, const struct vb_spans *local);

/* Where a whole span of the peer's can be touched directly, or NULL. */
static inline char *vb_peer_route_address(struct vb_peer_route *route, const struct vb_span *span)
{
	const struct vb_mapping *mapping;

	if (vb_unlikely(route->peer->is_self))
		return vb_pointer(span->addr);
	mapping = vb_peer_route_mapping(route, span->extent);
	if (!mapping || span->addr < mapping->addr ||
	    span->addr - mapping->addr + span->length > mapping->length)
		return NULL;
	return mapping->base + (span->addr - mapping->addr);
}

static inline void vb_stats_note(struct vb_qp_stats *stats, enum vb_copy_method copy_method,
				 uint64_t bytes)
{
	vb_tally(&stats->shm_bytes[copy_method - VB_COPY_MAPPED], bytes);
	vb_store(&stats->copy_method, (uint8_t)copy_method);
}

/* The most that is copied before looking whether the owner has withdrawn the memory. */
#define VB_PIECE_BYTES (UINT32_C(1) << 24)

static inline enum vb_moved vb_transfer_mapped(const struct vb_transfer *transfer, char *there,
					       char *here, uint32_t length, uint32_t extent)
{
	struct vb_peer *peer = transfer->route->peer;

	if (transfer->reading)
		vb_copy_in_order(here, there, length);
	else
		vb_copy_in_order(there, here, length);

	/* If we were stopped meanwhile, the owner may have left these pages behind. */
	if (vb_unlikely(!peer->is_self && !vb_extent_is_live(peer->mem_ref.queue_mem, extent)))
		return VB_MOVE_AGAIN;
	vb_stats_note(transfer->stats, VB_COPY_MAPPED, length);
	return VB_MOVED;
}

/* Both lists hold the same number of bytes. */
static inline enum vb_moved vb_transfer_run(const struct vb_transfer *transfer,
					    const struct vb_spans *remote,
					    const struct vb_spans *local)
{
	const struct vb_span *span = remote->span;
	char *there;

	if (vb_likely(remote->count == 1 && local->count == 1 && span->length <= VB_PIECE_BYTES) &&
	    (there = vb_peer_route_address(transfer->route, span)))
		return vb_transfer_mapped(transfer, there, vb_pointer(local->span[0].addr),
					  span->length, span->extent);
	return vb_transfer_slowly(transfer, remote, local);
}

/* Places a SEND: inside its completion if that is quicker, else in the receive buffer. */
static inline enum vb_moved vb_transfer_send(const struct vb_transfer *transfer,
					     struct vb_responder *responder,
					     const struct vb_spans *remote,
					     const struct vb_spans *local)
{
	const struct vb_span *span = remote->span;
	void *place = NULL;

	if (remote->count == 1 &&
	    (span->length <= VB_CQE_BYTES || !vb_peer_route_address(transfer->route, span)))
		place = vb_scatter_reserve(responder->mem_ref->queue_mem, responder->qp, span);
	if (!place)
		return vb_transfer_run(transfer, remote, local);
	vb_spans_read(local, place);
	vb_stats_note(transfer->stats,
		      span->length <= VB_SCATTER_BYTES ? VB_COPY_MAPPED : VB_COPY_RING,
		      span->length);
	return VB_MOVED;
}
