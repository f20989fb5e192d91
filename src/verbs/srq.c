/* Shared receive queues, plain and XRC. */
#include "util/log.h"
#include "verbs/exports.h"

#include <stdlib.h>

static int destroy_srq(struct vb_object *object)
{
	struct vb_verbs_srq *srq = object->memory;

	if (srq->xrcd) {
		vb_xrc_srq_fini(&srq->xrc);
		srq->xrcd->users--;
	}
	return vb_srq_fini(&srq->srq);
}

static int make_xrc(struct vb_verbs_srq *srq, const struct ibv_context *context,
		    const struct ibv_srq_init_attr_ex *attr)
{
	const uint32_t needed = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	struct vb_pd *pd = srq->srq.pd;
	struct vb_qp_attr slot = { .type = (enum ibv_qp_type)VB_QPT_XRC_SRQ, .srq = &srq->srq };
	int err;

	if ((attr->comp_mask & needed) != needed || !attr->xrcd ||
	    !vb_object_is_of(&vb_xrcd_of(attr->xrcd)->object, vb_context_of(context)) ||
	    !VB_IS_VALID_IN(vb_cq_of(attr->cq), context))
		return vb_refuse(EINVAL, "an XRC SRQ needs an XRC domain and a CQ of its context");
	slot.recv_cq = &vb_cq_of(attr->cq)->cq;
	slot.xrcd = vb_xrcd_of(attr->xrcd)->domain;
	err = vb_qp_init(&srq->xrc, pd, &slot);
	if (!err) {
		srq->xrcd = vb_xrcd_of(attr->xrcd);
		srq->xrcd->users++;
	}
	return err;
}

static int init_srq(struct vb_verbs_srq *srq, const struct ibv_context *context,
		    struct ibv_srq_init_attr_ex *attr)
{
	enum ibv_srq_type type =
		attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
	int err;

	if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC)
		return vb_refuse(EOPNOTSUPP, "there is no tag matching");
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) ||
	    !VB_IS_VALID_IN(vb_pd_of(attr->pd), context))
		return vb_refuse(EINVAL, "an SRQ needs a PD of its context");
	err = vb_srq_init(&srq->srq, vb_pd_of(attr->pd)->pd, &attr->attr);
	if (!err && type == IBV_SRQT_XRC) {
		err = make_xrc(srq, context, attr);
		if (err)
			vb_srq_fini(&srq->srq);
	}
	return err;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct vb_verbs_srq *srq = vb_object_begin(context, "ibv_create_srq", sizeof(*srq));
	int err;

	if (!srq)
		return NULL;
	err = init_srq(srq, context, attr);
	if (!err)
		srq->ibv = (struct ibv_srq){
			.context = context,
			.srq_context = attr->srq_context,
			.pd = attr->pd,
			.handle = vb_object_add(&srq->object, context, srq, destroy_srq),
			.mutex = PTHREAD_MUTEX_INITIALIZER,
			.cond = PTHREAD_COND_INITIALIZER,
		};
	srq->object.type = VB_OBJECT_SRQ;
	return vb_object_finish(context, srq, err);
}

VB_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex ex = {
		.srq_context = attr->srq_context,
		.attr = attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_srq *srq = vb_context_of(pd->context)->verbs.create_srq_ex(pd->context, &ex);

	attr->attr = ex.attr;
	return srq;
}

static int lock_srq(struct vb_verbs_srq *srq, const char *verb)
{
	return VB_IS_VALID(srq, srq->object.device) ? vb_verb_lock(srq->object.device, verb)
						    : -EINVAL;
}

VB_EXPORT int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct vb_verbs_srq *srq = vb_srq_of(ibv);
	int err = lock_srq(srq, __func__);

	if (!err) {
		err = vb_srq_modify(&srq->srq, attr, mask);
		vb_verb_unlock(srq->object.device);
	}
	return vb_positive_errno(err);
}

VB_EXPORT int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	struct vb_verbs_srq *srq = vb_srq_of(ibv);
	int err = lock_srq(srq, __func__);

	if (!err) {
		vb_srq_query(&srq->srq, attr);
		vb_verb_unlock(srq->object.device);
	}
	return vb_positive_errno(err);
}

VB_EXPORT int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct vb_object *object = &vb_srq_of(ibv)->object;
	int err = vb_object_release(object, __func__, ibv->handle);

	if (!err && object->memory) {
		vb_events_await_acks(&ibv->mutex, &ibv->cond, &ibv->events_completed,
				     object->events_taken);
		free(object->memory);
	}
	return vb_positive_errno(err);
}

static int get_srq_num(struct ibv_srq *ibv, uint32_t *number)
{
	struct vb_verbs_srq *srq = vb_srq_of(ibv);

	if (!srq->xrcd)
		return vb_positive_errno(-EOPNOTSUPP);
	*number = srq->xrc.qpn;
	return 0;
}

static int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct vb_verbs_srq *srq = vb_srq_of(ibv);
	int err = vb_verb_check(srq->object.device, "ibv_post_srq_recv");

	if (vb_unlikely(err))
		*bad = wr;
	return vb_positive_errno(err ? err : vb_srq_post(&srq->srq, wr, bad));
}

void vb_srq_fill_ops(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
