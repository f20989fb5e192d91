#include "fabric/filter.h"

#include "fabric/fabric.h"

#include <stdlib.h>

/* Beyond this the fabric's buffers are full, and a delayed packet is lost. */
#define MOST_HELD_BYTES (UINT64_C(256) << 20)

#define LEAST_SPARE 1024
/* Traffic comes in bursts, and giving the heap back between them would look like more delay. */
#define SPARES_LIFE VB_SECOND

#define BTH_BYTES 12
#define ECN_CONGESTION 3

struct vb_held_packet {
	struct vb_list link;
	struct vb_held_packet *next_spare;
	vb_time due;
	struct vb_envelope envelope;
	bool strays;
	uint32_t length;
	uint8_t bytes[];
};

static struct vb_held_packet *held_of(struct vb_list *node)
{
	return vb_container_of(node, struct vb_held_packet, link);
}

bool vb_fault_filter_admit(struct vb_fault_filter *filter, const struct vb_envelope *envelope,
			   const uint8_t *bytes, uint32_t length, vb_time now,
			   struct vb_fault_action *action)
{
	struct vb_fabric *fabric = filter->fabric;
	vb_time t;

	vb_fabric_start(fabric, now);
	t = vb_fabric_update(fabric, now);
	if (envelope->inbound &&
	    (fabric->plan.spares_inbound || vb_plan_has_member(&fabric->plan, &envelope->source)))
		return true;

	vb_fabric_carry(fabric, envelope, bytes, length, t, action);
	/* A packet that is due, but whose timer has yet to fire, must not be overtaken. */
	if (filter->in_order && filter->timer.armed && filter->timer.deadline <= now)
		return false;
	return action->copies == 1 && !action->delay && !action->corruption && !action->marked;
}

/* Packets of one MTU get the same room, whatever their headers. */
static size_t room_for(uint32_t length)
{
	return vb_align_up(length, 128);
}

static struct vb_held_packet *allocate(struct vb_fault_filter *filter, uint32_t length)
{
	struct vb_held_packet *held = filter->spares;

	if (!held || room_for(held->length) != room_for(length))
		return malloc(sizeof(*held) + room_for(length));
	filter->spares = held->next_spare;
	return held;
}

/* A long delay holds megabytes, and the heap is slow to find room among them. */
static void recycle(struct vb_fault_filter *filter, struct vb_held_packet *held)
{
	if (held->length < LEAST_SPARE ||
	    (filter->spares && room_for(filter->spares->length) != room_for(held->length))) {
		free(held);
		return;
	}
	held->next_spare = filter->spares;
	filter->spares = held;
}

static void free_spares(struct vb_fault_filter *filter)
{
	while (filter->spares)
		free(allocate(filter, filter->spares->length));
}

static bool has_due(const struct vb_fault_filter *filter, vb_time now)
{
	return !vb_list_empty(&filter->held) && held_of(filter->held.next)->due <= now;
}

static void release_due(struct vb_timer *timer, vb_time now)
{
	struct vb_fault_filter *filter = vb_container_of(timer, struct vb_fault_filter, timer);

	if (vb_list_empty(&filter->held))
		free_spares(filter);
	while (has_due(filter, now)) {
		struct vb_held_packet *held = held_of(vb_list_pop(&filter->held));

		filter->held_bytes -= sizeof(*held) + held->length;
		filter->in_order -= !held->strays;
		filter->more_due = has_due(filter, now);
		filter->release(filter, &held->envelope, held->bytes, held->length, now);
		recycle(filter, held);
	}
	if (!vb_list_empty(&filter->held))
		vb_timer_set(filter->timers, timer, held_of(filter->held.next)->due);
	else if (filter->spares)
		vb_timer_set(filter->timers, timer, now + SPARES_LIFE);
}

/* Deadlines mostly rise, so the place is near the end. */
static void enqueue(struct vb_fault_filter *filter, struct vb_held_packet *held)
{
	struct vb_list *successor = &filter->held;

	if (!filter->timer.fire) {
		vb_list_init(&filter->held);
		filter->timer.fire = release_due;
	}
	while (successor->prev != &filter->held && held_of(successor->prev)->due > held->due)
		successor = successor->prev;
	vb_list_append(successor, &held->link);
	filter->held_bytes += sizeof(*held) + held->length;
	filter->in_order += !held->strays;
	if (filter->held.next == &held->link)
		vb_timer_set(filter->timers, &filter->timer, held->due);
}

/* The BTH is spared, so that the packet reaches the process whose ICRC check must catch it. */
static void corrupt(struct vb_held_packet *held, uint32_t choice)
{
	uint32_t bit;

	if (held->length <= BTH_BYTES)
		return;
	bit = choice % ((held->length - BTH_BYTES) * 8);
	held->bytes[BTH_BYTES + bit / 8] ^= (uint8_t)(1u << bit % 8);
}

void vb_fault_filter_hold(struct vb_fault_filter *filter, const struct vb_envelope *envelope,
			  const uint8_t *bytes, uint32_t length, vb_time now,
			  const struct vb_fault_action *action)
{
	for (unsigned copy = 0; copy < action->copies && filter->held_bytes < MOST_HELD_BYTES;
	     copy++) {
		struct vb_held_packet *held = allocate(filter, length);

		if (!held)
			return;
		held->due = now + action->delay;
		held->envelope = *envelope;
		held->strays = action->strays;
		held->length = length;
		memcpy(held->bytes, bytes, length);
		if (action->marked)
			held->envelope.traffic_class |= ECN_CONGESTION;
		if (action->corruption)
			corrupt(held, action->corruption);
		enqueue(filter, held);
	}
}

static void discard_all(struct vb_fault_filter *filter, bool release_outbound, vb_time now)
{
	struct vb_list *node;

	if (!filter->timer.fire)
		return;
	vb_timer_cancel(filter->timers, &filter->timer);
	while ((node = vb_list_pop(&filter->held))) {
		struct vb_held_packet *held = held_of(node);

		if (release_outbound && !held->envelope.inbound)
			filter->release(filter, &held->envelope, held->bytes, held->length, now);
		free(held);
	}
	filter->held_bytes = filter->in_order = 0;
	free_spares(filter);
}

void vb_fault_filter_flush(struct vb_fault_filter *filter, vb_time now)
{
	discard_all(filter, true, now);
}

void vb_fault_filter_fini(struct vb_fault_filter *filter)
{
	discard_all(filter, false, 0);
}
