/* A request as it passes from a send queue, through any transport, to a responder. */
#pragma once

#include "core/cause.h"
#include "core/limits.h"
#include "util/addr.h"

enum vb_op {
	VB_OP_SEND,
	VB_OP_WRITE,
	VB_OP_READ,
	VB_OP_COMPARE_SWAP,
	VB_OP_FETCH_ADD,
	VB_OP_FLUSH,
	VB_OP_ATOMIC_WRITE,
	/* These two never leave their QP: see vb_sq_next. */
	VB_OP_INVALIDATE,
	VB_OP_BIND,
};

enum vb_request_flags {
	VB_WITH_IMMEDIATE = 1 << 0,
	VB_WITH_INVALIDATE = 1 << 1,
	VB_SOLICITED = 1 << 2,
};

struct vb_request {
	uint8_t op;	     /* enum vb_op */
	uint8_t flags;	     /* enum vb_request_flags */
	uint8_t flush_type;  /* VB_FLUSH_GLOBAL, VB_FLUSH_PERSISTENT or both */
	uint8_t flush_level; /* 0 for the range, or VB_FLUSH_WHOLE_MR */
	uint32_t length;     /* of the whole message; 8 for atomics */
	uint32_t rkey;
	uint32_t immediate; /* as the program gave it (big-endian), or a key to invalidate */
	uint64_t addr;
	uint64_t operand; /* to add, to swap in, or the bytes of an ATOMIC WRITE */
	uint64_t compare;
	uint32_t srqn; /* XRC */
};

static inline bool vb_op_is_atomic(enum vb_op op)
{
	return op == VB_OP_COMPARE_SWAP || op == VB_OP_FETCH_ADD;
}

/* Whether its answer brings data to the request's scatter list. */
static inline bool vb_op_fetches(enum vb_op op)
{
	return op == VB_OP_READ || vb_op_is_atomic(op);
}

static inline bool vb_flush_is_valid(uint8_t type, uint8_t level, size_t length)
{
	return type && !(type & ~(VB_FLUSH_GLOBAL | VB_FLUSH_PERSISTENT)) &&
	       level <= VB_FLUSH_WHOLE_MR && length <= VB_MAX_MESSAGE;
}

static inline bool vb_op_is_local(enum vb_op op)
{
	return op >= VB_OP_INVALIDATE;
}

/* What an atomic or an ATOMIC WRITE leaves in place of `original`. False if it writes nothing. */
static inline bool vb_atomic_result(const struct vb_request *request, uint64_t original,
				    uint64_t *result)
{
	*result = request->operand + (request->op == VB_OP_FETCH_ADD ? original : 0);
	return request->op != VB_OP_COMPARE_SWAP || original == request->compare;
}

/* An address vector, with its source GID looked up. */
struct vb_path {
	struct vb_addr source, dest;
	uint32_t flow_label;
	uint16_t slid, dlid;
	uint8_t traffic_class, hop_limit, sl;
	bool global;  /* false only on InfiniBand, where a GRH is optional */
	bool local;   /* the destination is a device of this host */
	uint8_t port; /* then the index of its port there */
};

/* What a responder makes of a step. On the last three it has already taken the consequences. */
enum vb_resp_status {
	VB_OK,
	VB_DROP,	    /* give no answer */
	VB_BUSY,	    /* a stopped process holds a lock; nothing was done, so try again */
	VB_RNR,		    /* no receive request; the step may be repeated */
	VB_INVALID_REQUEST, /* IBV_WC_REM_INV_REQ_ERR at the requester */
	VB_ACCESS_ERROR,    /* IBV_WC_REM_ACCESS_ERR */
	VB_OPERATION_ERROR, /* IBV_WC_REM_OP_ERR */
};

/* Checked memory, in the address space of a queue memory's owner. */
struct vb_span {
	uint64_t addr;
	uint32_t length;
	uint32_t key;
};

struct vb_spans {
	uint32_t count;
	struct vb_span span[VB_MAX_SGE + 1]; /* one more, for a GRH */
};
