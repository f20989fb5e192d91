/* verbena lab */
#include "cli/lab/results.h"
#include "cli/lab/workload.h"
#include "cli/options.h"
#include "fabric/values.h"
#include "sim/sim.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_DEPTHS 4
#define SIMULATED_STALLS 1000

static const struct {
	struct vb_policy policy;
	uint32_t live_cuts; /* by default: about six seconds' worth */
} policies[] = {
	{ { "2.1s", 19, false }, 3 },
	{ { "537ms", 17, false }, 10 },
	{ { "262ms", 16, false }, 20 },
	{ { "adaptive", 17, true }, 300 },
};

#define MOST_TRIALS (VB_LEN(policies) * MOST_DEPTHS)

static const struct vb_usage usage = {
	.command = "lab",
	.help = "Usage: verbena lab fibre-cut [OPTIONS]\n"
		"Cut a spine under a stream of RDMA operations, and measure how four policies\n"
		"recover. Then delay every packet, and at last cut every path. It takes about\n"
		"25 seconds in real time.\n\n"
		"Options:\n"
		"  --sim                       run the same transport in virtual time\n"
		"  --json                      print the figures as JSON\n"
		"  --report FILE.html          write a self-contained page with charts\n"
		"  --workload NAME             write (default), send, read, atomic or nvme\n"
		"  --policy LIST               of 2.1s, 537ms, 262ms and adaptive (default all)\n"
		"  --depth LIST                queue depths (default 1,32)\n"
		"  --only LIST                 of the parts cuts, spike and outage (default all)\n"
		"  --cuts N                    for each trial (default: about 6 s of them; with\n"
		"                              --sim, 1000 shared among the flows)\n"
		"  --size BYTES                of an operation (default 4KiB)\n"
		"  --interval DURATION         between operations (default 2ms)\n"
		"  --reroute DURATION          until switches avoid a cut link (default 50ms)\n"
		"  --spike DURATION            of the delay spike (default 400ms)\n"
		"  --seed N                    (default 1)\n"
		"  --hosts N                   with --sim; more than 2 form a ring (default 2)\n"
		"  --leaves N, --spines N      (default 2 each)\n",
	.set = VB_OPTIONS_OWN,
	.options =
		(const struct option[]){
			{ "sim", no_argument, NULL, 'm' },
			{ "json", no_argument, NULL, 'j' },
			{ "report", required_argument, NULL, 'r' },
			{ "workload", required_argument, NULL, 'w' },
			{ "policy", required_argument, NULL, 'p' },
			{ "depth", required_argument, NULL, 'd' },
			{ "only", required_argument, NULL, 'o' },
			{ "cuts", required_argument, NULL, 'c' },
			{ "size", required_argument, NULL, 'b' },
			{ "interval", required_argument, NULL, 'i' },
			{ "reroute", required_argument, NULL, 'R' },
			{ "spike", required_argument, NULL, 'k' },
			{ "seed", required_argument, NULL, 's' },
			{ "hosts", required_argument, NULL, 'H' },
			{ "leaves", required_argument, NULL, 'L' },
			{ "spines", required_argument, NULL, 'S' },
			{ NULL, 0, NULL, 0 },
		},
	.takes_operands = true,
};

struct request {
	struct vb_lab_setup setup;
	const struct vb_lab_workload *workload;
	unsigned policies; /* one bit each */
	uint32_t depths[MOST_DEPTHS], depth_count;
	uint32_t cuts;
	bool json;
	const char *report;
	struct vb_complaint complaint;
};

static bool read_count(struct request *request, const char *text, uint32_t least, uint32_t most,
		       uint32_t *count)
{
	uint64_t number = 0;
	bool ok = vb_read_number(text, least, most, &number, &request->complaint);

	*count = (uint32_t)number;
	return ok;
}

static bool read_set(struct request *request, char *list, const char *const *names, unsigned *set)
{
	unsigned choice;

	for (const char *item; (item = strsep(&list, ","));) {
		if (!vb_read_choice(item, names, &choice, &request->complaint))
			return false;
		*set |= 1u << choice;
	}
	return true;
}

static bool read_policies(struct request *request, char *list)
{
	const char *names[VB_LEN(policies) + 1] = { NULL };

	for (size_t i = 0; i < VB_LEN(policies); i++)
		names[i] = policies[i].policy.name;
	return read_set(request, list, names, &request->policies);
}

