/* What happens to one packet, hop by hop. */
#include "fabric/fabric.h"

#include "util/bytes.h"
#include "util/random.h"

/* Ethernet with its preamble and gap, IPv4 and UDP. */
#define FRAMING_BYTES 66

#define BTH_BYTES 12
#define CM_ATTRIBUTE_AT 36
#define CM_FIRST_ATTRIBUTE 0x10

struct journey {
	struct vb_fabric *fabric;
	const struct vb_envelope *envelope;
	uint32_t length;
	enum vb_packet_class packet_class;
	vb_time t;	 /* when it was sent */
	vb_time reached; /* when it gets to the hop at hand */
	struct vb_hop_state *hop;
	struct vb_fault_action *action;
};

static enum vb_packet_class classify_acknowledgement(const uint8_t *bytes, uint32_t length)
{
	unsigned syndrome = length > BTH_BYTES ? bytes[BTH_BYTES] >> 5 & 3 : 0;

	if (syndrome == 0)
		return VB_CLASS_ACK;
	return syndrome == 1 ? VB_CLASS_RNR_NAK : VB_CLASS_NAK;
}

static enum vb_packet_class classify_management(const uint8_t *bytes, uint32_t length)
{
	unsigned message;

	if (length < CM_ATTRIBUTE_AT + 2 || vb_get_be24(bytes + BTH_BYTES + 5) != 1)
		return VB_CLASS_CM;
	message = vb_get_be16(bytes + CM_ATTRIBUTE_AT) - CM_FIRST_ATTRIBUTE;
	return message <= VB_CLASS_CM_DREP - VB_CLASS_CM_REQ ? VB_CLASS_CM_REQ + message
							     : VB_CLASS_CM;
}

/* By the opcodes of IBTA volume 1, section 9.2.1. */
static enum vb_packet_class classify(const uint8_t *bytes, uint32_t length)
{
	unsigned operation;

	if (length < BTH_BYTES)
		return VB_CLASS_ANY;
	if (bytes[0] == 0x81)
		return VB_CLASS_CNP;
	if (vb_get_be24(bytes + 5) == 1)
		return classify_management(bytes, length);

	operation = bytes[0] & 0x1f;
	if (operation <= 0x05 || operation == 0x16 || operation == 0x17)
		return VB_CLASS_SEND;
	if (operation <= 0x0b || operation == 0x1d)
		return VB_CLASS_WRITE;
	if (operation == 0x0c)
		return VB_CLASS_READ;
	if (operation <= 0x10)
		return VB_CLASS_READ_RESPONSE;
	if (operation == 0x11)
		return classify_acknowledgement(bytes, length);
	if (operation == 0x12)
		return VB_CLASS_ATOMIC_ACK;
	return operation <= 0x14 ? VB_CLASS_ATOMIC : VB_CLASS_ANY;
}

static bool class_includes(enum vb_packet_class wanted, enum vb_packet_class actual)
{
	return wanted == actual || wanted == VB_CLASS_ANY ||
	       (wanted == VB_CLASS_CM && actual > VB_CLASS_CM);
}

static uint64_t bump(_Atomic uint64_t *counter)
{
	return atomic_fetch_add_explicit(counter, 1, memory_order_relaxed) + 1;
}

/* Each hop has a stream of its own, which traffic elsewhere does not disturb. */
static struct vb_random draw(struct journey *journey)
{
	uint64_t stream = (uint64_t)((char *)journey->hop - (char *)journey->fabric->shared);
	uint64_t key = vb_mix64(vb_mix64(journey->fabric->plan.seed) + stream);

	return (struct vb_random){ vb_mix64(key + bump(&journey->hop->draws)) };
}

static bool happens(struct journey *journey, const struct vb_fault *fault)
{
	struct vb_random random = draw(journey);

	return vb_random_unit(&random) < fault->chance;
}

static uint64_t draw_below(struct journey *journey, uint64_t bound)
{
	struct vb_random random = draw(journey);

	return vb_random_below(&random, bound);
}

