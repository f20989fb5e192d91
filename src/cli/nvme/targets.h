/* The running NVMe targets of a runtime directory, for `verbena stat` and `verbena fault`. */
#pragma once

#include "cli/output.h"

/* Adds "nvme_targets" to a snapshot. The next two print that member. */
void vb_nvme_targets_add(json_object *snapshot, const char *dir);
void vb_nvme_targets_print(json_object *snapshot);
void vb_nvme_targets_print_prometheus(json_object *snapshot);

/* Before a power cut is injected: 1 after a message if there are targets and none can have it. */
int vb_nvme_targets_check_power_cut(const char *dir);

/*
 * After the fabric's plan has changed at `since`: returns once the targets have acted on it, and
 * says what a power cut has done to their files. Returns their number.
 */
size_t vb_nvme_targets_refresh(const char *dir, vb_time since);
