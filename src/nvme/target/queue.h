/* The target's end of one RDMA connection: it moves capsules and data. One thread uses it. */
#pragma once

#include "nvme/pool.h"
#include "nvme/rdma.h"
#include "nvme/target/engine.h"
#include "nvme/target/request.h"
#include "util/batching.h"

struct vb_nvme_chain {
	struct ibv_send_wr *first, *last;
};

struct vb_nvme_queue {
	struct vb_nvme_sq sq;
	struct vb_nvme_qp qp;
	struct vb_nvme_engine engine;
	/* Why the queue can go on no longer, or NULL. "" is a plain disconnection. */
	const char *failure;

	struct ibv_pd *pd; /* its own, so that no key of this queue is any good to another host */
	struct vb_nvme_region memory;
	struct vb_nvme_pool pool;
	struct vb_nvme_task *tasks;
	struct vb_nvme_capsule *capsules;
	struct vb_list idle, awaiting_buffer, awaiting_delivery;
	struct vb_list delayed; /* by a fault; the first is due first */
	struct vb_batching batching;
	unsigned idle_count;

	/*
	 * Work requests that go to the device together. All transfers precede all responses, since
	 * a run of packets of one size can leave in one system call.
	 */
	struct vb_nvme_chain transfers, responses;
	struct ibv_recv_wr *receives, **receives_end;
};

/*
 * Makes the QP and posts its receives. The caller has zeroed `queue`, then set `qp.id` and the
 * transport's part of `sq` but for `release`. Returns 0 or a negative errno; either way
 * vb_nvme_queue_close cleans up.
 */
int vb_nvme_queue_open(struct vb_nvme_queue *queue);

/* Waits for the disk, and disconnects. */
void vb_nvme_queue_close(struct vb_nvme_queue *queue);

/* Does what can be done without waiting. Returns whether there was anything. */
bool vb_nvme_queue_poll(struct vb_nvme_queue *queue);

/* When a delayed command is due, or VB_NEVER. */
vb_time vb_nvme_queue_next_due(const struct vb_nvme_queue *queue);

/* Returns true if any other new work is sure to make the QP's channel or the engine readable. */
bool vb_nvme_queue_may_sleep(struct vb_nvme_queue *queue);

/* Call it when the QP's channel is readable. */
void vb_nvme_queue_wake(struct vb_nvme_queue *queue);
