/* Why a key check or a responder said no; iWARP's Terminate codes need the detail. */
#pragma once

enum vb_cause {
	VB_CAUSE_NONE,
	VB_CAUSE_KEY,
	VB_CAUSE_DOMAIN,
	VB_CAUSE_RIGHTS,
	VB_CAUSE_BOUNDS,
	VB_CAUSE_TOO_LONG,
	VB_CAUSE_ALIGNMENT,
	VB_CAUSE_OPERATION,
	VB_CAUSE_CANNOT_INVALIDATE,
	VB_CAUSE_BUSY, /* a stopped process is in the way */
};
