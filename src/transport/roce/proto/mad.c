#include "transport/roce/proto/mad.h"

#include "core/responder.h"
#include "transport/roce/proto/headers.h"

#define GSI_QKEY 0x80010000

void vb_mad_wrap(struct vb_tx_packet *tx, const uint8_t *mad, uint32_t psn)
{
	struct vb_headers headers = {
		.service = VB_UD,
		.opcode = VB_SEND_ONLY,
		.pkey = VB_DEFAULT_PKEY,
		.dest_qpn = VB_GSI_QPN,
		.psn = psn,
		.qkey = GSI_QKEY,
		.source_qpn = VB_GSI_QPN,
	};

	tx->payload.count = 1;
	tx->payload.span[0] = (struct vb_span){ (uintptr_t)mad, VB_MAD_PAYLOAD_BYTES, 0 };
	vb_tx_packet_set_headers(tx, &headers, VB_MAD_PAYLOAD_BYTES);
}

const uint8_t *vb_mad_unwrap(const struct vb_packet *packet, enum vb_counter *fault)
{
	struct vb_parsed parsed;

	if (!vb_packet_parse(packet, &parsed, fault))
		return NULL;
	if (parsed.headers.dest_qpn != VB_GSI_QPN)
		*fault = VB_COUNTER_BAD_QP;
	else if (!(parsed.traits & VB_HAS_DETH))
		*fault = VB_COUNTER_BAD_OPCODE;
	else if (!vb_pkeys_match(parsed.headers.pkey, VB_DEFAULT_PKEY))
		*fault = VB_COUNTER_BAD_PKEY;
	else if (parsed.headers.qkey != GSI_QKEY)
		*fault = VB_COUNTER_BAD_QKEY;
	else if (parsed.payload_length != VB_MAD_PAYLOAD_BYTES)
		*fault = VB_COUNTER_BAD_LENGTH;
	else
		return parsed.payload;
	return NULL;
}
