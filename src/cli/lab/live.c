/*
 * Trials in real time. Each has a server and a client, on two hosts of their own on loopback, in
 * a fabric of their own. They sleep nearly all the time, so all trials run at once.
 */
#include "cli/command.h"
#include "cli/lab/trial.h"
#include "cli/lab/workload.h"
#include "cli/output.h"
#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT 4420
#define SERVER_VARIABLE "VERBENA_LAB_SERVER"

/* How often the client looks for losses while every path is dead. */
#define OUTAGE_LOOK (2 * VB_MS)

struct client {
	struct vb_script script;
	struct vb_lab_flow flow;
	struct vb_fabric fabric;
	struct vb_fabric_file file;
	struct vb_hub_client *links[2]; /* to its own hub and to the server's */
	uint64_t hits_seen;
	uint32_t fault_seen;
};

static void count(struct vb_script *script, uint64_t totals[VB_COUNTER_COUNT])
{
	struct client *client = vb_container_of(script, struct client, script);

	memset(totals, 0, VB_COUNTER_COUNT * sizeof(totals[0]));
	for (size_t host = 0; host < VB_LEN(client->links); host++) {
		uint64_t part[VB_COUNTER_COUNT] = { 0 };

		vb_hub_client_counters(client->links[host], part);
		for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
			totals[i] += part[i];
	}
}

static void look_for_losses(struct client *client, vb_time now)
{
	const struct vb_fault *fault = &client->fabric.plan.faults[0];
	uint64_t hits;

	if (client->fabric.plan.fault_count == 0 || fault->kind != VB_FAULT_CUT)
		return;
	hits = vb_load(&vb_fabric_tally(&client->fabric, fault)->hits);
	if (hits > (fault->id == client->fault_seen ? client->hits_seen : 0))
		vb_script_lost(&client->script, &client->flow, now);
	client->fault_seen = fault->id;
	client->hits_seen = hits;
}

static int step(struct client *client, const struct vb_lab_workload *workload, void *connection)
{
	struct vb_script *script = &client->script;
	struct vb_lab_flow *flow = &client->flow;
	vb_time now = vb_now(), due = vb_script_due(script, flow);
	int result;

	if (due <= now) {
		vb_script_posted(script, flow, now);
		result = workload->submit(connection);
		look_for_losses(client, now);
		return result;
	}
	if (flow->posted == flow->completed) {
		vb_sleep(due - now);
		return 0;
	}
	if (script->stage == VB_STAGE_OUTAGE)
		due = VB_MIN(due, now + OUTAGE_LOOK);
	result = workload->reap(connection, due);
	now = vb_now();
	look_for_losses(client, now);
	if (result > 0)
		vb_script_completed(script, flow, now);
	return result >= 0 || vb_script_failed(script, flow, now) ? 0 : result;
}

static int reach_hubs(struct client *client, const char *server)
{
	struct vb_config config;
	int err = vb_config_load(&config);

	if (!err)
		err = vb_hub_client_visit(&client->links[0], &config);
	if (!err && vb_addr_parse(&config.address, server))
		err = vb_hub_client_visit(&client->links[1], &config);
	if (!err)
		err = vb_fabric_file_fetch(&client->file, client->links[0], VB_FAULTS_FETCH);
	if (err)
		return vb_fail(-err, "cannot reach the lab's fabric");
	vb_fabric_init(&client->fabric, &client->file.block->shared);
	return 0;
}

static int run_client(struct vb_trial *trial, const struct vb_lab_workload *workload,
		      const struct vb_lab_site *site)
{
	static struct client client;
	void *connection;
	int err = workload->open(workload, site, &connection);

	if (err)
		return err;
	err = reach_hubs(&client, site->server);
	client.script = (struct vb_script){ .trial = trial,
					    .flows = &client.flow,
					    .fabric = &client.fabric,
					    .file = &client.file,
					    .count = count };
	vb_store(&trial->connected, true);
	while (!err && !vb_load(&trial->may_begin))
		vb_sleep(10 * VB_MS);
	vb_script_start(&client.script, vb_now());
	while (!err && !trial->finished && client.script.stage != VB_STAGE_OUTAGE)
		err = step(&client, workload, connection);
	/* The library explains a failed connection, and this one fails on purpose. */
	if (!err && !trial->finished && !freopen("/dev/null", "w", stderr))
		err = -errno;
	while (!err && !trial->finished)
		err = step(&client, workload, connection);
	/* Its goodbye must get through, or its hub would linger to repeat it. */
	if (client.file.block && vb_fabric_file_lock(&client.file) == 0) {
		vb_fabric_update(&client.fabric, vb_now());
		client.fabric.plan.fault_count = 0;
		vb_fabric_publish(&client.fabric);
		vb_fabric_file_unlock(&client.file);
	}
	workload->close(connection);
	return err;
}

