#include "core/scatter.h"

#include "core/access.h"
#include "util/assert.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPOSING_RIGHTS                                                                            \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |             \
	 IBV_ACCESS_MW_BIND)

static char *payload_at(const struct vb_queue_mem *queue_mem, const struct vb_qp_shared *qp,
			uint32_t position)
{
	size_t slot = (size_t)(qp - vb_queue_mem_qp(queue_mem, 0));

	return (char *)vb_queue_mem_at(queue_mem, queue_mem->payloads) +
	       slot * queue_mem->payload_bytes + (position & (queue_mem->payload_bytes - 1));
}

static uint32_t payload_end(uint32_t start, uint32_t length)
{
	return (uint32_t)vb_align_up(start + length, VB_CACHE_LINE);
}

static void *reserve_payload(const struct vb_queue_mem *queue_mem, struct vb_qp_shared *qp,
			     uint32_t length)
{
	uint32_t size = queue_mem->payload_bytes, start = qp->payload_tail, end;

	/* A message lies in one piece. */
	if ((start & (size - 1)) + length > size)
		start = (uint32_t)vb_align_up(start, size);
	end = payload_end(start, length);
	/* Pairs with the release in vb_scatter_take: it has read what we will reuse. */
	if (end - qp->payload_head_seen > size)
		qp->payload_head_seen = vb_load_acquire(&qp->payload_head);
	if (end - qp->payload_head_seen > size)
		return NULL;
	qp->payload_tail = end;
	qp->held.cqe.payload = start;
	return payload_at(queue_mem, qp, start);
}

void *vb_scatter_reserve(const struct vb_queue_mem *queue_mem, struct vb_qp_shared *qp,
			 const struct vb_span *span)
{
	uint32_t rights = vb_queue_mem_key(queue_mem, span->key)->access;
	uint32_t most = rights & EXPOSING_RIGHTS ? VB_SCATTER_BYTES : VB_SCATTER_BYTES_IF_PRIVATE;
	void *place = qp->held.cqe.bytes;

	if (vb_unlikely(rights & IBV_ACCESS_ON_DEMAND) || span->length > most)
		return NULL;
	/* The completions of an XRC QP outlive it, and so its ring. */
	if (span->length > VB_CQE_BYTES)
		place = qp->type == IBV_QPT_XRC_RECV ? NULL
						     : reserve_payload(queue_mem, qp, span->length);
	if (place) {
		qp->held.cqe.scatter_key = span->key;
		qp->held.cqe.scatter_addr = span->addr;
	}
	return place;
}

static void land(const struct vb_queue_mem *queue_mem, const struct vb_cqe *cqe)
{
	const struct vb_qp_shared *qp = vb_queue_mem_qp(queue_mem, cqe->qpn);
	const struct vb_key *entry = vb_queue_mem_key(queue_mem, cqe->scatter_key);

	if (vb_unlikely(vb_key_access(entry) & VB_ACCESS_HOLED) &&
	    vb_holes_meet(queue_mem, entry, cqe->scatter_addr, cqe->length))
		return;
	if (cqe->length <= VB_CQE_BYTES)
		vb_copy_in_order(vb_pointer(cqe->scatter_addr), cqe->bytes, cqe->length);
	else if (vb_likely(vb_load(&qp->qpn) == cqe->qpn))
		vb_copy_in_order(vb_pointer(cqe->scatter_addr),
				 payload_at(queue_mem, qp, cqe->payload), cqe->length);
}

void vb_scatter_take(struct vb_hca *hca, const struct vb_cqe *cqe)
{
	const struct vb_queue_mem *queue_mem = hca->mem_ref.queue_mem;
	bool live = vb_key_is_live(queue_mem, cqe->scatter_key);

	/* Pairs with vb_mr_revoke, which names the key before it ends it. */
	atomic_thread_fence(memory_order_acquire);
	if (cqe->scatter_addr && (live || cqe->scatter_key == vb_load(&hca->leaving_key)))
		land(queue_mem, cqe);
	if (cqe->length > VB_CQE_BYTES)
		vb_store_release(&vb_queue_mem_qp(queue_mem, cqe->qpn)->payload_head,
				 payload_end(cqe->payload, cqe->length));
}

void vb_scatter_early(struct vb_hca *hca, struct vb_cqe *cqe)
{
	vb_assert(cqe->scatter_key == vb_load(&hca->leaving_key));
	/* Programs do free a buffer before they deregister it. */
	if (cqe->scatter_addr && vb_page_in(cqe->scatter_addr, cqe->length, true))
		land(hca->mem_ref.queue_mem, cqe);
	cqe->scatter_addr = 0;
}

void vb_scatter_reset(struct vb_queue_mem *queue_mem, struct vb_qp_shared *qp)
{
	if (qp->payload_tail && queue_mem->payload_bytes >= (uint32_t)getpagesize())
		syscall(SYS_madvise, payload_at(queue_mem, qp, 0), queue_mem->payload_bytes,
			MADV_REMOVE);
	qp->payload_tail = qp->payload_head_seen = 0;
	vb_store(&qp->payload_head, 0);
}
