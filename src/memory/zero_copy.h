/*
 * A device's part in zero copy: see docs/memory.md. Under the device's lock, which holds the
 * worker still; each function takes the lock of the extents itself.
 */
#pragma once

#include "core/memory.h"
#include "memory/extents.h"

/* `exporter` is zeroed. Unless `exports`, it only keeps keys from reaching new mappings. */
void vb_zero_copy_open(struct vb_exporter *exporter, struct vb_ipc *ipc, bool exports);
void vb_zero_copy_close(struct vb_exporter *exporter);

/* Starts watching the memory of a new region. */
void vb_zero_copy_add(struct vb_exporter *exporter, struct vb_mr *mr, enum vb_map_status status);

/* After that: maps it at once if `eager`, or if there will be no later chance. */
void vb_zero_copy_offer(struct vb_exporter *exporter, struct vb_mr *mr, bool eager);

/* After vb_mr_revoke: returns once nothing more can land in the region. */
void vb_zero_copy_remove(struct vb_exporter *exporter, struct vb_mr *mr);

/* After that, before the key is used again. */
void vb_zero_copy_forget(struct vb_exporter *exporter, struct vb_mr *mr);

/* Waits for initiators, in one QP or in all, and cuts off one that is stopped. */
void vb_zero_copy_evict(struct vb_exporter *exporter, struct vb_qp_shared *qp);

/*
 * Serves hot chunks and tidies up. Returns how soon to call it again, or VB_NEVER. `threads_held`
 * is 1 on a thread of the program's, and 0 on the worker.
 */
vb_time vb_zero_copy_work(struct vb_exporter *exporter, unsigned threads_held);

/* Cheap, and needs no lock. */
bool vb_zero_copy_has_work(const struct vb_exporter *exporter);

/* Unmaps what peers have withdrawn, and if any have `exited` all of theirs. */
void vb_zero_copy_sweep(struct vb_exporter *exporter, bool exited);
