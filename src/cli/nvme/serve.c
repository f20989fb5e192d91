/* `verbena nvme serve`. */
#include "cli/nvme/control.h"
#include "cli/nvme/disk_faults.h"
#include "cli/nvme/nvme.h"
#include "cli/nvme/status.h"
#include "cli/stat/snapshot.h"
#include "nvme/target/subsystem.h"
#include "util/log.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static const struct vb_usage usage = {
	.command = "nvme serve",
	.help = "Usage: verbena nvme serve PATH... [OPTIONS]\n\n"
		"Serve each file or block device as a namespace of an NVMe over RDMA target, "
		"until\n"
		"interrupted. A file stays a plain raw image.\n\n"
		"  --listen ADDRESS[:PORT]     where to listen (default 127.0.0.1:4420); may be\n"
		"                              repeated, for several paths. Any other address\n"
		"                              needs one of the two --allow options for hosts\n"
		"  --nqn NQN                   the subsystem's name (default: derived from the\n"
		"                              machine and the first PATH)\n"
		"  --block-size 512|1024|2048|4096\n"
		"                              in bytes (default 512, or a device's own)\n"
		"  --read-only                 refuse writes\n"
		"  --allow-host NQN            admit only this host; may be repeated. A host "
		"states\n"
		"                              its own name, so this is no authentication\n"
		"  --allow-any-host            admit every host that can reach the address\n"
		"  --allow-power-cuts          let 'verbena fault power-cut' take back the writes\n"
		"                              that were not flushed, which CHANGES each PATH\n",
	.options = (const struct option[]){ { "listen", required_argument, NULL, 'l' },
					    VB_NVME_OPTION_NQN,
					    { "block-size", required_argument, NULL, 'b' },
					    { "read-only", no_argument, NULL, 'r' },
					    { "allow-host", required_argument, NULL, 'a' },
					    { "allow-any-host", no_argument, NULL, 'A' },
					    { "allow-power-cuts", no_argument, NULL, 'p' },
					    { 0 } },
	.takes_operands = true,
};

struct nvme_server {
	struct vb_nvme_target_config config;
	char **hosts;
	bool any_host, allow_power_cuts;

	struct vb_config environment;
	struct vb_nvme_target *target;
	struct vb_nvme_control control;
	struct vb_disk_faults faults;
};

static int check_exposure(const struct vb_nvme_target_config *config, bool any_host)
{
	struct vb_addr home;

	vb_addr_parse(&home, "127.0.0.1");
	if (any_host && config->allowed_host_count)
		return vb_usage_error(usage.command,
				      "--allow-host and --allow-any-host contradict each other");
	for (unsigned i = 0; i < config->listen_count; i++) {
		if (!any_host && !config->allowed_host_count &&
		    !vb_addr_equal(&config->listen[i].addr, &home))
			return vb_usage_error(
				usage.command,
				"listening on %s needs --allow-host NQN or --allow-any-host",
				config->listen[i].text);
	}
	return 0;
}

static int add_listeners(struct vb_nvme_target_config *config, const char *text)
{
	struct vb_nvme_endpoint endpoints[VB_NVME_MAX_PATHS];
	int count = vb_nvme_endpoints_parse(endpoints, text);

	for (int i = 0; i < count; i++) {
		for (unsigned old = 0; old < config->listen_count; old++) {
			if (vb_nvme_endpoint_equal(&config->listen[old], &endpoints[i]))
				return vb_usage_error(usage.command, "%s is given twice",
						      endpoints[i].text);
		}
		if (config->listen_count == VB_NVME_MAX_PATHS)
			return vb_usage_error(usage.command,
					      "a target listens on at most %d addresses",
					      VB_NVME_MAX_PATHS);
		config->listen[config->listen_count++] = endpoints[i];
	}
	return count < 0 ? VB_EXIT_USAGE : 0;
}

static int set_block_size(struct vb_nvme_target_config *config, uint64_t size)
{
	if (size < 512 || size > VB_NVME_MAX_DISK_BLOCK || size != vb_pow2_ceil(size))
		return vb_usage_error(usage.command,
				      "--block-size must be 512, 1024, 2048 or 4096");
	config->block_size = (uint32_t)size;
	return 0;
}

static int take_option(struct nvme_server *server, const struct vb_nvme_line *line, int code)
{
	struct vb_nvme_target_config *config = &server->config;

	switch (code) {
	case 'l':
		return add_listeners(config, optarg);
	case 'b':
		return set_block_size(config, vb_nvme_size_option(line, "--block-size"));
	case 'n':
		config->nqn = optarg;
		return vb_nvme_nqn_check(optarg, "subsystem name") ? VB_EXIT_USAGE : 0;
	case 'a':
		server->hosts[config->allowed_host_count++] = optarg;
		return vb_nvme_nqn_check(optarg, "host name") ? VB_EXIT_USAGE : 0;
	default:
		config->read_only |= code == 'r';
		server->any_host |= code == 'A';
		server->allow_power_cuts |= code == 'p';
		return 0;
	}
}

