/*
 * Calls from one process to another, which must be running. The caller writes a message in its own
 * queue memory and waits; the other answers in place. Under the device's lock.
 */
#pragma once

#include "ipc/peer.h"

#define VB_RPC_MESSAGE_BYTES (VB_SCRATCH_BYTES + 512)

/* For a process that has begun to answer, or that the caller cannot do without. */
#define VB_LAST_PATIENCE_US 5000000

/* Where to write a message of this kind, and to read its answer. NULL if there is no memory. */
void *vb_rpc_message(struct vb_ipc *ipc, enum vb_rpc_kind kind);

/*
 * Returns 0 once it has been answered; -ESRCH if the peer is dead, -EAGAIN if it has not begun
 * within `patience_us`, or -ETIMEDOUT if it has begun and stopped.
 */
int vb_rpc_send(struct vb_peer *peer, enum vb_rpc_kind kind, uint32_t patience_us);

/* Answers the messages that other processes are waiting on. */
void vb_rpc_serve(struct vb_ipc *ipc);
