#include "ipc/rpc.h"

#include <errno.h>

enum rpc_queue_state {
	EMPTY,
	POSTED,
	TAKEN,
	ANSWERED
};

struct vb_rpc_queue {
	_Atomic uint64_t state; /* the process that it is for, then enum rpc_queue_state */
	alignas(VB_CACHE_LINE) uint8_t message[VB_RPC_MESSAGE_BYTES];
};

static uint64_t state_for(vb_process_id process, enum rpc_queue_state state)
{
	return (uint64_t)process << 32 | state;
}

static bool advance(struct vb_rpc_queue *rpc_queue, vb_process_id process,
		    enum rpc_queue_state from, enum rpc_queue_state to)
{
	uint64_t expected = state_for(process, from);

	return atomic_compare_exchange_strong(&rpc_queue->state, &expected, state_for(process, to));
}

static struct vb_rpc_queue *rpc_queue_of(const struct vb_peer *peer, enum vb_rpc_kind kind)
{
	vb_offset offset = vb_load_acquire(&peer->block->rpc_queues[kind]);

	return offset ? vb_queue_mem_at(peer->mem_ref.queue_mem, offset) : NULL;
}

static void serve_caller(struct vb_ipc *ipc, enum vb_rpc_kind kind, uint32_t slot)
{
	struct vb_peer *caller = vb_peer_get(ipc, slot);
	struct vb_rpc_queue *rpc_queue = caller ? rpc_queue_of(caller, kind) : NULL;

	if (rpc_queue && advance(rpc_queue, ipc->self.id, POSTED, TAKEN)) {
		ipc->handlers[kind](caller, rpc_queue->message);
		advance(rpc_queue, ipc->self.id, TAKEN, ANSWERED);
	}
	vb_peer_put(caller);
}

static void serve_up_to(struct vb_ipc *ipc, enum vb_rpc_kind last)
{
	for (enum vb_rpc_kind kind = 0; kind <= last; kind++) {
		_Atomic uint64_t *callers = ipc->self.block->callers[kind];

		for (uint32_t word = 0; word < VB_SLOTS / 64; word++) {
			uint64_t bits =
				vb_load(&callers[word]) ? atomic_exchange(&callers[word], 0) : 0;

			for (; bits; bits &= bits - 1)
				serve_caller(ipc, kind,
					     word * 64 + (uint32_t)__builtin_ctzll(bits));
		}
	}
}

void vb_rpc_serve(struct vb_ipc *ipc)
{
	serve_up_to(ipc, VB_RPC_KINDS - 1);
}

void *vb_rpc_message(struct vb_ipc *ipc, enum vb_rpc_kind kind)
{
	struct vb_rpc_queue *rpc_queue = rpc_queue_of(&ipc->self, kind);

	if (!rpc_queue)
		rpc_queue = vb_arena_alloc(&ipc->hca->arena, sizeof(*rpc_queue));
	if (!rpc_queue)
		return NULL;
	vb_store_release(&ipc->self.block->rpc_queues[kind],
			 vb_queue_mem_offset(ipc->self.mem_ref.queue_mem, rpc_queue));
	return rpc_queue->message;
}

int vb_rpc_send(struct vb_peer *peer, enum vb_rpc_kind kind, uint32_t patience_us)
{
	struct vb_ipc *ipc = peer->ipc;
	struct vb_rpc_queue *rpc_queue = rpc_queue_of(&ipc->self, kind);
	uint32_t slot = vb_process_slot(ipc->self.id), rounds = 0, slept = 0;

	vb_store_release(&rpc_queue->state, state_for(peer->id, POSTED));
	atomic_fetch_or(&peer->block->callers[kind][slot / 64], UINT64_C(1) << slot % 64);
	peer->mem_ref.ops->wake_owner(&peer->mem_ref);
	while (vb_load_acquire(&rpc_queue->state) != state_for(peer->id, ANSWERED)) {
		if (!vb_peer_alive(peer))
			return -ESRCH;
		if (slept >= patience_us && advance(rpc_queue, peer->id, POSTED, EMPTY))
			return -EAGAIN;
		if (slept >= patience_us + VB_LAST_PATIENCE_US) {
			/* It may still be written to, so the next call gets a new one. */
			vb_store(&ipc->self.block->rpc_queues[kind], 0);
			return -ETIMEDOUT;
		}
		/* The other process may be waiting for us in just the same way. */
		serve_up_to(ipc, kind);
		slept = vb_backoff(&rounds);
	}
	return 0;
}