static int parse(struct nvme_server *server, int argc, char **argv)
{
	struct vb_nvme_line line = { .usage = &usage, .argc = argc, .argv = argv };
	struct vb_nvme_target_config *config = &server->config;
	int status = 0;

	for (int code; !status && (code = vb_nvme_next_option(&line));)
		status = take_option(server, &line, code);
	if (!status && !config->listen_count)
		status = add_listeners(config, "127.0.0.1");
	if (status)
		return status;
	config->allowed_hosts = server->hosts;
	config->paths = argv + 1;
	config->path_count = (unsigned)line.operand_count;
	if (!config->path_count)
		return vb_usage_error(usage.command, "the file or device to serve is missing");
	return check_exposure(config, server->any_host);
}

static void announce(const struct vb_nvme_subsystem *subsystem)
{
	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		const struct vb_nvme_disk *disk = &subsystem->disks[i];

		printf("Namespace %u: %s, %s%s%s\n", i + 1, disk->path,
		       vb_format_size(vb_load(&disk->blocks) << disk->block_shift).text,
		       disk->read_only ? ", read-only" : "",
		       disk->undo ? "; a power cut will CHANGE it, taking back what was not flushed"
				  : "");
	}
	printf("Serving %s on", subsystem->nqn);
	for (unsigned i = 0; i < subsystem->port_count; i++)
		printf("%s%s", i ? "," : " ", subsystem->ports[i].address.text);
	putchar('\n');
	vb_nvme_flush_announcement();
}

/* The answer says nothing unless the path is one of ours. */
static void set_ana(struct vb_nvme_subsystem *subsystem, json_object *request, json_object *answer)
{
	uint64_t nsid = vb_member_uint(request, "namespace");
	unsigned state = (unsigned)vb_member_uint(request, "state");
	bool valid = nsid <= subsystem->disk_count && vb_nvme_ana_state_name(state);

	for (unsigned i = 0; i < subsystem->port_count; i++) {
		if (strcmp(subsystem->ports[i].address.text, vb_member_text(request, "address")) !=
		    0)
			continue;
		if (valid)
			vb_nvme_subsystem_set_ana(subsystem, &subsystem->ports[i], (uint32_t)nsid,
						  state);
		vb_json_bool(answer, "done", valid);
	}
}

static json_object *answer_request(struct vb_nvme_control *control, json_object *request)
{
	struct nvme_server *server = vb_container_of(control, struct nvme_server, control);
	struct vb_nvme_subsystem *subsystem = vb_nvme_target_subsystem(server->target);
	const char *command = vb_member_text(request, "command");
	bool refresh = strcmp(command, "refresh") == 0;
	json_object *answer;

	if (refresh)
		vb_disk_faults_refresh(&server->faults);
	answer = vb_nvme_status_describe(subsystem);
	vb_json_bool(answer, "allows_power_cuts", server->faults.allows_power_cuts);
	if (refresh)
		vb_json_uint(answer, "power_cut_at_ns", (uint64_t)server->faults.power_cut_at);
	if (strcmp(command, "ana") == 0)
		set_ana(subsystem, request, answer);
	return answer;
}

/* Each queue takes a few descriptors, and locked memory on real devices. */
static void raise_limit(int resource)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resource, &limit);
	}
}

static int run(struct nvme_server *server, int stop_fd)
{
	struct vb_loop *loop = vb_nvme_target_loop(server->target);
	int err;

	server->control.answer = answer_request;
	vb_loop_lock(loop);
	vb_nvme_control_open(&server->control, server->environment.dir, loop);
	err = vb_disk_faults_open(&server->faults, server->target, &server->environment,
				  server->allow_power_cuts);
	vb_loop_unlock(loop);
	if (!err) {
		vb_nvme_warn_if_unreachable(server->config.listen, server->config.listen_count);
		announce(vb_nvme_target_subsystem(server->target));
		err = vb_nvme_target_run(server->target, stop_fd);
	}
	vb_disk_faults_close(&server->faults);
	vb_nvme_control_close(&server->control);
	return err || server->faults.failed;
}

static int serve(struct nvme_server *server)
{
	int stop_fd, err;

	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
	/* A write past the file size limit must not end the other hosts' work. */
	signal(SIGXFSZ, SIG_IGN);
	if (vb_config_load(&server->environment))
		return VB_EXIT_USAGE;
	if (vb_nvme_target_open(&server->config, &server->target))
		return 1;
	stop_fd = vb_nvme_open_stop_signals();
	err = stop_fd < 0 ? stop_fd : run(server, stop_fd);
	if (stop_fd >= 0)
		close(stop_fd);
	return vb_nvme_target_close(server->target) || err;
}

int vb_nvme_serve_main(int argc, char **argv)
{
	static struct nvme_server server;
	int status;

	server.hosts = calloc((size_t)argc, sizeof(*server.hosts));
	status = server.hosts ? parse(&server, argc, argv) : 1;
	if (!status)
		status =
			vb_nvme_need_device(server.config.listen, server.config.listen_count, true);
	if (!status)
		status = serve(&server);
	free(server.hosts);
	return status;
}
