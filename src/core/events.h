/*
 * What the owner of a QP does for responders, which may run in another process: announcing the
 * asynchronous events that they raise, and flushing the queues of a QP that they put in error.
 * Under the device's lock.
 */
#pragma once

#include "core/qp.h"

/* Returns false if a stopped peer is in the way; then call it again a little later. */
bool vb_hca_process_events(struct vb_hca *hca);

/* The same for one QP. */
bool vb_qp_process_events(struct vb_qp *qp);

/* After a process on this host has died. Then call vb_hca_process_events. */
void vb_hca_on_peer_exit(struct vb_hca *hca);
