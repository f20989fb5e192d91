#include "core/responder.h"

#include "core/mem_op.h"
#include "core/memory.h"
#include "core/qp.h"
#include "core/receive.h"
#include "util/assert.h"

/* What to do with a PD peer's memory, which no span can point to. */
struct local_op {
	enum vb_mem_op_kind kind;
	const void *data;
};

static const struct local_op only_check = { VB_MEM_OP_CHECK, NULL };

static bool is_receiving(uint32_t state)
{
	return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE;
}

enum vb_resp_status vb_responder_enter(struct vb_responder *responder,
				       struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
				       uint32_t qpn)
{
	*responder = (struct vb_responder){ .mem_ref = mem_ref, .qp = qp };
	if (vb_unlikely(vb_load(&qp->qpn) != qpn || !qpn))
		return VB_DROP;
	if (vb_unlikely(!vb_responder_lock(mem_ref, qp)))
		return VB_BUSY;
	if (vb_likely(is_receiving(vb_load_acquire(&qp->state)) && vb_load(&qp->qpn) == qpn))
		return VB_OK;
	vb_unlock(&qp->lock);
	return VB_DROP;
}

void vb_responder_leave(struct vb_responder *responder)
{
	vb_unlock(&responder->qp->lock);
}

/* The receive request is at fault. Its completion tells the program, so there is no event. */
VB_COLD static enum vb_resp_status fail_receive(struct vb_responder *responder,
						enum vb_resp_status resp_status,
						enum ibv_wc_status status)
{
	struct vb_qp_shared *qp = responder->qp;

	vb_qp_shared_break(responder->mem_ref, qp, VB_NO_EVENT);
	vb_receive_fail(responder->mem_ref, qp, status);
	vb_receive_settle(responder->mem_ref, qp);
	return vb_type_is_reliable(qp->type) ? resp_status : VB_DROP;
}

VB_COLD enum vb_resp_status vb_responder_reject(struct vb_responder *responder,
						enum vb_resp_status resp_status)
{
	struct vb_qp_shared *qp = responder->qp;
	bool access = resp_status == VB_ACCESS_ERROR;
	int event = access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;

	vb_count(responder->mem_ref->queue_mem,
		 access ? VB_COUNTER_REMOTE_ACCESS_ERRORS : VB_COUNTER_INVALID_REQUESTS, 1);
	if (!vb_type_is_reliable(qp->type))
		return VB_DROP;
	vb_qp_shared_break(responder->mem_ref, qp,
			   resp_status == VB_OPERATION_ERROR ? IBV_EVENT_QP_FATAL : event);
	vb_receive_settle(responder->mem_ref, qp);
	return resp_status;
}

VB_COLD static enum vb_resp_status refuse(struct vb_responder *responder,
					  enum vb_resp_status resp_status, enum vb_cause cause)
{
	responder->cause = cause;
	return vb_responder_reject(responder, resp_status);
}

/* What comes back is left in `fetched`, unless that is NULL. */
VB_COLD static enum vb_resp_status xrc_forward(struct vb_responder *responder,
					       struct vb_xrc_forward step, struct vb_spans *fetched)
{
	step.qp = responder->qp;
	responder->mem_ref->ops->xrc_forward(responder->mem_ref, &step);
	if (fetched)
		vb_spans_of_copy(fetched, step.data, step.length);
	return step.resp_status >= VB_INVALID_REQUEST
		       ? vb_responder_reject(responder, step.resp_status)
		       : step.resp_status;
}

/* What gives the request its queue, CQ and PD: the QP, or for XRC an SRQ of the same domain. */
static const struct vb_qp_shared *target_of(const struct vb_responder *responder,
					    const struct vb_request *request)
{
	const struct vb_qp_shared *qp = responder->qp, *srq;

	if (vb_likely(qp->type != IBV_QPT_XRC_RECV))
		return qp;
	srq = vb_queue_mem_qp(responder->mem_ref->queue_mem, request->srqn);
	if (vb_load_acquire(&srq->qpn) != request->srqn || srq->type != VB_QPT_XRC_SRQ ||
	    srq->xrcd != qp->xrcd)
		return NULL;
	return srq;
}

