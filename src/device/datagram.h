/* UD QPs, whose requests each choose a transport. Under the device's lock, unless noted. */
#pragma once

#include "device/device.h"

/* Whether this process and the one in a slot of its host use packets. Needs no lock. */
static inline bool vb_device_is_wired(const struct vb_device *device, uint32_t slot)
{
	const struct vb_host_process *process = &device->nic.host->processes[slot];

	return device->nic.hca.kind == VB_KIND_ROCE &&
	       (device->nic.config->wire || (vb_load_acquire(&process->id) && process->wire));
}

/* Gives a UD QP, which is entering RTR, the transport that chooses anew for each request. */
int vb_datagram_connect(struct vb_device *device, struct vb_qp *qp);

/* Multicast groups. */
int vb_datagram_attach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group);
int vb_datagram_detach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group);

/* Copies out one group that the QP is attached to, if there is any. */
bool vb_datagram_group_of(const struct vb_device *device, uint32_t qpn, struct vb_addr *group);

/* The doorbell has rung: perhaps a process with --wire is about to send datagrams. */
void vb_datagram_process_events(struct vb_device *device);
