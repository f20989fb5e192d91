/* iWARP for a device: src/iwarp joined to TCP sockets. All under the device's lock. */
#pragma once

#include "device/device.h"

/* Gives a QP that is entering RTR the iWARP transport, as yet without a socket. */
int vb_stream_connect(struct vb_device *device, struct vb_qp *qp);

/* The rest are called only while `device->stream` is set. */

/* The doorbell has rung; `device->port` is current. */
void vb_stream_attend(struct vb_device *device);

/* If `device->inherited`, it only closes descriptors, and no lock is held. */
void vb_stream_close(struct vb_device *device);
