/* What `verbena doctor` finds out about a machine. */
#pragma once

#include "hub/protocol/config.h"

enum vb_doctor_result {
	VB_DOCTOR_OK,
	VB_DOCTOR_LIMITED, /* Verbena works, at a cost */
	VB_DOCTOR_FAILED,
};

struct vb_diagnosis {
	enum vb_doctor_result result;
	char detail[PATH_MAX + 128];
	const char *cost, *mend; /* NULL if all is well */
};

struct vb_check {
	const char *name;
	void (*run)(struct vb_diagnosis *finding, const struct vb_config *config);
};

/* Ends with a NULL name. */
extern const struct vb_check vb_checks[];
