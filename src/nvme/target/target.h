/*
 * An NVMe over Fabrics target: one subsystem, on one or more addresses.
 *
 * The thread that calls vb_nvme_target_run accepts connections and serves every admin queue.
 * Each I/O queue has a thread of its own. Errors are negative errnos, after a message.
 */
#pragma once

#include "nvme/names.h"

struct vb_nvme_target_config {
	struct vb_nvme_endpoint listen[VB_NVME_MAX_PATHS];
	unsigned listen_count;
	const char *nqn; /* NULL derives one from the machine and the first path */
	char *const *paths;
	unsigned path_count;
	char *const *allowed_hosts; /* outlives the target; with none, any host may connect */
	unsigned allowed_host_count;
	uint32_t block_size; /* 0 for 512, or for a block device's own */
	bool read_only;
};

struct vb_loop;
struct vb_nvme_target;
struct vb_nvme_subsystem;

/* Opens the disks and listens. */
int vb_nvme_target_open(const struct vb_nvme_target_config *config, struct vb_nvme_target **target);

struct vb_nvme_subsystem *vb_nvme_target_subsystem(struct vb_nvme_target *target);

/* The caller may add watches and timers, which then run on the admin queues' thread. */
struct vb_loop *vb_nvme_target_loop(struct vb_nvme_target *target);

/* Serves until the RDMA device fails or `stop_fd`, which may be -1, is readable. */
int vb_nvme_target_run(struct vb_nvme_target *target, int stop_fd);

/* On the loop. Ends every controller, and returns once no command can reach a disk any more. */
void vb_nvme_target_reset(struct vb_nvme_target *target, const char *why);

/* Disconnects the hosts and syncs the disks. The target is gone even if that fails. */
int vb_nvme_target_close(struct vb_nvme_target *target);
