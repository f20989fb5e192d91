#include "memory/quiesce.h"

#include "core/lock.h"
#include "memory/maps.h"
#include "util/fence.h"
#include "util/spin.h"

#define PATIENCE_US 50000
/* For a system call that is under way. A frozen process can look like one for ever. */
#define COPY_PATIENCE_US 5000000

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

static bool await_holder(struct vb_view *view, struct vb_qp_shared *qp, bool own_threads)
{
	uint64_t word = atomic_load(&qp->lock);
	vb_process_id holder = vb_lock_holder(word);
	uint32_t rounds = 0;

	if (!holder || (holder == view->self && !own_threads))
		return true;
	/* The word changes at every release, so a busy initiator cannot keep us here. */
	while (vb_load_acquire(&qp->lock) == word && view->ops->alive(view, holder)) {
		if (vb_backoff(&rounds) >= PATIENCE_US && holder != view->self) {
			call_off_copy(qp, word);
			return atomic_load(&qp->lock) != word;
		}
	}
	return true;
}

/* After the fence, an initiator has either seen the new epoch or shown its mark. */
static bool await_visitor(struct vb_view *view, struct vb_qp_shared *qp, bool *fenced)
{
	vb_process_id visitor;
	uint32_t rounds = 0;

	if (!vb_load(&qp->has_shortcut))
		return true;
	if (!*fenced)
		vb_fence_others(VB_FENCE_HOST);
	*fenced = true;
	while ((visitor = vb_load_acquire(&qp->visitor)) && view->ops->alive(view, visitor)) {
		if (vb_backoff(&rounds) >= PATIENCE_US)
			return !atomic_exchange(&qp->visitor, 0);
	}
	return true;
}

static bool quiesce(struct vb_view *view, struct vb_qp_shared *qps, uint32_t count,
		    bool own_threads)
{
	bool quiet = true, fenced = false;

	vb_segment_new_epoch(view->segment);
	for (struct vb_qp_shared *qp = qps; qp < qps + count; qp++) {
		quiet &= await_holder(view, qp, own_threads);
		quiet &= await_visitor(view, qp, &fenced);
	}
	return quiet;
}

bool vb_quiesce_qp(struct vb_view *view, struct vb_qp_shared *qp)
{
	return quiesce(view, qp, 1, false);
}

bool vb_quiesce(struct vb_view *view, bool own_threads)
{
	return quiesce(view, vb_segment_qp(view->segment, 0),
		       vb_load_acquire(&view->segment->qps_used), own_threads);
}
