/* One NIC of a process: its verbs objects and its transports. Under the device's lock. */
#pragma once

#include "transport/transport.h"

/* A process with an open device has one thread of ours, which the device's lock holds still. */
#define VB_OWN_THREADS 1

enum vb_transport_id {
	VB_TRANSPORT_SHM,
	VB_TRANSPORT_ROCE,
	VB_TRANSPORT_IWARP,
	VB_TRANSPORTS
};

struct vb_device;
struct vb_faults;

/* What the layer above does for a device. */
struct vb_device_ops {
	void (*announce)(struct vb_device *device, const struct vb_event *event);
	/* For another process's vb_ipc_ask. */
	vb_answer_function *answer;
	/* After a vb_ipc_nudge, or else when a process has gone. */
	void (*news)(struct vb_device *device, bool nudged);
};

struct vb_device {
	struct vb_nic nic;
	const struct vb_device_ops *ops;
	struct vb_transport *transports[VB_TRANSPORTS]; /* device/transports.h */
	struct vb_faults *faults;			/* device/faults.h */
	atomic_bool dead; /* after a fatal event, or in a forked child */

	uint64_t queue_mem_bytes;
	struct vb_watch doorbell;
	struct vb_timer events_again;
	bool takes_datagram_packets;
	uint32_t departures; /* of the host's, as last acted on */

	_Atomic vb_time explained_at; /* the second in which failures were last explained */
	atomic_uint explained;	      /* and how many */
};

static inline struct vb_device *vb_device_of(const struct vb_hca *hca)
{
	return vb_container_of(hca, struct vb_device, nic.hca);
}

/* `device` is zeroed, but for `ops` and the process's part of `nic`. Close it even on failure. */
int vb_device_open(struct vb_device *device);
void vb_device_close(struct vb_device *device);

/* In a forked child, with no lock. Objects stay in memory: the program may still point to them. */
void vb_device_disown(struct vb_device *device);

/* Sends what is being held back, so that no peer waits out a timeout for it. */
void vb_device_flush(struct vb_device *device);
