/* The lab's report: one HTML file, with its charts in SVG, and no script or outside resource. */
#include "cli/lab/results.h"

#include "util/units.h"

#include <math.h>

#define MARGIN_LEFT 58
#define MARGIN_RIGHT 24
#define MARGIN_TOP 10
#define MARGIN_BOTTOM 28
#define CURVE_STEPS 400

static const char style[] =
	":root{color-scheme:light dark;--ink:#1d2330;--soft:#5c6575;--rule:#dde1e8;--paper:#fff;"
	"--p0:#c4372c;--p1:#c77700;--p2:#2a6fc9;--p3:#128a5b}"
	"@media(prefers-color-scheme:dark){:root{--ink:#e6e9ef;--soft:#9aa3b2;--rule:#363c48;"
	"--paper:#171a21;--p0:#ff7b70;--p1:#f0b04a;--p2:#6fb0ff;--p3:#4fd6a0}}"
	"body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
	"max-width:1040px;margin:2em auto;padding:0 1em}"
	"h1{margin:0}h2{margin:1.8em 0 .3em}p{color:var(--soft);margin:.4em 0}"
	".scroll{overflow-x:auto}table{font-size:14px;border-collapse:collapse;font-variant-"
	"numeric:tabular-nums}"
	"th,td{padding:.3em .5em;text-align:right;white-space:nowrap;"
	"border-bottom:1px solid var(--rule)}"
	"th:first-child,td:first-child{text-align:left;padding-left:0;font-weight:600}"
	".grid{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(100%,420px),1fr));"
	"gap:1em 1.5em;margin-top:.8em}figure{margin:0}figcaption{font-weight:600}"
	".cards{display:flex;flex-wrap:wrap;gap:1em;margin:1.2em 0}"
	".cards div{flex:1 1 9em;border-top:3px solid;padding-top:.4em}"
	".cards b{display:block;font-size:1.9em;line-height:1.2}.cards small{color:var(--soft)}"
	"svg{width:100%;max-width:640px;display:block}svg text{font-size:11px;fill:var(--soft)}"
	"svg line{stroke:var(--rule)}svg circle{fill:currentColor}"
	"svg path{fill:none;stroke:currentColor;stroke-width:2}"
	"path.p0{stroke-width:6}path.p1{stroke-width:4}"
	"svg rect{fill:currentColor;opacity:.13}"
	".p0{color:var(--p0)}.p1{color:var(--p1)}.p2{color:var(--p2)}.p3{color:var(--p3)}";

struct page {
	FILE *out;
	struct vb_trial *const *trials;
	size_t count;
	double least, most; /* the powers of ten, of nanoseconds, between which latencies lie */
};

struct chart {
	FILE *out;
	double width, height; /* within the margins */
};

static int colour(const struct vb_trial *trial)
{
	if (trial->policy.adaptive)
		return 3;
	return trial->policy.ack_timeout > 17 ? 0 : trial->policy.ack_timeout == 17 ? 1 : 2;
}

/* These two take a fraction of the axis. */
static double to_x(const struct chart *chart, double across)
{
	return MARGIN_LEFT + across * chart->width;
}

static double to_y(const struct chart *chart, double up)
{
	return MARGIN_TOP + (1 - up) * chart->height;
}

static double log_fraction(const struct page *page, vb_time latency)
{
	return (log10((double)VB_MAX(latency, 1)) - page->least) / (page->most - page->least);
}

static struct chart open_chart(FILE *out, int height, const char *label)
{
	fprintf(out, "<svg viewBox=\"0 0 500 %d\" role=\"img\" aria-label=\"%s\">", height, label);
	return (struct chart){ out, 500 - MARGIN_LEFT - MARGIN_RIGHT,
			       height - MARGIN_TOP - MARGIN_BOTTOM };
}

static void rule(const struct chart *chart, double x1, double y1, double x2, double y2)
{
	fprintf(chart->out, "<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\"/>",
		to_x(chart, x1), to_y(chart, y1), to_x(chart, x2), to_y(chart, y2));
}

static void x_tick(const struct chart *chart, double across, const char *label)
{
	rule(chart, across, 0, across, 1);
	fprintf(chart->out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"middle\">%s</text>",
		to_x(chart, across), to_y(chart, 0) + 16, label);
}

