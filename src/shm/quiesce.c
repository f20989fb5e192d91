#include "shm/quiesce.h"

#include "core/lock.h"
#include "shm/maps.h"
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

bool vb_quiesce_qp(struct vb_view *view, struct vb_qp_shared *qp, bool own_threads)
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

bool vb_quiesce(struct vb_view *view, bool own_threads)
{
	uint32_t used = vb_load_acquire(&view->segment->qps_used);
	bool quiet = true;

	for (uint32_t slot = 0; slot < used; slot++)
		quiet &= vb_quiesce_qp(view, vb_segment_qp(view->segment, slot), own_threads);
	return quiet;
}
