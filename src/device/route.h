/* Which transport a QP takes. Under the device's lock. */
#pragma once

#include "device/device.h"

#define VB_FIRST_MULTICAST_LID 0xc000

/* For vb_hca_ops. */
int vb_route_connect(struct vb_hca *hca, struct vb_qp *qp);
int vb_route_resolve(struct vb_hca *hca, const struct ibv_ah_attr *attr, struct vb_path *path);

/* See vb_process_take_over. */
int vb_route_take_over(struct vb_qp *qp, const struct vb_handover *handover, int fd);
