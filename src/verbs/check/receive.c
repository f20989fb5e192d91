#include "verbs/check/receive.h"

#include "verbs/check/buffers.h"
#include "verbs/check/choice.h"
#include "verbs/check/guard.h"
#include "verbs/check/schedule.h"

#include <stdlib.h>

/*
 * A program that posts its one buffer again may read it afterwards, as rdma-core's own tests do.
 * That breaks the rule, but with a single receive the peer is sure to be waiting for its turn.
 */
static bool takes_turns(const struct vb_check_request *request)
{
	return !request->rq->count && request->segment_count &&
	       request->sges[0].addr == request->rq->last_filled;
}

/* The message goes to memory of ours, and reaches the program's only with its completion. */
static bool divert(struct vb_check_request *request)
{
	struct vb_check_rq *rq = request->rq;

	if (!rq->bounce_mr)
		rq->bounce_mr = ibv_reg_mr_iova2(rq->pd, NULL, SIZE_MAX, 0,
						 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
	request->bounce = rq->bounce_mr ? malloc(request->length) : NULL;
	if (!request->bounce)
		return false;
	/* Nothing is written to the room for a GRH that does not come. */
	memcpy(request->bounce, request->copy, VB_MIN(request->length, VB_GRH_BYTES));
	return true;
}

/*
 * Whether it counts against the CQ's size. A program that piles receives on one buffer takes one
 * message at a time. One that fills the queue as we rounded it would post fewer on another NIC.
 */
static bool demands_entry(const struct vb_check_request *request, bool alone)
{
	const struct vb_check_rq *rq = request->rq;
	const struct vb_check_request *newest = vb_request_on_queue(rq->requests.prev);

	return alone && rq->demand < rq->asked &&
	       !(rq->count && request->length && newest->length &&
		 newest->sges[0].addr == request->sges[0].addr);
}

static void take_buffer(struct vb_check_request *request)
{
	bool alone = vb_buffers_claim(request);

	request->probed = vb_choice_probes(request->place, vb_choice_draw(request->place));
	request->demands = demands_entry(request, alone);
	if (alone && request->probed && !takes_turns(request) &&
	    !vb_finding_is_suppressed(VB_FINDING_EARLY_READ, request->place) &&
	    !vb_buffers_are_being_sent(request) && vb_guard_sink(request) && !divert(request))
		vb_guard_lift(request);
}

static void end_request(struct vb_check_request *request)
{
	vb_buffers_abandon(request);
	free(request->bounce);
	vb_request_free(request);
}

static int give_to_device(void *queue, const struct vb_check_request *request,
			  const struct ibv_recv_wr *original)
{
	struct ibv_recv_wr wr = { vb_request_tag(request), NULL, original->sg_list,
				  original->num_sge };
	struct ibv_recv_wr *bad;
	struct ibv_sge sge;

	if (request->bounce) {
		sge = (struct ibv_sge){ (uintptr_t)request->bounce, (uint32_t)request->length,
					request->rq->bounce_mr->lkey };
		wr.sg_list = &sge;
		wr.num_sge = 1;
	}
	return request->rq->qp ? vb_real.verbs.context.ops.post_recv(queue, &wr, &bad)
			       : vb_real.verbs.context.ops.post_srq_recv(queue, &wr, &bad);
}

static int post_one(void *queue, struct vb_check_rq *rq, const struct ibv_recv_wr *wr,
		    struct vb_place *place)
{
	uint32_t count = (uint32_t)wr->num_sge <= rq->max_sge ? (uint32_t)wr->num_sge : 0;
	struct vb_check_request *request = vb_request_new(VB_WR_RECEIVE, wr->wr_id, count, place);
	int err;

	if (!request)
		return ENOMEM;
	request->rq = rq;
	request->bounce = NULL;
	request->rival = request->lost_at = NULL;
	vb_request_locate(request, rq->pd, wr->sg_list, count);
	take_buffer(request);
	err = give_to_device(queue, request, wr);
	if (err) {
		end_request(request);
		return err;
	}
	vb_list_append(&rq->requests, &request->on_queue);
	vb_list_append(&vb_checker.receives, &request->on_all);
	rq->count++;
	rq->demand += request->demands;
	if (rq->cq && request->demands)
		vb_request_demand(request, rq->cq);
	return 0;
}

/* The peer's own rnr_retry is what counts, but the two ends of a protocol seldom differ. */
static bool needs_receive_in_time(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	return ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_RNR_RETRY, &init) == 0 &&
	       attr.qp_state == IBV_QPS_RTS &&
	       (qp->qp_type != IBV_QPT_RC || !attr.rnr_retry ||
		qp->context->device->transport_type == IBV_TRANSPORT_IWARP);
}

