/*
 * XRC between processes. A request may name an SRQ of another process than the one that has the
 * receiving QP. The QP's process then hands each step over through its RPC queue and waits, and the
 * SRQ's process takes it on a proxy QP. Under the device's lock.
 */
#pragma once

#include "core/responder.h"
#include "ipc/peer.h"

/* For vb_queue_mem_ref_ops.xrc_forward. */
void vb_xrc_forward_call(struct vb_queue_mem_ref *mem_ref, struct vb_xrc_forward *xrc_forward);

/* Takes the step in a message. */
void vb_xrc_forward_answer(struct vb_peer *caller, void *message);

/* Ends the proxy QPs whose QPs receive no more, or all. */
void vb_xrc_forward_sweep(struct vb_ipc *ipc, bool all);
