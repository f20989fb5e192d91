/* Finding an RDMA device for `verbena nvme`: the machine's own, or else Verbena's. */
#include "cli/nvme/nvme.h"
#include "nvme/host/discover.h"
#include "util/log.h"

#include <errno.h>
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Set in a command that has started itself again. */
#define RESTARTED "VERBENA_NVME_RESTARTED"
/* Its value while the devices that it chose lead only to the one address that was given. */
#define BEFORE_DISCOVERY "before-discovery"

char **vb_nvme_original_argv;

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

/* The interfaces for Verbena's devices, as VERBENA_NETDEV and VERBENA_ADDRESS list them. */
struct interface_choice {
	char netdevs[VB_NVME_MAX_PATHS * IF_NAMESIZE];
	char addresses[VB_NVME_MAX_PATHS * sizeof(struct vb_addr_text)];
	struct vb_addr chosen[VB_NVME_MAX_PATHS];
	unsigned count;
};

static void add_to_list(char *list, const char *word, size_t length)
{
	sprintf(list + strlen(list), "%s%.*s", *list ? "," : "", (int)length, word);
}

static void choose_interface(struct interface_choice *choice, const struct ifaddrs *entry,
			     const struct vb_addr *local)
{
	struct vb_addr_text text = vb_addr_format(local);
	struct vb_addr addr;

	for (unsigned i = 0; i < choice->count; i++) {
		if (vb_addr_equal(&choice->chosen[i], local))
			return;
	}
	while (entry && !(vb_interface_address(entry, "", &addr) && vb_addr_equal(&addr, local)))
		entry = entry->ifa_next;
	if (!entry)
		return;
	/* An address may carry a label such as "eth0:1". */
	add_to_list(choice->netdevs, entry->ifa_name, strcspn(entry->ifa_name, ":"));
	add_to_list(choice->addresses, text.text, strlen(text.text));
	choice->chosen[choice->count++] = *local;
}

/* A device for each interface that has, or leads to, one of the endpoints. Returns how many. */
static unsigned export_interfaces(const struct vb_nvme_endpoint *endpoints, unsigned count,
				  bool listening)
{
	struct interface_choice choice = { 0 };
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0)
		return 0;
	for (unsigned i = 0; i < count; i++) {
		struct vb_addr local = endpoints[i].addr;

		if (!vb_addr_is_loopback(&local) &&
		    (listening || find_source(&endpoints[i], &local)))
			choose_interface(&choice, all, &local);
	}
	freeifaddrs(all);
	if (choice.count) {
		setenv("VERBENA_NETDEV", choice.netdevs, 1);
		setenv("VERBENA_ADDRESS", choice.addresses, 1);
	}
	return choice.count;
}

static bool is_set(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value;
}

void vb_nvme_warn_if_unreachable(const struct vb_nvme_endpoint *listen, unsigned count)
{
	while (count && vb_addr_is_loopback(&listen->addr)) {
		listen++;
		count--;
	}
	if (!count || !vb_is_preloaded() || is_set("VERBENA_NETDEV"))
		return;
	vb_warn("only this host can connect: for others, %suse 'verbena run --netdev IF'",
		vb_addr_is_any(&listen->addr) && is_set(RESTARTED)
			? "--listen on an interface's own address, or "
			: "");
}

static int restart(const char *stage)
{
	setenv(RESTARTED, stage, 1);
	execv(vb_self_path(), vb_nvme_original_argv);
	vb_log_failure(errno, "cannot run %s", vb_self_path());
	return 1;
}

int vb_nvme_need_device(const struct vb_nvme_endpoint *endpoints, unsigned count, bool listening)
{
	struct vb_config config;
	bool chosen = false;
	int status;

	if (vb_is_preloaded() || has_rdma_device())
		return 0;
	if (is_set(RESTARTED)) {
		vb_warn("there is no RDMA device, and Verbena's library did not load; try 'verbena "
			"doctor'");
		return 1;
	}
	if (!is_set("VERBENA_NETDEV") && !is_set("VERBENA_ADDRESS") && !is_set("VERBENA_DEVICES"))
		chosen = export_interfaces(endpoints, count, listening);
	status = vb_settle_options(&config);
	if (status || vb_export_preload())
		return status ? status : 1;
	return restart(chosen && !listening && count == 1 ? BEFORE_DISCOVERY : "1");
}

int vb_nvme_need_devices_for_paths(const struct vb_nvme_options *options)
{
	const char *stage = getenv(RESTARTED);
	struct vb_nvme_addresses addresses;

	if (!stage || strcmp(stage, BEFORE_DISCOVERY) != 0 ||
	    (options->flags & VB_NVME_NO_DISCOVERED_PATHS) ||
	    vb_nvme_addresses_parse(&addresses, options))
		return 0;
	vb_nvme_find_paths(options, &addresses, options->nqn);
	return export_interfaces(addresses.endpoints, addresses.count, false) > 1 ? restart("1")
										  : 0;
}
