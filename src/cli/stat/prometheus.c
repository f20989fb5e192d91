/* A snapshot in Prometheus's text format, which keeps all samples of a metric together. */
#include "cli/stat/snapshot.h"
#include "core/counters.h"

#include <stdio.h>

/* What a sample is about; the later members may be NULL. */
struct subject {
	json_object *device, *process, *qp;
};

struct metric {
	const char *name, *type, *help;
	enum {
		OF_DEVICE,
		OF_PROCESS,
		OF_QP
	} level;
	void (*print)(const struct metric *metric, const struct subject *subject);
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
static void start_sample(const struct metric *metric, const struct subject *subject)
{
	printf("verbena_%s", metric->name);
	print_label("{", "kind", vb_member_text(subject->device, "kind"));
	print_label(",", "address", vb_member_text(subject->device, "address"));
	if (json_object_object_get(subject->device, "host"))
		print_label(",", "host", vb_member_text(subject->device, "host"));
	if (subject->process) {
		print_label(",", "process", vb_member_text(subject->process, "id"));
		print_label(",", "pid", vb_member_text(subject->process, "pid"));
		print_label(",", "program", vb_member_text(subject->process, "program"));
	}
	if (subject->qp)
		print_label(",", "qpn", vb_member_text(subject->qp, "qpn"));
}

static void print_sample(const struct metric *metric, const struct subject *subject, uint64_t value)
{
	start_sample(metric, subject);
	printf("} %llu\n", (unsigned long long)value);
}

static void print_port_up(const struct metric *metric, const struct subject *subject)
{
	print_sample(metric, subject,
		     strcmp(vb_member_text(subject->device, "state"), "active") == 0);
}

static void print_length(const struct metric *metric, const struct subject *subject)
{
	json_object *owner = subject->process ? subject->process : subject->device;

	print_sample(metric, subject,
		     json_object_array_length(json_object_object_get(owner, metric->key)));
}

static void print_counter(const struct metric *metric, const struct subject *subject)
{
	json_object *counters = json_object_object_get(subject->device, "counters");

	print_sample(metric, subject, vb_member_uint(counters, metric->key));
}

static void print_registered(const struct metric *metric, const struct subject *subject)
{
	uint64_t bytes[2] = { 0, 0 };
	json_object *region;

	vb_for_each_member(region, subject->process, "regions")
	{
		bytes[vb_member_uint(region, "mapped") != 0] += vb_member_uint(region, "length");
	}
	for (int mapped = 0; mapped < 2; mapped++) {
		start_sample(metric, subject);
		print_label(",", "mapped", mapped ? "true" : "false");
		printf("} %llu\n", (unsigned long long)bytes[mapped]);
	}
}

static void print_qp_info(const struct metric *metric, const struct subject *subject)
{
	static const char *const keys[] = { "type",	    "state",	 "peer_qpn",
					    "peer_address", "transport", "way" };

	start_sample(metric, subject);
	for (size_t i = 0; i < VB_LEN(keys); i++)
		if (json_object_object_get(subject->qp, keys[i]))
			print_label(",", keys[i], vb_member_text(subject->qp, keys[i]));
	puts("} 1");
}

static void print_qp_member(const struct metric *metric, const struct subject *subject)
{
	print_sample(metric, subject, vb_member_uint(subject->qp, metric->key));
}

static void print_round_trip(const struct metric *metric, const struct subject *subject)
{
	uint64_t nanoseconds = vb_member_uint(subject->qp, "round_trip_ns");

	if (!nanoseconds)
		return;
	start_sample(metric, subject);
	printf("} %.9f\n", (double)nanoseconds / VB_SECOND);
}

static void print_for_process(const struct metric *metric, struct subject subject)
{
	if (metric->level == OF_PROCESS) {
		metric->print(metric, &subject);
		return;
	}
	for (size_t i = 0; (subject.qp = vb_member_at(subject.process, "qps", i)); i++)
		metric->print(metric, &subject);
}

static void print_metric(const struct metric *metric, json_object *snapshot)
{
	json_object *device, *process;

	printf("# HELP verbena_%s %s\n# TYPE verbena_%s %s\n", metric->name, metric->help,
	       metric->name, metric->type);
	vb_for_each_member(device, snapshot, "devices")
	{
		if (metric->level == OF_DEVICE) {
			metric->print(metric, &(struct subject){ .device = device });
			continue;
		}
		vb_for_each_member(process, device, "processes")
		{
			print_for_process(metric, (struct subject){ device, process, NULL });
		}
	}
}

void vb_snapshot_print_prometheus(json_object *snapshot)
{
	static const struct metric metrics[] = {
		{ "port_up", "gauge", "Whether the port is active.", OF_DEVICE, print_port_up,
		  NULL },
		{ "processes", "gauge", "Processes that have the device open.", OF_DEVICE,
		  print_length, "processes" },
		{ "connections", "gauge", "Ids of the connection manager.", OF_DEVICE, print_length,
		  "connections" },
		{ "qps", "gauge", "QPs of a process.", OF_PROCESS, print_length, "qps" },
		{ "regions", "gauge", "Memory regions of a process.", OF_PROCESS, print_length,
		  "regions" },
		{ "registered_bytes", "gauge", "Length of a process's regions.", OF_PROCESS,
		  print_registered, NULL },
		{ "qp_info", "gauge", "A QP's type, state, peer and transport.", OF_QP,
		  print_qp_info, NULL },
		{ "qp_requests_total", "counter", "Send requests that succeeded.", OF_QP,
		  print_qp_member, "requests" },
		{ "qp_bytes_total", "counter", "Bytes of those requests.", OF_QP, print_qp_member,
		  "bytes" },
		{ "qp_receives_total", "counter", "Receive requests completed.", OF_QP,
		  print_qp_member, "receives" },
		{ "qp_retransmissions_total", "counter", "Packets sent again.", OF_QP,
		  print_qp_member, "retransmissions" },
		{ "qp_round_trip_seconds", "gauge", "Smoothed round-trip time.", OF_QP,
		  print_round_trip, NULL },
	};

	for (size_t i = 0; i < VB_LEN(metrics); i++)
		print_metric(&metrics[i], snapshot);
	for (int i = 0; i < VB_COUNTER_COUNT; i++) {
		const char *key = vb_counter_name((enum vb_counter)i);
		char name[64], help[96];

		snprintf(name, sizeof(name), "%s_total", key);
		snprintf(help, sizeof(help), "The device's hw_counters/%s.", key);
		print_metric(
			&(struct metric){ name, "counter", help, OF_DEVICE, print_counter, key },
			snapshot);
	}
}
