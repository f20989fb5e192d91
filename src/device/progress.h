/* The progress thread, and what it does when the hub or a peer calls. Within device/. */
#pragma once

#include "device/device.h"

/* Neither is called with the lock held. */
int vb_progress_start(struct vb_device *device);
void vb_progress_stop(struct vb_device *device);

/* Under the lock: takes over the hub's description of the port, and announces what changed. */
void vb_progress_read_port(struct vb_device *device);
