/* What observers make of a segment, and how a responder gets its owner's attention. */
#include "core/queue_mem_ref.h"

const char *vb_counter_name(enum vb_counter counter)
{
#define VB_COUNTER_NAME(id, name) name,
	static const char *const names[] = { VB_COUNTERS(VB_COUNTER_NAME) };

	return names[counter];
}

const char *vb_reach_text(enum vb_reach reach)
{
	static const char *const texts[] = {
		[VB_REACH_MAPPED] = "its whole pages are mapped into peers",
		[VB_REACH_SWITCHED_OFF] = "zero copy is switched off",
		[VB_REACH_NO_NEED] = "no peer on this host may touch it",
		[VB_REACH_NO_WHOLE_PAGE] = "it holds no whole page",
		[VB_REACH_NOT_ANONYMOUS] = "it is not private, anonymous, writable memory",
		[VB_REACH_STACK] = "it is on a stack",
		[VB_REACH_OVERLAP] = "it overlaps an earlier region",
		[VB_REACH_THREADS] = "the program had other threads when it was registered",
		[VB_REACH_PINNED] = "the program has pinned, locked or specially advised memory",
		[VB_REACH_FILE_LIMIT] = "the file size limit (ulimit -f) is not unlimited",
		[VB_REACH_TOO_LARGE] = "too much of it was in use to move it quickly",
		[VB_REACH_TOO_MANY] = "too many regions are mapped already",
		[VB_REACH_REFUSED] = "the system refused a step of the move",
		[VB_REACH_DEMOTED] = "the program forked, or discarded or remapped its pages",
		[VB_REACH_ON_DEMAND] = "it is paged on demand",
	};

	return (size_t)reach < VB_LEN(texts) ? texts[reach] : "unknown";
}

void vb_qp_sum_counters(const struct vb_qp_shared *qp, uint64_t totals[VB_COUNTER_COUNT])
{
	const struct vb_qp_stats *stats = &qp->stats;

	totals[VB_COUNTER_RDMA_SENDS] += vb_load(&stats->sends);
	totals[VB_COUNTER_RDMA_RECVS] += vb_load(&qp->receives);
	totals[VB_COUNTER_REQUESTS_COMPLETED] += vb_load(&stats->requests);
	totals[VB_COUNTER_REQUEST_BYTES] += vb_load(&stats->bytes);
	for (size_t way = 0; way < VB_LEN(stats->shm_bytes); way++)
		totals[VB_COUNTER_SHM_MAPPED_BYTES + way] += vb_load(&stats->shm_bytes[way]);
}

void vb_segment_sum_counters(const struct vb_segment *segment, uint64_t totals[VB_COUNTER_COUNT])
{
	uint32_t used = vb_load_acquire(&segment->qps_used);

	for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
		totals[i] += vb_load(&segment->counters[i]);
	for (uint32_t slot = 0; slot < used; slot++) {
		const struct vb_qp_shared *qp = vb_segment_qp(segment, slot);

		if (vb_load(&qp->qpn))
			vb_qp_sum_counters(qp, totals);
	}
}

VB_COLD void vb_view_call_owner(struct vb_view *view, const struct vb_qp_shared *qp)
{
	struct vb_segment *segment = view->segment;
	size_t slot = (size_t)(qp - vb_segment_qp(segment, 0));

	atomic_fetch_or(&segment->attention[slot / 64], UINT64_C(1) << slot % 64);
	atomic_fetch_or(&segment->attention_summary[slot / 4096], UINT64_C(1) << slot / 64 % 64);
	view->ops->wake_owner(view);
}
