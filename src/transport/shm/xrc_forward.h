/*
 * XRC between processes. A request may name an SRQ of another process than the one that has the
 * receiving QP. The QP's process then hands each step over through its mailbox and waits, and the
 * SRQ's process takes it on a stand-in for the QP. Within shm/, and under the device's lock.
 */
#pragma once

#include "core/responder.h"
#include "ipc/peer.h"

/* For vb_view_ops.relay. */
void vb_relay_call(struct vb_view *view, struct vb_relay *relay);

/* Takes the step in a letter. */
void vb_relay_answer(struct vb_shm_peer *caller, void *letter);

/* Ends the stand-ins whose QPs receive no more, or all. */
void vb_relay_sweep(struct vb_shm *shm, bool all);
