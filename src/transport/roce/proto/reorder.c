#include "transport/roce/proto/reorder.h"

#include "util/random.h"

#include <stdlib.h>

/* Also how far ahead a packet may be, which no window exceeds. So a queue's never share a bucket.
 */
#define BUCKETS (1 << 16)
/* Kept for the next hole, since the heap would give such a lot back and fault it in again. */
#define MOST_SPARE_BYTES (2 << 20)

struct vb_early_packet {
	struct vb_early_packet *next; /* in its bucket, or among the spares */
	struct vb_reorder_queue *queue;
	struct vb_list link;
	uint32_t psn;
	enum ibv_mtu room;
	struct vb_parsed parsed;
	uint8_t payload[];
};

static uint32_t size_for(enum ibv_mtu room)
{
	return sizeof(struct vb_early_packet) + vb_mtu_bytes(room);
}

/* The link that points to this packet, or else the one that ends its bucket. */
static struct vb_early_packet **find(const struct vb_reorder_queue *queue, uint32_t psn)
{
	struct vb_early_packet **link =
		&queue->pool->buckets[(vb_mix64((uintptr_t)queue) + psn) % BUCKETS];

	while (*link && ((*link)->queue != queue || (*link)->psn != psn))
		link = &(*link)->next;
	return link;
}

static struct vb_early_packet *allocate(struct vb_reorder_pool *pool, uint32_t length)
{
	enum ibv_mtu room = IBV_MTU_256;
	struct vb_early_packet *packet;

	while (room < IBV_MTU_4096 && vb_mtu_bytes(room) < length)
		room++;
	if (length > vb_mtu_bytes(room) || pool->used_bytes + size_for(room) > VB_REORDER_BYTES)
		return NULL;
	packet = pool->spares[room];
	if (packet) {
		pool->spares[room] = packet->next;
		pool->spare_bytes -= size_for(room);
	} else if (!(packet = malloc(size_for(room)))) {
		return NULL;
	}
	pool->used_bytes += size_for(room);
	packet->room = room;
	return packet;
}

void vb_reorder_release(struct vb_reorder_pool *pool, const struct vb_parsed *parsed)
{
	struct vb_early_packet *packet = vb_container_of(parsed, struct vb_early_packet, parsed);

	pool->used_bytes -= size_for(packet->room);
	if (pool->spare_bytes + size_for(packet->room) > MOST_SPARE_BYTES) {
		free(packet);
		return;
	}
	packet->next = pool->spares[packet->room];
	pool->spares[packet->room] = packet;
	pool->spare_bytes += size_for(packet->room);
}

void vb_reorder_pool_fini(struct vb_reorder_pool *pool)
{
	for (size_t room = 0; room < VB_LEN(pool->spares); room++) {
		while (pool->spares[room]) {
			struct vb_early_packet *packet = pool->spares[room];

			pool->spares[room] = packet->next;
			free(packet);
		}
	}
	free(pool->buckets);
	*pool = (struct vb_reorder_pool){ 0 };
}

void vb_reorder_init(struct vb_reorder_queue *queue, struct vb_reorder_pool *pool)
{
	queue->pool = pool;
	vb_list_init(&queue->packets);
}

void vb_reorder_keep(struct vb_reorder_queue *queue, uint32_t hole, uint32_t psn,
		     const struct vb_parsed *parsed)
{
	struct vb_reorder_pool *pool = queue->pool;
	struct vb_early_packet **link, *packet;

	if (!pool->buckets)
		pool->buckets = calloc(BUCKETS, sizeof(struct vb_early_packet *));
	if (!pool->buckets || psn - hole >= BUCKETS)
		return;
	link = find(queue, psn);
	packet = *link ? NULL : allocate(pool, parsed->payload_length);
	if (!packet)
		return;
	packet->next = NULL;
	packet->queue = queue;
	packet->psn = psn;
	packet->parsed = *parsed;
	packet->parsed.payload = memcpy(packet->payload, parsed->payload, parsed->payload_length);
	if (vb_reorder_is_empty(queue) || !vb_psn_before(psn, queue->end))
		queue->end = psn + 1;
	vb_list_append(&queue->packets, &packet->link);
	*link = packet;
}

bool vb_reorder_has(const struct vb_reorder_queue *queue, uint32_t psn)
{
	return !vb_reorder_is_empty(queue) && *find(queue, psn);
}

static const struct vb_parsed *unlink_packet(struct vb_reorder_queue *queue, uint32_t psn)
{
	struct vb_early_packet **link = find(queue, psn), *packet = *link;

	if (!packet)
		return NULL;
	*link = packet->next;
	vb_list_remove(&packet->link);
	return &packet->parsed;
}

void vb_reorder_clear(struct vb_reorder_queue *queue)
{
	vb_list_for_each_safe(node, &queue->packets) {
		uint32_t psn = vb_container_of(node, struct vb_early_packet, link)->psn;
		const struct vb_parsed *parsed = unlink_packet(queue, psn);

		if (parsed)
			vb_reorder_release(queue->pool, parsed);
	}
}

const struct vb_parsed *vb_reorder_take(struct vb_reorder_queue *queue, uint32_t psn)
{
	if (!vb_psn_before(psn, queue->end))
		vb_reorder_clear(queue);
	return vb_reorder_is_empty(queue) ? NULL : unlink_packet(queue, psn);
}
