#include "rig.h"

#include "hub/server/faults/file.h"

#include <stdio.h>

const struct vb_plan *plan_from(const char *format, ...)
{
	static struct vb_plan plan;
	struct vb_complaint complaint;
	char text[1024];
	va_list args;
	size_t line;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	vb_plan_init(&plan);
	if (!vb_fault_file_parse(&plan, (uint8_t *)text, strlen(text), &line, &complaint))
		fail_msg("line %zu: %s", line, complaint.text);
	return &plan;
}
