#include "ipc/transfer.h"

#include "core/lock.h"
#include "util/log.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

/* Whether the owner still allows what was checked when the request began. */
static bool still_allowed(const struct vb_transfer *transfer, uint32_t key)
{
	const struct vb_peer *peer = transfer->route->peer;
	uint32_t state = vb_load(&transfer->target->state);

	return vb_key_is_live(peer->mem_ref.queue_mem, key) && state != IBV_QPS_RESET &&
	       state != IBV_QPS_ERR;
}

static enum vb_moved explain_shortfall(const struct vb_transfer *transfer, ssize_t copied, int err)
{
	struct vb_peer *peer = transfer->route->peer;

	if (copied >= 0 || err == EFAULT)
		return vb_load(&transfer->target->copy[0].length) ? VB_MOVE_FAULT : VB_MOVE_AGAIN;
	if (err == ESRCH || err == ENOMEM || !vb_peer_alive(peer))
		return VB_MOVE_AGAIN;
	vb_debug("cross-process copies are refused (%s), so a ring will be used", strerror(err));
	vb_store(&peer->cross_copy, false);
	return VB_MOVE_BY_RING;
}

/*
 * The kernel reads the remote iovec from the peer's queue memory. An owner that finds us stopped
 * zeroes it, so the call that we make on waking copies nothing.
 */
static enum vb_moved cross_copy(const struct vb_transfer *transfer, const struct vb_span *there,
				char *here)
{
	struct vb_peer *peer = transfer->route->peer;
	struct vb_qp_shared *target = transfer->target;
	uint32_t last = transfer->watched && there->length > 8 ? 8 : 0;
	struct iovec local = { here, there->length };
	const struct iovec *remote = (const struct iovec *)(const void *)target->copy;
	pid_t thread = vb_load(&peer->block->thread);
	enum vb_moved moved = VB_MOVE_AGAIN;

	static_assert(sizeof(target->copy[0]) == sizeof(*remote), "the copy list is an iovec");
	if (!vb_load(&peer->cross_copy))
		return VB_MOVE_BY_RING;
	target->copy[0].addr = there->addr;
	vb_store(&target->copy[0].length, there->length - last);
	target->copy[1].addr = there->addr + there->length - last;
	vb_store(&target->copy[1].length, last);
	/* A full fence: the owner sees the list, or we see what it has withdrawn. */
	atomic_store(&target->copier, gettid());
	if (still_allowed(transfer, there->key) && !atomic_load(&peer->block->paused)) {
		ssize_t copied = (transfer->reading ? process_vm_readv : process_vm_writev)(
			thread, &local, 1, remote, last ? 2 : 1, 0);

		moved = copied == there->length ? VB_MOVED
						: explain_shortfall(transfer, copied, errno);
	}
	vb_store_release(&target->copier, 0);
	if (moved == VB_MOVED)
		vb_stats_note(transfer->stats, VB_COPY_CROSS_COPY, there->length);
	return moved;
}

/* May cut the piece short. */
static enum vb_moved move_piece(const struct vb_transfer *transfer, struct vb_span *piece,
				char *here)
{
	char *there = vb_mappings_first_part(transfer->route, piece);

	if (!there)
		return cross_copy(transfer, piece, here);
	if (!still_allowed(transfer, piece->key))
		return VB_MOVE_AGAIN;
	return vb_transfer_mapped(transfer, there, here, piece->length);
}

/* A message that the ring will carry must not land twice in part: the program may have seen it. */
static bool needs_ring(struct vb_peer_route *route, const struct vb_spans *remote)
{
	bool ring = false;

	if (vb_load(&route->peer->cross_copy))
		return false;
	for (uint32_t i = 0; i < remote->count; i++)
		ring |= !vb_mappings_cover(route, &remote->span[i]);
	return ring;
}

/* vb_transfer_run has seen to a simple request. */
static void heat_the_rest(struct vb_peer_route *route, const struct vb_spans *remote,
			  const struct vb_spans *local)
{
	if (remote->count == 1 && local->count == 1 && remote->span->length <= VB_PIECE_BYTES)
		return;
	for (uint32_t i = 0; i < remote->count; i++)
		vb_peer_route_address(route, &remote->span[i]);
}

static enum vb_moved move_pieces(const struct vb_transfer *transfer, const struct vb_spans *remote,
				 const struct vb_spans *local)
{
	const struct vb_span *near = local->span;
	uint32_t near_done = 0;
	int saved_errno = errno;
	enum vb_moved moved = needs_ring(transfer->route, remote) ? VB_MOVE_BY_RING : VB_MOVED;

	for (uint32_t i = 0; i < remote->count && moved == VB_MOVED; i++) {
		struct vb_span rest = remote->span[i];

		while (rest.length && moved == VB_MOVED) {
			struct vb_span piece = rest;

			piece.length = VB_MIN(VB_MIN(rest.length, near->length - near_done),
					      VB_PIECE_BYTES);
			moved = move_piece(transfer, &piece, vb_pointer(near->addr + near_done));
			rest.addr += piece.length;
			rest.length -= piece.length;
			near_done += piece.length;
			if (near_done == near->length) {
				near++;
				near_done = 0;
			}
		}
	}
	errno = saved_errno;
	return moved;
}

VB_OUT_OF_LINE enum vb_moved vb_transfer_slowly(const struct vb_transfer *transfer,
						const struct vb_spans *remote,
						const struct vb_spans *local)
{
	struct vb_peer *peer = transfer->route->peer;
	enum vb_bounced bounced = VB_BOUNCE_DECLINED;

	heat_the_rest(transfer->route, remote, local);
	if (transfer->may_bounce && remote->count == 1 && !peer->is_self &&
	    !vb_mappings_cover(transfer->route, remote->span))
		bounced = vb_bounce_offer(&peer->block->bounce, &peer->mem_ref, transfer->target,
					  remote->span, local, transfer->reading);
	if (bounced == VB_BOUNCE_DECLINED)
		return move_pieces(transfer, remote, local);
	if (bounced == VB_BOUNCE_LATE)
		return VB_MOVE_AGAIN;
	vb_stats_note(transfer->stats, VB_COPY_RING, remote->span->length);
	return VB_MOVED;
}

VB_OUT_OF_LINE enum vb_moved vb_transfer_atomic(struct vb_transfer *transfer,
						const struct vb_request *request,
						const struct vb_spans *remote,
						const struct vb_spans *local)
{
	struct vb_queue_mem_ref *mem_ref = &transfer->route->peer->mem_ref;
	vb_shared_lock *lock = vb_atomic_lock_for(mem_ref, remote->span[0].addr);
	uint64_t original = 0, word = 0;
	struct vb_spans here;
	enum vb_moved moved;

	/* The kernel's copy might tear the word, which is all that an ATOMIC WRITE must not do. */
	if (request->op == VB_OP_ATOMIC_WRITE &&
	    !vb_peer_route_address(transfer->route, remote->span))
		return VB_MOVE_BY_RING;
	if (vb_lock(mem_ref, lock) == VB_LOCK_BUSY)
		return VB_MOVE_AGAIN;
	here.count = 1;
	here.span[0] = (struct vb_span){ (uintptr_t)&word, sizeof(word), 0 };
	transfer->reading = true;
	moved = vb_transfer_run(transfer, remote, &here);
	transfer->reading = false;
	if (moved == VB_MOVED) {
		original = word;
		if (vb_atomic_result(request, original, &word))
			moved = vb_transfer_run(transfer, remote, &here);
	}
	vb_unlock(lock);
	if (moved == VB_MOVED)
		vb_spans_write(local, &original);
	return moved;
}
