/* `verbena nvme`: choosing the subcommand. */
#include "cli/nvme/nvme.h"

#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static const struct vb_command subcommands[] = {
	{ "serve", "serve files or block devices as an NVMe over Fabrics target",
	  vb_nvme_serve_main, NULL },
	{ "ana", "set the state of one path of a running target", vb_nvme_ana_main, NULL },
	{ "discover", "list a target's subsystems", vb_nvme_discover_main, NULL },
	{ "identify", "show a controller, its namespaces and its paths", vb_nvme_identify_main,
	  NULL },
	{ "read", "copy a namespace to a file", vb_nvme_read_main, NULL },
	{ "write", "copy a file to a namespace", vb_nvme_write_main, NULL },
	{ "nbd", "offer a namespace over NBD, to fio, QEMU and other tools", vb_nvme_nbd_main,
	  NULL },
	{ "perf", "measure a namespace's speed", vb_nvme_perf_main, NULL },
};

static int print_help(void)
{
	puts("Usage: verbena nvme COMMAND [OPTIONS]\n\n"
	     "Serve and use storage with NVMe over RDMA. Where there is no RDMA device, these\n"
	     "commands use Verbena's.\n");
	for (size_t i = 0; i < VB_LEN(subcommands); i++)
		printf("  %-10s%s\n", subcommands[i].name, subcommands[i].summary);
	puts("\nEach has its own --help.");
	return 0;
}

static int run_subcommand(const struct vb_command *command, int argc, char **argv)
{
	static char program[] = "verbena";
	int status;

	vb_nvme_original_argv = calloc((size_t)argc + 2, sizeof(*argv));
	if (!vb_nvme_original_argv)
		return vb_log_failure(ENOMEM, "cannot start") != 0;
	vb_nvme_original_argv[0] = program;
	memcpy(vb_nvme_original_argv + 1, argv, (size_t)argc * sizeof(*argv));
	status = command->run(argc - 1, argv + 1);
	free(vb_nvme_original_argv);
	return status;
}

static int nvme_main(int argc, char **argv)
{
	if (argc < 2)
		return vb_usage_error("nvme", "a command is missing, such as 'serve'");
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
		return print_help();
	for (size_t i = 0; i < VB_LEN(subcommands); i++) {
		if (strcmp(argv[1], subcommands[i].name) == 0)
			return run_subcommand(&subcommands[i], argc, argv);
	}
	return vb_usage_error("nvme", "unknown command '%s'", argv[1]);
}

VB_COMMAND("nvme", nvme_main, "serve and use storage with NVMe over RDMA")
