#include "cli/lab/results.h"

#include "cli/lab/workload.h"
#include "cli/output.h"
#include "util/units.h"

#include <inttypes.h>

static void put_count(struct vb_cell **cell, uint64_t count)
{
	snprintf((*cell)++->text, sizeof((*cell)->text), "%" PRIu64, count);
}

static void put_time(struct vb_cell **cell, vb_time time)
{
	snprintf((*cell)++->text, sizeof((*cell)->text), "%s", vb_format_duration(time).text);
}

static void put_trial(struct vb_cell **cell, const struct vb_trial *trial)
{
	snprintf((*cell)++->text, sizeof((*cell)->text), "%s", trial->policy.name);
	put_count(cell, trial->depth);
}

static void fill_cuts(struct vb_cell *cells, const struct vb_trial *trial)
{
	const struct vb_lab_packets *packets = &trial->cut_packets;

	put_trial(&cells, trial);
	put_count(&cells, trial->stall_count);
	put_time(&cells, vb_trial_percentile(trial, 50));
	put_time(&cells, vb_trial_percentile(trial, 90));
	put_time(&cells, vb_trial_percentile(trial, 99));
	put_time(&cells, vb_trial_percentile(trial, 100));
	put_count(&cells, packets->resent);
	put_count(&cells, packets->redundant);
	put_count(&cells, packets->by_nak);
	put_count(&cells, packets->by_probe);
	put_count(&cells, packets->by_timeout);
}

static void fill_spike(struct vb_cell *cells, const struct vb_trial *trial)
{
	put_trial(&cells, trial);
	put_time(&cells, trial->healthy_latency);
	put_time(&cells, trial->spike_latency);
	put_count(&cells, trial->spike_packets.resent);
	put_count(&cells, trial->spike_packets.redundant);
}

static void fill_outage(struct vb_cell *cells, const struct vb_trial *trial)
{
	put_trial(&cells, trial);
	put_time(&cells, vb_ack_timeout(trial->policy.ack_timeout));
	put_time(&cells, trial->outage_survived);
	put_time(&cells, trial->outage_failed);
}

const struct vb_lab_table vb_lab_tables[VB_LAB_TABLES] = {
	{ VB_PART_CUTS,
	  "A spine is cut",
	  "A stall is the slowest operation of a flow that lost a packet to a cut.\n"
	  "Redundant packets reached a responder that had them already.",
	  { "Policy", "Depth", "Stalls", "Median", "p90", "p99", "Max", "Resent", "Redundant",
	    "By NAK", "By probe", "By timeout" },
	  fill_cuts },
	{ VB_PART_SPIKE,
	  "A delay spike",
	  "Nothing is lost, so whatever is resent is the price of impatience.",
	  { "Policy", "Depth", "Healthy", "Slowest", "Resent", "Redundant" },
	  fill_spike },
	{ VB_PART_OUTAGE,
	  "Every path is dead",
	  "A connection survives an outage that ends before its last retry.",
	  { "Policy", "Depth", "Ack timeout", "Longest survived", "Fails after" },
	  fill_outage },
};

void vb_lab_describe(FILE *out, const struct vb_lab_setup *setup)
{
	fprintf(out, "%s, %s every %s, in %s time with seed %" PRIu64 ".\n",
		vb_lab_find_workload(setup->workload)->summary, vb_format_size(setup->size).text,
		vb_format_duration(setup->interval).text, setup->simulated ? "virtual" : "real",
		setup->seed);
	fprintf(out, "%u hosts, %u leaves and %u spines, which reroute after %s.", setup->hosts,
		setup->leaves, setup->spines, vb_format_duration(setup->reroute).text);
	if (setup->parts & VB_PART_SPIKE)
		fprintf(out, " The spike is %s.", vb_format_duration(setup->spike).text);
	fputc('\n', out);
}

static void print_table(const struct vb_lab_table *table, struct vb_trial *const *trials,
			size_t count)
{
	struct vb_cell cells[VB_TABLE_COLUMNS];
	int widths[VB_TABLE_COLUMNS];
	size_t columns = 0;

	for (; table->headings[columns]; columns++)
		widths[columns] = (int)strlen(table->headings[columns]);
	for (size_t row = 0; row < count; row++) {
		table->fill(cells, trials[row]);
		for (size_t i = 0; i < columns; i++)
			widths[i] = VB_MAX(widths[i], (int)strlen(cells[i].text));
	}

	printf("\n%s\n", table->title);
	for (size_t row = 0; row <= count; row++) {
		if (row)
			table->fill(cells, trials[row - 1]);
		for (size_t i = 0; i < columns; i++)
			printf("  %*s", i ? widths[i] : -widths[i],
			       row ? cells[i].text : table->headings[i]);
		putchar('\n');
	}
	puts(table->note);
}

