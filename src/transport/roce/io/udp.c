#include "transport/roce/io/udp.h"

#include "transport/roce/proto/headers.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <unistd.h>

#define WANTED_BUFFER (4 << 20)
/* More than a full buffer holds, so that a flood cannot keep us. */
#define MOST_DRAINED 16384

struct setting {
	int level, name, value;
};

/* None is essential but PMTUDISC_DO, which every kernel has: it makes the IPv4 ID predictable. */
static const struct setting ipv4_settings[] = {
	{ SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ SOL_IP, IP_TOS, VB_UDP_TRAFFIC_CLASS },
	{ SOL_IP, IP_MULTICAST_ALL, 0 },
	{ SOL_IP, IP_RECVTOS, 1 },
	{ SOL_IP, IP_RECVTTL, 1 },
	{ 0 },
};

static const struct setting ipv6_settings[] = {
	{ SOL_IPV6, IPV6_V6ONLY, 1 },
	{ SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
	{ SOL_IPV6, IPV6_TCLASS, VB_UDP_TRAFFIC_CLASS },
	{ SOL_IPV6, IPV6_MULTICAST_ALL, 0 },
	{ SOL_IPV6, IPV6_RECVTCLASS, 1 },
	{ SOL_IPV6, IPV6_RECVHOPLIMIT, 1 },
	{ SOL_IP, IP_FREEBIND, 1 },	  /* a new address is tentative for a second or two */
	{ SOL_UDP, UDP_NO_CHECK6_RX, 1 }, /* RoCE senders leave the checksum at 0 */
	{ 0 },
};

static int set(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) < 0 ? -errno : 0;
}

static int give_up(int fd)
{
	int err = errno;

	close(fd);
	return -err;
}

/* `sharing` is SO_REUSEPORT, SO_REUSEADDR or 0. */
static int open_bound(const struct vb_addr *addr, uint16_t port, unsigned ifindex, int sharing)
{
	struct sockaddr_storage name;
	socklen_t length = vb_addr_to_socket(addr, port, ifindex, &name);
	int fd = socket(name.ss_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	const struct setting *setting = vb_addr_is_ipv4(addr) ? ipv4_settings : ipv6_settings;

	if (fd < 0)
		return -errno;
	if (name.ss_family == AF_INET6 && vb_addr_is_multicast(addr))
		((struct sockaddr_in6 *)&name)->sin6_scope_id = ifindex;
	for (; setting->name; setting++)
		set(fd, setting->level, setting->name, setting->value);
	if (port == VB_ROCE_PORT)
		set(fd, SOL_UDP, UDP_GRO, 1);
	if ((sharing && set(fd, SOL_SOCKET, sharing, 1)) ||
	    bind(fd, (struct sockaddr *)&name, length) < 0)
		return give_up(fd);
	return fd;
}

int vb_udp_open_sender(const struct vb_addr *addr, uint16_t *port, unsigned ifindex)
{
	struct ip_mreqn interface = { .imr_ifindex = (int)ifindex };
	struct sockaddr_storage name = { 0 };
	socklen_t length = sizeof(name);
	int fd = open_bound(addr, *port, ifindex, 0);
	struct vb_addr bound;

	if (fd == -EADDRINUSE)
		fd = open_bound(addr, 0, ifindex, 0);
	if (fd < 0)
		return fd;
	if (getsockname(fd, (struct sockaddr *)&name, &length) < 0)
		return give_up(fd);
	vb_addr_from_socket(&bound, port, (struct sockaddr *)&name);
	set(fd, SOL_SOCKET, SO_SNDBUF, WANTED_BUFFER);
	set(fd, SOL_SOCKET, SO_RCVBUF, 0);
	if (vb_addr_is_ipv4(addr))
		setsockopt(fd, SOL_IP, IP_MULTICAST_IF, &interface, sizeof(interface));
	else
		set(fd, SOL_IPV6, IPV6_MULTICAST_IF, (int)ifindex);
	return fd;
}

bool vb_udp_can_segment(int fd)
{
	return set(fd, SOL_UDP, UDP_SEGMENT, 0) == 0;
}

/* It binds before it agrees to share, or it would join another hub's sockets in silence. */
int vb_udp_open_first(const struct vb_addr *addr, unsigned ifindex)
{
	int fd = open_bound(addr, VB_ROCE_PORT, ifindex, 0);

	return fd >= 0 && set(fd, SOL_SOCKET, SO_REUSEPORT, 1) ? give_up(fd) : fd;
}

int vb_udp_open_next(const struct vb_addr *addr, unsigned ifindex)
{
	return open_bound(addr, VB_ROCE_PORT, ifindex, SO_REUSEPORT);
}

int vb_udp_steer(int fd, uint32_t socket_count)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct vb_bth, dest_qp)),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, socket_count, 1, 0),
		BPF_STMT(BPF_RET | BPF_A, 0),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog program = { VB_LEN(code), code };

	if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program)) < 0)
		return -errno;
	return 0;
}

int vb_udp_open_member(const struct vb_addr *group, unsigned ifindex)
{
	struct group_req request = { .gr_interface = ifindex };
	int fd = open_bound(group, VB_ROCE_PORT, ifindex, SO_REUSEADDR);

	if (fd < 0)
		return fd;
	vb_addr_to_socket(group, 0, 0, &request.gr_group);
	if (setsockopt(fd, vb_addr_is_ipv4(group) ? SOL_IP : SOL_IPV6, MCAST_JOIN_GROUP, &request,
		       sizeof(request)) < 0)
		return give_up(fd);
	return fd;
}

uint32_t vb_udp_enlarge(int fd)
{
	socklen_t length = sizeof(int);
	int size = 0;

	set(fd, SOL_SOCKET, SO_RCVBUF, WANTED_BUFFER);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &length);
	/* The kernel charges a packet up to twice its length. */
	return (uint32_t)size / 2;
}

void vb_udp_drain(int fd)
{
	char byte;

	for (int i = 0; i < MOST_DRAINED && recv(fd, &byte, 1, MSG_DONTWAIT) >= 0; i++)
		continue;
}
