#include "cli/nvme/targets.h"

#include "cli/nvme/control.h"
#include "cli/stat/snapshot.h"
#include "cli/stat/table.h"
#include "util/log.h"
#include "util/units.h"

#include <stdio.h>

#define STATUS_TIME (2 * VB_SECOND)
/* A power cut may have much to take back. */
#define REFRESH_TIME (60 * VB_SECOND)

/* Puts the answers where vb_for_each_member finds them. */
static json_object *ask_into(json_object *holder, const char *dir, const char *command,
			     vb_time patience)
{
	json_object_object_add(
		holder, "nvme_targets",
		vb_nvme_control_ask_all(dir, vb_nvme_control_request(command), patience));
	return holder;
}

void vb_nvme_targets_add(json_object *snapshot, const char *dir)
{
	ask_into(snapshot, dir, "status", STATUS_TIME);
}

int vb_nvme_targets_check_power_cut(const char *dir)
{
	json_object *all = ask_into(json_object_new_object(), dir, "status", STATUS_TIME), *target;
	bool possible = !vb_member_at(all, "nvme_targets", 0);

	vb_for_each_member(target, all, "nvme_targets")
	{
		possible |= vb_member_uint(target, "allows_power_cuts");
	}
	json_object_put(all);
	if (!possible)
		vb_warn("a power cut changes a target's files, and needs it to have kept what was "
			"flushed: start 'verbena nvme serve' with --allow-power-cuts");
	return !possible;
}

size_t vb_nvme_targets_refresh(const char *dir, vb_time since)
{
	json_object *all = ask_into(json_object_new_object(), dir, "refresh", REFRESH_TIME);
	json_object *target, *ns;
	size_t count = 0;

	vb_for_each_member(target, all, "nvme_targets")
	{
		count++;
		if (vb_member_uint(target, "power_cut_at_ns") < (uint64_t)since)
			continue;
		vb_for_each_member(ns, target, "namespaces")
		{
			if (vb_member_uint(ns, "bytes_lost_in_power_cut"))
				vb_warn("the power cut has changed %s: %s bytes that were not "
					"flushed are lost",
					vb_member_text(ns, "path"),
					vb_member_text(ns, "bytes_lost_in_power_cut"));
		}
	}
	json_object_put(all);
	return count;
}

/* Tables */

#define COUNTER_HEADINGS                                                                           \
	">READS", ">READ", ">WRITES", ">WRITTEN", ">FLUSHES", ">ERRORS", ">MEAN LATENCY", NULL

static void add_counters(struct vb_table *table, json_object *owner)
{
	json_object *latency = json_object_object_get(owner, "latency");
	uint64_t count = vb_member_uint(latency, "count");

	vb_table_add(table, "%s", vb_member_text(owner, "reads"));
	vb_table_add(table, "%s", vb_format_size(vb_member_uint(owner, "read_bytes")).text);
	vb_table_add(table, "%s", vb_member_text(owner, "writes"));
	vb_table_add(table, "%s", vb_format_size(vb_member_uint(owner, "written_bytes")).text);
	vb_table_add(table, "%s", vb_member_text(owner, "flushes"));
	vb_table_add(table, "%s", vb_member_text(owner, "errors"));
	vb_table_add(
		table, "%s",
		count ? vb_format_duration((vb_time)(vb_member_uint(latency, "sum_ns") / count))
				.text
		      : "-");
}

/* One row for each object under `key`: the members that `columns` names, then its counters. */
static void print_counted(json_object *target, const char *key, const char *const *columns,
			  const char *const *headings)
{
	struct vb_table table = { .headings = headings };
	json_object *item;

	vb_for_each_member(item, target, key)
	{
		for (const char *const *column = columns; *column; column++)
			vb_table_add(&table, "%s", vb_member_text(item, *column));
		add_counters(&table, item);
	}
	vb_table_print(&table);
}

static void print_paths(json_object *target)
{
	struct vb_table table = { .headings = (const char *const[]){ "PATH", ">NAMESPACE",
								     "ANA STATE", NULL } };
	json_object *path, *state;

	vb_for_each_member(path, target, "paths")
	{
		vb_for_each_member(state, path, "ana_states")
		{
			vb_table_add(&table, "%s", vb_member_text(path, "address"));
			vb_table_add(&table, "%zu", state_index + 1);
			vb_table_add(&table, "%s", json_object_get_string(state));
		}
	}
	vb_table_print(&table);
}

void vb_nvme_targets_print(json_object *snapshot)
{
	json_object *target;

	vb_for_each_member(target, snapshot, "nvme_targets")
	{
		printf("\nNVMe target %s, pid %s\n", vb_member_text(target, "nqn"),
		       vb_member_text(target, "pid"));
		print_paths(target);
		print_counted(target, "namespaces", (const char *const[]){ "id", "path", NULL },
			      (const char *const[]){ ">NAMESPACE", "FILE", COUNTER_HEADINGS });
		print_counted(
			target, "controllers",
			(const char *const[]){ "id", "host_nqn", "host_address", "path", NULL },
			(const char *const[]){ ">CONTROLLER", "HOST", "FROM", "PATH",
					       COUNTER_HEADINGS });
	}
}

