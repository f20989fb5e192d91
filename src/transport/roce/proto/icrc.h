/* The invariant CRC: IBTA volume 1, annex A17.3.3. Lengths run from the BTH to the ICRC's end. */
#pragma once

#include "transport/roce/proto/packet.h"

/* Puts a packet together in `bytes`, with its padding and its ICRC. */
void vb_icrc_write(const struct vb_tx_packet *tx, uint16_t ip_id, uint8_t *bytes);

/* The same for a run (see vb_roce_io_ops.send_run), end to end and with rising IDs. */
void vb_icrc_write_run(const struct vb_tx_packet *tx, uint32_t count, uint16_t ip_id,
		       uint8_t *bytes);

/* Writes the last four of `length` bytes, which hold at least a BTH. */
void vb_icrc_seal(const struct vb_flow *flow, uint16_t ip_id, uint8_t *bytes, uint32_t length);

/* Gives a packet that was sealed for IPv4 ID 0 another. An ICRC that was wrong stays wrong. */
void vb_icrc_renumber(const struct vb_flow *flow, uint16_t ip_id, uint8_t *bytes, uint32_t length);

/*
 * Linux's rxe counts the headers of a FLUSH twice in its ICRC, and drops one that is sealed as the
 * specification says. This turns a sealed FLUSH into rxe's form; vb_icrc_check accepts both.
 */
void vb_icrc_seal_again(uint8_t *bytes, uint32_t length);

/* Returns the IPv4 ID under which the ICRC is right, or -1. Any length is safe. */
int vb_icrc_check(const struct vb_packet *packet);

/* The same for a packet of a possible length, as its payload moves down to `to`. It has only a BTH.
 */
int vb_icrc_check_and_move(const struct vb_packet *packet, uint8_t *to);