static enum vb_resp_status take_receive(struct vb_responder *responder,
					const struct vb_qp_shared *target)
{
	struct vb_qp_shared *qp = responder->qp;
	enum vb_resp_status resp_status;

	if (vb_unlikely(!target))
		return refuse(responder, VB_INVALID_REQUEST, VB_CAUSE_DOMAIN);
	resp_status = vb_receive_take(responder->mem_ref, qp, target);
	if (vb_likely(resp_status == VB_OK))
		qp->held.cqe.scatter_key = 0;
	if (vb_likely(resp_status != VB_RNR))
		return resp_status;
	vb_count(responder->mem_ref->queue_mem, VB_COUNTER_OUT_OF_BUFFER, 1);
	return vb_type_is_reliable(qp->type) ? VB_RNR : VB_DROP;
}

static uint32_t rights_for(const struct vb_request *request)
{
	static const uint32_t rights[] = {
		[VB_OP_WRITE] = IBV_ACCESS_REMOTE_WRITE,
		[VB_OP_READ] = IBV_ACCESS_REMOTE_READ,
		[VB_OP_COMPARE_SWAP] = IBV_ACCESS_REMOTE_ATOMIC,
		[VB_OP_FETCH_ADD] = IBV_ACCESS_REMOTE_ATOMIC,
		[VB_OP_ATOMIC_WRITE] = IBV_ACCESS_REMOTE_WRITE,
	};

	if (vb_unlikely(request->op == VB_OP_FLUSH))
		return (request->flush_type & VB_FLUSH_GLOBAL ? VB_ACCESS_FLUSH_GLOBAL : 0) |
		       (request->flush_type & VB_FLUSH_PERSISTENT ? VB_ACCESS_FLUSH_PERSISTENT : 0);
	return rights[request->op];
}

static bool leaves_to_owner(struct vb_responder *responder, enum vb_cause cause)
{
	responder->needs_owner = responder->is_initiator && vb_key_is_unknown(cause) &&
				 vb_has_pd_peers(responder->mem_ref);
	return responder->needs_owner;
}

/* For the rarer requests, and for any whose key this process does not have. */
VB_OUT_OF_LINE static enum vb_resp_status run_mem_op(struct vb_responder *responder,
						     const struct vb_request *request,
						     uint32_t offset, uint32_t length,
						     struct local_op local)
{
	const struct vb_qp_shared *target = target_of(responder, request);
	struct vb_mem_op mem_op = {
		.kind = local.kind,
		.access = { target ? target->pd : 0, vb_load(&responder->qp->qpn),
			    rights_for(request) },
		.range = { request->addr + offset, length, request->rkey },
		.request = *request,
	};
	struct vb_span span;
	enum vb_cause cause;

	if (!target)
		return refuse(responder, VB_INVALID_REQUEST, VB_CAUSE_DOMAIN);
	cause = responder->is_initiator
			? vb_mem_op_check(responder->mem_ref, &mem_op, &span)
			: vb_mem_op_run(responder->mem_ref, &mem_op, (void *)local.data);
	if (!cause)
		return VB_OK;
	if (leaves_to_owner(responder, cause) ||
	    (cause == VB_CAUSE_BUSY && local.kind == VB_MEM_OP_ATOMIC))
		return VB_BUSY;
	if (cause == VB_CAUSE_BUSY || cause == VB_CAUSE_OPERATION)
		return refuse(responder, VB_OPERATION_ERROR, cause);
	return refuse(responder, VB_ACCESS_ERROR, cause);
}

/* This and the next do the operation instead, and leave `spans` empty, if a key is a PD peer's. */
static enum vb_resp_status locate_remote(struct vb_responder *responder,
					 const struct vb_request *request, uint32_t offset,
					 uint32_t length, struct vb_spans *spans,
					 struct local_op local)
{
	const struct vb_qp_shared *target = target_of(responder, request);
	struct ibv_sge range = { request->addr + offset, length, request->rkey };
	struct vb_access access;

