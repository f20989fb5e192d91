/*
 * A process's queue memory: all that a responder consults, as pointer-free data that peers on the
 * host map. Fields are grouped into cache lines by who writes them.
 */
#pragma once

#include "core/counters.h"
#include "core/limits.h"
#include "core/map_status.h"
#include "util/addr.h"

/* A place in a queue memory, in cache lines from its start. 0 is none. */
typedef uint32_t vb_offset;

/* A lock between processes: how often it has been released, then the holder's id or 0. */
typedef _Atomic uint64_t vb_shared_lock;

enum vb_key_kind {
	VB_KEY_FREE,
	VB_KEY_REGION,
	VB_KEY_WINDOW_1,
	VB_KEY_WINDOW_2,
};

struct vb_key {
	alignas(VB_CACHE_LINE) _Atomic uint32_t key; /* 0 while it grants nothing */
	uint32_t pd;
	uint32_t access; /* IBV_ACCESS_* */
	uint32_t qpn;	 /* the one QP that may use a type 2 window */
	uint32_t region; /* the key of the region that a window is bound to */
	uint64_t iova, length;
	uint64_t addr;		    /* of the first byte, in the owner's address space */
	_Atomic uint32_t serial;    /* counts the registrations of its process */
	uint8_t kind;		    /* enum vb_key_kind */
	_Atomic uint8_t map_status; /* enum vb_map_status */
};

#define VB_HOLES 256

/* A part of a region that the program has unmapped: see core/holes.h. */
struct vb_hole {
	_Atomic uint32_t key; /* 0 while the slot is free */
	uint64_t start, end;
};

#define VB_CQE_BYTES 20 /* of a SEND that fit in the completion's own cache line */

/* A receive completion. */
struct vb_cqe {
	alignas(VB_CACHE_LINE) _Atomic uint32_t ready; /* its position plus one, written last */
	uint32_t qpn;
	uint64_t wr_id;
	uint32_t length, immediate;
	uint8_t status, opcode, flags, pkey_index;
	uint32_t scatter_key;  /* if not 0, the poller copies the message to `scatter_addr` */
	uint64_t scatter_addr; /* 0 once that has been done */
	union {
		uint32_t source_qpn; /* UD */
		uint32_t consumed;   /* others: the head of its receive queue */
	};
	union {
		uint8_t bytes[VB_CQE_BYTES];
		/* For a longer message, as every datagram is with its GRH. */
		struct {
			uint32_t payload; /* where it lies in its QP's payload ring */
			uint16_t slid;
			uint8_t sl;
		};
	};
};
static_assert(sizeof(struct vb_cqe) == VB_CACHE_LINE, "a completion is one cache line");

enum vb_arming {
	VB_UNARMED,
	VB_ARMED_SOLICITED,
	VB_ARMED,
};

/* The half of a CQ that responders feed. Send completions never leave their process. */
struct vb_cq_shared {
	/* Producers, under the lock. The owner takes it to resize. */
	alignas(VB_CACHE_LINE) vb_shared_lock lock;
	uint32_t tail, head_seen;
	vb_offset filler; /* the QP whose completion is being written */
	uint32_t capacity, mask;
	vb_offset entries;

	vb_offset stamps; /* a time for each entry, if the program wants them */
	bool ignore_overrun;

	alignas(VB_CACHE_LINE) _Atomic uint32_t head;

	alignas(VB_CACHE_LINE) _Atomic uint32_t arming;
	_Atomic uint32_t fired; /* completion events not yet taken */
	uint32_t channel;	/* the name of its channel's descriptor, or 0 */
	atomic_bool overrun;
};

struct vb_recv {
	_Atomic uint32_t ready; /* its position plus one, written last */
	uint32_t sge_count;
	uint64_t wr_id;
	struct ibv_sge sge[];
};

/* A QP's own receive queue, or an SRQ. */
struct vb_rq_shared {
	/* Consumers: under the lock for an SRQ, else under the QP's. */
	alignas(VB_CACHE_LINE) vb_shared_lock lock;
	_Atomic uint32_t head;
	vb_offset taker; /* the QP that is taking a request */
	uint32_t mask, stride;
	vb_offset entries;
	uint32_t pd;
	_Atomic uint32_t limit; /* of an SRQ; 0 when not armed */
	atomic_bool limit_reached;
	bool is_srq;
	vb_offset xrc; /* the QP slot that stands for an XRC SRQ */
};

enum vb_held {
	VB_HELD_NOTHING,
	VB_HELD_FILLING,
	VB_HELD_COMPLETE, /* `cqe` is final, and not yet in the CQ */
};

/* A receive request between its queue and its completion. */
struct vb_held_recv {
	struct vb_cqe cqe;
	_Atomic uint8_t state; /* enum vb_held */
	bool solicited;
	uint32_t position; /* in its queue */
	uint32_t pd;
	uint32_t sge_count;
	vb_offset rq, cq;
	vb_offset next_cqe; /* the entry after the last one delivered */
	struct ibv_sge sge[VB_MAX_SGE];
};

enum vb_copy_method {
	VB_COPY_NONE,
	VB_COPY_MAPPED,
	VB_COPY_CROSS_COPY,
	VB_COPY_RING,
	VB_COPY_ROCE,
	VB_COPY_IWARP,
};

/* For observers. Written under the QP's lock, with vb_tally and vb_store. */
struct vb_qp_stats {
	_Atomic uint64_t requests, bytes; /* send requests that succeeded */
	_Atomic uint64_t shm_bytes[3];	  /* by way, from VB_COPY_MAPPED on */
	_Atomic uint64_t sends;		  /* those of them that were SENDs */
	_Atomic uint64_t retransmissions;
	_Atomic uint64_t round_trip; /* smoothed, in nanoseconds; 0 if unknown */
	_Atomic uint8_t copy_method; /* enum vb_copy_method, of the latest message */
};

