/* What commands print: JSON, quantities and progress bars. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

#include <json-c/json.h>

/* A new object that holds "version": 1, the version of its format. */
json_object *vb_json_document(void);

/* Each adds a member to the object `parent`, or appends to the array `parent` if `key` is NULL. */
json_object *vb_json_object(json_object *parent, const char *key);
json_object *vb_json_array(json_object *parent, const char *key);
void vb_json_string(json_object *parent, const char *key, const char *value); /* NULL is null */
void vb_json_uint(json_object *parent, const char *key, uint64_t value);
void vb_json_known_uint(json_object *parent, const char *key, uint64_t value); /* 0 is null */
void vb_json_bool(json_object *parent, const char *key, bool value);
/* Nine significant digits; null unless finite. */
void vb_json_double(json_object *parent, const char *key, double value);

/* Prints a document on stdout and frees it. Returns an exit status. */
int vb_json_print(json_object *document);

/* For use within one expression. */
struct vb_quantity_text {
	char text[24];
};

/* Three significant digits and a decimal prefix: "31.2 GB/s" for `unit` "B/s", "1.20 M" for "". */
struct vb_quantity_text vb_format_quantity(double value, const char *unit);

/* "512 B", "4 KiB", "1.5 GiB". */
struct vb_quantity_text vb_format_size(uint64_t bytes);

/* A bar on stderr, drawn only on a terminal and at most ten times a second. */
struct vb_progress {
	const char *label;
	uint64_t total;
	bool shown;
	vb_time started_at, drawn_at;
};

void vb_progress_start(struct vb_progress *progress, const char *label, uint64_t total);
void vb_progress_update(struct vb_progress *progress, uint64_t done);
/* Erases the bar. */
void vb_progress_finish(struct vb_progress *progress);
