/* A send request's life after posting: its local memory, its completion, its retries. */
#include "core/sq.h"

#include "core/mem_op.h"
#include "core/receive.h"
#include "util/assert.h"

#define RNR_RETRY_FOR_EVER 7

static enum ibv_wc_status local_status(enum vb_cause cause)
{
	if (vb_likely(!cause))
		return IBV_WC_SUCCESS;
	return cause == VB_CAUSE_TOO_LONG ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR;
}

static bool may_need_pd_peer(const struct vb_qp *qp, enum ibv_wc_status status)
{
	return vb_unlikely(status == IBV_WC_LOC_PROT_ERR) && vb_has_pd_peers(&qp->hca->mem_ref);
}

static enum ibv_wc_status locate_here(const struct vb_qp *qp, const struct vb_wqe *wqe,
				      uint32_t offset, uint32_t length, struct vb_spans *spans)
{
	if (wqe->is_inline) {
		spans->count = length != 0;
		spans->span[0] = (struct vb_span){ (uintptr_t)wqe->sge + offset, length, 0 };
		return (uint64_t)offset + length <= wqe->request.length ? IBV_WC_SUCCESS
									: IBV_WC_LOC_LEN_ERR;
	}
	return local_status(vb_sges_check(&qp->hca->mem_ref, vb_local_access(qp, wqe->request.op),
					  wqe->sge, wqe->sge_count, offset, length, spans));
}

VB_COLD static enum ibv_wc_status run_mem_op(const struct vb_qp *qp, const struct vb_wqe *wqe,
					     enum vb_mem_op_kind kind, uint32_t offset,
					     const void *data, uint32_t length)
{
	struct vb_mem_op mem_op = { .kind = kind, .access = vb_local_access(qp, wqe->request.op) };

	return local_status(vb_mem_op_run_list(&qp->hca->mem_ref, mem_op, wqe->sge, wqe->sge_count,
					       offset, length, (void *)data));
}

enum ibv_wc_status vb_wqe_locate(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t offset,
				 uint32_t length, struct vb_spans *spans)
{
	enum ibv_wc_status status = locate_here(qp, wqe, offset, length, spans);

	if (vb_likely(!may_need_pd_peer(qp, status)))
		return status;
	vb_spans_of_copy(spans, qp->hca->mem_ref.scratch, length);
	return run_mem_op(qp, wqe, VB_MEM_OP_READ, offset, qp->hca->mem_ref.scratch, length);
}

enum ibv_wc_status vb_wqe_gather(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t offset,
				 void *data, uint32_t length)
{
	struct vb_spans spans;
	enum ibv_wc_status status = locate_here(qp, wqe, offset, length, &spans);

	if (may_need_pd_peer(qp, status))
		return run_mem_op(qp, wqe, VB_MEM_OP_READ, offset, data, length);
	if (status == IBV_WC_SUCCESS)
		vb_spans_read(&spans, data);
	return status;
}

enum ibv_wc_status vb_wqe_scatter(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t offset,
				  const void *data, uint32_t length)
{
	struct vb_spans spans;
	enum ibv_wc_status status = locate_here(qp, wqe, offset, length, &spans);

	if (may_need_pd_peer(qp, status))
		return run_mem_op(qp, wqe, VB_MEM_OP_WRITE, offset, data, length);
	if (status == IBV_WC_SUCCESS)
		vb_spans_write(&spans, data);
	return status;
}

VB_COLD static enum ibv_wc_status run_local(struct vb_qp *qp, const struct vb_wqe *wqe)
{
	struct vb_queue_mem *queue_mem = qp->hca->mem_ref.queue_mem;

	if (wqe->request.op == VB_OP_BIND)
		return vb_window_bind(qp->pd, qp->qpn, &wqe->bind) ? IBV_WC_SUCCESS
								   : IBV_WC_MW_BIND_ERR;
	return vb_window_invalidate(queue_mem, wqe->request.immediate, qp->pd->id, 0)
		       ? IBV_WC_SUCCESS
		       : IBV_WC_MW_BIND_ERR;
}

void vb_sq_check_drained(struct vb_qp *qp)
{
	if (vb_likely(!qp->sq.announce_drain) || qp->sq.head != qp->sq.started)
		return;
	qp->sq.announce_drain = false;
	vb_qp_shared_raise(&qp->hca->mem_ref, qp->shared, IBV_EVENT_SQ_DRAINED);
}

static const struct vb_wqe *pop(struct vb_sq *sq)
{
	vb_assert(sq->head != sq->tail);
	if (sq->started == sq->head)
		sq->started++;
	return vb_sq_at(sq, sq->head++);
}

static void report_success(struct vb_qp *qp, const struct vb_wqe *wqe, enum vb_op op,
			   uint32_t length)
{
	struct vb_qp_stats *stats = &qp->shared->stats;

	vb_tally(&stats->requests, 1);
	vb_tally(&stats->bytes, length);
	if (op == VB_OP_SEND)
		vb_tally(&stats->sends, 1);
	if (wqe->signaled)
		vb_cq_push_send(qp, wqe, IBV_WC_SUCCESS);
}

void vb_sq_complete_at_once(struct vb_qp *qp, const struct vb_wqe *wqe, enum vb_op op,
			    uint32_t length)
{
	vb_assert(qp->sq.head == qp->sq.started && wqe == vb_sq_at(&qp->sq, qp->sq.head));
	qp->sq.started = ++qp->sq.head;
	report_success(qp, wqe, op, length);
}

