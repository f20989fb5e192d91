/* A queue with whatever drives it: the target's loop for an admin queue, or else a thread. */
#pragma once

#include "nvme/target/queue.h"
#include "util/loop.h"

/* The target's connections, and what they share. It belongs to the loop's thread. */
struct vb_nvme_transport {
	struct vb_nvme_subsystem subsystem;
	struct vb_loop loop;
	struct vb_list connections;
	unsigned connection_count;
	struct vb_watch reaper; /* an eventfd, signalled when a connection has stopped */
};

/* Accepts or rejects a connection request that came to `port`, and takes over its id. */
void vb_nvme_transport_admit(struct vb_nvme_transport *transport, struct vb_nvme_port *port,
			     const struct vb_nvme_event *event);

/* Asks the connection that has this id to stop. */
void vb_nvme_transport_drop(struct rdma_cm_id *id);

/*
 * Frees the connections that have stopped. Unless `why` is NULL, it stops the others for that
 * reason, and waits for them.
 */
void vb_nvme_transport_reap(struct vb_nvme_transport *transport, const char *why);
