#include "verbs/check/backlog.h"

#include <stdlib.h>

#define BATCH 32

/* One of the device's completions may stand for two. */
static bool make_room(struct vb_check_cq *cq, uint32_t more)
{
	uint32_t size = (uint32_t)vb_pow2_ceil(cq->count + 2 * more);
	struct vb_check_cqe *ring;

	if (vb_likely(size <= cq->size))
		return true;
	ring = malloc(size * sizeof(*ring));
	if (!ring)
		return false;
	for (uint32_t i = 0; i < cq->count; i++)
		ring[i] = *vb_backlog_at(cq, i);
	free(cq->backlog);
	cq->backlog = ring;
	cq->first = 0;
	cq->size = size;
	return true;
}

static enum ibv_wc_opcode completion_opcode(unsigned opcode)
{
	if (opcode == IBV_WR_RDMA_READ)
		return IBV_WC_RDMA_READ;
	return opcode <= IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
}

/* Adds a completion for the request, with the times of `like`. */
static void add_for(const struct vb_check_request *request, enum ibv_wc_status status,
		    const struct vb_check_cqe *like)
{
	struct vb_check_cq *cq = request->qp->send_cq;
	struct vb_check_cqe *cqe;

	if (status == IBV_WC_SUCCESS && !request->signaled)
		return;
	cqe = vb_backlog_at(cq, cq->count++);
	*cqe = *like;
	cqe->wc = (struct ibv_wc){ .wr_id = vb_request_tag(request),
				   .status = status,
				   .opcode = completion_opcode(request->opcode),
				   .byte_len = (uint32_t)request->length,
				   .qp_num = request->qp->ibv->qp_num };
}

void vb_backlog_invent(const struct vb_check_request *request, enum ibv_wc_status status)
{
	if (make_room(request->qp->send_cq, 1))
		add_for(request, status, &(struct vb_check_cqe){ 0 });
	vb_check_cq_fire(request->qp->send_cq);
}

/*
 * The repeated READ completes for the READ and its follower, unless one of those fails.
 * Returns whether the completion is the program's to see.
 */
VB_COLD static bool follow_overtaking(struct vb_check_request *request,
				      const struct vb_check_cqe *cqe)
{
	struct vb_overtaking *overtaking = &request->qp->overtaking;
	enum ibv_wc_status status = cqe->wc.status;

	if (request == overtaking->repeat) {
		if (overtaking->read) {
			add_for(overtaking->read, status, cqe);
			add_for(overtaking->follower, status ? IBV_WC_WR_FLUSH_ERR : status, cqe);
		}
		vb_request_free(request);
		*overtaking = (struct vb_overtaking){ 0 };
		return false;
	}
	if (request != overtaking->read && request != overtaking->follower)
		return true;
	/* They are posted unsignalled, but the QP may signal all. */
	if (status == IBV_WC_SUCCESS)
		return false;
	if (request == overtaking->follower)
		add_for(overtaking->read, IBV_WC_SUCCESS, cqe);
	overtaking->read = overtaking->follower = NULL;
	return true;
}

static void absorb(struct vb_check_cq *cq, const struct ibv_wc *wc, uint64_t stamp,
		   uint64_t wallclock)
{
	struct vb_check_request *request = vb_request_of_tag(wc->wr_id);
	struct vb_check_cqe cqe = { *wc, stamp, wallclock };

	if (!request || (request->qp && vb_unlikely(request->qp->overtaking.repeat) &&
			 !follow_overtaking(request, &cqe)))
		return;
	if (request->rq)
		vb_request_judge_arrival(request, &cqe.wc);
	*vb_backlog_at(cq, cq->count++) = cqe;
}

/* Only the extended calls give the times. */
static int fetch_stamped(struct vb_check_cq *cq)
{
	struct ibv_cq_ex *ex = (struct ibv_cq_ex *)cq->ibv;
	uint64_t wr_id = ex->wr_id;
	enum ibv_wc_status status = ex->status;
	int err = vb_real.cq.start_poll(ex, NULL);

	if (err)
		return err == ENOENT ? 0 : -err;
	ex->wr_id = wr_id;
	ex->status = status;
	absorb(cq, &vb_cq_of(ex)->current, vb_real.cq.read_completion_ts(ex),
	       vb_real.cq.read_completion_wallclock_ns(ex));
	vb_real.cq.end_poll(ex);
	return 1;
}

static int fetch(struct vb_check_cq *cq, int most)
{
	struct ibv_wc wc[BATCH];
	int count;

	if (!make_room(cq, (uint32_t)most))
		return -ENOMEM;
	if (cq->stamped)
		return fetch_stamped(cq);
	count = vb_real.verbs.context.ops.poll_cq(cq->ibv, most, wc);
	for (int i = 0; i < count; i++)
		absorb(cq, &wc[i], 0, 0);
	return count;
}

int vb_backlog_fetch(struct vb_check_cq *cq, int most)
{
	int count;

	while ((count = fetch(cq, VB_MIN(most, BATCH))) == (cq->stamped ? 1 : BATCH) &&
	       (most -= count) > 0)
		;
	return VB_MIN(count, 0);
}

void vb_backlog_drain(struct vb_check_cq *cq)
{
	if (cq)
		vb_backlog_fetch(cq, cq->ibv->cqe + 1);
}

struct vb_check_cqe *vb_backlog_pop(struct vb_check_cq *cq)
{
	struct vb_check_cqe *cqe = vb_backlog_at(cq, 0);

	cq->first = --cq->count ? cq->first + 1 : 0;
	if (cq->unannounced && !--cq->unannounced)
		vb_list_remove(&cq->on_unannounced);
	return cqe;
}

bool vb_backlog_promote_receive(struct vb_check_cq *cq)
{
	for (uint32_t i = 0; i < cq->count && !vb_backlog_at(cq, i)->wc.status; i++) {
		struct vb_check_cqe cqe = *vb_backlog_at(cq, i);

		if (!(cqe.wc.opcode & IBV_WC_RECV))
			continue;
		for (; i; i--)
			*vb_backlog_at(cq, i) = *vb_backlog_at(cq, i - 1);
		*vb_backlog_at(cq, 0) = cqe;
		return true;
	}
	return false;
}

void vb_backlog_tidy(struct vb_check_cq *cq)
{
	uint32_t kept = 0, unannounced = 0;

	if (!cq)
		return;
	for (uint32_t i = 0; i < cq->count; i++) {
		if (!vb_request_of_tag(vb_backlog_at(cq, i)->wc.wr_id))
			continue;
		unannounced += i < cq->unannounced;
		*vb_backlog_at(cq, kept++) = *vb_backlog_at(cq, i);
	}
	cq->count = kept;
	cq->unannounced = unannounced;
	if (!unannounced)
		vb_list_remove(&cq->on_unannounced);
}

void vb_backlog_drain_all(void)
{
	vb_list_for_each(node, &vb_checker.records) {
		struct vb_check_cq *cq = vb_container_of(node, struct vb_check_cq, record.link);

		if (cq->record.type == VB_CHECK_CQ)
			vb_backlog_drain(cq);
	}
}
