#include "shm/relay.h"

#include "core/receive.h"
#include "shm/ring.h"

#include <stdlib.h>

/* For a process that has not begun the step, and for one that has. Either is stopped by then. */
#define PATIENCE_US 100000
#define LAST_PATIENCE_US 5000000

enum mailbox_state {
	EMPTY,
	POSTED,
	TAKEN,
	ANSWERED
};

/* One for each process, in its own segment. */
struct vb_mailbox {
	_Atomic uint64_t state; /* the process that it is for, then enum mailbox_state */
	enum vb_step step;
	uint32_t qpn, xrcd, offset, length;
	struct vb_request request;
	enum vb_verdict verdict;
	alignas(VB_CACHE_LINE) uint8_t data[VB_RING_CHUNK];
};

struct stand_in {
	struct vb_list link;
	struct vb_shm_peer *peer;
	struct vb_pd pd;
	struct vb_qp qp;
};

static uint64_t state_for(vb_process_id process, enum mailbox_state state)
{
	return (uint64_t)process << 32 | state;
}

static bool advance(struct vb_mailbox *mailbox, vb_process_id process, enum mailbox_state from,
		    enum mailbox_state to)
{
	uint64_t expected = state_for(process, from);

	return atomic_compare_exchange_strong(&mailbox->state, &expected, state_for(process, to));
}

static enum vb_verdict await_answer(struct vb_shm *shm, struct vb_shm_peer *peer)
{
	struct vb_mailbox *mailbox = shm->mailbox;
	uint32_t rounds = 0, slept = 0;

	while (vb_load_acquire(&mailbox->state) != state_for(peer->id, ANSWERED)) {
		if (!vb_shm_peer_alive(peer))
			return VB_INVALID_REQUEST;
		if (slept >= PATIENCE_US && advance(mailbox, peer->id, POSTED, EMPTY))
			return VB_BUSY;
		if (slept >= LAST_PATIENCE_US) {
			/* It may still be written to, so the next call gets a new one. */
			shm->mailbox = NULL;
			return VB_OPERATION_ERROR;
		}
		/* The other process may be waiting for us in just the same way. */
		vb_relay_serve(shm);
		slept = vb_backoff(&rounds);
	}
	return mailbox->verdict;
}

static enum vb_verdict call(struct vb_shm *shm, struct vb_shm_peer *peer, struct vb_relay *relay)
{
	struct vb_mailbox *mailbox = shm->mailbox;
	uint32_t slot = vb_process_slot(shm->self.id);

	mailbox->step = relay->step;
	mailbox->qpn = vb_load(&relay->qp->qpn);
	mailbox->xrcd = relay->qp->xrcd;
	mailbox->offset = relay->offset;
	mailbox->length = relay->length;
	mailbox->request = *relay->request;
	if (relay->step == VB_STEP_PLACE)
		memcpy(mailbox->data, relay->data, relay->length);
	relay->data = mailbox->data;
	vb_store_release(&shm->self.block->mailbox,
			 vb_segment_offset(shm->self.view.segment, mailbox));
	vb_store_release(&mailbox->state, state_for(peer->id, POSTED));
	atomic_fetch_or(&peer->block->callers[slot / 64], UINT64_C(1) << slot % 64);
	peer->view.ops->wake_owner(&peer->view);
	return await_answer(shm, peer);
}

void vb_relay_call(struct vb_view *view, struct vb_relay *relay)
{
	struct vb_shm *shm = ((struct vb_shm_peer *)view->context)->shm;
	struct vb_shm_peer *peer;

	if (!shm->mailbox)
		shm->mailbox = vb_arena_alloc(&shm->hca->arena, sizeof(*shm->mailbox));
	relay->verdict = VB_OPERATION_ERROR;
	if (!shm->mailbox || relay->length > VB_RING_CHUNK)
		return;
	peer = vb_shm_peer_get(shm, vb_qpn_slot(relay->request->srqn));
	relay->verdict = peer ? call(shm, peer, relay) : VB_INVALID_REQUEST;
	vb_shm_peer_put(peer);
}

/* A receive request that it still holds is flushed. */
static void end_stand_in(struct stand_in *stand_in)
{
	vb_qp_break(&stand_in->qp, VB_NO_EVENT);
	vb_qp_attend(&stand_in->qp);
	vb_qp_fini(&stand_in->qp);
	vb_shm_peer_put(stand_in->peer);
	vb_list_remove(&stand_in->link);
	free(stand_in);
}

static bool is_needed(const struct stand_in *stand_in)
{
	uint32_t qpn = stand_in->qp.shared->stands_for;
	const struct vb_qp_shared *real = vb_segment_qp(stand_in->peer->view.segment, qpn);
	uint32_t state = vb_load(&real->state);

	return vb_shm_peer_alive(stand_in->peer) && vb_load(&real->qpn) == qpn &&
	       state != IBV_QPS_RESET && state != IBV_QPS_ERR;
}

