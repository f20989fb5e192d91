/* Where the command and the library are, in a build tree or in an installed one. */
#pragma once

#include <limits.h>

#define VB_LIBRARY_NAME "libverbena-preload.so"

/* Each gives an absolute path, or reports its failure and returns a negative errno. */

/* The `verbena` that belongs with the calling code, unless VERBENA_HUB names another. */
int vb_locate_command(char path[PATH_MAX]);

/* The preload library that belongs with the `verbena` at `command`. */
int vb_locate_library(char path[PATH_MAX], const char *command);
