#include "cli/output.h"

#include "util/log.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#define BAR_WIDTH 30
#define REDRAW_INTERVAL (100 * VB_MS)

static json_object *add(json_object *parent, const char *key, json_object *value)
{
	if (key)
		json_object_object_add(parent, key, value);
	else
		json_object_array_add(parent, value);
	return value;
}

json_object *vb_json_document(void)
{
	json_object *document = json_object_new_object();

	vb_json_uint(document, "version", 1);
	return document;
}

json_object *vb_json_object(json_object *parent, const char *key)
{
	return add(parent, key, json_object_new_object());
}

json_object *vb_json_array(json_object *parent, const char *key)
{
	return add(parent, key, json_object_new_array());
}

void vb_json_string(json_object *parent, const char *key, const char *value)
{
	add(parent, key, value ? json_object_new_string(value) : NULL);
}

void vb_json_uint(json_object *parent, const char *key, uint64_t value)
{
	add(parent, key, json_object_new_uint64(value));
}

void vb_json_known_uint(json_object *parent, const char *key, uint64_t value)
{
	add(parent, key, value ? json_object_new_uint64(value) : NULL);
}

void vb_json_bool(json_object *parent, const char *key, bool value)
{
	add(parent, key, json_object_new_boolean(value));
}

void vb_json_double(json_object *parent, const char *key, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.9g", value);
	add(parent, key, isfinite(value) ? json_object_new_double_s(value, text) : NULL);
}

int vb_json_print(json_object *document)
{
	int style =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
	const char *text = json_object_to_json_string_ext(document, style);
	bool failed = !text || puts(text) < 0 || fflush(stdout) != 0;

	if (failed)
		vb_log_failure(errno, "cannot write the output");
	json_object_put(document);
	return failed;
}

struct vb_quantity_text vb_format_quantity(double value, const char *unit)
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T", "P", "E" };
	struct vb_quantity_text out;
	size_t step = 0;
	int decimals;

	for (; value >= 999.5 && step + 1 < VB_LEN(prefixes); step++)
		value /= 1000;
	decimals = value >= 99.95 || (!step && value == floor(value)) ? 0 : value >= 9.995 ? 1 : 2;
	snprintf(out.text, sizeof(out.text), "%.*f%s%s%s", decimals, value,
		 step || *unit ? " " : "", prefixes[step], unit);
	return out;
}

struct vb_quantity_text vb_format_size(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	struct vb_quantity_text out;
	double value = (double)bytes;
	size_t step = 0;

	for (; value >= 1024; step++)
		value /= 1024;
	snprintf(out.text, sizeof(out.text), "%.*f %s", value == floor(value) ? 0 : 1, value,
		 units[step]);
	return out;
}

void vb_progress_start(struct vb_progress *progress, const char *label, uint64_t total)
{
	*progress = (struct vb_progress){ label, total, isatty(STDERR_FILENO), vb_now(), 0 };
	vb_progress_update(progress, 0);
}

void vb_progress_update(struct vb_progress *progress, uint64_t done)
{
	vb_time now = progress->shown ? vb_now() : 0;
	double share = done < progress->total ? (double)done / (double)progress->total : 1;
	double elapsed = (double)(now - progress->started_at) / VB_SECOND;
	char bar[BAR_WIDTH + 1] = "", left[32] = "";

	if (!progress->shown || now < progress->drawn_at + REDRAW_INTERVAL)
		return;
	progress->drawn_at = now;
	for (int i = 0; i < BAR_WIDTH; i++)
		bar[i] = i < share * BAR_WIDTH ? '#' : '.';
	if (share > 0 && elapsed > 1)
		snprintf(left, sizeof(left), ", %.0f s left", elapsed / share - elapsed);
	fprintf(stderr, "\r%s [%s] %3.0f%%%s\033[K", progress->label, bar, 100 * share, left);
}

void vb_progress_finish(struct vb_progress *progress)
{
	if (progress->shown)
		fputs("\r\033[K", stderr);
	progress->shown = false;
}
