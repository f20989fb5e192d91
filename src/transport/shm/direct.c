/* Requests that the initiator carries out itself. */
#include "core/receive.h"
#include "transport/shm/connection.h"

#define PAGE_BYTES 4096
#define WARMED_BYTES 256
#define LONGEST_WARMED 16384

static bool response_fits(const struct vb_shm_connection *connection,
			  const struct vb_request *request, uint8_t responder_mtu)
{
	uint8_t mtu = connection->sender.mtu;

	return vb_likely(responder_mtu == mtu) || request->op != VB_OP_READ ||
	       request->length <= vb_mtu_bytes(VB_MIN(mtu, responder_mtu));
}

static enum vb_moved move_data(struct vb_shm_connection *connection, struct vb_responder *responder,
			       const struct vb_request *request, const struct vb_spans *remote,
			       const struct vb_spans *local)
{
	struct vb_transfer transfer = {
		.route = &connection->route,
		.target = responder->qp,
		.stats = &connection->qp->shared->stats,
		.reading = request->op == VB_OP_READ,
		.watched = request->op == VB_OP_WRITE,
		.may_bounce = request->op <= VB_OP_READ && connection->sender.type != IBV_QPT_UC,
	};
	enum vb_bounced earlier = vb_bounce_catch_up(responder->qp);

	if (vb_unlikely(earlier == VB_BOUNCE_LATE))
		return VB_MOVE_AGAIN;
	if (vb_unlikely(earlier == VB_BOUNCED)) {
		vb_stats_note(transfer.stats, VB_COPY_RING, request->length);
		return VB_MOVED;
	}
	if (request->op == VB_OP_SEND)
		return vb_transfer_send(&transfer, responder, remote, local);
	if (vb_unlikely(!response_fits(connection, request, responder->qp->mtu)))
		return VB_MOVED;
	if (vb_likely(request->op <= VB_OP_READ))
		return vb_transfer_run(&transfer, remote, local);
	if (request->op == VB_OP_FLUSH)
		return request->flush_type & VB_FLUSH_PERSISTENT ? VB_MOVE_BY_RING : VB_MOVED;
	return vb_transfer_atomic(&transfer, request, remote, local);
}

static bool suits_rkey_cache(const struct vb_request *request)
{
	return (request->op == VB_OP_WRITE || request->op == VB_OP_READ) && !request->flags &&
	       request->length - 1 < VB_RKEY_CACHE_BYTES;
}

/*
 * Programs go round pools of receive buffers that are larger than the caches and the TLB. The first
 * lines of each page start the page walk and the processor's own prefetcher. A sender that takes
 * turns with its peer has time to fetch all the lines.
 */
static void warm_next_buffer(struct vb_shm_connection *connection,
			     const struct vb_responder *responder, uint32_t length)
{
	uint64_t addr = vb_receive_guess_next(responder->mem_ref->queue_mem, responder->qp);
	const struct vb_mapping *mapping = connection->route.mappings;
	const struct vb_cq *answers = connection->qp->recv_cq;
	uint32_t answered = answers ? vb_load(&answers->head) : 0;
	uint32_t of_each_page = answered == connection->answered ? WARMED_BYTES : PAGE_BYTES;

	connection->answered = answered;
	/* The program is about to read the buffer that has just been filled. */
	if (addr - responder->qp->held.sge[0].addr < VB_CACHE_LINE + length ||
	    !vb_mapping_holds(mapping, addr, length))
		return;
	for (uint64_t at = addr, end; at < addr + length; at = end) {
		end = VB_MIN(vb_align_up(at + 1, PAGE_BYTES), addr + length);
		for (uint32_t i = 0; i < of_each_page && at + i < end; i += VB_CACHE_LINE)
			vb_prefetch_write(vb_mapping_address(mapping, at) + i);
	}
}

/*
 * Prepares for the next request to be like this one. An rkey cache needs an owner that can fence
 * other processes, and an initiator that accepts it.
 */
