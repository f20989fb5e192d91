/*
 * Descriptors 0, 1 and 2 in a process that has closed them. The next file would take such a
 * number, and then receive whatever anybody prints.
 */
#pragma once

#include "util/base.h"

/*
 * Puts a stand-in on each of the three that is closed. Using it fails with EBADF, as before, and
 * it is closed again by exec. This takes no lock, leaves errno alone and is no cancellation point.
 */
void vb_std_fds_reserve(void);

/* False if descriptor 2 is some file that only happened to get that number. */
bool vb_std_fds_has_stderr(void);
