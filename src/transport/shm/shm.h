/*
 * The transport between processes on one host. The initiator does the responder's work itself, on
 * the peer's queue memory, and reaches the peer's memory by the fastest way that is safe: mapped,
 * by a cross-process copy, or through a ring that the peer serves. Within shm/.
 */
#pragma once

#include "transport/transport.h"

struct vb_record;

/* Under the device's lock, but for the atomic and what never changes. */
struct vb_shm {
	struct vb_transport base;
	struct vb_hca *hca;
	struct vb_loop *loop;
	struct vb_ipc *ipc;
	bool strict;			   /* retry only when the specification's timers say so */
	atomic_bool cut_off[VB_MAX_PORTS]; /* by vb_path.port: that port is down, or ours is */
	uint32_t connection_serial;

	struct vb_poller poller;
	struct vb_list ringed;
	uint32_t rings_version;
	bool asleep;
	/* What the rings tell connections: a record has been answered; there is room again. */
	void (*answered)(struct vb_shm *shm, const struct vb_record *record);
	void (*resume)(struct vb_list *starved);
};

static inline struct vb_shm *vb_shm_of(struct vb_transport *transport)
{
	return vb_container_of(transport, struct vb_shm, base);
}

/* For vb_transport_ops. */
int vb_shm_connect(struct vb_transport *transport, struct vb_qp *qp);
enum vb_datagram_result vb_shm_send_datagram(struct vb_transport *transport,
					     struct vb_datagram *datagram);
