/* Whether peers on this host map a region, and if not, why not. */
#pragma once

#include "util/base.h"

/* Whether memory/resume.c is written for this processor. */
#if defined(__x86_64__)
#define VB_CAN_STOP_THREADS true
#else
#define VB_CAN_STOP_THREADS false
#endif

enum vb_map_status {
	/* These three are settled at registration. */
	VB_MAP_NO_NEED,
	VB_MAP_SWITCHED_OFF,
	VB_MAP_ON_DEMAND,

	VB_MAP_MAPPED, /* its hot parts, at least */
	VB_MAP_COLD,
	VB_MAP_UNTOUCHED,
	VB_MAP_BUSY,
	VB_MAP_NOT_ANONYMOUS,
	VB_MAP_NO_FILE,
	VB_MAP_STACK,
	VB_MAP_ADVISED,
	VB_MAP_THREADS,
	VB_MAP_PINNED,
	VB_MAP_FILE_LIMIT,
	VB_MAP_TOO_LARGE,
	VB_MAP_TOO_MANY,
	VB_MAP_REFUSED,
	VB_MAP_UNMAPPED,
	VB_MAP_VALGRIND,
};

static inline bool vb_map_status_can_change(enum vb_map_status map_status)
{
	return map_status >= VB_MAP_MAPPED;
}

/* For people: what stands in the way, and after a semicolon how to mend it. */
const char *vb_map_status_text(enum vb_map_status map_status);
