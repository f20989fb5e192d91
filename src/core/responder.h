/*
 * What a request means to the QP that receives it, for every transport.
 *
 * Between vb_responder_enter and vb_responder_leave a transport gives it each piece of a message,
 * with vb_responder_take. That is made of steps, which an initiator takes one by one: `begin` once
 * for a message, `locate` or `place` for each piece, and `finish` once. A transport may leave
 * between pieces, and keeps the vb_request meanwhile. A message that is given up needs no call: its
 * receive request serves the next one. Keys are checked at every step, so nothing lands after a
 * deregistration.
 *
 * On UC and UD, errors that the specification drops in silence give VB_DROP, as does VB_RNR.
 */
#pragma once

#include "core/queue_mem_ref.h"
#include "core/request.h"

struct vb_responder {
	struct vb_queue_mem_ref *mem_ref;
	struct vb_qp_shared *qp;
	enum vb_cause cause; /* of the latest error */
	/* Set by a caller without the owner's device's lock, which cannot reach its PD peers. */
	bool is_initiator;
	bool needs_owner; /* that is why the latest step gave VB_BUSY */
};

enum vb_step {
	VB_STEP_BEGIN,
	VB_STEP_PLACE,
	VB_STEP_FETCH,
	VB_STEP_ATOMIC,
	VB_STEP_FINISH
};

/* A responder's step for an XRC SRQ that belongs to another process. */
struct vb_xrc_forward {
	const struct vb_qp_shared *qp;
	const struct vb_request *request;
	enum vb_step step;
	uint32_t offset, length;
	const void *data; /* to place; afterwards what was fetched, until the next step */
	enum vb_resp_status resp_status;
};

/* Where a datagram came from. */
struct vb_origin {
	uint32_t qpn, qkey;
	uint16_t slid;
	uint8_t sl;
	bool has_grh;
	uint8_t grh[VB_GRH_BYTES];
};

/*
 * Takes the QP's responder lock. Returns VB_OK, VB_BUSY, or VB_DROP if `qp` is not QP number
 * `qpn` in a state that receives. Only VB_OK is followed by vb_responder_leave.
 */
enum vb_resp_status vb_responder_enter(struct vb_responder *responder,
				       struct vb_queue_mem_ref *mem_ref, struct vb_qp_shared *qp,
				       uint32_t qpn);
void vb_responder_leave(struct vb_responder *responder);

/*
 * Checks the QP's rights and the whole range, and takes a receive request if the flags so far
 * call for one. A SEND's `length` is not looked at. iWARP, which knows no total length, makes
 * each tagged segment a WRITE of its own.
 */
enum vb_resp_status vb_responder_begin(struct vb_responder *responder,
				       const struct vb_request *request);

/*
 * Finds the memory for `length` bytes at `offset` of a READ, or for an initiator's SEND. The spans
 * hold until the responder leaves; in their owner, for as long as the device's lock is held. A
 * PD peer's memory comes as vb_spans_of_copy.
 */
enum vb_resp_status vb_responder_locate(struct vb_responder *responder,
					const struct vb_request *request, uint32_t offset,
					uint32_t length, struct vb_spans *spans);

/* `begin` and `locate` at once, for a transport that has the whole message at hand. */
enum vb_resp_status vb_responder_begin_whole(struct vb_responder *responder,
					     const struct vb_request *request,
					     struct vb_spans *spans);

/*
 * Completes a receive request if there is one to complete. `request` now has its final `length`,
 * `flags` and `immediate`. VB_RNR is possible if the immediate data were not known at `begin`.
 */
enum vb_resp_status vb_responder_finish(struct vb_responder *responder,
					const struct vb_request *request);

/* For faults that only the transport can see, such as a wrong opcode sequence or length. */
enum vb_resp_status vb_responder_reject(struct vb_responder *responder,
					enum vb_resp_status resp_status);

/* The rest of this group touch memory, so only the QP's owner may call them. */

/* What one packet, segment or record holds of a message. */
struct vb_piece {
	uint32_t offset, length;
	void *data; /* of a SEND or WRITE; or room for what a READ or an atomic brings back */
	bool first, last;
};

/*
 * Takes the steps that a piece calls for. With the last one, `request` has its final `length`,
 * `flags` and `immediate`. After VB_RNR or VB_BUSY the same piece may be given again. A FLUSH
 * returns once its range has reached the file, if it asks for persistence.
 */
enum vb_resp_status vb_responder_take(struct vb_responder *responder,
				      const struct vb_request *request, struct vb_piece piece);

/* Whether a part of a READ could be located. A no has no consequences. */
bool vb_responder_may_read(struct vb_responder *responder, const struct vb_request *request,
			   uint32_t offset, uint32_t length);

/* The last bytes of `data` land last. */
enum vb_resp_status vb_responder_place(struct vb_responder *responder,
				       const struct vb_request *request, uint32_t offset,
				       const void *data, uint32_t length);
enum vb_resp_status vb_responder_fetch(struct vb_responder *responder,
				       const struct vb_request *request, uint32_t offset,
				       void *data, uint32_t length);
/* Both atomics, and ATOMIC WRITE. */
enum vb_resp_status vb_responder_atomic(struct vb_responder *responder,
					const struct vb_request *request, uint64_t *original);

/* All three steps for a UD message of `request->length` bytes. */
enum vb_resp_status vb_responder_datagram(struct vb_responder *responder,
					  const struct vb_request *request,
					  const struct vb_origin *origin, const void *data);

/* `begin` for a datagram that the caller places itself, VB_GRH_BYTES into the buffer. */
enum vb_resp_status vb_responder_begin_datagram(struct vb_responder *responder,
						const struct vb_origin *origin);

/* The GRH of a UD message with `length` bytes of payload; for IPv4, its IP header at byte 20. */
void vb_grh_build(uint8_t grh[VB_GRH_BYTES], enum vb_kind kind, const struct vb_path *path,
		  uint32_t length, bool with_immediate);

/*
 * Whether a request is for an XRC SRQ of another process than the QP's. Its steps are then passed
 * on, which only the QP's owner can do; a located span holds only until the next step.
 */
static inline bool vb_responder_forwards(const struct vb_responder *responder,
					 const struct vb_request *request)
{
	return vb_unlikely(responder->qp->type == IBV_QPT_XRC_RECV) &&
	       responder->mem_ref->ops->xrc_forward &&
	       vb_qpn_slot(request->srqn) != vb_process_slot(responder->mem_ref->queue_mem->owner);
}

/* Whether two partition keys may talk: the same partition, and not both limited members. */
static inline bool vb_pkeys_match(uint16_t a, uint16_t b)
{
	return ((a ^ b) & 0x7fff) == 0 && ((a | b) & 0x8000);
}