	spans->count = 0;
	if (vb_unlikely(!target))
		return refuse(responder, VB_INVALID_REQUEST, VB_CAUSE_DOMAIN);
	if (vb_unlikely(offset > request->length || length > request->length - offset))
		return refuse(responder, VB_INVALID_REQUEST, VB_CAUSE_TOO_LONG);
	/* C9-88: an empty request needs no valid key. */
	if (vb_unlikely(!length))
		return VB_OK;
	access =
		(struct vb_access){ target->pd, vb_load(&responder->qp->qpn), rights_for(request) };
	responder->cause = vb_key_check(responder->mem_ref, access, &range, spans->span);
	if (vb_likely(!responder->cause)) {
		spans->count = 1;
		return VB_OK;
	}
	if (leaves_to_owner(responder, responder->cause))
		return VB_BUSY;
	if (responder->is_initiator)
		return vb_responder_reject(responder, VB_ACCESS_ERROR);
	return run_mem_op(responder, request, offset, length, local);
}

static enum vb_resp_status locate_receive(struct vb_responder *responder, uint32_t offset,
					  uint32_t length, struct vb_spans *spans,
					  struct local_op local)
{
	const struct vb_held_recv *held = &responder->qp->held;
	struct vb_access access = { held->pd, 0, VB_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE };

	/* The owner has flushed it since `begin`. */
	if (vb_unlikely(vb_load(&held->state) != VB_HELD_FILLING))
		return VB_DROP;
	responder->cause = vb_sges_check(responder->mem_ref, access, held->sge, held->sge_count,
					 offset, length, spans);
	if (vb_likely(!responder->cause))
		return VB_OK;
	if (leaves_to_owner(responder, responder->cause))
		return VB_BUSY;
	if (!responder->is_initiator && vb_key_is_unknown(responder->cause)) {
		spans->count = 0;
		responder->cause = vb_mem_op_run_list(
			responder->mem_ref,
			(struct vb_mem_op){ .kind = local.kind, .access = access }, held->sge,
			held->sge_count, offset, length, (void *)local.data);
		if (!responder->cause)
			return VB_OK;
	}
	/* Anybody can send a datagram, so one that is too long must not even use up a request. */
	if (responder->cause == VB_CAUSE_TOO_LONG && responder->qp->type == IBV_QPT_UD) {
		vb_count(responder->mem_ref->queue_mem, VB_COUNTER_BAD_LENGTH, 1);
		return VB_DROP;
	}
	if (responder->cause == VB_CAUSE_TOO_LONG)
		return fail_receive(responder, VB_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR);
	return fail_receive(responder, VB_OPERATION_ERROR, IBV_WC_LOC_PROT_ERR);
}

enum vb_resp_status vb_responder_locate(struct vb_responder *responder,
					const struct vb_request *request, uint32_t offset,
					uint32_t length, struct vb_spans *spans)
{
	void *scratch = responder->mem_ref->scratch;
	enum vb_resp_status resp_status;

	if (vb_responder_forwards(responder, request))
		return xrc_forward(responder,
				   (struct vb_xrc_forward){ .request = request,
							    .step = VB_STEP_FETCH,
							    .offset = offset,
							    .length = length },
				   spans);
	if (request->op == VB_OP_SEND)
		return locate_receive(responder, offset, length, spans, only_check);
	resp_status = locate_remote(responder, request, offset, length, spans,
				    (struct local_op){ VB_MEM_OP_READ, scratch });
	if (vb_unlikely(!spans->count) && length)
		vb_spans_of_copy(spans, scratch, length);
	return resp_status;
}

bool vb_responder_may_read(struct vb_responder *responder, const struct vb_request *request,
			   uint32_t offset, uint32_t length)
{
	const struct vb_qp_shared *target = target_of(responder, request);
	struct vb_mem_op mem_op = {
		.access = { target ? target->pd : 0, vb_load(&responder->qp->qpn),
			    IBV_ACCESS_REMOTE_READ },
		.range = { request->addr + offset, length, request->rkey },
	};

	return vb_responder_forwards(responder, request) ||
	       (target && !vb_mem_op_run(responder->mem_ref, &mem_op, NULL));
}

