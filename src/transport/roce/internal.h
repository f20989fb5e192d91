/* What the files behind transport/roce/transport.h share. */
#pragma once

#include "transport/roce/io/packet_io.h"
#include "transport/roce/proto/roce.h"
#include "transport/roce/transport.h"

/* A socket that receives: for one of the device's addresses, or for a multicast group. */
struct vb_inlet {
	struct vb_list link;
	struct vb_watch watch;
	struct vb_wire *wire;
	struct vb_addr addr;
	uint32_t member_count; /* of a group */
	uint32_t *members;     /* QP numbers */
};

struct vb_wire {
	struct vb_device *device;
	struct vb_roce roce;
	struct vb_station station;

	struct vb_list inlets;
	struct vb_inlet *busiest; /* the latest to have had packets */
	uint32_t polls;
	bool asleep;
	struct vb_poller poller;

	struct vb_timer cork; /* armed while packets of posted requests wait for more */
	vb_time posted_at;
	vb_time cork_from, cork_penalty;

	bool on_every_gid;
	uint32_t port_version;	/* when the GIDs were last looked at */
	struct vb_addr refused; /* the latest destination of datagrams that cannot be reached */
};

/* Makes `device->wire` unless it exists. */
int vb_wire_open(struct vb_device *device);

/* The program has stopped posting: sends the packets that waited for more. */
void vb_wire_uncork(struct vb_timer *cork, vb_time now);

/* wire_inlet.c */

void vb_inlets_init(struct vb_wire *wire);
void vb_inlets_close(struct vb_wire *wire);
struct vb_inlet *vb_inlet_find(const struct vb_wire *wire, const struct vb_addr *addr);
/* Takes over `fd`, whatever it returns. */
int vb_inlet_add(struct vb_wire *wire, const struct vb_addr *addr, int fd);
void vb_inlet_remove(struct vb_inlet *inlet);

/* wire_datagram.c */

void vb_wire_receive_multicast(struct vb_wire *wire, const struct vb_packet *packet);
