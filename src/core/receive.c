#include "core/receive.h"

VB_COLD void vb_qp_shared_raise(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
				enum ibv_event_type event)
{
	atomic_fetch_or(&qp->events, UINT32_C(1) << event);
	vb_queue_mem_ref_call_owner(mem_ref, qp);
}

VB_COLD void vb_qp_shared_break(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
				int event)
{
	uint32_t state = vb_load(&qp->state);

	do {
		if (state == IBV_QPS_RESET || state == IBV_QPS_ERR)
			return;
	} while (!atomic_compare_exchange_weak(&qp->state, &state, IBV_QPS_ERR));
	vb_queue_mem_new_epoch(mem_ref->queue_mem);
	if (event >= 0)
		vb_qp_shared_raise(mem_ref, qp, (enum ibv_event_type)event);
	else
		vb_queue_mem_ref_call_owner(mem_ref, qp);
}

static struct vb_recv *recv_at(const struct vb_queue_mem *queue_mem, const struct vb_rq_shared *rq,
			       uint32_t position)
{
	return (void *)((char *)vb_queue_mem_at(queue_mem, rq->entries) +
			(size_t)(position & rq->mask) * rq->stride);
}

static bool is_posted(const struct vb_queue_mem *queue_mem, const struct vb_rq_shared *rq,
		      uint32_t position)
{
	/* Pairs with the release in vb_rq_post: the request is then complete. */
	return vb_load_acquire(&recv_at(queue_mem, rq, position)->ready) == position + 1;
}

/* A QP holds a request a moment before the queue lets go of it. */
static void repair_queue(const struct vb_queue_mem *queue_mem, struct vb_rq_shared *rq,
			 const struct vb_qp_shared *taker)
{
	const struct vb_held_recv *held = &taker->held;

	if (vb_load(&held->state) == VB_HELD_FILLING && held->position == vb_load(&rq->head) &&
	    held->rq == vb_queue_mem_offset(queue_mem, rq))
		vb_store_release(&rq->head, held->position + 1);
}

static bool lock_srq(struct vb_queue_mem_ref *mem_ref, struct vb_rq_shared *rq)
{
	enum vb_locking locking = vb_lock(mem_ref, &rq->lock);

	if (vb_unlikely(locking == VB_INHERITED) && rq->taker)
		repair_queue(mem_ref->queue_mem, rq,
			     vb_queue_mem_at(mem_ref->queue_mem, rq->taker));
	return locking != VB_LOCK_BUSY;
}

static enum vb_resp_status hold_next(const struct vb_queue_mem *queue_mem, struct vb_qp_shared *qp,
				     struct vb_rq_shared *rq)
{
	struct vb_held_recv *held = &qp->held;
	uint32_t head = vb_load(&rq->head);
	const struct vb_recv *recv = recv_at(queue_mem, rq, head);

	if (vb_unlikely(!is_posted(queue_mem, rq, head)))
		return VB_RNR;
	held->cqe.wr_id = recv->wr_id;
	held->position = head;
	held->pd = rq->pd;
	held->sge_count = VB_MIN(recv->sge_count, VB_MAX_SGE);
	for (uint32_t i = 0; i < held->sge_count; i++)
		held->sge[i] = recv->sge[i];
	vb_store_release(&held->state, VB_HELD_FILLING);
	/* Pairs with the acquire in vb_rq_post: the entry has been read before it is reused. */
	vb_store_release(&rq->head, head + 1);
	__builtin_prefetch(recv_at(queue_mem, rq, head + 1));
	return VB_OK;
}

static enum vb_resp_status hold_from_srq(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
					 struct vb_rq_shared *rq)
{
	uint32_t limit;
	enum vb_resp_status resp_status;
	bool reached;

	if (!lock_srq(mem_ref, rq))
		return VB_BUSY;
	rq->taker = vb_queue_mem_offset(mem_ref->queue_mem, qp);
	resp_status = hold_next(mem_ref->queue_mem, qp, rq);
	limit = vb_load(&rq->limit);
	reached = resp_status == VB_OK && limit &&
		  !is_posted(mem_ref->queue_mem, rq, vb_load(&rq->head) + limit - 1);
	if (reached) {
		vb_store(&rq->limit, 0);
		atomic_store(&rq->limit_reached, true);
	}
	vb_unlock(&rq->lock);
	if (reached)
		vb_queue_mem_ref_call_owner(
			mem_ref, rq->xrc ? vb_queue_mem_at(mem_ref->queue_mem, rq->xrc) : qp);
	return resp_status;
}

