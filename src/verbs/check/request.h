/*
 * A work request, from its post until the program has polled its completion or a later one. The
 * device knows it by a tag in place of its wr_id. Under the checker's lock.
 */
#pragma once

#include "verbs/check/regions.h"
#include "verbs/check/threads.h"

/* The opcode of a receive. */
#define VB_WR_RECEIVE 0xff
#define VB_SMALL_COPY 128

/* An SGE, as far as the checker may touch it. */
struct vb_segment {
	uint8_t *bytes; /* NULL if it may not */
	uint32_t length;
	struct vb_check_region *region; /* NULL once the segment no longer holds it */
	struct vb_check_request *request;
	struct vb_claim *claim; /* if the device is to write to it: see buffers.h */
	struct vb_list on_claim;
};

/* What `copy` holds. */
enum vb_copy_use {
	VB_COPY_UNUSED,
	VB_COPY_INLINE,	   /* the data to send */
	VB_COPY_SNAPSHOT,  /* the buffer as it was posted, which it must remain */
	VB_COPY_DISPLACED, /* the same, while poison lies in the buffer */
};

struct vb_check_request {
	struct vb_list on_queue, on_all;
	uint16_t generation;
	uint8_t opcode; /* enum ibv_wr_opcode, or VB_WR_RECEIVE */
	uint8_t copy_use;
	bool signaled, held;
	bool probed; /* it gets the checks and the timing that cost most: see choice.h */
	bool hidden; /* from ASan and Valgrind */
	uint8_t patience;
	uint32_t segment_count, segment_room;
	uint64_t wr_id, length, position;
	struct vb_place *place;
	struct vb_check_qp *qp; /* NULL for a receive */
	struct vb_check_rq *rq;
	struct vb_segment *segments;
	struct ibv_sge *sges;
	uint8_t *copy;

	union {
		struct {
			struct ibv_send_wr wr;
			const void *poster;		 /* the thread */
			struct vb_thread_mark posted_by; /* only for the first few of a place */
			vb_time deadline, others_from;
		};
		struct {
			uint8_t *bounce; /* where the device puts the message, or NULL */
			/* Another receive that was given some of its bytes. */
			struct vb_place *rival;
			uint64_t rival_wr_id, contested_offset, contested_addr, contested_length;
			/* Where and how its buffer was taken, and what a message then is. */
			struct vb_place *lost_at;
			const char *lost_to;
			enum vb_finding_kind lost_kind;
			bool demands; /* it counts against its CQ's size */
		};
	};
	uint8_t small_copy[VB_SMALL_COPY];
};

void vb_requests_reset(void);

/* With room for `sge_count` segments, and none filled in. NULL if there is no memory. */
struct vb_check_request *vb_request_new(unsigned opcode, uint64_t wr_id, uint32_t sge_count,
					struct vb_place *place);

/* Its segments must hold no region or claim. */
void vb_request_free(struct vb_check_request *request);

/* Fills in the segments, and reports a key whose memory has gone. */
void vb_request_locate(struct vb_check_request *request, const struct ibv_pd *pd,
		       const struct ibv_sge *sges, uint32_t count);
void vb_request_drop_regions(struct vb_check_request *request);

/* Sets `copy` to room for the request's length, if that is to be had. */
bool vb_request_take_copy(struct vb_check_request *request, enum vb_copy_use use);
void vb_request_drop_copy(struct vb_check_request *request);

uint64_t vb_request_tag(const struct vb_check_request *request);
/* NULL if that request has ended. */
struct vb_check_request *vb_request_of_tag(uint64_t tag);

const char *vb_request_name(const struct vb_check_request *request);

/* Adds the request to a finding, gives that its text, and reports it. */
void vb_request_report(const struct vb_check_request *request, struct vb_finding finding,
		       const char *format, ...) VB_PRINTF(3, 4);

/* Judges a receive's completion as it leaves the device, and may change its status. */
void vb_request_judge_arrival(const struct vb_check_request *request, struct ibv_wc *wc);

static inline uint64_t vb_bytes_placed(const struct ibv_wc *wc)
{
	return wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV ? wc->byte_len : 0;
}

/* Counts a request that will complete into the CQ, and reports one too many. */
void vb_request_demand(const struct vb_check_request *request, struct vb_check_cq *cq);

static inline bool vb_opcode_fetches(unsigned opcode)
{
	return opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* SEND and WRITE, in all their forms. */
static inline bool vb_opcode_carries(unsigned opcode)
{
	return opcode <= IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;
}

static inline struct vb_check_request *vb_request_on_queue(const struct vb_list *node)
{
	return vb_container_of(node, struct vb_check_request, on_queue);
}

/* Whether both are plain WRITEs from the same buffer to the same bytes of the peer's. */
static inline bool vb_requests_write_alike(const struct vb_check_request *a,
					   const struct vb_check_request *b)
{
	return a->opcode == IBV_WR_RDMA_WRITE && b->opcode == a->opcode && a->length == b->length &&
	       a->sges[0].addr == b->sges[0].addr &&
	       a->wr.wr.rdma.remote_addr == b->wr.wr.rdma.remote_addr;
}

/* The next of its QP, or NULL. */
static inline struct vb_check_request *vb_request_next(const struct vb_check_request *request)
{
	return request->on_queue.next == &request->qp->requests
		       ? NULL
		       : vb_request_on_queue(request->on_queue.next);
}

#define vb_for_each_segment(segment, request)                                                      \
	for (struct vb_segment *segment = (request)->segments;                                     \
	     segment != (request)->segments + (request)->segment_count; segment++)