/* The `type` of a slot that stands for an XRC SRQ, and lends it a number. */
#define VB_QPT_XRC_SRQ 0xfe

/* A slot of the QP table. It is never anything else, so a stale pointer to it is safe. */
struct vb_qp_shared {
	/* The owner; a responder may also move `state` to error. */
	alignas(VB_CACHE_LINE) _Atomic uint32_t state; /* enum ibv_qp_state */
	_Atomic uint32_t qpn;			       /* 0 while the slot is free */
	uint32_t pd, access, qkey, dest_qpn;
	vb_offset rq, cq;
	uint32_t xrcd;
	uint32_t stands_for; /* another process's XRC QP, whose number its completions carry */
	uint16_t pkey, pkey_index;
	uint8_t type, mtu, min_rnr_timer, max_dest_rd_atomic;
	bool dest_is_local;
	struct vb_addr dest;

	/* The responder: whoever holds `lock`. */
	alignas(VB_CACHE_LINE) vb_shared_lock lock;
	uint32_t expected_psn;
	uint32_t expected_offset;		  /* within a message that comes by ring */
	uint32_t payload_tail, payload_head_seen; /* of its payload ring: see core/scatter.h */
	bool established;
	_Atomic uint8_t late_bounce; /* enum vb_bounce_phase: see ipc/bounce.h */
	_Atomic uint32_t events;     /* 1 << enum ibv_event_type, for the owner to announce */
	_Atomic uint64_t receives;
	_Atomic vb_process_id visitor; /* is inside without the lock, by an rkey cache */
	atomic_bool has_rkey_cache;    /* one may have been learnt since the QP was last emptied */
	_Atomic int32_t copier;	       /* the thread that is in a cross-process copy, or 0 */
	struct vb_held_recv held;
	/* That copy's remote iovec. The owner zeroes the lengths to call it off. */
	struct {
		uint64_t addr;
		_Atomic uint64_t length;
	} copy[2];

	alignas(VB_CACHE_LINE) _Atomic uint32_t payload_head; /* the poller */

	alignas(VB_CACHE_LINE) struct vb_qp_stats stats;
};

struct vb_queue_mem {
	uint64_t size;
	vb_process_id owner;
	uint32_t key_multiplier;
	vb_offset keys, qps, payloads;
	uint32_t payload_bytes;		      /* for each QP slot; a power of two */
	uint32_t key_slots, qp_slots;	      /* powers of two */
	_Atomic uint32_t keys_used, qps_used; /* no slot from here on was ever used */
	vb_offset transport;		      /* the shared-memory transport's own block */
	atomic_bool ignores_packets; /* it has UD QPs, but no socket: see device/datagram.c */
	atomic_bool has_pd_peers;    /* see core/mem_op.h */

	/* Changes after any key, extent or QP has lost a right. */
	alignas(VB_CACHE_LINE) _Atomic uint64_t epoch;
	struct vb_hole holes[VB_HOLES];

	/* QPs that need their owner: one bit each, and one for each word of those. */
	alignas(VB_CACHE_LINE) _Atomic uint64_t attention_summary[VB_QPS_PER_SLOT / 64 / 64];
	_Atomic uint64_t attention[VB_QPS_PER_SLOT / 64];

	alignas(VB_CACHE_LINE) _Atomic uint64_t counters[VB_COUNTER_COUNT];
	_Atomic vb_time longest_pause; /* for a move of pages */
};

static inline void *vb_queue_mem_at(const struct vb_queue_mem *queue_mem, vb_offset offset)
{
	return (char *)queue_mem + (size_t)offset * VB_CACHE_LINE;
}

static inline vb_offset vb_queue_mem_offset(const struct vb_queue_mem *queue_mem, const void *place)
{
	return (vb_offset)((size_t)((const char *)place - (const char *)queue_mem) / VB_CACHE_LINE);
}

/* The slot that a QP number leads to. It holds that QP only if its `qpn` says so. */
static inline struct vb_qp_shared *vb_queue_mem_qp(const struct vb_queue_mem *queue_mem,
						   uint32_t qpn)
{
	struct vb_qp_shared *table = vb_queue_mem_at(queue_mem, queue_mem->qps);

	return &table[qpn & (queue_mem->qp_slots - 1)];
}

/* The slot that a key leads to. A secret multiplier keeps one key from betraying others. */
static inline struct vb_key *vb_queue_mem_key(const struct vb_queue_mem *queue_mem, uint32_t key)
{
	struct vb_key *table = vb_queue_mem_at(queue_mem, queue_mem->keys);
	uint32_t index = ((key >> 8) * queue_mem->key_multiplier) >> (24 - VB_KEY_INDEX_BITS);

	return &table[index & (queue_mem->key_slots - 1)];
}

static inline void vb_queue_mem_new_epoch(struct vb_queue_mem *queue_mem)
{
	atomic_fetch_add(&queue_mem->epoch, 1);
}

/* Counts an event, from any thread or process. */
static inline void vb_count(struct vb_queue_mem *queue_mem, enum vb_counter counter,
			    uint64_t amount)
{
	atomic_fetch_add_explicit(&queue_mem->counters[counter], amount, memory_order_relaxed);
}

/* Adds a queue memory's counters, with those kept by its live QPs, to `totals`. */
void vb_queue_mem_sum_counters(const struct vb_queue_mem *queue_mem,
			       uint64_t totals[VB_COUNTER_COUNT]);

/* Adds one QP's share of the counters to `totals`. */
void vb_qp_sum_counters(const struct vb_qp_shared *qp, uint64_t totals[VB_COUNTER_COUNT]);