/* Whether the QP serves this kind of request at all. */
static enum vb_cause check_operation(const struct vb_qp_shared *qp,
				     const struct vb_request *request)
{
	if (vb_unlikely(request->length > VB_MAX_MESSAGE))
		return VB_CAUSE_TOO_LONG;
	if (vb_likely(request->op == VB_OP_WRITE))
		return qp->access & IBV_ACCESS_REMOTE_WRITE ? VB_CAUSE_NONE : VB_CAUSE_OPERATION;
	if (vb_op_is_local(request->op) || !vb_type_is_reliable(qp->type) ||
	    (request->op == VB_OP_FLUSH && qp->type != IBV_QPT_RC))
		return VB_CAUSE_OPERATION;
	if (request->op == VB_OP_FLUSH)
		return rights_for(request) ? VB_CAUSE_NONE : VB_CAUSE_OPERATION;
	if (!(qp->access & rights_for(request)) ||
	    (vb_op_fetches(request->op) && !qp->max_dest_rd_atomic))
		return VB_CAUSE_OPERATION;
	if (request->op != VB_OP_READ && (request->addr % 8 || request->length != 8))
		return VB_CAUSE_ALIGNMENT;
	return VB_CAUSE_NONE;
}

VB_COLD static enum vb_resp_status flush(struct vb_responder *responder,
					 const struct vb_request *request, enum vb_mem_op_kind kind)
{
	if (!request->length && request->flush_level != VB_FLUSH_WHOLE_MR)
		return VB_OK;
	return run_mem_op(responder, request, 0, request->length, (struct local_op){ kind, NULL });
}

VB_COLD static void note_first_request(struct vb_responder *responder)
{
	struct vb_qp_shared *qp = responder->qp;

	qp->established = true;
	vb_count(responder->mem_ref->queue_mem, VB_COUNTER_QPS_REACHED, 1);
	if (vb_load(&qp->state) == IBV_QPS_RTR)
		vb_qp_shared_raise(responder->mem_ref, qp, IBV_EVENT_COMM_EST);
}

/* For all but SEND and FLUSH, it also leaves the whole range in `spans`. */
static enum vb_resp_status begin(struct vb_responder *responder, const struct vb_request *request,
				 struct vb_spans *spans)
{
	enum vb_resp_status resp_status;
	enum vb_cause cause;

	if (vb_unlikely(!responder->qp->established))
		note_first_request(responder);
	cause = request->op == VB_OP_SEND ? VB_CAUSE_NONE : check_operation(responder->qp, request);
	if (vb_unlikely(cause))
		return refuse(responder, VB_INVALID_REQUEST, cause);
	if (vb_responder_forwards(responder, request))
		return xrc_forward(
			responder,
			(struct vb_xrc_forward){ .request = request, .step = VB_STEP_BEGIN }, NULL);
	if (request->op == VB_OP_SEND)
		return take_receive(responder, target_of(responder, request));
	if (vb_unlikely(request->op == VB_OP_FLUSH))
		return flush(responder, request, VB_MEM_OP_CHECK);
	resp_status = locate_remote(responder, request, 0, request->length, spans, only_check);
	if (resp_status == VB_OK && (request->flags & VB_WITH_IMMEDIATE))
		return take_receive(responder, target_of(responder, request));
	return resp_status;
}

enum vb_resp_status vb_responder_begin(struct vb_responder *responder,
				       const struct vb_request *request)
{
	struct vb_spans spans;

	return begin(responder, request, &spans);
}

enum vb_resp_status vb_responder_begin_whole(struct vb_responder *responder,
					     const struct vb_request *request,
					     struct vb_spans *spans)
{
	enum vb_resp_status resp_status;

	spans->count = 0;
	resp_status = begin(responder, request, spans);
	if (resp_status == VB_OK && request->op == VB_OP_SEND &&
	    !vb_responder_forwards(responder, request))
		return locate_receive(responder, 0, request->length, spans, only_check);
	return resp_status;
}

