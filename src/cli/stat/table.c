#include "cli/stat/table.h"

#include "cli/stat/snapshot.h"
#include "util/log.h"
#include "util/units.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_COLUMNS 16

void vb_table_add(struct vb_table *table, const char *format, ...)
{
	va_list args;
	int length = -1;

	if (table->count == table->room) {
		table->room = VB_MAX(2 * table->room, 64);
		table->cells = reallocarray(table->cells, table->room, sizeof(*table->cells));
	}
	va_start(args, format);
	if (table->cells)
		length = vasprintf(&table->cells[table->count++], format, args);
	va_end(args);
	if (length < 0) {
		vb_log_failure(ENOMEM, "cannot make a table");
		exit(1);
	}
}

void vb_table_add_qpn(struct vb_table *table, json_object *qp, const char *key)
{
	unsigned qpn = (unsigned)vb_member_uint(qp, key);

	if (qpn)
		vb_table_add(table, "0x%06x", qpn);
	else
		vb_table_add(table, "-");
}

void vb_table_add_peer(struct vb_table *table, json_object *qp)
{
	if (json_object_object_get(qp, "peer_address"))
		vb_table_add(table, "0x%06x@%s", (unsigned)vb_member_uint(qp, "peer_qpn"),
			     vb_member_text(qp, "peer_address"));
	else
		vb_table_add_qpn(table, qp, "peer_qpn");
}

void vb_table_add_transport(struct vb_table *table, json_object *qp)
{
	if (json_object_object_get(qp, "way"))
		vb_table_add(table, "%s/%s", vb_member_text(qp, "transport"),
			     vb_member_text(qp, "way"));
	else
		vb_table_add(table, "%s", vb_member_text(qp, "transport"));
}

void vb_table_add_round_trip(struct vb_table *table, json_object *qp)
{
	vb_time time = (vb_time)vb_member_uint(qp, "round_trip_ns");

	vb_table_add(table, "%s", time ? vb_format_duration(time).text : "-");
}

static void print_cell(const char *const *heading, int width, const char *text)
{
	bool right = **heading == '>', last = !heading[1];

	printf("%*s%s", right ? width : last ? 0 : -width, text, last ? "\n" : "  ");
}

static const char *title(const char *heading)
{
	return heading + (*heading == '>');
}

void vb_table_print(struct vb_table *table)
{
	int widths[MAX_COLUMNS];
	size_t columns = 0;

	for (; table->headings[columns]; columns++)
		widths[columns] = (int)strlen(title(table->headings[columns]));
	if (!table->count || !columns)
		return;
	for (size_t i = 0; i < table->count; i++)
		widths[i % columns] = VB_MAX(widths[i % columns], (int)strlen(table->cells[i]));
	putchar('\n');
	for (size_t i = 0; i < columns; i++)
		print_cell(&table->headings[i], widths[i], title(table->headings[i]));
	for (size_t i = 0; i < table->count; i++) {
		print_cell(&table->headings[i % columns], widths[i % columns], table->cells[i]);
		free(table->cells[i]);
	}
	free(table->cells);
	*table = (struct vb_table){ .headings = table->headings };
}
