/* The transports that a device has open. Under the device's lock. */
#pragma once

#include "device/device.h"

/* Sets `device->transports[id]`, unless it is set. It stays until the device closes. */
int vb_transport_open(struct vb_device *device, enum vb_transport_id id);

/* Each calls that function of every open transport: see struct vb_transport_ops. */
void vb_transports_process_events(struct vb_device *device, bool peers_exited);
void vb_transports_flush(struct vb_device *device);
void vb_transports_close(struct vb_device *device);
