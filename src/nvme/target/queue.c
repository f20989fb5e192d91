#include "nvme/target/queue.h"

#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

#define BATCH VB_NVME_BATCH_OPS
/* Post once this much data waits, while it is still in the cache. */
#define POST_BYTES (128 << 10)

/* A receive buffer. It goes back to the device before the response lets the host send again. */
struct vb_nvme_capsule {
	struct ibv_recv_wr wr;
	struct ibv_sge sge[2]; /* the command, and its data on a page of its own */
};

/* A request on its way. It outlives its capsule, until the response has been delivered. */
struct vb_nvme_task {
	struct vb_nvme_request request;
	struct vb_list link;
	struct vb_nvme_capsule *capsule;
	struct vb_nvme_completion *completion;
	bool fetching; /* what is posted is the RDMA READ, not the response */
	vb_time received_at, due_at;
	struct ibv_send_wr data_wr, response_wr;
	struct ibv_sge data_sge, response_sge;
};

/* A host sends its next command before we learn that the last response has arrived. */
static unsigned count_tasks(const struct vb_nvme_queue *queue)
{
	return 2U * queue->sq.capacity;
}

static struct vb_nvme_task *task_of(struct vb_nvme_request *request)
{
	return vb_container_of(request, struct vb_nvme_task, request);
}

static void fail(struct vb_nvme_queue *queue, const char *why)
{
	if (!queue->failure)
		queue->failure = why;
}

static void add_send(struct vb_nvme_chain *chain, struct ibv_send_wr *wr)
{
	wr->next = NULL;
	*(chain->first ? &chain->last->next : &chain->first) = wr;
	chain->last = wr;
}

static void add_receive(struct vb_nvme_queue *queue, struct vb_nvme_capsule *capsule)
{
	capsule->wr.next = NULL;
	*queue->receives_end = &capsule->wr;
	queue->receives_end = &capsule->wr.next;
}

static void add_transfer(struct vb_nvme_queue *queue, struct vb_nvme_task *task)
{
	const struct vb_nvme_request *request = &task->request;

	task->data_sge = vb_nvme_region_sge(&queue->memory, request->data, request->length);
	task->data_wr.opcode = task->fetching ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	task->data_wr.send_flags = task->fetching ? IBV_SEND_SIGNALED : 0;
	task->data_wr.wr.rdma.remote_addr = request->remote_address;
	task->data_wr.wr.rdma.rkey = request->remote_key;
	add_send(&queue->transfers, &task->data_wr);
}

static void count_responses(struct vb_nvme_queue *queue)
{
	vb_time now = vb_now();

	for (struct ibv_send_wr *wr = queue->responses.first; wr; wr = wr->next) {
		const struct vb_nvme_task *task = vb_pointer(wr->wr_id);

		if (vb_nvme_request_is_io(&task->request))
			vb_nvme_request_count(&task->request, now - task->received_at);
	}
	vb_nvme_sq_account(&queue->sq);
}

static void post(struct vb_nvme_queue *queue)
{
	struct ibv_send_wr *sends = queue->responses.first, *bad_send;
	struct ibv_recv_wr *bad_receive;

	if (sends) {
		count_responses(queue);
		/* Sends complete in order, so one completion speaks for the whole batch. */
		queue->responses.last->send_flags |= IBV_SEND_SIGNALED;
	}
	if (queue->transfers.first) {
		queue->transfers.last->next = sends;
		sends = queue->transfers.first;
	}
	if (queue->receives && ibv_post_recv(queue->qp.id->qp, queue->receives, &bad_receive))
		fail(queue, "the device refused a receive");
	if (sends && ibv_post_send(queue->qp.id->qp, sends, &bad_send))
		fail(queue, "the device refused a send");
	queue->receives = NULL;
	queue->receives_end = &queue->receives;
	queue->transfers.first = queue->responses.first = NULL;
}

static void respond(struct vb_nvme_queue *queue, struct vb_nvme_task *task)
{
	struct vb_nvme_request *request = &task->request;

	vb_nvme_request_complete(request, task->completion);
	add_receive(queue, task->capsule);
	if (request->transfer == VB_NVME_TO_HOST && request->status == NVME_SC_SUCCESS)
		add_transfer(queue, task);
	task->response_wr.opcode = request->invalidate ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND;
	task->response_wr.invalidate_rkey = request->invalidate ? request->remote_key : 0;
	task->response_wr.send_flags = queue->qp.inline_flag;
	add_send(&queue->responses, &task->response_wr);
	vb_list_append(&queue->awaiting_delivery, &task->link);
}

static void give_buffer_back(struct vb_nvme_queue *queue, const struct vb_nvme_request *request)
{
	if (request->transfer != VB_NVME_NO_TRANSFER)
		vb_nvme_pool_give(&queue->pool, request->data, request->length);
}

