/* What a device offers to its transports. `loop`'s lock is "the device's lock", and guards it. */
#pragma once

#include "fabric/filter.h"
#include "ipc/ipc.h"
#include "util/loop.h"

struct vb_nic {
	struct vb_hca hca;
	struct vb_loop *loop; /* the process's, which its devices share */
	struct vb_hub_client *client;
	struct vb_host *host;
	const struct vb_config *config;

	struct vb_ipc *ipc;
	struct vb_fault_filter filter;
	struct vb_port port; /* a copy of the hub's */
	uint32_t port_version;
	bool inherited; /* this is a forked child's copy of its parent's */
};
