#include "verbs/check/queues.h"

#include "verbs/check/backlog.h"
#include "verbs/check/lifetime.h"
#include "verbs/check/poll.h"
#include "verbs/check/receive.h"
#include "verbs/check/send.h"
#include "verbs/check/wr.h"

#include <stdio.h>
#include <stdlib.h>

/* As rdma-core's mlx5 driver reckons: a request's headers, the most for it, and for all of them. */
#define CONNECTX_HEADERS 192
#define CONNECTX_UD_HEADERS 64
#define CONNECTX_INLINE_HEADER 4
#define CONNECTX_REQUEST_UNIT 64
#define CONNECTX_REQUEST_BYTES 1024
#define CONNECTX_QUEUE_BYTES (2 << 20)
static_assert(VB_MAX_SGE <= 30, "a request with more SGEs than ConnectX takes needs a note");

#define STAMPS (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

struct ibv_cq_ex *vb_check_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct vb_check_cq *cq = malloc(sizeof(*cq));
	struct ibv_cq_ex *ex = cq ? vb_real.verbs.create_cq_ex(context, attr) : NULL;

	if (!ex) {
		free(cq);
		return NULL;
	}
	*cq = (struct vb_check_cq){
		.ibv = ibv_cq_ex_to_cq(ex),
		.stamped = attr->wc_flags & STAMPS,
		.ignores_overrun = (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) &&
				   (attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN),
		.poll_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	vb_list_init(&cq->on_unannounced);
	vb_check_lock();
	vb_check_record_add(&cq->record, VB_CHECK_CQ, &vb_cq_of(ex)->object);
	vb_check_fill_cq_ops(ex);
	vb_check_unlock();
	return ex;
}

static void note_limits(const struct vb_check_qp *qp, const struct ibv_qp_cap *asked)
{
	uint32_t headers = qp->ibv->qp_type == IBV_QPT_UD ? CONNECTX_UD_HEADERS : CONNECTX_HEADERS;
	uint32_t most_inline = CONNECTX_REQUEST_BYTES - headers - CONNECTX_INLINE_HEADER;
	uint64_t data = VB_MAX(asked->max_send_sge * sizeof(struct ibv_sge),
			       asked->max_inline_data + CONNECTX_INLINE_HEADER);
	uint64_t most_requests =
		CONNECTX_QUEUE_BYTES / vb_align_up(headers + data, CONNECTX_REQUEST_UNIT);
	struct vb_finding note = { .kind = VB_NOTE_NIC_LIMIT,
				   .place = qp->record.created_at,
				   .place_label = "made at",
				   .qpn = qp->ibv->qp_num };

	if (asked->max_inline_data > most_inline)
		snprintf(note.text, sizeof(note.text),
			 "the QP takes %u bytes of inline data, and ConnectX at most %u",
			 asked->max_inline_data, most_inline);
	else if (asked->max_send_wr > most_requests)
		snprintf(note.text, sizeof(note.text),
			 "the send queue takes %u requests of %u SGEs or %u bytes inline, and "
			 "ConnectX at most %u such",
			 asked->max_send_wr, asked->max_send_sge, asked->max_inline_data,
			 (unsigned)most_requests);
	else
		return;
	vb_finding_report(&note);
}

static void init_rq(struct vb_check_rq *rq, struct ibv_pd *pd, struct ibv_qp *qp, uint32_t asked,
		    uint32_t max_sge)
{
	*rq = (struct vb_check_rq){ .asked = asked, .max_sge = max_sge, .qp = qp, .pd = pd };
	vb_list_init(&rq->requests);
}

struct ibv_srq *vb_check_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	uint32_t asked = attr->attr.max_wr;
	struct vb_check_srq *srq = malloc(sizeof(*srq));
	struct ibv_srq *ibv = srq ? vb_real.verbs.create_srq_ex(context, attr) : NULL;

	if (!ibv) {
		free(srq);
		return NULL;
	}
	init_rq(&srq->rq, ibv->pd, NULL, asked, attr->attr.max_sge);
	vb_check_lock();
	vb_check_record_add(&srq->record, VB_CHECK_SRQ, &vb_srq_of(ibv)->object);
	if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) && attr->srq_type == IBV_SRQT_XRC)
		vb_receive_attach(&srq->rq, vb_check_cq_of(attr->cq));
	vb_check_unlock();
	return ibv;
}

