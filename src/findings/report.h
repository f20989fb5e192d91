/*
 * The file of --check-report: one JSON document, to which all processes of a run add under a
 * lock. It is whole after each addition, so a process that is killed loses only its counts.
 */
#pragma once

#include "util/base.h"

#include <sys/types.h>

/* Empties or makes the file, unless a running program reports to it. 0, or a logged error. */
int vb_report_begin(const char *path);

/* Says that this process reports to the file, for as long as it lives. */
void vb_report_join(const char *path);

/* Adds a finding, given all its members but `count`. Returns where it lies, or a logged error. */
off_t vb_report_add(const char *path, const char *members);

void vb_report_set_count(const char *path, off_t where, uint64_t count);
