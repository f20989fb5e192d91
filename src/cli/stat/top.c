/* verbena top: the differences between snapshots. */
#include "cli/options.h"
#include "cli/stat/snapshot.h"
#include "cli/stat/table.h"
#include "util/units.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define SHORTEST_INTERVAL (10 * VB_MS)
#define LINES_BESIDE_QPS 8 /* for each device */

static const struct vb_usage usage = {
	.command = "top",
	.help = "Usage: verbena top [OPTIONS]\n"
		"Show each QP's rates, retransmissions and round-trip time, the busiest first.\n"
		"Press q to quit. Into a file or a pipe it prints one report after another.\n\n"
		"Options:\n" VB_HOST_HELP
		"  --interval DURATION         the time between reports (default 1s)\n"
		"  --count N                   stop after N reports\n"
		"  --json                      print each report as one line of JSON\n",
	.set = VB_OPTIONS_HUB,
	.options = (const struct option[]){ { "interval", required_argument, NULL, 'i' },
					    { "count", required_argument, NULL, 'c' },
					    { "host", required_argument, NULL, 'H' },
					    { "json", no_argument, NULL, 'j' },
					    { NULL, 0, NULL, 0 } },
};

struct top {
	const char *host; /* NULL for all */
	vb_time interval;
	long count; /* negative for ever */
	bool json, screen, keys;
	struct termios terminal;   /* to restore, if `keys` */
	json_object *before, *now; /* totals by name, of the last two snapshots */
	double seconds;		   /* between those */
	vb_time taken_at;
};

static volatile sig_atomic_t stopping;

static void copy_members(json_object *to, json_object *from, const char *const *keys)
{
	for (; *keys; keys++)
		json_object_object_add(to, *keys,
				       json_object_get(json_object_object_get(from, *keys)));
}

/* Adds KEY_per_second to `entry` for each total of `totals`, which is remembered as `name`. */
static void add_rates(struct top *top, json_object *entry, const char *name, json_object *totals,
		      const char *const *keys)
{
	json_object *before = json_object_object_get(top->before, name);
	char key[64];

	json_object_object_add(top->now, name, json_object_get(totals));
	for (; *keys; keys++) {
		uint64_t total = vb_member_uint(totals, *keys), old = vb_member_uint(before, *keys);

		snprintf(key, sizeof(key), "%s_per_second", *keys);
		vb_json_double(entry, key, total > old ? (double)(total - old) / top->seconds : 0);
	}
}

static double rate(json_object *entry, const char *key)
{
	return json_object_get_double(json_object_object_get(entry, key));
}

static int busiest_first(const void *left, const void *right)
{
	static const char *const keys[] = { "bytes_per_second", "receives_per_second" };
	json_object *a = *(json_object *const *)left, *b = *(json_object *const *)right;

	for (size_t i = 0; i < VB_LEN(keys); i++)
		if (rate(a, keys[i]) != rate(b, keys[i]))
			return rate(a, keys[i]) > rate(b, keys[i]) ? -1 : 1;
	return (int)vb_member_uint(a, "qpn") - (int)vb_member_uint(b, "qpn");
}

static void add_qps(struct top *top, json_object *qps, const char *device, json_object *process)
{
	static const char *const owner[] = { "pid", "program", NULL };
	static const char *const facts[] = { "qpn",	     "type",	      "state",
					     "peer_address", "peer_qpn",      "transport",
					     "way",	     "round_trip_ns", NULL };
	static const char *const totals[] = { "requests", "bytes", "receives", "retransmissions",
					      NULL };
	json_object *qp;
	char name[128];

	vb_for_each_member(qp, process, "qps")
	{
		json_object *entry = vb_json_object(qps, NULL);

		copy_members(entry, process, owner);
		copy_members(entry, qp, facts);
		snprintf(name, sizeof(name), "%s/%s/%s", device, vb_member_text(process, "id"),
			 vb_member_text(qp, "qpn"));
		add_rates(top, entry, name, qp, totals);
	}
}