static void retire(struct vb_nvme_queue *queue, struct vb_nvme_task *task)
{
	give_buffer_back(queue, &task->request);
	/* At the front, so that the same few tasks stay in the cache. */
	vb_list_append(queue->idle.next, &task->link);
	queue->idle_count++;
}

static void retire_through(struct vb_nvme_queue *queue, const struct vb_nvme_task *last)
{
	struct vb_nvme_task *task;

	do {
		task = vb_container_of(vb_list_pop(&queue->awaiting_delivery), struct vb_nvme_task,
				       link);
		retire(queue, task);
	} while (task != last);
}

static void proceed(struct vb_nvme_queue *queue, struct vb_nvme_task *task, enum vb_nvme_next next)
{
	struct vb_nvme_request *request = &task->request;

	while (next == VB_NVME_USE_DISK && vb_nvme_engine_start(&queue->engine, &request->op))
		next = request->resume(request);
	if (next == VB_NVME_RESPOND)
		respond(queue, task);
}

static struct vb_nvme_task *task_at(const struct vb_list *node)
{
	return vb_container_of(node, struct vb_nvme_task, link);
}

static void delay(struct vb_nvme_queue *queue, struct vb_nvme_task *task, vb_time duration)
{
	struct vb_list *after = &queue->delayed;

	task->due_at = vb_now() + duration;
	while (after->prev != &queue->delayed && task_at(after->prev)->due_at > task->due_at)
		after = after->prev;
	vb_list_append(after, &task->link);
}

static void execute_or_fail(struct vb_nvme_queue *queue, struct vb_nvme_task *task)
{
	struct vb_nvme_request *request = &task->request;

	proceed(queue, task,
		request->injected ? VB_NVME_RESPOND : vb_nvme_request_execute(request));
}

/* Returns whether the command goes on now. One that hangs keeps its place in the queue. */
VB_COLD static bool meet_faults(struct vb_nvme_queue *queue, struct vb_nvme_task *task)
{
	const struct vb_nvme_fault_hook *hook = &queue->sq.subsystem->fault_hook;
	struct vb_nvme_request *request = &task->request;
	struct vb_nvme_verdict verdict = hook->judge(hook->context, request);

	request->status = verdict.status;
	request->error_offset = UINT16_MAX;
	request->injected = verdict.status != NVME_SC_SUCCESS;
	if (verdict.hangs)
		give_buffer_back(queue, request);
	else if (verdict.delay)
		delay(queue, task, verdict.delay);
	return !verdict.hangs && !verdict.delay;
}

/* The command has its data, or a buffer for them. */
static void execute(struct vb_nvme_queue *queue, struct vb_nvme_task *task)
{
	/* Pairs with whatever arms the hook, after filling it in. */
	if (vb_likely(!vb_load_acquire(&queue->sq.subsystem->fault_hook.armed)) ||
	    !vb_nvme_request_is_io(&task->request) || meet_faults(queue, task))
		execute_or_fail(queue, task);
}

vb_time vb_nvme_queue_next_due(const struct vb_nvme_queue *queue)
{
	return vb_list_empty(&queue->delayed) ? VB_NEVER : task_at(queue->delayed.next)->due_at;
}

static bool poll_delayed(struct vb_nvme_queue *queue)
{
	bool any = false;

	for (; !vb_list_empty(&queue->delayed) && vb_nvme_queue_next_due(queue) <= vb_now();
	     any = true)
		execute_or_fail(queue, task_at(vb_list_pop(&queue->delayed)));
	return any;
}

/* This may come while another queue of the same thread is being polled, so it posts at once. */
static void release(struct vb_nvme_request *request, bool with_response)
{
	struct vb_nvme_queue *queue = vb_container_of(request->sq, struct vb_nvme_queue, sq);

	if (with_response) {
		respond(queue, task_of(request));
	} else {
		add_receive(queue, task_of(request)->capsule);
		retire(queue, task_of(request));
	}
	post(queue);
}

static void accept_capsule(struct vb_nvme_queue *queue, const struct ibv_wc *wc, vb_time now)
{
	struct vb_nvme_capsule *capsule = vb_pointer(wc->wr_id);
	struct vb_nvme_request *request;
	struct vb_nvme_task *task;

	if (wc->byte_len < sizeof(request->command)) {
		fail(queue, "a capsule was shorter than a command");
		return;
	}
	task = vb_container_of(vb_list_pop(&queue->idle), struct vb_nvme_task, link);
	queue->idle_count--;
	task->capsule = capsule;
	task->received_at = now;
	request = &task->request;
	memcpy(&request->command, vb_pointer(capsule->sge[0].addr), sizeof(request->command));
	if (!vb_nvme_request_parse(request, vb_pointer(capsule->sge[1].addr),
				   wc->byte_len - (uint32_t)sizeof(request->command)))
		respond(queue, task);
	else if (request->transfer == VB_NVME_NO_TRANSFER)
		execute(queue, task);
	else
		vb_list_append(&queue->awaiting_buffer, &task->link);
}

