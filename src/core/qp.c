/* A QP's life: making, emptying and destroying it. */
#include "core/qp.h"

#include "core/scatter.h"
#include "core/sq.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

/* Tries at a responder lock, of 2 ms each, before its holder is taken to be stopped. */
#define LOCK_TRIES 100

#define OP(name) (UINT32_C(1) << IBV_WR_##name)
#define SENDS (OP(SEND) | OP(SEND_WITH_IMM))
#define UNRELIABLE_OPS                                                                             \
	(SENDS | OP(RDMA_WRITE) | OP(RDMA_WRITE_WITH_IMM) | OP(LOCAL_INV) | OP(BIND_MW) |          \
	 OP(SEND_WITH_INV))
#define RELIABLE_OPS                                                                               \
	(UNRELIABLE_OPS | OP(RDMA_READ) | OP(ATOMIC_CMP_AND_SWP) | OP(ATOMIC_FETCH_AND_ADD))
#define PERSISTENCE_OPS (UINT32_C(1) << VB_WR_FLUSH | UINT32_C(1) << VB_WR_ATOMIC_WRITE)

/* What is left of a QP that a stopped peer is still inside. vb_hca_fini frees it by its link. */
struct zombie {
	struct vb_list link;
	struct vb_qp_shared *shared;
	struct vb_rq rq;
};

static int operations_of(enum vb_kind kind, unsigned type, uint32_t *operations)
{
	*operations = 0;
	if (kind == VB_KIND_IWARP && type == IBV_QPT_RC)
		*operations = RELIABLE_OPS & ~OP(SEND_WITH_IMM);
	else if (kind == VB_KIND_IWARP)
		return vb_refuse(EOPNOTSUPP, "iWARP has only RC QPs");
	else if (type == IBV_QPT_RC)
		*operations = RELIABLE_OPS | PERSISTENCE_OPS;
	else if (type == IBV_QPT_XRC_SEND)
		*operations = RELIABLE_OPS;
	else if (type == IBV_QPT_UC)
		*operations = UNRELIABLE_OPS;
	else if (type == IBV_QPT_UD)
		*operations = SENDS;
	else if (type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER)
		return vb_refuse(EOPNOTSUPP, "there are no raw or driver QPs");
	else if (type != IBV_QPT_XRC_RECV && type != VB_QPT_XRC_SRQ)
		return vb_refuse(EINVAL, "there is no QP of type %u", type);
	return 0;
}

static int init_sq(struct vb_qp *qp, const struct ibv_qp_cap *wanted)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;
	uint32_t size = (uint32_t)vb_pow2_ceil(wanted->max_send_wr);
	size_t data;

	if (wanted->max_send_wr > VB_MAX_WR || wanted->max_send_sge > VB_MAX_SGE ||
	    wanted->max_inline_data > VB_MAX_INLINE)
		return vb_refuse(EINVAL, "a send queue takes %d requests of %d SGEs or %d bytes",
				 VB_MAX_WR, VB_MAX_SGE, VB_MAX_INLINE);
	cap->max_send_wr = wanted->max_send_wr ? size : 0;
	cap->max_send_sge = VB_MAX(wanted->max_send_sge, 1);
	cap->max_inline_data = VB_MAX(wanted->max_inline_data, VB_MIN_INLINE);
	data = VB_MAX(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data);
	qp->sq.mask = size - 1;
	qp->sq.stride = (uint32_t)vb_align_up(sizeof(struct vb_wqe) + data, VB_CACHE_LINE);
	qp->sq.entries = aligned_alloc(VB_CACHE_LINE, (size_t)size * qp->sq.stride);
	return qp->sq.entries ? 0 : -ENOMEM;
}

static int init_queues(struct vb_qp *qp, const struct vb_qp_attr *attr)
{
	bool sends = qp->sq.operations != 0;
	bool receives = attr->type != IBV_QPT_XRC_SEND && attr->type != IBV_QPT_XRC_RECV;
	int err;

	if ((sends && !attr->send_cq) || (receives && !attr->recv_cq))
		return vb_refuse(EINVAL, "a QP needs its CQs");
	qp->send_cq = sends ? attr->send_cq : NULL;
	qp->recv_cq = receives ? attr->recv_cq : NULL;
	qp->srq = receives ? attr->srq : NULL;
	err = sends ? init_sq(qp, &attr->cap) : 0;
	if (err || !receives || qp->srq)
		return err;
	err = vb_rq_init(&qp->rq, qp->pd, attr->cap.max_recv_wr, attr->cap.max_recv_sge);
	qp->attr.cap.max_recv_wr = qp->rq.capacity;
	qp->attr.cap.max_recv_sge = qp->rq.max_sge;
	return err;
}

