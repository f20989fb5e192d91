/*
 * The UDP sockets that RoCEv2 needs, none of which takes privilege. `ifindex` is the device's
 * interface. Each function returns a close-on-exec socket or 0, or a negative errno without a
 * message.
 */
#pragma once

#include "util/addr.h"

/* Sends from `port`, or from one of the kernel's choice if that is taken; `port` says which. */
int vb_udp_open_sender(const struct vb_addr *addr, uint16_t *port, unsigned ifindex);

/* What a sender's packets have unless they ask for something else. */
#define VB_UDP_TRAFFIC_CLASS 2

/* Whether the kernel can cut one call's bytes into several datagrams. */
bool vb_udp_can_segment(int fd);

/* The first socket on an address's port 4791: -EADDRINUSE if there is any other. */
int vb_udp_open_first(const struct vb_addr *addr, unsigned ifindex);

/* One more on that port. They are numbered in order, for as long as none is closed. */
int vb_udp_open_next(const struct vb_addr *addr, unsigned ifindex);

/* Gives each packet to the socket that has its QP's slot for a number, or else to the first. */
int vb_udp_steer(int fd, uint32_t socket_count);

/* Receives one multicast group. */
int vb_udp_open_member(const struct vb_addr *group, unsigned ifindex);

/* Makes the receive buffer as large as is allowed. Returns how much payload it then holds. */
uint32_t vb_udp_enlarge(int fd);

/* Discards what is waiting. */
void vb_udp_drain(int fd);