static struct vb_cqe *cqe_at(const struct vb_queue_mem *queue_mem, const struct vb_cq_shared *cq,
			     uint32_t position)
{
	return (struct vb_cqe *)vb_queue_mem_at(queue_mem, cq->entries) + (position & cq->mask);
}

bool vb_cq_lock_producers(struct vb_queue_mem_ref *mem_ref, struct vb_cq_shared *cq)
{
	enum vb_locking locking = vb_lock(mem_ref, &cq->lock);

	/* A completion is published a moment before its QP and the tail know of it. */
	if (vb_unlikely(locking == VB_INHERITED) &&
	    vb_load(&cqe_at(mem_ref->queue_mem, cq, cq->tail)->ready) == cq->tail + 1) {
		struct vb_qp_shared *filler = vb_queue_mem_at(mem_ref->queue_mem, cq->filler);

		vb_store_release(&filler->held.state, VB_HELD_NOTHING);
		cq->tail++;
	}
	return locking != VB_LOCK_BUSY;
}

static void fire(struct vb_queue_mem_ref *mem_ref, struct vb_cq_shared *cq)
{
	atomic_fetch_add(&cq->fired, 1);
	mem_ref->ops->signal_channel(mem_ref, cq->channel);
}

void vb_cq_notify(struct vb_queue_mem_ref *mem_ref, struct vb_cq_shared *cq, bool solicited)
{
	uint32_t arming;

	if (!cq->channel)
		return;
	/* Pairs with the fence in vb_cq_arm: we see the arming, or its next poll our entry. */
	atomic_thread_fence(memory_order_seq_cst);
	arming = vb_load(&cq->arming);
	while (arming >= (solicited ? VB_ARMED_SOLICITED : VB_ARMED)) {
		if (atomic_compare_exchange_weak(&cq->arming, &arming, VB_UNARMED)) {
			fire(mem_ref, cq);
			return;
		}
	}
}

static bool has_room(struct vb_cq_shared *cq)
{
	if (vb_unlikely(vb_load(&cq->overrun)))
		return false;
	if (vb_likely(cq->tail - cq->head_seen < cq->capacity))
		return true;
	/* Pairs with the poller's release: it has read the entries that we will reuse. */
	cq->head_seen = vb_load_acquire(&cq->head);
	return cq->tail - cq->head_seen < cq->capacity;
}

static void publish(struct vb_queue_mem_ref *mem_ref, struct vb_cq_shared *cq,
		    struct vb_qp_shared *qp)
{
	struct vb_queue_mem *queue_mem = mem_ref->queue_mem;
	struct vb_held_recv *held = &qp->held;
	uint32_t tail = cq->tail;
	struct vb_cqe *cqe = cqe_at(queue_mem, cq, tail);

	cq->filler = vb_queue_mem_offset(queue_mem, qp);

	if (vb_unlikely(cq->stamps))
		*vb_cq_stamp(queue_mem, cq, tail) = mem_ref->ops->now(mem_ref);
	vb_cqe_copy(cqe, &held->cqe);
	/* Pairs with the poller's acquire: publishes the entry, and the data before it. */
	vb_store_release(&cqe->ready, tail + 1);
	vb_store_release(&held->state, VB_HELD_NOTHING);
	atomic_signal_fence(memory_order_seq_cst);
	cq->tail = tail + 1;
	held->next_cqe = cq->entries + ((tail + 1) & cq->mask);
}

static bool deliver(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp)
{
	struct vb_held_recv *held = &qp->held;
	struct vb_cq_shared *cq = vb_queue_mem_at(mem_ref->queue_mem, held->cq);

	if (vb_unlikely(!vb_cq_lock_producers(mem_ref, cq)))
		return false;
	if (vb_likely(has_room(cq))) {
		publish(mem_ref, cq, qp);
		vb_unlock(&cq->lock);
		vb_cq_notify(mem_ref, cq, held->solicited);
		return true;
	}
	vb_store(&held->state, VB_HELD_NOTHING);
	vb_unlock(&cq->lock);
	if (!cq->ignore_overrun) {
		atomic_store(&cq->overrun, true);
		vb_qp_shared_break(mem_ref, qp, IBV_EVENT_QP_FATAL);
		vb_queue_mem_ref_call_owner(mem_ref, qp);
	}
	return true;
}

