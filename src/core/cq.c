#include "core/cq.h"

#include "core/receive.h"
#include "core/scatter.h"
#include "core/sq.h"
#include "util/assert.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

/* A shared ring is one block: entries, then their stamps if it has any. */
static uint64_t ring_bytes(const struct vb_cq *cq)
{
	return (cq->mask + UINT64_C(1)) *
	       (sizeof(struct vb_cqe) + (cq->stamped ? sizeof(vb_time) : 0));
}

/* Like hardware, a ring is a power of two and holds one less. */
static int alloc_rings(struct vb_cq *cq, struct vb_cq_shared *layout, int capacity)
{
	uint32_t size;

	if (capacity < 1 || capacity > VB_MAX_CQE)
		return vb_refuse(EINVAL, "a CQ holds 1 to %d entries, not %d", VB_MAX_CQE,
				 capacity);
	size = (uint32_t)vb_pow2_ceil((uint64_t)capacity + 1);
	cq->capacity = cq->mask = size - 1;
	cq->entries = vb_arena_alloc(&cq->hca->arena, ring_bytes(cq));
	cq->sends = malloc(size * sizeof(*cq->sends));
	if (!cq->entries || !cq->sends) {
		vb_arena_free(&cq->hca->arena, cq->entries, ring_bytes(cq));
		free(cq->sends);
		return vb_refuse(ENOMEM, "no room for a CQ of %d entries", capacity);
	}
	layout->capacity = layout->mask = cq->mask;
	layout->entries = vb_queue_mem_offset(cq->hca->mem_ref.queue_mem, cq->entries);
	layout->stamps = cq->stamped ? layout->entries + size : 0;
	return 0;
}

static void set_head(struct vb_cq *cq, uint32_t head)
{
	vb_store_release(&cq->next, &cq->entries[head & cq->mask]);
	vb_store_release(&cq->head, head);
	if ((int32_t)(cq->arrived - head) < 0)
		cq->arrived = head;
	/* Pairs with the producers' acquire: we have read what they may now reuse. */
	vb_store_release(&cq->shared->head, head);
}

int vb_cq_init(struct vb_cq *cq, struct vb_hca *hca, const struct vb_cq_attr *attr)
{
	int err;

	*cq = (struct vb_cq){ .hca = hca, .stamped = attr->stamped };
	if (hca->cq_count == vb_max_cqs(hca->mem_ref.queue_mem))
		return vb_refuse(ENOMEM, "all %u CQs are in use", hca->cq_count);
	cq->shared = vb_arena_alloc(&hca->arena, sizeof(*cq->shared));
	if (!cq->shared)
		return vb_refuse(ENOMEM, "no room for another CQ");
	err = alloc_rings(cq, cq->shared, attr->capacity);
	if (err) {
		vb_arena_free(&hca->arena, cq->shared, sizeof(*cq->shared));
		return err;
	}
	cq->shared->channel = attr->channel;
	cq->shared->ignore_overrun = attr->ignore_overrun;
	set_head(cq, 0);
	vb_list_append(&hca->cqs, &cq->link);
	hca->cq_count++;
	return 0;
}

int vb_cq_fini(struct vb_cq *cq)
{
	if (cq->users)
		return vb_refuse(EBUSY, "a CQ is still used by %u queues", cq->users);
	if (!cq->haunted) {
		vb_arena_free(&cq->hca->arena, cq->entries, ring_bytes(cq));
		vb_arena_free(&cq->hca->arena, cq->shared, sizeof(*cq->shared));
	}
	free(cq->sends);
	vb_list_remove(&cq->link);
	cq->hca->cq_count--;
	return 0;
}

static bool has_arrived(const struct vb_cq *cq, uint32_t position)
{
	/* Pairs with the producer's release: the entry and its data are then complete. */
	return vb_load_acquire(&cq->entries[position & cq->mask].ready) == position + 1;
}

/* How many completions wait. It reads only lines that the next poll would read anyway. */
static uint32_t count_waiting(struct vb_cq *cq)
{
	vb_assert_held(&cq->lock);
	while (has_arrived(cq, cq->arrived))
		cq->arrived++;
	return cq->arrived - vb_load(&cq->head) + vb_load(&cq->send_count);
}

static struct vb_send_cqe *send_at(const struct vb_cq *cq, uint32_t index)
{
	return &cq->sends[(cq->send_head + index) & cq->mask];
}

static void move_receive(const struct vb_queue_mem *queue_mem, const struct vb_cq_shared *to,
			 uint32_t to_position, const struct vb_cq_shared *from, uint32_t position)
{
	struct vb_cqe *target = vb_queue_mem_at(queue_mem, to->entries + (to_position & to->mask));
	struct vb_cqe *source = vb_queue_mem_at(queue_mem, from->entries + (position & from->mask));

	if (target == source)
		return;
	vb_cqe_copy(target, source);
	vb_store(&target->ready, to_position + 1);

	if (from->stamps)
		*vb_cq_stamp(queue_mem, to, to_position) = *vb_cq_stamp(queue_mem, from, position);
}