void vb_relay_sweep(struct vb_shm *shm, bool all)
{
	vb_list_for_each_safe(node, &shm->stand_ins) {
		struct stand_in *stand_in = vb_container_of(node, struct stand_in, link);

		if (all || !is_needed(stand_in))
			end_stand_in(stand_in);
	}
}

static struct stand_in *find_stand_in(struct vb_shm_peer *peer, const struct vb_mailbox *mailbox)
{
	struct vb_shm *shm = peer->shm;
	struct vb_qp_attr attr = { .type = IBV_QPT_XRC_RECV, .xrcd = mailbox->xrcd };
	struct stand_in *stand_in;
	struct vb_qp_shared *shared;

	vb_list_for_each(node, &shm->stand_ins) {
		stand_in = vb_container_of(node, struct stand_in, link);
		shared = stand_in->qp.shared;
		if (stand_in->peer == peer && shared->stands_for == mailbox->qpn &&
		    shared->xrcd == mailbox->xrcd)
			return stand_in;
	}
	vb_relay_sweep(shm, false);
	stand_in = malloc(sizeof(*stand_in));
	if (stand_in)
		vb_pd_init(&stand_in->pd, shm->hca);
	if (!stand_in || vb_qp_init(&stand_in->qp, &stand_in->pd, &attr) < 0) {
		free(stand_in);
		return NULL;
	}
	/* The real QP has checked its own rights. */
	shared = stand_in->qp.shared;
	shared->stands_for = mailbox->qpn;
	shared->access =
		IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
	shared->max_dest_rd_atomic = 1;
	shared->dest_is_local = false;
	vb_store(&shared->state, IBV_QPS_RTS);
	stand_in->peer = peer;
	atomic_fetch_add(&peer->references, 1);
	vb_list_append(&shm->stand_ins, &stand_in->link);
	return stand_in;
}

static enum vb_verdict take_step(struct vb_responder *responder, struct vb_mailbox *mailbox)
{
	const struct vb_request *request = &mailbox->request;

	switch (mailbox->step) {
	case VB_STEP_BEGIN:
		return vb_responder_begin(responder, request);
	case VB_STEP_PLACE:
		return vb_responder_place(responder, request, mailbox->offset, mailbox->data,
					  mailbox->length);
	case VB_STEP_FETCH:
		return vb_responder_fetch(responder, request, mailbox->offset, mailbox->data,
					  mailbox->length);
	case VB_STEP_ATOMIC:
		return vb_responder_atomic(responder, request, (uint64_t *)(void *)mailbox->data);
	case VB_STEP_FINISH:
		return vb_responder_finish(responder, request);
	}
	return VB_DROP;
}

static enum vb_verdict answer(struct vb_shm_peer *peer, struct vb_mailbox *mailbox)
{
	struct stand_in *stand_in = find_stand_in(peer, mailbox);
	struct vb_responder responder;
	enum vb_verdict verdict;

	if (!stand_in)
		return VB_OPERATION_ERROR;
	verdict = vb_responder_enter(&responder, &peer->shm->hca->view, stand_in->qp.shared,
				     stand_in->qp.qpn);
	if (verdict == VB_OK) {
		verdict = take_step(&responder, mailbox);
		vb_responder_leave(&responder);
	} else if (verdict == VB_DROP) {
		/* Its CQ has overflowed, or the device has failed. */
		verdict = VB_OPERATION_ERROR;
	}
	if (verdict >= VB_INVALID_REQUEST)
		end_stand_in(stand_in);
	return verdict;
}

static void serve_caller(struct vb_shm *shm, uint32_t slot)
{
	struct vb_shm_peer *peer = vb_shm_peer_get(shm, slot);
	vb_offset offset = peer ? vb_load_acquire(&peer->block->mailbox) : 0;
	struct vb_mailbox *mailbox = offset ? vb_segment_at(peer->view.segment, offset) : NULL;

	if (mailbox && advance(mailbox, shm->self.id, POSTED, TAKEN)) {
		mailbox->verdict = answer(peer, mailbox);
		advance(mailbox, shm->self.id, TAKEN, ANSWERED);
	}
	vb_shm_peer_put(peer);
}

void vb_relay_serve(struct vb_shm *shm)
{
	_Atomic uint64_t *callers = shm->self.block->callers;

	for (uint32_t word = 0; word < VB_SLOTS / 64; word++) {
		uint64_t bits = vb_load(&callers[word]) ? atomic_exchange(&callers[word], 0) : 0;

		for (; bits; bits &= bits - 1)
			serve_caller(shm, word * 64 + (uint32_t)__builtin_ctzll(bits));
	}
}
