/* Waiting for initiators that may be using memory which has just been withdrawn. */
#pragma once

#include "core/view.h"

/*
 * Returns true once whoever was inside the QP has left. After a while it calls off that
 * initiator's cross-process copy and returns false: it is stopped, and on waking can still write
 * to pages that it has mapped. `own_threads` also waits for threads of this process.
 */
bool vb_quiesce_qp(struct vb_view *view, struct vb_qp_shared *qp, bool own_threads);

/* The same for every QP. It needs no lock. */
bool vb_quiesce(struct vb_view *view, bool own_threads);
