/*
 * One NIC of a process: its verbs objects and its transports. Each has a link to the hub and a slot
 * of its own, so peers take two devices for two processes. process.c owns them. All share one loop,
 * whose lock is "the device's lock", and guards what is here.
 */
#pragma once

#include "transport/transport.h"

enum vb_transport_id {
	VB_TRANSPORT_SHM,
	VB_TRANSPORT_ROCE,
	VB_TRANSPORT_IWARP,
	VB_TRANSPORTS
};

struct vb_device;
struct vb_faults;
struct vb_regions;

/* What the layer above does for a device. */
struct vb_device_ops {
	void (*announce)(struct vb_device *device, const struct vb_event *event);
	/* For another process's vb_ipc_ask. */
	vb_answer_function *answer;
	/* After a vb_ipc_nudge, or else when a process has gone. */
	void (*news)(struct vb_device *device, bool nudged);
	/* Tells the hub of the device's objects: see hub/protocol/nldev.h. */
	void (*answer_census)(struct vb_device *device, uint32_t census);
};

struct vb_device {
	struct vb_nic nic;
	struct vb_config config; /* with this device selected */
	const struct vb_device_ops *ops;
	uint32_t users;					/* under the process's own lock */
	struct vb_transport *transports[VB_TRANSPORTS]; /* device/transports.h */
	struct vb_regions *regions;			/* device/regions.h */
	struct vb_faults *faults;			/* device/faults.h */
	vb_time opened_at;				/* likewise */
	uint32_t faults_version;			/* likewise: the host's, as last acted on */
	atomic_bool dead; /* after a fatal event, or in a forked child */

	uint64_t queue_mem_bytes;
	struct vb_watch doorbell, hub_watch;
	struct vb_timer events_again;
	bool takes_datagram_packets;
	uint32_t departures, census; /* of the host's, as last acted on */

	_Atomic vb_time explained_at; /* the second in which failures were last explained */
	atomic_uint explained;	      /* and how many */
	atomic_bool explained_lid;    /* see vb_explain_address */
};

static inline const char *vb_device_name(const struct vb_device *device)
{
	return vb_config_name(&device->config);
}

static inline struct vb_device *vb_device_of(const struct vb_hca *hca)
{
	return vb_container_of(hca, struct vb_device, nic.hca);
}

/* For a local path: whether the slot's QPs, if it has any, are on the device that it leads to. */
static inline bool vb_path_reaches_slot(const struct vb_device *device, const struct vb_path *path,
					uint32_t slot)
{
	const struct vb_host *host = device->nic.host;
	const struct vb_host_process *process = &host->processes[slot];

	return vb_likely(process->port == path->port) || !vb_load_acquire(&process->id) ||
	       (path->global && vb_port_has_gid(&host->ports[process->port], &path->dest));
}

/* `device` is zeroed, but for `config`, `ops`, `nic.loop` and `nic.client`. Close it even on
 * failure. */
int vb_device_open(struct vb_device *device);
void vb_device_close(struct vb_device *device);

/* In a forked child, with no lock. Objects stay in memory: the program may still point to them. */
void vb_device_disown(struct vb_device *device);

/* Sends what is being held back, so that no peer waits out a timeout for it. */
void vb_device_flush(struct vb_device *device);
