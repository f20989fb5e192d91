/*
 * Joins packets from the middle of one message, as a NIC's receive offload does for TCP, so that
 * the engine finds their QP, checks their key and takes its locks once.
 *
 * A joined packet is the first one's BTH, then all the payloads, then four bytes that mean nothing.
 * Each ICRC has been checked. Its `joined` is how many packets it stands for.
 */
#pragma once

#include "transport/roce/proto/packet.h"

/*
 * `packet` is the first of `count` of one length and flow, which lie end to end in `bytes`. Joins
 * those that follow it to it, in place, as far as they continue it. Returns how many are used up.
 * That includes one with a wrong ICRC, which ends the run and sets `*spoiled`.
 */
uint32_t vb_coalesce(struct vb_packet *packet, uint8_t *bytes, uint32_t count, bool *spoiled);