/* A thread may be preempted before it posts to an empty queue, while the peer already sends. */
static void delay_first_receive(struct vb_check_qp *qp, struct vb_place *place)
{
	const struct vb_check_request *newest = vb_request_on_queue(qp->requests.prev);
	vb_time pause;

	if (!needs_receive_in_time(qp->ibv) ||
	    vb_finding_is_suppressed(VB_NOTE_LATE_RECEIVE, place))
		return;
	if (qp->held && vb_opcode_carries(newest->opcode) && newest->opcode != IBV_WR_RDMA_WRITE)
		vb_request_report(
			newest,
			(struct vb_finding){ .kind = VB_NOTE_LATE_RECEIVE,
					     .other = place,
					     .other_label = "the receive was posted at" },
			"no receive was posted before it, so a quick answer would be lost");
	pause = vb_choice_pause(place, place->pauses++);
	vb_schedule_release(qp);
	vb_check_unlock();
	vb_sleep(pause);
	vb_check_lock();
}

static int post_all(void *queue, struct vb_check_rq *rq, int err, struct ibv_recv_wr *wr,
		    struct ibv_recv_wr **bad)
{
	struct vb_place *place;

	if (!err) {
		vb_check_lock();
		place = vb_place_here();
		if (!rq->count && rq->qp && place->pauses < VB_PAUSES &&
		    place->uses < VB_PROBED_AT_FIRST)
			delay_first_receive(vb_check_qp_of(rq->qp), place);
		while (wr && !(err = -post_one(queue, rq, wr, place)))
			wr = wr->next;
		vb_check_unlock();
	}
	if (err)
		*bad = wr;
	return vb_positive_errno(err);
}

int vb_check_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct vb_check_qp *qp = vb_check_qp_of(ibv);

	if (!qp || qp->rq != &qp->own_rq)
		return vb_real.verbs.context.ops.post_recv(ibv, wr, bad);
	return post_all(ibv, qp->rq, vb_verb_check(vb_qp_of(ibv)->object.device, "ibv_post_recv"),
			wr, bad);
}

int vb_check_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_all(ibv, &vb_check_srq_of(ibv)->rq,
			vb_verb_check(vb_srq_of(ibv)->object.device, "ibv_post_srq_recv"), wr, bad);
}

void vb_receive_land(struct vb_check_request *request, const struct ibv_wc *wc)
{
	uint64_t length = vb_bytes_placed(wc);

	if (!request->bounce)
		return;
	/* Without poison, the other bytes may have been a peer's to write. */
	if (wc->status == IBV_WC_SUCCESS)
		vb_guard_verify(request,
				request->copy_use == VB_COPY_DISPLACED ? request->length : length);
	else
		vb_guard_lift(request);
	vb_guard_scatter(request, request->bounce, length);
	free(request->bounce);
	request->bounce = NULL;
}

void vb_receive_retire(struct vb_check_request *request, const struct ibv_wc *wc)
{
	vb_receive_land(request, wc);
	request->rq->last_filled = request->segment_count ? request->sges[0].addr : 0;
	vb_receive_discard(request);
}

void vb_receive_discard(struct vb_check_request *request)
{
	request->rq->count--;
	request->rq->demand -= request->demands;
	if (request->rq->cq)
		request->rq->cq->demand -= request->demands;
	end_request(request);
}

void vb_receive_discard_all(struct vb_check_rq *rq)
{
	while (rq->count)
		vb_receive_discard(vb_request_on_queue(rq->requests.next));
}

static void set_cq(struct vb_check_rq *rq, struct vb_check_cq *cq)
{
	if (rq->cq)
		rq->cq->demand -= rq->demand;
	rq->cq = cq;
	if (cq)
		cq->demand += rq->demand;
}

void vb_receive_attach(struct vb_check_rq *rq, struct vb_check_cq *cq)
{
	set_cq(rq, !rq->qp_count++ || rq->cq == cq ? cq : NULL);
}

void vb_receive_detach(struct vb_check_rq *rq)
{
	if (!--rq->qp_count)
		set_cq(rq, NULL);
}