static bool continues_burst(struct journey *journey, const struct vb_fault *fault)
{
	uint64_t left = vb_load(&journey->hop->burst_left);

	if (left == 0 && happens(journey, fault))
		left = fault->count;
	if (left == 0)
		return false;
	vb_store(&journey->hop->burst_left, VB_MIN(left, fault->count) - 1);
	return true;
}

/* Returns whether the packet was marked or lost. */
static bool queue(struct journey *journey, const struct vb_fault *fault)
{
	double ns_per_byte = 8e9 / fault->rate;
	vb_time busy_until = vb_load(&journey->hop->busy_until), done;
	double backlog;

	do {
		vb_time start = VB_MAX(busy_until, journey->reached);

		backlog = (double)(start - journey->reached) / ns_per_byte;
		if (backlog > (double)fault->buffer) {
			journey->action->copies = 0;
			return true;
		}
		done = start + (vb_time)((journey->length + FRAMING_BYTES) * ns_per_byte);
	} while (!atomic_compare_exchange_weak(&journey->hop->busy_until, &busy_until, done));

	journey->reached = done;
	/* A switch marks only packets whose sender has said that it reacts. */
	if (backlog <= (double)fault->ecn_threshold || !(journey->envelope->traffic_class & 3))
		return false;
	journey->action->marked = true;
	return true;
}

/* Returns whether the fault did anything to the packet. */
static bool impair(struct journey *journey, const struct vb_fault *fault)
{
	struct vb_fault_action *action = journey->action;

	switch (fault->kind) {
	case VB_FAULT_RATE:
		return queue(journey, fault);
	case VB_FAULT_DELAY:
		journey->reached += fault->delay;
		return fault->delay > 0;
	case VB_FAULT_JITTER:
		journey->reached += (vb_time)draw_below(journey, (uint64_t)fault->delay + 1);
		return fault->delay > 0;
	default:
		break;
	}

	if (!(fault->kind == VB_FAULT_BURST_LOSS ? continues_burst : happens)(journey, fault))
		return false;
	action->strays |= fault->kind == VB_FAULT_REORDER;
	if (fault->kind == VB_FAULT_REORDER)
		action->delay += fault->delay;
	else if (fault->kind == VB_FAULT_DUPLICATE)
		action->copies++;
	else if (fault->kind == VB_FAULT_CORRUPT)
		action->corruption = 1 + (uint32_t)draw_below(journey, UINT32_MAX);
	else
		action->copies = 0;
	return true;
}

static void lose(struct journey *journey, const struct vb_fault *fault)
{
	bump(&vb_fabric_tally(journey->fabric, fault)->hits);
	journey->action->copies = 0;
}

/* A link delivers in order, whatever becomes of its delay. */
static void keep_order(struct journey *journey, vb_time entered)
{
	vb_time last_exit = vb_load(&journey->hop->last_exit);

	if (journey->reached > entered) {
		journey->reached = VB_MAX(journey->reached, last_exit + 1);
		vb_store(&journey->hop->last_exit, journey->reached);
	} else if (last_exit > entered) {
		journey->reached = last_exit;
	}
}

static void cross(struct journey *journey, const struct vb_link_condition *condition,
		  uint32_t kinds)
{
	vb_time entered = journey->reached;

	for (; kinds && journey->action->copies; kinds &= kinds - 1) {
		const struct vb_fault *fault = condition->impairments[__builtin_ctz(kinds)];

		if (impair(journey, fault))
			bump(&vb_fabric_tally(journey->fabric, fault)->hits);
	}
	if (journey->action->copies)
		keep_order(journey, entered);
}

static bool crosses_any(const struct vb_target *target, const struct vb_target *hops,
			uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		if (vb_target_covers(target, &hops[i]))
			return true;
	}
	return false;
}