int vb_lab_play(const char *role, int trial_fd, const char *dir)
{
	struct vb_trial *trial = vb_memfd_map(trial_fd, sizeof(*trial));
	const char *server = getenv(SERVER_VARIABLE);
	const struct vb_lab_workload *workload;
	struct vb_lab_site site = { .port = PORT };

	if (!trial || !server)
		return vb_fail(EINVAL, "only the lab itself starts its %s", role);
	workload = vb_lab_find_workload(trial->setup.workload);
	site.depth = trial->depth;
	site.size = trial->setup.size;
	snprintf(site.server, sizeof(site.server), "%s", server);
	snprintf(site.dir, sizeof(site.dir), "%s", dir);
	if (strcmp(role, "server") == 0)
		return workload->serve(workload, &site);
	return run_client(trial, workload, &site);
}

struct bench {
	struct vb_trial *trial;
	int trial_fd;
	char dir[PATH_MAX];
	char addresses[2][16]; /* the server's, then the client's */
	pid_t server, client;
};

static volatile sig_atomic_t interruption;

static void note_interruption(int signal_number)
{
	interruption = signal_number;
}

static void become(const struct bench *bench, bool server, pid_t parent)
{
	static const char *const foreign[] = { "VERBENA_NETDEV", "VERBENA_DEVICE",
					       "VERBENA_CAPTURE" };
	const struct vb_policy *policy = &bench->trial->policy;
	char text[PATH_MAX + 16];

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
		_exit(1);
	for (size_t i = 0; i < VB_LEN(foreign); i++)
		unsetenv(foreign[i]);
	setenv("VERBENA_DIR", bench->dir, 1);
	setenv("VERBENA_ADDRESS", bench->addresses[!server], 1);
	setenv(SERVER_VARIABLE, bench->addresses[0], 1);
	setenv("VERBENA_RECOVERY", policy->adaptive ? "adaptive" : "strict", 1);
	snprintf(text, sizeof(text), "%lldns", (long long)vb_ack_timeout(policy->ack_timeout));
	setenv("VERBENA_ACK_TIMEOUT", text, 1);
	snprintf(text, sizeof(text), "%s/fabric.yaml", bench->dir);
	setenv("VERBENA_FAULTS", text, 1);

	snprintf(text, sizeof(text), "%d", dup(bench->trial_fd));
	execl(vb_self_path(), "verbena", "lab", "--play", server ? "server" : "client", text,
	      bench->dir, (char *)NULL);
	vb_log_failure(errno, "cannot run %s", vb_self_path());
	_exit(1);
}

/* The child's standard output becomes `output`. Returns its id, or a negative errno. */
static pid_t start(const struct bench *bench, bool server, int output)
{
	pid_t parent = getpid(), child = fork();

	if (child == 0) {
		dup2(output, STDOUT_FILENO);
		become(bench, server, parent);
	}
	return child < 0 ? vb_fail(errno, "cannot start a process") : child;
}

static int start_server(struct bench *bench)
{
	char discarded[256];
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return vb_fail(errno, "cannot make a pipe");
	bench->server = start(bench, true, ends[1]);
	close(ends[1]);
	while (read(ends[0], discarded, sizeof(discarded)) > 0)
		continue;
	close(ends[0]);
	return bench->server < 0 ? bench->server : 0;
}

static int write_fault_file(const struct bench *bench)
{
	const struct vb_lab_setup *setup = &bench->trial->setup;
	char path[PATH_MAX + 16];
	FILE *file;

	snprintf(path, sizeof(path), "%s/fabric.yaml", bench->dir);
	file = fopen(path, "we");
	if (!file)
		return vb_fail(errno, "cannot write %s", path);
	fprintf(file,
		"version: 1\nseed: %llu\ntopology: {leaves: %u, spines: %u, reroute: %lldns}\n",
		(unsigned long long)setup->seed, setup->leaves, setup->spines,
		(long long)setup->reroute);
	return fclose(file) ? vb_fail(errno, "cannot write %s", path) : 0;
}

