/* The device's port, which follows its network interface. */
#include "hub/server/internal.h"
#include "util/bytes.h"
#include "util/log.h"
#include "util/random.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* GIDs 0 to 3 are all the device's address, for programs that expect rxe's or ConnectX's table. */
#define FIXED_GIDS 4
/* IPv6, UDP, the longest run of transport headers and the ICRC, as Linux counts them. */
#define PACKET_OVERHEAD 96
/* IFF_LOWER_UP, which libc's header lacks. IFF_RUNNING follows it up to a second late. */
#define HAS_CARRIER 0x10000

static uint64_t make_guid(const struct vb_config *config)
{
	const uint8_t *address = config->address.bytes;
	uint64_t hash = vb_mix64(vb_get_be64(address) + config->kind) ^ vb_get_be64(address + 8);

	return htobe64((uint64_t)VB_VENDOR_ID << 40 | vb_mix64(hash) >> 24);
}

static void describe_identity(struct vb_port *port, const struct vb_config *config)
{
	/* The default partition, two others, and limited membership of the first of those. */
	static const uint16_t ib_pkeys[] = { VB_DEFAULT_PKEY, 0x8001, 0x8002, 0x0001 };
	struct vb_addr gid = config->address;

	port->guid = make_guid(config);
	port->pkey_count = config->kind == VB_KIND_IB ? VB_LEN(ib_pkeys) : 1;
	memcpy(port->pkeys, ib_pkeys, port->pkey_count * sizeof(*ib_pkeys));
	if (config->kind == VB_KIND_IB) {
		port->lid = 1;
		gid = (struct vb_addr){ { 0xfe, 0x80 } };
		memcpy(gid.bytes + 8, &port->guid, sizeof(port->guid));
	}
	for (port->gid_count = 0; port->gid_count < FIXED_GIDS; port->gid_count++)
		port->gids[port->gid_count] = gid;
}

/* Other loopback addresses are other hosts, but for ::1, which goes with 127.0.0.1. */
static bool belongs(const struct vb_addr *addr, const struct vb_addr *own)
{
	return !vb_addr_is_loopback(addr) ||
	       (!vb_addr_is_ipv4(addr) && strcmp(vb_addr_format(own).text, "127.0.0.1") == 0);
}

/* An address keeps its index for as long as it lasts: programs hold on to indices. */
static void place_gid(struct vb_port *port, const struct vb_port *old, const struct vb_addr *addr,
		      bool newcomers)
{
	if (vb_port_has_gid(port, addr))
		return;
	for (uint32_t i = FIXED_GIDS; i < VB_GIDS; i++)
		if (newcomers ? vb_addr_is_any(&port->gids[i])
			      : vb_addr_equal(&old->gids[i], addr)) {
			port->gids[i] = *addr;
			port->gid_count = VB_MAX(port->gid_count, i + 1);
			return;
		}
}

/* Returns the interface's flags, or 0 if it has gone. */
static unsigned describe_addresses(struct vb_port *port, const struct vb_port *old)
{
	struct ifaddrs *all;
	unsigned flags = 0;

	if (getifaddrs(&all) < 0)
		return 0;
	for (int pass = 0; pass < 2; pass++)
		for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
			struct vb_addr addr;

			if (strcmp(entry->ifa_name, port->netdev) == 0)
				flags = entry->ifa_flags;
			if (vb_interface_address(entry, port->netdev, &addr) &&
			    belongs(&addr, &port->gids[0]))
				place_gid(port, old, &addr, pass == 1);
		}
	freeifaddrs(all);
	return flags;
}

static void describe_link(struct vb_port *port, int any_socket)
{
	struct ifreq request = { .ifr_mtu = 0 };

	memcpy(request.ifr_name, port->netdev, IF_NAMESIZE);
	if (ioctl(any_socket, SIOCGIFINDEX, &request) == 0)
		port->ifindex = (unsigned)request.ifr_ifindex;
	if (ioctl(any_socket, SIOCGIFMTU, &request) == 0)
		port->link_mtu = (unsigned)request.ifr_mtu;
}

static void describe(struct vb_hub_state *state, struct vb_port *port)
{
	const struct vb_config *config = &state->hub.config;
	unsigned flags = 0;

	memset(port, 0, sizeof(*port));
	describe_identity(port, config);
	memcpy(port->netdev, *config->netdev ? config->netdev : (char[IF_NAMESIZE]){ "lo" },
	       IF_NAMESIZE);
	describe_link(port, state->hub_lock.listen_fd);
	if (config->kind != VB_KIND_IB)
		flags = describe_addresses(port, &state->hub.host->port);
	port->up = !state->held_down;
	port->active_mtu = IBV_MTU_4096;
	if (!*config->netdev)
		return;
	port->up &= (flags & IFF_UP) && (flags & HAS_CARRIER);
	while (port->active_mtu > IBV_MTU_256 &&
	       vb_mtu_bytes(port->active_mtu) + PACKET_OVERHEAD > port->link_mtu)
		port->active_mtu--;
}

static void refresh(struct vb_hub_state *state)
{
	struct vb_hub *hub = &state->hub;
	struct vb_host *host = hub->host;
	uint32_t version = vb_load(&host->port_version);
	struct vb_port port;

	describe(state, &port);
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding is zeroed */
	if (memcmp(&port, &host->port, sizeof(port)) == 0)
		return;
	if (host->port.up && !port.up)
		hub->counters[VB_COUNTER_LINK_DOWNED]++;
	/* Pairs with vb_host_port: the odd version is seen before any of the new port. */
	vb_store(&host->port_version, version + 1);
	atomic_thread_fence(memory_order_release);
	memcpy(&host->port, &port, sizeof(port));
	vb_store_release(&host->port_version, version + 2);

	vb_hub_ring(hub, NULL);
	vb_for_each_service(service, state) if (state->started && service->port_changed)
		service->port_changed(hub);
}

/* The messages only say when to look again, so it does not matter if some were lost. */
static void interface_changed(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	char byte;

	while (recv(watch->fd, &byte, 1, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		continue;
	refresh(vb_container_of(watch, struct vb_hub_state, netlink));
}

static int watch_interfaces(struct vb_hub_state *state)
{
	struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), err;

	if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) < 0) {
		err = vb_fail(errno, "cannot follow %s by netlink", state->hub.config.netdev);
		vb_close_all(&fd, 1);
		return err;
	}
	state->netlink = (struct vb_watch){ fd, interface_changed };
	return vb_loop_watch(&state->hub.loop, &state->netlink, EPOLLIN);
}

int vb_port_follow(struct vb_hub_state *state)
{
	int err = *state->hub.config.netdev ? watch_interfaces(state) : 0;

	refresh(state);
	return err;
}

void vb_hub_hold_port_down(struct vb_hub *hub, bool down)
{
	vb_hub_state(hub)->held_down = down;
	refresh(vb_hub_state(hub));
}
