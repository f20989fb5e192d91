/* A process's device: its verbs objects, its link to the hub, its transports and their thread. */
#pragma once

#include "core/qp.h"
#include "fabric/filter.h"
#include "hub/protocol/client.h"
#include "util/loop.h"

/* An open device has one thread, which its lock holds still. */
#define VB_OWN_THREADS 1

struct vb_shm;
struct vb_wire;
struct vb_stream;
struct vb_faults;

struct vb_device;

/* What the layer above does for a device. Each is called under the device's lock. */
struct vb_device_ops {
	void (*announce)(struct vb_device *device, const struct vb_event *event);
	/* For another process's vb_shm_ask. */
	void (*answer)(struct vb_hca *hca, vb_process_id asker, void *question);
	/* After a vb_shm_nudge, or else when a process has gone. */
	void (*news)(struct vb_device *device, bool nudged);
};

struct vb_device {
	struct vb_hca hca;
	struct vb_loop loop; /* its lock is "the device's lock" */
	const struct vb_config *config;
	struct vb_link *link;
	struct vb_host *host;
	struct vb_port port; /* a copy, kept current under the lock */

	struct vb_shm *shm;
	struct vb_wire *wire;	  /* transport/roce/transport.h */
	struct vb_stream *stream; /* transport/iwarp/transport.h */
	struct vb_faults *faults; /* device/faults.h */
	struct vb_gate gate;

	const struct vb_device_ops *ops;

	atomic_bool dead; /* after a fatal event, or in a forked child */
	bool inherited;	  /* this is a forked child's copy of its parent's device */
	uint64_t segment_bytes;
	struct vb_watch doorbell, hub_watch;
	struct vb_timer attend_again;
	uint32_t departures, port_version; /* of the host's, as last acted on */
	pthread_t thread;
	bool stopping;
	uint32_t users;
	_Atomic vb_time
		explained_at; /* the second in which failures were last explained, and how many */
	atomic_uint explained;
};

static inline struct vb_device *vb_device_of(const struct vb_hca *hca)
{
	return vb_container_of(hca, struct vb_device, hca);
}

/* The process's device, opened for its first user and closed after its last. */
int vb_device_get(struct vb_device **device, const struct vb_device_ops *ops);
void vb_device_put(struct vb_device *device);

/*
 * For hooks on libc, with no lock held: makes a range of the address space ordinary memory again
 * before the program discards or moves it.
 */
void vb_device_release_pages(uint64_t addr, uint64_t length);

/* Under the lock: raises IBV_EVENT_DEVICE_FATAL, and flushes every QP. There is no way back. */
void vb_device_fail(struct vb_device *device, const char *reason);

/*
 * Calls `act` under the lock on the QP with this number, if this process has it. Returns what
 * `act` returns, or -ENOENT. For the connection manager, which knows QPs only by number.
 */
int vb_device_with_qp(uint32_t qpn, int (*act)(struct vb_device *, struct vb_qp *, void *),
		      void *argument);
