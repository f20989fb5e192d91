#include "fabric/filter.h"

#include "fabric/fabric.h"

#include <stdlib.h>

/* Beyond this the fabric's buffers are full, and a delayed packet is lost. */
#define MOST_HELD_BYTES (UINT64_C(256) << 20)

#define BTH_BYTES 12
#define ECN_CONGESTION 3

struct held {
	struct vb_list link;
	vb_time due;
	struct vb_envelope envelope;
	uint32_t length;
	uint8_t bytes[];
};

static struct held *held_of(struct vb_list *node)
{
	return vb_container_of(node, struct held, link);
}

bool vb_gate_admit(struct vb_gate *gate, const struct vb_envelope *envelope, const uint8_t *bytes,
		   uint32_t length, vb_time now, struct vb_fate *fate)
{
	struct vb_fabric *fabric = gate->fabric;
	vb_time t;

	vb_fabric_start(fabric, now);
	t = vb_fabric_update(fabric, now);
	if (envelope->inbound &&
	    (fabric->plan.spares_inbound || vb_plan_has_member(&fabric->plan, &envelope->source)))
		return true;

	vb_fabric_carry(fabric, envelope, bytes, length, t, fate);
	/* A packet that is due, but whose timer has yet to fire, must not be overtaken. */
	if (gate->timer.armed && gate->timer.deadline <= now)
		return false;
	return fate->copies == 1 && !fate->delay && !fate->corruption && !fate->marked;
}

static void release_due(struct vb_timer *timer, vb_time now)
{
	struct vb_gate *gate = vb_container_of(timer, struct vb_gate, timer);

	while (!vb_list_empty(&gate->held) && held_of(gate->held.next)->due <= now) {
		struct held *held = held_of(vb_list_pop(&gate->held));

		gate->held_bytes -= sizeof(*held) + held->length;
		gate->release(gate, &held->envelope, held->bytes, held->length, now);
		free(held);
	}
	if (!vb_list_empty(&gate->held))
		vb_timer_set(gate->timers, timer, held_of(gate->held.next)->due);
}

/* Deadlines mostly rise, so the place is near the end. */
static void enqueue(struct vb_gate *gate, struct held *held)
{
	struct vb_list *successor = &gate->held;

	if (!gate->timer.fire) {
		vb_list_init(&gate->held);
		gate->timer.fire = release_due;
	}
	while (successor->prev != &gate->held && held_of(successor->prev)->due > held->due)
		successor = successor->prev;
	vb_list_append(successor, &held->link);
	gate->held_bytes += sizeof(*held) + held->length;
	if (gate->held.next == &held->link)
		vb_timer_set(gate->timers, &gate->timer, held->due);
}

/* The BTH is spared, so that the packet reaches the process whose ICRC check must catch it. */
static void corrupt(struct held *held, uint32_t choice)
{
	uint32_t bit;

	if (held->length <= BTH_BYTES)
		return;
	bit = choice % ((held->length - BTH_BYTES) * 8);
	held->bytes[BTH_BYTES + bit / 8] ^= (uint8_t)(1u << bit % 8);
}

void vb_gate_hold(struct vb_gate *gate, const struct vb_envelope *envelope, const uint8_t *bytes,
		  uint32_t length, vb_time now, const struct vb_fate *fate)
{
	for (unsigned copy = 0; copy < fate->copies && gate->held_bytes < MOST_HELD_BYTES; copy++) {
		struct held *held = malloc(sizeof(*held) + length);

		if (!held)
			return;
		held->due = now + fate->delay;
		held->envelope = *envelope;
		held->length = length;
		memcpy(held->bytes, bytes, length);
		if (fate->marked)
			held->envelope.traffic_class |= ECN_CONGESTION;
		if (fate->corruption)
			corrupt(held, fate->corruption);
		enqueue(gate, held);
	}
}

static void discard_all(struct vb_gate *gate, bool release_outbound, vb_time now)
{
	struct vb_list *node;

	if (!gate->timer.fire)
		return;
	vb_timer_cancel(gate->timers, &gate->timer);
	while ((node = vb_list_pop(&gate->held))) {
		struct held *held = held_of(node);

		if (release_outbound && !held->envelope.inbound)
			gate->release(gate, &held->envelope, held->bytes, held->length, now);
		free(held);
	}
	gate->held_bytes = 0;
}

void vb_gate_flush(struct vb_gate *gate, vb_time now)
{
	discard_all(gate, true, now);
}

void vb_gate_fini(struct vb_gate *gate)
{
	discard_all(gate, false, 0);
}
