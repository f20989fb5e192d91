/* verbena cluster */
#include "cli/cluster/mounts.h"
#include "cli/cluster/namespaces.h"
#include "cli/cluster/power.h"
#include "cli/cluster/remote.h"
#include "cli/cluster/ssh.h"
#include "cli/cluster/supervisor.h"
#include "cli/options.h"
#include "cli/program.h"
#include "cli/summary/summary.h"
#include "fabric/plan.h"
#include "findings/settings.h"
#include "hub/server/faults/file.h"
#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_HOSTS 2

static const struct vb_usage usage = {
	.command = "cluster",
	.help = "Usage: verbena cluster [--hosts N] [OPTIONS] -- COMMAND [ARGUMENT...]\n"
		"Make the hosts host0, host1 and so on, each with its own name, addresses, ports\n"
		"and RDMA device, run COMMAND on host0, and end with its status. It needs no "
		"root.\n"
		"Inside, 'verbena on host1 -- PROGRAM' and 'ssh host1 PROGRAM' reach the others.\n"
		"The cluster makes its own network and runtime directory: --devices counts each\n"
		"host's interfaces, --netdev and --address are refused, and --dir is not "
		"needed.\n\n"
		"Options:\n"
		"  --hosts N                   how many hosts, up to 128 (default "
		"2)\n" VB_SUMMARY_HELP,
	.set = VB_OPTIONS_RUN,
	.options = (const struct option[]){ { "hosts", required_argument, NULL, 'n' },
					    VB_SUMMARY_OPTIONS,
					    { NULL, 0, NULL, 0 } },
	.takes_operands = true,
};

static int read_count(const char *option, const char *text, unsigned most, unsigned *count)
{
	char *end;
	long value = strtol(text, &end, 10);

	if (end == text || *end || value < 1 || value > (long)most)
		return vb_usage_error("cluster", "--%s must be from 1 to %u, not '%s'", option,
				      most, text);
	*count = (unsigned)value;
	return 0;
}

static int read_options(struct vb_cluster *cluster, struct vb_summary *summary, int argc,
			char **argv)
{
	const char *kind;

	/* What the caller's own device is on means nothing to the hosts. */
	unsetenv("VERBENA_NETDEV");
	unsetenv("VERBENA_ADDRESS");
	for (int option; (option = vb_next_option(&usage, argc, argv));)
		if (!vb_summary_take_option(summary, option) &&
		    read_count("hosts", optarg, VB_MAX_HOSTS, &cluster->hosts))
			return VB_EXIT_USAGE;
	kind = getenv("VERBENA_DEVICE");
	if (getenv("VERBENA_NETDEV") || getenv("VERBENA_ADDRESS"))
		return vb_usage_error("cluster",
				      "a cluster makes its own interfaces and addresses; "
				      "--devices says how many");
	if (kind && strcasecmp(kind, vb_kind_name(VB_KIND_IB)) == 0)
		return vb_usage_error("cluster",
				      "--device ib sends no packets, so it cannot join hosts");
	return optind == argc ? vb_usage_error("cluster", "no command to run") : 0;
}

static bool is_missing(const struct vb_cluster *cluster, const struct vb_addr *addr,
		       const char *path)
{
	unsigned host;
	int device;

	if (!vb_host_address_parse(addr, &host, &device) ||
	    (host < cluster->hosts && device < (int)cluster->devices))
		return false;
	vb_warn("%s names %s, which this cluster lacks; see --hosts and --devices", path,
		vb_host_name(host, (unsigned)VB_MAX(device, 0)).text);
	return true;
}

/* A fault for a host that is not there would never strike, and the test would pass. */
static bool faults_fit(const struct vb_cluster *cluster, const char *path)
{
	static struct vb_fault_file file;

	vb_plan_init(&file.plan);
	if (!*path || vb_fault_file_load(&file, path))
		return true;
	for (uint32_t i = 0; i < file.plan.fault_count; i++)
		if (is_missing(cluster, &file.plan.faults[i].target.host, path))
			return false;
	return true;
}

/* Such a file would be in one host's memory, and vanish with it. */
static bool is_host_memory(const char *path)
{
	const size_t stem = strlen("/dev/shm/");

	if (strncmp(path, "/dev/shm/", stem) != 0 || strchr(path + stem, '/'))
		return false;
	vb_warn("each host has its own files in /dev/shm; put %s in a folder there, or elsewhere",
		path);
	return true;
}

/* Every host has the same variables, since launchers copy them from one host to the next. */
static int export_settings(const struct vb_cluster *cluster)
{
	const char *old_path = getenv("PATH");
	char netdevs[VB_MAX_DEVICES * IF_NAMESIZE], *path;
	int length = 0;

	for (unsigned device = 0; device < cluster->devices; device++)
		length += sprintf(netdevs + length, device ? ",eth%u" : "eth%u", device);
	setenv("VERBENA_NETDEV", netdevs, 1);
	unsetenv("VERBENA_DEVICES");
	setenv("PDSH_RCMD_TYPE", "ssh", 0);
	vb_check_settings_share_seed();
	if (asprintf(&path, VB_CLUSTER_DIR "/bin:%s", old_path ? old_path : "/usr/bin:/bin") < 0)
		return vb_fail(ENOMEM, "cannot set the environment");
	setenv("PATH", path, 1);
	free(path);
	return vb_export_preload();
}

/* Returns 0 or an exit status. */
static int prepare(struct vb_cluster *cluster, struct vb_config *config)
{
	int err = vb_namespaces_enter(), status;

	if (err) {
		vb_warn("a cluster needs user namespaces, which are refused here (%s); %s",
			strerror(-err), vb_namespaces_remedy(-err));
		return 1;
	}
	if (vb_mounts_for_cluster())
		return 1;
	/* The default is now the cluster's. */
	unsetenv("VERBENA_DIR");
	status = vb_settle_options(config);
	if (status)
		return status;
	cluster->devices = config->device_count;
	if (cluster->hosts * cluster->devices > VB_MAX_MEMBERS)
		return vb_usage_error("cluster", "a cluster has at most %d devices in all, not %u",
				      VB_MAX_MEMBERS, cluster->hosts * cluster->devices);
	return is_host_memory(config->capture) || !faults_fit(cluster, config->faults) ||
	       vb_mounts_provide_names(cluster) || export_settings(cluster);
}

static int run_cluster(int argc, char **argv)
{
	struct vb_cluster cluster = { .hosts = DEFAULT_HOSTS };
	struct vb_summary summary = { 0 };
	struct vb_config config;
	int status = read_options(&cluster, &summary, argc, argv);
	pid_t supervisor;

	if (status || (status = prepare(&cluster, &config)))
		return status;
	supervisor = vb_summary_begin(&summary, &config) ? -1 : vb_supervisor_start(&cluster);
	if (supervisor < 0)
		return 1;
	status = vb_remote_run(0, argv + optind, VB_REMOTE_COMMAND, &summary);
	summary.crashes = vb_power_state().crashes;
	vb_supervisor_stop(supervisor);
	if (status < 0)
		status = W_EXITCODE(VB_EXIT_UNREACHABLE, 0);
	return vb_program_end_like(vb_summary_end(&summary, status));
}

VB_COMMAND("cluster", run_cluster, "run a command in a cluster of hosts with RDMA devices")
