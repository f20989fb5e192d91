/* Lists a device's objects for `rdma resource`. Under the device's lock. */
#pragma once

#include "verbs/objects.h"

/* `contexts` is the list of all the process's. */
void vb_census_answer(struct vb_device *device, uint32_t census, struct vb_list *contexts);
