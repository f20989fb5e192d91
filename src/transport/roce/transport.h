/* RoCEv2 for a device: src/roce joined to sockets. All under the device's lock. */
#pragma once

#include "core/sq.h"
#include "device/device.h"

/* Gives a connected QP, which is entering RTR, the RoCE transport. Reports why it cannot. */
int vb_wire_connect(struct vb_device *device, struct vb_qp *qp);

/* A UD QP is entering RTR on a device with --wire or --netdev: start receiving. */
int vb_wire_listen(struct vb_device *device);

/* Under the QP's lock too. Sends one started request; the caller completes it. */
enum ibv_wc_status vb_wire_send_datagram(struct vb_device *device, struct vb_qp *qp,
					 const struct vb_wqe *wqe);

/* A QP has been attached to a multicast group, or detached. */
int vb_wire_join(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group);
void vb_wire_leave(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group);

/* The rest are called only while `device->wire` is set. */

/* Sends all that is being held back: after a run of datagrams, and when the process exits. */
void vb_wire_flush(struct vb_device *device);

/* The doorbell has rung; `device->port` is current. */
void vb_wire_attend(struct vb_device *device);

/* If `device->inherited`, it only closes descriptors, and no lock is held. */
void vb_wire_close(struct vb_device *device);