static enum vb_resp_status complete_receive(struct vb_responder *responder,
					    const struct vb_request *request)
{
	struct vb_qp_shared *qp = responder->qp;
	struct vb_cqe *cqe = &qp->held.cqe;
	bool datagram = qp->type == IBV_QPT_UD;

	if (vb_unlikely(request->flags & VB_WITH_INVALIDATE) &&
	    !vb_window_invalidate(responder->mem_ref->queue_mem, request->immediate, qp->held.pd,
				  vb_load(&qp->qpn))) {
		responder->cause = VB_CAUSE_CANNOT_INVALIDATE;
		return fail_receive(responder, VB_ACCESS_ERROR, IBV_WC_LOC_ACCESS_ERR);
	}
	if (!datagram) {
		cqe->flags = 0;
		cqe->consumed = qp->held.position + 1;
	}
	if (!datagram && request->length > VB_CQE_BYTES)
		cqe->slid = cqe->sl = 0;
	cqe->flags |= (request->flags & VB_WITH_IMMEDIATE ? IBV_WC_WITH_IMM : 0) |
		      (request->flags & VB_WITH_INVALIDATE ? IBV_WC_WITH_INV : 0);
	cqe->status = IBV_WC_SUCCESS;
	cqe->opcode = request->op == VB_OP_SEND ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
	cqe->length = request->length + (datagram ? VB_GRH_BYTES : 0);
	cqe->immediate = request->immediate;
	cqe->pkey_index = (uint8_t)qp->pkey_index;
	qp->held.solicited = request->flags & VB_SOLICITED;
	vb_receive_complete(responder->mem_ref, qp);
	vb_tally(&qp->receives, 1);
	return VB_OK;
}

enum vb_resp_status vb_responder_finish(struct vb_responder *responder,
					const struct vb_request *request)
{
	if (request->op != VB_OP_SEND && vb_likely(!(request->flags & VB_WITH_IMMEDIATE)))
		return VB_OK;
	if (vb_responder_forwards(responder, request))
		return xrc_forward(
			responder,
			(struct vb_xrc_forward){ .request = request, .step = VB_STEP_FINISH },
			NULL);
	if (request->op != VB_OP_SEND) {
		enum vb_resp_status resp_status =
			take_receive(responder, target_of(responder, request));

		if (resp_status != VB_OK)
			return resp_status;
	} else if (vb_unlikely(vb_load(&responder->qp->held.state) != VB_HELD_FILLING)) {
		return VB_DROP;
	}
	return complete_receive(responder, request);
}

enum vb_resp_status vb_responder_place(struct vb_responder *responder,
				       const struct vb_request *request, uint32_t offset,
				       const void *data, uint32_t length)
{
	struct local_op local = { VB_MEM_OP_WRITE, data };
	struct vb_spans spans;
	enum vb_resp_status resp_status;

	if (vb_responder_forwards(responder, request))
		return xrc_forward(responder,
				   (struct vb_xrc_forward){ .request = request,
							    .step = VB_STEP_PLACE,
							    .offset = offset,
							    .length = length,
							    .data = data },
				   NULL);
	resp_status = request->op == VB_OP_SEND
			      ? locate_receive(responder, offset, length, &spans, local)
			      : locate_remote(responder, request, offset, length, &spans, local);
	if (resp_status == VB_OK)
		vb_spans_write(&spans, data);
	return resp_status;
}

enum vb_resp_status vb_responder_fetch(struct vb_responder *responder,
				       const struct vb_request *request, uint32_t offset,
				       void *data, uint32_t length)
{
	struct vb_spans spans;
	enum vb_resp_status resp_status =
		vb_responder_locate(responder, request, offset, length, &spans);

	if (resp_status == VB_OK)
		vb_spans_read(&spans, data);
	return resp_status;
}