static bool add_qp(struct vb_check_qp *qp, const struct ibv_qp_cap *asked)
{
	struct ibv_qp *ibv = qp->ibv;

	vb_list_init(&qp->requests);
	vb_list_init(&qp->on_holding);
	init_rq(&qp->own_rq, ibv->pd, ibv, asked->max_recv_wr, qp->cap.max_recv_sge);
	if (ibv_qp_to_qp_ex(ibv) && !vb_batch_init(qp))
		return false;
	vb_check_record_add(&qp->record, VB_CHECK_QP, &vb_qp_of(ibv)->object);
	qp->send_cq = vb_check_cq_of(ibv->send_cq);
	qp->rq = &qp->own_rq;
	if (ibv->qp_type != IBV_QPT_XRC_SEND) {
		qp->recv_cq = vb_check_cq_of(ibv->recv_cq);
		qp->rq = ibv->srq ? &vb_check_srq_of(ibv->srq)->rq : qp->rq;
	}
	vb_receive_attach(qp->rq, qp->recv_cq);
	note_limits(qp, asked);
	return true;
}

struct ibv_qp *vb_check_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_cap asked = attr->cap;
	struct ibv_qp *ibv = vb_real.verbs.create_qp_ex(context, attr);
	struct vb_check_qp *qp;
	bool added;

	if (!ibv || attr->qp_type == IBV_QPT_XRC_RECV)
		return ibv;
	qp = calloc(1, sizeof(*qp));
	added = qp != NULL;
	if (qp) {
		*qp = (struct vb_check_qp){ .ibv = ibv,
					    .cap = attr->cap,
					    .signals_all = attr->sq_sig_all };
		vb_check_lock();
		added = add_qp(qp, &asked);
		vb_check_unlock();
	}
	if (added)
		return ibv;
	free(qp);
	ibv_destroy_qp(ibv);
	return vb_null_with_errno(-ENOMEM);
}

void vb_queues_prepare_reset(struct vb_check_qp *qp)
{
	vb_backlog_drain(qp->recv_cq);
}

void vb_queues_reset(struct vb_check_qp *qp)
{
	vb_send_discard_all(qp);
	vb_receive_discard_all(&qp->own_rq);
	for (uint32_t i = 0; qp->rq != &qp->own_rq && i < qp->recv_cq->count; i++) {
		const struct ibv_wc *wc = &vb_backlog_at(qp->recv_cq, i)->wc;
		struct vb_check_request *request = vb_request_of_tag(wc->wr_id);

		if (request && wc->qp_num == qp->ibv->qp_num)
			vb_receive_discard(request);
	}
	vb_backlog_tidy(qp->send_cq);
	vb_backlog_tidy(qp->recv_cq);
}

static void end_rq(struct vb_check_rq *rq)
{
	struct vb_check_cq *cq = rq->cq;

	vb_receive_discard_all(rq);
	vb_backlog_tidy(cq);
	if (rq->bounce_mr)
		ibv_dereg_mr(rq->bounce_mr);
}

void vb_queues_forget(struct vb_check_record *record)
{
	struct vb_check_qp *qp = (struct vb_check_qp *)record;
	struct vb_check_cq *cq = (struct vb_check_cq *)record;

	vb_list_remove(&record->link);
	if (record->object->check == record)
		record->object->check = NULL;
	switch (record->type) {
	case VB_CHECK_REGION:
		vb_lifetime_end_region((struct vb_check_region *)record);
		break;
	case VB_CHECK_CQ:
		vb_list_remove(&cq->on_unannounced);
		free(cq->backlog);
		break;
	case VB_CHECK_SRQ:
		end_rq(&((struct vb_check_srq *)record)->rq);
		break;
	case VB_CHECK_QP:
		vb_queues_reset(qp);
		end_rq(&qp->own_rq);
		vb_receive_detach(qp->rq);
		vb_batch_fini(qp);
		break;
	}
	free(record);
}
