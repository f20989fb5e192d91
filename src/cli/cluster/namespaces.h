/* Getting the right to make hosts. */
#pragma once

#include "util/base.h"

#include <sys/types.h>

/*
 * Moves the caller to mount and network namespaces of its own, and its next child to a PID
 * namespace. Without root that takes a user namespace, in which the user keeps the same id. Returns
 * 0, or a negative errno that is not reported.
 */
int vb_namespaces_enter(void);

/* What to do when the namespaces, or a mount in them, are refused with this errno. */
const char *vb_namespaces_remedy(int err);

/* Writes a setting in /proc. Returns 0, or a negative errno that is not reported. */
int vb_write_setting(const char *path, const char *format, ...) VB_PRINTF(2, 3);

/* A numeric setting in /proc, or -1 if there is none. */
long vb_read_setting(const char *path);
