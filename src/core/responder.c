#include "core/responder.h"

#include "core/mem_op.h"
#include "core/memory.h"
#include "core/qp.h"
#include "core/receive.h"

/* What to do with a partner's memory, which no span can point to. */
struct deed {
	enum vb_errand_kind kind;
	const void *data;
};

static const struct deed only_check = { VB_ERRAND_CHECK, NULL };

static bool is_receiving(uint32_t state)
{
	return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE;
}

enum vb_verdict vb_responder_enter(struct vb_responder *responder, struct vb_view *view,
				   struct vb_qp_shared *qp, uint32_t qpn)
{
	*responder = (struct vb_responder){ .view = view, .qp = qp };
	if (vb_unlikely(vb_load(&qp->qpn) != qpn || !qpn))
		return VB_DROP;
	if (vb_unlikely(!vb_receiver_lock(view, qp)))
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
VB_COLD static enum vb_verdict fail_receive(struct vb_responder *responder, enum vb_verdict verdict,
					    enum ibv_wc_status status)
{
	struct vb_qp_shared *qp = responder->qp;

	vb_qp_shared_break(responder->view, qp, VB_NO_EVENT);
	vb_receive_fail(responder->view, qp, status);
	vb_receive_settle(responder->view, qp);
	return vb_type_is_reliable(qp->type) ? verdict : VB_DROP;
}

VB_COLD enum vb_verdict vb_responder_reject(struct vb_responder *responder, enum vb_verdict verdict)
{
	struct vb_qp_shared *qp = responder->qp;
	bool access = verdict == VB_ACCESS_ERROR;
	int event = access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;

	vb_count(responder->view->segment,
		 access ? VB_COUNTER_REMOTE_ACCESS_ERRORS : VB_COUNTER_INVALID_REQUESTS, 1);
	if (!vb_type_is_reliable(qp->type))
		return VB_DROP;
	vb_qp_shared_break(responder->view, qp,
			   verdict == VB_OPERATION_ERROR ? IBV_EVENT_QP_FATAL : event);
	vb_receive_settle(responder->view, qp);
	return verdict;
}

VB_COLD static enum vb_verdict refuse(struct vb_responder *responder, enum vb_verdict verdict,
				      enum vb_cause cause)
{
	responder->cause = cause;
	return vb_responder_reject(responder, verdict);
}

/* What comes back is left in `fetched`, unless that is NULL. */
VB_COLD static enum vb_verdict relay(struct vb_responder *responder, struct vb_relay step,
				     struct vb_spans *fetched)
{
	step.qp = responder->qp;
	responder->view->ops->relay(responder->view, &step);
	if (fetched)
		vb_spans_of_copy(fetched, step.data, step.length);
	return step.verdict >= VB_INVALID_REQUEST ? vb_responder_reject(responder, step.verdict)
						  : step.verdict;
}

/* What gives the request its queue, CQ and PD: the QP, or for XRC an SRQ of the same domain. */
static const struct vb_qp_shared *target_of(const struct vb_responder *responder,
					    const struct vb_request *request)
{
	const struct vb_qp_shared *qp = responder->qp, *srq;

	if (vb_likely(qp->type != IBV_QPT_XRC_RECV))
		return qp;
	srq = vb_segment_qp(responder->view->segment, request->srqn);
	if (vb_load_acquire(&srq->qpn) != request->srqn || srq->type != VB_QPT_XRC_SRQ ||
	    srq->xrcd != qp->xrcd)
		return NULL;
	return srq;
}

static enum vb_verdict take_receive(struct vb_responder *responder,
				    const struct vb_qp_shared *target)
{
	struct vb_qp_shared *qp = responder->qp;
	enum vb_verdict verdict;

	if (vb_unlikely(!target))
		return refuse(responder, VB_INVALID_REQUEST, VB_CAUSE_DOMAIN);
	verdict = vb_receive_take(responder->view, qp, target);
	if (vb_likely(verdict == VB_OK))
		qp->held.cqe.carried_key = 0;
	if (vb_likely(verdict != VB_RNR))
		return verdict;
	vb_count(responder->view->segment, VB_COUNTER_OUT_OF_BUFFER, 1);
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
				 vb_has_partners(responder->view);
	return responder->needs_owner;
}

/* For the rarer requests, and for any whose key this process does not have. */
VB_OUT_OF_LINE static enum vb_verdict run_errand(struct vb_responder *responder,
						 const struct vb_request *request, uint32_t offset,
						 uint32_t length, struct deed deed)
{
	const struct vb_qp_shared *target = target_of(responder, request);
	struct vb_errand errand = {
		.kind = deed.kind,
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
			? vb_errand_check(responder->view, &errand, &span)
			: vb_errand_run(responder->view, &errand, (void *)deed.data);
	if (!cause)
		return VB_OK;
	if (leaves_to_owner(responder, cause) ||
	    (cause == VB_CAUSE_BUSY && deed.kind == VB_ERRAND_ATOMIC))
		return VB_BUSY;
	if (cause == VB_CAUSE_BUSY || cause == VB_CAUSE_OPERATION)
		return refuse(responder, VB_OPERATION_ERROR, cause);
	return refuse(responder, VB_ACCESS_ERROR, cause);
}

/* This and the next do the deed instead, and leave `spans` empty, if a key is a partner's. */
static enum vb_verdict locate_remote(struct vb_responder *responder,
				     const struct vb_request *request, uint32_t offset,
				     uint32_t length, struct vb_spans *spans, struct deed deed)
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
	responder->cause = vb_key_check(responder->view, access, &range, spans->span);
	if (vb_likely(!responder->cause)) {
		spans->count = 1;
		return VB_OK;
	}
	if (leaves_to_owner(responder, responder->cause))
		return VB_BUSY;
	if (responder->is_initiator)
		return vb_responder_reject(responder, VB_ACCESS_ERROR);
	return run_errand(responder, request, offset, length, deed);
}

static enum vb_verdict locate_receive(struct vb_responder *responder, uint32_t offset,
				      uint32_t length, struct vb_spans *spans, struct deed deed)
{
	const struct vb_held_recv *held = &responder->qp->held;
	struct vb_access access = { held->pd, 0, VB_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE };

	/* The owner has flushed it since `begin`. */
	if (vb_unlikely(vb_load(&held->state) != VB_HELD_FILLING))
		return VB_DROP;
	responder->cause = vb_sges_check(responder->view, access, held->sge, held->sge_count,
					 offset, length, spans);
	if (vb_likely(!responder->cause))
		return VB_OK;
	if (leaves_to_owner(responder, responder->cause))
		return VB_BUSY;
	if (!responder->is_initiator && vb_key_is_unknown(responder->cause)) {
		spans->count = 0;
		responder->cause = vb_errand_run_list(
			responder->view, (struct vb_errand){ .kind = deed.kind, .access = access },
			held->sge, held->sge_count, offset, length, (void *)deed.data);
		if (!responder->cause)
			return VB_OK;
	}
	if (responder->cause == VB_CAUSE_TOO_LONG)
		return fail_receive(responder, VB_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR);
	return fail_receive(responder, VB_OPERATION_ERROR, IBV_WC_LOC_PROT_ERR);
}

enum vb_verdict vb_responder_locate(struct vb_responder *responder,
				    const struct vb_request *request, uint32_t offset,
				    uint32_t length, struct vb_spans *spans)
{
	void *scratch = responder->view->scratch;
	enum vb_verdict verdict;

	if (vb_responder_relays(responder, request))
		return relay(responder,
			     (struct vb_relay){ .request = request,
						.step = VB_STEP_FETCH,
						.offset = offset,
						.length = length },
			     spans);
	if (request->op == VB_OP_SEND)
		return locate_receive(responder, offset, length, spans, only_check);
	verdict = locate_remote(responder, request, offset, length, spans,
				(struct deed){ VB_ERRAND_READ, scratch });
	if (vb_unlikely(!spans->count) && length)
		vb_spans_of_copy(spans, scratch, length);
	return verdict;
}

bool vb_responder_may_read(struct vb_responder *responder, const struct vb_request *request,
			   uint32_t offset, uint32_t length)
{
	const struct vb_qp_shared *target = target_of(responder, request);
	struct vb_errand errand = {
		.access = { target ? target->pd : 0, vb_load(&responder->qp->qpn),
			    IBV_ACCESS_REMOTE_READ },
		.range = { request->addr + offset, length, request->rkey },
	};

	return vb_responder_relays(responder, request) ||
	       (target && !vb_errand_run(responder->view, &errand, NULL));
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

VB_COLD static enum vb_verdict flush(struct vb_responder *responder,
				     const struct vb_request *request, enum vb_errand_kind kind)
{
	if (!request->length && request->flush_level != VB_FLUSH_WHOLE_MR)
		return VB_OK;
	return run_errand(responder, request, 0, request->length, (struct deed){ kind, NULL });
}

VB_COLD static void note_first_request(struct vb_responder *responder)
{
	struct vb_qp_shared *qp = responder->qp;

	qp->established = true;
	if (vb_load(&qp->state) == IBV_QPS_RTR)
		vb_qp_shared_raise(responder->view, qp, IBV_EVENT_COMM_EST);
}

/* For all but SEND and FLUSH, it also leaves the whole range in `spans`. */
static enum vb_verdict begin(struct vb_responder *responder, const struct vb_request *request,
			     struct vb_spans *spans)
{
	enum vb_verdict verdict;
	enum vb_cause cause;

	if (vb_unlikely(!responder->qp->established))
		note_first_request(responder);
	cause = request->op == VB_OP_SEND ? VB_CAUSE_NONE : check_operation(responder->qp, request);
	if (vb_unlikely(cause))
		return refuse(responder, VB_INVALID_REQUEST, cause);
	if (vb_responder_relays(responder, request))
		return relay(responder,
			     (struct vb_relay){ .request = request, .step = VB_STEP_BEGIN }, NULL);
	if (request->op == VB_OP_SEND)
		return take_receive(responder, target_of(responder, request));
	if (vb_unlikely(request->op == VB_OP_FLUSH))
		return flush(responder, request, VB_ERRAND_CHECK);
	verdict = locate_remote(responder, request, 0, request->length, spans, only_check);
	if (verdict == VB_OK && (request->flags & VB_WITH_IMMEDIATE))
		return take_receive(responder, target_of(responder, request));
	return verdict;
}

enum vb_verdict vb_responder_begin(struct vb_responder *responder, const struct vb_request *request)
{
	struct vb_spans spans;

	return begin(responder, request, &spans);
}

enum vb_verdict vb_responder_begin_whole(struct vb_responder *responder,
					 const struct vb_request *request, struct vb_spans *spans)
{
	enum vb_verdict verdict;

	spans->count = 0;
	verdict = begin(responder, request, spans);
	if (verdict == VB_OK && request->op == VB_OP_SEND &&
	    !vb_responder_relays(responder, request))
		return locate_receive(responder, 0, request->length, spans, only_check);
	return verdict;
}

void *vb_responder_carry(struct vb_responder *responder, const struct vb_span *span)
{
	struct vb_held_recv *held = &responder->qp->held;

	held->cqe.carried_key = span->key;
	held->cqe.carried_addr = span->addr;
	return span->length <= VB_CQE_BYTES ? held->cqe.bytes : held->payload;
}

static enum vb_verdict complete_receive(struct vb_responder *responder,
					const struct vb_request *request)
{
	struct vb_qp_shared *qp = responder->qp;
	struct vb_cqe *cqe = &qp->held.cqe;
	bool datagram = qp->type == IBV_QPT_UD;

	if (vb_unlikely(request->flags & VB_WITH_INVALIDATE) &&
	    !vb_window_invalidate(responder->view->segment, request->immediate, qp->held.pd,
				  vb_load(&qp->qpn))) {
		responder->cause = VB_CAUSE_CANNOT_INVALIDATE;
		return fail_receive(responder, VB_ACCESS_ERROR, IBV_WC_LOC_ACCESS_ERR);
	}
	if (!datagram) {
		cqe->flags = cqe->sl = 0;
		cqe->slid = 0;
		cqe->consumed = qp->held.position + 1;
	}
	cqe->flags |= (request->flags & VB_WITH_IMMEDIATE ? IBV_WC_WITH_IMM : 0) |
		      (request->flags & VB_WITH_INVALIDATE ? IBV_WC_WITH_INV : 0);
	cqe->status = IBV_WC_SUCCESS;
	cqe->opcode = request->op == VB_OP_SEND ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
	cqe->length = request->length + (datagram ? VB_GRH_BYTES : 0);
	cqe->immediate = request->immediate;
	cqe->pkey_index = qp->pkey_index;
	qp->held.solicited = request->flags & VB_SOLICITED;
	vb_receive_complete(responder->view, qp);
	vb_tally(&qp->receives, 1);
	return VB_OK;
}

enum vb_verdict vb_responder_finish(struct vb_responder *responder,
				    const struct vb_request *request)
{
	if (request->op != VB_OP_SEND && vb_likely(!(request->flags & VB_WITH_IMMEDIATE)))
		return VB_OK;
	if (vb_responder_relays(responder, request))
		return relay(responder,
			     (struct vb_relay){ .request = request, .step = VB_STEP_FINISH }, NULL);
	if (request->op != VB_OP_SEND) {
		enum vb_verdict verdict = take_receive(responder, target_of(responder, request));

		if (verdict != VB_OK)
			return verdict;
	} else if (vb_unlikely(vb_load(&responder->qp->held.state) != VB_HELD_FILLING)) {
		return VB_DROP;
	}
	return complete_receive(responder, request);
}

enum vb_verdict vb_responder_place(struct vb_responder *responder, const struct vb_request *request,
				   uint32_t offset, const void *data, uint32_t length)
{
	struct deed deed = { VB_ERRAND_WRITE, data };
	struct vb_spans spans;
	enum vb_verdict verdict;

	if (vb_responder_relays(responder, request))
		return relay(responder,
			     (struct vb_relay){ .request = request,
						.step = VB_STEP_PLACE,
						.offset = offset,
						.length = length,
						.data = data },
			     NULL);
	verdict = request->op == VB_OP_SEND
			  ? locate_receive(responder, offset, length, &spans, deed)
			  : locate_remote(responder, request, offset, length, &spans, deed);
	if (verdict == VB_OK)
		vb_spans_write(&spans, data);
	return verdict;
}

enum vb_verdict vb_responder_fetch(struct vb_responder *responder, const struct vb_request *request,
				   uint32_t offset, void *data, uint32_t length)
{
	struct vb_spans spans;
	enum vb_verdict verdict = vb_responder_locate(responder, request, offset, length, &spans);

	if (verdict == VB_OK)
		vb_spans_read(&spans, data);
	return verdict;
}

enum vb_verdict vb_responder_atomic(struct vb_responder *responder,
				    const struct vb_request *request, uint64_t *original)
{
	struct vb_relay step = { .request = request,
				 .step = VB_STEP_ATOMIC,
				 .length = sizeof(*original) };
	struct vb_spans spans;
	enum vb_verdict verdict;

	if (!vb_responder_relays(responder, request))
		return run_errand(responder, request, 0, sizeof(*original),
				  (struct deed){ VB_ERRAND_ATOMIC, original });
	verdict = relay(responder, step, &spans);
	if (verdict == VB_OK)
		vb_spans_read(&spans, original);
	return verdict;
}

enum vb_verdict vb_responder_flush(struct vb_responder *responder, const struct vb_request *request)
{
	return flush(responder, request, VB_ERRAND_FLUSH);
}

/* RoCE has no LIDs or service levels. ConnectX reports this in `sl` instead, and UCX relies on it.
 */
static uint8_t roce_packet_type(const struct vb_origin *origin)
{
	enum {
		ROCE_V2_IPV6 = 1,
		ROCE_V2_IPV4 = 2
	};

	return origin->grh[0] >> 4 == 6 ? ROCE_V2_IPV6 : ROCE_V2_IPV4;
}

enum vb_verdict vb_responder_begin_datagram(struct vb_responder *responder,
					    const struct vb_origin *origin)
{
	struct vb_qp_shared *qp = responder->qp;
	enum vb_verdict verdict;

	if (vb_unlikely(origin->qkey != qp->qkey)) {
		vb_count(responder->view->segment, VB_COUNTER_BAD_QKEY, 1);
		return VB_DROP;
	}
	verdict = take_receive(responder, qp);
	if (verdict == VB_OK) {
		qp->held.cqe.flags = origin->has_grh ? IBV_WC_GRH : 0;
		qp->held.cqe.source_qpn = origin->qpn;
		qp->held.cqe.slid = origin->slid;
		qp->held.cqe.sl = origin->slid ? origin->sl : roce_packet_type(origin);
	}
	return verdict;
}

enum vb_verdict vb_responder_datagram(struct vb_responder *responder,
				      const struct vb_request *request,
				      const struct vb_origin *origin, const void *data)
{
	struct vb_spans spans;
	enum vb_verdict verdict = vb_responder_begin_datagram(responder, origin);

	/* One that does not fit must leave the buffer as it was. */
	if (verdict == VB_OK)
		verdict = locate_receive(responder, 0, VB_GRH_BYTES + request->length, &spans,
					 only_check);
	if (verdict == VB_OK && origin->has_grh)
		verdict = vb_responder_place(responder, request, 0, origin->grh, VB_GRH_BYTES);
	if (verdict == VB_OK)
		verdict =
			vb_responder_place(responder, request, VB_GRH_BYTES, data, request->length);
	return verdict == VB_OK ? vb_responder_finish(responder, request) : verdict;
}
