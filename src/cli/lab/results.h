/* A run's finished trials, as text, as JSON and as a page. */
#pragma once

#include "cli/lab/trial.h"

#include <stdio.h>

#define VB_TABLE_COLUMNS 14

struct vb_cell {
	char text[24];
};

/* The figures of one part of the experiment, with a row for each trial. */
struct vb_lab_table {
	enum vb_lab_part part;
	const char *title, *note;
	const char *headings[VB_TABLE_COLUMNS]; /* they end with NULL */
	void (*fill)(struct vb_cell *cells, const struct vb_trial *trial);
};

#define VB_LAB_TABLES 3
extern const struct vb_lab_table vb_lab_tables[VB_LAB_TABLES];

/* The conditions, in a sentence or two. */
void vb_lab_describe(FILE *out, const struct vb_lab_setup *setup);

void vb_lab_print(struct vb_trial *const *trials, size_t count);

/* Returns an exit status. */
int vb_lab_print_json(struct vb_trial *const *trials, size_t count);

void vb_lab_write_page(FILE *out, struct vb_trial *const *trials, size_t count);
