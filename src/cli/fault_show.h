/* The state of a fabric, for people and as JSON. */
#pragma once

#include "cli/output.h"
#include "fabric/fabric.h"

/* `file` is the fault file's path, or empty. */
void vb_fabric_print(struct vb_fabric *fabric, const char *file, vb_time now);
void vb_fabric_to_json(json_object *object, struct vb_fabric *fabric, const char *file,
		       vb_time now);