static bool read_depths(struct request *request, char *list)
{
	for (const char *item; (item = strsep(&list, ","));) {
		if (request->depth_count == MOST_DEPTHS)
			return vb_complain(&request->complaint, "at most %d depths", MOST_DEPTHS);
		if (!read_count(request, item, 1, VB_LAB_MAX_DEPTH,
				&request->depths[request->depth_count++]))
			return false;
	}
	return true;
}

static bool read_workload(struct request *request, const char *name)
{
	request->workload = vb_lab_find_workload(name);
	if (request->workload)
		return true;
	vb_complain(&request->complaint, "'%.40s' is not one of:", name);
	for (const struct vb_lab_workload *known = vb_lab_workloads(); known; known = known->next)
		vb_complaint_offer(&request->complaint, known->name);
	return false;
}

static bool read_size(struct request *request, const char *text)
{
	uint64_t size;

	if (!vb_read_size(text, &size, &request->complaint))
		return false;
	request->setup.size = (uint32_t)size;
	return (size >= 1 && size <= 1 << 20) ||
	       vb_complain(&request->complaint, "'%.40s' is not from 1 byte to 1 MiB", text);
}

static bool read_duration(struct request *request, const char *text, vb_time least,
			  vb_time *duration)
{
	if (!vb_read_duration(text, duration, &request->complaint))
		return false;
	return (*duration >= least && *duration <= 60 * VB_SECOND) ||
	       vb_complain(&request->complaint, "'%.40s' is not from %s to a minute", text,
			   vb_format_duration(least).text);
}

static bool read_option(struct request *request, int code, char *value)
{
	static const char *const parts[] = { "cuts", "spike", "outage", NULL };
	struct vb_lab_setup *setup = &request->setup;

	switch (code) {
	case 'm':
		return setup->simulated = true;
	case 'j':
		return request->json = true;
	case 'r':
		request->report = value;
		return true;
	case 'w':
		return read_workload(request, value);
	case 'p':
		return read_policies(request, value);
	case 'd':
		return read_depths(request, value);
	case 'o':
		return read_set(request, value, parts, &setup->parts);
	case 'c':
		return read_count(request, value, 1, VB_LAB_MAX_STALLS, &request->cuts);
	case 'b':
		return read_size(request, value);
	case 'i':
		return read_duration(request, value, VB_US, &setup->interval);
	case 'R':
		return read_duration(request, value, VB_MS / 10, &setup->reroute);
	case 'k':
		return read_duration(request, value, VB_US, &setup->spike);
	case 's':
		return vb_read_number(value, 0, UINT64_MAX, &setup->seed, &request->complaint);
	case 'H':
		return read_count(request, value, 2, VB_SIM_MAX_HOSTS, &setup->hosts);
	case 'L':
		return read_count(request, value, 1, VB_MAX_LEAVES, &setup->leaves);
	default:
		return read_count(request, value, 2, VB_MAX_SPINES, &setup->spines);
	}
}

static int read_options(struct request *request, int argc, char **argv)
{
	const struct option *option = usage.options;
	int code;

	while ((code = vb_next_option(&usage, argc, argv))) {
		if (read_option(request, code, optarg))
			continue;
		while (option->val != code)
			option++;
		return vb_usage_error("lab", "--%s: %s", option->name, request->complaint.text);
	}
	return 0;
}

static int settle_serial(struct request *request)
{
	const char *name = request->workload->name;

	if (request->setup.simulated)
		return vb_usage_error("lab", "the %s workload runs in real time only", name);
	if (request->depth_count > 1 || request->depths[0] > 1)
		return vb_usage_error("lab", "the %s workload runs at depth 1 only", name);
	if (request->setup.parts & VB_PART_OUTAGE)
		return vb_usage_error("lab", "the %s workload has no outage", name);
	request->depths[0] = request->depth_count = 1;
	if (!request->setup.parts)
		request->setup.parts = VB_PART_CUTS | VB_PART_SPIKE;
	return 0;
}