void vb_sq_complete(struct vb_qp *qp)
{
	const struct vb_wqe *wqe = pop(&qp->sq);

	report_success(qp, wqe, wqe->request.op, wqe->request.length);
	vb_sq_refill_retries(qp);
	vb_sq_check_drained(qp);
}

VB_COLD void vb_sq_flush(struct vb_qp *qp)
{
	while (qp->sq.head != qp->sq.tail)
		vb_cq_push_send(qp, pop(&qp->sq), IBV_WC_WR_FLUSH_ERR);
}

static void stop_sending(struct vb_qp *qp)
{
	uint32_t state = vb_qp_state(qp);

	if (vb_type_is_reliable(qp->type)) {
		vb_qp_break(qp, VB_NO_EVENT);
	} else if (state != IBV_QPS_ERR) {
		atomic_compare_exchange_strong(&qp->shared->state, &state, IBV_QPS_SQE);
		vb_queue_mem_ref_call_owner(&qp->hca->mem_ref, qp->shared);
	}
}

VB_COLD void vb_sq_fail(struct vb_qp *qp, enum ibv_wc_status status)
{
	vb_hca_count(qp->hca, VB_COUNTER_REQ_CQE_ERROR, qp->sq.head != qp->sq.tail);
	if (qp->sq.head != qp->sq.tail && qp->hca->ops->failed)
		qp->hca->ops->failed(qp->hca, qp, status);
	stop_sending(qp);
	if (qp->sq.head != qp->sq.tail)
		vb_cq_push_send(qp, pop(&qp->sq), status);
	vb_sq_flush(qp);
}

static enum ibv_wc_status start(struct vb_qp *qp, uint32_t position, struct vb_spans *data)
{
	const struct vb_wqe *wqe = vb_sq_at(&qp->sq, position);

	vb_assert(position - qp->sq.head <= qp->sq.started - qp->sq.head);
	if (position == qp->sq.started)
		qp->sq.started++;
	data->count = 0;
	if (vb_unlikely(wqe->status != IBV_WC_SUCCESS))
		return wqe->status;
	if (vb_unlikely(wqe->request.op >= VB_OP_FLUSH))
		return IBV_WC_SUCCESS;
	return locate_here(qp, wqe, 0, wqe->request.length, data);
}

/* Ends the oldest request, which is local or faulty. Returns whether it succeeded. */
VB_COLD static bool end_here(struct vb_qp *qp, const struct vb_wqe *wqe, enum ibv_wc_status status)
{
	if (status == IBV_WC_SUCCESS)
		status = run_local(qp, wqe);
	if (status == IBV_WC_SUCCESS)
		vb_sq_complete(qp);
	else
		vb_sq_fail(qp, status);
	return status == IBV_WC_SUCCESS;
}

enum vb_sq_turn vb_sq_next(struct vb_qp *qp, uint32_t *position, bool fetching)
{
	for (; vb_sq_has(qp, *position); ++*position) {
		const struct vb_wqe *wqe = vb_sq_at(&qp->sq, *position);
		enum ibv_wc_status status;
		struct vb_spans data;

		if (wqe->fenced && fetching)
			break;
		status = start(qp, *position, &data);
		if (may_need_pd_peer(qp, status))
			status = run_mem_op(qp, wqe, VB_MEM_OP_CHECK, 0, NULL, wqe->request.length);
		if (vb_likely(status == IBV_WC_SUCCESS && !vb_op_is_local(wqe->request.op)))
			return VB_SQ_READY;
		/* Errors complete in order, and resending may need the key that a bind changes. */
		if (*position != qp->sq.head)
			break;
		if (!end_here(qp, wqe, status))
			return VB_SQ_FAILED;
	}
	return VB_SQ_WAIT;
}

bool vb_sq_run(struct vb_qp *qp, bool locked, vb_sq_sender *send, void *context)
{
	vb_assert_held(&qp->lock);
	while (vb_sq_has(qp, qp->sq.head)) {
		const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);
		struct vb_spans data;
		enum ibv_wc_status status = start(qp, qp->sq.head, &data);
		bool elsewhere = may_need_pd_peer(qp, status);

		if (elsewhere && !locked)
			return false;
		if (elsewhere)
			status = run_mem_op(qp, wqe, VB_MEM_OP_CHECK, 0, NULL, wqe->request.length);
		if (vb_unlikely(status != IBV_WC_SUCCESS || vb_op_is_local(wqe->request.op)))
			end_here(qp, wqe, status);
		else if (vb_unlikely(!send(qp, wqe, elsewhere ? NULL : &data, context)))
			return false;
	}
	return true;
}

enum ibv_wc_status vb_resp_wc_status(enum vb_resp_status resp_status)
{
	if (resp_status == VB_INVALID_REQUEST)
		return IBV_WC_REM_INV_REQ_ERR;
	return resp_status == VB_ACCESS_ERROR ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_OP_ERR;
}

bool vb_sq_retry(struct vb_qp *qp)
{
	if (qp->sq.retries_left) {
		qp->sq.retries_left--;
		return true;
	}
	vb_hca_count(qp->hca, VB_COUNTER_RETRY_EXCEEDED_ERR, 1);
	vb_sq_fail(qp, IBV_WC_RETRY_EXC_ERR);
	return false;
}

bool vb_sq_retry_rnr(struct vb_qp *qp)
{
	if (qp->attr.rnr_retry == RNR_RETRY_FOR_EVER)
		return true;
	if (qp->sq.rnr_retries_left) {
		qp->sq.rnr_retries_left--;
		return true;
	}
	vb_hca_count(qp->hca, VB_COUNTER_RETRY_RNR_EXCEEDED_ERR, 1);
	vb_sq_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
	return false;
}