static void add_device(struct top *top, json_object *entry, json_object *device)
{
	static const char *const facts[] = { "host",  "name", "kind",	 "address", "netdev",
					     "state", "mtu",  "hub_pid", NULL };
	static const char *const totals[] = { "requests_completed",
					      "request_bytes",
					      "sent_pkts",
					      "rcvd_pkts",
					      "retransmitted_pkts",
					      "shm_mapped_bytes",
					      "shm_cross_copy_bytes",
					      "shm_ring_bytes",
					      "shm_moves",
					      "shm_pause_ns",
					      NULL };
	json_object *process, *qps;
	char name[64];

	snprintf(name, sizeof(name), "%s/%s", vb_member_text(device, "hub_pid"),
		 vb_member_text(device, "address"));
	copy_members(entry, device, facts);
	add_rates(top, entry, name, json_object_object_get(device, "counters"), totals);
	qps = vb_json_array(entry, "qps");
	vb_for_each_member(process, device, "processes")
	{
		add_qps(top, qps, name, process);
	}
	json_object_array_sort(qps, busiest_first);
}

/* NULL after a report. */
static json_object *take_report(struct top *top, const struct vb_config *config)
{
	json_object *snapshot = vb_snapshot_take(config, top->host, false), *report, *devices,
		    *device;
	vb_time now = vb_now();

	if (!snapshot)
		return NULL;
	top->seconds = (double)(now - top->taken_at) / VB_SECOND;
	top->taken_at = now;
	json_object_put(top->before);
	top->before = top->now;
	top->now = json_object_new_object();

	report = vb_json_document();
	vb_json_string(report, "directory", config->dir);
	vb_json_double(report, "seconds", top->seconds);
	json_object_object_add(report, "hosts_down",
			       json_object_get(json_object_object_get(snapshot, "hosts_down")));
	devices = vb_json_array(report, "devices");
	vb_for_each_member(device, snapshot, "devices")
	{
		add_device(top, vb_json_object(devices, NULL), device);
	}
	json_object_put(snapshot);
	return report;
}

static struct vb_quantity_text rate_text(json_object *entry, const char *key, const char *unit)
{
	return vb_format_quantity(rate(entry, key), unit);
}

static void print_device(json_object *device, size_t room)
{
	static const char *const headings[] = { ">PID",	   "PROGRAM",	"QP",	  "STATE",
						"PEER",	   "TRANSPORT", ">REQ/s", ">BANDWIDTH",
						">RECV/s", ">RESENT/s", ">RTT",	  NULL };
	struct vb_table table = { .headings = headings };
	size_t count = json_object_array_length(json_object_object_get(device, "qps"));

	vb_snapshot_print_device(device);
	printf("%s in %s requests/s; packets/s: %s out, %s in, %s resent\n",
	       rate_text(device, "request_bytes_per_second", "B/s").text,
	       rate_text(device, "requests_completed_per_second", "").text,
	       rate_text(device, "sent_pkts_per_second", "").text,
	       rate_text(device, "rcvd_pkts_per_second", "").text,
	       rate_text(device, "retransmitted_pkts_per_second", "").text);
	printf("on this host: %s mapped, %s cross-copy, %s ring; %s moves/s, paused %.2f ms/s\n",
	       rate_text(device, "shm_mapped_bytes_per_second", "B/s").text,
	       rate_text(device, "shm_cross_copy_bytes_per_second", "B/s").text,
	       rate_text(device, "shm_ring_bytes_per_second", "B/s").text,
	       rate_text(device, "shm_moves_per_second", "").text,
	       rate(device, "shm_pause_ns_per_second") / 1e6);
	for (size_t i = 0; i < VB_MIN(count, room); i++) {
		json_object *qp = vb_member_at(device, "qps", i);

		vb_table_add(&table, "%s", vb_member_text(qp, "pid"));
		vb_table_add(&table, "%s", vb_member_text(qp, "program"));
		vb_table_add_qpn(&table, qp, "qpn");
		vb_table_add(&table, "%s", vb_member_text(qp, "state"));
		vb_table_add_peer(&table, qp);
		vb_table_add_transport(&table, qp);
		vb_table_add(&table, "%s", rate_text(qp, "requests_per_second", "").text);
		vb_table_add(&table, "%s", rate_text(qp, "bytes_per_second", "B/s").text);
		vb_table_add(&table, "%s", rate_text(qp, "receives_per_second", "").text);
		vb_table_add(&table, "%s", rate_text(qp, "retransmissions_per_second", "").text);
		vb_table_add_round_trip(&table, qp);
	}
	vb_table_print(&table);
	if (count > room)
		printf("and %zu quieter QPs\n", count - room);
	putchar('\n');
}

