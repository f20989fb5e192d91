#include "memory/quiesce.h"

#include "core/lock.h"
#include "memory/proc.h"
#include "util/clock.h"
#include "util/fence.h"
#include "util/spin.h"

#define PATIENCE_US 50000
/* For a system call that is under way. A frozen process can look like one for ever. */
#define COPY_PATIENCE_US 5000000

/* On a crowded machine every step of a wait takes far longer than it counts for. */
#define MOST_PATIENCE VB_SECOND

struct peer_wait {
	uint32_t rounds;
	vb_time began;
};

static bool waits_in_vain(struct peer_wait *wait)
{
	if (!wait->began)
		wait->began = vb_now();
	return vb_backoff(&wait->rounds) >= PATIENCE_US || vb_now() - wait->began >= MOST_PATIENCE;
}

static void call_off_copy(struct vb_qp_shared *qp, uint64_t word)
{
	uint32_t rounds = 0;
	int thread;

	for (size_t i = 0; i < VB_LEN(qp->copy); i++)
		atomic_store(&qp->copy[i].length, 0);
	while (atomic_load(&qp->lock) == word && (thread = atomic_load(&qp->copier)) &&
	       vb_thread_is_running(thread) && vb_backoff(&rounds) < COPY_PATIENCE_US)
		;
}

static bool await_holder(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
			 bool own_threads)
{
	uint64_t word = atomic_load(&qp->lock);
	vb_process_id holder = vb_lock_holder(word);
	struct peer_wait wait = { 0 };

	if (!holder || (holder == mem_ref->self && !own_threads))
		return true;
	/* The word changes at every release, so a busy initiator cannot keep us here. */
	while (vb_load_acquire(&qp->lock) == word && mem_ref->ops->alive(mem_ref, holder)) {
		if (waits_in_vain(&wait) && holder != mem_ref->self) {
			call_off_copy(qp, word);
			return atomic_load(&qp->lock) != word;
		}
	}
	return true;
}

/* After the fence, an initiator has either seen the new epoch or shown its mark. */
static bool await_visitor(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp, bool *fenced)
{
	struct peer_wait wait = { 0 };
	vb_process_id visitor;

	if (!vb_load(&qp->has_rkey_cache))
		return true;
	if (!*fenced)
		vb_fence_others(VB_FENCE_HOST);
	*fenced = true;
	while ((visitor = vb_load_acquire(&qp->visitor)) && mem_ref->ops->alive(mem_ref, visitor)) {
		if (waits_in_vain(&wait))
			return !atomic_exchange(&qp->visitor, 0);
	}
	return true;
}

static bool quiesce(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qps, uint32_t count,
		    bool own_threads)
{
	bool quiet = true, fenced = false;

	vb_queue_mem_new_epoch(mem_ref->queue_mem);
	for (struct vb_qp_shared *qp = qps; qp < qps + count; qp++) {
		quiet &= await_holder(mem_ref, qp, own_threads);
		quiet &= await_visitor(mem_ref, qp, &fenced);
	}
	return quiet;
}

bool vb_quiesce_self(struct vb_queue_mem_ref *mem_ref)
{
	struct vb_queue_mem *queue_mem = mem_ref->queue_mem;
	uint32_t rounds = 0;

	vb_queue_mem_new_epoch(queue_mem);
	if (queue_mem->owner != mem_ref->self)
		vb_fence_others(VB_FENCE_HOST);
	for (uint32_t slot = 0; slot < vb_load_acquire(&queue_mem->qps_used); slot++) {
		struct vb_qp_shared *qp = vb_queue_mem_qp(queue_mem, slot);
		uint64_t word = atomic_load(&qp->lock);

		while ((vb_lock_holder(word) == mem_ref->self &&
			vb_load_acquire(&qp->lock) == word) ||
		       vb_load_acquire(&qp->visitor) == mem_ref->self) {
			if (vb_backoff(&rounds) >= PATIENCE_US)
				return false;
		}
	}
	return true;
}

bool vb_quiesce_qp(struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp)
{
	return quiesce(mem_ref, qp, 1, false);
}

bool vb_quiesce(struct vb_queue_mem_ref *mem_ref, bool own_threads)
{
	return quiesce(mem_ref, vb_queue_mem_qp(mem_ref->queue_mem, 0),
		       vb_load_acquire(&mem_ref->queue_mem->qps_used), own_threads);
}