static int start_bench(struct bench *bench, const char *root, size_t index)
{
	uint32_t network = (uint32_t)vb_entropy();
	int err;

	for (unsigned host = 0; host < 2; host++)
		snprintf(bench->addresses[host], sizeof(bench->addresses[host]), "127.%u.%u.%u",
			 128 + (network & 127), network >> 8 & 255,
			 (network >> 16 & 63) * 2 + 1 + host);
	snprintf(bench->dir, sizeof(bench->dir), "%.4000s/%zu", root, index);
	if (mkdir(bench->dir, 0700) < 0)
		return vb_fail(errno, "cannot make %s", bench->dir);
	err = write_fault_file(bench);
	if (!err)
		err = start_server(bench);
	if (!err)
		bench->client = start(bench, false, STDERR_FILENO);
	return err ? err : VB_MIN(bench->client, 0);
}

static void end_process(pid_t *process)
{
	if (*process <= 0)
		return;
	kill(*process, SIGKILL);
	while (waitpid(*process, NULL, 0) < 0 && errno == EINTR)
		continue;
	*process = 0;
}

/* Returns 1 while the trial runs, 0 once it has finished, or a negative errno. */
static int check_bench(struct bench *bench)
{
	int status;

	if (bench->client == 0)
		return 0;
	if (waitpid(bench->client, &status, WNOHANG) == 0)
		return 1;
	bench->client = 0;
	end_process(&bench->server);
	if (bench->trial->finished)
		return 0;
	if (!interruption)
		vb_warn("the trial of policy %s at depth %u did not finish%s%s",
			bench->trial->policy.name, bench->trial->depth,
			WIFSIGNALED(status) ? ": " : "",
			WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
	return -EIO;
}

static void release_when_all_connected(struct bench *benches, size_t bench_count)
{
	for (size_t i = 0; i < bench_count; i++) {
		if (!vb_load(&benches[i].trial->connected))
			return;
	}
	for (size_t i = 0; i < bench_count; i++)
		vb_store(&benches[i].trial->may_begin, true);
}

static int await_benches(struct bench *benches, size_t bench_count)
{
	struct vb_progress progress;
	int state = 1;

	vb_progress_start(&progress, "Cutting fibres", 1000);
	while (state > 0 && !interruption) {
		uint32_t slowest = 1000;

		vb_sleep(50 * VB_MS);
		release_when_all_connected(benches, bench_count);
		state = 0;
		for (size_t i = 0; i < bench_count && state >= 0; i++) {
			int own = check_bench(&benches[i]);

			state = own ? own : state;
			if (own > 0)
				slowest =
					VB_MIN(slowest, vb_load(&benches[i].trial->permille_done));
		}
		vb_progress_update(&progress, slowest);
	}
	vb_progress_finish(&progress);
	return VB_MIN(state, 0);
}

static int remove_entry(const char *path, const struct stat *status VB_UNUSED, int type VB_UNUSED,
			struct FTW *place VB_UNUSED)
{
	remove(path);
	return 0;
}

static int run_benches(struct bench *benches, size_t bench_count, const char *root)
{
	int err = vb_export_preload();

	for (size_t i = 0; i < bench_count && !err && !interruption; i++)
		err = start_bench(&benches[i], root, i);
	if (!err)
		err = await_benches(benches, bench_count);
	for (size_t i = 0; i < bench_count; i++) {
		end_process(&benches[i].client);
		end_process(&benches[i].server);
	}
	return err;
}

int vb_lab_run_live(struct vb_trial **trials, const int *trial_fds, size_t trial_count)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
	struct bench *benches = calloc(trial_count, sizeof(*benches));
	const char *parent = getenv("TMPDIR");
	char root[PATH_MAX];
	int err;

	snprintf(root, sizeof(root), "%s/verbena-lab.XXXXXX", parent && *parent ? parent : "/tmp");
	if (!benches || !mkdtemp(root)) {
		free(benches);
		return vb_fail(errno, "cannot make %s", root);
	}
	for (size_t i = 0; i < trial_count; i++) {
		benches[i].trial = trials[i];
		benches[i].trial_fd = trial_fds[i];
	}
	for (size_t i = 0; i < VB_LEN(signals); i++)
		sigaction(signals[i], &(struct sigaction){ .sa_handler = note_interruption }, NULL);
	err = run_benches(benches, trial_count, root);
	nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	free(benches);

	for (size_t i = 0; i < VB_LEN(signals); i++)
		signal(signals[i], SIG_DFL);
	if (interruption)
		raise(interruption);
	return err;
}