/* Prometheus */

struct nvme_metric {
	const char *name, *type, *help;
	const char *list; /* of the target, whose entries it is about; NULL for the target */
	void (*print)(const struct nvme_metric *metric, json_object *target, json_object *item);
	const char *key;
};

static void print_label(const char *before, const char *name, const char *value)
{
	printf("%s%s=\"", before, name);
	for (; *value; value++)
		printf("%s%c", *value == '"' || *value == '\\' ? "\\" : "", *value);
	putchar('"');
}

/* Leaves the braces open. */
static void start_sample(const struct nvme_metric *metric, const char *suffix, json_object *target)
{
	printf("verbena_nvme_%s%s", metric->name, suffix);
	print_label("{", "nqn", vb_member_text(target, "nqn"));
	print_label(",", "pid", vb_member_text(target, "pid"));
}

static void print_controller_count(const struct nvme_metric *metric, json_object *target,
				   json_object *item VB_UNUSED)
{
	start_sample(metric, "", target);
	printf("} %zu\n", json_object_array_length(json_object_object_get(target, "controllers")));
}

static void print_controller(const struct nvme_metric *metric, json_object *target,
			     json_object *item)
{
	start_sample(metric, "", target);
	print_label(",", "controller", vb_member_text(item, "id"));
	print_label(",", "host_nqn", vb_member_text(item, "host_nqn"));
	print_label(",", "path", vb_member_text(item, "path"));
	puts("} 1");
}

static void print_ana_states(const struct nvme_metric *metric, json_object *target,
			     json_object *item)
{
	json_object *state;

	vb_for_each_member(state, item, "ana_states")
	{
		start_sample(metric, "", target);
		print_label(",", "path", vb_member_text(item, "address"));
		print_label(",", "state", json_object_get_string(state));
		printf(",namespace=\"%zu\"} 1\n", state_index + 1);
	}
}

static void print_counter(const struct nvme_metric *metric, json_object *target, json_object *item)
{
	start_sample(metric, "", target);
	printf(",namespace=\"%s\"} %s\n", vb_member_text(item, "id"),
	       vb_member_text(item, metric->key));
}

static void print_latency(const struct nvme_metric *metric, json_object *target, json_object *item)
{
	json_object *latency = json_object_object_get(item, "latency"), *bucket;
	const char *nsid = vb_member_text(item, "id");

	vb_for_each_member(bucket, latency, "buckets")
	{
		uint64_t limit = vb_member_uint(bucket, "at_most_ns");
		char text[32] = "+Inf";

		if (limit)
			snprintf(text, sizeof(text), "%g", (double)limit / VB_SECOND);
		start_sample(metric, "_bucket", target);
		printf(",namespace=\"%s\",le=\"%s\"} %s\n", nsid, text,
		       vb_member_text(bucket, "count"));
	}
	start_sample(metric, "_sum", target);
	printf(",namespace=\"%s\"} %.9f\n", nsid,
	       (double)vb_member_uint(latency, "sum_ns") / VB_SECOND);
	start_sample(metric, "_count", target);
	printf(",namespace=\"%s\"} %s\n", nsid, vb_member_text(latency, "count"));
}

#define COUNTER(key, help)                                                                         \
	{                                                                                          \
		key "_total", "counter", help, "namespaces", print_counter, key                    \
	}

void vb_nvme_targets_print_prometheus(json_object *snapshot)
{
	static const struct nvme_metric metrics[] = {
		{ "controllers", "gauge", "I/O controllers of a target.", NULL,
		  print_controller_count, NULL },
		{ "controller_info", "gauge", "A controller's host and path.", "controllers",
		  print_controller, NULL },
		{ "ana_state_info", "gauge", "A namespace's ANA state on a path.", "paths",
		  print_ana_states, NULL },
		COUNTER("reads", "Read commands that succeeded."),
		COUNTER("read_bytes", "Bytes of those reads."),
		COUNTER("writes", "Write commands that succeeded."),
		COUNTER("written_bytes", "Bytes of those writes."),
		COUNTER("flushes", "Flush commands that succeeded."),
		COUNTER("write_zeroes", "Write Zeroes commands that succeeded."),
		COUNTER("deallocations", "Dataset Management commands that succeeded."),
		COUNTER("errors", "I/O commands that failed."),
		COUNTER("media_errors", "Those of them that had a media error."),
		{ "latency_seconds", "histogram",
		  "Time from an I/O command's arrival to its response.", "namespaces",
		  print_latency, NULL },
	};
	json_object *target, *item;

	for (size_t i = 0; i < VB_LEN(metrics) && vb_member_at(snapshot, "nvme_targets", 0); i++) {
		const struct nvme_metric *metric = &metrics[i];

		printf("# HELP verbena_nvme_%s %s\n# TYPE verbena_nvme_%s %s\n", metric->name,
		       metric->help, metric->name, metric->type);
		vb_for_each_member(target, snapshot, "nvme_targets")
		{
			if (!metric->list) {
				metric->print(metric, target, NULL);
				continue;
			}
			vb_for_each_member(item, target, metric->list)
			{
				metric->print(metric, target, item);
			}
		}
	}
}
