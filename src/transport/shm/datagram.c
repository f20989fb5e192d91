/* One UD message to one QP on this host. */
#include "ipc/transfer.h"
#include "transport/shm/ring.h"

#include <string.h>

static void describe(const struct vb_datagram *datagram, struct vb_shm_sender *sender,
		     struct vb_origin *origin)
{
	const struct vb_qp *qp = datagram->qp;
	const struct vb_wqe *wqe = datagram->wqe;
	const struct vb_path *path = &wqe->datagram.path;

	*sender = (struct vb_shm_sender){ .qpn = qp->qpn,
					  .pkey = qp->shared->pkey,
					  .type = IBV_QPT_UD };
	*origin = (struct vb_origin){
		.qpn = qp->qpn,
		.qkey = wqe->datagram.qkey,
		.slid = path->slid,
		.sl = path->sl,
		.has_grh = path->global,
	};
	if (path->global)
		vb_grh_build(origin->grh, qp->hca->kind, path, wqe->request.length,
			     wqe->request.flags & VB_WITH_IMMEDIATE);
}

static enum vb_moved place(struct vb_peer_route *route, struct vb_responder *responder,
			   const struct vb_datagram *datagram, const struct vb_origin *origin)
{
	const struct vb_request *request = &datagram->wqe->request;
	struct vb_transfer transfer = { .route = route,
					.target = responder->qp,
					.stats = &datagram->qp->shared->stats };
	uint32_t length = VB_GRH_BYTES + request->length;
	uint8_t whole[VB_GRH_BYTES + 4096];
	struct vb_spans remote, local;
	enum vb_moved moved;

	if (vb_responder_begin_datagram(responder, origin) != VB_OK ||
	    vb_responder_locate(responder, request, 0, length, &remote) != VB_OK)
		return responder->needs_owner ? VB_MOVE_BY_RING : VB_MOVED;
	if (vb_peer_route_address(route, remote.span)) {
		local.count = datagram->data->count + 1;
		local.span[0] = (struct vb_span){ (uintptr_t)origin->grh, VB_GRH_BYTES, 0 };
		memcpy(&local.span[1], datagram->data->span,
		       datagram->data->count * sizeof(*local.span));
	} else {
		/* A second copy costs less than a second system call. */
		memcpy(whole, origin->grh, VB_GRH_BYTES);
		vb_spans_read(datagram->data, whole + VB_GRH_BYTES);
		local.count = 1;
		local.span[0] = (struct vb_span){ (uintptr_t)whole, length, 0 };
	}
	moved = vb_transfer_send(&transfer, responder, &remote, &local);
	if (moved == VB_MOVED)
		vb_responder_finish(responder, request);
	return moved;
}

static enum vb_datagram_result send_by_ring(struct vb_shm *shm, struct vb_peer *peer,
					    const struct vb_datagram *datagram,
					    const struct vb_shm_sender *sender,
					    const struct vb_origin *origin)
{
	const struct vb_request *request = &datagram->wqe->request;
	struct vb_record *record = vb_ring_reserve(shm, peer, sizeof(*origin) + request->length);

	if (!record)
		return VB_DATAGRAM_LATER;
	record->dest_qpn = datagram->dest_qpn;
	record->sender = *sender;
	record->request = *request;
	memcpy(record->data, origin, sizeof(*origin));
	vb_spans_read(datagram->data, record->data + sizeof(*origin));
	atomic_fetch_add(&peer->datagrams_in_ring, 1);
	vb_ring_submit(peer, record);
	vb_stats_note(&datagram->qp->shared->stats, VB_COPY_RING, request->length);
	return VB_DATAGRAM_SENT;
}

static enum vb_moved send_directly(struct vb_peer_route *route, const struct vb_datagram *datagram,
				   const struct vb_shm_sender *sender,
				   const struct vb_origin *origin)
{
	struct vb_queue_mem_ref *mem_ref = &route->peer->mem_ref;
	struct vb_responder responder;
	enum vb_moved moved = VB_MOVED;
	enum vb_resp_status resp_status = vb_responder_enter(
		&responder, mem_ref, vb_queue_mem_qp(mem_ref->queue_mem, datagram->dest_qpn),
		datagram->dest_qpn);

	if (resp_status != VB_OK)
		return resp_status == VB_BUSY ? VB_MOVE_AGAIN : VB_MOVED;
	responder.is_initiator = true;
	if (vb_admit(&responder, sender, &datagram->wqe->request) == VB_OK)
		moved = place(route, &responder, datagram, origin);
	vb_responder_leave(&responder);
	return moved;
}

enum vb_datagram_result vb_shm_send_datagram(struct vb_transport *transport,
					     struct vb_datagram *datagram)
{
	struct vb_shm *shm = vb_shm_of(transport);
	struct vb_peer_route *route = datagram->route;
	struct vb_peer *peer = vb_peer_route_get(shm->ipc, route, datagram->dest_qpn);
	enum vb_moved moved = VB_MOVE_BY_RING;
	struct vb_shm_sender sender;
	struct vb_origin origin;

	if (!peer || vb_load(&shm->cut_off[datagram->wqe->datagram.path.port]))
		return VB_DATAGRAM_SENT;
	describe(datagram, &sender, &origin);
	/* Nothing overtakes datagrams that wait in the ring: programs count on order, rightly or
	 * not. */
	if (!vb_load(&peer->datagrams_in_ring))
		moved = send_directly(route, datagram, &sender, &origin);
	if (moved != VB_MOVE_BY_RING)
		return moved == VB_MOVE_AGAIN ? VB_DATAGRAM_LATER : VB_DATAGRAM_SENT;
	return datagram->locked ? send_by_ring(shm, peer, datagram, &sender, &origin)
				: VB_DATAGRAM_NEEDS_LOCK;
}