/* Returns how many completions are in `wcs`, all of them good. */
static int poll_cq(struct vb_nvme_queue *queue, struct ibv_cq *cq, int most, struct ibv_wc *wcs)
{
	int count = ibv_poll_cq(cq, most, wcs);

	if (count < 0)
		fail(queue, "the device failed");
	for (int i = 0; i < count; i++) {
		enum ibv_wc_status status = wcs[i].status;

		if (status != IBV_WC_SUCCESS)
			fail(queue, status == IBV_WC_WR_FLUSH_ERR ? "" : ibv_wc_status_str(status));
	}
	return queue->failure ? 0 : count;
}

static bool poll_sends(struct vb_nvme_queue *queue)
{
	struct ibv_wc wcs[BATCH];
	int count = poll_cq(queue, queue->qp.send_cq, BATCH, wcs);

	for (int i = 0; i < count; i++) {
		struct vb_nvme_task *task = vb_pointer(wcs[i].wr_id);

		if (task->fetching) {
			task->fetching = false;
			execute(queue, task);
		} else {
			retire_through(queue, task);
		}
	}
	return count > 0;
}

/* Capsules for which there is no task stay in the CQ. */
static bool poll_receives(struct vb_nvme_queue *queue)
{
	struct ibv_wc wcs[BATCH];
	int most = (int)VB_MIN(queue->idle_count, BATCH);
	int count = most ? poll_cq(queue, queue->qp.recv_cq, most, wcs) : 0;
	vb_time now = count ? vb_now() : 0;

	for (int i = 0; i < count && !queue->failure; i++)
		accept_capsule(queue, &wcs[i], now);
	if (count > 0 && queue->sq.qid)
		vb_batching_follow(&queue->batching, count_tasks(queue) - queue->idle_count);
	return count > 0;
}

/* In order of arrival, so that small transfers cannot starve a large one. */
static bool grant_buffers(struct vb_nvme_queue *queue)
{
	uint32_t granted = 0;

	while (granted < POST_BYTES && !vb_list_empty(&queue->awaiting_buffer) && !queue->failure) {
		struct vb_nvme_task *task =
			vb_container_of(queue->awaiting_buffer.next, struct vb_nvme_task, link);
		struct vb_nvme_request *request = &task->request;

		request->data = vb_nvme_pool_take(&queue->pool, request->length);
		if (!request->data)
			break;
		vb_list_remove(&task->link);
		granted += request->length;
		task->fetching = request->transfer == VB_NVME_FROM_HOST;
		if (task->fetching)
			add_transfer(queue, task);
		else
			execute(queue, task);
	}
	return granted > 0;
}

static bool poll_disk(struct vb_nvme_queue *queue)
{
	struct vb_nvme_disk_op *op;
	bool any = false;

	for (; (op = vb_nvme_engine_poll(&queue->engine)); any = true) {
		struct vb_nvme_request *request = vb_container_of(op, struct vb_nvme_request, op);

		proceed(queue, task_of(request), request->resume(request));
	}
	return any;
}

bool vb_nvme_queue_poll(struct vb_nvme_queue *queue)
{
	bool worked = poll_sends(queue);

	worked |= poll_receives(queue);
	worked |= grant_buffers(queue);
	worked |= poll_delayed(queue);
	worked |= poll_disk(queue);
	if (worked)
		post(queue);
	return worked;
}

bool vb_nvme_queue_may_sleep(struct vb_nvme_queue *queue)
{
	if (vb_nvme_qp_arm(&queue->qp))
		fail(queue, "the device failed");
	return !vb_nvme_queue_poll(queue) && !queue->failure &&
	       vb_nvme_engine_may_sleep(&queue->engine);
}

void vb_nvme_queue_wake(struct vb_nvme_queue *queue)
{
	if (vb_nvme_qp_clear(&queue->qp))
		fail(queue, "the device failed");
}

static void init_capsule(struct vb_nvme_queue *queue, struct vb_nvme_capsule *capsule,
			 const struct vb_nvme_command *command, const uint8_t *data)
{
	capsule->sge[0] = vb_nvme_region_sge(&queue->memory, command, sizeof(*command));
	capsule->sge[1] = vb_nvme_region_sge(&queue->memory, data, VB_NVME_CAPSULE_DATA);
	capsule->wr = (struct ibv_recv_wr){ .wr_id = (uintptr_t)capsule,
					    .sg_list = capsule->sge,
					    .num_sge = VB_LEN(capsule->sge) };
	add_receive(queue, capsule);
}

