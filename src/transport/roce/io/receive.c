/* A packet I/O's way in. */
#include "transport/roce/io/internal.h"
#include "transport/roce/proto/coalesce.h"

#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLOTS 8
#define SLOT_BYTES 65536
/* Small packets are taken for several rounds, so that one ACK or answer serves them all. */
#define MOST_ROUNDS 8

struct slot {
	struct iovec data;
	struct sockaddr_in6 name;
	alignas(struct cmsghdr) char controls[3 * CMSG_SPACE(sizeof(int))];
};

struct vb_inbox {
	int flowing_fd; /* the socket that had packets when it was last tried */
	struct mmsghdr messages[SLOTS];
	struct slot slots[SLOTS];
	alignas(VB_CACHE_LINE) uint8_t bytes[SLOTS][SLOT_BYTES + VB_CACHE_LINE];
};

static void prepare(struct vb_inbox *inbox, int index)
{
	struct slot *slot = &inbox->slots[index];

	slot->data = (struct iovec){ inbox->bytes[index] + VB_BUFFER_OFFSET, SLOT_BYTES };
	inbox->messages[index].msg_hdr = (struct msghdr){
		.msg_name = &slot->name,
		.msg_namelen = sizeof(slot->name),
		.msg_iov = &slot->data,
		.msg_iovlen = 1,
		.msg_control = slot->controls,
		.msg_controllen = sizeof(slot->controls),
	};
}

struct vb_inbox *vb_inbox_new(void)
{
	struct vb_inbox *inbox = aligned_alloc(alignof(struct vb_inbox), sizeof(*inbox));

	if (!inbox)
		return NULL;
	inbox->flowing_fd = -1;
	for (int i = 0; i < SLOTS; i++)
		prepare(inbox, i);
	return inbox;
}

void vb_packet_io_deliver(struct vb_packet_io *io, const struct vb_packet *packet, vb_time now)
{
	const struct vb_flow *flow = &packet->flow;

	if (vb_unlikely(io->capture) &&
	    !vb_capture_is_claimed(io->capture, &flow->source, flow->source_port))
		vb_capture_roce(io->capture, packet);
	io->ops->receive(io, packet, now);
}

static void skip(struct vb_packet *packet, uint32_t count)
{
	packet->bytes += (size_t)count * packet->length;
	packet->ip_id += count;
}

/* Delivers `count` packets like `first`, which lie end to end. */
static void deliver_run(struct vb_packet_io *io, struct vb_packet first, uint32_t count,
			vb_time now)
{
	bool coalesces = count > 1 && io->ops->coalesces && !io->capture &&
			 !vb_addr_is_multicast(&first.flow.dest);

	while (count) {
		struct vb_packet packet = first;
		bool spoiled = false;
		uint32_t used =
			coalesces ? vb_coalesce(&packet, (uint8_t *)first.bytes, count, &spoiled)
				  : 1;

		vb_packet_io_deliver(io, &packet, now);
		if (vb_unlikely(spoiled))
			io->ops->count(io, VB_COUNTER_ICRC_ERRORS, 1);
		skip(&first, used);
		count -= used;
	}
}

/* The fabric sees each packet, and those that it lets pass stay together. */
static void take_run(struct vb_packet_io *io, struct vb_packet first, uint32_t count, vb_time now)
{
	struct vb_packet packet = first;
	struct vb_fault_action action;
	uint32_t passed = io->filter->fabric ? 0 : count;

	if (!passed)
		io->judged_at = vb_now();
	for (uint32_t i = passed; i < count; i++, skip(&packet, 1)) {
		if (vb_packet_io_admit(io, &packet, true, &action)) {
			passed++;
			continue;
		}
		if (action.copies)
			vb_packet_io_hold(io, &packet, true, &action);
		deliver_run(io, first, passed, now);
		skip(&first, passed + 1);
		passed = 0;
	}
	deliver_run(io, first, passed, now);
}

/* Returns the size of the datagrams that the kernel has joined, or 0. */
static uint32_t read_controls(struct msghdr *message, struct vb_flow *flow)
{
	uint32_t size = 0;

	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control)) {
		int value = *CMSG_DATA(control); /* IP_TOS comes as one byte */

		if (control->cmsg_len == CMSG_LEN(sizeof(value)))
			memcpy(&value, CMSG_DATA(control), sizeof(value));
		if (control->cmsg_level == SOL_UDP)
			size = value;
		else if (control->cmsg_type ==
			 (control->cmsg_level == SOL_IP ? IP_TOS : IPV6_TCLASS))
			flow->traffic_class = value;
		else
			flow->hop_limit = value;
	}
	return size;
}

static void take_message(struct vb_packet_io *io, struct mmsghdr *message,
			 const struct vb_addr *addr, vb_time now)
{
	struct vb_packet packet = {
		.flow.dest = *addr,
		.bytes = message->msg_hdr.msg_iov->iov_base,
		.ip_id_guessed = true,
	};
	uint32_t size = read_controls(&message->msg_hdr, &packet.flow), left = message->msg_len;

	vb_addr_from_socket(&packet.flow.source, &packet.flow.source_port,
			    message->msg_hdr.msg_name);
	if (size && size < left) {
		uint32_t count = left / size;

		packet.length = size;
		take_run(io, packet, count, now);
		skip(&packet, count);
		left -= count * size;
		if (!left)
			return;
	}
	packet.length = left;
	take_run(io, packet, 1, now);
}

/* A packet that ends a silence is likely to be alone, and looking for a second would delay it. */
static int fill_inbox(struct vb_inbox *inbox, int fd)
{
	long result;

	if (inbox->flowing_fd == fd) {
		result = syscall(SYS_recvmmsg, fd, inbox->messages, SLOTS, MSG_DONTWAIT, NULL);
		if (result < 0)
			inbox->flowing_fd = -1;
		return (int)result;
	}
	result = syscall(SYS_recvmsg, fd, &inbox->messages[0].msg_hdr, MSG_DONTWAIT);
	if (result < 0)
		return 0;
	inbox->messages[0].msg_len = result;
	inbox->flowing_fd = fd;
	return 1;
}

bool vb_packet_io_receive(struct vb_packet_io *io, int fd, const struct vb_addr *addr, vb_time now)
{
	struct vb_inbox *inbox = io->inbox;
	uint32_t bytes = 0;
	int count = SLOTS, taken = 0;

	for (int round = 0; count == SLOTS && bytes < SLOT_BYTES && round < MOST_ROUNDS; round++) {
		count = fill_inbox(inbox, fd);
		for (int i = 0; i < count; i++, taken++) {
			bytes += inbox->messages[i].msg_len;
			if (vb_likely(!io->down))
				take_message(io, &inbox->messages[i], addr, now);
			prepare(inbox, i);
		}
	}
	if (taken && io->ops->received)
		io->ops->received(io, now);
	return taken;
}
