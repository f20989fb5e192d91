/* verbena stat */
#include "cli/nvme/targets.h"
#include "cli/options.h"
#include "cli/stat/snapshot.h"
#include "cli/stat/table.h"

#include <stdio.h>

static const struct vb_usage usage = {
	.command = "stat",
	.help = "Usage: verbena stat [OPTIONS]\n"
		"List the running devices' processes, QPs, regions, connections and counters.\n"
		"--device, --netdev and --address choose among several devices.\n\n"
		"Options:\n" VB_HOST_HELP VB_JSON_HELP
		"  --prometheus                print metrics in Prometheus's text format\n",
	.set = VB_OPTIONS_HUB,
	.options = (const struct option[]){ { "json", no_argument, NULL, 'j' },
					    { "host", required_argument, NULL, 'H' },
					    { "prometheus", no_argument, NULL, 'p' },
					    { NULL, 0, NULL, 0 } },
};

static void add_text(struct vb_table *table, json_object *object, const char *key)
{
	vb_table_add(table, "%s", vb_member_text(object, key));
}

static void add_size(struct vb_table *table, json_object *object, const char *key)
{
	vb_table_add(table, "%s", vb_format_size(vb_member_uint(object, key)).text);
}

static void add_length(struct vb_table *table, json_object *object, const char *key)
{
	vb_table_add(table, "%zu", json_object_array_length(json_object_object_get(object, key)));
}

static void print_processes(json_object *device)
{
	static const char *const headings[] = { ">PID",	     "PROGRAM", ">QPS",	     ">REGIONS",
						">REQUESTS", ">BYTES",	">RECEIVES", NULL };
	struct vb_table table = { .headings = headings };
	json_object *process;

	vb_for_each_member(process, device, "processes")
	{
		json_object *counters = json_object_object_get(process, "counters");

		add_text(&table, process, "pid");
		add_text(&table, process, "program");
		add_length(&table, process, "qps");
		add_length(&table, process, "regions");
		add_text(&table, counters, "requests_completed");
		add_size(&table, counters, "request_bytes");
		add_text(&table, counters, "rdma_recvs");
	}
	vb_table_print(&table);
}

/* The bytes that each process has sent by each way on this host, and the moves of its own pages. */
static void print_ways(json_object *device)
{
	static const char *const headings[] = { ">PID",	    ">MAPPED", ">CROSS-COPY", ">RING",
						">MOVES",   ">MOVED",  ">PAUSES",     ">PAUSED",
						">LONGEST", NULL };
	struct vb_table table = { .headings = headings };
	json_object *process;

	vb_for_each_member(process, device, "processes")
	{
		json_object *counters = json_object_object_get(process, "counters");

		add_text(&table, process, "pid");
		add_size(&table, counters, "shm_mapped_bytes");
		add_size(&table, counters, "shm_cross_copy_bytes");
		add_size(&table, counters, "shm_ring_bytes");
		add_text(&table, counters, "shm_moves");
		add_size(&table, counters, "shm_moved_bytes");
		add_text(&table, counters, "shm_pauses");
		vb_table_add(&table, "%.2f ms",
			     (double)vb_member_uint(counters, "shm_pause_ns") / 1e6);
		vb_table_add(&table, "%.2f ms",
			     (double)vb_member_uint(process, "longest_pause_ns") / 1e6);
	}
	vb_table_print(&table);
}

static void add_qp(struct vb_table *table, json_object *qp)
{
	vb_table_add_qpn(table, qp, "qpn");
	add_text(table, qp, "type");
	add_text(table, qp, "state");
	vb_table_add_peer(table, qp);
	vb_table_add_transport(table, qp);
	add_text(table, qp, "requests");
	add_size(table, qp, "bytes");
	add_text(table, qp, "receives");
	add_text(table, qp, "retransmissions");
	vb_table_add_round_trip(table, qp);
	add_text(table, qp, "why_not_faster");
}

