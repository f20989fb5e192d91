/*
 * Errands in the memory of a partner: see core/mem_op.h. As an initiator would, the process checks
 * the key in the partner's segment and copies by itself. Where it may not, it asks by letter.
 * Within shm/, and under the device's lock.
 */
#pragma once

#include "core/mem_op.h"
#include "ipc/peer.h"

/* Prepares this process's own segment for visits. */
void vb_partners_admit(struct vb_segment *segment);

/* For vb_view_ops.send_errand. */
enum vb_cause vb_partners_run(struct vb_view *view, const struct vb_errand *errand, void *data);

/* Runs the errand in a letter. */
void vb_partner_answer(struct vb_shm *shm, void *letter);
