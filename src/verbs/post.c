/* Posting to a QP, by the classic calls and by ibv_wr_*. */
#include "verbs/exports.h"

VB_OUT_OF_LINE static void push(struct vb_verbs_qp *qp)
{
	vb_loop_lock(qp->object.device->nic.loop);
	vb_loop_note_visit(qp->object.device->nic.loop);
	vb_sq_push(&qp->qp);
	vb_loop_unlock(qp->object.device->nic.loop);
}

/* A receiving XRC QP has no queues. */
static int check(struct vb_verbs_qp *qp, const char *verb)
{
	return vb_unlikely(qp->xrcd != NULL) ? -EINVAL : vb_verb_check(qp->object.device, verb);
}

VB_FLATTEN static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr,
				struct ibv_send_wr **bad)
{
	struct vb_verbs_qp *qp = vb_qp_of(ibv);
	int err = check(qp, "ibv_post_send");
	bool must_push = false;

	if (vb_unlikely(err))
		*bad = wr;
	else
		err = vb_sq_post(&qp->qp, wr, bad, &must_push);
	if (must_push)
		push(qp);
	return vb_positive_errno(err);
}

VB_FLATTEN static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr,
				struct ibv_recv_wr **bad)
{
	struct vb_verbs_qp *qp = vb_qp_of(ibv);
	int err = check(qp, "ibv_post_recv");

	if (vb_unlikely(err))
		*bad = wr;
	return vb_positive_errno(err ? err : vb_qp_post_recv(&qp->qp, wr, bad));
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	int err = bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED
			  ? vb_positive_errno(-EINVAL)
			  : ibv_post_send(qp, &wr, &bad);

	if (!err)
		mw->rkey = wr.bind_mw.rkey;
	return err;
}

void vb_post_fill_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.bind_mw = bind_mw;
}

/* After the first error of a batch the other calls do nothing, and ibv_wr_complete reports it. */
static void wr_start(struct ibv_qp_ex *ex)
{
	struct vb_verbs_qp *qp = vb_qp_of(ex);
	int err = check(qp, "ibv_post_send");
	/* In a forked child the lock may be held by a thread that no longer exists. */
	int busy = qp->object.device->nic.inherited ? err : vb_sq_start_batch(&qp->qp);

	qp->wqe = NULL;
	qp->pending = 0;
	qp->wr_error = err ? err : busy;
}

static int end_batch(struct vb_verbs_qp *qp, uint32_t count)
{
	bool must_push = false;
	int err =
		qp->object.device->nic.inherited ? 0 : vb_sq_end_batch(&qp->qp, count, &must_push);

	if (must_push)
		push(qp);
	return err;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	end_batch(vb_qp_of(ex), 0);
}

VB_FLATTEN static int wr_complete(struct ibv_qp_ex *ex)
{
	struct vb_verbs_qp *qp = vb_qp_of(ex);
	int err = qp->wr_error;
	int ended = end_batch(qp, err ? 0 : qp->pending);

	return vb_positive_errno(err ? err : ended);
}

static void note(struct vb_verbs_qp *qp, int err)
{
	if (vb_unlikely(err)) {
		qp->wr_error = err;
		qp->wqe = NULL;
	}
}

