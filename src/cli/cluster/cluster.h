/*
 * A cluster: hosts made of namespaces, on bridges, with no way out.
 *
 *   verbena cluster      has the user namespace and VB_CLUSTER_DIR, and stands in for COMMAND
 *     supervisor         PID 1 over all hosts, in the switch's network; starts and crashes them
 *       init of hostN    PID 1 of the host, with its network, name and mounts
 *         verbena hub
 *         session        one for each `verbena on`; its child is the program
 *
 * The kernel ends a PID namespace with its PID 1, and the rest with their last process, so nothing
 * is ever cleaned up by hand. Every process has one thread. Functions that return an int give 0 or
 * a descriptor, or a negative errno after one line that names the cause.
 */
#pragma once

#include "hub/protocol/rundir.h"
#include "util/host_name.h"

struct vb_cluster {
	unsigned hosts;
	unsigned devices; /* of each host */
};
