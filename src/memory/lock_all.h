/*
 * mlockall(MCL_CURRENT) for the program's own memory. Queue memory and the peers' extents are large
 * and sparse: locking them would fill them in, and count them against RLIMIT_MEMLOCK.
 */
#pragma once

#include "util/base.h"

/* Takes mlockall's flags, with MCL_CURRENT. Returns 0 or a negative errno. It needs no lock. */
int vb_lock_all(int flags);
