/* `verbena nvme serve`. */
#include "cli/nvme/nvme.h"
#include "cli/output.h"
#include "nvme/target/subsystem.h"
#include "util/log.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

static const struct vb_usage usage = {
	.command = "nvme serve",
	.help = "Usage: verbena nvme serve PATH... [OPTIONS]\n\n"
		"Serve each file or block device as a namespace of an NVMe over RDMA target, "
		"until\n"
		"interrupted. A file stays a plain raw image.\n\n"
		"  --listen ADDRESS[:PORT]     where to listen (default 127.0.0.1:4420); any "
		"other\n"
		"                              address needs one of the two --allow options\n"
		"  --nqn NQN                   the subsystem's name (default: derived from the\n"
		"                              machine and the first PATH)\n"
		"  --read-only                 refuse writes\n"
		"  --allow-host NQN            admit only this host; may be repeated. A host "
		"states\n"
		"                              its own name, so this is no authentication\n"
		"  --allow-any-host            admit every host that can reach the address\n",
	.options = (const struct option[]){ { "listen", required_argument, NULL, 'l' },
					    VB_NVME_OPTION_NQN,
					    { "read-only", no_argument, NULL, 'r' },
					    { "allow-host", required_argument, NULL, 'a' },
					    { "allow-any-host", no_argument, NULL, 'A' },
					    { 0 } },
	.takes_operands = true,
};

static int check_exposure(const struct vb_nvme_target_config *config, bool any_host)
{
	struct vb_addr home;

	vb_addr_parse(&home, "127.0.0.1");
	if (any_host && config->allowed_host_count)
		return vb_usage_error(usage.command,
				      "--allow-host and --allow-any-host contradict each other");
	if (!any_host && !config->allowed_host_count && !vb_addr_equal(&config->listen.addr, &home))
		return vb_usage_error(usage.command,
				      "listening on %s needs --allow-host NQN or --allow-any-host",
				      config->listen.text);
	return 0;
}

static int parse(struct vb_nvme_target_config *config, char **hosts, int argc, char **argv)
{
	struct vb_nvme_line line = { .usage = &usage, .argc = argc, .argv = argv };
	const char *listen = "127.0.0.1";
	bool any_host = false;

	for (int code; (code = vb_nvme_next_option(&line));) {
		if (code == 'l')
			listen = optarg;
		else if (code == 'n')
			config->nqn = optarg;
		else if (code == 'a')
			hosts[config->allowed_host_count++] = optarg;
		else if (code == 'r')
			config->read_only = true;
		else
			any_host = true;
		if ((code == 'n' || code == 'a') &&
		    vb_nvme_nqn_check(optarg, code == 'n' ? "subsystem name" : "host name"))
			return VB_EXIT_USAGE;
	}
	config->allowed_hosts = hosts;
	config->paths = argv + 1;
	config->path_count = (unsigned)line.operand_count;
	if (!config->path_count)
		return vb_usage_error(usage.command, "the file or device to serve is missing");
	if (vb_nvme_endpoint_parse(&config->listen, listen))
		return VB_EXIT_USAGE;
	return check_exposure(config, any_host);
}

static void announce(const struct vb_nvme_subsystem *subsystem,
		     const struct vb_nvme_endpoint *endpoint)
{
	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		const struct vb_nvme_disk *disk = &subsystem->disks[i];

		printf("Namespace %u: %s, %s%s\n", i + 1, disk->path,
		       vb_format_size(vb_load(&disk->blocks) << disk->block_shift).text,
		       disk->read_only ? ", read-only" : "");
	}
	printf("Serving %s on %s\n", subsystem->nqn, endpoint->text);
	/* A supervisor need not listen. */
	fflush(stdout);
	clearerr(stdout);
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

static int open_stop_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}

static int serve(const struct vb_nvme_target_config *config)
{
	struct vb_nvme_target *target;
	int stop_fd, err;

	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
	/* A write past the file size limit, or a closed log, must not end the other hosts' work. */
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	if (vb_nvme_target_open(config, &target))
		return 1;
	stop_fd = open_stop_signals();
	if (stop_fd < 0) {
		err = vb_fail(errno, "cannot watch for signals");
	} else {
		vb_nvme_warn_if_unreachable(&config->listen);
		announce(vb_nvme_target_subsystem(target), &config->listen);
		err = vb_nvme_target_run(target, stop_fd);
		close(stop_fd);
	}
	return vb_nvme_target_close(target) || err;
}

int vb_nvme_serve_main(int argc, char **argv)
{
	struct vb_nvme_target_config config = { 0 };
	char **hosts = calloc((size_t)argc, sizeof(*hosts));
	int status = hosts ? parse(&config, hosts, argc, argv) : 1;

	if (!status)
		status = vb_nvme_need_device(&config.listen, true);
	if (!status)
		status = serve(&config);
	free(hosts);
	return status;
}
