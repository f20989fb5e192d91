#include "transport/roce/io/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static struct vb_envelope envelope_of(const struct vb_flow *flow, bool inbound)
{
	return (struct vb_envelope){
		.source = flow->source,
		.dest = flow->dest,
		.flow_label = flow->flow_label,
		.source_port = flow->source_port,
		.traffic_class = flow->traffic_class,
		.hop_limit = flow->hop_limit,
		.inbound = inbound,
	};
}

bool vb_packet_io_admit(struct vb_packet_io *io, const struct vb_packet *packet, bool inbound,
			struct vb_fault_action *action)
{
	struct vb_envelope envelope = envelope_of(&packet->flow, inbound);

	io->judged_at = vb_now();
	if (vb_fault_filter_admit(io->filter, &envelope, packet->bytes, packet->length,
				  io->judged_at, action))
		return true;
	if (!action->copies)
		io->ops->count(io, VB_COUNTER_FAULT_DROPS, 1);
	return false;
}

void vb_packet_io_hold(struct vb_packet_io *io, const struct vb_packet *packet, bool inbound,
		       const struct vb_fault_action *action)
{
	struct vb_envelope envelope = envelope_of(&packet->flow, inbound);

	vb_fault_filter_hold(io->filter, &envelope, packet->bytes, packet->length, io->judged_at,
			     action);
}

void vb_packet_io_release(struct vb_packet_io *io, const struct vb_envelope *envelope,
			  const uint8_t *bytes, uint32_t length, vb_time now)
{
	struct vb_packet packet = {
		.flow = {
			.source = envelope->source,
			.dest = envelope->dest,
			.flow_label = envelope->flow_label,
			.source_port = envelope->source_port,
			.traffic_class = envelope->traffic_class,
			.hop_limit = envelope->hop_limit,
		},
		.bytes = bytes,
		.length = length,
		.ip_id_guessed = true,
	};

	if (io->down)
		return;
	if (!envelope->inbound) {
		vb_packet_io_send_alone(io, &packet);
		return;
	}
	vb_packet_io_deliver(io, &packet, now);
	if (io->ops->received)
		io->ops->received(io, now);
}

int vb_packet_io_init(struct vb_packet_io *io, const struct vb_packet_io_ops *ops,
		      struct vb_fault_filter *filter)
{
	io->ops = ops;
	io->filter = filter;
	io->batch.bytes = malloc(VB_BATCH_BYTES);
	io->scratch = malloc(VB_MAX_PACKET_BYTES);
	io->inbox = vb_inbox_new();
	if (!io->batch.bytes || !io->scratch || !io->inbox) {
		vb_packet_io_fini(io);
		return -ENOMEM;
	}
	return 0;
}

void vb_packet_io_fini(struct vb_packet_io *io)
{
	for (uint32_t i = 0; i < io->sender_count; i++)
		close(io->senders[i].fd);
	vb_capture_close(io->capture);
	free(io->inbox);
	free(io->scratch);
	free(io->batch.bytes);
}

int vb_packet_io_capture(struct vb_packet_io *io, const char *path)
{
	struct vb_capture *capture;
	int err = vb_capture_open(&capture, path);

	if (err)
		return err;
	vb_capture_close(io->capture);
	io->capture = capture;
	for (uint32_t i = 0; i < io->sender_count; i++)
		vb_capture_claim(io->capture, &io->senders[i].addr, io->senders[i].port);
	return 0;
}

void vb_packet_io_stop_capturing(struct vb_packet_io *io)
{
	vb_capture_close(io->capture);
	io->capture = NULL;
}
