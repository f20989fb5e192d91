/* The fault file. It needs libyaml, so only the `verbena` command has this. */
#pragma once

#include "fabric/values.h"

#define VB_FAULT_FILE_VERSION 1
#define VB_FAULT_FILE_BYTES (256 << 10)
#define VB_FAULT_FILE_DEPTH 8
#define VB_FAULT_FILE_EVENTS 1000

/*
 * Adds a file's settings and events to `plan`, which the caller has initialised. On failure
 * `*line` counts from 1, or is 0 if no line is to blame.
 */
bool vb_fault_file_parse(struct vb_plan *plan, const uint8_t *text, size_t length, size_t *line,
			 struct vb_complaint *complaint);

struct vb_fault_file {
	struct vb_plan plan;
	char problem[768]; /* "FILE: line N: cause" */
};

/* `file->plan` is as for vb_fault_file_parse. Returns 0, or a negative errno with `problem` set. */
int vb_fault_file_load(struct vb_fault_file *file, const char *path);

/* Returns 0, or a negative errno after one line that gives the file's line and the cause. */
int vb_fault_file_check(const char *path);
