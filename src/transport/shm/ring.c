#include "transport/shm/ring.h"

/* With its header it fills a block of 512 KiB. */
#define RING_BYTES (512 * 1024 - 2 * VB_CACHE_LINE)

/* Positions are byte offsets. The ring is never quite full, so equal positions mean empty. */
struct vb_ring_shared {
	alignas(VB_CACHE_LINE) _Atomic uint32_t tail;
	alignas(VB_CACHE_LINE) _Atomic uint32_t served;
	alignas(VB_CACHE_LINE) uint8_t bytes[RING_BYTES];
};

static struct vb_peer *ringed_peer(struct vb_list *node)
{
	return vb_container_of(node, struct vb_peer, ringed);
}

/* The record at `*position`, which then moves past it. */
static struct vb_record *next_record(struct vb_ring_shared *ring, uint32_t *position)
{
	struct vb_record *record = (void *)&ring->bytes[*position];

	if (!record->size) {
		*position = 0;
		record = (void *)ring->bytes;
	}
	*position += record->size;
	return record;
}

static void wake(struct vb_peer *peer)
{
	/* Pairs with the fence in poll_rings: it sees our position, or we see it asleep. */
	atomic_thread_fence(memory_order_seq_cst);
	if (vb_load(&peer->block->asleep) && atomic_exchange(&peer->block->asleep, false))
		peer->mem_ref.ops->wake_owner(&peer->mem_ref);
}

static bool serve(struct vb_shm *shm, struct vb_peer *peer)
{
	/* Pairs with the release in vb_ring_submit. */
	uint32_t tail = peer->in ? vb_load_acquire(&peer->in->tail) : 0;

	if (!peer->in || peer->in_served == tail)
		return false;
	while (peer->in_served != tail) {
		vb_record_serve(shm, next_record(peer->in, &peer->in_served));
		/* Pairs with the acquire in reap: publishes the answer. */
		vb_store_release(&peer->in->served, peer->in_served);
	}
	wake(peer);
	return true;
}

static bool reap(struct vb_shm *shm, struct vb_peer *peer)
{
	uint32_t served = peer->out ? vb_load_acquire(&peer->out->served) : 0;

	if (!peer->out || peer->out_reaped == served)
		return false;
	while (peer->out_reaped != served) {
		uint32_t position = peer->out_reaped;
		const struct vb_record *record = next_record(peer->out, &position);

		if (record->connection)
			shm->answered(shm, record);
		else
			atomic_fetch_sub(&peer->datagrams_in_ring, 1);
		/* The record's room is not given back until it has been read. */
		peer->out_reaped = position;
	}
	shm->resume(&peer->starved);
	return true;
}

static bool poll_rings(struct vb_poller *poller, vb_time now VB_UNUSED)
{
	struct vb_shm *shm = vb_container_of(poller, struct vb_shm, poller);
	bool worked = false;

	/* Whoever rings the doorbell clears the flag, so it is set anew each time. */
	if (shm->asleep) {
		vb_store(&shm->ipc->self.block->asleep, true);
		atomic_thread_fence(memory_order_seq_cst);
	}
	vb_list_for_each(node, &shm->ringed) {
		worked |= serve(shm, ringed_peer(node));
		worked |= reap(shm, ringed_peer(node));
	}
	return worked;
}

static void set_asleep(struct vb_poller *poller, bool asleep)
{
	struct vb_shm *shm = vb_container_of(poller, struct vb_shm, poller);

	shm->asleep = asleep;
	vb_store(&shm->ipc->self.block->asleep, asleep);
}

static void start_polling(struct vb_shm *shm, struct vb_peer *peer)
{
	if (!vb_list_empty(&peer->ringed))
		return;
	if (vb_list_empty(&shm->ringed)) {
		shm->poller = (struct vb_poller){ .poll = poll_rings, .set_asleep = set_asleep };
		set_asleep(&shm->poller, false);
		vb_loop_add_poller(shm->loop, &shm->poller);
	}
	atomic_fetch_add(&peer->references, 1);
	vb_list_append(&shm->ringed, &peer->ringed);
}