enum vb_resp_status vb_receive_take(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
				    const struct vb_qp_shared *source)
{
	struct vb_held_recv *held = &qp->held;
	struct vb_rq_shared *rq = vb_queue_mem_at(mem_ref->queue_mem, source->rq);
	uint8_t state = vb_load(&held->state);

	if (state == VB_HELD_FILLING)
		return VB_OK;
	if (vb_unlikely(state == VB_HELD_COMPLETE) && !deliver(mem_ref, qp))
		return VB_BUSY;
	if (vb_unlikely(!source->rq))
		return VB_RNR;
	held->rq = source->rq;
	held->cq = source->cq;
	return rq->is_srq ? hold_from_srq(mem_ref, qp, rq) : hold_next(mem_ref->queue_mem, qp, rq);
}

uint64_t vb_receive_guess_next(const struct vb_queue_mem *queue_mem, const struct vb_qp_shared *qp)
{
	const struct vb_rq_shared *rq = vb_queue_mem_at(queue_mem, qp->held.rq);

	return __atomic_load_n(&recv_at(queue_mem, rq, qp->held.position + 1)->sge[0].addr,
			       __ATOMIC_RELAXED);
}

static uint32_t reported_qpn(const struct vb_qp_shared *qp)
{
	return vb_unlikely(qp->stands_for) ? qp->stands_for : vb_load(&qp->qpn);
}

void vb_receive_complete(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp)
{
	qp->held.cqe.qpn = reported_qpn(qp);
	vb_store_release(&qp->held.state, VB_HELD_COMPLETE);
	if (vb_unlikely(!deliver(mem_ref, qp)))
		vb_queue_mem_ref_call_owner(mem_ref, qp);
}

static void set_error(struct vb_qp_shared *qp, enum ibv_wc_status status)
{
	struct vb_cqe cqe = {
		.wr_id = qp->held.cqe.wr_id,
		.qpn = reported_qpn(qp),
		.status = (uint8_t)status,
		.opcode = IBV_WC_RECV,
	};

	vb_cqe_copy(&qp->held.cqe, &cqe);
	qp->held.solicited = true;
	vb_store_release(&qp->held.state, VB_HELD_COMPLETE);
}

void vb_receive_fail(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
		     enum ibv_wc_status status)
{
	vb_count(mem_ref->queue_mem, VB_COUNTER_RESP_CQE_ERROR, 1);
	set_error(qp, status);
	vb_receive_complete(mem_ref, qp);
}

VB_COLD bool vb_receive_settle(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp)
{
	const struct vb_rq_shared *rq = vb_queue_mem_at(mem_ref->queue_mem, qp->rq);
	bool flushing = vb_load_acquire(&qp->state) == IBV_QPS_ERR;

	do {
		if (flushing && vb_load(&qp->held.state) == VB_HELD_FILLING)
			set_error(qp, IBV_WC_WR_FLUSH_ERR);
		if (vb_load(&qp->held.state) == VB_HELD_COMPLETE && !deliver(mem_ref, qp))
			return false;
	} while (flushing && qp->rq && !rq->is_srq && vb_receive_take(mem_ref, qp, qp) == VB_OK);
	return true;
}

/* The dead holder may also have been inside the queue or the CQ, or about to signal an event. */
static bool repair_neighbours(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp)
{
	struct vb_rq_shared *rq = vb_queue_mem_at(mem_ref->queue_mem, qp->held.rq);
	struct vb_cq_shared *cq = vb_queue_mem_at(mem_ref->queue_mem, qp->held.cq);

	if (!qp->held.rq || !qp->held.cq)
		return true;
	if (!rq->is_srq)
		repair_queue(mem_ref->queue_mem, rq, qp);
	else if (lock_srq(mem_ref, rq))
		vb_unlock(&rq->lock);
	else
		return false;
	if (!vb_cq_lock_producers(mem_ref, cq))
		return false;
	vb_unlock(&cq->lock);
	/* An event too many is allowed; one too few leaves the program asleep. */
	if (cq->channel && vb_load(&cq->fired))
		mem_ref->ops->signal_channel(mem_ref, cq->channel);
	else if (cq->channel)
		fire(mem_ref, cq);
	return true;
}

bool vb_responder_repair(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp)
{
	vb_store(&qp->copier, 0);
	if (vb_load(&qp->qpn) && !repair_neighbours(mem_ref, qp)) {
		vb_unlock_unrepaired(&qp->lock);
		return false;
	}
	vb_queue_mem_ref_call_owner(mem_ref, qp);
	return true;
}
