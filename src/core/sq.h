/* Send queues: posting, and what a transport does with the requests. Under the QP's lock. */
#pragma once

#include "core/mem_op.h"
#include "core/qp.h"

struct vb_datagram_dest {
	struct vb_path path;
	uint32_t qpn, qkey;
};

struct vb_wqe {
	uint64_t wr_id;
	struct vb_request request;
	uint8_t wc_opcode;
	uint8_t sge_count;
	bool signaled, fenced, is_inline;
	uint8_t status; /* not IBV_WC_SUCCESS if posting found a fault that hardware reports late */
	uint32_t psn;	/* the transport's to use */
	union {
		struct vb_datagram_dest datagram;
		struct vb_bind bind;
	};
	struct ibv_sge sge[]; /* or the inline data */
};

static inline struct vb_wqe *vb_sq_at(const struct vb_sq *sq, uint32_t position)
{
	return (void *)(sq->entries + (size_t)(position & sq->mask) * sq->stride);
}

/* What a request asks of its local keys. */
static inline struct vb_access vb_local_access(const struct vb_qp *qp, enum vb_op op)
{
	uint32_t writing = vb_op_fetches(op) ? IBV_ACCESS_LOCAL_WRITE : 0;

	return (struct vb_access){ qp->pd->id, 0, VB_ACCESS_LOCAL | writing };
}

/* One past the last request that may be worked on now; `head` if the QP is not sending. */
static inline uint32_t vb_sq_limit(const struct vb_qp *qp)
{
	enum ibv_qp_state state = vb_qp_state(qp);

	if (vb_likely(state == IBV_QPS_RTS))
		return qp->sq.tail;
	return state == IBV_QPS_SQD ? qp->sq.started : qp->sq.head;
}

/* Whether the request at `position` is one of those. */
static inline bool vb_sq_has(const struct vb_qp *qp, uint32_t position)
{
	return (int32_t)(vb_sq_limit(qp) - position) > 0;
}

enum vb_sq_turn {
	VB_SQ_READY,  /* the request has been started, and its local keys checked */
	VB_SQ_WAIT,   /* there is none, or earlier ones must complete first */
	VB_SQ_FAILED, /* it has completed with an error, and the queue has been flushed */
};

/*
 * For a transport with several requests in flight, under the device's lock: starts the one at
 * `*position`, and may be asked again. Binds, invalidations and faulty requests never reach the
 * transport. They end here, once they are the oldest, and `*position` moves past them.
 * `fetching` says that a READ or an atomic awaits its answer, which holds back a fenced request.
 */
enum vb_sq_turn vb_sq_next(struct vb_qp *qp, uint32_t *position, bool fetching);

/* Ends the oldest request, or returns false. `data` is NULL if it lies in a PD peer's memory. */
typedef bool vb_sq_sender(struct vb_qp *qp, const struct vb_wqe *wqe, const struct vb_spans *data,
			  void *context);

/*
 * For a transport that ends each request before the next: gives them to `send` in turn. False if
 * one is left, because `send` said so or because it needs the device's lock and that is not held.
 */
bool vb_sq_run(struct vb_qp *qp, bool locked, vb_sq_sender *send, void *context);

/*
 * Finds `length` bytes at `offset` of a request's local data, checking the keys again. The spans
 * are in this process: use vb_pointer(span.addr). A PD peer's memory comes as vb_spans_of_copy.
 */
enum ibv_wc_status vb_wqe_locate(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t offset,
				 uint32_t length, struct vb_spans *spans);
enum ibv_wc_status vb_wqe_gather(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t offset,
				 void *data, uint32_t length);
enum ibv_wc_status vb_wqe_scatter(const struct vb_qp *qp, const struct vb_wqe *wqe, uint32_t offset,
				  const void *data, uint32_t length);

/* The request at `head` has succeeded. Refills the retry counts. */
void vb_sq_complete(struct vb_qp *qp);

