/* Describes each device's port, which follows its network interface. */
#include "hub/server/internal.h"
#include "util/bytes.h"
#include "util/log.h"
#include "util/random.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* GIDs 0 to 3 are all the device's address, for programs that expect rxe's or ConnectX's table. */
#define FIXED_GIDS 4
/* IPv6, UDP, the longest run of transport headers and the ICRC, as Linux counts them. */
#define PACKET_OVERHEAD 96
/* IFF_LOWER_UP, which libc's header lacks. IFF_RUNNING follows it up to a second late. */
#define HAS_CARRIER 0x10000

/* What a port is described from. */
struct port_survey {
	struct vb_hub_state *state;
	const struct ifaddrs *interfaces;
	const struct vb_device_config *config;
	const struct vb_port *old;
};

static uint64_t make_guid(const struct vb_addr *addr, enum vb_kind kind)
{
	uint64_t hash = vb_mix64(vb_get_be64(addr->bytes) + kind) ^ vb_get_be64(addr->bytes + 8);

	return htobe64((uint64_t)VB_VENDOR_ID << 40 | vb_mix64(hash) >> 24);
}

static void describe_identity(struct vb_port *port, const struct port_survey *survey)
{
	/* The default partition, two others, and limited membership of the first of those. */
	static const uint16_t ib_pkeys[] = { VB_DEFAULT_PKEY, 0x8001, 0x8002, 0x0001 };
	enum vb_kind kind = survey->state->hub.config.kind;

	memcpy(port->name, survey->state->hub.ports[port->index].name, sizeof(port->name));
	port->guid =
		survey->old->guid ? survey->old->guid : make_guid(&survey->config->address, kind);
	port->lid = kind == VB_KIND_IB ? port->index + 1 : 0;
	port->pkey_count = kind == VB_KIND_IB ? VB_LEN(ib_pkeys) : 1;
	memcpy(port->pkeys, ib_pkeys, port->pkey_count * sizeof(*ib_pkeys));
}

static bool is_another_devices(const struct port_survey *survey, const struct vb_addr *addr)
{
	vb_for_each_port(other, &survey->state->hub) {
		const struct vb_addr *own =
			other->shared->guid ? &other->shared->address : &other->config.address;

		if (other->shared != survey->old && vb_addr_equal(own, addr) &&
		    strcmp(other->config.netdev, survey->config->netdev) == 0)
			return true;
	}
	return false;
}

/* All zeroes if the interface has lost the address, and has none to take its place. */
static struct vb_addr own_address(const struct port_survey *survey)
{
	const struct vb_device_config *config = survey->config;
	const struct vb_addr *kept =
		vb_addr_is_any(&survey->old->address) ? &config->address : &survey->old->address;
	struct vb_addr addr, successor = { 0 };

	if (!*config->netdev || vb_addr_is_loopback(kept))
		return *kept;
	for (const struct ifaddrs *entry = survey->interfaces; entry; entry = entry->ifa_next) {
		if (!vb_interface_address(entry, config->netdev, &addr))
			continue;
		if (vb_addr_equal(&addr, kept))
			return addr;
		if (config->follows_netdev && vb_addr_is_any(&successor) &&
		    vb_address_rank(&addr) == vb_address_rank(kept) &&
		    !is_another_devices(survey, &addr))
			successor = addr;
	}
	return successor;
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
	if (newcomers && vb_port_has_gid(port, addr))
		return;
	for (uint32_t i = FIXED_GIDS; i < VB_GIDS; i++)
		if (newcomers ? vb_addr_is_any(&port->gids[i])
			      : vb_addr_equal(&old->gids[i], addr)) {
			port->gids[i] = *addr;
			port->gid_count = VB_MAX(port->gid_count, i + 1);
			return;
		}
}

static void describe_gids(struct vb_port *port, const struct port_survey *survey)
{
	struct vb_addr gid = port->address = own_address(survey);

	if (port->lid) {
		gid = (struct vb_addr){ { 0xfe, 0x80 } };
		memcpy(gid.bytes + 8, &port->guid, sizeof(port->guid));
	}
	for (port->gid_count = 0; port->gid_count < FIXED_GIDS; port->gid_count++)
		port->gids[port->gid_count] = gid;
	for (int pass = 0; pass < 2 && !port->lid; pass++)
		for (const struct ifaddrs *entry = survey->interfaces; entry;
		     entry = entry->ifa_next)
			if (vb_interface_address(entry, port->netdev, &gid) &&
			    belongs(&gid, &port->address) && !is_another_devices(survey, &gid))
				place_gid(port, survey->old, &gid, pass == 1);
}

