#include "twins.h"

bool buggy;

const struct topic topics[] = {
	{ "send-buffer-changed", send_buffer_cases },
	{ "receive-buffer-changed", receive_buffer_cases },
	{ "early-read", early_read_cases },
	{ "missing-fence", fence_cases },
	{ "buffer-posted-twice", overlap_cases },
	{ "region-in-use", region_cases },
	{ "qp-in-use", qp_cases },
	{ "ah-in-use", ah_cases },
	{ "memory-in-use", memory_cases },
	{ "use-after-free", freed_cases },
	{ "stale-key", stale_key_cases },
	{ "lost-wakeup", wakeup_cases },
	{ "unacknowledged-events", acknowledgement_cases },
	{ "cq-too-small", cq_size_cases },
	{ "never-signaled", signal_cases },
	{ "shared-buffer", shared_buffer_cases },
	{ "dangling-key", dangling_key_cases },
	{ "late-receive", late_receive_cases },
	{ "unfinished", unfinished_cases },
	{ "memlock", memlock_cases },
	{ "nic-limit", nic_limit_cases },
	{ "timing", timing_cases },
	{ 0 },
};

__attribute__((constructor)) static void choose_twin(void)
{
	buggy = getenv("VB_BUGGY") != NULL;
}

void open_talking_pair(void)
{
	open_pair();
	expect_working(here, there);
}

struct work work_at(enum ibv_wr_opcode opcode, uint64_t id, uint32_t offset, uint32_t length)
{
	struct work work = work_for(here, opcode, length);

	work.wr.wr_id = id;
	work.sge[0].addr += offset;
	if (opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_RDMA_WRITE)
		work.wr.wr.rdma.remote_addr += offset;
	return work;
}

void complete(uint64_t id)
{
	expect_completion(here, id, IBV_WC_SUCCESS);
}

void complete_if_correct(uint64_t id)
{
	if (!buggy)
		complete(id);
}

void complete_if_buggy(uint64_t id)
{
	if (buggy)
		complete(id);
}
