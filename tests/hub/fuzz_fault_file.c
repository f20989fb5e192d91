/* Any text is refused with a cause, or gives a plan that packets can cross. */
#include "fabric/fabric.h"
#include "fabric/words.h"
#include "hub/server/faults/file.h"
#include "lib/fuzz.h"

#include <stdlib.h>

static void cross(const struct vb_plan *plan, const uint8_t *data, size_t size)
{
	static struct vb_fabric_shared shared;
	static struct vb_fabric fabric;
	struct vb_envelope envelope = { .traffic_class = 2 };
	struct vb_fault_action action;

	vb_fabric_format(&shared, plan);
	vb_fabric_init(&fabric, &shared);
	vb_fabric_start(&fabric, 0);
	for (uint32_t i = 0; i < plan->fault_count; i++) {
		envelope.source = plan->faults[i].target.host;
		vb_fabric_carry(&fabric, &envelope, data, (uint32_t)size,
				vb_fabric_update(&fabric, plan->faults[i].at), &action);
		if (action.delay < 0 || !*vb_fault_format(&plan->faults[i]).text)
			abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct vb_plan plan;
	struct vb_complaint complaint = { "" };
	size_t line;

	vb_plan_init(&plan);
	if (vb_fault_file_parse(&plan, data, size, &line, &complaint))
		cross(&plan, data, size);
	else if (!*complaint.text)
		abort();
	return 0;
}