enum vb_resp_status vb_responder_atomic(struct vb_responder *responder,
					const struct vb_request *request, uint64_t *original)
{
	struct vb_xrc_forward step = { .request = request,
				       .step = VB_STEP_ATOMIC,
				       .length = sizeof(*original) };
	struct vb_spans spans;
	enum vb_resp_status resp_status;

	if (!vb_responder_forwards(responder, request))
		return run_mem_op(responder, request, 0, sizeof(*original),
				  (struct local_op){ VB_MEM_OP_ATOMIC, original });
	resp_status = xrc_forward(responder, step, &spans);
	if (resp_status == VB_OK)
		vb_spans_read(&spans, original);
	return resp_status;
}

static enum vb_resp_status move_piece(struct vb_responder *responder,
				      const struct vb_request *request, struct vb_piece piece)
{
	if (vb_unlikely(request->op == VB_OP_FLUSH))
		return flush(responder, request, VB_MEM_OP_FLUSH);
	if (!piece.length)
		return VB_OK;
	if (request->op <= VB_OP_WRITE)
		return vb_responder_place(responder, request, piece.offset, piece.data,
					  piece.length);
	if (request->op == VB_OP_READ)
		return vb_responder_fetch(responder, request, piece.offset, piece.data,
					  piece.length);
	return vb_responder_atomic(responder, request, piece.data);
}

enum vb_resp_status vb_responder_take(struct vb_responder *responder,
				      const struct vb_request *request, struct vb_piece piece)
{
	enum vb_resp_status resp_status =
		piece.first ? vb_responder_begin(responder, request) : VB_OK;

	vb_assert(responder->mem_ref->self == responder->mem_ref->queue_mem->owner);
	vb_assert(vb_lock_holder(vb_load(&responder->qp->lock)) == responder->mem_ref->self);
	if (resp_status == VB_OK)
		resp_status = move_piece(responder, request, piece);
	return resp_status == VB_OK && piece.last ? vb_responder_finish(responder, request)
						  : resp_status;
}

/* RoCE has no service levels. ConnectX reports this in `sl` instead, and UCX relies on it. */
static uint8_t roce_packet_type(const struct vb_origin *origin)
{
	enum {
		ROCE_V2_IPV6 = 1,
		ROCE_V2_IPV4 = 2
	};

	return origin->grh[0] >> 4 == 6 ? ROCE_V2_IPV6 : ROCE_V2_IPV4;
}

enum vb_resp_status vb_responder_begin_datagram(struct vb_responder *responder,
						const struct vb_origin *origin)
{
	struct vb_qp_shared *qp = responder->qp;
	enum vb_resp_status resp_status;

	if (vb_unlikely(origin->qkey != qp->qkey)) {
		vb_count(responder->mem_ref->queue_mem, VB_COUNTER_BAD_QKEY, 1);
		return VB_DROP;
	}
	resp_status = take_receive(responder, qp);
	if (resp_status == VB_OK) {
		qp->held.cqe.flags = origin->has_grh ? IBV_WC_GRH : 0;
		qp->held.cqe.source_qpn = origin->qpn;
		qp->held.cqe.slid = origin->slid;
		qp->held.cqe.sl = origin->slid ? origin->sl : roce_packet_type(origin);
	}
	return resp_status;
}

enum vb_resp_status vb_responder_datagram(struct vb_responder *responder,
					  const struct vb_request *request,
					  const struct vb_origin *origin, const void *data)
{
	struct vb_spans spans;
	enum vb_resp_status resp_status = vb_responder_begin_datagram(responder, origin);

	/* One that does not fit must leave the buffer as it was. */
	if (resp_status == VB_OK)
		resp_status = locate_receive(responder, 0, VB_GRH_BYTES + request->length, &spans,
					     only_check);
	if (resp_status == VB_OK && origin->has_grh)
		resp_status = vb_responder_place(responder, request, 0, origin->grh, VB_GRH_BYTES);
	if (resp_status == VB_OK)
		resp_status =
			vb_responder_place(responder, request, VB_GRH_BYTES, data, request->length);
	return resp_status == VB_OK ? vb_responder_finish(responder, request) : resp_status;
}
