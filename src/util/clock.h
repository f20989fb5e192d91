/* Time, in nanoseconds. Layers that a simulator drives use the type and never the clock. */
#pragma once

#include <stdint.h>

typedef int64_t vb_time;

#define VB_US ((vb_time)1000)
#define VB_MS (1000 * VB_US)
#define VB_SECOND (1000 * VB_MS)
#define VB_NEVER INT64_MAX

/* CLOCK_MONOTONIC. */
vb_time vb_now(void);

/* Sleeps at most `duration`. It is no cancellation point, so a caller may hold locks. */
void vb_sleep(vb_time duration);
