#include "cli/cluster/network.h"

#include "cli/cluster/namespaces.h"
#include "util/log.h"

#include <errno.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/neighbour.h>
#include <netlink/route/route.h>
#include <stdio.h>
#include <unistd.h>

#include <linux/if.h>

/* Enough for RoCE's largest path MTU, 4096. */
#define MTU 9000
#define PREFIX_BITS 24

struct link_name {
	char text[IFNAMSIZ];
};

static struct link_name link_name(const char *stem, unsigned number)
{
	struct link_name name;

	snprintf(name.text, sizeof(name.text), "%s%u", stem, number);
	return name;
}

static struct link_name port_name(const struct vb_cluster *cluster, unsigned host, unsigned device)
{
	return link_name("port", host * cluster->devices + device);
}

/* Takes what libnl returned. */
static int checked(int result, const char *what)
{
	if (result >= 0)
		return 0;
	vb_warn("cannot make the cluster's %s: %s%s", what, nl_geterror(result),
		result == -NLE_OPNOTSUPP ? "; run 'sudo modprobe -a bridge veth'" : "");
	return -EIO;
}

struct nl_sock *vb_network_open(void)
{
	struct nl_sock *sock = nl_socket_alloc();

	if (checked(sock ? nl_connect(sock, NETLINK_ROUTE) : -NLE_NOMEM, "netlink socket") == 0)
		return sock;
	nl_socket_free(sock);
	return NULL;
}

void vb_network_close(struct nl_sock *sock)
{
	nl_socket_free(sock);
}

/* 0 if there is no such link. */
static int index_of(struct nl_sock *sock, const char *name)
{
	struct rtnl_link *link;
	int index;

	if (rtnl_link_get_kernel(sock, 0, name, &link) < 0)
		return 0;
	index = rtnl_link_get_ifindex(link);
	rtnl_link_put(link);
	return index;
}

/* Frees `link`, which says what to make or to change. */
static int apply(struct nl_sock *sock, struct rtnl_link *link, const char *name, int flags)
{
	int result;

	rtnl_link_set_name(link, name);
	result = rtnl_link_add(sock, link, flags);
	rtnl_link_put(link);
	return result;
}

static struct rtnl_link *set_up(struct rtnl_link *link)
{
	rtnl_link_set_flags(link, IFF_UP);
	return link;
}

