/* What a cluster changes in the user's files. All of it is mounts, which nobody outside sees. */
#pragma once

#include "cli/cluster/cluster.h"

/* Makes VB_CLUSTER_DIR, and has names resolve and ssh lead to the hosts. */
int vb_mounts_for_cluster(const struct vb_cluster *cluster);

/* For a host's init, in its new namespaces: its /proc, /sys, /dev/shm, name and boot id. */
int vb_mounts_for_host(unsigned host);

/* The host's folder, whose sys/class/infiniband is what the host has at that path. */
struct vb_host_folder {
	char path[64];
};

struct vb_host_folder vb_host_folder(unsigned host);
