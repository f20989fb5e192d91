/*
 * The initiator's side of zero copy: a peer's extents, mapped here at their first use and unmapped
 * once the peer has withdrawn them. The peer's `lock` guards them; routes keep copies.
 */
#pragma once

#include "ipc/peer.h"

static inline bool vb_mapping_is_open(const struct vb_mapping *mapping)
{
	return vb_load_acquire(&mapping->entry->id) == mapping->id &&
	       !vb_load(&mapping->entry->closing);
}

/* A zeroed mapping holds nothing. */
static inline bool vb_mapping_holds(const struct vb_mapping *mapping, uint64_t addr,
				    uint32_t length)
{
	uint64_t offset = addr - mapping->addr;

	return offset < mapping->length && length <= mapping->length - offset &&
	       vb_mapping_is_open(mapping);
}

static inline char *vb_mapping_address(const struct vb_mapping *mapping, uint64_t addr)
{
	return mapping->base + (addr - mapping->addr);
}

/* These three put the mapping that they find first in the route. */

/* The rest of vb_peer_route_address. */
char *vb_mappings_search(struct vb_peer_route *route, const struct vb_span *span);

/* Cuts a span short where the way changes. Returns where that part is mapped, or NULL. */
char *vb_mappings_first_part(struct vb_peer_route *route, struct vb_span *span);

/* Whether all of a span is mapped, in however many parts. */
bool vb_mappings_cover(struct vb_peer_route *route, const struct vb_span *span);

/* A SEND goes to a receive buffer that vb_peer_route_address has not found. */
void vb_mappings_heat_pool(struct vb_peer_route *route, const struct vb_span *span);

/* Unmaps what the peer has withdrawn, or `all` if no thread can come to use any. */
void vb_mappings_sweep(struct vb_peer *peer, bool all);

/* When no route leads to the peer any more. */
void vb_mappings_free(struct vb_peer *peer);
