/* Completion queues, classic and extended. */
#include "util/log.h"
#include "verbs/exports.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>

/*
 * A thread that has polled this often in vain may be keeping its peer off the processor. With a
 * NIC nobody would need the processor, so programs do not think of giving it up.
 */
#define POLLS_BEFORE_YIELD 16384
#define ASSISTED_POLL_WEIGHT 64
/* One that has polled this often will probably go on, and can copy for its peers. */
#define POLLS_BEFORE_INVITING 64

#define STAMP_FIELDS                                                                               \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

static _Thread_local uint32_t empty_polls __attribute__((tls_model("initial-exec")));

VB_OUT_OF_LINE static void serve_bounce(struct vb_nic *nic)
{
	if (!vb_loop_try_lock(nic->loop))
		return;
	vb_bounce_serve(&nic->ipc->self.block->bounce, nic->hca.mem_ref.queue_mem);
	vb_loop_unlock(nic->loop);
	/* Still polling, and to some purpose. */
	empty_polls = POLLS_BEFORE_INVITING;
}

static int poll_idly(struct vb_verbs_cq *cq, int most, struct ibv_wc *wc, vb_time *stamps)
{
	struct vb_nic *nic = &cq->object.device->nic;
	struct vb_bounce *bounce = &nic->ipc->self.block->bounce;
	struct vb_loop *loop = nic->loop;

	if (vb_unlikely(vb_bounce_is_offered(bounce)))
		serve_bounce(nic);
	else if (empty_polls >= POLLS_BEFORE_INVITING)
		vb_bounce_invite(bounce);

	/* A program that has armed the CQ is about to sleep, and leaves progress to our thread. */
	if (vb_load(&loop->has_pollers) && vb_load(&cq->cq.shared->arming) == VB_UNARMED) {
		if (vb_loop_assist(loop)) {
			empty_polls = 0;
			return vb_cq_poll(&cq->cq, most, wc, stamps);
		}
		empty_polls += ASSISTED_POLL_WEIGHT;
	}
	if (vb_unlikely(++empty_polls >= POLLS_BEFORE_YIELD)) {
		empty_polls = 0;
		sched_yield();
		/* "Empty" must not be a whole time slice old: the program may act on it. */
		return vb_cq_poll(&cq->cq, most, wc, stamps);
	}
	return 0;
}

static int poll_some(struct vb_verbs_cq *cq, int most, struct ibv_wc *wc, vb_time *stamps)
{
	int count = vb_verb_check(cq->object.device, "ibv_poll_cq");

	if (vb_unlikely(count))
		return -vb_positive_errno(count);
	count = vb_cq_poll(&cq->cq, most, wc, stamps);
	if (!count)
		return poll_idly(cq, most, wc, stamps);
	empty_polls = 0;
	return count;
}

VB_FLATTEN static int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	return poll_some(vb_cq_of(ibv), most, wc, NULL);
}

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct vb_verbs_cq *cq = vb_cq_of(ibv);
	int err = vb_verb_check(cq->object.device, "ibv_req_notify_cq");

	if (!err && ibv->channel) {
		vb_cq_arm(&cq->cq, solicited_only);
		vb_stop_assisting(cq->object.device);
	}
	return vb_positive_errno(err);
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct vb_verbs_cq *cq = vb_cq_of(ex);
	int count = poll_some(cq, 1, &cq->current, &cq->stamp);

	if (count <= 0)
		return count ? -count : ENOENT;
	ex->wr_id = cq->current.wr_id;
	ex->status = cq->current.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	vb_spin_unlock(&vb_cq_of(ex)->poll_lock);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int err;

	if (vb_unlikely(attr && attr->comp_mask))
		return EINVAL;
	vb_spin_lock(&vb_cq_of(ex)->poll_lock);
	err = next_poll(ex);
	if (err)
		end_poll(ex);
	return err;
}

#define READER(type, name, field)                                                                  \
	static type read_##name(struct ibv_cq_ex *ex)                                              \
	{                                                                                          \
		return (type)vb_cq_of(ex)->field;                                                  \
	}
READER(enum ibv_wc_opcode, opcode, current.opcode)
READER(uint32_t, vendor_err, current.vendor_err)
READER(uint32_t, byte_len, current.byte_len)
READER(__be32, imm_data, current.imm_data)
READER(uint32_t, qp_num, current.qp_num)
READER(uint32_t, src_qp, current.src_qp)
READER(unsigned, wc_flags, current.wc_flags)
READER(uint32_t, slid, current.slid)
READER(uint8_t, sl, current.sl)
READER(uint8_t, dlid_path_bits, current.dlid_path_bits)
READER(uint64_t, completion_ts, stamp)

