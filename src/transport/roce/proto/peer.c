#include "transport/roce/proto/peer.h"

#include "util/bytes.h"

#include <stdlib.h>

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

	for (peer = *bucket; peer; peer = peer->next) {
		if (peer->slot == slot && vb_addr_equal(&peer->addr, addr)) {
			peer->users++;
			return peer;
		}
	}
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	*peer = (struct vb_roce_peer){
		.next = *bucket,
		.roce = roce,
		.addr = *addr,
		.slot = slot,
		.users = 1,
	};
	/* Nothing tells us how much the peer can hold, so take it to be like ourselves. */
	vb_congestion_init(&peer->congestion, roce->capacity);
	vb_list_init(&peer->waiting);
	vb_list_init(&peer->ready);
	*bucket = peer;
	return peer;
}

void vb_roce_peer_put(struct vb_roce_peer *peer)
{
	struct vb_roce_peer **link = bucket_of(peer->roce, &peer->addr, peer->slot);

	if (--peer->users)
		return;
	while (*link != peer)
		link = &(*link)->next;
	*link = peer->next;
	vb_list_remove(&peer->ready);
	vb_timer_cancel(peer->roce->timers, &peer->pause);
	free(peer);
}
