/* The fault file. It needs libyaml, so only the `verbena` command has this. */
#pragma once

/* Returns 0, or a negative errno after one line that gives the file's line and the cause. */
int vb_fault_file_check(const char *path);