/* Fills in what was not given, and checks that the rest fits together. */
static int settle(struct request *request)
{
	struct vb_lab_setup *setup = &request->setup;

	if (request->workload->serial && settle_serial(request))
		return VB_EXIT_USAGE;
	if (setup->hosts > 2 && !setup->simulated)
		return vb_usage_error("lab", "more than 2 hosts need --sim");
	if ((uint64_t)request->cuts * vb_lab_flow_count(setup) > VB_LAB_MAX_STALLS)
		return vb_usage_error("lab", "%u hosts allow at most %u cuts", setup->hosts,
				      VB_LAB_MAX_STALLS / vb_lab_flow_count(setup));
	if (!request->workload->serial && request->workload->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		setup->size = sizeof(uint64_t);
	if (!setup->parts)
		setup->parts = VB_PART_CUTS | VB_PART_SPIKE | VB_PART_OUTAGE;
	if (!request->policies)
		request->policies = ~0u;
	if (!request->depth_count) {
		request->depths[request->depth_count++] = 1;
		request->depths[request->depth_count++] = 32;
	}
	if (!request->cuts && setup->simulated)
		request->cuts = VB_MAX(SIMULATED_STALLS / vb_lab_flow_count(setup), 1);
	snprintf(setup->workload, sizeof(setup->workload), "%s", request->workload->name);
	return 0;
}

static int parse(struct request *request, int argc, char **argv)
{
	int status = read_options(request, argc, argv);

	if (status)
		return status;
	if (optind == argc)
		return vb_usage_error("lab", "name the experiment, which is fibre-cut");
	if (!vb_same_name(argv[optind], "fibre-cut") && !vb_same_name(argv[optind], "fiber-cut"))
		return vb_usage_error("lab", "unknown experiment '%s'", argv[optind]);
	optind++;
	status = read_options(request, argc, argv);
	if (!status && optind < argc)
		return vb_usage_error("lab", "unexpected argument '%s'", argv[optind]);
	return status ? status : settle(request);
}

struct run {
	struct vb_trial *trials[MOST_TRIALS];
	int fds[MOST_TRIALS];
	size_t count;
};

/* They last until the process ends. */
static int make_trials(struct run *run, const struct request *request)
{
	for (size_t i = 0; i < VB_LEN(policies) * request->depth_count; i++) {
		size_t policy = i / request->depth_count;
		struct vb_trial *trial;
		int fd;

		if (!(request->policies & 1u << policy))
			continue;
		fd = vb_memfd_create("verbena-trial", sizeof(*trial));
		trial = fd < 0 ? NULL : vb_memfd_map(fd, sizeof(*trial));
		if (!trial)
			return vb_fail(fd < 0 ? -fd : errno, "cannot make room for the figures");
		trial->setup = request->setup;
		trial->policy = policies[policy].policy;
		trial->depth = request->depths[i % request->depth_count];
		trial->cuts = request->cuts ? request->cuts : policies[policy].live_cuts;
		run->fds[run->count] = fd;
		run->trials[run->count++] = trial;
	}
	return 0;
}

/* Finds a bad path before the experiment and not after it, and harms no earlier report. */
static int check_report(const char *path)
{
	bool existed = access(path, F_OK) == 0;
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);

	if (fd < 0)
		return vb_fail(errno, "cannot write the report %s", path);
	close(fd);
	if (!existed)
		unlink(path);
	return 0;
}

static int write_report(const char *path, const struct run *run)
{
	FILE *out = fopen(path, "we");

	if (out) {
		bool failed;

		vb_lab_write_page(out, run->trials, run->count);
		failed = ferror(out);
		if (fclose(out) == 0 && !failed)
			return 0;
	}
	return vb_fail(errno, "cannot write the report %s", path);
}

static int run_lab(int argc, char **argv)
{
	struct request request = { .setup = { .seed = 1,
					      .hosts = 2,
					      .leaves = 2,
					      .spines = 2,
					      .size = 4096,
					      .interval = 2 * VB_MS,
					      .reroute = 50 * VB_MS,
					      .spike = 400 * VB_MS },
				   .workload = vb_lab_find_workload("write") };
	struct run run = { .count = 0 };
	int status;

	if (argc == 5 && strcmp(argv[1], "--play") == 0)
		return vb_lab_play(argv[2], (int)strtol(argv[3], NULL, 10), argv[4]) ? 1 : 0;
	status = parse(&request, argc, argv);
	if (status)
		return status;
	if ((request.report && check_report(request.report)) || make_trials(&run, &request))
		return 1;
	if (request.setup.simulated ? vb_lab_simulate(run.trials, run.count)
				    : vb_lab_run_live(run.trials, run.fds, run.count))
		return 1;

	if (request.json)
		status = vb_lab_print_json(run.trials, run.count);
	else
		vb_lab_print(run.trials, run.count);
	return request.report && write_report(request.report, &run) ? 1 : status;
}

VB_COMMAND("lab", run_lab, "measure recovery from a cut fibre, in real or virtual time")
