/* The sockets that a packet I/O sends from, one for each source address and port in use. */
#include "transport/roce/io/internal.h"
#include "transport/roce/io/udp.h"
#include "util/log.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <unistd.h>

/* Roughly what the kernel charges a socket for a call, besides its bytes. */
#define CALL_COST 768

VB_COLD void vb_packet_io_report(struct vb_packet_io *io, const struct vb_flow *flow, int err)
{
	io->ops->count(io, VB_COUNTER_SEND_ERR, 1);
	if (err == io->reported)
		return;
	io->reported = err;
	if (err == EMSGSIZE)
		vb_warn("the path to %s cannot carry packets of the QP's path MTU: choose a "
			"smaller one, or raise the MTU of every link on the way",
			vb_addr_format(&flow->dest).text);
	else if (err == EMFILE || err == ENFILE)
		vb_fail(err, "cannot open a socket to reach %s", vb_addr_format(&flow->dest).text);
	else
		vb_debug("cannot send from %s to %s: %s", vb_addr_format(&flow->source).text,
			 vb_addr_format(&flow->dest).text, strerror(err));
}

static void close_least_used(struct vb_packet_io *io)
{
	struct vb_tx_socket *oldest = io->senders;

	for (uint32_t i = 1; i < io->sender_count; i++)
		if (io->senders[i].used < oldest->used)
			oldest = &io->senders[i];
	close(oldest->fd);
	*oldest = io->senders[--io->sender_count];
	io->latest = NULL;
}

VB_COLD struct vb_tx_socket *vb_tx_socket_open(struct vb_packet_io *io, const struct vb_flow *flow)
{
	struct vb_tx_socket sender = {
		.addr = flow->source,
		.wanted_port = flow->source_port,
		.port = flow->source_port,
	};

	if (io->sender_count == VB_SENDERS)
		close_least_used(io);
	sender.fd = vb_udp_open_sender(&sender.addr, &sender.port, io->ifindex);
	if (sender.fd == -EMFILE && io->sender_count) {
		close_least_used(io);
		sender.fd = vb_udp_open_sender(&sender.addr, &sender.port, io->ifindex);
	}
	if (sender.fd < 0) {
		vb_packet_io_report(io, flow, -sender.fd);
		return NULL;
	}
	io->unbatched |= !vb_udp_can_segment(sender.fd);
	if (io->capture)
		vb_capture_claim(io->capture, &sender.addr, sender.port);
	vb_link_queue_init(&sender.queue, sender.fd);
	sender.used = ++io->uses;
	io->senders[io->sender_count] = sender;
	return io->latest = &io->senders[io->sender_count++];
}

struct vb_tx_socket *vb_tx_socket_find(struct vb_packet_io *io, const struct vb_flow *flow,
				       bool settled)
{
	for (uint32_t i = 0; i < io->sender_count; i++) {
		if (vb_tx_socket_serves(&io->senders[i], flow, settled)) {
			io->senders[i].used = ++io->uses;
			return io->latest = &io->senders[i];
		}
	}
	return NULL;
}

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *control = (void *)((char *)message->msg_control + message->msg_controllen);

	control->cmsg_level = level;
	control->cmsg_type = type;
	control->cmsg_len = CMSG_LEN(size);
	memcpy(CMSG_DATA(control), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void add_interface(struct msghdr *message, const struct vb_addr *source, unsigned ifindex)
{
	struct in_pktinfo ipv4 = { .ipi_ifindex = (int)ifindex };
	struct in6_pktinfo ipv6 = { .ipi6_ifindex = ifindex };

	memcpy(&ipv4.ipi_spec_dst, source->bytes + 12, sizeof(ipv4.ipi_spec_dst));
	if (vb_addr_is_ipv4(source))
		add_control(message, SOL_IP, IP_PKTINFO, &ipv4, sizeof(ipv4));
	else
		add_control(message, SOL_IPV6, IPV6_PKTINFO, &ipv6, sizeof(ipv6));
}

int vb_tx_socket_send(const struct vb_packet_io *io, struct vb_tx_socket *sender,
		      const struct vb_flow *flow, struct iovec data, uint16_t size)
{
	alignas(struct cmsghdr) char controls[4 * CMSG_SPACE(sizeof(struct in6_pktinfo))] = { 0 };
	int traffic_class = flow->traffic_class, hop_limit = flow->hop_limit;
	bool ipv4 = vb_addr_is_ipv4(&flow->dest);
	struct sockaddr_storage name;
	struct msghdr message = {
		.msg_name = &name,
		.msg_namelen = vb_addr_to_socket(&flow->dest, VB_ROCE_PORT, io->ifindex, &name),
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = controls,
	};

	if (size < data.iov_len)
		add_control(&message, SOL_UDP, UDP_SEGMENT, &size, sizeof(size));
	if (traffic_class != VB_UDP_TRAFFIC_CLASS)
		add_control(&message, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_TOS : IPV6_TCLASS,
			    &traffic_class, sizeof(int));
	if (vb_addr_is_multicast(&flow->dest))
		add_control(&message, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_TTL : IPV6_HOPLIMIT,
			    &hop_limit, sizeof(int));
	if (io->ops->is_pinned && io->ops->is_pinned(io, &flow->dest))
		add_interface(&message, &flow->source, io->ifindex);
	if (sendmsg(sender->fd, &message, MSG_DONTWAIT) < 0)
		return errno;
	vb_link_queue_add(&sender->queue, data.iov_len + CALL_COST);
	return 0;
}
