#include "ipc/xrc_forward.h"

#include "core/events.h"
#include "core/receive.h"
#include "ipc/rpc.h"

#include <errno.h>
#include <stdlib.h>

/* A process that has not begun the step by then is stopped, and the sender tries again. */
#define PATIENCE_US 100000

struct step_message {
	enum vb_step step;
	uint32_t qpn, xrcd, offset, length;
	struct vb_request request;
	enum vb_resp_status resp_status;
	alignas(VB_CACHE_LINE) uint8_t data[VB_SCRATCH_BYTES]; /* the most that a transport moves */
};
static_assert(sizeof(struct step_message) <= VB_RPC_MESSAGE_BYTES, "a step fits a message");

struct proxy_qp {
	struct vb_list link;
	struct vb_peer *peer;
	struct vb_pd pd;
	struct vb_qp qp;
};

static enum vb_resp_status call(struct vb_peer *peer, struct step_message *message,
				struct vb_xrc_forward *xrc_forward)
{
	int err;

	message->step = xrc_forward->step;
	message->qpn = vb_load(&xrc_forward->qp->qpn);
	message->xrcd = xrc_forward->qp->xrcd;
	message->offset = xrc_forward->offset;
	message->length = xrc_forward->length;
	message->request = *xrc_forward->request;
	if (xrc_forward->step == VB_STEP_PLACE)
		memcpy(message->data, xrc_forward->data, xrc_forward->length);
	xrc_forward->data = message->data;
	err = vb_rpc_send(peer, VB_RPC_XRC_STEP, PATIENCE_US);
	if (!err)
		return message->resp_status;
	if (err == -EAGAIN)
		return VB_BUSY;
	return err == -ESRCH ? VB_INVALID_REQUEST : VB_OPERATION_ERROR;
}

void vb_xrc_forward_call(struct vb_queue_mem_ref *mem_ref, struct vb_xrc_forward *xrc_forward)
{
	struct vb_ipc *ipc = ((struct vb_peer *)mem_ref->context)->ipc;
	struct step_message *message = vb_rpc_message(ipc, VB_RPC_XRC_STEP);
	struct vb_peer *peer;

	xrc_forward->resp_status = VB_OPERATION_ERROR;
	if (!message || xrc_forward->length > VB_SCRATCH_BYTES)
		return;
	peer = vb_peer_get(ipc, vb_qpn_slot(xrc_forward->request->srqn));
	xrc_forward->resp_status = peer ? call(peer, message, xrc_forward) : VB_INVALID_REQUEST;
	vb_peer_put(peer);
}

/* A receive request that it still holds is flushed. */
static void end_proxy_qp(struct proxy_qp *proxy_qp)
{
	vb_qp_break(&proxy_qp->qp, VB_NO_EVENT);
	vb_qp_process_events(&proxy_qp->qp);
	vb_qp_fini(&proxy_qp->qp);
	vb_peer_put(proxy_qp->peer);
	vb_list_remove(&proxy_qp->link);
	free(proxy_qp);
}

static bool is_needed(const struct proxy_qp *proxy_qp)
{
	uint32_t qpn = proxy_qp->qp.shared->stands_for;
	const struct vb_qp_shared *real = vb_queue_mem_qp(proxy_qp->peer->mem_ref.queue_mem, qpn);
	uint32_t state = vb_load(&real->state);

	return vb_peer_alive(proxy_qp->peer) && vb_load(&real->qpn) == qpn &&
	       state != IBV_QPS_RESET && state != IBV_QPS_ERR;
}

void vb_xrc_forward_sweep(struct vb_ipc *ipc, bool all)
{
	vb_list_for_each_safe(node, &ipc->proxy_qps) {
		struct proxy_qp *proxy_qp = vb_container_of(node, struct proxy_qp, link);

		if (all || !is_needed(proxy_qp))
			end_proxy_qp(proxy_qp);
	}
}

static struct proxy_qp *find_proxy_qp(struct vb_peer *peer, const struct step_message *message)
{
	struct vb_ipc *ipc = peer->ipc;
	struct vb_qp_attr attr = { .type = IBV_QPT_XRC_RECV, .xrcd = message->xrcd };
	struct proxy_qp *proxy_qp;
	struct vb_qp_shared *shared;

	vb_list_for_each(node, &ipc->proxy_qps) {
		proxy_qp = vb_container_of(node, struct proxy_qp, link);
		shared = proxy_qp->qp.shared;
		if (proxy_qp->peer == peer && shared->stands_for == message->qpn &&
		    shared->xrcd == message->xrcd)
			return proxy_qp;
	}
	vb_xrc_forward_sweep(ipc, false);
	proxy_qp = malloc(sizeof(*proxy_qp));
	if (proxy_qp)
		vb_pd_init(&proxy_qp->pd, ipc->hca, 0);
	if (!proxy_qp || vb_qp_init(&proxy_qp->qp, &proxy_qp->pd, &attr) < 0) {
		free(proxy_qp);
		return NULL;
	}
	/* The real QP has checked its own rights. */
	shared = proxy_qp->qp.shared;
	shared->stands_for = message->qpn;
	shared->access =
		IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
	shared->max_dest_rd_atomic = 1;
	shared->dest_is_local = false;
	vb_store(&shared->state, IBV_QPS_RTS);
	proxy_qp->peer = peer;
	atomic_fetch_add(&peer->references, 1);
	vb_list_append(&ipc->proxy_qps, &proxy_qp->link);
	return proxy_qp;
}

static enum vb_resp_status take_step(struct vb_responder *responder, struct step_message *message)
{
	const struct vb_request *request = &message->request;

	switch (message->step) {
	case VB_STEP_BEGIN:
		return vb_responder_begin(responder, request);
	case VB_STEP_PLACE:
		return vb_responder_place(responder, request, message->offset, message->data,
					  message->length);
	case VB_STEP_FETCH:
		return vb_responder_fetch(responder, request, message->offset, message->data,
					  message->length);
	case VB_STEP_ATOMIC:
		return vb_responder_atomic(responder, request, (uint64_t *)(void *)message->data);
	case VB_STEP_FINISH:
		return vb_responder_finish(responder, request);
	}
	return VB_DROP;
}

static enum vb_resp_status answer(struct vb_peer *peer, struct step_message *message)
{
	struct proxy_qp *proxy_qp = find_proxy_qp(peer, message);
	struct vb_responder responder;
	enum vb_resp_status resp_status;

	if (!proxy_qp)
		return VB_OPERATION_ERROR;
	resp_status = vb_responder_enter(&responder, &peer->ipc->hca->mem_ref, proxy_qp->qp.shared,
					 proxy_qp->qp.qpn);
	if (resp_status == VB_OK) {
		resp_status = take_step(&responder, message);
		vb_responder_leave(&responder);
	} else if (resp_status == VB_DROP) {
		/* Its CQ has overflowed, or the device has failed. */
		resp_status = VB_OPERATION_ERROR;
	}
	if (resp_status >= VB_INVALID_REQUEST)
		end_proxy_qp(proxy_qp);
	return resp_status;
}

void vb_xrc_forward_answer(struct vb_peer *caller, void *message)
{
	struct step_message *step = message;

	step->resp_status = answer(caller, step);
}