static void predict(struct vb_shm_connection *connection, const struct vb_responder *responder,
		    const struct vb_request *request, const struct vb_spans *local, uint64_t epoch)
{
	const struct vb_peer *peer = connection->route.peer;
	struct vb_sq *sq = &connection->qp->sq;

	if (request->op == VB_OP_SEND) {
		vb_store(&sq->next_completion, vb_queue_mem_at(responder->mem_ref->queue_mem,
							       responder->qp->held.next_cqe));
		if (request->length > VB_CQE_BYTES && request->length <= LONGEST_WARMED &&
		    connection->route.mappings->length)
			warm_next_buffer(connection, responder, request->length);
	} else if (suits_rkey_cache(request) && connection->shm->ipc->accepts_fences &&
		   peer->block->can_fence && !peer->is_self &&
		   connection->sender.mtu == responder->qp->mtu) {
		vb_rkey_cache_learn(&connection->rkey_cache, &connection->route, responder->qp,
				    request->rkey, epoch);
		if (local->span[0].key)
			vb_rkey_cache_learn_lkey(&connection->rkey_cache,
						 connection->qp->hca->mem_ref.queue_mem,
						 local->span[0].key);
	}
}

/* `local` is NULL if the data are a PD peer's, which only the ring can take piece by piece. */
static struct vb_outcome run_directly(struct vb_shm_connection *connection,
				      const struct vb_request *request,
				      const struct vb_spans *local)
{
	uint32_t dest_qpn = connection->qp->attr.dest_qp_num, changes = connection->route.changes;
	struct vb_peer *peer =
		vb_peer_route_get(connection->shm->ipc, &connection->route, dest_qpn);
	struct vb_outcome outcome = { .resp_status = VB_DROP };
	struct vb_responder responder;
	struct vb_spans remote;
	enum vb_moved moved = VB_MOVED;
	uint64_t epoch;

	if (vb_unlikely(connection->route.changes != changes))
		connection->rkey_cache.operations = 0;
	if (vb_unlikely(!peer || vb_load(connection->cut_off) || !connection->qp->path.local))
		return outcome;
	epoch = vb_load_acquire(&peer->mem_ref.queue_mem->epoch);
	outcome.resp_status =
		vb_responder_enter(&responder, &peer->mem_ref,
				   vb_queue_mem_qp(peer->mem_ref.queue_mem, dest_qpn), dest_qpn);
	if (vb_unlikely(outcome.resp_status != VB_OK))
		return outcome;
	outcome.rnr_timer = responder.qp->min_rnr_timer;
	outcome.responder_mtu = responder.qp->mtu;
	responder.is_initiator = true;
	outcome.needs_ring = !local || vb_responder_forwards(&responder, request);
	outcome.resp_status = vb_unlikely(outcome.needs_ring)
				      ? VB_BUSY
				      : vb_admit(&responder, &connection->sender, request);
	if (vb_likely(outcome.resp_status == VB_OK))
		outcome.resp_status = vb_responder_begin_whole(&responder, request, &remote);
	if (vb_likely(outcome.resp_status == VB_OK))
		moved = move_data(connection, &responder, request, &remote, local);
	else if (responder.needs_owner)
		moved = VB_MOVE_BY_RING;
	if (vb_unlikely(moved != VB_MOVED)) {
		outcome.needs_ring = moved == VB_MOVE_BY_RING;
		outcome.resp_status = moved == VB_MOVE_FAULT
					      ? vb_responder_reject(&responder, VB_ACCESS_ERROR)
					      : VB_BUSY;
	}
	if (vb_likely(outcome.resp_status == VB_OK))
		outcome.resp_status = vb_responder_finish(&responder, request);
	if (vb_likely(outcome.resp_status == VB_OK)) {
		responder.qp->expected_psn =
			vb_psn_after(connection->sender.psn, request, connection->sender.mtu);
		predict(connection, &responder, request, local, epoch);
	}
	vb_responder_leave(&responder);
	return outcome;
}

bool vb_shm_conclude(struct vb_shm_connection *connection, const struct vb_request *request,
		     struct vb_outcome outcome)
{
	struct vb_qp *qp = connection->qp;