/* Starts a request with the given remote fields. NULL after an error. */
static struct vb_wqe *build(struct ibv_qp_ex *ex, unsigned opcode, uint32_t rkey, uint64_t addr,
			    uint32_t immediate)
{
	struct vb_verbs_qp *qp = vb_qp_of(ex);

	if (vb_unlikely(qp->wr_error))
		return NULL;
	vb_sq_warm(&qp->qp.sq, opcode, addr);
	note(qp, qp->wr_operations & UINT32_C(1) << opcode
			 ? vb_sq_prepare(&qp->qp, qp->pending++, ex->wr_id, opcode, ex->wr_flags,
					 &qp->wqe)
			 : -EINVAL);
	if (vb_likely(qp->wqe)) {
		qp->wqe->request.rkey = rkey;
		qp->wqe->request.addr = addr;
		qp->wqe->request.immediate = immediate;
	}
	return qp->wqe;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	build(ex, IBV_WR_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	build(ex, IBV_WR_SEND_WITH_IMM, 0, 0, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	build(ex, IBV_WR_SEND_WITH_INV, 0, 0, key);
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header VB_UNUSED, uint16_t size VB_UNUSED,
			uint16_t mss VB_UNUSED)
{
	note(vb_qp_of(ex), -EOPNOTSUPP);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	build(ex, IBV_WR_LOCAL_INV, 0, 0, key);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	build(ex, IBV_WR_RDMA_READ, rkey, addr, 0);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	build(ex, IBV_WR_RDMA_WRITE, rkey, addr, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 immediate)
{
	build(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr, immediate);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare,
			      uint64_t swap)
{
	struct vb_wqe *wqe = build(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, addr, 0);

	if (wqe) {
		wqe->request.compare = compare;
		wqe->request.operand = swap;
	}
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t add)
{
	struct vb_wqe *wqe = build(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, addr, 0);

	if (wqe)
		wqe->request.operand = add;
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, const void *bytes)
{
	struct vb_wqe *wqe = build(ex, VB_WR_ATOMIC_WRITE, rkey, addr, 0);

	if (wqe) {
		wqe->request.length = sizeof(wqe->request.operand);
		memcpy(&wqe->request.operand, bytes, sizeof(wqe->request.operand));
	}
}

static void wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, size_t length,
		     uint8_t type, uint8_t level)
{
	struct vb_wqe *wqe = build(ex, VB_WR_FLUSH, rkey, addr, 0);

	if (!wqe)
		return;
	if (!vb_flush_is_valid(type, level, length)) {
		note(vb_qp_of(ex), -EINVAL);
		return;
	}
	wqe->request.length = (uint32_t)length;
	wqe->request.flush_type = type;
	wqe->request.flush_level = level;
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct vb_wqe *wqe = build(ex, IBV_WR_BIND_MW, 0, 0, 0);

	if (wqe)
		note(vb_qp_of(ex), vb_wqe_set_bind(&vb_qp_of(ex)->qp, wqe, mw, rkey, info));
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct vb_verbs_qp *qp = vb_qp_of(ex);

	if (qp->wqe && (qp->qp.type != IBV_QPT_UD || !vb_ah_suits(ah, &qp->qp)))
		note(qp, -EINVAL);
	if (qp->wqe)
		vb_wqe_set_datagram(&qp->qp, qp->wqe, &((struct vb_ah *)ah)->path, qpn, qkey);
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	if (vb_qp_of(ex)->wqe)
		vb_qp_of(ex)->wqe->request.srqn = srqn;
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct vb_verbs_qp *qp = vb_qp_of(ex);

	/* The requests from FLUSH on have no local data. */
	if (qp->wqe && qp->wqe->request.op < VB_OP_FLUSH)
		note(qp, vb_wqe_set_sges(&qp->qp, qp->wqe, sges, count));
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){ addr, length, lkey });
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *data, size_t length)
{
	struct vb_verbs_qp *qp = vb_qp_of(ex);

	if (qp->wqe)
		note(qp, vb_wqe_add_inline(&qp->qp, qp->wqe, data, length));
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *list)
{
	for (size_t i = 0; i < count; i++)
		wr_set_inline_data(ex, list[i].addr, list[i].length);
}

void vb_wr_fill_ops(struct ibv_qp_ex *ex)
{
	/* These follow wr_abort in headers that may be newer than ours. */
	const struct {
		__typeof__(&wr_atomic_write) atomic_write;
		__typeof__(&wr_flush) flush;
	} newer = { wr_atomic_write, wr_flush };

	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_send_tso = wr_send_tso;
	ex->wr_local_inv = wr_local_inv;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_write_imm = wr_rdma_write_imm;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_bind_mw = wr_bind_mw;
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_xrc_srqn = wr_set_xrc_srqn;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
	memcpy(vb_qp_of(ex)->room_for_newer_headers + offsetof(struct ibv_qp_ex, wr_abort) +
		       sizeof(ex->wr_abort),
	       &newer, sizeof(newer));
}
