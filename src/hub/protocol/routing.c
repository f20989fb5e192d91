#include "hub/protocol/routing.h"

#include "hub/protocol/netlink.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#define ROCE_PORT 4791

int vb_routing_source(const struct vb_addr *dest, unsigned ifindex, struct vb_addr *source)
{
	struct sockaddr_storage name;
	socklen_t length = vb_addr_to_socket(dest, ROCE_PORT, ifindex, &name);
	int fd = socket(name.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), err = 0;

	if (fd < 0)
		return -errno;
	if (connect(fd, (struct sockaddr *)&name, length) < 0 ||
	    getsockname(fd, (struct sockaddr *)&name, &length) < 0)
		err = -errno;
	else
		vb_addr_from_socket(source, NULL, (struct sockaddr *)&name);
	close(fd);
	return err;
}

/* The kernel answers inside the call that sends. Returns its verdict, or 0 if there is none. */
static int ask_kernel(const struct nlmsghdr *request)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), verdict = 0;
	struct {
		struct nlmsghdr header;
		struct nlmsgerr failure;
	} reply;

	if (fd < 0)
		return 0;
	if (send(fd, request, request->nlmsg_len, 0) > 0 &&
	    recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) == sizeof(reply) &&
	    reply.header.nlmsg_type == NLMSG_ERROR)
		verdict = reply.failure.error;
	close(fd);
	return verdict;
}

bool vb_routing_reaches(const struct vb_host *host, const struct vb_port *port,
			const struct vb_addr *source, const struct vb_addr *dest)
{
	bool ipv4 = vb_addr_is_ipv4(dest);
	size_t size = ipv4 ? 4 : 16, skip = 16 - size;
	union {
		struct nlmsghdr header;
		char bytes[128];
	} request = { .header = { NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST,
				  0, 0 } };
	/* Without the flag, IPv4 assumes that anything is on the link that it is told to use. */
	struct rtmsg route = { .rtm_family = ipv4 ? AF_INET : AF_INET6,
			       .rtm_flags = RTM_F_FIB_MATCH };
	int verdict;

	if (!vb_host_pins(host, port, dest))
		return true;
	memcpy(request.bytes + NLMSG_HDRLEN, &route, sizeof(route));
	vb_netlink_put(&request.header, RTA_DST, dest->bytes + skip, size);
	vb_netlink_put(&request.header, RTA_OIF, &port->ifindex, sizeof(port->ifindex));
	/* Given a source, IPv6 takes the interface for a mere preference. */
	if (source && ipv4)
		vb_netlink_put(&request.header, RTA_SRC, source->bytes + skip, size);
	verdict = ask_kernel(&request.header);
	return verdict != -ENETUNREACH && verdict != -EHOSTUNREACH;
}
