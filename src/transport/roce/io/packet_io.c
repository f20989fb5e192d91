#include "transport/roce/io/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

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

	if (!io->down && envelope->inbound) {
		vb_packet_io_deliver(io, &packet, now);
		io->delivered_held = true;
	} else if (!io->down) {
		vb_packet_io_send_held(io, &packet);
	}
	if (io->filter->more_due)
		return;
	if (io->delivered_held && io->ops->received)
		io->ops->received(io, now);
	io->delivered_held = false;
	vb_packet_io_flush(io);
}

int vb_packet_io_init(struct vb_packet_io *io, const struct vb_packet_io_ops *ops,
		      struct vb_fault_filter *filter)
{
	io->ops = ops;
	io->filter = filter;
	io->batch.memory = malloc(VB_BUFFER_OFFSET + VB_BATCH_BYTES);
	io->scratch = malloc(VB_MAX_PACKET_BYTES);
	io->inbox = vb_inbox_new();
	if (!io->batch.memory || !io->scratch || !io->inbox) {
		vb_packet_io_fini(io);
		return -ENOMEM;
	}
	io->batch.bytes = io->batch.memory + VB_BUFFER_OFFSET;
	return 0;
}

void vb_packet_io_fini(struct vb_packet_io *io)
{
	for (uint32_t i = 0; i < io->sender_count; i++)
		close(io->senders[i].fd);
	vb_capture_close(io->capture);
	free(io->inbox);
	free(io->scratch);
	free(io->batch.memory);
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
