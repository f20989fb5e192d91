/*
 * Where a process's RoCEv2 packets meet its sockets: batching, faults and capture, for a device
 * and for the hub alike. Everything runs under the loop's lock.
 */
#pragma once

#include "core/counters.h"
#include "fabric/filter.h"
#include "transport/roce/io/link_queue.h"
#include "transport/roce/proto/packet.h"

struct vb_packet_io;

struct vb_packet_io_ops {
	void (*receive)(struct vb_packet_io *io, const struct vb_packet *packet, vb_time now);
	/* Optional. A run of packets is over. */
	void (*received)(struct vb_packet_io *io, vb_time now);
	void (*count)(struct vb_packet_io *io, enum vb_counter counter, uint64_t amount);
	/* Optional. Whether packets to `dest` leave by `ifindex`, whatever the routes prefer. */
	bool (*is_pinned)(const struct vb_packet_io *io, const struct vb_addr *dest);
	bool coalesces; /* `receive` takes joined packets */
};

/* A socket for one source address and port. */
struct vb_tx_socket {
	struct vb_addr addr;
	uint16_t wanted_port, port;
	int fd;
	uint64_t used; /* when, as the packet I/O counts */
	struct vb_link_queue queue;
};

/* Datagrams of one flow that go in one call. All have one size, but the last may be shorter. */
struct vb_tx_batch {
	struct vb_flow flow;
	struct vb_tx_socket *sender;
	uint32_t count, size, length;
	uint8_t *bytes; /* within `memory` */
	uint8_t *memory;
};

#define VB_SENDERS 128

struct vb_packet_io {
	/* The owner may change these at any time. */
	unsigned ifindex;
	bool down; /* nothing goes out or comes in */

	const struct vb_packet_io_ops *ops;
	struct vb_fault_filter *filter;
	vb_time judged_at;   /* the delay in the latest fault action counts from here */
	bool delivered_held; /* since the filter began to release what is due */
	struct vb_capture *capture;

	struct vb_tx_batch batch;
	bool unbatched; /* the kernel or the interface has refused UDP_SEGMENT */
	int reported;	/* the errno of the latest failure to send that was reported */
	uint32_t sender_count;
	uint64_t uses;
	struct vb_tx_socket *latest;
	struct vb_tx_socket senders[VB_SENDERS];

	uint8_t *scratch; /* for one packet */
	struct vb_inbox *inbox;
};

/* `io` is zeroed.  Returns 0 or -ENOMEM. */
int vb_packet_io_init(struct vb_packet_io *io, const struct vb_packet_io_ops *ops,
		      struct vb_fault_filter *filter);

/* Sends nothing, so a forked child may call it too. */
void vb_packet_io_fini(struct vb_packet_io *io);

/* From now on, records packets in this file. Reports its failures. */
int vb_packet_io_capture(struct vb_packet_io *io, const char *path);
void vb_packet_io_stop_capturing(struct vb_packet_io *io);

/* The packet may wait for others until vb_packet_io_flush. A failure is counted, and is a loss. */
void vb_packet_io_send(struct vb_packet_io *io, const struct vb_tx_packet *tx);
/* As vb_roce_io_ops.send_run. */
bool vb_packet_io_send_run(struct vb_packet_io *io, const struct vb_tx_packet *tx, uint32_t count);
void vb_packet_io_flush(struct vb_packet_io *io);

/* How many bytes this host's link will take of a flow now. More is sent too, but may be lost. */
uint32_t vb_packet_io_room(struct vb_packet_io *io, const struct vb_flow *flow, vb_time now);

/* For the filter's `release`: sends or receives a packet that the fabric has held. */
void vb_packet_io_release(struct vb_packet_io *io, const struct vb_envelope *envelope,
			  const uint8_t *bytes, uint32_t length, vb_time now);

/* Takes some of what waits at a socket that is bound to `addr`. Returns whether there was any. */
bool vb_packet_io_receive(struct vb_packet_io *io, int fd, const struct vb_addr *addr, vb_time now);
