#include "ipc/pd_peers.h"

#include "core/receive.h"
#include "ipc/rpc.h"
#include "ipc/transfer.h"
#include "util/log.h"

struct mem_op_message {
	struct vb_mem_op mem_op;
	enum vb_cause cause;
	alignas(VB_CACHE_LINE) uint8_t data[32768];
};
static_assert(sizeof(struct mem_op_message) <= VB_RPC_MESSAGE_BYTES, "an operation fits a message");

/*
 * A visitor holds the lock of a QP slot that is never given out. Whatever the owner withdraws, it
 * thus waits for that visitor, or cuts it off, as it does an initiator.
 */
static struct vb_qp_shared *door_of(const struct vb_queue_mem *queue_mem)
{
	return vb_queue_mem_qp(queue_mem, 0);
}

void vb_pd_peers_admit(struct vb_queue_mem *queue_mem)
{
	vb_store(&door_of(queue_mem)->state, IBV_QPS_RTS);
	vb_store(&queue_mem->qps_used, 1);
}

static void introduce(struct vb_peer *to, vb_process_id process)
{
	vb_store(&to->block->pd_peers[vb_process_slot(process)], process);
	vb_store_release(&to->mem_ref.queue_mem->has_pd_peers, true);
}

void vb_ipc_add_pd_peer(struct vb_ipc *ipc, vb_process_id process)
{
	struct vb_peer *peer = vb_peer_of(ipc, process);

	if (peer && !peer->is_self) {
		introduce(peer, ipc->self.id);
		introduce(&ipc->self, process);
	}
	vb_peer_put(peer);
}

void vb_pd_peer_answer(struct vb_peer *caller, void *message)
{
	struct mem_op_message *asked = message;

	asked->cause = vb_mem_op_run_here(&caller->ipc->hca->mem_ref, &asked->mem_op, asked->data);
}

static enum vb_cause ask_for_piece(struct vb_peer *peer, const struct vb_mem_op *mem_op, void *data)
{
	struct mem_op_message *message = vb_rpc_message(peer->ipc, VB_RPC_MEM_OP);

	if (!message)
		return VB_CAUSE_OPERATION;
	message->mem_op = *mem_op;
	if (mem_op->kind == VB_MEM_OP_WRITE)
		memcpy(message->data, data, mem_op->range.length);
	if (vb_rpc_send(peer, VB_RPC_MEM_OP, VB_LAST_PATIENCE_US) < 0) {
		if (!vb_peer_alive(peer))
			return VB_CAUSE_KEY;
		vb_warn("the process that registered key %#x is stopped, and may not be copied "
			"from",
			mem_op->range.lkey);
		return VB_CAUSE_OPERATION;
	}
	if (!message->cause && (mem_op->kind == VB_MEM_OP_READ || mem_op->kind == VB_MEM_OP_ATOMIC))
		vb_copy_in_order(data, message->data, mem_op->range.length);
	return message->cause;
}

static enum vb_cause ask(struct vb_peer *peer, struct vb_mem_op mem_op, char *data)
{
	const uint32_t most = sizeof(((struct mem_op_message *)NULL)->data);
	uint32_t rest = mem_op.range.length;
	enum vb_cause cause = VB_CAUSE_NONE;

	for (; rest && !cause; rest -= mem_op.range.length) {
		mem_op.range.length = VB_MIN(rest, most);
		cause = ask_for_piece(peer, &mem_op, data);
		mem_op.range.addr += mem_op.range.length;
		data += mem_op.range.length;
	}
	return cause;
}

static enum vb_moved visit(struct vb_peer_route *route, const struct vb_mem_op *mem_op, void *data,
			   enum vb_cause *cause)
{
	struct vb_queue_mem_ref *mem_ref = &route->peer->mem_ref;
	struct vb_qp_stats unreported = { 0 };
	struct vb_transfer transfer = {
		.route = route,
		.target = door_of(mem_ref->queue_mem),
		.stats = &unreported,
		.reading = mem_op->kind == VB_MEM_OP_READ,
		.watched = mem_op->kind == VB_MEM_OP_WRITE,
	};
	struct vb_spans there = { .count = 1 }, here;
	enum vb_moved moved = VB_MOVED;

	if (!vb_responder_lock(mem_ref, transfer.target))
		return VB_MOVE_AGAIN;
	vb_spans_of_copy(&here, data, mem_op->range.length);
	*cause = vb_mem_op_check(mem_ref, mem_op, there.span);
	if (!*cause && mem_op->kind == VB_MEM_OP_ATOMIC)
		moved = vb_transfer_atomic(&transfer, &mem_op->request, &there, &here);
	else if (!*cause)
		moved = vb_transfer_run(&transfer, &there, &here);
	vb_unlock(&transfer.target->lock);
	return moved;
}

static enum vb_cause run_at(struct vb_peer_route *route, const struct vb_mem_op *mem_op, void *data)
{
	struct vb_peer *peer = route->peer;
	vb_time deadline = vb_now() + VB_LAST_PATIENCE_US * VB_US;
	struct vb_span span;
	enum vb_cause cause = vb_mem_op_check(&peer->mem_ref, mem_op, &span);
	enum vb_moved moved;
	uint32_t rounds = 0;

	if (cause || mem_op->kind == VB_MEM_OP_CHECK)
		return cause;
	if (mem_op->kind == VB_MEM_OP_FLUSH)
		return ask_for_piece(peer, mem_op, NULL);
	while ((moved = visit(route, mem_op, data, &cause)) == VB_MOVE_AGAIN) {
		if (!vb_peer_alive(peer))
			return VB_CAUSE_KEY;
		if (vb_now() > deadline)
			return VB_CAUSE_BUSY;
		vb_backoff(&rounds);
	}
	if (moved == VB_MOVE_BY_RING)
		return ask(peer, *mem_op, data);
	return moved == VB_MOVE_FAULT ? VB_CAUSE_BOUNDS : cause;
}

enum vb_cause vb_pd_peers_run(struct vb_queue_mem_ref *mem_ref, const struct vb_mem_op *mem_op,
			      void *data)
{
	struct vb_ipc *ipc = ((struct vb_peer *)mem_ref->context)->ipc;

	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		vb_process_id pd_peer = vb_load(&ipc->self.block->pd_peers[slot]);
		struct vb_peer_route route = { 0 };
		enum vb_cause cause;

		if (!pd_peer)
			continue;
		route.peer = vb_peer_of(ipc, pd_peer);
		cause = route.peer ? run_at(&route, mem_op, data) : VB_CAUSE_KEY;
		vb_peer_route_clear(&route);
		if (!vb_key_is_unknown(cause))
			return cause;
	}
	return VB_CAUSE_KEY;
}
