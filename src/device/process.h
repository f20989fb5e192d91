/*
 * What a process has once, from its first open device to its last: the worker thread and its
 * loop, the list of devices, and what fork and exit do to them. Call these with no lock held.
 */
#pragma once

#include "device/device.h"

/* One of `config.devices`, opened for its first user and closed after its last. */
int vb_device_get(struct vb_device **device, unsigned index, const struct vb_device_ops *ops);
void vb_device_put(struct vb_device *device);

/*
 * Gives a QP the socket that the hub has connected for it, before the call or the event that
 * brought the socket returns to the program. It owns `fd` whatever happens. A negative errno fails
 * that call, or turns that event into RDMA_CM_EVENT_CONNECT_ERROR.
 */
int vb_process_take_over(const struct vb_handover *handover, int fd);
