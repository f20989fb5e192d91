/* PID 1 of a host. */
#pragma once

#include "cli/cluster/cluster.h"

/*
 * Call it as the first process of a PID namespace, in the switch's network, with signals blocked.
 * It makes the host, writes one byte to `ready_fd`, and serves `verbena on` until it is killed. It
 * returns only if the host could not be made.
 */
void vb_init_run(const struct vb_cluster *cluster, unsigned host, int ready_fd);