static void add_users(struct vb_qp *qp, uint32_t change)
{
	qp->pd->users += change;
	if (qp->send_cq)
		qp->send_cq->users += change;
	if (qp->recv_cq)
		qp->recv_cq->users += change;
	if (qp->srq)
		qp->srq->users += change;
}

void vb_qp_reset_attributes(struct vb_qp *qp)
{
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap, .port_num = VB_PORT };
	qp->path = (struct vb_path){ 0 };
	qp->last_wqe_announced = qp->sq.announce_drain = false;
	if (qp->hca->kind == VB_KIND_IWARP) {
		qp->attr.qp_access_flags =
			IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
		qp->attr.path_mtu = qp->hca->active_mtu;
	}
}

static void publish(struct vb_qp *qp, uint32_t xrcd)
{
	struct vb_queue_mem *queue_mem = qp->hca->mem_ref.queue_mem;
	struct vb_qp_shared *shared = qp->shared;
	struct vb_rq_shared *rq = qp->srq ? qp->srq->rq.shared : qp->rq.shared;

	shared->type = (uint8_t)qp->type;
	shared->pd = qp->pd->id;
	shared->xrcd = xrcd;
	shared->stands_for = 0;
	shared->rq = rq ? vb_queue_mem_offset(queue_mem, rq) : 0;
	shared->cq = qp->recv_cq ? vb_queue_mem_offset(queue_mem, qp->recv_cq->shared) : 0;
	if (rq && qp->recv_cq && shared->type == VB_QPT_XRC_SRQ) {
		rq->xrc = vb_queue_mem_offset(queue_mem, shared);
		qp->recv_cq->has_xrc = true;
	}
	vb_store(&shared->receives, 0);
	vb_store(&shared->events, 0);
	memset(&shared->stats, 0, sizeof(shared->stats));
	vb_store_release(&shared->qpn, qp->qpn);
	vb_store_release(&queue_mem->qps_used, qp->hca->qp_slots.used);
}

int vb_qp_init(struct vb_qp *qp, struct vb_pd *pd, const struct vb_qp_attr *attr)
{
	struct vb_hca *hca = pd->hca;
	int err, slot;

	*qp = (struct vb_qp){
		.type = attr->type,
		.hca = hca,
		.pd = pd,
		.sq = { .signal_all = attr->signal_all, .next_completion = qp, .last_written = qp },
	};
	vb_hca_reap_zombies(hca);
	err = operations_of(hca->kind, attr->type, &qp->sq.operations);
	if (!err)
		err = init_queues(qp, attr);
	slot = err ? err : vb_slots_take(&hca->qp_slots);
	if (slot < 0 && !err)
		slot = vb_refuse(ENOMEM, "all of the process's QP numbers are in use");
	if (slot < 0) {
		vb_rq_fini(&qp->rq, hca);
		free(qp->sq.entries);
		return slot;
	}
	qp->qpn = vb_process_slot(hca->mem_ref.self) << 16 | (uint32_t)slot;
	qp->shared = vb_queue_mem_qp(hca->mem_ref.queue_mem, qp->qpn);
	hca->qps[slot] = qp;
	vb_qp_reset_attributes(qp);
	add_users(qp, 1);
	publish(qp, attr->xrcd);
	return 0;
}

static bool lock_patiently(struct vb_qp *qp)
{
	for (int i = 0; i < LOCK_TRIES; i++) {
		if (vb_responder_lock(&qp->hca->mem_ref, qp->shared))
			return true;
	}
	if (qp->hca->ops->evict)
		qp->hca->ops->evict(qp->hca, qp->shared);
	return false;
}

void vb_qp_end_rkey_cache(struct vb_qp *qp)
{
	if (!vb_load(&qp->shared->has_rkey_cache))
		return;
	qp->hca->ops->evict(qp->hca, qp->shared);
	vb_store(&qp->shared->has_rkey_cache, false);
}

static void forget_held(struct vb_qp_shared *shared)
{
	vb_store(&shared->held.state, VB_HELD_NOTHING);
	shared->held.rq = shared->held.cq = 0;
	vb_store(&shared->late_bounce, 0);
	vb_store(&shared->events, 0);
}

bool vb_qp_empty(struct vb_qp *qp)
{
	bool locked;

	vb_spin_lock(&qp->lock);
	atomic_store(&qp->shared->state, IBV_QPS_RESET);
	if (qp->ops)
		qp->ops->detach(qp);
	qp->ops = NULL;
	qp->transport_data = NULL;
	qp->told = IBV_QPS_RESET;
	qp->sq.head = qp->sq.started = qp->sq.tail;
	vb_spin_unlock(&qp->lock);

	locked = lock_patiently(qp);
	if (locked) {
		forget_held(qp->shared);
		if (qp->rq.shared)
			vb_rq_discard(&qp->rq);
		vb_unlock(&qp->shared->lock);
		vb_qp_end_rkey_cache(qp);
	}
	vb_cq_forget_qp(qp->send_cq, qp);
	if (qp->recv_cq != qp->send_cq)
		vb_cq_forget_qp(qp->recv_cq, qp);
	vb_store(&qp->sq.freed, qp->sq.tail);
	if (locked)
		vb_scatter_reset(qp->hca->mem_ref.queue_mem, qp->shared);
	return locked;
}

