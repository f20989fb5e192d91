/* What the fabric's tests share. */
#pragma once

#include "fabric/fabric.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Fails the test unless this is a good fault file. The plan holds until the next call. */
const struct vb_plan *plan_from(const char *format, ...) VB_PRINTF(1, 2);
