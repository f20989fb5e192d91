/* What observers make of a queue memory, and how a responder gets its owner's attention. */
#include "core/queue_mem_ref.h"

const char *vb_counter_name(enum vb_counter counter)
{
#define VB_COUNTER_NAME(id, name) name,
	static const char *const names[] = { VB_COUNTERS(VB_COUNTER_NAME) };

	return names[counter];
}

void vb_qp_sum_counters(const struct vb_qp_shared *qp, uint64_t totals[VB_COUNTER_COUNT])
{
	const struct vb_qp_stats *stats = &qp->stats;

	totals[VB_COUNTER_RDMA_SENDS] += vb_load(&stats->sends);
	totals[VB_COUNTER_RDMA_RECVS] += vb_load(&qp->receives);
	totals[VB_COUNTER_REQUESTS_COMPLETED] += vb_load(&stats->requests);
	totals[VB_COUNTER_REQUEST_BYTES] += vb_load(&stats->bytes);
	for (size_t copy_method = 0; copy_method < VB_LEN(stats->shm_bytes); copy_method++)
		totals[VB_COUNTER_SHM_MAPPED_BYTES + copy_method] +=
			vb_load(&stats->shm_bytes[copy_method]);
}

void vb_queue_mem_sum_counters(const struct vb_queue_mem *queue_mem,
			       uint64_t totals[VB_COUNTER_COUNT])
{
	uint32_t used = vb_load_acquire(&queue_mem->qps_used);

	for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
		totals[i] += vb_load(&queue_mem->counters[i]);
	for (uint32_t slot = 0; slot < used; slot++) {
		const struct vb_qp_shared *qp = vb_queue_mem_qp(queue_mem, slot);

		if (vb_load(&qp->qpn))
			vb_qp_sum_counters(qp, totals);
	}
}

VB_COLD void vb_queue_mem_ref_call_owner(struct vb_queue_mem_ref *mem_ref,
					 const struct vb_qp_shared *qp)
{
	struct vb_queue_mem *queue_mem = mem_ref->queue_mem;
	size_t slot = (size_t)(qp - vb_queue_mem_qp(queue_mem, 0));

	atomic_fetch_or(&queue_mem->attention[slot / 64], UINT64_C(1) << slot % 64);
	atomic_fetch_or(&queue_mem->attention_summary[slot / 4096], UINT64_C(1) << slot / 64 % 64);
	mem_ref->ops->wake_owner(mem_ref);
}
