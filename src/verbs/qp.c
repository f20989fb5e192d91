/* Making, changing and destroying QPs. */
#include "device/datagram.h"
#include "device/route.h"
#include "util/log.h"
#include "verbs/exports.h"
#include "verbs/xrc_target.h"

#include <stdlib.h>

#define KNOWN_FIELDS                                                                               \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |             \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

/* Up to TSO, a bit of send_ops_flags is its opcode's. FLUSH and ATOMIC WRITE came later. */
#define PLAIN_SEND_OPS 0x7ff
#define SEND_OP_FLUSH (1 << 11)
#define SEND_OP_ATOMIC_WRITE (1 << 12)

static uint32_t operations_from(uint64_t send_ops)
{
	if (send_ops >= SEND_OP_ATOMIC_WRITE << 1)
		return UINT32_MAX;
	return (uint32_t)(send_ops & PLAIN_SEND_OPS) |
	       (send_ops & SEND_OP_FLUSH ? UINT32_C(1) << VB_WR_FLUSH : 0) |
	       (send_ops & SEND_OP_ATOMIC_WRITE ? UINT32_C(1) << VB_WR_ATOMIC_WRITE : 0);
}

static int destroy_qp(struct vb_object *object)
{
	struct vb_verbs_qp *qp = object->memory;
	struct vb_addr group;

	if (qp->xrcd) {
		vb_xrc_target_close(qp);
		qp->xrcd->users--;
		return 0;
	}
	while (qp->ibv.qp_type == IBV_QPT_UD && !vb_load(&object->device->dead) &&
	       vb_datagram_group_of(object->device, qp->qp.qpn, &group) &&
	       vb_datagram_detach(object->device, &qp->qp, &group) == 0)
		;
	vb_qp_fini(&qp->qp);
	return 0;
}

static int check_attr(const struct ibv_qp_init_attr_ex *attr, const struct ibv_context *context)
{
	bool xrc_recv = attr->qp_type == IBV_QPT_XRC_RECV;

	if ((attr->comp_mask & ~(uint32_t)KNOWN_FIELDS) ||
	    ((attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr->create_flags))
		return vb_refuse(EOPNOTSUPP, "a QP cannot have these creation flags or fields");
	if (xrc_recv)
		return (attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) && attr->xrcd ? 0 : -EINVAL;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) ||
	    !VB_IS_VALID_IN(vb_pd_of(attr->pd), context) ||
	    (attr->send_cq && !VB_IS_VALID_IN(vb_cq_of(attr->send_cq), context)) ||
	    (attr->recv_cq && !VB_IS_VALID_IN(vb_cq_of(attr->recv_cq), context)) ||
	    (attr->srq && !VB_IS_VALID_IN(vb_srq_of(attr->srq), context)))
		return vb_refuse(EINVAL,
				 "a QP's PD, CQ or SRQ is not valid, or of another context");
	if (attr->srq && vb_srq_of(attr->srq)->xrcd && attr->qp_type != IBV_QPT_XRC_SEND)
		return vb_refuse(EINVAL, "an XRC SRQ belongs to no QP");
	return attr->qp_type == VB_QPT_XRC_SRQ ? -EINVAL : 0;
}

static int init_qp(struct vb_verbs_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct vb_qp_attr wanted = { .type = attr->qp_type,
				     .cap = attr->cap,
				     .signal_all = attr->sq_sig_all };
	int err;

	wanted.send_cq = attr->send_cq ? &vb_cq_of(attr->send_cq)->cq : NULL;
	wanted.recv_cq = attr->recv_cq ? &vb_cq_of(attr->recv_cq)->cq : NULL;
	wanted.srq = attr->srq ? &vb_srq_of(attr->srq)->srq : NULL;
	err = vb_qp_init(&qp->qp, vb_pd_of(attr->pd)->pd, &wanted);
	if (err || !(attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		return err;
	qp->wr_operations = operations_from(attr->send_ops_flags);
	if (qp->wr_operations & ~qp->qp.sq.operations) {
		vb_qp_fini(&qp->qp);
		return vb_refuse(EOPNOTSUPP,
				 "this type of QP cannot do all of send_ops_flags %#llx",
				 (unsigned long long)attr->send_ops_flags);
	}
	vb_wr_fill_ops(&qp->ex);
	return 0;
}

static void add_qp(struct vb_verbs_qp *qp, struct ibv_context *context, enum ibv_qp_type type,
		   void *qp_context)
{
	qp->ibv = (struct ibv_qp){
		.context = context,
		.qp_context = qp_context,
		.handle = vb_object_add(&qp->object, context, qp, destroy_qp),
		.qp_num = qp->qp.qpn,
		.qp_type = type,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	qp->object.type = VB_OBJECT_QP;
}

/* A handle on the receiving XRC QP with that number, or on a new one if `qpn` is NULL. */
static int hold_target(struct vb_verbs_qp *qp, struct ibv_xrcd *xrcd, const uint32_t *qpn)
{
	int err;

	qp->xrcd = vb_xrcd_of(xrcd);
	if (!vb_object_is_of(&qp->xrcd->object, qp->object.context))
		err = vb_refuse(EINVAL, "the XRC domain is of another context");
	else
		err = qpn ? vb_xrc_target_open(qp, *qpn) : vb_xrc_target_create(qp);
	if (err)
		vb_list_remove(&qp->object.link);
	else
		qp->xrcd->users++;
	return err;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct vb_verbs_qp *qp = vb_object_begin(context, "ibv_create_qp", sizeof(*qp));
	bool is_target = attr->qp_type == IBV_QPT_XRC_RECV;
	int err;

	if (!qp)
		return NULL;
	err = check_attr(attr, context);
	if (!err && !is_target)
		err = init_qp(qp, attr);
	if (err)
		return vb_object_finish(context, qp, err);
	add_qp(qp, context, attr->qp_type, attr->qp_context);
	attr->cap = qp->qp.attr.cap;
	/* A receiving XRC QP has no use for these, but librdmacm reads its PD back from here. */
	qp->ibv.pd = attr->pd;
	qp->ibv.send_cq = attr->send_cq;
	qp->ibv.recv_cq = attr->recv_cq;
	qp->ibv.srq = attr->srq;
	return vb_object_finish(context, qp, is_target ? hold_target(qp, attr->xrcd, NULL) : 0);
}

VB_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex ex = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = vb_context_of(pd->context)->verbs.create_qp_ex(pd->context, &ex);

	attr->cap = ex.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct vb_verbs_qp *qp = vb_object_begin(context, "ibv_open_qp", sizeof(*qp));

	if (!qp)
		return NULL;
	if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV ||
	    !attr->xrcd)
		return vb_object_finish(context, qp, -EINVAL);
	add_qp(qp, context, attr->qp_type,
	       attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
	return vb_object_finish(context, qp, hold_target(qp, attr->xrcd, &attr->qp_num));
}

VB_EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *ibv)
{
	return vb_qp_of(ibv)->ex.wr_start ? &vb_qp_of(ibv)->ex : NULL;
}

static int lock_qp(struct vb_verbs_qp *qp, const char *verb)
{
	return VB_IS_VALID(qp, qp->object.device) ? vb_verb_lock(qp->object.device, verb) : -EINVAL;
}

static int modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct vb_verbs_qp *qp = vb_qp_of(ibv);
	int err = mask & IBV_QP_RATE_LIMIT ? -EOPNOTSUPP : lock_qp(qp, "ibv_modify_qp");

	if (err)
		return vb_positive_errno(err);
	err = qp->xrcd ? vb_xrc_target_modify(qp, attr, mask) : vb_qp_modify(&qp->qp, attr, mask);
	if (!err && (mask & IBV_QP_STATE))
		ibv->state = attr->qp_state;
	vb_verb_unlock(qp->object.device);
	return vb_positive_errno(err);
}

