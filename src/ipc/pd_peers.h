/*
 * Memory operations in the memory of a PD peer: see core/mem_op.h. As an initiator would, the
 * process checks the key in the PD peer's queue memory and copies by itself. Where it may not, it
 * asks by message. Under the device's lock.
 */
#pragma once

#include "core/mem_op.h"
#include "ipc/peer.h"

/* Prepares this process's own queue memory for visits. */
void vb_pd_peers_admit(struct vb_queue_mem *queue_mem);

/* From now on each of the two looks among the other's keys. */
void vb_ipc_add_pd_peer(struct vb_ipc *ipc, vb_process_id process);

/* For vb_queue_mem_ref_ops.send_mem_op. */
enum vb_cause vb_pd_peers_run(struct vb_queue_mem_ref *mem_ref, const struct vb_mem_op *mem_op,
			      void *data);

/* Runs the memory operation in a message. */
void vb_pd_peer_answer(struct vb_peer *caller, void *message);