static void add_region(struct vb_table *table, json_object *region)
{
	char access[64] = "";
	json_object *right;
	int length = 0;

	vb_for_each_member(right, region, "access") length +=
		snprintf(access + length, sizeof(access) - (size_t)length, "%s%s",
			 length ? "," : "", json_object_get_string(right));
	add_text(table, region, "address");
	add_size(table, region, "length");
	vb_table_add(table, "%s", length ? access : "-");
	if (json_object_object_get(region, "why_not_mapped"))
		vb_table_add(table, "no: %s", vb_member_text(region, "why_not_mapped"));
	else
		vb_table_add(table, "yes");
}

/* One table of the objects under `key` of every process. Its first column is the pid. */
static void print_owned(json_object *device, const char *key, const char *const *headings,
			void (*add_row)(struct vb_table *, json_object *))
{
	struct vb_table table = { .headings = headings };
	json_object *process, *item;

	vb_for_each_member(process, device, "processes")
	{
		vb_for_each_member(item, process, key)
		{
			add_text(&table, process, "pid");
			add_row(&table, item);
		}
	}
	vb_table_print(&table);
}

static void print_connections(json_object *device)
{
	static const char *const headings[] = { ">PID",	  "CONNECTION", "SPACE", "LOCAL",
						"REMOTE", "QP",		"PEER",	 NULL };
	struct vb_table table = { .headings = headings };
	json_object *connection;

	vb_for_each_member(connection, device, "connections")
	{
		add_text(&table, connection, "pid");
		add_text(&table, connection, "state");
		add_text(&table, connection, "port_space");
		add_text(&table, connection, "local");
		add_text(&table, connection, "remote");
		vb_table_add_qpn(&table, connection, "qpn");
		vb_table_add_qpn(&table, connection, "peer_qpn");
	}
	vb_table_print(&table);
}

static void print_counters(json_object *device)
{
	static const char *const headings[] = { "COUNTER", ">TOTAL", NULL };
	struct vb_table table = { .headings = headings };

	json_object_object_foreach(json_object_object_get(device, "counters"), name, value)
	{
		if (!json_object_get_uint64(value))
			continue;
		vb_table_add(&table, "%s", name);
		vb_table_add(&table, "%s", json_object_get_string(value));
	}
	vb_table_print(&table);
}

static void print_tables(json_object *snapshot)
{
	static const char *const qp_headings[] = { ">PID",	"QP",	  "TYPE",
						   "STATE",	"PEER",	  "TRANSPORT",
						   ">REQUESTS", ">BYTES", ">RECEIVES",
						   ">RESENT",	">RTT",	  "WHY NOT FASTER",
						   NULL };
	static const char *const region_headings[] = { ">PID",	 "REGION", ">LENGTH",
						       "ACCESS", "MAPPED", NULL };
	json_object *device;

	vb_snapshot_print_missing(snapshot);
	vb_for_each_member(device, snapshot, "devices")
	{
		if (device_index)
			putchar('\n');
		vb_snapshot_print_device(device);
		print_processes(device);
		print_ways(device);
		print_owned(device, "qps", qp_headings, add_qp);
		print_owned(device, "regions", region_headings, add_region);
		print_connections(device);
		print_counters(device);
	}
}

static int show_state(int argc, char **argv)
{
	struct vb_config config;
	json_object *snapshot;
	const char *host = NULL;
	int format = 0;

	for (int option; (option = vb_next_option(&usage, argc, argv));) {
		if (option == 'H')
			host = optarg;
		else if (format && format != option)
			return vb_usage_error("stat", "choose one of --json and --prometheus");
		else
			format = option;
	}
	if (vb_config_load(&config))
		return VB_EXIT_USAGE;
	snapshot = vb_snapshot_take(&config, host, true);
	if (!snapshot)
		return 1;
	vb_nvme_targets_add(snapshot, config.dir);
	if (format == 'j')
		return vb_json_print(snapshot);
	if (format == 'p') {
		vb_snapshot_print_prometheus(snapshot);
		vb_nvme_targets_print_prometheus(snapshot);
	} else {
		print_tables(snapshot);
		vb_nvme_targets_print(snapshot);
	}
	json_object_put(snapshot);
	return 0;
}

VB_COMMAND("stat", show_state, "list processes, QPs, regions, connections and counters")
