#include "ipc/bounce.h"

#include "core/access.h"
#include "util/spin.h"

/* For the offer to be taken: about what the system call would cost. Then for the copy. */
#define OFFER_PATIENCE (2 * VB_US)
#define COPY_PATIENCE (50 * VB_US)

static uint64_t in_phase(uint64_t state, enum vb_bounce_phase phase)
{
	return (state & ~(uint64_t)UINT32_MAX) | phase;
}

static bool change(struct vb_bounce *bounce, uint64_t state, enum vb_bounce_phase from,
		   enum vb_bounce_phase to)
{
	uint64_t expected = in_phase(state, from);

	return atomic_compare_exchange_strong(&bounce->state, &expected, in_phase(state, to));
}

static bool claim(struct vb_bounce *bounce, struct vb_queue_mem_ref *target, uint64_t ours)
{
	uint64_t state = vb_load(&bounce->state);
	uint32_t phase = (uint32_t)state;

	/* One that has died leaves it, unless the target is still at work. */
	if (phase != VB_BOUNCE_FREE && (phase == VB_BOUNCE_TAKEN || phase == VB_BOUNCE_LEFT ||
					target->ops->alive(target, (vb_process_id)(state >> 32))))
		return false;
	return atomic_compare_exchange_strong(&bounce->state, &state,
					      in_phase(ours, VB_BOUNCE_CLAIMED));
}

/* Returns whether it is still in that phase. */
static bool outlasts(const struct vb_bounce *bounce, enum vb_bounce_phase phase, vb_time patience)
{
	vb_time deadline = 0;

	while ((uint32_t)vb_load(&bounce->state) == phase) {
		vb_time now = vb_now();

		if (!deadline)
			deadline = now + patience;
		if (now > deadline)
			return true;
		vb_cpu_relax();
	}
	return false;
}

/* A READ changes nothing, so it can simply be done again. */
static bool leave(struct vb_bounce *bounce, struct vb_qp_shared *qp, uint64_t ours, bool reading)
{
	if (!reading)
		vb_store(&qp->late_bounce, VB_BOUNCE_LEFT);
	if (change(bounce, ours, VB_BOUNCE_TAKEN, VB_BOUNCE_LEFT))
		return true;
	vb_store(&qp->late_bounce, VB_BOUNCE_FREE);
	return false;
}

enum vb_bounced vb_bounce_offer(struct vb_bounce *bounce, struct vb_queue_mem_ref *target,
				struct vb_qp_shared *qp, const struct vb_span *remote,
				const struct vb_spans *local, bool reading)
{
	uint64_t ours = (uint64_t)target->self << 32;
	bool done;

	if (remote->length > VB_BOUNCE_BYTES || !vb_load(&bounce->polling) ||
	    !claim(bounce, target, ours))
		return VB_BOUNCE_DECLINED;
	if (!reading)
		vb_spans_read(local, bounce->data);
	bounce->reading = reading;
	bounce->qp = vb_queue_mem_offset(target->queue_mem, qp);
	bounce->lock = vb_load(&qp->lock);
	bounce->span = *remote;
	vb_store_release(&bounce->state, in_phase(ours, VB_BOUNCE_OFFERED));

	if (outlasts(bounce, VB_BOUNCE_OFFERED, OFFER_PATIENCE) &&
	    change(bounce, ours, VB_BOUNCE_OFFERED, VB_BOUNCE_FREE)) {
		vb_store(&bounce->polling, false);
		return VB_BOUNCE_DECLINED;
	}
	if (outlasts(bounce, VB_BOUNCE_TAKEN, COPY_PATIENCE) && leave(bounce, qp, ours, reading))
		return reading ? VB_BOUNCE_DECLINED : VB_BOUNCE_LATE;
	done = (uint32_t)vb_load_acquire(&bounce->state) == VB_BOUNCE_DONE;
	if (done && reading)
		vb_spans_write(local, bounce->data);
	vb_store_release(&bounce->state, VB_BOUNCE_FREE);
	return done ? VB_BOUNCED : VB_BOUNCE_DECLINED;
}

/* An initiator may have stopped or died since its checks. Absent pages are the kernel's to find. */
static bool is_still_allowed(const struct vb_bounce *bounce, const struct vb_queue_mem *queue_mem,
			     const struct vb_qp_shared *qp)
{
	uint32_t state = vb_load(&qp->state);

	return vb_load(&qp->lock) == bounce->lock && state != IBV_QPS_RESET &&
	       state != IBV_QPS_ERR && vb_key_is_live(queue_mem, bounce->span.key) &&
	       !(vb_key_access(vb_queue_mem_key(queue_mem, bounce->span.key)) &
		 (IBV_ACCESS_ON_DEMAND | VB_ACCESS_HOLED));
}

void vb_bounce_serve(struct vb_bounce *bounce, const struct vb_queue_mem *queue_mem)
{
	uint64_t state = vb_load(&bounce->state);
	enum vb_bounce_phase result = VB_BOUNCE_REFUSED;
	struct vb_qp_shared *qp;

	if (!change(bounce, state, VB_BOUNCE_OFFERED, VB_BOUNCE_TAKEN))
		return;
	qp = vb_queue_mem_at(queue_mem, bounce->qp);
	if (is_still_allowed(bounce, queue_mem, qp)) {
		void *memory = vb_pointer(bounce->span.addr);

		vb_copy_in_order(bounce->reading ? bounce->data : memory,
				 bounce->reading ? memory : bounce->data, bounce->span.length);
		result = VB_BOUNCE_DONE;
	}
	if (change(bounce, state, VB_BOUNCE_TAKEN, result))
		return;
	if (!bounce->reading)
		vb_store_release(&qp->late_bounce, (uint8_t)result);
	vb_store_release(&bounce->state, VB_BOUNCE_FREE);
}