/* A screen has no room for the idle hosts of a large cluster. */
static bool is_shown(const struct top *top, json_object *device)
{
	return !top->screen || !json_object_object_get(device, "host") ||
	       vb_member_at(device, "qps", 0);
}

static size_t count_shown(const struct top *top, json_object *report)
{
	json_object *device;
	size_t count = 0;

	vb_for_each_member(device, report, "devices")
	{
		count += is_shown(top, device);
	}
	return count;
}

/* How many QPs of each device fit on the screen. */
static size_t room_for_qps(const struct top *top, json_object *report)
{
	size_t devices = count_shown(top, report);
	struct winsize size;

	if (!top->screen || !devices || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || !size.ws_row)
		return SIZE_MAX;
	return VB_MAX(size.ws_row / devices, LINES_BESIDE_QPS + 1) - LINES_BESIDE_QPS;
}

static void print_report(const struct top *top, json_object *report)
{
	json_object *device;
	size_t idle = 0;

	if (top->json) {
		puts(json_object_to_json_string_ext(report, JSON_C_TO_STRING_NOSLASHESCAPE));
		return;
	}
	/* Home, clear, and cut long lines instead of wrapping them. */
	if (top->screen)
		fputs("\033[H\033[J\033[?7l", stdout);
	vb_snapshot_print_missing(report);
	vb_for_each_member(device, report, "devices")
	{
		if (is_shown(top, device))
			print_device(device, room_for_qps(top, report));
		else
			idle++;
	}
	if (idle)
		printf("%zu of the cluster's devices have no QP.\n", idle);
	if (top->screen)
		fputs("\033[?7h", stdout);
}

static void stop(int signal_number VB_UNUSED)
{
	stopping = 1;
}

static void take_terminal(struct top *top)
{
	struct termios raw;

	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	top->screen = !top->json && isatty(STDOUT_FILENO);
	top->keys = top->screen && tcgetpgrp(STDIN_FILENO) == getpgrp() &&
		    tcgetattr(STDIN_FILENO, &top->terminal) == 0;
	if (top->screen)
		setvbuf(stdout, NULL, _IOFBF, 1 << 16);
	if (!top->keys)
		return;
	raw = top->terminal;
	raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

/* Returns false if it is time to quit. */
static bool await_next(const struct top *top)
{
	struct pollfd keyboard = { .fd = top->keys ? STDIN_FILENO : -1, .events = POLLIN };
	vb_time left;
	char key;

	while (!stopping && (left = top->taken_at + top->interval - vb_now()) > 0)
		if (poll(&keyboard, 1, (int)VB_MIN(left / VB_MS + 1, 1000)) > 0 &&
		    (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
			return false;
	return !stopping;
}

static int watch(struct top *top, const struct vb_config *config)
{
	json_object *report = take_report(top, config);

	for (long shown = 0; report && shown != top->count && await_next(top); shown++) {
		json_object_put(report);
		report = take_report(top, config);
		if (report)
			print_report(top, report);
		if (fflush(stdout) != 0)
			break;
	}
	if (!report)
		return 1;
	json_object_put(report);
	return 0;
}

static int parse_option(struct top *top, int option)
{
	char *end;

	if (option == 'j') {
		top->json = true;
	} else if (option == 'H') {
		top->host = optarg;
	} else if (option == 'c') {
		top->count = strtol(optarg, &end, 10);
		if (*end || top->count < 1)
			return vb_usage_error("top", "--count must be 1 or more, not '%s'", optarg);
	} else if (!vb_parse_duration(optarg, &top->interval) ||
		   top->interval < SHORTEST_INTERVAL) {
		return vb_usage_error(
			"top", "--interval must be a duration of 10ms or more, not '%s'", optarg);
	}
	return 0;
}

static int show_rates(int argc, char **argv)
{
	struct top top = { .interval = VB_SECOND, .count = -1 };
	struct vb_config config;
	int status;

	for (int option; (option = vb_next_option(&usage, argc, argv));)
		if (parse_option(&top, option))
			return VB_EXIT_USAGE;
	if (vb_config_load(&config))
		return VB_EXIT_USAGE;
	take_terminal(&top);
	status = watch(&top, &config);
	if (top.keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &top.terminal);
	json_object_put(top.before);
	json_object_put(top.now);
	return status;
}

VB_COMMAND("top", show_rates, "show rates, retransmissions and round-trip times live")
