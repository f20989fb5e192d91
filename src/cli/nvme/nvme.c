/* `verbena nvme`: choosing the subcommand, and an RDMA device for it. */
#include "cli/nvme/nvme.h"

#include "util/log.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct vb_command subcommands[] = {
	{ "serve", "serve files or block devices as an NVMe over Fabrics target",
	  vb_nvme_serve_main, NULL },
	{ "discover", "list a target's subsystems", vb_nvme_discover_main, NULL },
	{ "identify", "show a controller and its namespaces", vb_nvme_identify_main, NULL },
	{ "read", "copy a namespace to a file", vb_nvme_read_main, NULL },
	{ "write", "copy a file to a namespace", vb_nvme_write_main, NULL },
	{ "perf", "measure a namespace's speed", vb_nvme_perf_main, NULL },
};

/* The whole command line as it came, for starting again. */
static char **original_argv;

static bool has_rdma_device(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (devices)
		ibv_free_device_list(devices);
	return devices && count > 0;
}

/* Connecting a datagram socket consults the routes, and sends nothing. */
static bool find_source(const struct vb_nvme_endpoint *target, struct vb_addr *source)
{
	int fd = socket(target->socket.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_storage local;
	socklen_t length = sizeof(local);
	bool found;

	if (fd < 0)
		return false;
	found = connect(fd, (const struct sockaddr *)&target->socket, length) == 0 &&
		getsockname(fd, (struct sockaddr *)&local, &length) == 0 &&
		vb_addr_from_socket(source, NULL, (struct sockaddr *)&local);
	close(fd);
	return found;
}

static void export_interface(const struct vb_addr *local)
{
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0)
		return;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		struct vb_addr addr;

		if (entry->ifa_addr && vb_addr_from_socket(&addr, NULL, entry->ifa_addr) &&
		    vb_addr_equal(&addr, local)) {
			setenv("VERBENA_NETDEV", entry->ifa_name, 1);
			setenv("VERBENA_ADDRESS", vb_addr_format(local).text, 1);
			break;
		}
	}
	freeifaddrs(all);
}

static bool is_set(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value;
}

static void choose_interface(const struct vb_nvme_endpoint *endpoint, bool listening)
{
	struct vb_addr local = endpoint->addr;

	if (is_set("VERBENA_NETDEV") || is_set("VERBENA_ADDRESS") || vb_addr_is_loopback(&local))
		return;
	if (listening || find_source(endpoint, &local))
		export_interface(&local);
}

void vb_nvme_warn_if_unreachable(const struct vb_nvme_endpoint *listen)
{
	if (!vb_is_preloaded() || is_set("VERBENA_NETDEV") || vb_addr_is_loopback(&listen->addr))
		return;
	vb_warn("only this host can connect: for others, %suse 'verbena run --netdev IF'",
		vb_addr_is_any(&listen->addr) && is_set("VERBENA_NVME_RESTARTED")
			? "--listen on an interface's own address, or "
			: "");
}

int vb_nvme_need_device(const struct vb_nvme_endpoint *endpoint, bool listening)
{
	struct vb_config config;
	int status;

	if (vb_is_preloaded() || has_rdma_device())
		return 0;
	if (is_set("VERBENA_NVME_RESTARTED")) {
		vb_warn("there is no RDMA device, and Verbena's library did not load; try 'verbena "
			"doctor'");
		return 1;
	}
	choose_interface(endpoint, listening);
	status = vb_settle_options(&config);
	if (status || vb_export_preload())
		return status ? status : 1;
	setenv("VERBENA_NVME_RESTARTED", "1", 1);
	execv(vb_self_path(), original_argv);
	vb_log_failure(errno, "cannot run %s", vb_self_path());
	return 1;
}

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

	original_argv = calloc((size_t)argc + 2, sizeof(*argv));
	if (!original_argv)
		return vb_log_failure(ENOMEM, "cannot start") != 0;
	original_argv[0] = program;
	memcpy(original_argv + 1, argv, (size_t)argc * sizeof(*argv));
	status = command->run(argc - 1, argv + 1);
	free(original_argv);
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
