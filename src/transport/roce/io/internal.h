/* What the parts of a packet I/O share. */
#pragma once

#include "capture/capture.h"
#include "transport/roce/io/packet_io.h"

#include <sys/uio.h>

/* The most that one UDP call carries, over IPv4 or IPv6. */
#define VB_BATCH_BYTES 65507

/* Packets begin this far into a buffer, so that what follows a BTH is aligned for vectors. */
#define VB_BUFFER_OFFSET 4

/* tx_socket.c */

/* `settled` means that the flow has the port that a socket got, and not the one it wanted. */
static inline bool vb_tx_socket_serves(const struct vb_tx_socket *sender,
				       const struct vb_flow *flow, bool settled)
{
	return (settled ? sender->port : sender->wanted_port) == flow->source_port &&
	       vb_addr_equal(&sender->addr, &flow->source);
}

struct vb_tx_socket *vb_tx_socket_find(struct vb_packet_io *io, const struct vb_flow *flow,
				       bool settled);
/* It may close and move others. Reports its failure, and returns NULL. */
struct vb_tx_socket *vb_tx_socket_open(struct vb_packet_io *io, const struct vb_flow *flow);
/* Sends `data` as datagrams of `size` bytes. Returns 0 or a positive errno. */
int vb_tx_socket_send(const struct vb_packet_io *io, struct vb_tx_socket *sender,
		      const struct vb_flow *flow, struct iovec data, uint16_t size);
/* Counts a failure to send, and explains the first of its kind. */
void vb_packet_io_report(struct vb_packet_io *io, const struct vb_flow *flow, int err);

/* faults.c */

/* As vb_fault_filter_admit, for a filter that has a fabric, at `judged_at`. It counts a loss. */
bool vb_packet_io_admit(struct vb_packet_io *io, const struct vb_packet *packet, bool inbound,
			struct vb_fault_action *action);
void vb_packet_io_hold(struct vb_packet_io *io, const struct vb_packet *packet, bool inbound,
		       const struct vb_fault_action *action);

/* send.c and receive.c */

/* For packets that are past the filter. One to send is sealed as a lone datagram. */
void vb_packet_io_send_held(struct vb_packet_io *io, const struct vb_packet *packet);
void vb_packet_io_deliver(struct vb_packet_io *io, const struct vb_packet *packet, vb_time now);

struct vb_inbox *vb_inbox_new(void);
