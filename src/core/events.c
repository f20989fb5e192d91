#include "core/events.h"

#include "core/sq.h"

static enum ibv_qp_state process_send_events(struct vb_qp *qp)
{
	enum ibv_qp_state state, from;

	vb_spin_lock(&qp->lock);
	state = vb_qp_state(qp);
	from = qp->told;
	qp->told = state;
	if (state != from && qp->ops)
		qp->ops->changed(qp, from);
	if (state == IBV_QPS_ERR || state == IBV_QPS_SQE)
		vb_sq_flush(qp);
	vb_spin_unlock(&qp->lock);
	return state;
}

static void announce(struct vb_qp *qp, enum ibv_event_type type)
{
	/* The program knows of neither. */
	if (qp->shared->type != VB_QPT_XRC_SRQ && !qp->shared->stands_for)
		vb_hca_announce(qp->hca, (struct vb_event){ .type = type, .qp = qp });
}

bool vb_qp_process_events(struct vb_qp *qp)
{
	enum ibv_qp_state state;
	uint32_t events;
	bool settled;

	/* Flushed requests tell the program that its buffers are its own again. */
	if (vb_qp_state(qp) == IBV_QPS_ERR)
		vb_qp_end_rkey_cache(qp);
	state = process_send_events(qp);

	/* A poster that has not seen the error is done once we have had its lock. */
	vb_spin_lock(&qp->rq.lock);
	vb_spin_unlock(&qp->rq.lock);
	settled = vb_qp_settle_receives(qp);

	vb_cq_announce_overrun(qp->send_cq);
	vb_cq_announce_overrun(qp->recv_cq);
	vb_srq_announce_limit(qp->srq);
	for (events = atomic_exchange(&qp->shared->events, 0); events; events &= events - 1)
		announce(qp, (enum ibv_event_type)__builtin_ctz(events));
	if (settled && state == IBV_QPS_ERR && qp->srq && !qp->last_wqe_announced) {
		qp->last_wqe_announced = true;
		announce(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	}
	return settled;
}

static unsigned pop_lowest_bit(uint64_t *bits)
{
	unsigned bit = (unsigned)__builtin_ctzll(*bits);

	*bits &= *bits - 1;
	return bit;
}

static bool process_event_word(struct vb_hca *hca, size_t word)
{
	struct vb_queue_mem *queue_mem = hca->mem_ref.queue_mem;
	uint64_t bits = atomic_exchange(&queue_mem->attention[word], 0), left = 0;

	while (bits) {
		unsigned bit = pop_lowest_bit(&bits);
		struct vb_qp *qp = hca->qps[(word * 64 + bit) & (queue_mem->qp_slots - 1)];

		if (qp && !vb_qp_process_events(qp))
			left |= UINT64_C(1) << bit;
	}
	if (left) {
		atomic_fetch_or(&queue_mem->attention[word], left);
		atomic_fetch_or(&queue_mem->attention_summary[word / 64], UINT64_C(1) << word % 64);
	}
	return !left;
}

bool vb_hca_process_events(struct vb_hca *hca)
{
	struct vb_queue_mem *queue_mem = hca->mem_ref.queue_mem;
	bool done = true;

	for (size_t i = 0; i < VB_LEN(queue_mem->attention_summary); i++) {
		uint64_t words;

		if (!vb_load(&queue_mem->attention_summary[i]))
			continue;
		words = atomic_exchange(&queue_mem->attention_summary[i], 0);
		while (words)
			done &= process_event_word(hca, i * 64 + pop_lowest_bit(&words));
	}
	return done;
}

/* A process that died inside a QP left the lock held, whatever else it had yet to do. */
void vb_hca_on_peer_exit(struct vb_hca *hca)
{
	struct vb_queue_mem_ref *mem_ref = &hca->mem_ref;

	for (uint32_t slot = 0; slot < hca->qp_slots.used; slot++) {
		struct vb_qp *qp = hca->qps[slot];
		vb_process_id holder = qp ? vb_lock_holder(vb_load(&qp->shared->lock)) : 0;

		if (holder && holder != mem_ref->self && !mem_ref->ops->alive(mem_ref, holder))
			vb_queue_mem_ref_call_owner(mem_ref, qp->shared);
	}
	vb_hca_reap_zombies(hca);
}
