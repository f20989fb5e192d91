#include "transport/shm/xrc_forward.h"

#include "core/receive.h"
#include "ipc/rpc.h"
#include "transport/shm/ring.h"

#include <errno.h>
#include <stdlib.h>

/* A process that has not begun the step by then is stopped, and the sender tries again. */
#define PATIENCE_US 100000

struct step_letter {
	enum vb_step step;
	uint32_t qpn, xrcd, offset, length;
	struct vb_request request;
	enum vb_verdict verdict;
	alignas(VB_CACHE_LINE) uint8_t data[VB_RING_CHUNK];
};
static_assert(sizeof(struct step_letter) <= VB_LETTER_BYTES, "a step fits a mailbox");

struct stand_in {
	struct vb_list link;
	struct vb_shm_peer *peer;
	struct vb_pd pd;
	struct vb_qp qp;
};

static enum vb_verdict call(struct vb_shm_peer *peer, struct step_letter *letter,
			    struct vb_relay *relay)
{
	int err;

	letter->step = relay->step;
	letter->qpn = vb_load(&relay->qp->qpn);
	letter->xrcd = relay->qp->xrcd;
	letter->offset = relay->offset;
	letter->length = relay->length;
	letter->request = *relay->request;
	if (relay->step == VB_STEP_PLACE)
		memcpy(letter->data, relay->data, relay->length);
	relay->data = letter->data;
	err = vb_mailbox_call(peer, VB_LETTER_XRC_STEP, PATIENCE_US);
	if (!err)
		return letter->verdict;
	if (err == -EAGAIN)
		return VB_BUSY;
	return err == -ESRCH ? VB_INVALID_REQUEST : VB_OPERATION_ERROR;
}

void vb_relay_call(struct vb_view *view, struct vb_relay *relay)
{
	struct vb_shm *shm = ((struct vb_shm_peer *)view->context)->shm;
	struct step_letter *letter = vb_mailbox_letter(shm, VB_LETTER_XRC_STEP);
	struct vb_shm_peer *peer;

	relay->verdict = VB_OPERATION_ERROR;
	if (!letter || relay->length > VB_RING_CHUNK)
		return;
	peer = vb_shm_peer_get(shm, vb_qpn_slot(relay->request->srqn));
	relay->verdict = peer ? call(peer, letter, relay) : VB_INVALID_REQUEST;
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

static struct stand_in *find_stand_in(struct vb_shm_peer *peer, const struct step_letter *letter)
{
	struct vb_shm *shm = peer->shm;
	struct vb_qp_attr attr = { .type = IBV_QPT_XRC_RECV, .xrcd = letter->xrcd };
	struct stand_in *stand_in;
	struct vb_qp_shared *shared;

	vb_list_for_each(node, &shm->stand_ins) {
		stand_in = vb_container_of(node, struct stand_in, link);
		shared = stand_in->qp.shared;
		if (stand_in->peer == peer && shared->stands_for == letter->qpn &&
		    shared->xrcd == letter->xrcd)
			return stand_in;
	}
	vb_relay_sweep(shm, false);
	stand_in = malloc(sizeof(*stand_in));
	if (stand_in)
		vb_pd_init(&stand_in->pd, shm->hca, 0);
	if (!stand_in || vb_qp_init(&stand_in->qp, &stand_in->pd, &attr) < 0) {
		free(stand_in);
		return NULL;
	}
	/* The real QP has checked its own rights. */
	shared = stand_in->qp.shared;
	shared->stands_for = letter->qpn;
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

static enum vb_verdict take_step(struct vb_responder *responder, struct step_letter *letter)
{
	const struct vb_request *request = &letter->request;

	switch (letter->step) {
	case VB_STEP_BEGIN:
		return vb_responder_begin(responder, request);
	case VB_STEP_PLACE:
		return vb_responder_place(responder, request, letter->offset, letter->data,
					  letter->length);
	case VB_STEP_FETCH:
		return vb_responder_fetch(responder, request, letter->offset, letter->data,
					  letter->length);
	case VB_STEP_ATOMIC:
		return vb_responder_atomic(responder, request, (uint64_t *)(void *)letter->data);
	case VB_STEP_FINISH:
		return vb_responder_finish(responder, request);
	}
	return VB_DROP;
}

static enum vb_verdict answer(struct vb_shm_peer *peer, struct step_letter *letter)
{
	struct stand_in *stand_in = find_stand_in(peer, letter);
	struct vb_responder responder;
	enum vb_verdict verdict;

	if (!stand_in)
		return VB_OPERATION_ERROR;
	verdict = vb_responder_enter(&responder, &peer->shm->hca->view, stand_in->qp.shared,
				     stand_in->qp.qpn);
	if (verdict == VB_OK) {
		verdict = take_step(&responder, letter);
		vb_responder_leave(&responder);
	} else if (verdict == VB_DROP) {
		/* Its CQ has overflowed, or the device has failed. */
		verdict = VB_OPERATION_ERROR;
	}
	if (verdict >= VB_INVALID_REQUEST)
		end_stand_in(stand_in);
	return verdict;
}

void vb_relay_answer(struct vb_shm_peer *caller, void *letter)
{
	struct step_letter *step = letter;

	step->verdict = answer(caller, step);
}
