/* Failures: one line on stderr with the peer, the operation, the wait and the likely cause. */
#pragma once

#include "device/device.h"

/* For vb_hca_ops.failed. */
void vb_explain_request(struct vb_hca *hca, struct vb_qp *qp, enum ibv_wc_status status);

/* For a new address handle. No completion tells of a datagram that goes nowhere. */
void vb_explain_address(struct vb_device *device, const struct vb_path *path);

/* For the events that end a QP or a CQ; it says nothing of others. */
void vb_explain_event(struct vb_device *device, const struct vb_event *event);

/* Under the lock: raises IBV_EVENT_DEVICE_FATAL, and flushes every QP. There is no way back. */
void vb_device_fail(struct vb_device *device, const char *reason);