static int move_to_new_rings(struct vb_cq *cq, int capacity)
{
	struct vb_cq bigger = { .hca = cq->hca, .stamped = cq->stamped };
	struct vb_cq_shared layout, *shared = cq->shared;
	uint32_t head = vb_load(&cq->head);
	int err;

	if (capacity > 0 && count_waiting(cq) > (uint32_t)capacity)
		return vb_refuse(EINVAL, "a CQ holds more than %d completions", capacity);
	err = alloc_rings(&bigger, &layout, capacity);
	if (err)
		return err;
	for (uint32_t position = head; position != cq->arrived; position++)
		move_receive(cq->hca->mem_ref.queue_mem, &layout, position, shared, position);
	for (uint32_t i = 0; i < vb_load(&cq->send_count); i++)
		bigger.sends[i] = *send_at(cq, i);
	vb_arena_free(&cq->hca->arena, cq->entries, ring_bytes(cq));
	free(cq->sends);

	cq->entries = bigger.entries;
	cq->sends = bigger.sends;
	cq->send_head = 0;
	cq->capacity = cq->mask = shared->capacity = shared->mask = bigger.mask;
	shared->entries = layout.entries;

	shared->stamps = layout.stamps;
	set_head(cq, head);
	return 0;
}

int vb_cq_resize(struct vb_cq *cq, int capacity)
{
	int err;

	if (!vb_cq_lock_producers(&cq->hca->mem_ref, cq->shared))
		return vb_refuse(EBUSY, "a stopped process is adding to the CQ");
	vb_spin_lock(&cq->lock);
	err = move_to_new_rings(cq, capacity);
	vb_spin_unlock(&cq->lock);
	vb_unlock(&cq->shared->lock);
	return err;
}

VB_COLD static void overrun(struct vb_cq *cq, struct vb_qp *qp)
{
	if (cq->shared->ignore_overrun)
		return;
	atomic_store(&cq->shared->overrun, true);
	vb_qp_break(qp, IBV_EVENT_QP_FATAL);
	vb_queue_mem_ref_call_owner(&cq->hca->mem_ref, qp->shared);
}

void vb_cq_announce_overrun(struct vb_cq *cq)
{
	if (!cq || cq->overrun_announced || !atomic_load(&cq->shared->overrun))
		return;
	cq->overrun_announced = true;
	vb_hca_announce(cq->hca, (struct vb_event){ .type = IBV_EVENT_CQ_ERR, .cq = cq });
}

VB_OUT_OF_LINE void vb_cq_push_send(struct vb_qp *qp, const struct vb_wqe *wqe,
				    enum ibv_wc_status status)
{
	struct vb_cq *cq = qp->send_cq;
	struct vb_queue_mem_ref *mem_ref = &cq->hca->mem_ref;
	uint32_t count;

	vb_spin_lock(&cq->lock);
	if (vb_unlikely(count_waiting(cq) >= cq->capacity || vb_load(&cq->shared->overrun))) {
		vb_spin_unlock(&cq->lock);
		overrun(cq, qp);
		return;
	}
	count = vb_load(&cq->send_count);
	/* An empty ring starts over, so that a large CQ stays in the cache. */
	if (!count)
		cq->send_head = 0;
	*send_at(cq, count) = (struct vb_send_cqe){
		.wr_id = wqe->wr_id,
		.qp = qp,
		.stamp = vb_unlikely(cq->stamped) ? mem_ref->ops->now(mem_ref) : 0,
		.length = wqe->request.length,
		.sq_position = qp->sq.head,
		.after = cq->arrived,
		.status = (uint8_t)status,
		.opcode = wqe->wc_opcode,
	};
	vb_store_release(&cq->send_count, count + 1);
	vb_spin_unlock(&cq->lock);
	vb_cq_notify(mem_ref, cq->shared, status != IBV_WC_SUCCESS);
}

/* As with hardware's drivers, a QP's completions go with it. */
void vb_cq_forget_qp(struct vb_cq *cq, struct vb_qp *qp)
{
	uint32_t kept = 0, head, first;

	if (!cq)
		return;
	vb_spin_lock(&cq->lock);
	count_waiting(cq);
	for (uint32_t i = 0; i < vb_load(&cq->send_count); i++) {
		if (send_at(cq, i)->qp != qp)
			*send_at(cq, kept++) = *send_at(cq, i);
	}
	vb_store(&cq->send_count, kept);

	head = vb_load(&cq->head);
	first = cq->arrived;
	for (uint32_t position = cq->arrived; position-- != head;) {
		if (cq->entries[position & cq->mask].qpn != qp->qpn)
			move_receive(cq->hca->mem_ref.queue_mem, cq->shared, --first, cq->shared,
				     position);
	}
	set_head(cq, first);
	vb_spin_unlock(&cq->lock);
}

static void take_send(struct vb_cq *cq, struct ibv_wc *wc, vb_time *stamp)
{
	const struct vb_send_cqe *cqe = send_at(cq, 0);

	*wc = (struct ibv_wc){
		.wr_id = cqe->wr_id,
		.status = cqe->status,
		.opcode = cqe->opcode,
		.byte_len = cqe->length,
		.qp_num = cqe->qp->qpn,
	};
	if (stamp)
		*stamp = cqe->stamp;
	vb_store_release(&cqe->qp->sq.freed, cqe->sq_position);
	cq->send_head++;
	vb_store(&cq->send_count, vb_load(&cq->send_count) - 1);
}

