/* RoCEv2 packets as they pass between an engine and whatever carries them. */
#pragma once

#include "core/request.h"

#define VB_ROCE_PORT 4791
#define VB_GSI_QPN 1
#define VB_ICRC_BYTES 4
#define VB_MAX_HEADER_BYTES 44 /* BTH, XRCETH and AtomicETH */
#define VB_MAX_PACKET_BYTES (VB_MAX_HEADER_BYTES + 4096 + VB_ICRC_BYTES)

/* The low bits of a traffic class: RFC 3168. */
#define VB_ECN_MASK 3
#define VB_ECN_CAPABLE 2
#define VB_ECN_CONGESTED 3

#define VB_USUAL_HOP_LIMIT 64

/*
 * What the IP and UDP headers say. ECMP hashes the addresses and the source port. As on Linux, only
 * multicast leaves with its own `hop_limit`: all else gets the route's, which a socket cannot see.
 */
struct vb_flow {
	struct vb_addr source, dest;
	uint32_t flow_label;
	uint16_t source_port;
	uint8_t traffic_class, hop_limit;
};

/*
 * One of 64 source ports, or lanes, for reaching a QP. No two remote processes get the same one,
 * because a receiving kernel may join a flow's packets and hand them all to the first one's owner.
 */
uint16_t vb_source_port(uint16_t salt, unsigned lane, uint32_t dest_qpn);

struct vb_flow vb_flow_along(const struct vb_path *path, uint16_t source_port);

/* A whole packet. The bytes are the UDP payload, from the BTH to the ICRC, and are borrowed. */
struct vb_packet {
	struct vb_flow flow;
	const uint8_t *bytes;
	uint32_t length;
	uint16_t ip_id;	    /* of IPv4, which the ICRC covers */
	bool ip_id_guessed; /* a socket cannot see it, so any ID that fits the ICRC is accepted */
	uint16_t joined;    /* see coalesce.h; 0 for a packet as it was on the wire */
};

/* A packet on its way out, whose payload is still where the program keeps it. */
struct vb_tx_packet {
	struct vb_flow flow;
	uint32_t length; /* as it will be, with padding and ICRC */
	uint32_t header_length;
	bool sealed_twice; /* see vb_icrc_seal_again */
	uint8_t header[VB_MAX_HEADER_BYTES];
	struct vb_spans payload;
};

/* Writes `tx->length` bytes, ICRC included, to `bytes`, and returns them as a packet. */
struct vb_packet vb_tx_packet_write(const struct vb_tx_packet *tx, uint16_t ip_id, uint8_t *bytes);

enum vb_packet_kind {
	VB_PACKET_SEND, /* on a connection */
	VB_PACKET_WRITE,
	VB_PACKET_READ_REQUEST,
	VB_PACKET_READ_RESPONSE,
	VB_PACKET_ATOMIC, /* either atomic, or ATOMIC WRITE */
	VB_PACKET_ATOMIC_RESPONSE,
	VB_PACKET_FLUSH,
	VB_PACKET_ACK,
	VB_PACKET_RNR_NAK,
	VB_PACKET_NAK,
	VB_PACKET_DATAGRAM,
	VB_PACKET_MAD, /* a datagram for QP 1 */
	VB_PACKET_CNP,
	VB_PACKET_MALFORMED,
};

/* Does not look at the ICRC. */
enum vb_packet_kind vb_packet_kind(const struct vb_packet *packet);

/* The size of the IP and UDP headers in front of a flow's packets. */
static inline uint32_t vb_flow_overhead(const struct vb_flow *flow)
{
	return vb_addr_is_ipv4(&flow->dest) ? 28 : 48;
}
