#include "core/access.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

VB_OUT_OF_LINE bool vb_page_in(uint64_t addr, uint64_t length, bool for_writing)
{
	uint64_t start = vb_align_down(addr, (uint64_t)getpagesize());
	int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	if (syscall(SYS_madvise, start, addr + length - start, advice) == 0)
		return true;
	/* Before Linux 5.14 the advice is unknown, and all that can be seen is a hole. */
	return syscall(SYS_madvise, start, 0, advice) < 0 &&
	       syscall(SYS_msync, start, addr + length - start, MS_ASYNC) == 0;
}

VB_OUT_OF_LINE bool vb_span_is_there(const struct vb_queue_mem_ref *mem_ref,
				     const struct vb_span *span, bool for_writing)
{
	const struct vb_key *entry = vb_queue_mem_key(mem_ref->queue_mem, span->key);

	if (!(vb_key_access(entry) & IBV_ACCESS_ON_DEMAND))
		return !vb_holes_meet(mem_ref->queue_mem, entry, span->addr, span->length);
	/* Another process finds out about absent pages from its copy. */
	return mem_ref->self != mem_ref->queue_mem->owner ||
	       vb_page_in(span->addr, span->length, for_writing);
}
