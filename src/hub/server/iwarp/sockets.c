/* TCP sockets for ids, and which addresses they may have. */
#include "hub/server/iwarp/iwarp.h"

#include "hub/protocol/routing.h"
#include "util/bytes.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

/* A host that has vanished is noticed after a minute of silence. */
#define KEEPALIVE_IDLE_SECONDS 30
#define KEEPALIVE_INTERVAL_SECONDS 5
#define KEEPALIVE_PROBES 6

struct vb_addr vb_iwarp_reach(const struct vb_cma_id *id, const struct vb_addr *addr)
{
	const struct vb_config *config = &id->client->config;
	const struct vb_hub_port *owner = vb_hub_find_port(id->hub, addr);

	if (owner && (vb_addr_is_loopback(addr) || (config->netdev[0] && *owner->config.netdev)))
		return *addr;
	if (vb_addr_is_loopback(addr) && !vb_addr_is_ipv4(addr))
		return *addr;
	/* Hosts that share a machine have a loopback address each. */
	if (vb_addr_is_loopback(&config->address))
		return config->address;
	return vb_addr_from_ipv4((const uint8_t[]){ 127, 0, 0, 1 });
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

/* Accepted sockets inherit these. */
static void set_options(const struct vb_cma_id *id, int fd, int family)
{
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	/* Bytes that wait long in the socket have left the cache when they are sent. */
	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 256 * 1024);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
	if (id->has_tos && family == AF_INET)
		set_option(fd, IPPROTO_IP, IP_TOS, id->tos);
	else if (id->has_tos)
		set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, id->tos);
}

static int close_with_errno(int fd)
{
	int err = -errno;

	close(fd);
	return err;
}

int vb_iwarp_socket(const struct vb_cma_id *id, const struct vb_addr *addr, uint16_t port)
{
	const struct vb_hub_port *owner = vb_cma_find_device(id->client, addr);
	struct sockaddr_storage name;
	socklen_t length =
		vb_addr_to_socket(addr, port, (owner ? owner : id->port)->shared->ifindex, &name);
	int fd = socket(name.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	set_options(id, fd, name.ss_family);
	if (bind(fd, (struct sockaddr *)&name, length) < 0)
		return close_with_errno(fd);
	return fd;
}

static bool is_in_subnet_of(const struct vb_port *port, const struct vb_addr *addr)
{
	struct ifaddrs *interfaces;
	struct vb_addr own, mask;
	bool found = false;

	if (getifaddrs(&interfaces) < 0)
		return true;
	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
		if (vb_interface_address(entry, port->netdev, &own) && vb_addr_is_ipv4(&own) &&
		    vb_addr_from_socket(&mask, NULL, entry->ifa_netmask))
			found |= !((vb_get_be32(own.bytes + 12) ^ vb_get_be32(addr->bytes + 12)) &
				   vb_get_be32(mask.bytes + 12));
	freeifaddrs(interfaces);
	return found;
}

/*
 * A socket that is bound to an interface also refuses what arrives by another. So it is left alone
 * if the route takes the right way by itself, and if that other interface is in the same IPv4
 * subnet, where ARP gives peers either's link address.
 */
void vb_iwarp_pin(const struct vb_cma_id *id, int fd, const struct vb_addr *peer)
{
	const struct vb_port *port = id->port->shared;
	struct vb_addr routed = { 0 };

	if (!vb_host_pins(id->hub->host, port, peer))
		return;
	vb_routing_source(peer, port->ifindex, &routed);
	if (vb_port_has_gid(port, &routed) ||
	    (vb_addr_is_ipv4(&routed) && is_in_subnet_of(port, &routed)))
		return;
	if (vb_routing_reaches(id->hub->host, port, &id->local.addr, peer))
		set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)port->ifindex);
}

static int dial_from(const struct vb_cma_id *id, uint16_t port)
{
	struct vb_addr dest =
		id->remote_is_local ? vb_iwarp_reach(id, &id->remote.addr) : id->remote.addr;
	struct vb_addr own = vb_iwarp_reach(id, &id->local.addr);
	bool stands_in =
		!vb_addr_equal(&dest, &id->remote.addr) || !vb_addr_equal(&own, &id->local.addr);
	struct vb_addr source = id->remote_is_local && stands_in ? dest : id->local.addr;
	struct sockaddr_storage name;
	socklen_t length =
		vb_addr_to_socket(&dest, id->remote.port, id->port->shared->ifindex, &name);
	int fd = vb_iwarp_socket(id, &source, port);

	if (fd < 0)
		return fd;
	if (!vb_hub_may_keep(fd)) {
		close(fd);
		return -EMFILE;
	}
	vb_iwarp_pin(id, fd, &dest);
	if (connect(fd, (struct sockaddr *)&name, length) < 0 && errno != EINPROGRESS)
		return close_with_errno(fd);
	return fd;
}

int vb_iwarp_dial(const struct vb_cma_id *id)
{
	int fd = dial_from(id, id->local.port);

	/* An earlier connection from the id's port may still be in TIME_WAIT. */
	return fd == -EADDRINUSE || fd == -EADDRNOTAVAIL ? dial_from(id, 0) : fd;
}
