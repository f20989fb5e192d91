/* The process that starts a cluster's hosts, and holds their power switches. */
#pragma once

#include "cli/cluster/cluster.h"
#include "util/clock.h"

#include <sys/types.h>

enum vb_power_action {
	VB_POWER_REPORT,
	VB_POWER_CRASH,
	VB_POWER_RESTORE,
};

/* A message to the supervisor. It answers with a vb_power_state, once it has acted. */
struct vb_power_order {
	enum vb_power_action action;
	uint32_t host;
	vb_time at;	  /* from now */
	vb_time duration; /* until a crashed host is restored; 0 for good */
	vb_time period;	  /* 0 for once */
};

struct vb_power_state {
	int result; /* of the order: 0 or a negative errno */
	uint32_t hosts;
	uint32_t crashes; /* since the cluster began */
	bool down[VB_MAX_HOSTS];
};

/* Call it after vb_namespaces_enter. Returns once every host is up, with the supervisor's pid. */
pid_t vb_supervisor_start(const struct vb_cluster *cluster);

/* Returns when no process of the cluster is left. */
void vb_supervisor_stop(pid_t pid);
