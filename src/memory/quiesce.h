/* Waiting for initiators that may be using memory which has just been withdrawn. */
#pragma once

#include "core/queue_mem_ref.h"

/*
 * Ends all rkey caches, and returns true once whoever was inside any QP has left. After a while it
 * calls off an initiator's cross-process copy and returns false: that one is stopped, and on
 * waking can still write to pages that it has mapped. `own_threads` also waits for threads of
 * this process. It needs no lock.
 */
bool vb_quiesce(struct vb_queue_mem_ref *mem_ref, bool own_threads);

/* Waits for this process's threads alone, in anyone's queue memory. False if one stays inside. */
bool vb_quiesce_self(struct vb_queue_mem_ref *mem_ref);

/* As vb_quiesce, for one QP, and for other processes only. */
bool vb_quiesce_qp(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp);