static bool open_ring(struct vb_shm *shm, struct vb_peer *peer)
{
	struct vb_hca *hca = shm->hca;
	vb_process_id self = hca->mem_ref.self;

	peer->out = vb_arena_alloc(&hca->arena, sizeof(*peer->out));
	if (!peer->out)
		return false;
	start_polling(shm, peer);
	atomic_store(&peer->block->rings[vb_process_slot(self)],
		     (uint64_t)self << 32 | vb_queue_mem_offset(hca->mem_ref.queue_mem, peer->out));
	atomic_fetch_add(&peer->block->rings_version, 1);
	peer->mem_ref.ops->wake_owner(&peer->mem_ref);
	return true;
}

struct vb_record *vb_ring_reserve(struct vb_shm *shm, struct vb_peer *peer, uint32_t length)
{
	uint32_t size = (uint32_t)vb_align_up(sizeof(struct vb_record) + length, VB_CACHE_LINE);
	uint32_t start = peer->out_tail, reaped = peer->out_reaped;
	struct vb_record *record;

	if (!peer->out && !open_ring(shm, peer))
		return NULL;
	if (start >= reaped && start + size >= RING_BYTES) {
		if (size >= reaped)
			return NULL;
		((struct vb_record *)(void *)&peer->out->bytes[start])->size = 0;
		start = 0;
	} else if (start < reaped && start + size >= reaped) {
		return NULL;
	}
	record = (void *)&peer->out->bytes[start];
	*record = (struct vb_record){ .size = size, .length = length };
	return record;
}

void vb_ring_submit(struct vb_peer *peer, const struct vb_record *record)
{
	peer->out_tail = (uint32_t)((const uint8_t *)record - peer->out->bytes) + record->size;
	/* Pairs with the acquire in serve: publishes the record. */
	vb_store_release(&peer->out->tail, peer->out_tail);
	wake(peer);
}

void vb_rings_discover(struct vb_shm *shm)
{
	struct vb_ipc_block *block = shm->ipc->self.block;
	uint32_t version = atomic_load(&block->rings_version);

	if (version == shm->rings_version)
		return;
	shm->rings_version = version;
	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		uint64_t entry = atomic_load(&block->rings[slot]);
		struct vb_peer *peer = entry ? vb_peer_get(shm->ipc, slot) : NULL;

		if (peer && peer->id == entry >> 32 && !peer->in) {
			peer->in = vb_queue_mem_at(peer->mem_ref.queue_mem, (vb_offset)entry);
			start_polling(shm, peer);
		}
		vb_peer_put(peer);
	}
}

/* What the peer answered before it went stands; the rest gets no answer. */
static void abandon(struct vb_shm *shm, struct vb_peer *peer)
{
	uint32_t tail;

	serve(shm, peer);
	reap(shm, peer);
	for (tail = peer->out_tail; peer->out && peer->out_reaped != tail;) {
		struct vb_record *record = next_record(peer->out, &peer->out_reaped);

		record->resp_status = VB_DROP;
		if (record->connection)
			shm->answered(shm, record);
	}
	shm->resume(&peer->starved);
}

void vb_rings_drop(struct vb_shm *shm, bool all)
{
	vb_list_for_each_safe(node, &shm->ringed) {
		struct vb_peer *peer = ringed_peer(node);

		/* Only the hub's word will do: until then, the peer may still write to the ring. */
		if (!all && vb_host_alive(shm->ipc->host, peer->id))
			continue;
		/* A peer that outlives us goes on serving what we sent, so that ring stays. */
		if (!all) {
			abandon(shm, peer);
			vb_arena_free(&shm->hca->arena, peer->out, sizeof(*peer->out));
		}
		peer->in = peer->out = NULL;
		vb_list_remove(node);
		if (vb_list_empty(&shm->ringed))
			vb_loop_remove_poller(shm->loop, &shm->poller);
		vb_peer_put(peer);
	}
}