static void y_tick(const struct chart *chart, double up, const char *label)
{
	rule(chart, 0, up, 1, up);
	fprintf(chart->out, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>",
		MARGIN_LEFT - 6, to_y(chart, up) + 4, label);
}

static void tick_decades(const struct page *page, const struct chart *chart,
			 void (*tick)(const struct chart *, double, const char *))
{
	for (int power = (int)page->least; power <= (int)page->most; power++) {
		vb_time latency = llround(pow(10, power));

		tick(chart, log_fraction(page, latency), vb_format_duration(latency).text);
	}
}

/* 1, 2 or 5 times a power of ten, so that about five fit. */
static vb_time round_step(vb_time span)
{
	vb_time step = 1;

	while (step * 60 < span)
		step *= 10;
	return step * (step * 6 >= span ? 1 : step * 12 >= span ? 2 : step * 30 >= span ? 5 : 10);
}

static void draw_timeline(const struct page *page, const struct vb_trial *trial)
{
	vb_time span = 1;
	struct chart chart;

	for (uint32_t i = 0; i < trial->point_count; i++)
		span = VB_MAX(span, trial->points[i].posted + trial->points[i].latency);
	fprintf(page->out, "<figure class=\"p%d\"><figcaption>%s, depth %u</figcaption>",
		colour(trial), trial->policy.name, trial->depth);
	chart = open_chart(page->out, 180, "Latency of each operation against time");
	tick_decades(page, &chart, y_tick);
	for (vb_time t = 0; t <= span; t += round_step(span))
		x_tick(&chart, (double)t / (double)span, t ? vb_format_duration(t).text : "0");

	for (uint32_t i = 0; i < VB_MIN(trial->cuts_done, VB_LAB_TIMELINE_CUTS); i++) {
		double from = (double)trial->timeline_cuts[i].from / (double)span;
		double until = VB_MIN((double)trial->timeline_cuts[i].until / (double)span, 1);

		if (from < until)
			fprintf(page->out,
				"<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%.1f\"/>",
				to_x(&chart, from), MARGIN_TOP,
				VB_MAX((until - from) * chart.width - 1, 1), chart.height);
	}
	for (uint32_t i = 0; i < trial->point_count; i++)
		fprintf(page->out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2\"/>",
			to_x(&chart, (double)trial->points[i].posted / (double)span),
			to_y(&chart, log_fraction(page, trial->points[i].latency)));
	fputs("</svg></figure>\n", page->out);
}

static void draw_curve(const struct page *page, const struct chart *chart,
		       const struct vb_trial *trial)
{
	uint32_t steps = VB_MIN(trial->stall_count, CURVE_STEPS);

	fprintf(page->out, "<path class=\"p%d\" d=\"M%.1f %.1f", colour(trial),
		to_x(chart, log_fraction(page, trial->stalls[0])), to_y(chart, 0));
	for (uint32_t step = 1; step <= steps; step++) {
		vb_time stall = trial->stalls[(uint64_t)step * trial->stall_count / steps - 1];

		fprintf(page->out, "H%.1fV%.1f", to_x(chart, log_fraction(page, stall)),
			to_y(chart, (double)step / steps));
	}
	fprintf(page->out, "\"><title>%s</title></path>", trial->policy.name);
}

static void draw_distribution(const struct page *page, uint32_t depth)
{
	static const char *const shares[] = { "0%", "25%", "50%", "75%", "100%" };
	struct chart chart;

	fprintf(page->out, "<figure><figcaption>Depth %u:", depth);
	for (size_t i = 0; i < page->count; i++) {
		if (page->trials[i]->depth == depth)
			fprintf(page->out, " &ensp;<span class=\"p%d\">&#9632; %s</span>",
				colour(page->trials[i]), page->trials[i]->policy.name);
	}
	fputs("</figcaption>", page->out);
	chart = open_chart(page->out, 240, "Share of stalls that are at most this long");
	tick_decades(page, &chart, x_tick);
	for (size_t i = 0; i < VB_LEN(shares); i++)
		y_tick(&chart, (double)i / 4, shares[i]);
	for (size_t i = 0; i < page->count; i++) {
		if (page->trials[i]->depth == depth)
			draw_curve(page, &chart, page->trials[i]);
	}
	fputs("</svg></figure>\n", page->out);
}

