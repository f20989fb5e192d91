/* Quantities as people type and read them. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

struct vb_unit {
	const char *name; /* matched in any letter case; "" allows a bare number */
	double scale;
};

/*
 * Reads a decimal number that is not negative and one of `units`, which end with a NULL name.
 * Blanks may stand around either. The locale plays no part.
 */
bool vb_parse_quantity(const char *text, const struct vb_unit *units, double *value);

/* "250us", "1.5 s", "2 minutes". Only 0 needs no unit. */
bool vb_parse_duration(const char *text, vb_time *duration);

struct vb_duration_text {
	char text[24];
};

/* Three significant digits: "537 ms". For use within one expression. */
struct vb_duration_text vb_format_duration(vb_time duration);