static void init_task(struct vb_nvme_queue *queue, struct vb_nvme_task *task,
		      struct vb_nvme_completion *completion)
{
	task->request.sq = &queue->sq;
	task->completion = completion;
	task->response_sge = vb_nvme_region_sge(&queue->memory, completion, sizeof(*completion));
	task->data_wr = (struct ibv_send_wr){ .wr_id = (uintptr_t)task,
					      .sg_list = &task->data_sge,
					      .num_sge = 1 };
	task->response_wr = task->data_wr;
	task->response_wr.sg_list = &task->response_sge;
	retire(queue, task);
}

/* The memory holds the pool, the capsules' data, their commands, and the completions. */
static int init_memory(struct vb_nvme_queue *queue, unsigned task_count)
{
	size_t depth = queue->sq.capacity, arenas = queue->sq.qid ? VB_NVME_POOL_MAX_ARENAS : 1;
	size_t data_at = arenas * VB_NVME_MAX_TRANSFER;
	size_t commands_at = data_at + depth * VB_NVME_CAPSULE_DATA;
	size_t completions_at = commands_at + depth * sizeof(struct vb_nvme_command);
	/* iWARP places the answer to an RDMA READ as it does an RDMA WRITE. */
	int access = queue->sq.provider == NVMF_RDMA_PRTYPE_IWARP ? IBV_ACCESS_REMOTE_WRITE : 0;
	int err = vb_nvme_region_map(
		&queue->memory, completions_at + task_count * sizeof(struct vb_nvme_completion));
	uint8_t *base = queue->memory.base;

	if (!err)
		err = vb_nvme_region_register(&queue->memory, queue->pd, access);
	if (err)
		return err;
	vb_nvme_pool_init(&queue->pool, base, (unsigned)arenas);
	for (size_t i = 0; i < depth; i++)
		init_capsule(queue, &queue->capsules[i],
			     (struct vb_nvme_command *)(base + commands_at) + i,
			     base + data_at + i * VB_NVME_CAPSULE_DATA);
	for (size_t i = 0; i < task_count; i++)
		init_task(queue, &queue->tasks[i],
			  (struct vb_nvme_completion *)(base + completions_at) + i);
	return 0;
}

static void init_engine(struct vb_nvme_queue *queue, unsigned task_count)
{
	const struct vb_nvme_subsystem *subsystem = queue->sq.subsystem;
	unsigned in_memory = 0;
	int err;

	for (unsigned i = 0; i < subsystem->disk_count; i++)
		in_memory += subsystem->disks[i].in_memory;
	if (in_memory && queue->sq.qid && (err = vb_nvme_batch_open(&queue->engine.batch)))
		vb_debug("queue %u makes a system call for each I/O: %s", queue->sq.qid,
			 strerror(-err));
	if (in_memory == subsystem->disk_count)
		return;
	/* An admin queue only ever syncs, and shares its thread with every other host's. */
	err = queue->sq.qid ? vb_nvme_engine_use_ring(&queue->engine, task_count)
			    : vb_nvme_engine_use_threads(&queue->engine);
	if (err)
		vb_debug("queue %u uses plain reads and writes: %s", queue->sq.qid, strerror(-err));
}

int vb_nvme_queue_open(struct vb_nvme_queue *queue)
{
	unsigned task_count = count_tasks(queue);
	const struct ibv_qp_cap cap = { .max_send_wr = 2 * task_count,
					.max_recv_wr = queue->sq.capacity,
					.max_send_sge = 1,
					.max_recv_sge = 2,
					.max_inline_data = sizeof(struct vb_nvme_completion) };
	int err;

	queue->sq.release = release;
	vb_list_init(&queue->idle);
	vb_list_init(&queue->awaiting_buffer);
	vb_list_init(&queue->awaiting_delivery);
	vb_list_init(&queue->delayed);
	queue->receives_end = &queue->receives;
	queue->tasks = calloc(task_count, sizeof(*queue->tasks));
	queue->capsules = calloc(queue->sq.capacity, sizeof(*queue->capsules));
	if (!queue->tasks || !queue->capsules)
		return -ENOMEM;
	queue->pd = ibv_alloc_pd(queue->qp.id->verbs);
	if (!queue->pd)
		return vb_negative_errno(errno);
	err = vb_nvme_qp_create(&queue->qp, queue->pd, cap);
	if (!err)
		err = init_memory(queue, task_count);
	if (err)
		return err;
	init_engine(queue, task_count);
	post(queue);
	return queue->failure ? -EIO : 0;
}

void vb_nvme_queue_close(struct vb_nvme_queue *queue)
{
	vb_nvme_engine_fini(&queue->engine);
	vb_nvme_sq_detach(&queue->sq);
	vb_nvme_qp_destroy(&queue->qp);
	vb_nvme_region_free(&queue->memory);
	if (queue->pd)
		ibv_dealloc_pd(queue->pd);
	free(queue->capsules);
	free(queue->tasks);
}
