/*
 * What the checker knows of a process. One lock guards all of it, and is held across calls to the
 * device, so it comes before all of the device's locks. The records belong to the verbs objects
 * that point to them, and end with those.
 */
#pragma once

#include "findings/findings.h"
#include "verbs/check/check.h"
#include "verbs/check/intervals.h"
#include "verbs/objects.h"

/* The device's own operations. */
struct vb_check_real {
	struct verbs_context verbs;
	struct ibv_cq_ex cq;
	struct ibv_qp_ex qp;
	struct vb_check_newer_ops {
		void (*atomic_write)(struct ibv_qp_ex *, uint32_t, uint64_t, const void *);
		void (*flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);
	} newer; /* what follows wr_abort, in headers that may be newer than ours */
};

struct vb_checker {
	pthread_mutex_t lock;
	_Atomic uint32_t contenders;
	uint64_t seed;
	uint32_t contexts;

	struct vb_list records;
	struct vb_list sends, receives; /* all requests that are outstanding */
	struct vb_list holding;		/* QPs with work for the timer, newest last */
	struct vb_list unannounced;	/* armed CQs with completions that raised no event */
	size_t held_bytes;		/* of the copies that held requests have */

	pthread_cond_t timer_wanted;
	vb_time timer_at; /* when its thread wakes by itself */
	bool timer_runs;
};

extern struct vb_checker vb_checker;
extern struct vb_check_real vb_real;

enum vb_check_type {
	VB_CHECK_REGION,
	VB_CHECK_CQ,
	VB_CHECK_SRQ,
	VB_CHECK_QP,
};

/* What each kind of record starts with. */
struct vb_check_record {
	struct vb_list link;
	enum vb_check_type type;
	struct vb_object *object;
	struct vb_place *created_at;
};

/* A completion that has left the device's CQ, and that the program has yet to poll. */
struct vb_check_cqe {
	struct ibv_wc wc; /* its wr_id is still the request's tag */
	uint64_t stamp, wallclock;
};

struct vb_check_cq {
	struct vb_check_record record;
	struct ibv_cq *ibv;
	bool stamped, ignores_overrun;
	uint32_t demand;  /* receives and signalled requests that will complete here */
	uint32_t awaited; /* those of the latter that the device has */

	struct vb_check_cqe *backlog; /* a ring */
	uint32_t first, count, size;

	bool was_empty; /* at the last poll */
	struct vb_list on_unannounced;
	uint32_t unannounced; /* how many of the backlog were there when it was armed */
	struct vb_place *armed_at;
	vb_time overdue_at;
	pid_t armed_by;

	pthread_mutex_t poll_lock; /* from start_poll to end_poll; comes before the checker's */
	struct vb_check_cqe current;
};

/* A QP's own receive queue, or an SRQ. */
struct vb_check_rq {
	struct vb_list requests;
	uint32_t count, max_sge;
	uint32_t demand;   /* its part of the CQ's */
	uint32_t asked;	   /* the size that the program asked for, which the device rounds up */
	struct ibv_qp *qp; /* NULL for an SRQ */
	struct ibv_pd *pd;
	struct vb_check_cq *cq; /* NULL if there is none, or more than one */
	uint32_t qp_count;
	struct ibv_mr *bounce_mr; /* made at first need */
	uint64_t last_filled;	  /* the address of the receive that completed last */
};

struct vb_check_srq {
	struct vb_check_record record;
	struct vb_check_rq rq;
};

/* A READ that the request behind it has passed. See schedule.c. */
struct vb_overtaking {
	struct vb_check_request *read, *follower; /* NULL once either has failed */
	struct vb_check_request *repeat;	  /* NULL if there is no overtaking */
	vb_time repeat_at;			  /* 0 once it has been posted */
};

struct vb_check_qp {
	struct vb_check_record record;
	struct ibv_qp *ibv;
	struct ibv_qp_cap cap;
	bool signals_all;
	struct vb_check_cq *send_cq, *recv_cq;
	struct vb_check_rq own_rq, *rq;

	struct vb_list requests;       /* oldest first; the held ones are at the end */
	struct vb_check_request *held; /* the first of them */
	uint32_t count, signaled_count;
	uint64_t posted;    /* the position of the last request */
	uint64_t fenced_at; /* and of the last with a fence */
	uint32_t held_reads;
	struct {
		uint64_t wr_id, length;
		uint8_t opcode;
	} last_done;
	struct vb_list on_holding;
	struct vb_overtaking overtaking;

	struct vb_check_batch *batch; /* of an extended QP */
	pthread_mutex_t batch_lock;   /* held for a whole batch; comes before the checker's */
};

void vb_check_lock(void);
void vb_check_unlock(void);

/* For callers that may be in a signal handler or an allocator: gives up after a while. */
bool vb_check_lock_or_give_up(void);

/* Makes sure that the timer's thread looks again by then. */
void vb_check_wake_timer(vb_time deadline);

/* Makes the state that of a process without objects. */
void vb_checker_reset(void);

void vb_check_record_add(struct vb_check_record *record, enum vb_check_type type,
			 struct vb_object *object);

#define VB_CHECK_DOWNCAST(name)                                                                    \
	static inline struct vb_check_##name *vb_check_##name##_of(const void *ibv)                \
	{                                                                                          \
		return ibv ? (struct vb_check_##name *)vb_##name##_of(ibv)->object.check : NULL;   \
	}
VB_CHECK_DOWNCAST(cq)
VB_CHECK_DOWNCAST(srq)
VB_CHECK_DOWNCAST(qp)

/* What the checker needs of the device beyond the verbs. */

static inline enum ibv_qp_state vb_check_qp_state(const struct ibv_qp *qp)
{
	return vb_qp_state(&vb_qp_of(qp)->qp);
}

static inline bool vb_check_qp_can(const struct ibv_qp *qp, unsigned opcode, bool extended)
{
	return opcode < 32 &&
	       (extended ? vb_qp_of(qp)->wr_operations : vb_qp_of(qp)->qp.sq.operations) >> opcode &
		       1;
}

static inline enum vb_arming vb_check_cq_arming(const struct vb_check_cq *cq)
{
	return (enum vb_arming)vb_load(&vb_cq_of(cq->ibv)->cq.shared->arming);
}

/* Raises the event that the CQ is armed for. */
void vb_check_cq_fire(struct vb_check_cq *cq);