static void release_slot(struct vb_hca *hca, struct vb_qp_shared *shared, struct vb_rq *rq)
{
	vb_rq_fini(rq, hca);
	vb_slots_return(&hca->qp_slots,
			(uint32_t)(shared - vb_queue_mem_qp(hca->mem_ref.queue_mem, 0)));
}

/* If even the record cannot be allocated, the slot is simply never used again. */
static void leave_zombie(struct vb_qp *qp)
{
	struct zombie *zombie = malloc(sizeof(*zombie));

	if (qp->recv_cq)
		qp->recv_cq->haunted = true;
	if (qp->srq)
		qp->srq->haunted = true;
	if (!zombie)
		return;
	*zombie = (struct zombie){ .shared = qp->shared, .rq = qp->rq };
	vb_list_append(&qp->hca->zombies, &zombie->link);
}

void vb_hca_reap_zombies(struct vb_hca *hca)
{
	struct vb_queue_mem_ref *mem_ref = &hca->mem_ref;

	vb_list_for_each_safe(node, &hca->zombies) {
		struct zombie *zombie = vb_container_of(node, struct zombie, link);
		vb_process_id holder = vb_lock_holder(vb_load(&zombie->shared->lock));

		if ((holder && mem_ref->ops->alive(mem_ref, holder)) ||
		    !vb_responder_lock(mem_ref, zombie->shared))
			continue;
		forget_held(zombie->shared);
		vb_scatter_reset(mem_ref->queue_mem, zombie->shared);
		vb_unlock(&zombie->shared->lock);
		release_slot(hca, zombie->shared, &zombie->rq);
		vb_list_remove(node);
		free(zombie);
	}
}

void vb_qp_fini(struct vb_qp *qp)
{
	struct vb_hca *hca = qp->hca;
	uint64_t totals[VB_COUNTER_COUNT] = { 0 };
	bool alone = vb_qp_empty(qp);

	vb_qp_sum_counters(qp->shared, totals);
	atomic_store(&qp->shared->qpn, 0);
	for (size_t i = 0; i < VB_COUNTER_COUNT; i++) {
		if (totals[i])
			vb_hca_count(hca, (enum vb_counter)i, totals[i]);
	}
	hca->qps[qp->qpn & (hca->mem_ref.queue_mem->qp_slots - 1)] = NULL;
	if (alone)
		release_slot(hca, qp->shared, &qp->rq);
	else
		leave_zombie(qp);
	add_users(qp, (uint32_t)-1);
	free(qp->sq.entries);
}

VB_COLD bool vb_qp_settle_receives(struct vb_qp *qp)
{
	struct vb_queue_mem_ref *mem_ref = &qp->hca->mem_ref;
	bool settled;

	if (!vb_responder_lock(mem_ref, qp->shared))
		return false;
	settled = vb_receive_settle(mem_ref, qp->shared);
	vb_unlock(&qp->shared->lock);
	return settled;
}

int vb_qp_post_recv(struct vb_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	enum ibv_qp_state state;
	int err = -EINVAL;

	vb_spin_lock(&qp->rq.lock);
	state = vb_qp_state(qp);
	if (vb_likely(qp->rq.shared && (state != IBV_QPS_RESET || qp->hca->kind == VB_KIND_IWARP)))
		err = vb_rq_post(&qp->rq, wr, bad);
	else
		*bad = wr;
	vb_spin_unlock(&qp->rq.lock);
	if (vb_unlikely(state == IBV_QPS_ERR) && !vb_qp_settle_receives(qp))
		vb_queue_mem_ref_call_owner(&qp->hca->mem_ref, qp->shared);
	return err;
}

void vb_xrc_srq_fini(struct vb_qp *slot)
{
	struct vb_hca *hca = slot->hca;
	vb_offset rq = slot->shared->rq;

	/* From here on no responder finds the SRQ; one that has may still hold a request of it. */
	__atomic_store_n(&slot->shared->type, 0, __ATOMIC_SEQ_CST);
	for (uint32_t i = 0; i < hca->qp_slots.used; i++) {
		struct vb_qp *qp = hca->qps[i];

		if (!qp || qp->type != IBV_QPT_XRC_RECV)
			continue;
		if (!lock_patiently(qp)) {
			slot->srq->haunted = slot->recv_cq->haunted = true;
			continue;
		}
		if (qp->shared->held.rq == rq)
			forget_held(qp->shared);
		vb_unlock(&qp->shared->lock);
	}
	vb_qp_fini(slot);
}
