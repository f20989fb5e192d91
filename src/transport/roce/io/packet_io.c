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

bool vb_station_admit(struct vb_station *station, const struct vb_packet *packet, bool inbound,
		      struct vb_fate *fate)
{
	struct vb_envelope envelope = envelope_of(&packet->flow, inbound);

	station->judged_at = vb_now();
	if (vb_gate_admit(station->gate, &envelope, packet->bytes, packet->length,
			  station->judged_at, fate))
		return true;
	if (!fate->copies)
		station->ops->count(station, VB_COUNTER_FAULT_DROPS, 1);
	return false;
}

void vb_station_hold(struct vb_station *station, const struct vb_packet *packet, bool inbound,
		     const struct vb_fate *fate)
{
	struct vb_envelope envelope = envelope_of(&packet->flow, inbound);

	vb_gate_hold(station->gate, &envelope, packet->bytes, packet->length, station->judged_at,
		     fate);
}

void vb_station_release(struct vb_station *station, const struct vb_envelope *envelope,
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

	if (station->down)
		return;
	if (!envelope->inbound) {
		vb_station_send_alone(station, &packet);
		return;
	}
	vb_station_deliver(station, &packet, now);
	if (station->ops->received)
		station->ops->received(station, now);
}

int vb_station_init(struct vb_station *station, const struct vb_station_ops *ops,
		    struct vb_gate *gate)
{
	station->ops = ops;
	station->gate = gate;
	station->batch.bytes = malloc(VB_BATCH_BYTES);
	station->scratch = malloc(VB_MAX_PACKET_BYTES);
	station->inbox = vb_inbox_new();
	if (!station->batch.bytes || !station->scratch || !station->inbox) {
		vb_station_fini(station);
		return -ENOMEM;
	}
	return 0;
}

void vb_station_fini(struct vb_station *station)
{
	for (uint32_t i = 0; i < station->sender_count; i++)
		close(station->senders[i].fd);
	vb_capture_close(station->capture);
	free(station->inbox);
	free(station->scratch);
	free(station->batch.bytes);
}

int vb_station_capture(struct vb_station *station, const char *path)
{
	struct vb_capture *capture;
	int err = vb_capture_open(&capture, path);

	if (err)
		return err;
	vb_capture_close(station->capture);
	station->capture = capture;
	for (uint32_t i = 0; i < station->sender_count; i++)
		vb_capture_claim(station->capture, &station->senders[i].addr,
				 station->senders[i].port);
	return 0;
}

void vb_station_stop_capturing(struct vb_station *station)
{
	vb_capture_close(station->capture);
	station->capture = NULL;
}
