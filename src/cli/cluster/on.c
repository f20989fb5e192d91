/* verbena on */
#include "cli/cluster/remote.h"
#include "cli/cluster/sockets.h"
#include "cli/cluster/ssh.h"
#include "cli/options.h"
#include "cli/program.h"

static const struct vb_usage usage = {
	.command = "on",
	.help = "Usage: verbena on HOST -- PROGRAM [ARGUMENT...]\n"
		"Inside a cluster, run PROGRAM on HOST, which is a name such as host1 or an\n"
		"address. It has the caller's input, output, environment, directory and signals,\n"
		"and its exit status is PROGRAM's: 255 if HOST is unknown, down or crashes.\n\n"
		"Options:\n"
		"  --ssh                       take the rest as ssh does; this is a cluster's "
		"ssh\n",
	.takes_operands = true,
};

static int run_on_host(int argc, char **argv)
{
	const char *name;
	int host, status;

	if (argc > 1 && strcmp(argv[1], "--ssh") == 0)
		return vb_ssh_main(argc - 1, argv + 1);
	vb_next_option(&usage, argc, argv);
	if (optind == argc)
		return vb_usage_error("on", "no host to run on");
	name = argv[optind++];
	vb_next_option(&usage, argc, argv);
	if (optind == argc)
		return vb_usage_error("on", "no program to run on %s", name);
	host = vb_cluster_find_host(name);
	status = host < 0 ? host
			  : vb_remote_run((unsigned)host, argv + optind, VB_REMOTE_PROGRAM, NULL);
	return status < 0 ? VB_EXIT_UNREACHABLE : vb_program_end_like(status);
}

VB_COMMAND("on", run_on_host, "run a program on another host of the cluster")
