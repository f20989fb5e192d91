#include "findings/kinds.h"

/* clang-format off */
static const struct {
	const char *name, *advice;
} kinds[VB_FINDING_KINDS] = {
	[VB_FINDING_SEND_BUFFER_CHANGED] = { "send-buffer-changed",
		"Leave the buffer alone until this request or a later one of its QP has "
		"completed, or send it inline." },
	[VB_FINDING_RECEIVE_BUFFER_CHANGED] = { "receive-buffer-changed",
		"Write to the buffer only before posting it, or after polling its completion." },
	[VB_FINDING_EARLY_READ] = { "early-read",
		"Poll the completion of the request that fills the buffer before using its bytes." },
	[VB_FINDING_MISSING_FENCE] = { "missing-fence",
		"Set IBV_SEND_FENCE on this request, or poll the earlier one's completion first." },
	[VB_FINDING_POSTED_TWICE] = { "buffer-posted-twice",
		"Give each request bytes of its own, and post them again only after its "
		"completion." },
	[VB_FINDING_REGION_IN_USE] = { "region-in-use",
		"Poll the request's completion, or destroy its QP, before giving up the region." },
	[VB_FINDING_QP_IN_USE] = { "qp-in-use",
		"Poll the last request's completion first or, to cancel it, move the QP to "
		"IBV_QPS_ERR." },
	[VB_FINDING_AH_IN_USE] = { "ah-in-use",
		"Keep the address handle until the request has completed." },
	[VB_FINDING_MEMORY_IN_USE] = { "memory-in-use",
		"Poll the request's completion, or destroy its QP, before giving up the memory." },
	[VB_FINDING_USE_AFTER_FREE] = { "use-after-free",
		"Deregister memory before freeing it, and keep it while anybody may use its key." },
	[VB_FINDING_STALE_KEY] = { "stale-key",
		"Register the new memory: a key names the pages that were there when it was made." },
	[VB_FINDING_LOST_WAKEUP] = { "lost-wakeup",
		"After ibv_req_notify_cq, poll the CQ until it is empty before going to sleep." },
	[VB_FINDING_UNACKNOWLEDGED_EVENTS] = { "unacknowledged-events",
		"Pass every event to ibv_ack_cq_events or ibv_ack_async_event before destroying "
		"its object." },
	[VB_FINDING_CQ_TOO_SMALL] = { "cq-too-small",
		"Give the CQ an entry for every receive and signalled request that may be "
		"outstanding." },
	[VB_FINDING_NEVER_SIGNALED] = { "never-signaled",
		"Set IBV_SEND_SIGNALED at least once in max_send_wr requests, and poll that "
		"completion." },
	[VB_NOTE_SHARED_BUFFER] = { "shared-buffer",
		"If anybody reads these bytes, give each request a buffer of its own." },
	[VB_NOTE_DANGLING_KEY] = { "dangling-key",
		"Deregister memory before giving it up, unless a registration cache watches over "
		"it." },
	[VB_NOTE_LATE_RECEIVE] = { "late-receive",
		"Post the receive before anything that lets the peer send." },
	[VB_NOTE_UNFINISHED] = { "unfinished",
		"Poll the last request's completion and acknowledge all events before ending." },
	[VB_NOTE_MEMLOCK] = { "memlock",
		"Register less at a time, or tell users to raise 'ulimit -l'." },
	[VB_NOTE_NIC_LIMIT] = { "nic-limit",
		"Ask for less, or try again with less when the NIC refuses." },
};
/* clang-format on */

const char *vb_finding_name(enum vb_finding_kind kind)
{
	return kinds[kind].name;
}

const char *vb_finding_advice(enum vb_finding_kind kind)
{
	return kinds[kind].advice;
}