static void widen_range(struct page *page, vb_time latency)
{
	double power = log10((double)VB_MAX(latency, 1));

	page->least = VB_MIN(page->least, floor(power));
	page->most = VB_MAX(page->most, floor(power) + 1);
}

static void write_charts(struct page *page)
{
	const struct vb_policy *first_policy = &page->trials[0]->policy;

	page->least = INFINITY;
	for (size_t i = 0; i < page->count; i++) {
		widen_range(page, vb_trial_percentile(page->trials[i], 0));
		widen_range(page, vb_trial_percentile(page->trials[i], 100));
		for (uint32_t point = 0; point < page->trials[i]->point_count; point++)
			widen_range(page, page->trials[i]->points[point].latency);
	}

	fputs("<h2>Distribution of stalls</h2><p>The share of stalls that were at most this long."
	      "</p><div class=\"grid\">\n",
	      page->out);
	for (size_t i = 0; i < page->count; i++) {
		if (strcmp(page->trials[i]->policy.name, first_policy->name) == 0)
			draw_distribution(page, page->trials[i]->depth);
	}
	fputs("</div><h2>Latency timelines</h2><p>Each dot is an operation of one flow, placed at "
	      "the time when it was posted. A spine is cut while the ground is shaded. The time "
	      "axes differ.</p><div class=\"grid\">\n",
	      page->out);
	for (size_t i = 0; i < page->count; i++)
		draw_timeline(page, page->trials[i]);
	fputs("</div>\n", page->out);
}

static void write_headline(const struct page *page)
{
	fputs("<div class=\"cards\">", page->out);
	for (size_t i = 0; i < page->count; i++) {
		const struct vb_trial *trial = page->trials[i];

		if (trial->depth == page->trials[0]->depth)
			fprintf(page->out,
				"<div class=\"p%d\">%s%s<b>%s</b><small>median stall at depth "
				"%u</small></div>",
				colour(trial), trial->policy.name,
				trial->policy.adaptive ? " recovery" : " timeout",
				vb_format_duration(vb_trial_percentile(trial, 50)).text,
				trial->depth);
	}
	fputs("</div>\n", page->out);
}

static void write_table(const struct page *page, const struct vb_lab_table *table)
{
	struct vb_cell cells[VB_TABLE_COLUMNS];

	fprintf(page->out, "<h2>%s</h2><p>%s</p><div class=\"scroll\"><table><tr>", table->title,
		table->note);
	for (size_t i = 0; table->headings[i]; i++)
		fprintf(page->out, "<th>%s</th>", table->headings[i]);
	for (size_t row = 0; row < page->count; row++) {
		table->fill(cells, page->trials[row]);
		fprintf(page->out, "</tr>\n<tr><td class=\"p%d\">%s</td>",
			colour(page->trials[row]), cells[0].text);
		for (size_t i = 1; table->headings[i]; i++)
			fprintf(page->out, "<td>%s</td>", cells[i].text);
	}
	fputs("</tr></table></div>\n", page->out);
}

void vb_lab_write_page(FILE *out, struct vb_trial *const *trials, size_t count)
{
	const struct vb_lab_setup *setup = &trials[0]->setup;
	struct page page = { .out = out, .trials = trials, .count = count };

	fprintf(out,
		"<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">"
		"<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">"
		"<title>Verbena lab: fibre cut</title>\n<style>%s</style></head>\n"
		"<body><h1>Recovery from a cut fibre</h1><p>",
		style);
	vb_lab_describe(out, setup);
	fputs("</p>\n", out);
	if (setup->parts & VB_PART_CUTS)
		write_headline(&page);
	for (size_t i = 0; i < VB_LAB_TABLES; i++) {
		if (!(setup->parts & vb_lab_tables[i].part))
			continue;
		write_table(&page, &vb_lab_tables[i]);
		if (vb_lab_tables[i].part == VB_PART_CUTS)
			write_charts(&page);
	}
	fputs("<p>Made by Verbena " VB_VERSION ", from packets that its transport sent.</p>"
	      "</body></html>\n",
	      out);
}
