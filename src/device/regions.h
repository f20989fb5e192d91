/* Registering the program's memory. Under the device's lock. */
#pragma once

#include "device/device.h"

/* After vb_ipc_open. Close it even on failure. */
int vb_regions_open(struct vb_device *device);
void vb_regions_close(struct vb_device *device);

/* The doorbell has rung. Before vb_ipc_process_events, which forgets peers that have `exited`. */
void vb_regions_process_events(struct vb_device *device, bool exited);

/* For vb_hca_ops. */
void vb_regions_evict(struct vb_hca *hca, struct vb_qp_shared *qp);

/* -EFAULT unless the memory exists, with the rights that the region asks for. */
int vb_region_validate(const struct vb_region *region);

/* Each takes a region that has been validated. */
int vb_region_register(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region);
int vb_region_change(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region);

/* Nothing lands in the region after this has returned 0. */
int vb_region_deregister(struct vb_mr *mr);

/* Waits for peers that may still be using a key which has just been withdrawn. */
void vb_region_await_peers(struct vb_device *device);
