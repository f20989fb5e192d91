/*
 * SUITE [OPTION...] [PATTERN]: runs the cases whose names (TOPIC/CASE/TYPE) match the
 * shell pattern, on the first RDMA device.
 *
 *   --peer COMMAND    start the other processes through this shell command
 *   --passive-target  the device serves requests while their target process is stopped
 *   --counter NAME    traffic must raise this hardware counter
 */
#include "suite.h"

#include <fnmatch.h>
#include <getopt.h>
#include <signal.h>

#define MOST_RUNS 1024

struct run {
	char name[128];
	const struct test_case *test;
	enum ibv_qp_type type;
	bool extended;
};

static const struct {
	const char *name;
	enum traits trait;
	enum ibv_qp_type type;
} types[] = { { "rc", ON_RC, IBV_QPT_RC },
	      { "uc", ON_UC, IBV_QPT_UC },
	      { "ud", ON_UD, IBV_QPT_UD } };

enum traits device_kind;
struct ibv_device_attr limits;
struct ibv_port_attr port;
const char *traffic_counter;

static struct run runs[MOST_RUNS];
static struct CMUnitTest tests[MOST_RUNS];
static size_t run_count;
static unsigned offered;
static const char *wanted = "*";

static int set_up(void **state)
{
	const struct run *run = *state;

	spec = (struct spec){
		.type = run->type,
		.cap = { 64, 64, SGES, SGES, 64 },
		.cq_size = 256,
		.extended = run->extended,
		.mtu = IBV_MTU_1024,
		.psn = 0x123456,
		.qp_rights = REMOTE_RIGHTS,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.min_rnr_timer = 10,
		.rd_atomic = 4,
	};
	/* A call that never returns ends the program, after the name of its test. */
	alarm(4 * PATIENCE_MS / 1000);
	return 0;
}

static void run_case(void **state)
{
	const struct run *run = *state;

	run->test->run();
}

static int tear_down(void **state)
{
	(void)state;
	return close_all_ends() ? 0 : -1;
}

static void add_run(const char *topic, const struct test_case *test, size_t type, bool extended)
{
	struct run *run = &runs[run_count];

	if (run_count == MOST_RUNS)
		abort();
	*run = (struct run){ .test = test, .type = types[type].type, .extended = extended };
	snprintf(run->name, sizeof(run->name), "%s/%s/%s%s", topic, test->name, types[type].name,
		 extended ? "-ex" : "");
	if (fnmatch(wanted, run->name, FNM_EXTMATCH) == 0)
		tests[run_count++] =
			(struct CMUnitTest){ run->name, run_case, set_up, tear_down, run };
}

static void add_case(const char *topic, const struct test_case *test)
{
	unsigned kinds = test->traits & (IBTA | IWARP);
	unsigned on = test->traits & EVERY_TYPE ? test->traits : ON_RC;

	if ((kinds && !(kinds & device_kind)) ||
	    test->traits & (PASSIVE_TARGET | COUNTED) & ~offered)
		return;
	for (size_t type = 0; type < (is_iwarp() ? 1 : COUNT(types)); type++) {
		if (!(on & types[type].trait))
			continue;
		add_run(topic, test, type, false);
		if (test->traits & BOTH_APIS)
			add_run(topic, test, type, true);
	}
}

static void parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "peer", required_argument, NULL, 'p' },
		{ "passive-target", no_argument, NULL, 't' },
		{ "counter", required_argument, NULL, 'c' },
		{ "serve", required_argument, NULL, 's' },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		switch (option) {
		case 'p':
			nodes_configure(optarg);
			break;
		case 't':
			offered |= PASSIVE_TARGET;
			break;
		case 'c':
			offered |= COUNTED;
			traffic_counter = optarg;
			break;
		case 's':
			exit(node_serve(atoi(optarg)));
		default:
			exit(2);
		}
	}
	if (optind < argc)
		wanted = argv[optind];
}

int main(int argc, char **argv)
{
	int failures;

	parse_options(argc, argv);
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (device_open() || ibv_query_device(device, &limits) ||
	    ibv_query_port(device, 1, &port)) {
		perror("cannot open an RDMA device");
		return 1;
	}
	device_kind = is_iwarp() ? IWARP : port.link_layer == IBV_LINK_LAYER_ETHERNET ? ROCE : IB;
	for (size_t i = 0; topics[i].name; i++)
		for (const struct test_case *test = topics[i].cases; test->name; test++)
			add_case(topics[i].name, test);
	if (run_count == 0) {
		fprintf(stderr, "no case matches %s\n", wanted);
		return 2;
	}
	failures = _cmocka_run_group_tests(program_invocation_short_name, tests, run_count, NULL,
					   NULL);
	return !nodes_finish() || failures;
}
