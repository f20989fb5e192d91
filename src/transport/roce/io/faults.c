/* Shows packets to the fabric. */
#include "transport/roce/io/internal.h"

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
