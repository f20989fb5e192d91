/* A running target as JSON: an entry of "nvme_targets" in `verbena stat --json`. */
#pragma once

#include "cli/output.h"
#include "nvme/target/subsystem.h"

/* On the admin queues' thread. Returns a new object. */
json_object *vb_nvme_status_describe(const struct vb_nvme_subsystem *subsystem);