/* Applies each `drop` at the first of its links that the packet crosses. */
static void count_off(struct journey *journey, const struct vb_target *hops, uint32_t index,
		      uint32_t first_entry)
{
	const struct vb_moment *moment = &journey->fabric->moment;

	for (uint32_t i = first_entry; i < moment->count; i++) {
		const struct vb_fault *fault = moment->entries[i].fault;
		uint64_t seen;

		if (fault->kind != VB_FAULT_DROP ||
		    !class_includes(fault->packet_class, journey->packet_class) ||
		    !vb_target_covers(&fault->target, &hops[index]) ||
		    crosses_any(&fault->target, hops, index))
			continue;
		seen = bump(&vb_fabric_tally(journey->fabric, fault)->seen);
		if (seen >= fault->nth && seen - fault->nth < fault->count)
			lose(journey, fault);
	}
}

static void take_hop(struct journey *journey, const struct vb_fabric_path *path, uint32_t index)
{
	const struct vb_link_condition *condition = &path->conditions[index];

	journey->hop = vb_fabric_hop(journey->fabric, &path->hops[index]);
	if (condition->cut_by) {
		lose(journey, condition->cut_by);
	} else {
		if (path->has_drops)
			count_off(journey, path->hops, index, condition->first_entry);
		cross(journey, condition, path->impairments[index]);
	}
	bump(journey->action->copies ? &journey->hop->packets : &journey->hop->drops);
}

static void survey_hops(const struct vb_fabric *fabric, struct vb_fabric_path *path, vb_time t)
{
	/* A fault acts once on a packet, however many of its links the packet crosses. */
	const struct vb_fault *met[VB_IMPAIRMENTS] = { 0 };

	for (uint32_t i = 0; i < path->count; i++) {
		struct vb_link_condition *condition = &path->conditions[i];

		vb_fabric_condition(fabric, &path->hops[i], t, condition);
		if (!condition->cut_by && path->hops[i].scope == VB_SCOPE_HOST)
			condition->cut_by = vb_fabric_port_fault(fabric, &path->hops[i].host, NULL);
		path->impairments[i] = 0;
		for (unsigned kind = 0; kind < VB_IMPAIRMENTS; kind++) {
			if (!condition->impairments[kind] ||
			    condition->impairments[kind] == met[kind])
				continue;
			met[kind] = condition->impairments[kind];
			path->impairments[i] |= 1u << kind;
		}
	}
}

static const struct vb_fabric_path *find_path(struct vb_fabric *fabric,
					      const struct vb_envelope *envelope, vb_time t)
{
	struct vb_fabric_path *path = &fabric->path;

	if (path->lasts && path->source_port == envelope->source_port &&
	    vb_addr_equal(&path->dest, &envelope->dest) &&
	    vb_addr_equal(&path->source, &envelope->source))
		return path;
	path->source = envelope->source;
	path->dest = envelope->dest;
	path->source_port = envelope->source_port;
	path->count = vb_fabric_route(fabric, envelope, t, path->hops);
	survey_hops(fabric, path, t);
	path->lasts = true;
	path->has_drops = false;
	for (uint32_t i = 0; i < fabric->moment.count; i++) {
		enum vb_fault_kind kind = fabric->moment.entries[i].fault->kind;

		/* Within a moment links flap, and switches route around a cut. */
		path->lasts &= kind != VB_FAULT_CUT && kind != VB_FAULT_FLAP;
		path->has_drops |= kind == VB_FAULT_DROP;
	}
	return path;
}

void vb_fabric_carry(struct vb_fabric *fabric, const struct vb_envelope *envelope,
		     const uint8_t *bytes, uint32_t length, vb_time t,
		     struct vb_fault_action *action)
{
	struct journey journey = { .fabric = fabric,
				   .envelope = envelope,
				   .length = length,
				   .packet_class = classify(bytes, length),
				   .t = t,
				   .reached = t,
				   .action = action };
	const struct vb_fabric_path *path = find_path(fabric, envelope, t);

	*action = (struct vb_fault_action){ .copies = 1 };
	for (uint32_t i = 0; i < path->count && action->copies; i++)
		take_hop(&journey, path, i);
	action->delay += journey.reached - t;
}
