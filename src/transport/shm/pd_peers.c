#include "transport/shm/pd_peers.h"

#include "core/receive.h"
#include "ipc/rpc.h"
#include "transport/shm/transfer.h"
#include "util/log.h"

struct errand_letter {
	struct vb_errand errand;
	enum vb_cause cause;
	alignas(VB_CACHE_LINE) uint8_t data[32768];
};
static_assert(sizeof(struct errand_letter) <= VB_LETTER_BYTES, "an errand fits a mailbox");

/*
 * A visitor holds the lock of a QP slot that is never given out. Whatever the owner withdraws, it
 * thus waits for that visitor, or cuts it off, as it does an initiator.
 */
static struct vb_qp_shared *door_of(const struct vb_segment *segment)
{
	return vb_segment_qp(segment, 0);
}

void vb_partners_admit(struct vb_segment *segment)
{
	vb_store(&door_of(segment)->state, IBV_QPS_RTS);
	vb_store(&segment->qps_used, 1);
}

static void introduce(struct vb_shm_peer *to, vb_process_id process)
{
	vb_store(&to->block->partners[vb_process_slot(process)], process);
	vb_store_release(&to->view.segment->has_partners, true);
}

void vb_shm_add_partner(struct vb_shm *shm, vb_process_id process)
{
	struct vb_shm_peer *peer = vb_shm_peer_of(shm, process);

	if (peer && !peer->is_self) {
		introduce(peer, shm->self.id);
		introduce(&shm->self, process);
	}
	vb_shm_peer_put(peer);
}

void vb_partner_answer(struct vb_shm *shm, void *letter)
{
	struct errand_letter *asked = letter;

	asked->cause = vb_errand_run_here(&shm->hca->view, &asked->errand, asked->data);
}

static enum vb_cause ask_for_piece(struct vb_shm_peer *peer, const struct vb_errand *errand,
				   void *data)
{
	struct errand_letter *letter = vb_mailbox_letter(peer->shm, VB_LETTER_ERRAND);

	if (!letter)
		return VB_CAUSE_OPERATION;
	letter->errand = *errand;
	if (errand->kind == VB_ERRAND_WRITE)
		memcpy(letter->data, data, errand->range.length);
	if (vb_mailbox_call(peer, VB_LETTER_ERRAND, VB_LAST_PATIENCE_US) < 0) {
		if (!vb_shm_peer_alive(peer))
			return VB_CAUSE_KEY;
		vb_warn("the process that registered key %#x is stopped, and may not be copied "
			"from",
			errand->range.lkey);
		return VB_CAUSE_OPERATION;
	}
	if (!letter->cause && (errand->kind == VB_ERRAND_READ || errand->kind == VB_ERRAND_ATOMIC))
		vb_copy_in_order(data, letter->data, errand->range.length);
	return letter->cause;
}

static enum vb_cause ask(struct vb_shm_peer *peer, struct vb_errand errand, char *data)
{
	const uint32_t most = sizeof(((struct errand_letter *)NULL)->data);
	uint32_t rest = errand.range.length;
	enum vb_cause cause = VB_CAUSE_NONE;

	for (; rest && !cause; rest -= errand.range.length) {
		errand.range.length = VB_MIN(rest, most);
		cause = ask_for_piece(peer, &errand, data);
		errand.range.addr += errand.range.length;
		data += errand.range.length;
	}
	return cause;
}

static enum vb_moved visit(struct vb_shm_route *route, const struct vb_errand *errand, void *data,
			   enum vb_cause *cause)
{
	struct vb_view *view = &route->peer->view;
	struct vb_qp_stats unreported = { 0 };
	struct vb_transfer transfer = {
		.route = route,
		.target = door_of(view->segment),
		.stats = &unreported,
		.reading = errand->kind == VB_ERRAND_READ,
		.watched = errand->kind == VB_ERRAND_WRITE,
	};
	struct vb_spans there = { .count = 1 }, here;
	enum vb_moved moved = VB_MOVED;

	if (!vb_receiver_lock(view, transfer.target))
		return VB_MOVE_AGAIN;
	vb_spans_of_copy(&here, data, errand->range.length);
	*cause = vb_errand_check(view, errand, there.span);
	if (!*cause && errand->kind == VB_ERRAND_ATOMIC)
		moved = vb_transfer_atomic(&transfer, &errand->request, &there, &here);
	else if (!*cause)
		moved = vb_transfer_run(&transfer, &there, &here);
	vb_unlock(&transfer.target->lock);
	return moved;
}

static enum vb_cause run_at(struct vb_shm_route *route, const struct vb_errand *errand, void *data)
{
	struct vb_shm_peer *peer = route->peer;
	vb_time deadline = vb_now() + VB_LAST_PATIENCE_US * VB_US;
	struct vb_span span;
	enum vb_cause cause = vb_errand_check(&peer->view, errand, &span);
	enum vb_moved moved;
	uint32_t rounds = 0;

	if (cause || errand->kind == VB_ERRAND_CHECK)
		return cause;
	if (errand->kind == VB_ERRAND_FLUSH)
		return ask_for_piece(peer, errand, NULL);
	while ((moved = visit(route, errand, data, &cause)) == VB_MOVE_AGAIN) {
		if (!vb_shm_peer_alive(peer))
			return VB_CAUSE_KEY;
		if (vb_now() > deadline)
			return VB_CAUSE_BUSY;
		vb_backoff(&rounds);
	}
	if (moved == VB_MOVE_BY_RING)
		return ask(peer, *errand, data);
	return moved == VB_MOVE_FAULT ? VB_CAUSE_BOUNDS : cause;
}

enum vb_cause vb_partners_run(struct vb_view *view, const struct vb_errand *errand, void *data)
{
	struct vb_shm *shm = ((struct vb_shm_peer *)view->context)->shm;

	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		vb_process_id partner = vb_load(&shm->self.block->partners[slot]);
		struct vb_shm_route route = { 0 };
		enum vb_cause cause;

		if (!partner)
			continue;
		route.peer = vb_shm_peer_of(shm, partner);
		cause = route.peer ? run_at(&route, errand, data) : VB_CAUSE_KEY;
		vb_shm_route_clear(&route);
		if (!vb_key_is_unknown(cause))
			return cause;
	}
	return VB_CAUSE_KEY;
}
