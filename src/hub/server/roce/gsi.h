/* QP 1, on which the hub exchanges management datagrams with other RoCEv2 devices. */
#pragma once

#include "hub/server/hub.h"

#define VB_GSI_MAD_BYTES 256

struct vb_gsi_route {
	struct vb_addr local, remote; /* `local` is a GID of any port */
	uint32_t flow_label;
	uint8_t traffic_class, hop_limit; /* a hop limit of 0 means the usual one */
	uint8_t attempt; /* when sending: each value takes another source port, and so path */
};

/* `mad` has VB_GSI_MAD_BYTES, and passed the checks of ICRC, length, partition and Q_Key. */
typedef void vb_gsi_handler(struct vb_hub *hub, const struct vb_gsi_route *route,
			    const uint8_t *mad);

/* Opens nothing, so a service may call it as it starts. */
void vb_gsi_set_handler(struct vb_hub *hub, vb_gsi_handler *receiver);

/*
 * Starts to receive on UDP port 4791 of `local`, or if that is NULL of every GID that the client's
 * devices have, now and later. Repeating it costs nothing. A failure, such as a port in use, is
 * explained to `client`.
 */
int vb_gsi_open(struct vb_hub *hub, struct vb_client *client, const struct vb_addr *local);

/*
 * Whether `client` may send from `local` to `remote`: 0, or a negative errno with the cause and
 * the mend explained to it (no --netdev, or addresses of two families).
 */
int vb_gsi_check_route(struct vb_client *client, const struct vb_addr *local,
		       const struct vb_addr *remote);

/* Sends at once, and never calls the receiver itself. Like any datagram, it may be lost. */
void vb_gsi_send(struct vb_hub *hub, const struct vb_gsi_route *route, const uint8_t *mad);
