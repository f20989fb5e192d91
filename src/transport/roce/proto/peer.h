/*
 * What connections to one remote process share: a congestion window and a round-trip estimate.
 * The window counts a packet's payload and VB_PACKET_COST, much as a socket's buffer does.
 */
#pragma once

#include "transport/roce/proto/roce.h"

#define VB_PACKET_COST 768
/* The least time between two CNPs for one QP, as in DCQCN. */
#define VB_CNP_INTERVAL (50 * VB_US)

struct vb_roce_peer {
	struct vb_roce_peer *next; /* in its bucket */
	struct vb_addr addr;
	uint8_t slot;
	uint8_t lane; /* the latest that recovered a connection */
	uint32_t users;

	uint32_t window, threshold, limit;
	uint32_t in_flight;
	uint32_t growth;    /* acknowledged since the window last grew */
	vb_time reduced_at; /* signs of congestion within a round trip of this are the same event */
	vb_time steady_until;	/* the window does not grow before this */
	struct vb_list waiting; /* connections that need room, in turn */
	struct vb_list ready;	/* in vb_roce.ready_peers */

	vb_time round_trip, deviation; /* smoothed; 0 before the first sample */
	vb_time least_interval;	       /* between probes, until the next sample */
	vb_time probe_slot;
	vb_time heard_at; /* when any connection last made progress */
	bool silent;	  /* for a whole ack timeout: see sound_out */
};

/* Returns NULL if memory is short. */
struct vb_roce_peer *vb_roce_peer_get(struct vb_roce *roce, const struct vb_addr *addr,
				      uint32_t qpn);
void vb_roce_peer_put(struct vb_roce *roce, struct vb_roce_peer *peer);

static inline uint32_t vb_roce_peer_room(const struct vb_roce_peer *peer)
{
	return peer->window > peer->in_flight ? peer->window - peer->in_flight : 0;
}

/* The share of the window that is worth a turn, a READ request or an acknowledgement. */
static inline uint32_t vb_roce_peer_stride(const struct vb_roce_peer *peer)
{
	return peer->window / 4;
}

void vb_roce_peer_delivered(struct vb_roce_peer *peer, uint32_t cost);
void vb_roce_peer_lost(struct vb_roce_peer *peer, vb_time now);
void vb_roce_peer_congested(struct vb_roce_peer *peer, vb_time now);
void vb_roce_peer_sample(struct vb_roce_peer *peer, vb_time round_trip);