/* The QP outlives this: destroying it takes its completions away under the CQ's lock. */
static void note_consumed(const struct vb_cq *cq, const struct vb_cqe *cqe, struct ibv_wc *wc)
{
	struct vb_qp *qp = vb_hca_find_qp(cq->hca, cqe->qpn);
	struct vb_rq *rq;

	if (vb_unlikely(!qp) || qp->type == IBV_QPT_UD)
		return;
	rq = qp->srq ? &qp->srq->rq : &qp->rq;
	wc->src_qp = qp->attr.dest_qp_num;
	vb_store_release(&rq->consumed, cqe->consumed);
	if (cqe->scatter_key && cqe->length)
		vb_rq_warm(rq, cqe->consumed);
}

static void take_receive(struct vb_cq *cq, uint32_t position, struct ibv_wc *wc, vb_time *stamp)
{
	const struct vb_queue_mem *queue_mem = cq->hca->mem_ref.queue_mem;
	const struct vb_cqe *cqe = &cq->entries[position & cq->mask];

	if (cqe->scatter_key)
		vb_scatter_take(cq->hca, cqe);
	*wc = (struct ibv_wc){
		.wr_id = cqe->wr_id,
		.status = cqe->status,
		.opcode = cqe->opcode,
		.byte_len = cqe->length,
		.imm_data = cqe->immediate,
		.qp_num = cqe->qpn,
		.src_qp = cqe->source_qpn,
		.wc_flags = cqe->flags,
		.pkey_index = cqe->pkey_index,
		.slid = cqe->length > VB_CQE_BYTES ? cqe->slid : 0,
		.sl = cqe->length > VB_CQE_BYTES ? cqe->sl : 0,
	};
	if (vb_likely(cqe->status == IBV_WC_SUCCESS && !cq->has_xrc))
		note_consumed(cq, cqe, wc);
	if (stamp)
		*stamp = cq->stamped ? *vb_cq_stamp(queue_mem, cq->shared, position) : 0;
}

/* Without the lock. The last two tests rule out a `next` and a `head` of different moments. */
static bool surely_empty(const struct vb_cq *cq)
{
	uint32_t head = vb_load_acquire(&cq->head);

	return !vb_load_acquire(&cq->send_count) &&
	       vb_load_acquire(&vb_load_acquire(&cq->next)->ready) != head + 1 &&
	       vb_load_acquire(&cq->lock.state) == VB_SPIN_FREE && vb_load(&cq->head) == head;
}

static void scatter_early(struct vb_cq *cq, uint32_t key)
{
	vb_spin_lock(&cq->lock);
	count_waiting(cq);
	for (uint32_t position = vb_load(&cq->head); position != cq->arrived; position++) {
		if (cq->entries[position & cq->mask].scatter_key == key)
			vb_scatter_early(cq->hca, &cq->entries[position & cq->mask]);
	}
	vb_spin_unlock(&cq->lock);
}

void vb_cqs_scatter_early(struct vb_hca *hca)
{
	uint32_t key = vb_load(&hca->leaving_key);

	if (!key)
		return;
	vb_list_for_each(node, &hca->cqs) {
		struct vb_cq *cq = vb_container_of(node, struct vb_cq, link);

		if (!surely_empty(cq))
			scatter_early(cq, key);
	}
	vb_store_release(&hca->leaving_key, 0);
}

int vb_cq_poll(struct vb_cq *cq, int most, struct ibv_wc *wc, vb_time *stamps)
{
	uint32_t head;
	int taken = 0;

	if (surely_empty(cq))
		return 0;
	vb_spin_lock(&cq->lock);
	head = vb_load(&cq->head);
	for (; taken < most; taken++) {
		vb_time *stamp = stamps ? &stamps[taken] : NULL;

		if (vb_load(&cq->send_count) && (int32_t)(send_at(cq, 0)->after - head) <= 0)
			take_send(cq, &wc[taken], stamp);
		else if (has_arrived(cq, head))
			take_receive(cq, head++, &wc[taken], stamp);
		else
			break;
	}
	if (head != vb_load(&cq->head))
		set_head(cq, head);
	vb_spin_unlock(&cq->lock);
	return taken;
}

void vb_cq_arm(struct vb_cq *cq, bool solicited_only)
{
	uint32_t unarmed = VB_UNARMED;

	/* Asking for solicited completions does not undo asking for all. */
	if (solicited_only)
		atomic_compare_exchange_strong(&cq->shared->arming, &unarmed, VB_ARMED_SOLICITED);
	else
		atomic_store(&cq->shared->arming, VB_ARMED);
	atomic_thread_fence(memory_order_seq_cst);
}

bool vb_cq_take_event(struct vb_cq *cq)
{
	uint32_t fired = atomic_load(&cq->shared->fired);

	while (fired && !atomic_compare_exchange_weak(&cq->shared->fired, &fired, fired - 1))
		;
	return fired != 0;
}
