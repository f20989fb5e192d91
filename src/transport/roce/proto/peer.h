/*
 * What connections to one remote process share: a congestion window, and what is known of the
 * device there. Its connections own it together, and the device's lock guards it.
 */
#pragma once

#include "transport/roce/proto/congestion.h"
#include "transport/roce/proto/roce.h"

/* What a peer's acknowledgements say of it: see VB_ACK_SELECTIVE. */
enum vb_peer_kind {
	VB_PEER_UNHEARD,
	VB_PEER_GOES_BACK,
	VB_PEER_SELECTIVE,
};

struct vb_roce_peer {
	struct vb_roce_peer *next; /* in its bucket */
	struct vb_roce *roce;
	struct vb_addr addr;
	uint8_t slot;
	uint8_t lane; /* the latest that recovered a connection */
	enum vb_peer_kind kind;
	uint32_t users;

	struct vb_congestion congestion;
	uint32_t in_flight;
	struct vb_list waiting; /* connections that need room, in turn */
	struct vb_list ready;	/* in vb_roce.ready_peers */
	struct vb_timer pause;	/* armed while they wait for the pace, or for this host's link */

	vb_time least_interval; /* between probes, until the next sample */
	vb_time probe_slot;
	vb_time heard_at; /* when any connection last made progress */
	bool silent;	  /* for a whole ack timeout: see sound_out */
};

/* Returns NULL if memory is short. */
struct vb_roce_peer *vb_roce_peer_get(struct vb_roce *roce, const struct vb_addr *addr,
				      uint32_t qpn);
void vb_roce_peer_put(struct vb_roce_peer *peer);

static inline uint32_t vb_roce_peer_room(const struct vb_roce_peer *peer)
{
	uint32_t window = peer->congestion.window;

	return window > peer->in_flight ? window - peer->in_flight : 0;
}

/* Has vb_roce_run look at the connections that wait, if any do. */
static inline void vb_roce_peer_mark_ready(struct vb_roce_peer *peer)
{
	if (vb_list_empty(&peer->ready) && !vb_list_empty(&peer->waiting))
		vb_list_append(&peer->roce->ready_peers, &peer->ready);
}
