/* The kinds of finding that `verbena run --check` reports. docs/checker.md explains each. */
#pragma once

#include "util/base.h"

enum vb_finding_kind {
	VB_FINDING_SEND_BUFFER_CHANGED,
	VB_FINDING_RECEIVE_BUFFER_CHANGED,
	VB_FINDING_EARLY_READ,
	VB_FINDING_MISSING_FENCE,
	VB_FINDING_POSTED_TWICE,
	VB_FINDING_REGION_IN_USE,
	VB_FINDING_QP_IN_USE,
	VB_FINDING_AH_IN_USE,
	VB_FINDING_MEMORY_IN_USE,
	VB_FINDING_USE_AFTER_FREE,
	VB_FINDING_STALE_KEY,
	VB_FINDING_LOST_WAKEUP,
	VB_FINDING_UNACKNOWLEDGED_EVENTS,
	VB_FINDING_CQ_TOO_SMALL,
	VB_FINDING_NEVER_SIGNALED,
	/* From here on they are notes, which leave the exit status alone. */
	VB_NOTE_SHARED_BUFFER,
	VB_NOTE_DANGLING_KEY,
	VB_NOTE_LATE_RECEIVE,
	VB_NOTE_UNFINISHED,
	VB_NOTE_MEMLOCK,
	VB_NOTE_NIC_LIMIT,
	VB_FINDING_KINDS
};

static inline bool vb_finding_is_note(enum vb_finding_kind kind)
{
	return kind >= VB_NOTE_SHARED_BUFFER;
}

const char *vb_finding_name(enum vb_finding_kind kind);

/* One sentence on how to mend it. */
const char *vb_finding_advice(enum vb_finding_kind kind);
