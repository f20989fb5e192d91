/* The sockets in VB_CLUSTER_DIR: one for each host, under its name, and the supervisor's. */
#pragma once

#include "cli/cluster/cluster.h"

#define VB_SUPERVISOR_SOCKET "supervisor"

/* Replaces any earlier socket of that name. */
int vb_cluster_listen(const char *name);

/* Does not report. -ECONNREFUSED if nobody listens there any more. */
int vb_cluster_connect(const char *name);

/* Finds the host with this name or address, from inside a cluster. Returns its number. */
int vb_cluster_find_host(const char *name);
