/*
 * Completion queues.
 *
 * Receive completions come from responders, in any process, through a ring in the queue memory.
 * Send completions go through a private ring, so that a process which is stopped while it posts
 * holds no lock that its peers need. Polling merges the two in the order in which they happened.
 */
#pragma once

#include "core/hca.h"
#include "util/spin.h"

struct vb_wqe;

struct vb_send_cqe {
	uint64_t wr_id;
	struct vb_qp *qp;
	vb_time stamp;
	uint32_t length;
	uint32_t sq_position; /* polling it frees the send queue up to here */
	uint32_t after;	      /* receive completions before this position came first */
	uint8_t status, opcode;
};

struct vb_cq {
	struct vb_spin lock;
	uint32_t capacity, mask;
	_Atomic uint32_t head;	     /* of the shared ring */
	struct vb_cqe *_Atomic next; /* the entry at `head` */
	uint32_t arrived;	     /* all before this position have been seen to be ready */
	uint32_t send_head;
	_Atomic uint32_t send_count;
	bool stamped;
	bool has_xrc; /* its completions may name QPs that do not use it */
	struct vb_cqe *entries;
	struct vb_send_cqe *sends;
	struct vb_cq_shared *shared;
	struct vb_hca *hca;
	struct vb_list link;
	uint32_t users;
	bool overrun_announced;
	bool haunted; /* a zombie QP refers to `shared`, which is therefore never freed */
};

struct vb_cq_attr {
	int capacity;
	uint32_t channel; /* what vb_queue_mem_ref_ops.signal_channel is given; 0 for none */
	bool stamped, ignore_overrun;
};

/* Two for each QP. */
static inline uint32_t vb_max_cqs(const struct vb_queue_mem *queue_mem)
{
	return 2 * queue_mem->qp_slots;
}

/* These four run under the device's lock. */
int vb_cq_init(struct vb_cq *cq, struct vb_hca *hca, const struct vb_cq_attr *attr);
int vb_cq_resize(struct vb_cq *cq, int capacity);
/* -EBUSY while a QP uses it. */
int vb_cq_fini(struct vb_cq *cq);
/* After vb_mr_revoke, once responders have left: lands the messages that have come for the region.
 */
void vb_cqs_scatter_early(struct vb_hca *hca);

/* Returns how many it took. `stamps` may be NULL. */
int vb_cq_poll(struct vb_cq *cq, int most, struct ibv_wc *wc, vb_time *stamps);

void vb_cq_arm(struct vb_cq *cq, bool solicited_only);

/* Takes one of the completion events that the CQ has fired, if there is one. */
bool vb_cq_take_event(struct vb_cq *cq);

/* Within core/. */
void vb_cq_push_send(struct vb_qp *qp, const struct vb_wqe *wqe, enum ibv_wc_status status);
void vb_cq_announce_overrun(struct vb_cq *cq);
void vb_cq_forget_qp(struct vb_cq *cq, struct vb_qp *qp);
