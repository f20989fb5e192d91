#include "ipc/rpc.h"

#include "transport/shm/pd_peers.h"
#include "transport/shm/xrc_forward.h"

#include <errno.h>

enum mailbox_state {
	EMPTY,
	POSTED,
	TAKEN,
	ANSWERED
};

struct vb_mailbox {
	_Atomic uint64_t state; /* the process that it is for, then enum mailbox_state */
	alignas(VB_CACHE_LINE) uint8_t letter[VB_LETTER_BYTES];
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

static struct vb_mailbox *mailbox_of(const struct vb_shm_peer *peer, enum vb_letter_kind kind)
{
	vb_offset offset = vb_load_acquire(&peer->block->mailboxes[kind]);

	return offset ? vb_segment_at(peer->view.segment, offset) : NULL;
}

static void answer(struct vb_shm_peer *caller, enum vb_letter_kind kind, void *letter)
{
	if (kind == VB_LETTER_ERRAND)
		vb_partner_answer(caller->shm, letter);
	else if (kind == VB_LETTER_XRC_STEP)
		vb_relay_answer(caller, letter);
	else
		caller->shm->answer(caller->shm->hca, caller->id, letter);
}

static void serve_caller(struct vb_shm *shm, enum vb_letter_kind kind, uint32_t slot)
{
	struct vb_shm_peer *caller = vb_shm_peer_get(shm, slot);
	struct vb_mailbox *mailbox = caller ? mailbox_of(caller, kind) : NULL;

	if (mailbox && advance(mailbox, shm->self.id, POSTED, TAKEN)) {
		answer(caller, kind, mailbox->letter);
		advance(mailbox, shm->self.id, TAKEN, ANSWERED);
	}
	vb_shm_peer_put(caller);
}

static void serve_up_to(struct vb_shm *shm, enum vb_letter_kind last)
{
	for (enum vb_letter_kind kind = 0; kind <= last; kind++) {
		_Atomic uint64_t *callers = shm->self.block->callers[kind];

		for (uint32_t word = 0; word < VB_SLOTS / 64; word++) {
			uint64_t bits =
				vb_load(&callers[word]) ? atomic_exchange(&callers[word], 0) : 0;

			for (; bits; bits &= bits - 1)
				serve_caller(shm, kind,
					     word * 64 + (uint32_t)__builtin_ctzll(bits));
		}
	}
}

void vb_mailbox_serve(struct vb_shm *shm)
{
	serve_up_to(shm, VB_LETTER_KINDS - 1);
}

void *vb_mailbox_letter(struct vb_shm *shm, enum vb_letter_kind kind)
{
	struct vb_mailbox *mailbox = mailbox_of(&shm->self, kind);

	if (!mailbox)
		mailbox = vb_arena_alloc(&shm->hca->arena, sizeof(*mailbox));
	if (!mailbox)
		return NULL;
	vb_store_release(&shm->self.block->mailboxes[kind],
			 vb_segment_offset(shm->self.view.segment, mailbox));
	return mailbox->letter;
}

int vb_mailbox_call(struct vb_shm_peer *peer, enum vb_letter_kind kind, uint32_t patience_us)
{
	struct vb_shm *shm = peer->shm;
	struct vb_mailbox *mailbox = mailbox_of(&shm->self, kind);
	uint32_t slot = vb_process_slot(shm->self.id), rounds = 0, slept = 0;

	vb_store_release(&mailbox->state, state_for(peer->id, POSTED));
	atomic_fetch_or(&peer->block->callers[kind][slot / 64], UINT64_C(1) << slot % 64);
	peer->view.ops->wake_owner(&peer->view);
	while (vb_load_acquire(&mailbox->state) != state_for(peer->id, ANSWERED)) {
		if (!vb_shm_peer_alive(peer))
			return -ESRCH;
		if (slept >= patience_us && advance(mailbox, peer->id, POSTED, EMPTY))
			return -EAGAIN;
		if (slept >= patience_us + VB_LAST_PATIENCE_US) {
			/* It may still be written to, so the next call gets a new one. */
			vb_store(&shm->self.block->mailboxes[kind], 0);
			return -ETIMEDOUT;
		}
		/* The other process may be waiting for us in just the same way. */
		serve_up_to(shm, kind);
		slept = vb_backoff(&rounds);
	}
	return 0;
}
