/*
 * Signalling another process's completion channels. A channel's descriptor comes from the hub,
 * which takes a round trip, so it is kept. A server may have a channel for each of thousands of
 * clients. The table belongs to its peer, whose lock guards it.
 */
#pragma once

#include "util/base.h"

struct vb_peer;

struct vb_peer_channels {
	struct vb_peer_channel *entries; /* by the descriptor's number in its owner */
	uint32_t size;
};

/* False if the descriptor cannot be had. */
bool vb_peer_channels_signal(struct vb_peer *peer, uint32_t name);

void vb_peer_channels_close(struct vb_peer_channels *channels);
