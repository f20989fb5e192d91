/* Starting a hub from inside somebody else's program. */
#pragma once

#include "hub/protocol/config.h"

/*
 * Starts a hub, and waits until it listens or has found that another does. The program gets no
 * SIGCHLD and no child to wait for. Returns 0, or reports the failure.
 */
int vb_spawn_hub(const struct vb_config *config);
