#include "verbs/check/send.h"

#include "verbs/check/buffers.h"
#include "verbs/check/choice.h"
#include "verbs/check/guard.h"
#include "verbs/check/schedule.h"

#include <inttypes.h>

bool vb_send_has_room(struct vb_check_qp *qp, uint32_t count)
{
	if (vb_likely(qp->count + count <= qp->cap.max_send_wr))
		return true;
	if (qp->count && !qp->signaled_count && vb_check_qp_state(qp->ibv) == IBV_QPS_RTS)
		vb_request_report(
			vb_request_on_queue(qp->requests.prev),
			(struct vb_finding){ .kind = VB_FINDING_NEVER_SIGNALED },
			"the send queue is full, and none of its %u requests is signalled, "
			"so it will stay full",
			qp->count);
	return false;
}

static bool is_inline(const struct ibv_send_wr *wr)
{
	return (wr->send_flags & IBV_SEND_INLINE) && vb_opcode_carries(wr->opcode);
}

static uint64_t length_of(const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	return length;
}

/* Whether the device is sure to accept it later. The rest goes to the device at once. */
static bool can_be_held(const struct vb_check_qp *qp, const struct ibv_send_wr *wr)
{
	return (vb_opcode_carries(wr->opcode) || vb_opcode_fetches(wr->opcode)) &&
	       vb_check_qp_can(qp->ibv, wr->opcode, false) &&
	       vb_check_qp_state(qp->ibv) == IBV_QPS_RTS &&
	       (uint32_t)wr->num_sge <= qp->cap.max_send_sge &&
	       (!is_inline(wr) || length_of(wr) <= qp->cap.max_inline_data) &&
	       (qp->ibv->qp_type != IBV_QPT_UD ||
		vb_ah_suits(wr->wr.ud.ah, &vb_qp_of(qp->ibv)->qp));
}

static void enqueue(struct vb_check_request *request)
{
	struct vb_check_qp *qp = request->qp;

	request->position = ++qp->posted;
	if (request->wr.send_flags & IBV_SEND_FENCE)
		qp->fenced_at = request->position;
	vb_list_append(&qp->requests, &request->on_queue);
	vb_list_append(&vb_checker.sends, &request->on_all);
	qp->count++;
	if (request->signaled) {
		qp->signaled_count++;
		vb_request_demand(request, qp->send_cq);
	}
}

/* The program may be setting wr_id for its next batch only in this very thread. */
static int post_extended(struct vb_check_qp *qp, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *ex = (struct ibv_qp_ex *)qp->ibv;
	uint64_t wr_id = ex->wr_id, addr = wr->wr.atomic.remote_addr;
	unsigned flags = ex->wr_flags;

	vb_real.qp.wr_start(ex);
	ex->wr_id = wr->wr_id;
	ex->wr_flags = wr->send_flags;
	if ((unsigned)wr->opcode == VB_WR_FLUSH)
		vb_real.newer.flush(ex, wr->wr.atomic.rkey, addr, wr->wr.atomic.compare_add,
				    (uint8_t)wr->wr.atomic.swap,
				    (uint8_t)(wr->wr.atomic.swap >> 8));
	else
		vb_real.newer.atomic_write(ex, wr->wr.atomic.rkey, addr,
					   &wr->wr.atomic.compare_add);
	if (qp->ibv->qp_type == IBV_QPT_XRC_SEND)
		vb_real.qp.wr_set_xrc_srqn(ex, wr->qp_type.xrc.remote_srqn);
	ex->wr_id = wr_id;
	ex->wr_flags = flags;
	return vb_real.qp.wr_complete(ex);
}

static int post_at_once(struct vb_check_request *request, bool extended)
{
	struct vb_check_qp *qp = request->qp;
	struct ibv_send_wr *bad;
	int err;

	vb_schedule_release(qp);
	if (qp->held)
		err = ENOMEM;
	else if (extended && request->opcode >= VB_WR_FLUSH)
		err = post_extended(qp, &request->wr);
	else
		err = vb_real.verbs.context.ops.post_send(qp->ibv, &request->wr, &bad);
	if (err) {
		vb_request_free(request);
		return err;
	}
	enqueue(request);
	qp->send_cq->awaited += request->signaled;
	return 0;
}

