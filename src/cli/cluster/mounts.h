/* What a cluster changes in the user's files. All of it is mounts, which nobody outside sees. */
#pragma once

#include "cli/cluster/cluster.h"

/* Makes VB_CLUSTER_DIR, and has ssh lead to the hosts. */
int vb_mounts_for_cluster(void);

/* Adds the hosts to /etc/hosts. */
int vb_mounts_provide_names(const struct vb_cluster *cluster);

/* For a host's init, in its new namespaces: its /proc, /sys, /dev/shm, name and boot id. */
int vb_mounts_for_host(unsigned host);

/* Mounts the hub's tree, which is under `root`, as the host's /sys/class/infiniband. */
int vb_mounts_show_devices(const char *root);