static uint64_t read_wallclock(struct ibv_cq_ex *ex)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return (uint64_t)(wall.tv_sec * VB_SECOND + wall.tv_nsec -
			  (vb_now() - vb_cq_of(ex)->stamp));
}

static int destroy_cq(struct vb_object *object)
{
	struct vb_verbs_cq *cq = object->memory;

	if (!cq->cq.users && cq->ibv.channel)
		vb_channel_remove_cq(vb_channel_of(cq->ibv.channel), cq);
	if (!cq->cq.users && cq->parent)
		cq->parent->users--;
	return vb_cq_fini(&cq->cq);
}

static int check_attr(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
		      uint32_t flags)
{
	if (attr->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return vb_refuse(EINVAL, "unknown comp_mask %#x for a CQ", attr->comp_mask);
	if ((flags & ~(uint32_t)KNOWN_FLAGS) ||
	    (attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | STAMP_FIELDS)))
		return vb_refuse(EOPNOTSUPP, "a CQ cannot have these flags or fields");
	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return vb_refuse(EINVAL, "there is no completion vector %d",
				 (int)attr->comp_vector);
	if (attr->channel &&
	    !vb_object_is_of(&vb_channel_of(attr->channel)->object, vb_context_of(context)))
		return vb_refuse(EBADF, "the completion channel is of another context");
	if ((attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) &&
	    !VB_IS_VALID_IN(vb_pd_of(attr->parent_domain), context))
		return vb_refuse(EINVAL, "the CQ's parent domain is not valid");
	return 0;
}

static void fill_in(struct vb_verbs_cq *cq, struct ibv_context *context,
		    const struct ibv_cq_init_attr_ex *attr)
{
	cq->ex = (struct ibv_cq_ex){
		.context = context,
		.channel = attr->channel,
		.cq_context = attr->cq_context,
		.handle = vb_object_add(&cq->object, context, cq, destroy_cq),
		.cqe = (int)cq->cq.capacity,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
		.start_poll = start_poll,
		.next_poll = next_poll,
		.end_poll = end_poll,
		.read_opcode = read_opcode,
		.read_vendor_err = read_vendor_err,
		.read_byte_len = read_byte_len,
		.read_imm_data = read_imm_data,
		.read_qp_num = read_qp_num,
		.read_src_qp = read_src_qp,
		.read_wc_flags = read_wc_flags,
		.read_slid = read_slid,
		.read_sl = read_sl,
		.read_dlid_path_bits = read_dlid_path_bits,
		.read_completion_ts = read_completion_ts,
		.read_completion_wallclock_ns = read_wallclock,
	};
	cq->object.type = VB_OBJECT_CQ;
	if (attr->channel)
		vb_channel_add_cq(vb_channel_of(attr->channel), cq);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		cq->parent = vb_pd_of(attr->parent_domain);
		cq->parent->users++;
	}
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct vb_verbs_cq *cq = vb_object_begin(context, "ibv_create_cq", sizeof(*cq));
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct vb_cq_attr wanted = {
		.capacity = (int)attr->cqe,
		.channel = attr->channel ? vb_channel_of(attr->channel)->ipc.name : 0,
		.stamped = attr->wc_flags & STAMP_FIELDS,
		.ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
	};
	int err;

	if (!cq)
		return NULL;
	err = check_attr(context, attr, flags);
	if (!err)
		err = vb_cq_init(&cq->cq, &vb_context_of(context)->device->nic.hca, &wanted);
	if (!err)
		fill_in(cq, context, attr);
	return vb_object_finish(context, cq, err);
}

VB_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int capacity, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = (uint32_t)capacity,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = (uint32_t)comp_vector,
	};

	return (struct ibv_cq *)vb_context_of(context)->verbs.create_cq_ex(context, &attr);
}

VB_EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int capacity)
{
	struct vb_verbs_cq *cq = vb_cq_of(ibv);
	struct vb_device *device = cq->object.device;
	int err;

	if (vb_checking)
		vb_check_release();
	err = VB_IS_VALID(cq, device) ? vb_verb_lock(device, __func__) : -EINVAL;
	if (err)
		return vb_positive_errno(err);
	err = vb_cq_resize(&cq->cq, capacity);
	ibv->cqe = (int)cq->cq.capacity;
	vb_verb_unlock(device);
	return vb_positive_errno(err);
}

VB_EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct vb_verbs_cq *cq = vb_cq_of(ibv);
	int err = vb_object_release(&cq->object, __func__, ibv->handle);

	if (err || !cq->object.memory)
		return vb_positive_errno(err);
	vb_events_await_acks(&ibv->mutex, &ibv->cond, &ibv->comp_events_completed,
			     cq->completion_events_taken);
	vb_events_await_acks(&ibv->mutex, &ibv->cond, &ibv->async_events_completed,
			     cq->object.events_taken);
	free(cq);
	return 0;
}

void vb_cq_fill_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
