#include "transport/roce/proto/peer.h"

#include "util/bytes.h"

#include <stdlib.h>

#define FULL_PACKET (4096 + VB_PACKET_COST)
#define LEAST_WINDOW (2 * FULL_PACKET)
#define FIRST_WINDOW (32 * FULL_PACKET)
#define LARGEST_WINDOW (1 << 20)

static struct vb_roce_peer **bucket_of(struct vb_roce *roce, const struct vb_addr *addr,
				       uint8_t slot)
{
	return &roce->peers[vb_mix64(vb_get_be64(addr->bytes + 8) << 8 | slot) %
			    VB_LEN(roce->peers)];
}

struct vb_roce_peer *vb_roce_peer_get(struct vb_roce *roce, const struct vb_addr *addr,
				      uint32_t qpn)
{
	uint8_t slot = vb_qpn_slot(qpn);
	struct vb_roce_peer **bucket = bucket_of(roce, addr, slot), *peer;
	/* Nothing tells us how much the peer can hold, so take it to be like ourselves. */
	uint32_t limit = roce->capacity ? VB_MAX(roce->capacity, LEAST_WINDOW) : LARGEST_WINDOW;

	for (peer = *bucket; peer; peer = peer->next) {
		if (peer->slot == slot && vb_addr_equal(&peer->addr, addr)) {
			peer->users++;
			return peer;
		}
	}
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	limit = VB_MIN(limit, LARGEST_WINDOW);
	*peer = (struct vb_roce_peer){
		.next = *bucket,
		.addr = *addr,
		.slot = slot,
		.users = 1,
		.window = VB_MIN(FIRST_WINDOW, limit),
		.threshold = limit,
		.limit = limit,
		.reduced_at = -VB_SECOND,
	};
	vb_list_init(&peer->waiting);
	vb_list_init(&peer->ready);
	*bucket = peer;
	return peer;
}

void vb_roce_peer_put(struct vb_roce *roce, struct vb_roce_peer *peer)
{
	struct vb_roce_peer **link = bucket_of(roce, &peer->addr, peer->slot);

	if (--peer->users)
		return;
	while (*link != peer)
		link = &(*link)->next;
	*link = peer->next;
	vb_list_remove(&peer->ready);
	free(peer);
}

/* The window doubles with each round trip up to the threshold, and then gains a packet. */
void vb_roce_peer_delivered(struct vb_roce_peer *peer, uint32_t cost)
{
	if (peer->heard_at < peer->steady_until)
		return;
	if (peer->window < peer->threshold) {
		peer->window = VB_MIN(peer->window + cost, peer->threshold);
		return;
	}
	peer->growth += cost;
	if (peer->growth >= peer->window) {
		peer->growth = 0;
		peer->window = VB_MIN(peer->window + FULL_PACKET, peer->limit);
	}
}

static void reduce(struct vb_roce_peer *peer, uint32_t window, vb_time now)
{
	if (now - peer->reduced_at <= peer->round_trip)
		return;
	peer->reduced_at = now;
	peer->window = peer->threshold = VB_MAX(window, LEAST_WINDOW);
	peer->growth = 0;
}

void vb_roce_peer_lost(struct vb_roce_peer *peer, vb_time now)
{
	reduce(peer, peer->window / 2, now);
}

/* A mark comes before anything is lost, so it calls for less. */
void vb_roce_peer_congested(struct vb_roce_peer *peer, vb_time now)
{
	/* CNPs are rationed, so only a longer silence shows that the marks have stopped. */
	peer->steady_until = now + 2 * VB_CNP_INTERVAL;
	reduce(peer, peer->window - peer->window / 4, now);
}

/* The filter of RFC 6298. */
void vb_roce_peer_sample(struct vb_roce_peer *peer, vb_time round_trip)
{
	vb_time error = round_trip - peer->round_trip;

	peer->least_interval = 0;
	if (!peer->round_trip) {
		peer->round_trip = VB_MAX(round_trip, 1);
		peer->deviation = round_trip / 2;
		return;
	}
	peer->round_trip += error / 8;
	peer->deviation += (llabs(error) - peer->deviation) / 4;
}
