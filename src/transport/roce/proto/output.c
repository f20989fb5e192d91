/* The way out of the engine. */
#include "transport/roce/proto/connection.h"

#include "core/mem_op.h"

static_assert(VB_RUN_BYTES <= VB_SCRATCH_BYTES, "a run is located at once");

static void count_sent(struct vb_roce *roce, uint32_t packets, uint32_t length)
{
	vb_hca_count(roce->hca, VB_COUNTER_SENT_PKTS, packets);
	vb_hca_count(roce->hca, VB_COUNTER_SENT_BYTES, (uint64_t)packets * length);
}

void vb_roce_emit(struct vb_roce *roce, const struct vb_tx_packet *tx)
{
	count_sent(roce, 1, tx->length);
	roce->ops->send(roce, tx);
}

void vb_roce_flush(struct vb_roce *roce)
{
	if (roce->ops->flush)
		roce->ops->flush(roce);
}

uint32_t vb_roce_link_room(struct vb_roce *roce, const struct vb_flow *flow, vb_time now)
{
	return roce->ops->link_room ? roce->ops->link_room(roce, flow, now) : UINT32_MAX;
}

void vb_roce_run_by(struct vb_roce *roce, vb_time deadline)
{
	if (!roce->resume.armed || deadline < roce->resume.deadline)
		vb_timer_set(roce->timers, &roce->resume, deadline);
}

void vb_roce_qp_set_lane(struct vb_roce_qp *connection, uint8_t lane)
{
	connection->lane = lane;
	connection->flow.source_port =
		vb_source_port(connection->roce->port_salt, lane, connection->qp->attr.dest_qp_num);
}

void vb_roce_qp_change_lane(struct vb_roce_qp *connection)
{
	vb_roce_qp_set_lane(connection, connection->lane + 1);
	vb_roce_qp_count(connection, VB_COUNTER_PATH_CHANGES);
}

static void address(const struct vb_roce_qp *connection, struct vb_headers *headers,
		    struct vb_tx_packet *tx, uint32_t payload_length)
{
	if (headers->service != VB_CONGESTION)
		headers->service = connection->service;
	headers->pkey = connection->qp->shared->pkey;
	headers->dest_qpn = connection->qp->attr.dest_qp_num;
	tx->flow = connection->flow;
	vb_tx_packet_set_headers(tx, headers, payload_length);
}

void vb_roce_qp_send(struct vb_roce_qp *connection, struct vb_headers *headers,
		     struct vb_tx_packet *tx, uint32_t payload_length)
{
	if (!payload_length)
		tx->payload.count = 0;
	address(connection, headers, tx, payload_length);
	vb_roce_emit(connection->roce, tx);
}

/* A place within a list of spans. */
struct cursor {
	const struct vb_span *span;
	uint32_t offset;
};

static void take_spans(struct cursor *cursor, uint32_t length, struct vb_spans *part)
{
	for (part->count = 0; length; part->count++) {
		uint32_t taken = VB_MIN(cursor->span->length - cursor->offset, length);

		part->span[part->count].addr = cursor->span->addr + cursor->offset;
		part->span[part->count].length = taken;
		length -= taken;
		cursor->offset += taken;
		if (cursor->offset == cursor->span->length)
			*cursor = (struct cursor){ cursor->span + 1, 0 };
	}
}

void vb_roce_qp_send_run(struct vb_roce_qp *connection, struct vb_headers *headers,
			 const struct vb_spans *data, uint32_t count)
{
	uint32_t mtu = vb_mtu_bytes(connection->mtu);
	struct vb_roce *roce = connection->roce;
	struct cursor cursor = { data->span, 0 };
	struct vb_tx_packet tx;

	address(connection, headers, &tx, mtu);
	count_sent(roce, count, tx.length);
	take_spans(&cursor, mtu, &tx.payload);
	if (data->count == 1 && tx.header_length == sizeof(struct vb_bth) && roce->ops->send_run &&
	    roce->ops->send_run(roce, &tx, count))
		return;
	roce->ops->send(roce, &tx);
	while (--count) {
		vb_tx_packet_renumber(&tx, 1);
		take_spans(&cursor, mtu, &tx.payload);
		roce->ops->send(roce, &tx);
	}
}