static bool copy_inline(struct vb_check_request *request, const struct ibv_send_wr *wr)
{
	uint8_t *next;

	request->length = length_of(wr);
	if (!vb_request_take_copy(request, VB_COPY_INLINE))
		return false;
	next = request->copy;
	for (const struct ibv_sge *sge = wr->sg_list; sge != wr->sg_list + wr->num_sge; sge++) {
		if (!sge->length)
			continue;
		vb_buffers_judge_source(request, vb_pointer(sge->addr), sge->length);
		next = mempcpy(next, vb_pointer(sge->addr), sge->length);
	}
	request->sges[0] =
		(struct ibv_sge){ (uintptr_t)request->copy, (uint32_t)request->length, 0 };
	request->wr.num_sge = 1;
	return true;
}

/* A benchmark does this, and what such WRITEs carry is overwritten at once. */
static bool rewrites(const struct vb_check_request *request)
{
	const struct vb_check_request *before = vb_request_on_queue(request->on_queue.prev);

	return request->qp->held && request->copy && before->copy_use == VB_COPY_SNAPSHOT &&
	       vb_requests_write_alike(before, request) && vb_guard_agree(before, request);
}

static void take_source(struct vb_check_request *request)
{
	struct vb_place *place = request->place;
	bool steady = true;

	vb_for_each_segment(segment, request)
		if (segment->bytes)
			steady &= vb_buffers_judge_source(request, segment->bytes, segment->length);
	if (steady && (request->probed || (place->expiries < VB_DELAYS && !place->rewrites)))
		vb_guard_source(request);
	if (request->probed && rewrites(request))
		place->rewrites = vb_request_on_queue(request->on_queue.prev)->place->rewrites =
			true;
}

static void take_sink(struct vb_check_request *request)
{
	if (vb_buffers_claim(request) && request->probed && !vb_buffers_are_being_sent(request) &&
	    !vb_finding_is_suppressed(VB_FINDING_EARLY_READ, request->place))
		vb_guard_sink(request);
}

/* A benchmark ends by setting a flag in the last word of what it has been reading. */
static bool sets_flag(const struct vb_check_request *request, const struct vb_check_request *read)
{
	return request->opcode == IBV_WR_RDMA_WRITE && request->length < read->length &&
	       request->wr.wr.rdma.remote_addr + sizeof(uint64_t) >=
		       read->wr.wr.rdma.remote_addr + read->length &&
	       request->length <= sizeof(uint64_t);
}

/* A WRITE or atomic may change the peer's bytes before an earlier READ has taken them. */
static void judge_remote_order(const struct vb_check_request *request)
{
	const struct vb_check_qp *qp = request->qp;
	bool writes = request->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM;
	uint64_t addr =
		writes ? request->wr.wr.rdma.remote_addr : request->wr.wr.atomic.remote_addr;
	uint32_t rkey = writes ? request->wr.wr.rdma.rkey : request->wr.wr.atomic.rkey;

	if (!writes && (request->opcode == IBV_WR_RDMA_READ || !vb_opcode_fetches(request->opcode)))
		return;
	for (const struct vb_check_request *read = qp->held; read; read = vb_request_next(read)) {
		if (read->opcode != IBV_WR_RDMA_READ || read->position < qp->fenced_at ||
		    read->wr.wr.rdma.rkey != rkey ||
		    !vb_ranges_overlap(addr, request->length, read->wr.wr.rdma.remote_addr,
				       read->length))
			continue;
		vb_request_report(request,
				  (struct vb_finding){ .kind = sets_flag(request, read)
								       ? VB_NOTE_SHARED_BUFFER
								       : VB_FINDING_MISSING_FENCE,
						       .other = read->place,
						       .other_label = "the READ was posted at",
						       .addr = addr,
						       .length = request->length },
				  "it changes bytes of the peer's that a READ with wr_id %#" PRIx64
				  " has yet to take, and may pass it",
				  read->wr_id);
		return;
	}
}

