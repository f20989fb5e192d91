/*
 * Whether the kernel may have pinned pages of the program, and would go on using them after a
 * move. Pins cannot be listed, so this looks for what makes lasting ones. For jobs of stop.h.
 */
#pragma once

#include "util/base.h"

/* By the kernel's own count, and by the mapping of an io_uring or an AIO context. */
bool vb_pins_among_mappings(void);

/* By a ring among the descriptors of a thread. It takes a microsecond or two for each. */
bool vb_pins_among_descriptors(int thread);
