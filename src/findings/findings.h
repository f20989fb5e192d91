/*
 * Findings: counted by kind and place, matched with the suppressions, and written to stderr and
 * the report. The caller serialises.
 */
#pragma once

#include "findings/settings.h"

#define VB_EXIT_FINDINGS 66

struct vb_finding {
	enum vb_finding_kind kind;
	struct vb_place *place; /* of the post, if it concerns a request */
	const char *place_label;
	struct vb_place *other; /* optional: of what went against the request */
	const char *other_label;

	uint32_t qpn;	     /* 0 for none */
	const char *request; /* such as "SEND"; NULL for none */
	uint64_t wr_id, request_length;
	uint64_t addr, length; /* the bytes at fault; a length of 0 for none */
	char text[256];	       /* what happened */
};

/* Loads the settings and all that findings need. NULL, after a message, if that fails. */
const struct vb_check_settings *vb_findings_init(void);

/* Counts the finding and returns true, if this place has had one of its kind. It is quick. */
bool vb_finding_repeats(enum vb_finding_kind kind, struct vb_place *place);

void vb_finding_report(const struct vb_finding *finding);

/* Whether a suppression would silence this kind here. It is quick after the first time. */
bool vb_finding_is_suppressed(enum vb_finding_kind kind, struct vb_place *place);

/* At exit: prints the counts, and returns the status that the process should end with. */
int vb_findings_conclude(int status);

/* In a forked child, which answers only for its own. */
void vb_findings_forget(void);