/* The same in RTS, for one that was never started. The caller has its fields at hand. */
void vb_sq_complete_at_once(struct vb_qp *qp, const struct vb_wqe *wqe, enum vb_op op,
			    uint32_t length);

/* The request at `head` has failed. The QP goes to ERR (UC, UD: SQE), and the rest is flushed. */
void vb_sq_fail(struct vb_qp *qp, enum ibv_wc_status status);

/* The status for one of the three statuses that are errors. */
enum ibv_wc_status vb_resp_wc_status(enum vb_resp_status resp_status);

/* Each spends one retry. With none left it fails the request at `head`, and returns false. */
bool vb_sq_retry(struct vb_qp *qp);
bool vb_sq_retry_rnr(struct vb_qp *qp);

/* The peer has acknowledged something new. */
static inline void vb_sq_refill_retries(struct vb_qp *qp)
{
	qp->sq.retries_left = qp->attr.retry_cnt;
	qp->sq.rnr_retries_left = qp->attr.rnr_retry;
}

/*
 * Posting. vb_sq_prepare fills the slot `pending` places after the tail from an opcode (enum
 * ibv_wr_opcode) and IBV_SEND_* flags; the caller adds the remote fields of `request`, then either
 * SGEs or inline data. These need the QP's lock, or a batch.
 */
int vb_sq_prepare(struct vb_qp *qp, uint32_t pending, uint64_t wr_id, unsigned opcode,
		  unsigned flags, struct vb_wqe **wqe);
int vb_wqe_set_sges(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_sge *sges,
		    size_t count);
int vb_wqe_add_inline(const struct vb_qp *qp, struct vb_wqe *wqe, const void *data, size_t length);
void vb_wqe_set_datagram(const struct vb_qp *qp, struct vb_wqe *wqe, const struct vb_path *path,
			 uint32_t qpn, uint32_t qkey);
int vb_wqe_set_bind(const struct vb_qp *qp, struct vb_wqe *wqe, const struct ibv_mw *mw,
		    uint32_t rkey, const struct ibv_mw_bind_info *info);

/*
 * A batch keeps the slots after the tail for the calling thread. No lock is held meanwhile, so
 * the thread may call any other verb. Its end makes `count` slots real, and sets `*push` if
 * vb_sq_push must follow. Neither is called with the QP's lock.
 */
int vb_sq_start_batch(struct vb_qp *qp);
int vb_sq_end_batch(struct vb_qp *qp, uint32_t count, bool *push);

/*
 * Needs no lock. The peer is probably spinning on the cache line that a request will write, and
 * getting that line takes longer than all else, so it is asked for before the work begins.
 */
static inline void vb_sq_warm(const struct vb_sq *sq, unsigned opcode, uint64_t remote_addr)
{
	if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM)
		vb_prefetch_write(vb_load(&sq->next_completion));
	else if (opcode == IBV_WR_RDMA_WRITE && remote_addr == vb_load(&sq->last_write_addr))
		vb_prefetch_write(vb_load(&sq->last_written));
}

/* Under the device's lock: takes the QP's, and has the transport send. */
void vb_sq_push(struct vb_qp *qp);

/* An address handle is an ibv_ah with a path behind it. */
struct vb_ah {
	struct ibv_ah ibv;
	struct vb_pd *pd;
	struct vb_path path;
};

static inline bool vb_ah_suits(const struct ibv_ah *ah, const struct vb_qp *qp)
{
	return ah && ((const struct vb_ah *)ah)->pd->context == qp->pd->context;
}

/*
 * All of the above for a chain of classic requests, with the QP's lock not held. Sets `*push` if
 * vb_sq_push must follow, which may be so even on failure.
 */
int vb_sq_post(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad, bool *push);

/* Within core/. */
void vb_sq_flush(struct vb_qp *qp);
void vb_sq_check_drained(struct vb_qp *qp);
