/* Requests that go through the ring, in pieces, and their answers. */
#include "transport/shm/connection.h"

static bool has_piece(struct vb_shm_connection *connection)
{
	if (connection->offset)
		return vb_sq_has(connection->qp, connection->position);
	return vb_sq_next(connection->qp, &connection->position, connection->in_ring) ==
	       VB_SQ_READY;
}

static uint32_t ring_data_length(const struct vb_request *request)
{
	return request->op == VB_OP_FLUSH ? 0 : request->length;
}

static bool submit_piece(struct vb_shm_connection *connection)
{
	struct vb_qp *qp = connection->qp;
	const struct vb_wqe *wqe = vb_sq_at(&qp->sq, connection->position);
	struct vb_peer *peer = connection->route.peer;
	uint32_t rest = ring_data_length(&wqe->request) - connection->offset;
	uint32_t length = VB_MIN(rest, VB_RING_CHUNK);
	struct vb_record *record = vb_ring_reserve(connection->shm, peer, length);

	if (!record && !peer->out) {
		vb_sq_fail(qp, IBV_WC_GENERAL_ERR);
		return false;
	}
	if (!record) {
		vb_list_remove(&connection->starved);
		vb_list_append(&peer->starved, &connection->starved);
		return false;
	}
	if (wqe->request.op <= VB_OP_WRITE &&
	    vb_wqe_gather(qp, wqe, connection->offset, record->data, length) != IBV_WC_SUCCESS) {
		/* Once the ring has drained, starting the request anew finds the same fault. */
		connection->offset = 0;
		return false;
	}
	record->dest_qpn = qp->attr.dest_qp_num;
	record->sender = connection->sender;
	record->sender.psn = connection->psn;
	record->request = wqe->request;
	record->offset = connection->offset;
	record->connection = connection->serial;
	vb_ring_submit(peer, record);
	connection->in_ring++;
	connection->offset += length;
	if (length == rest) {
		connection->psn =
			vb_psn_after(connection->psn, &wqe->request, connection->sender.mtu);
		connection->position++;
		connection->offset = 0;
	}
	return true;
}

void vb_shm_fill_ring(struct vb_shm_connection *connection)
{
	if (connection->rewound || !vb_peer_alive(connection->route.peer))
		return;
	while (has_piece(connection) && submit_piece(connection))
		;
}

bool vb_shm_take_answer(struct vb_shm_connection *connection, const struct vb_record *record)
{
	struct vb_qp *qp = connection->qp;
	const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);
	struct vb_outcome outcome = vb_outcome_of(record);
	bool last = record->offset + record->length == ring_data_length(&wqe->request);
	bool lost = outcome.resp_status == VB_DROP && qp->type == IBV_QPT_UC;

	if (outcome.resp_status == VB_OK) {
		enum ibv_wc_status status = IBV_WC_SUCCESS;

		vb_stats_note(&qp->shared->stats, VB_COPY_RING, record->length);
		if (vb_op_fetches(wqe->request.op))
			status = vb_wqe_scatter(qp, wqe, record->offset, record->data,
						record->length);
		if (status != IBV_WC_SUCCESS) {
			vb_sq_fail(qp, status);
			return true;
		}
	}
	return (!last && (outcome.resp_status == VB_OK || lost)) ||
	       vb_shm_conclude(connection, &wqe->request, outcome);
}
