#include "core/mem_op.h"

#include "core/lock.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool flushes_whole_region(const struct vb_errand *errand)
{
	return errand->request.op == VB_OP_FLUSH &&
	       errand->request.flush_level == VB_FLUSH_WHOLE_MR;
}

enum vb_cause vb_errand_check(const struct vb_view *view, const struct vb_errand *errand,
			      struct vb_span *span)
{
	struct ibv_sge range = errand->range;

	if (flushes_whole_region(errand))
		range = (struct ibv_sge){ vb_segment_key(view->segment, range.lkey)->iova, 1,
					  range.lkey };
	return vb_key_check(view, errand->access, &range, span);
}

static enum vb_cause run_atomic(struct vb_view *view, const struct vb_request *request,
				uint64_t addr, void *original)
{
	vb_shared_lock *lock = vb_atomic_lock_for(view, addr);
	uint64_t word, result;

	if (vb_lock(view, lock) == VB_LOCK_BUSY)
		return VB_CAUSE_BUSY;
	vb_copy_in_order(&word, vb_pointer(addr), sizeof(word));
	if (vb_atomic_result(request, word, &result))
		vb_copy_in_order(vb_pointer(addr), &result, sizeof(result));
	vb_unlock(lock);
	memcpy(original, &word, sizeof(word));
	return VB_CAUSE_NONE;
}

static enum vb_cause run_flush(const struct vb_view *view, const struct vb_errand *errand,
			       const struct vb_span *span)
{
	uint64_t start = vb_align_down(span->addr, (uint64_t)getpagesize());
	uint64_t length = flushes_whole_region(errand)
				  ? vb_segment_key(view->segment, span->key)->length
				  : span->length;

	atomic_thread_fence(memory_order_seq_cst);
	if ((errand->request.flush_type & VB_FLUSH_PERSISTENT) &&
	    syscall(SYS_msync, start, span->addr + length - start, MS_SYNC) < 0)
		return VB_CAUSE_OPERATION;
	return VB_CAUSE_NONE;
}

enum vb_cause vb_errand_run_here(struct vb_view *view, const struct vb_errand *errand, void *data)
{
	struct vb_span span;
	enum vb_cause cause = vb_errand_check(view, errand, &span);

	if (cause)
		return cause;
	switch (errand->kind) {
	case VB_ERRAND_CHECK:
		break;
	case VB_ERRAND_READ:
		vb_copy_in_order(data, vb_pointer(span.addr), span.length);
		break;
	case VB_ERRAND_WRITE:
		vb_copy_in_order(vb_pointer(span.addr), data, span.length);
		break;
	case VB_ERRAND_ATOMIC:
		return run_atomic(view, &errand->request, span.addr, data);
	case VB_ERRAND_FLUSH:
		return run_flush(view, errand, &span);
	}
	return VB_CAUSE_NONE;
}

VB_OUT_OF_LINE enum vb_cause vb_errand_run(struct vb_view *view, const struct vb_errand *errand,
					   void *data)
{
	enum vb_cause here = vb_errand_run_here(view, errand, data), there;

	if (!vb_key_is_unknown(here) || !vb_has_partners(view))
		return here;
	there = view->ops->send_errand(view, errand, data);
	return there == VB_CAUSE_KEY ? here : there;
}

VB_COLD enum vb_cause vb_errand_run_list(struct vb_view *view, struct vb_errand errand,
					 const struct ibv_sge *sge, uint32_t count, uint64_t offset,
					 uint32_t length, void *data)
{
	for (; length && count; sge++, count--) {
		enum vb_cause cause;

		if (!vb_sge_part(sge, &offset, length, &errand.range))
			continue;
		cause = vb_errand_run(view, &errand, data);
		if (cause)
			return cause;
		length -= errand.range.length;
		if (errand.kind != VB_ERRAND_CHECK)
			data = (char *)data + errand.range.length;
	}
	return length ? VB_CAUSE_TOO_LONG : VB_CAUSE_NONE;
}