void vb_lab_print(struct vb_trial *const *trials, size_t count)
{
	vb_lab_describe(stdout, &trials[0]->setup);
	for (size_t i = 0; i < VB_LAB_TABLES; i++) {
		if (trials[0]->setup.parts & vb_lab_tables[i].part)
			print_table(&vb_lab_tables[i], trials, count);
	}
}

static void add_packets(json_object *part, const struct vb_lab_packets *packets)
{
	json_object *object = vb_json_object(part, "packets");

	vb_json_uint(object, "sent", packets->sent);
	vb_json_uint(object, "lost", packets->lost);
	vb_json_uint(object, "resent", packets->resent);
	vb_json_uint(object, "redundant", packets->redundant);

	object = vb_json_object(part, "recoveries");
	vb_json_uint(object, "nak", packets->by_nak);
	vb_json_uint(object, "probe", packets->by_probe);
	vb_json_uint(object, "timeout", packets->by_timeout);
}

static void add_cuts(json_object *cuts, const struct vb_trial *trial)
{
	static const struct {
		const char *key;
		double percent;
	} ranks[] = { { "min", 0 }, { "p50", 50 }, { "p90", 90 }, { "p99", 99 }, { "max", 100 } };
	json_object *percentiles;

	vb_json_uint(cuts, "count", trial->cuts_done);
	vb_json_uint(cuts, "stalls", trial->stall_count);
	percentiles = vb_json_object(cuts, "stall_ns");
	for (size_t i = 0; i < VB_LEN(ranks); i++)
		vb_json_uint(percentiles, ranks[i].key,
			     vb_trial_percentile(trial, ranks[i].percent));
	add_packets(cuts, &trial->cut_packets);
}

static void add_trial(json_object *object, const struct vb_trial *trial)
{
	json_object *part;
	char digest[17];

	vb_json_string(object, "policy", trial->policy.name);
	vb_json_string(object, "recovery", trial->policy.adaptive ? "adaptive" : "strict");
	vb_json_uint(object, "ack_timeout_ns", vb_ack_timeout(trial->policy.ack_timeout));
	vb_json_uint(object, "depth", trial->depth);
	vb_json_uint(object, "operations", trial->operations);
	vb_json_uint(object, "healthy_latency_ns", trial->healthy_latency);
	snprintf(digest, sizeof(digest), "%016" PRIx64, trial->digest);
	if (trial->setup.simulated)
		vb_json_string(object, "packet_digest", digest);

	if (trial->setup.parts & VB_PART_CUTS)
		add_cuts(vb_json_object(object, "cuts"), trial);
	if (trial->setup.parts & VB_PART_SPIKE) {
		part = vb_json_object(object, "spike");
		vb_json_uint(part, "slowest_ns", trial->spike_latency);
		add_packets(part, &trial->spike_packets);
	}
	if (trial->setup.parts & VB_PART_OUTAGE) {
		part = vb_json_object(object, "outage");
		vb_json_uint(part, "longest_survived_ns", trial->outage_survived);
		vb_json_uint(part, "fails_after_ns", trial->outage_failed);
	}
}

int vb_lab_print_json(struct vb_trial *const *trials, size_t count)
{
	const struct vb_lab_setup *setup = &trials[0]->setup;
	json_object *document = json_object_new_object(), *list;

	vb_json_uint(document, "version", 1);
	vb_json_string(document, "experiment", "fibre-cut");
	vb_json_string(document, "time", setup->simulated ? "virtual" : "real");
	vb_json_string(document, "workload", setup->workload);
	vb_json_uint(document, "size", setup->size);
	vb_json_uint(document, "seed", setup->seed);
	vb_json_uint(document, "hosts", setup->hosts);
	vb_json_uint(document, "leaves", setup->leaves);
	vb_json_uint(document, "spines", setup->spines);
	vb_json_uint(document, "interval_ns", setup->interval);
	vb_json_uint(document, "reroute_ns", setup->reroute);
	vb_json_uint(document, "spike_ns", setup->spike);
	list = vb_json_array(document, "trials");
	for (size_t i = 0; i < count; i++)
		add_trial(vb_json_object(list, NULL), trials[i]);
	return vb_json_print(document);
}
