/* The packets in which management datagrams travel between the QPs 1 of two devices. */
#pragma once

#include "core/counters.h"
#include "transport/roce/proto/packet.h"

#define VB_MAD_PAYLOAD_BYTES 256

/* Fills in all of `tx` but its flow. `mad` must last until `tx` has been written. */
void vb_mad_wrap(struct vb_tx_packet *tx, const uint8_t *mad, uint32_t psn);

/* Returns the MAD within a packet, or NULL; then `*fault` is the counter that says why. */
const uint8_t *vb_mad_unwrap(const struct vb_packet *packet, enum vb_counter *fault);
