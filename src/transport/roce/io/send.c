/* A station's way out. */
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

VB_COLD static void report(struct vb_station *station, const struct vb_flow *flow, int err)
{
	station->ops->count(station, VB_COUNTER_SEND_ERR, 1);
	if (err == station->reported)
		return;
	station->reported = err;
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

static void close_least_used(struct vb_station *station)
{
	struct vb_sender *oldest = station->senders;

	for (uint32_t i = 1; i < station->sender_count; i++)
		if (station->senders[i].used < oldest->used)
			oldest = &station->senders[i];
	close(oldest->fd);
	*oldest = station->senders[--station->sender_count];
	station->latest = NULL;
}

VB_COLD static struct vb_sender *open_sender(struct vb_station *station, const struct vb_flow *flow)
{
	struct vb_sender sender = {
		.addr = flow->source,
		.wanted_port = flow->source_port,
		.port = flow->source_port,
	};

	vb_station_flush(station);
	if (station->sender_count == VB_SENDERS)
		close_least_used(station);
	sender.fd = vb_udp_open_sender(&sender.addr, &sender.port, station->ifindex);
	if (sender.fd == -EMFILE && station->sender_count) {
		close_least_used(station);
		sender.fd = vb_udp_open_sender(&sender.addr, &sender.port, station->ifindex);
	}
	if (sender.fd < 0) {
		report(station, flow, -sender.fd);
		return NULL;
	}
	station->unbatched |= !vb_udp_can_segment(sender.fd);
	if (station->capture)
		vb_capture_claim(station->capture, &sender.addr, sender.port);
	station->senders[station->sender_count] = sender;
	return &station->senders[station->sender_count++];
}

/* `settled` means that the flow has the port that a sender got, and not the one it wanted. */
static bool serves(const struct vb_sender *sender, const struct vb_flow *flow, bool settled)
{
	return (settled ? sender->port : sender->wanted_port) == flow->source_port &&
	       vb_addr_equal(&sender->addr, &flow->source);
}

static struct vb_sender *find_sender(struct vb_station *station, const struct vb_flow *flow,
				     bool settled)
{
	struct vb_sender *sender = station->latest;
	uint32_t i = 0;

	if (vb_likely(sender && serves(sender, flow, settled)))
		return sender;
	while (i < station->sender_count && !serves(&station->senders[i], flow, settled))
		i++;
	sender = i < station->sender_count ? &station->senders[i] : open_sender(station, flow);
	if (sender)
		sender->used = ++station->uses;
	return station->latest = sender;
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
static int transmit(const struct vb_station *station, int fd, const struct vb_flow *flow,
		    struct iovec data, uint16_t size)
{
	alignas(struct cmsghdr) char controls[3 * CMSG_SPACE(sizeof(int))] = { 0 };
	int traffic_class = flow->traffic_class, hop_limit = flow->hop_limit;
	bool ipv4 = vb_addr_is_ipv4(&flow->dest);
	struct sockaddr_storage name;
	struct msghdr message = {
		.msg_name = &name,
		.msg_namelen =
			vb_addr_to_socket(&flow->dest, VB_ROCE_PORT, station->ifindex, &name),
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
VB_COLD static int transmit_singly(struct vb_station *station)
{
	struct vb_batch *batch = &station->batch;
	int err = 0;

	for (uint32_t at = 0; !err && at < batch->length; at += batch->size) {
		struct iovec data = { batch->bytes + at, VB_MIN(batch->size, batch->length - at) };

		vb_icrc_seal(&batch->flow, 0, data.iov_base, data.iov_len);
		err = transmit(station, batch->fd, &batch->flow, data, batch->size);
	}
	if (!err) {
		vb_debug("batches to %s are refused: sending datagrams singly",
			 vb_addr_format(&batch->flow.dest).text);
		station->unbatched = true;
	}
	return err;
}

void vb_station_flush(struct vb_station *station)
{
	struct vb_batch *batch = &station->batch;
	int err;

	if (!batch->count)
		return;
	err = transmit(station, batch->fd, &batch->flow,
		       (struct iovec){ batch->bytes, batch->length }, batch->size);
	if (vb_unlikely(batch->count > 1 && (err == EIO || err == EINVAL)))
		err = transmit_singly(station);
	if (vb_unlikely(err))
		report(station, &batch->flow, err);
	batch->count = batch->length = 0;
}

static bool same_flow(const struct vb_flow *a, const struct vb_flow *b)
{
	return a->traffic_class == b->traffic_class && a->hop_limit == b->hop_limit &&
	       vb_addr_equal(&a->dest, &b->dest);
}

static void add_to_batch(struct vb_station *station, int fd, const struct vb_draft *draft)
{
	struct vb_batch *batch = &station->batch;

	if (batch->count && (fd != batch->fd || draft->length > batch->size ||
			     !same_flow(&draft->flow, &batch->flow)))
		vb_station_flush(station);
	if (!batch->count) {
		batch->flow = draft->flow;
		batch->fd = fd;
		batch->size = draft->length;
	}
	vb_draft_write(draft, batch->count++, batch->bytes + batch->length);
	batch->length += draft->length;
	if (draft->length < batch->size || batch->length + batch->size > VB_BATCH_BYTES ||
	    batch->count == MOST_SEGMENTS || station->unbatched)
		vb_station_flush(station);
}

void vb_station_send_alone(struct vb_station *station, const struct vb_packet *packet)
{
	struct vb_sender *sender = find_sender(station, &packet->flow, true);
	struct iovec data = { (void *)packet->bytes, packet->length };
	int err = sender ? transmit(station, sender->fd, &packet->flow, data, packet->length) : 0;

	if (err)
		report(station, &packet->flow, err);
}

/* Shows a packet to the capture and the fabric. Returns whether it goes on untouched. */
static bool inspect(struct vb_station *station, const struct vb_draft *draft)
{
	struct vb_packet packet = { draft->flow, draft->header, draft->length, 0, false };
	const struct vb_bth *bth = (const void *)draft->header;
	struct vb_fate fate;

	/* The fabric judges by the headers alone, but tells MADs apart by their contents. */
	if (station->capture || vb_get_be24(bth->dest_qp) == VB_GSI_QPN)
		packet = vb_draft_write(draft, 0, station->scratch);
	if (station->capture)
		vb_capture_roce(station->capture, &packet);
	if (!station->gate->fabric || vb_station_admit(station, &packet, false, &fate))
		return true;
	if (fate.copies) {
		packet = vb_draft_write(draft, 0, station->scratch);
		vb_station_hold(station, &packet, false, &fate);
	}
	return false;
}

void vb_station_send(struct vb_station *station, const struct vb_draft *draft)
{
	struct vb_sender *sender = station->down ? NULL : find_sender(station, &draft->flow, false);
	struct vb_draft moved;

	if (vb_unlikely(!sender))
		return;
	if (vb_unlikely(sender->port != sender->wanted_port)) {
		moved = *draft;
		moved.flow.source_port = sender->port;
		draft = &moved;
	}
	if (vb_likely(!station->capture && !station->gate->fabric) || inspect(station, draft))
		add_to_batch(station, sender->fd, draft);
}
