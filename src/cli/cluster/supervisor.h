/* The process that starts a cluster's hosts, and holds their power switches. */
#pragma once

#include "cli/cluster/cluster.h"
#include "util/clock.h"

#include <sys/types.h>

/* A message to the supervisor. It answers with an int, 0 or a negative errno, once it has acted. */
struct vb_power_order {
	uint32_t host;
	bool on;
	vb_time at;	  /* from now */
	vb_time duration; /* until a crashed host is restored; 0 for good */
	vb_time period;	  /* 0 for once */
};

/* Call it after vb_namespaces_enter. Returns once every host is up, with the supervisor's pid. */
pid_t vb_supervisor_start(const struct vb_cluster *cluster);

/* Returns when no process of the cluster is left. */
void vb_supervisor_stop(pid_t pid);
