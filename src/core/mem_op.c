#include "core/mem_op.h"

#include "core/lock.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool flushes_whole_region(const struct vb_mem_op *mem_op)
{
	return mem_op->request.op == VB_OP_FLUSH &&
	       mem_op->request.flush_level == VB_FLUSH_WHOLE_MR;
}

enum vb_cause vb_mem_op_check(const struct vb_queue_mem_ref *mem_ref,
			      const struct vb_mem_op *mem_op, struct vb_span *span)
{
	struct ibv_sge range = mem_op->range;

	if (flushes_whole_region(mem_op))
		range = (struct ibv_sge){ vb_queue_mem_key(mem_ref->queue_mem, range.lkey)->iova, 1,
					  range.lkey };
	return vb_key_check(mem_ref, mem_op->access, &range, span);
}

static enum vb_cause run_atomic(struct vb_queue_mem_ref *mem_ref, const struct vb_request *request,
				uint64_t addr, void *original)
{
	vb_shared_lock *lock = vb_atomic_lock_for(mem_ref, addr);
	uint64_t word, result;

	if (vb_lock(mem_ref, lock) == VB_LOCK_BUSY)
		return VB_CAUSE_BUSY;
	vb_copy_in_order(&word, vb_pointer(addr), sizeof(word));
	if (vb_atomic_result(request, word, &result))
		vb_copy_in_order(vb_pointer(addr), &result, sizeof(result));
	vb_unlock(lock);
	memcpy(original, &word, sizeof(word));
	return VB_CAUSE_NONE;
}

static enum vb_cause run_flush(const struct vb_queue_mem_ref *mem_ref,
			       const struct vb_mem_op *mem_op, const struct vb_span *span)
{
	uint64_t start = vb_align_down(span->addr, (uint64_t)getpagesize());
	uint64_t length = flushes_whole_region(mem_op)
				  ? vb_queue_mem_key(mem_ref->queue_mem, span->key)->length
				  : span->length;

	atomic_thread_fence(memory_order_seq_cst);
	if ((mem_op->request.flush_type & VB_FLUSH_PERSISTENT) &&
	    syscall(SYS_msync, start, span->addr + length - start, MS_SYNC) < 0)
		return VB_CAUSE_OPERATION;
	return VB_CAUSE_NONE;
}

enum vb_cause vb_mem_op_run_here(struct vb_queue_mem_ref *mem_ref, const struct vb_mem_op *mem_op,
				 void *data)
{
	struct vb_span span;
	enum vb_cause cause = vb_mem_op_check(mem_ref, mem_op, &span);

	if (cause)
		return cause;
	switch (mem_op->kind) {
	case VB_MEM_OP_CHECK:
		break;
	case VB_MEM_OP_READ:
		vb_copy_in_order(data, vb_pointer(span.addr), span.length);
		break;
	case VB_MEM_OP_WRITE:
		vb_copy_in_order(vb_pointer(span.addr), data, span.length);
		break;
	case VB_MEM_OP_ATOMIC:
		return run_atomic(mem_ref, &mem_op->request, span.addr, data);
	case VB_MEM_OP_FLUSH:
		return run_flush(mem_ref, mem_op, &span);
	}
	return VB_CAUSE_NONE;
}

VB_OUT_OF_LINE enum vb_cause vb_mem_op_run(struct vb_queue_mem_ref *mem_ref,
					   const struct vb_mem_op *mem_op, void *data)
{
	enum vb_cause here = vb_mem_op_run_here(mem_ref, mem_op, data), there;

	if (!vb_key_is_unknown(here) || !vb_has_pd_peers(mem_ref))
		return here;
	there = mem_ref->ops->send_mem_op(mem_ref, mem_op, data);
	return there == VB_CAUSE_KEY ? here : there;
}

VB_COLD enum vb_cause vb_mem_op_run_list(struct vb_queue_mem_ref *mem_ref, struct vb_mem_op mem_op,
					 const struct ibv_sge *sge, uint32_t count, uint64_t offset,
					 uint32_t length, void *data)
{
	for (; length && count; sge++, count--) {
		enum vb_cause cause;

		if (!vb_sge_part(sge, &offset, length, &mem_op.range))
			continue;
		cause = vb_mem_op_run(mem_ref, &mem_op, data);
		if (cause)
			return cause;
		length -= mem_op.range.length;
		if (mem_op.kind != VB_MEM_OP_CHECK)
			data = (char *)data + mem_op.range.length;
	}
	return length ? VB_CAUSE_TOO_LONG : VB_CAUSE_NONE;
}
