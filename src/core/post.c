/* Turns what a program posts into send requests. */
#include "core/sq.h"

#include "core/access.h"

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
	wqe->signaled = sq->signal_all || (flags & IBV_SEND_SIGNALED);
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

	if (qp->type == IBV_QPT_UD)
		fits = length <= vb_mtu_bytes(qp->hca->active_mtu);
	else if (vb_unlikely(vb_op_is_atomic(wqe->request.op)))
		fits = length == sizeof(uint64_t);
	wqe->status = vb_likely(fits) ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
	wqe->request.length = (uint32_t)length;
}

int vb_wqe_set_sges(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_sge *sges,
		    size_t count)
{
	uint64_t length = 0;

	if (vb_unlikely(count > qp->attr.cap.max_send_sge))
		return -EINVAL;
	for (size_t i = 0; i < count; i++) {
		wqe->sge[i] = sges[i];
		length += sges[i].length;
	}
	wqe->sge_count = (uint8_t)count;
	set_length(qp, wqe, length);
	return 0;
}

int vb_wqe_add_inline(const struct vb_qp *qp, struct vb_wqe *wqe, const void *data, size_t length)
{
	uint32_t used = wqe->request.length;

	if (vb_unlikely(wqe->request.op > VB_OP_WRITE ||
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

static int set_data(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_send_wr *wr)
{
	if (!(wr->send_flags & IBV_SEND_INLINE) || wqe->request.op > VB_OP_WRITE)
		return vb_wqe_set_sges(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
	if (vb_unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge))
		return -EINVAL;
	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];
		int err = vb_wqe_add_inline(qp, wqe, vb_pointer(sge->addr), sge->length);

		if (vb_unlikely(err))
			return err;
	}
	return 0;
}

static int fill(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_send_wr *wr)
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
		if (vb_unlikely(!wr->wr.ud.ah))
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
	return set_data(qp, wqe, wr);
}

bool vb_sq_commit(struct vb_qp *qp, uint32_t count)
{
	enum ibv_qp_state state = vb_qp_state(qp);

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

VB_OUT_OF_LINE static void signal_write(struct vb_qp *qp, const struct ibv_send_wr *wr)
{
	struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head - 1);

	wqe->wr_id = wr->wr_id;
	wqe->request.length = wr->sg_list->length;
	wqe->wc_opcode = IBV_WC_RDMA_WRITE;
	vb_cq_push_send(qp, wqe, IBV_WC_SUCCESS);
}

bool vb_sq_write_now(struct vb_qp *qp, const struct ibv_send_wr *wr)
{
	struct vb_sq *sq = &qp->sq;
	bool favoured, done;

	if (!wr || wr->opcode != IBV_WR_RDMA_WRITE || wr->next || wr->num_sge != 1 ||
	    ((wr->send_flags & IBV_SEND_INLINE) &&
	     wr->sg_list->length > qp->attr.cap.max_inline_data))
		return false;
	vb_sq_warm(sq, IBV_WR_RDMA_WRITE, wr->wr.rdma.remote_addr);
	favoured = vb_spin_lock_often(&qp->lock);
	done = vb_qp_state(qp) == IBV_QPS_RTS && sq->head == sq->tail && has_room(qp, 0) &&
	       qp->ops->write_now && qp->ops->write_now(qp, wr);
	if (done) {
		sq->head = sq->started = ++sq->tail;
		vb_tally(&qp->shared->stats.requests, 1);
		vb_tally(&qp->shared->stats.bytes, wr->sg_list->length);
		if (sq->signal_all || (wr->send_flags & IBV_SEND_SIGNALED))
			signal_write(qp, wr);
	}
	vb_spin_unlock_often(&qp->lock, favoured);
	return done;
}

int vb_sq_post(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool *push)
{
	uint32_t count = 0;
	bool favoured;
	int err = 0;

	if (vb_likely(wr))
		vb_sq_warm(&qp->sq, wr->opcode, wr->wr.rdma.remote_addr);
	favoured = vb_spin_lock_often(&qp->lock);
	for (; wr; wr = wr->next, count++) {
		struct vb_wqe *wqe;

		err = vb_sq_prepare(qp, count, wr->wr_id, wr->opcode, wr->send_flags, &wqe);
		if (vb_likely(!err))
			err = fill(qp, wqe, wr);
		if (vb_unlikely(err)) {
			*bad = wr;
			break;
		}
	}
	*push = count && vb_sq_commit(qp, count);
	vb_spin_unlock_often(&qp->lock, favoured);
	return err;
}
