/*
 * An NVMe over Fabrics target: one subsystem on one address.
 *
 * The thread that calls vb_nvme_target_run accepts connections and serves every admin queue.
 * Each I/O queue has a thread of its own. Errors are negative errnos, after a message.
 */
#pragma once

#include "nvme/names.h"

struct vb_nvme_target_config {
	struct vb_nvme_endpoint listen;
	const char *nqn; /* NULL derives one from the machine and the first path */
	char *const *paths;
	unsigned path_count;
	char *const *allowed_hosts; /* outlives the target; with none, any host may connect */
	unsigned allowed_host_count;
	bool read_only;
};

struct vb_nvme_target;
struct vb_nvme_subsystem;

/* Opens the disks and listens. */
int vb_nvme_target_open(const struct vb_nvme_target_config *config, struct vb_nvme_target **target);

const struct vb_nvme_subsystem *vb_nvme_target_subsystem(const struct vb_nvme_target *target);

/* Serves until the RDMA device fails or `stop_fd`, which may be -1, is readable. */
int vb_nvme_target_run(struct vb_nvme_target *target, int stop_fd);

/* Disconnects the hosts and syncs the disks. The target is gone even if that fails. */
int vb_nvme_target_close(struct vb_nvme_target *target);
