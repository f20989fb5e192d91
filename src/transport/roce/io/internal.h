/* What the parts of a station share. */
#pragma once

#include "capture/capture.h"
#include "transport/roce/io/packet_io.h"

/* The most that one UDP call carries, over IPv4 or IPv6. */
#define VB_BATCH_BYTES 65507

struct vb_inbox *vb_inbox_new(void);

/* Asks the gate, which has a fabric. Counts a loss, and sets `fate` as vb_gate_admit does. */
bool vb_station_admit(struct vb_station *station, const struct vb_packet *packet, bool inbound,
		      struct vb_fate *fate);
void vb_station_hold(struct vb_station *station, const struct vb_packet *packet, bool inbound,
		     const struct vb_fate *fate);

/* For packets that are past the gate. */
void vb_station_send_alone(struct vb_station *station, const struct vb_packet *packet);
void vb_station_deliver(struct vb_station *station, const struct vb_packet *packet, vb_time now);