VB_EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	return vb_checking ? vb_check_modify_qp(ibv, attr, mask, modify_qp)
			   : modify_qp(ibv, attr, mask);
}

VB_EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
			   struct ibv_qp_init_attr *init)
{
	struct vb_verbs_qp *qp = vb_qp_of(ibv);
	struct ibv_qp_attr now;
	int err = lock_qp(qp, __func__);

	if (err)
		return vb_positive_errno(err);
	if (qp->xrcd)
		err = vb_xrc_target_query(qp, &now);
	else
		vb_qp_query(&qp->qp, &now);
	if (!err && (mask & IBV_QP_STATE))
		ibv->state = now.qp_state;
	vb_verb_unlock(qp->object.device);
	if (err)
		return vb_positive_errno(err);
	/* A program from before `rate_limit` has no room for it. */
	memcpy(attr, &now,
	       mask & IBV_QP_RATE_LIMIT ? sizeof(now) : offsetof(struct ibv_qp_attr, rate_limit));
	if (init)
		*init = (struct ibv_qp_init_attr){
			ibv->qp_context, ibv->send_cq, ibv->recv_cq,	    ibv->srq,
			now.cap,	 ibv->qp_type, qp->qp.sq.signal_all
		};
	return 0;
}

static bool is_attached(struct vb_verbs_qp *qp)
{
	struct vb_addr group;

	return qp->ibv.qp_type == IBV_QPT_UD && !vb_load(&qp->object.device->dead) &&
	       vb_datagram_group_of(qp->object.device, qp->qp.qpn, &group);
}

VB_EXPORT int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct vb_object *object = &vb_qp_of(ibv)->object;
	int err = is_attached(vb_qp_of(ibv))
			  ? vb_refuse(EBUSY, "a QP is still attached to a multicast group")
			  : vb_object_release(object, __func__, ibv->handle);

	if (!err && object->memory) {
		vb_events_await_acks(&ibv->mutex, &ibv->cond, &ibv->events_completed,
				     object->events_taken);
		free(object->memory);
	}
	return vb_positive_errno(err);
}

static int change_group(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid,
			const char *verb,
			int (*change)(struct vb_device *, struct vb_qp *, const struct vb_addr *))
{
	struct vb_verbs_qp *qp = vb_qp_of(ibv);
	struct vb_device *device = qp->object.device;
	struct vb_addr group;
	int err = lock_qp(qp, verb);

	if (err)
		return vb_positive_errno(err);
	memcpy(&group, gid, sizeof(group));
	if (device->nic.hca.kind == VB_KIND_IWARP)
		err = -EOPNOTSUPP;
	else if (device->nic.hca.kind == VB_KIND_IB &&
		 (lid < VB_FIRST_MULTICAST_LID || lid == 0xffff))
		err = vb_refuse(EINVAL, "%#x is no multicast LID", lid);
	else
		err = qp->xrcd ? -EINVAL : change(device, &qp->qp, &group);
	vb_verb_unlock(device);
	return vb_positive_errno(err);
}

VB_EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_group(qp, gid, lid, __func__, vb_datagram_attach);
}

VB_EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return change_group(qp, gid, lid, __func__, vb_datagram_detach);
}

/* Only the last word of a message is sure to land last. */
VB_EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp VB_UNUSED,
					 enum ibv_wr_opcode op VB_UNUSED, uint32_t flags VB_UNUSED)
{
	return 0;
}

void vb_qp_fill_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}
