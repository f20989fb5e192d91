/* Turns what a program posts into send requests. */
#include "core/sq.h"

#include "core/access.h"
#include "core/events.h"
#include "util/assert.h"
#include "util/log.h"

#include <errno.h>

/* A Q_Key with its top bit set stands for the QP's own. */
#define QKEY_OF_QP (UINT32_C(1) << 31)

static const struct meaning {
	uint8_t op, flags, wc_opcode;
} meanings[] = {
	[IBV_WR_RDMA_WRITE] = { VB_OP_WRITE, 0, IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { VB_OP_WRITE, VB_WITH_IMMEDIATE, IBV_WC_RDMA_WRITE },
	[IBV_WR_SEND] = { VB_OP_SEND, 0, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { VB_OP_SEND, VB_WITH_IMMEDIATE, IBV_WC_SEND },
	[IBV_WR_RDMA_READ] = { VB_OP_READ, 0, IBV_WC_RDMA_READ },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { VB_OP_COMPARE_SWAP, 0, IBV_WC_COMP_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { VB_OP_FETCH_ADD, 0, IBV_WC_FETCH_ADD },
	[IBV_WR_LOCAL_INV] = { VB_OP_INVALIDATE, 0, IBV_WC_LOCAL_INV },
	[IBV_WR_BIND_MW] = { VB_OP_BIND, 0, IBV_WC_BIND_MW },
	[IBV_WR_SEND_WITH_INV] = { VB_OP_SEND, VB_WITH_INVALIDATE, IBV_WC_SEND },
	[VB_WR_FLUSH] = { VB_OP_FLUSH, 0, VB_WC_FLUSH },
	[VB_WR_ATOMIC_WRITE] = { VB_OP_ATOMIC_WRITE, 0, VB_WC_ATOMIC_WRITE },
};

static bool has_room(const struct vb_qp *qp, uint32_t pending)
{
	return qp->sq.tail + pending - vb_load_acquire(&qp->sq.freed) < qp->attr.cap.max_send_wr;
}

int vb_sq_prepare(struct vb_qp *qp, uint32_t pending, uint64_t wr_id, unsigned opcode,
		  unsigned flags, struct vb_wqe **prepared)
{
	struct vb_sq *sq = &qp->sq;
	const struct meaning *meaning;
	struct vb_wqe *wqe;

	if (vb_unlikely(vb_qp_state(qp) < IBV_QPS_RTS || opcode >= VB_LEN(meanings) ||
			!(sq->operations & UINT32_C(1) << opcode)))
		return -EINVAL;
	if (vb_unlikely(!has_room(qp, pending)))
		return -ENOMEM;
	meaning = &meanings[opcode];
	wqe = vb_sq_at(sq, sq->tail + pending);
	wqe->wr_id = wr_id;
	wqe->request = (struct vb_request){ .op = meaning->op, .flags = meaning->flags };
	if (vb_unlikely(flags & IBV_SEND_SOLICITED) &&
	    (meaning->op == VB_OP_SEND || meaning->flags))
		wqe->request.flags |= VB_SOLICITED;
	wqe->wc_opcode = meaning->wc_opcode;
	wqe->sge_count = 0;
	wqe->signaled = sq->signal_all | !!(flags & IBV_SEND_SIGNALED);
	wqe->fenced = flags & IBV_SEND_FENCE;
	wqe->is_inline = false;
	wqe->status =
		vb_unlikely(vb_op_is_atomic(meaning->op)) ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
	*prepared = wqe;
	return 0;
}

static void set_length(const struct vb_qp *qp, struct vb_wqe *wqe, uint64_t length)
{
	bool fits = length <= VB_MAX_MESSAGE;

	if (wqe->request.op == VB_OP_SEND && qp->type == IBV_QPT_UD)
		fits = length <= vb_mtu_bytes(qp->hca->active_mtu);
	else if (vb_unlikely(vb_op_is_atomic(wqe->request.op)))
		fits = length == sizeof(uint64_t);
	wqe->status = vb_likely(fits) ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
	wqe->request.length = (uint32_t)length;
}

/* Every send queue takes one SGE. */
static bool has_too_many(const struct vb_qp *qp, size_t sge_count)
{
	return sge_count > 1 && sge_count > qp->attr.cap.max_send_sge;
}

int vb_wqe_set_sges(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_sge *sges,
		    size_t count)
{
	uint64_t length = 0;

	if (vb_unlikely(has_too_many(qp, count) || wqe->is_inline))
		return -EINVAL;
	for (size_t i = 0; i < count; i++) {
		/* The program has just stored the address, and a wider load would wait for that. */
		wqe->sge[i].addr = *(const volatile uint64_t *)&sges[i].addr;
		wqe->sge[i].length = *(const volatile uint32_t *)&sges[i].length;
		wqe->sge[i].lkey = sges[i].lkey;
		length += wqe->sge[i].length;
	}
	wqe->sge_count = (uint8_t)count;
	set_length(qp, wqe, length);
	return 0;
}

int vb_wqe_add_inline(const struct vb_qp *qp, struct vb_wqe *wqe, const void *data, size_t length)
{
	uint32_t used = wqe->request.length;

	if (vb_unlikely(wqe->request.op > VB_OP_WRITE || wqe->sge_count ||
			length > qp->attr.cap.max_inline_data - used))
		return -EINVAL;
	vb_copy_in_order((char *)wqe->sge + used, data, length);
	wqe->is_inline = true;
	set_length(qp, wqe, used + length);
	return 0;
}

void vb_wqe_set_datagram(const struct vb_qp *qp, struct vb_wqe *wqe, const struct vb_path *path,
			 uint32_t qpn, uint32_t qkey)
{
	wqe->datagram.path = *path;
	wqe->datagram.qpn = qpn & VB_MULTICAST_QPN;
	wqe->datagram.qkey = qkey & QKEY_OF_QP ? qp->attr.qkey : qkey;
}

int vb_wqe_set_bind(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_mw *mw,
		    uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	if (!mw || (info->length && !info->mr))
		return -EINVAL;
	/* A window lies in the address space of its own process. */
	if (info->length && vb_key_may_be_of_pd_peer(&qp->hca->mem_ref, info->mr->lkey))
		return -EOPNOTSUPP;
	wqe->bind = (struct vb_bind){
		.addr = info->addr,
		.length = info->length,
		.window_key = mw->rkey,
		.new_key = rkey,
		.region_key = info->mr ? info->mr->lkey : 0,
		.access = info->mw_access_flags,
	};
	return 0;
}

/* What decides a classic request's way through this file. */
struct shape {
	unsigned opcode;
	int sge_count;
	bool is_last;
};

static int set_data(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_send_wr *wr,
		    int count)
{
	if (vb_likely(!(wr->send_flags & IBV_SEND_INLINE)) || wqe->request.op > VB_OP_WRITE)
		return vb_wqe_set_sges(qp, wqe, wr->sg_list, (size_t)count);
	if (vb_unlikely(has_too_many(qp, (size_t)count)))
		return -EINVAL;
	for (int i = 0; i < count; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];
		int err = vb_wqe_add_inline(qp, wqe, vb_pointer(sge->addr), sge->length);

		if (vb_unlikely(err))
			return err;
	}
	return 0;
}

static int fill(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_send_wr *wr,
		struct shape shape)
{
	struct vb_request *request = &wqe->request;

	if (request->flags & (VB_WITH_IMMEDIATE | VB_WITH_INVALIDATE))
		request->immediate = wr->imm_data;
	if (vb_unlikely(qp->type == IBV_QPT_XRC_SEND))
		request->srqn = wr->qp_type.xrc.remote_srqn;
	if (request->op == VB_OP_WRITE || request->op == VB_OP_READ) {
		request->addr = wr->wr.rdma.remote_addr;
		request->rkey = wr->wr.rdma.rkey;
	} else if (qp->type == IBV_QPT_UD) {
		if (vb_unlikely(!vb_ah_suits(wr->wr.ud.ah, qp)))
			return -EINVAL;
		vb_wqe_set_datagram(qp, wqe, &((const struct vb_ah *)wr->wr.ud.ah)->path,
				    wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	} else if (vb_op_is_atomic(request->op)) {
		request->addr = wr->wr.atomic.remote_addr;
		request->rkey = wr->wr.atomic.rkey;
		request->compare =
			request->op == VB_OP_COMPARE_SWAP ? wr->wr.atomic.compare_add : 0;
		request->operand = request->op == VB_OP_COMPARE_SWAP ? wr->wr.atomic.swap
								     : wr->wr.atomic.compare_add;
	} else if (request->op == VB_OP_INVALIDATE) {
		request->immediate = wr->invalidate_rkey;
		return 0;
	} else if (request->op == VB_OP_BIND) {
		return vb_wqe_set_bind(qp, wqe, wr->bind_mw.mw, wr->bind_mw.rkey,
				       &wr->bind_mw.bind_info);
	} else if (request->op != VB_OP_SEND) {
		/* FLUSH and ATOMIC WRITE have no classic form. */
		return -EINVAL;
	}
	return set_data(qp, wqe, wr, shape.sge_count);
}

/* Makes `count` prepared slots real. Returns whether vb_sq_push must follow. */
static bool commit(struct vb_qp *qp, uint32_t count)
{
	enum ibv_qp_state state = vb_qp_state(qp);

	vb_assert_held(&qp->lock);

	qp->sq.tail += count;
	if (vb_likely(state == IBV_QPS_RTS))
		return !qp->ops->try_send || !qp->ops->try_send(qp);
	if (state != IBV_QPS_ERR && state != IBV_QPS_SQE)
		return false;
	/* The transport hears of an error before its requests are taken away. */
	if (qp->told != state && qp->sq.head != qp->sq.started)
		return true;
	vb_sq_flush(qp);
	return false;
}

void vb_sq_push(struct vb_qp *qp)
{
	enum ibv_qp_state state;

	vb_spin_lock(&qp->lock);
	state = vb_qp_state(qp);
	if (state == IBV_QPS_RTS)
		qp->ops->send(qp);
	vb_spin_unlock(&qp->lock);
	if (vb_unlikely(state == IBV_QPS_ERR || state == IBV_QPS_SQE) && !vb_qp_process_events(qp))
		vb_queue_mem_ref_call_owner(&qp->hca->mem_ref, qp->shared);
}

/* False if the batch is the calling thread's own. */
VB_COLD static bool await_batch(struct vb_qp *qp)
{
	const void *owner;
	uint32_t rounds = 0;

	while ((owner = vb_load(&qp->sq.batch_owner)) && owner != __builtin_thread_pointer())
		vb_backoff(&rounds);
	if (owner)
		vb_debug("this thread has a batch open on QP %#x", qp->qpn);
	return !owner;
}

/* Takes the QP's lock at a moment when no batch has the slots after the tail. */
static int lock_tail(struct vb_qp *qp, bool *favoured)
{
	do {
		*favoured = vb_spin_lock_often(&qp->lock);
		if (vb_likely(!vb_load(&qp->sq.batch_owner)))
			return 0;
		vb_spin_unlock_often(&qp->lock, *favoured);
	} while (await_batch(qp));
	return -EINVAL;
}

int vb_sq_start_batch(struct vb_qp *qp)
{
	bool favoured;
	int err = lock_tail(qp, &favoured);

	if (vb_unlikely(err))
		return err;
	vb_store(&qp->sq.batch_owner, __builtin_thread_pointer());
	vb_spin_unlock_often(&qp->lock, favoured);
	return 0;
}

int vb_sq_end_batch(struct vb_qp *qp, uint32_t count, bool *push)
{
	bool favoured = vb_spin_lock_often(&qp->lock);
	bool reset = count && vb_qp_state(qp) < IBV_QPS_RTS;

	vb_store(&qp->sq.batch_owner, NULL);
	*push = count && !reset && commit(qp, count);
	vb_spin_unlock_often(&qp->lock, favoured);
	return vb_unlikely(reset) ? -EINVAL : 0;
}

static int add(struct vb_qp *qp, uint32_t pending, const struct ibv_send_wr *wr, struct shape shape)
{
	struct vb_wqe *wqe;
	int err = vb_sq_prepare(qp, pending, wr->wr_id, shape.opcode, wr->send_flags, &wqe);

	return vb_unlikely(err) ? err : fill(qp, wqe, wr, shape);
}

static struct shape shape_of(const struct ibv_send_wr *wr)
{
	return (struct shape){ wr->opcode, wr->num_sge, !wr->next };
}

static int post(struct vb_qp *qp, struct ibv_send_wr *wr, struct shape shape,
		struct ibv_send_wr **bad, bool *push)
{
	uint32_t count = 0;
	bool favoured;
	int err;

	vb_sq_warm(&qp->sq, shape.opcode, wr->wr.rdma.remote_addr);
	err = lock_tail(qp, &favoured);
	if (vb_unlikely(err)) {
		*bad = wr;
		return err;
	}
	while (vb_likely(!(err = add(qp, count, wr, shape))) && (count++, !shape.is_last)) {
		wr = wr->next;
		shape = shape_of(wr);
	}
	if (vb_unlikely(err))
		*bad = wr;
	*push = count && commit(qp, count);
	vb_spin_unlock_often(&qp->lock, favoured);
	return err;
}

VB_FLATTEN VB_OUT_OF_LINE static int post_any(struct vb_qp *qp, struct ibv_send_wr *wr,
					      struct ibv_send_wr **bad, bool *push)
{
	return wr ? post(qp, wr, shape_of(wr), bad, push) : 0;
}

int vb_sq_post(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool *push)
{
	/* The commonest shape gets a copy of the path in which the compiler has made its choices.
	 */
	if (vb_likely(wr && wr->opcode == IBV_WR_RDMA_WRITE && wr->num_sge == 1 && !wr->next))
		return post(qp, wr, (struct shape){ IBV_WR_RDMA_WRITE, 1, true }, bad, push);
	return post_any(qp, wr, bad, push);
}
