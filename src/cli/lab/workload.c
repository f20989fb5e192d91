#include "cli/lab/workload.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

static struct vb_lab_workload *workloads;

void vb_lab_register(struct vb_lab_workload *workload)
{
	struct vb_lab_workload **place = &workloads;

	while (*place && strcmp((*place)->name, workload->name) < 0)
		place = &(*place)->next;
	workload->next = *place;
	*place = workload;
}

const struct vb_lab_workload *vb_lab_workloads(void)
{
	return workloads;
}

const struct vb_lab_workload *vb_lab_find_workload(const char *name)
{
	const struct vb_lab_workload *workload = workloads;

	while (workload && strcasecmp(workload->name, name) != 0)
		workload = workload->next;
	return workload;
}

/* The lab reads the server's output until its end. */
void vb_lab_ready(void)
{
	dup2(STDERR_FILENO, STDOUT_FILENO);
}
