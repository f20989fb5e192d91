/* Moving bytes to and from a peer's memory, as the initiator. */
#pragma once

#include "core/access.h"
#include "core/responder.h"
#include "core/scatter.h"
#include "ipc/mappings.h"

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
	bool watched;	 /* a program may spin on the last byte */
	bool may_bounce; /* the caller asks vb_bounce_catch_up before it tries again */
};

enum vb_moved vb_transfer_slowly(const struct vb_transfer *transfer, const struct vb_spans *remote,
				 const struct vb_spans *local);

/* Both atomics, and ATOMIC WRITE. `local` gets the original word. */
enum vb_moved vb_transfer_atomic(struct vb_transfer *transfer, const struct vb_request *request,
				 const struct vb_spans *remote, const struct vb_spans *local);

/*
 * Where a whole span of the peer's can be touched directly, or NULL. What is not mapped gets
 * hotter for it, so ask once for each request that goes another way.
 */
static inline char *vb_peer_route_address(struct vb_peer_route *route, const struct vb_span *span)
{
	if (vb_likely(vb_mapping_holds(route->mappings, span->addr, span->length)))
		return vb_mapping_address(route->mappings, span->addr);
	return route->peer->is_self ? vb_pointer(span->addr) : vb_mappings_search(route, span);
}

static inline void vb_stats_note(struct vb_qp_stats *stats, enum vb_copy_method copy_method,
				 uint64_t bytes)
{
	vb_tally(&stats->shm_bytes[copy_method - VB_COPY_MAPPED], bytes);
	vb_store(&stats->copy_method, (uint8_t)copy_method);
}

/* The most that is copied before looking whether the owner has withdrawn the memory. */
#define VB_PIECE_BYTES (UINT32_C(1) << 24)

/* `there` is what the route has found last. */
static inline enum vb_moved vb_transfer_mapped(const struct vb_transfer *transfer, char *there,
					       char *here, uint32_t length)
{
	const struct vb_mapping *mapping = transfer->route->mappings;

	if (transfer->reading)
		vb_copy_in_order(here, there, length);
	else
		vb_copy_in_order(there, here, length);

	/* If we were stopped meanwhile, the owner may have left these pages behind. */
	if (vb_unlikely(mapping->entry && vb_load_acquire(&mapping->entry->id) != mapping->id))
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
					  span->length);
	return vb_transfer_slowly(transfer, remote, local);
}

/* Middleware sends a header and a payload as two SGEs. */
static inline enum vb_moved vb_transfer_gather(const struct vb_transfer *transfer, char *there,
					       const struct vb_spans *local)
{
	enum vb_moved moved = VB_MOVED;

	for (const struct vb_span *span = local->span;
	     span < local->span + local->count && moved == VB_MOVED; there += span++->length)
		moved = vb_transfer_mapped(transfer, there, vb_pointer(span->addr), span->length);
	return moved;
}

/* Places a SEND: inside its completion if that is quicker, else in the receive buffer. */
static inline enum vb_moved vb_transfer_send(const struct vb_transfer *transfer,
					     struct vb_responder *responder,
					     const struct vb_spans *remote,
					     const struct vb_spans *local)
{
	const struct vb_span *span = remote->span;
	char *there, *place;

	if (vb_unlikely(remote->count != 1 || span->length > VB_PIECE_BYTES))
		return vb_transfer_slowly(transfer, remote, local);
	there = span->length > VB_CQE_BYTES ? vb_peer_route_address(transfer->route, span) : NULL;
	if (there)
		return vb_transfer_gather(transfer, there, local);
	if (span->length > VB_CQE_BYTES)
		vb_mappings_heat_pool(transfer->route, span);
	place = vb_scatter_reserve(responder->mem_ref->queue_mem, responder->qp, span);
	if (!place)
		return vb_transfer_slowly(transfer, remote, local);
	vb_spans_read(local, place);
	vb_stats_note(transfer->stats,
		      span->length <= VB_SCATTER_BYTES ? VB_COPY_MAPPED : VB_COPY_RING,
		      span->length);
	return VB_MOVED;
}
