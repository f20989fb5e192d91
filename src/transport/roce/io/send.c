/* A packet I/O's way out. */
#include "transport/roce/io/internal.h"
#include "transport/roce/io/udp.h"
#include "transport/roce/proto/headers.h"
#include "transport/roce/proto/icrc.h"
#include "util/bytes.h"
#include "util/log.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <unistd.h>

#define MOST_SEGMENTS 64 /* as old kernels allow */

VB_COLD static void report(struct vb_packet_io *io, const struct vb_flow *flow, int err)
{
	io->ops->count(io, VB_COUNTER_SEND_ERR, 1);
	if (err == io->reported)
		return;
	io->reported = err;
	if (err == EMSGSIZE)
		vb_warn("the path to %s cannot carry packets of the QP's path MTU: choose a "
			"smaller "
			"one, or raise the MTU of every link on the way",
			vb_addr_format(&flow->dest).text);
	else if (err == EMFILE || err == ENFILE)
		vb_fail(err, "cannot open a socket to reach %s (raise 'ulimit -n')",
			vb_addr_format(&flow->dest).text);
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

VB_COLD static struct vb_tx_socket *open_sender(struct vb_packet_io *io, const struct vb_flow *flow)
{
	struct vb_tx_socket sender = {
		.addr = flow->source,
		.wanted_port = flow->source_port,
		.port = flow->source_port,
	};

	vb_packet_io_flush(io);
	if (io->sender_count == VB_SENDERS)
		close_least_used(io);
	sender.fd = vb_udp_open_sender(&sender.addr, &sender.port, io->ifindex);
	if (sender.fd == -EMFILE && io->sender_count) {
		close_least_used(io);
		sender.fd = vb_udp_open_sender(&sender.addr, &sender.port, io->ifindex);
	}
	if (sender.fd < 0) {
		report(io, flow, -sender.fd);
		return NULL;
	}
	io->unbatched |= !vb_udp_can_segment(sender.fd);
	if (io->capture)
		vb_capture_claim(io->capture, &sender.addr, sender.port);
	io->senders[io->sender_count] = sender;
	return &io->senders[io->sender_count++];
}

/* `settled` means that the flow has the port that a sender got, and not the one it wanted. */
static bool serves(const struct vb_tx_socket *sender, const struct vb_flow *flow, bool settled)
{
	return (settled ? sender->port : sender->wanted_port) == flow->source_port &&
	       vb_addr_equal(&sender->addr, &flow->source);
}

static struct vb_tx_socket *find_sender(struct vb_packet_io *io, const struct vb_flow *flow,
					bool settled)
{
	struct vb_tx_socket *sender = io->latest;
	uint32_t i = 0;

	if (vb_likely(sender && serves(sender, flow, settled)))
		return sender;
	while (i < io->sender_count && !serves(&io->senders[i], flow, settled))
		i++;
	sender = i < io->sender_count ? &io->senders[i] : open_sender(io, flow);
	if (sender)
		sender->used = ++io->uses;
	return io->latest = sender;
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

/* Sends `data` as datagrams of `size` bytes. Returns 0 or a positive errno. */
static int transmit(const struct vb_packet_io *io, int fd, const struct vb_flow *flow,
		    struct iovec data, uint16_t size)
{
	alignas(struct cmsghdr) char controls[3 * CMSG_SPACE(sizeof(int))] = { 0 };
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
	if (hop_limit != VB_UDP_HOP_LIMIT)
		add_control(&message, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_TTL : IPV6_HOPLIMIT,
			    &hop_limit, sizeof(int));
	return sendmsg(fd, &message, MSG_DONTWAIT) < 0 ? errno : 0;
}

/* Each datagram of a batch was sealed for the ID of its place in it. Alone, it gets ID 0. */
VB_COLD static int transmit_singly(struct vb_packet_io *io)
{
	struct vb_tx_batch *batch = &io->batch;
	int err = 0;

	for (uint32_t at = 0; !err && at < batch->length; at += batch->size) {
		struct iovec data = { batch->bytes + at, VB_MIN(batch->size, batch->length - at) };

		vb_icrc_seal(&batch->flow, 0, data.iov_base, data.iov_len);
		err = transmit(io, batch->fd, &batch->flow, data, batch->size);
	}
	if (!err) {
		vb_debug("batches to %s are refused: sending datagrams singly",
			 vb_addr_format(&batch->flow.dest).text);
		io->unbatched = true;
	}
	return err;
}

void vb_packet_io_flush(struct vb_packet_io *io)
{
	struct vb_tx_batch *batch = &io->batch;
	int err;

	if (!batch->count)
		return;
	err = transmit(io, batch->fd, &batch->flow, (struct iovec){ batch->bytes, batch->length },
		       batch->size);
	if (vb_unlikely(batch->count > 1 && (err == EIO || err == EINVAL)))
		err = transmit_singly(io);
	if (vb_unlikely(err))
		report(io, &batch->flow, err);
	batch->count = batch->length = 0;
}

static bool same_flow(const struct vb_flow *a, const struct vb_flow *b)
{
	return a->traffic_class == b->traffic_class && a->hop_limit == b->hop_limit &&
	       vb_addr_equal(&a->dest, &b->dest);
}

static void add_to_batch(struct vb_packet_io *io, int fd, const struct vb_tx_packet *tx)
{
	struct vb_tx_batch *batch = &io->batch;

	if (batch->count &&
	    (fd != batch->fd || tx->length > batch->size || !same_flow(&tx->flow, &batch->flow)))
		vb_packet_io_flush(io);
	if (!batch->count) {
		batch->flow = tx->flow;
		batch->fd = fd;
		batch->size = tx->length;
	}
	vb_tx_packet_write(tx, batch->count++, batch->bytes + batch->length);
	batch->length += tx->length;
	if (tx->length < batch->size || batch->length + batch->size > VB_BATCH_BYTES ||
	    batch->count == MOST_SEGMENTS || io->unbatched)
		vb_packet_io_flush(io);
}

void vb_packet_io_send_alone(struct vb_packet_io *io, const struct vb_packet *packet)
{
	struct vb_tx_socket *sender = find_sender(io, &packet->flow, true);
	struct iovec data = { (void *)packet->bytes, packet->length };
	int err = sender ? transmit(io, sender->fd, &packet->flow, data, packet->length) : 0;

	if (err)
		report(io, &packet->flow, err);
}

/* Shows a packet to the capture and the fabric. Returns whether it goes on untouched. */
static bool inspect(struct vb_packet_io *io, const struct vb_tx_packet *tx)
{
	struct vb_packet packet = { tx->flow, tx->header, tx->length, 0, false };
	const struct vb_bth *bth = (const void *)tx->header;
	struct vb_fault_action action;

	/* The fabric judges by the headers alone, but tells MADs apart by their contents. */
	if (io->capture || vb_get_be24(bth->dest_qp) == VB_GSI_QPN)
		packet = vb_tx_packet_write(tx, 0, io->scratch);
	if (io->capture)
		vb_capture_roce(io->capture, &packet);
	if (!io->filter->fabric || vb_packet_io_admit(io, &packet, false, &action))
		return true;
	if (action.copies) {
		packet = vb_tx_packet_write(tx, 0, io->scratch);
		vb_packet_io_hold(io, &packet, false, &action);
	}
	return false;
}

void vb_packet_io_send(struct vb_packet_io *io, const struct vb_tx_packet *tx)
{
	struct vb_tx_socket *sender = io->down ? NULL : find_sender(io, &tx->flow, false);
	struct vb_tx_packet moved;

	if (vb_unlikely(!sender))
		return;
	if (vb_unlikely(sender->port != sender->wanted_port)) {
		moved = *tx;
		moved.flow.source_port = sender->port;
		tx = &moved;
	}
	if (vb_likely(!io->capture && !io->filter->fabric) || inspect(io, tx))
		add_to_batch(io, sender->fd, tx);
}
