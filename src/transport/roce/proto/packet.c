#include "transport/roce/proto/packet.h"

#include "transport/roce/proto/icrc.h"

#define FIRST_DYNAMIC_PORT 0xc000
#define DYNAMIC_PORTS 0x4000

struct vb_packet vb_tx_packet_write(const struct vb_tx_packet *tx, uint16_t ip_id, uint8_t *bytes)
{
	vb_icrc_write(tx, ip_id, bytes);
	if (vb_unlikely(tx->sealed_twice))
		vb_icrc_seal_again(bytes, tx->length);
	return (struct vb_packet){
		.flow = tx->flow,
		.bytes = bytes,
		.length = tx->length,
		.ip_id = ip_id,
	};
}

uint16_t vb_source_port(uint16_t salt, unsigned lane, uint32_t dest_qpn)
{
	return FIRST_DYNAMIC_PORT +
	       (salt + lane * VB_SLOTS + vb_qpn_slot(dest_qpn)) % DYNAMIC_PORTS;
}

struct vb_flow vb_flow_along(const struct vb_path *path, uint16_t source_port)
{
	bool own_limit = path->hop_limit && vb_addr_is_multicast(&path->dest);

	return (struct vb_flow){
		.source = path->source,
		.dest = path->dest,
		.flow_label = path->flow_label,
		.source_port = source_port,
		.traffic_class = path->traffic_class,
		.hop_limit = own_limit ? path->hop_limit : VB_USUAL_HOP_LIMIT,
	};
}
