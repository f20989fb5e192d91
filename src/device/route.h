/* Which transport a QP or a datagram takes. Under the device's lock, unless noted. */
#pragma once

#include "device/device.h"

#define VB_FIRST_MULTICAST_LID 0xc000

/* For vb_hca_ops. */
int vb_route_connect(struct vb_hca *hca, struct vb_qp *qp);
int vb_route_resolve(struct vb_hca *hca, const struct ibv_ah_attr *attr, struct vb_path *path);

/* Whether this process and the one in a slot of its host use packets. Needs no lock. */
static inline bool vb_route_is_wired(const struct vb_device *device, uint32_t slot)
{
	const struct vb_host_process *process = &device->host->processes[slot];

	return device->hca.kind == VB_KIND_ROCE &&
	       (device->config->wire || (vb_load_acquire(&process->id) && process->wire));
}

/* Gives a UD QP, which is entering RTR, the transport that chooses anew for each request. */
int vb_datagram_connect(struct vb_device *device, struct vb_qp *qp);

/* Multicast groups. */
int vb_datagram_attach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group);
int vb_datagram_detach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group);

/* Copies out one group that the QP is attached to, if there is any. */
bool vb_datagram_group_of(const struct vb_device *device, uint32_t qpn, struct vb_addr *group);