/* Links then have no address that comes late, and send nothing by themselves. */
static void keep_to_ipv4(void)
{
	vb_write_setting("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
}

int vb_network_make_bridges(struct nl_sock *to_switch, const struct vb_cluster *cluster)
{
	int result = 0;

	keep_to_ipv4();
	for (unsigned device = 0; device < cluster->devices && result >= 0; device++) {
		struct rtnl_link *bridge = set_up(rtnl_link_alloc());

		rtnl_link_set_type(bridge, "bridge");
		result = apply(to_switch, bridge, link_name("br", device).text, NLM_F_CREATE);
	}
	return checked(result, "bridge");
}

static struct nl_addr *ip_of(unsigned host, unsigned device)
{
	return nl_addr_build(AF_INET, vb_host_address(host, device).bytes + 12, 4);
}

static struct nl_addr *mac_of(unsigned host, unsigned device)
{
	uint8_t mac[6] = { 0x02, 0xfe };

	memcpy(mac + 2, vb_host_address(host, device).bytes + 12, 4);
	return nl_addr_build(AF_LLC, mac, sizeof(mac));
}

static int add_cable(struct nl_sock *to_switch, const struct vb_cluster *cluster, unsigned host,
		     unsigned device)
{
	struct rtnl_link *port = set_up(rtnl_link_veth_alloc());
	struct rtnl_link *end = rtnl_link_veth_get_peer(port);
	struct nl_addr *mac = mac_of(host, device);

	rtnl_link_set_name(end, link_name("eth", device).text);
	rtnl_link_set_ns_pid(end, getpid());
	rtnl_link_set_addr(end, mac);
	rtnl_link_set_mtu(end, MTU);
	rtnl_link_put(end);
	nl_addr_put(mac);
	rtnl_link_set_mtu(port, MTU);
	rtnl_link_set_master(port, index_of(to_switch, link_name("br", device).text));
	return apply(to_switch, port, port_name(cluster, host, device).text, NLM_F_CREATE);
}

static int add_address(struct nl_sock *sock, int index, unsigned host, unsigned device)
{
	struct rtnl_addr *entry = rtnl_addr_alloc();
	struct nl_addr *ip = ip_of(host, device);
	int result;

	nl_addr_set_prefixlen(ip, PREFIX_BITS);
	rtnl_addr_set_ifindex(entry, index);
	rtnl_addr_set_local(entry, ip);
	result = rtnl_addr_add(sock, entry, 0);
	nl_addr_put(ip);
	rtnl_addr_put(entry);
	return result;
}

/*
 * Learnt neighbours count against a limit for the whole machine, which 33 hosts would reach. And
 * with these, not even ARP tells that a host has crashed.
 */
static int add_neighbour(struct nl_sock *sock, int index, unsigned host, unsigned device)
{
	struct rtnl_neigh *entry = rtnl_neigh_alloc();
	struct nl_addr *ip = ip_of(host, device), *mac = mac_of(host, device);
	int result;

	rtnl_neigh_set_ifindex(entry, index);
	rtnl_neigh_set_dst(entry, ip);
	rtnl_neigh_set_lladdr(entry, mac);
	rtnl_neigh_set_state(entry, NUD_PERMANENT);
	result = rtnl_neigh_add(sock, entry, NLM_F_CREATE | NLM_F_REPLACE);
	nl_addr_put(ip);
	nl_addr_put(mac);
	rtnl_neigh_put(entry);
	return result;
}

static int add_multicast_route(struct nl_sock *sock)
{
	struct rtnl_route *route = rtnl_route_alloc();
	struct rtnl_nexthop *hop = rtnl_route_nh_alloc();
	struct nl_addr *groups = nl_addr_build(AF_INET, (uint8_t[4]){ 224 }, 4);
	int result;

	nl_addr_set_prefixlen(groups, 4);
	rtnl_route_set_dst(route, groups);
	rtnl_route_nh_set_ifindex(hop, index_of(sock, "eth0"));
	rtnl_route_add_nexthop(route, hop);
	result = rtnl_route_add(sock, route, 0);
	nl_addr_put(groups);
	rtnl_route_put(route);
	return result;
}

static int configure(struct nl_sock *sock, const struct vb_cluster *cluster, unsigned host,
		     unsigned device)
{
	struct link_name name = link_name("eth", device);
	int index = index_of(sock, name.text), result = add_address(sock, index, host, device);

	if (result >= 0)
		result = apply(sock, set_up(rtnl_link_alloc()), name.text, 0);
	for (unsigned peer = 0; peer < cluster->hosts && result >= 0; peer++)
		if (peer != host)
			result = add_neighbour(sock, index, peer, device);
	return result;
}

int vb_network_plug_in(struct nl_sock *to_switch, const struct vb_cluster *cluster, unsigned host)
{
	struct nl_sock *sock = vb_network_open();
	int result;

	if (!sock)
		return -EIO;
	keep_to_ipv4();
	vb_write_setting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
	vb_write_setting("/proc/sys/net/ipv4/ping_group_range", "%u %u", getegid(), getegid());
	result = apply(sock, set_up(rtnl_link_alloc()), "lo", 0);
	for (unsigned device = 0; device < cluster->devices && result >= 0; device++) {
		result = add_cable(to_switch, cluster, host, device);
		if (result >= 0)
			result = configure(sock, cluster, host, device);
	}
	if (result >= 0)
		result = add_multicast_route(sock);
	vb_network_close(sock);
	return checked(result, "links");
}

int vb_network_silence(struct nl_sock *to_switch, const struct vb_cluster *cluster, unsigned host)
{
	int result = 0;

	for (unsigned device = 0; device < cluster->devices && result >= 0; device++)
		result = rtnl_link_release_ifindex(
			to_switch, index_of(to_switch, port_name(cluster, host, device).text));
	return checked(result, "switch ignore a host");
}

void vb_network_unplug(struct nl_sock *to_switch, const struct vb_cluster *cluster, unsigned host)
{
	for (unsigned device = 0; device < cluster->devices; device++) {
		struct rtnl_link *port = rtnl_link_alloc();

		rtnl_link_set_name(port, port_name(cluster, host, device).text);
		rtnl_link_delete(to_switch, port);
		rtnl_link_put(port);
	}
}