	if (vb_unlikely(outcome.resp_status != VB_OK)) {
		if (outcome.resp_status >= VB_INVALID_REQUEST) {
			vb_sq_fail(qp, vb_resp_wc_status(outcome.resp_status));
			return true;
		}
		/* UC does not know that its message was dropped. */
		if (outcome.resp_status != VB_DROP || qp->type != IBV_QPT_UC)
			return false;
	} else if (vb_unlikely(!response_fits(connection, request, outcome.responder_mtu))) {
		vb_sq_fail(qp, IBV_WC_BAD_RESP_ERR);
		return true;
	}
	connection->sender.psn =
		vb_psn_after(connection->sender.psn, request, connection->sender.mtu);
	connection->wait = VB_WAIT_FOR_NOTHING;
	vb_sq_complete(qp);
	return true;
}

static bool send_directly(struct vb_qp *qp, const struct vb_wqe *wqe, const struct vb_spans *data,
			  void *context)
{
	struct vb_outcome *outcome = context;

	*outcome = run_directly(qp->transport_data, &wqe->request, data);
	return vb_shm_conclude(qp->transport_data, &wqe->request, *outcome);
}

bool vb_shm_run_queue(struct vb_shm_connection *connection, bool locked, struct vb_outcome *stuck)
{
	return vb_sq_run(connection->qp, locked, send_directly, stuck);
}

VB_FLATTEN VB_OUT_OF_LINE static bool try_without_rkey_cache(struct vb_qp *qp)
{
	struct vb_shm_connection *connection = qp->transport_data;
	struct vb_outcome stuck;

	return vb_likely(!connection->in_ring && !connection->offset &&
			 (connection->wait == VB_WAIT_FOR_NOTHING || !connection->shm->strict)) &&
	       vb_shm_run_queue(connection, false, &stuck);
}

static bool take_rkey_cache(struct vb_qp *qp, const struct vb_wqe *wqe, enum vb_op op)
{
	const struct vb_shm_connection *connection = qp->transport_data;
	const struct vb_rkey_cache *cache = &connection->rkey_cache;
	const struct vb_request *request = &wqe->request;
	uint32_t length = request->length;
	char *here = (char *)wqe->sge, *there;

	if (vb_unlikely(!(cache->operations & 1u << op) || request->flags ||
			length - 1 >= VB_RKEY_CACHE_BYTES || wqe->status != IBV_WC_SUCCESS))
		return false;
	if (!wqe->is_inline &&
	    (wqe->sge_count != 1 ||
	     !vb_translate(&cache->local, wqe->sge->lkey, wqe->sge->addr, length, &here)))
		return false;
	if (!vb_translate(&cache->remote, request->rkey, request->addr, length, &there) ||
	    vb_unlikely(vb_load(connection->cut_off)))
		return false;
	if (op == VB_OP_WRITE) {
		vb_store(&qp->sq.last_write_addr, request->addr);
		vb_store(&qp->sq.last_written, there + length - 1);
	}
	if (vb_unlikely(op == VB_OP_WRITE ? !vb_rkey_cache_copy(cache, there, here, length)
					  : !vb_rkey_cache_copy(cache, here, there, length)))
		return false;
	vb_stats_note(&qp->shared->stats, VB_COPY_MAPPED, length);
	vb_sq_complete_at_once(qp, wqe, op, length);
	return true;
}

VB_FLATTEN VB_OUT_OF_LINE static bool try_each(struct vb_qp *qp)
{
	while (qp->sq.head == qp->sq.started) {
		const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);

		if (!take_rkey_cache(qp, wqe, wqe->request.op))
			break;
		if (qp->sq.head == qp->sq.tail)
			return true;
	}
	return try_without_rkey_cache(qp);
}

VB_FLATTEN bool vb_shm_try_send(struct vb_qp *qp)
{
	const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);

	/* As in posting, a WRITE gets a copy of the path for itself. */
	if (wqe->request.op == VB_OP_WRITE && vb_likely(qp->sq.head == qp->sq.started) &&
	    take_rkey_cache(qp, wqe, VB_OP_WRITE) && vb_likely(qp->sq.head == qp->sq.tail))
		return true;
	return wqe->request.op == VB_OP_SEND ? try_without_rkey_cache(qp) : try_each(qp);
}