static int hold(struct vb_check_request *request, const struct ibv_send_wr *wr)
{
	struct vb_check_qp *qp = request->qp;
	uint64_t bits = vb_choice_draw(request->place);

	request->probed = vb_choice_probes(request->place, bits);
	request->wr.sg_list = request->sges;
	if (!is_inline(wr)) {
		vb_request_locate(request, qp->ibv->pd, wr->sg_list, (uint32_t)wr->num_sge);
	} else if (!copy_inline(request, wr)) {
		vb_request_free(request);
		return ENOMEM;
	}
	enqueue(request);
	if (vb_opcode_fetches(request->opcode))
		take_sink(request);
	else if (!is_inline(wr))
		take_source(request);
	if (qp->held_reads && request->probed)
		judge_remote_order(request);
	vb_schedule_hold(request, bits);
	return 0;
}

int vb_send_post(struct vb_check_qp *qp, const struct ibv_send_wr *wr, struct vb_place *place,
		 bool extended)
{
	bool holds = can_be_held(qp, wr);
	struct vb_check_request *request;

	if (!vb_send_has_room(qp, 1) && vb_check_qp_state(qp->ibv) >= IBV_QPS_RTS &&
	    vb_check_qp_can(qp->ibv, wr->opcode, false))
		return ENOMEM;
	request = vb_request_new(wr->opcode, wr->wr_id, holds ? (uint32_t)wr->num_sge : 0, place);
	if (!request)
		return ENOMEM;
	request->qp = qp;
	request->signaled = qp->signals_all || (wr->send_flags & IBV_SEND_SIGNALED);
	/* Programs that were built long ago have no room for a bind, which ends the structure. */
	memcpy(&request->wr, wr,
	       wr->opcode == IBV_WR_BIND_MW ? sizeof(*wr) : offsetof(struct ibv_send_wr, bind_mw));
	request->wr.wr_id = vb_request_tag(request);
	request->wr.next = NULL;
	if (request->signaled)
		request->wr.send_flags |= IBV_SEND_SIGNALED;
	return holds ? hold(request, wr) : post_at_once(request, extended);
}

int vb_check_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct vb_check_qp *qp = vb_check_qp_of(ibv);
	struct vb_place *place;
	int err;

	if (!qp || !qp->send_cq)
		return vb_real.verbs.context.ops.post_send(ibv, wr, bad);
	err = -vb_verb_check(vb_qp_of(ibv)->object.device, "ibv_post_send");
	/* It waits for another thread's batch, and is refused within this thread's. */
	if (!err && qp->batch && pthread_mutex_lock(&qp->batch_lock))
		err = EINVAL;
	if (!err) {
		vb_check_lock();
		vb_regions_note_dangling();
		place = vb_place_here();
		while (wr && !(err = vb_send_post(qp, wr, place, false)))
			wr = wr->next;
		vb_schedule_posted(qp, place);
		vb_check_unlock();
		if (qp->batch)
			pthread_mutex_unlock(&qp->batch_lock);
	}
	if (err)
		*bad = wr;
	return vb_positive_errno(-err);
}

static void end_request(struct vb_check_request *request)
{
	struct vb_check_qp *qp = request->qp;

	qp->count--;
	if (request->signaled) {
		qp->signaled_count--;
		qp->send_cq->demand--;
		qp->send_cq->awaited -= !request->held;
	}
	vb_buffers_abandon(request);
	vb_request_free(request);
}

void vb_send_retire(struct vb_check_request *request)
{
	struct vb_check_qp *qp = request->qp;
	struct vb_check_request *oldest;

	qp->last_done =
		(__typeof__(qp->last_done)){ request->wr_id, request->length, request->opcode };
	do {
		oldest = vb_request_on_queue(qp->requests.next);
		end_request(oldest);
	} while (oldest != request);
}

void vb_send_discard_all(struct vb_check_qp *qp)
{
	if (qp->count)
		vb_send_retire(vb_request_on_queue(qp->requests.prev));
	if (qp->overtaking.repeat)
		vb_request_free(qp->overtaking.repeat);
	qp->overtaking = (struct vb_overtaking){ 0 };
	qp->held = NULL;
	qp->last_done.length = 0;
	qp->held_reads = 0;
	vb_list_remove(&qp->on_holding);
}
