/* Text in columns that are as wide as their contents. */
#pragma once

#include "cli/output.h"

/* Zero it and set `headings` before use. */
struct vb_table {
	const char *const *headings; /* ends with NULL; a leading '>' aligns a column right */
	char **cells;
	size_t count, room;
};

/* Fills the next cell, row by row. */
void vb_table_add(struct vb_table *table, const char *format, ...) VB_PRINTF(2, 3);

/* Cells for members of a QP of the snapshot. */
void vb_table_add_qpn(struct vb_table *table, json_object *qp, const char *key);
void vb_table_add_peer(struct vb_table *table, json_object *qp);
void vb_table_add_transport(struct vb_table *table, json_object *qp);
void vb_table_add_round_trip(struct vb_table *table, json_object *qp);

/* Prints a blank line and the table, unless it is empty, and frees its cells. */
void vb_table_print(struct vb_table *table);
