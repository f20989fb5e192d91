/* What the parts of a packet I/O share. */
#pragma once

#include "capture/capture.h"
#include "transport/roce/io/packet_io.h"

/* The most that one UDP call carries, over IPv4 or IPv6. */
#define VB_BATCH_BYTES 65507

struct vb_inbox *vb_inbox_new(void);

/* Asks the filter, which has a fabric. Counts a loss, and sets `action` as vb_fault_filter_admit
 * does. */
bool vb_packet_io_admit(struct vb_packet_io *io, const struct vb_packet *packet, bool inbound,
			struct vb_fault_action *action);
void vb_packet_io_hold(struct vb_packet_io *io, const struct vb_packet *packet, bool inbound,
		       const struct vb_fault_action *action);

/* For packets that are past the filter. */
void vb_packet_io_send_alone(struct vb_packet_io *io, const struct vb_packet *packet);
void vb_packet_io_deliver(struct vb_packet_io *io, const struct vb_packet *packet, vb_time now);
