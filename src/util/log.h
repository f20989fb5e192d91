/*
 * One-line messages on stderr. They leave errno alone, take no lock and are no cancellation
 * points. VERBENA_LOG is `off`, `warn` (the default) or `debug`.
 */
#pragma once

#include "util/base.h"

/* Reports a failure with the system's reason for `err`, a positive errno. Returns -err. */
#define vb_fail(err, ...) vb_negative_errno(vb_log_failure(err, __VA_ARGS__))

/* Reports something in the caller's own words. */
void vb_warn(const char *format, ...) VB_PRINTF(1, 2);

/* For detail that only VERBENA_LOG=debug shows. */
void vb_debug(const char *format, ...) VB_PRINTF(1, 2);

/*
 * Refuses a call that programs use to probe: explains at debug level, and returns -err. ENOMEM is
 * no probe but a limit that has been reached, so that is reported, once for a run of the same.
 */
#define vb_refuse(err, ...) (vb_log_refusal(err, __VA_ARGS__), -(err))

/* For the command: VERBENA_LOG=off is meant for the library, and hides none of its own errors. */
void vb_log_never_off(void);

void vb_log_refusal(int err, const char *format, ...) VB_PRINTF(2, 3);
int vb_log_failure(int err, const char *format, ...) VB_PRINTF(2, 3);

/* Never 0, even if a failed call left errno so. */
static inline int vb_negative_errno(int err)
{
	int negative = -err;

	return negative < 0 ? negative : -5 /* EIO */;
}