/* Returns the interface's flags, or 0 if it has gone. */
static unsigned describe_link(struct vb_port *port, const struct port_survey *survey)
{
	const char *netdev = survey->config->netdev;
	int any_socket = survey->state->hub_lock.listen_fd;
	struct ifreq request = { .ifr_mtu = 0 };

	snprintf(port->netdev, sizeof(port->netdev), "%s", *netdev ? netdev : "lo");
	memcpy(request.ifr_name, port->netdev, IF_NAMESIZE);
	if (ioctl(any_socket, SIOCGIFINDEX, &request) == 0)
		port->ifindex = (unsigned)request.ifr_ifindex;
	if (ioctl(any_socket, SIOCGIFMTU, &request) == 0)
		port->link_mtu = (unsigned)request.ifr_mtu;
	port->pinned = strcmp(port->netdev, "lo") != 0;
	port->absent = port->pinned && !port->ifindex;
	/* Another interface may have taken the name since the last look. */
	port->removals = survey->old->removals + (survey->old->pinned && survey->old->ifindex &&
						  survey->old->ifindex != port->ifindex);
	for (const struct ifaddrs *entry = survey->interfaces; entry; entry = entry->ifa_next)
		if (strcmp(entry->ifa_name, port->netdev) == 0)
			return entry->ifa_flags;
	return 0;
}

static void describe(struct vb_port *port, const struct port_survey *survey)
{
	unsigned flags = describe_link(port, survey);

	describe_identity(port, survey);
	describe_gids(port, survey);
	port->active_mtu = IBV_MTU_4096;
	if (!*survey->config->netdev)
		return;
	port->up &= (flags & IFF_UP) && (flags & HAS_CARRIER);
	while (port->active_mtu > IBV_MTU_256 &&
	       vb_mtu_bytes(port->active_mtu) + PACKET_OVERHEAD > port->link_mtu)
		port->active_mtu--;
}

/* Returns whether it has changed. */
static bool refresh(struct vb_hub_state *state, struct vb_hub_port *port,
		    const struct ifaddrs *interfaces)
{
	struct vb_host *host = state->hub.host;
	uint32_t version = vb_load(&host->port_version);
	struct vb_port fresh;

	memset(&fresh, 0, sizeof(fresh));
	fresh.index = (uint8_t)(port - state->hub.ports);
	fresh.up = !port->held_down;
	describe(&fresh, &(struct port_survey){ state, interfaces, &port->config, port->shared });
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding is zeroed */
	if (memcmp(&fresh, port->shared, sizeof(fresh)) == 0)
		return false;
	if (port->shared->up && !fresh.up)
		port->counters[VB_COUNTER_LINK_DOWNED]++;
	/* Pairs with vb_host_port: the odd version is seen before any of the new port. */
	vb_store(&host->port_version, version + 1);
	atomic_thread_fence(memory_order_release);
	memcpy(port->shared, &fresh, sizeof(fresh));
	vb_store_release(&host->port_version, version + 2);
	return true;
}

/* Readers take no lock: at worst one packet takes the wrong way, while addresses change. */
static void list_addresses(struct vb_host *host, const struct ifaddrs *entry)
{
	uint32_t count = 0;
	struct vb_addr addr;

	for (; entry && count < VB_MAX_HOST_ADDRESSES; entry = entry->ifa_next)
		if (vb_interface_address(entry, "", &addr) && !vb_addr_is_link_local(&addr) &&
		    !vb_addr_is_loopback(&addr))
			host->addresses[count++] = addr;
	vb_store_release(&host->address_count, count);
}

void vb_ports_refresh(struct vb_hub_state *state)
{
	struct vb_hub *hub = &state->hub;
	struct ifaddrs *interfaces = NULL;
	bool changed = false, listed;

	if (!vb_load(&hub->host->port_count))
		return;
	listed = getifaddrs(&interfaces) == 0;
	if (listed)
		list_addresses(hub->host, interfaces);
	/* A hub that is short of descriptors must not take that for the loss of every address. */
	vb_for_each_port(port, hub) {
		if (listed || !port->shared->guid || !*port->config.netdev)
			changed |= refresh(state, port, listed ? interfaces : NULL);
	}
	if (listed)
		freeifaddrs(interfaces);
	if (!changed)
		return;
	vb_hub_ring(hub, NULL);
	vb_for_each_service(service) {
		if (state->started && service->port_changed)
			service->port_changed(hub);
	}
}

/* The messages only say when to look again, so it does not matter if some were lost. */
static void interface_changed(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	char byte;

	while (recv(watch->fd, &byte, 1, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		continue;
	vb_ports_refresh(vb_container_of(watch, struct vb_hub_state, netlink));
}

int vb_ports_follow(struct vb_hub_state *state)
{
	struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	int fd, err;

	if (state->netlink.ready)
		return 0;
	fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) < 0) {
		err = vb_fail(errno, "cannot follow the interfaces by netlink");
		vb_close_all(&fd, 1);
		return err;
	}
	state->netlink = (struct vb_watch){ fd, interface_changed };
	return vb_loop_watch(&state->hub.loop, &state->netlink, EPOLLIN);
}

void vb_hub_hold_port_down(struct vb_hub *hub, struct vb_hub_port *port, bool down)
{
	port->held_down = down;
	vb_ports_refresh(vb_hub_state(hub));
}
