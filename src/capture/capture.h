/*
 * A pcap file of raw IP packets, to which any number of processes append. Sockets show no IP, UDP
 * or TCP headers, so those are made up from what is known. Calls on one capture must not overlap.
 */
#pragma once

#include "transport/roce/proto/packet.h"

struct vb_capture;

/* Creates the file or adds to it. Reports its failures. */
int vb_capture_open(struct vb_capture **capture, const char *path);

/* `capture` may be NULL. A forked child may call it too. */
void vb_capture_close(struct vb_capture *capture);

void vb_capture_roce(struct vb_capture *capture, const struct vb_packet *packet);

#define VB_TCP_FIN 0x01
#define VB_TCP_SYN 0x02
#define VB_TCP_PSH 0x08
#define VB_TCP_ACK 0x10

struct vb_tcp_segment {
	struct vb_addr source, dest;
	uint16_t source_port, dest_port;
	uint32_t sequence, acknowledged;
	uint8_t flags;
	const void *bytes;
	size_t length; /* what one IP packet cannot hold becomes several */
};

void vb_capture_tcp(struct vb_capture *capture, const struct vb_tcp_segment *segment);

/*
 * So that a packet is recorded once when both ends write to one file, a sender claims its address
 * and port, until it closes the capture, and a receiver skips what another has claimed.
 */
void vb_capture_claim(struct vb_capture *capture, const struct vb_addr *source, uint16_t port);
bool vb_capture_is_claimed(struct vb_capture *capture, const struct vb_addr *source, uint16_t port);
