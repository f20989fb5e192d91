/* `verbena fault crash HOST`, and the part of `verbena fault restore HOST` that starts it again. */
#pragma once

#include "fabric/words.h"

/* The first word is "crash" and the host; the others are its options. Returns an exit status. */
int vb_power_crash(const struct vb_word *words, size_t count);

/*
 * Before a fault goes to the fabric: refuses one for a host that the cluster lacks, and starts the
 * crashed hosts that a `restore` covers. Returns an exit status.
 */
int vb_power_prepare(const struct vb_fault *fault);
