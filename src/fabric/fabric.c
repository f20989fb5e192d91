#include "fabric/fabric.h"

#include "util/bytes.h"
#include "util/random.h"

void vb_fabric_format(struct vb_fabric_shared *shared, const struct vb_plan *plan)
{
	vb_store(&shared->epoch, VB_NEVER);
	vb_plan_copy(&shared->plans[0], plan);
}

static void fetch_plan(struct vb_fabric *fabric)
{
	struct vb_fabric_shared *shared = fabric->shared;

	do {
		/* Pairs with vb_fabric_publish's release: the plan is written by now. */
		fabric->version = vb_load_acquire(&shared->version);
		vb_plan_copy(&fabric->plan, &shared->plans[fabric->version & 1]);
		/* A writer touches this copy again only after it has published the other. */
		atomic_thread_fence(memory_order_acquire);
	} while (vb_load(&shared->version) != fabric->version);
	fabric->moment.until = 0;
}

void vb_fabric_init(struct vb_fabric *fabric, struct vb_fabric_shared *shared)
{
	fabric->shared = shared;
	fabric->moment.from = 0;
	fetch_plan(fabric);
}

void vb_fabric_start(struct vb_fabric *fabric, vb_time now)
{
	vb_time unset = VB_NEVER;

	if (vb_load(&fabric->shared->epoch) == unset)
		atomic_compare_exchange_strong(&fabric->shared->epoch, &unset, now);
}

static vb_time read_clock(const struct vb_fabric *fabric, vb_time now)
{
	vb_time epoch = vb_load(&fabric->shared->epoch);

	return now > epoch ? now - epoch : 0;
}

vb_time vb_fabric_update(struct vb_fabric *fabric, vb_time now)
{
	vb_time t = read_clock(fabric, now);

	if (vb_load(&fabric->shared->version) != fabric->version)
		fetch_plan(fabric);
	if (t < fabric->moment.from || t >= fabric->moment.until) {
		vb_plan_moment(&fabric->plan, t, &fabric->moment);
		fabric->path.lasts = false;
	}
	return t;
}

const struct vb_fault *vb_fabric_add(struct vb_fabric *fabric, const struct vb_fault *fault,
				     vb_time now)
{
	struct vb_fault timed = *fault;
	const struct vb_fault *added;

	vb_fabric_start(fabric, now);
	timed.at += read_clock(fabric, now);
	if (fabric->plan.fault_count == VB_MAX_FAULTS)
		vb_plan_prune(&fabric->plan, read_clock(fabric, now));
	fabric->moment.until = 0;
	added = vb_plan_add(&fabric->plan, &timed);
	if (added) {
		vb_store(&vb_fabric_tally(fabric, added)->seen, 0);
		vb_store(&vb_fabric_tally(fabric, added)->hits, 0);
	}
	return added;
}

void vb_fabric_publish(struct vb_fabric *fabric)
{
	fabric->version++;
	vb_plan_copy(&fabric->shared->plans[fabric->version & 1], &fabric->plan);
	/* Sequentially consistent, so that the next edit cannot be seen before this version. */
	atomic_store(&fabric->shared->version, fabric->version);
	fabric->moment.until = 0;
}

static vb_time cut_since(const struct vb_in_force *entry, vb_time t)
{
	const struct vb_fault *fault = entry->fault;
	vb_time phase;

	if (fault->kind == VB_FAULT_CUT)
		return entry->began;
	if (fault->kind != VB_FAULT_FLAP)
		return VB_NEVER;
	phase = (t - entry->began) % (fault->down + fault->up);
	return phase < fault->down ? t - phase : VB_NEVER;
}

void vb_fabric_condition(const struct vb_fabric *fabric, const struct vb_target *hop, vb_time t,
			 struct vb_link_condition *condition)
{
	*condition = (struct vb_link_condition){ .cut_since = VB_NEVER };
	for (uint32_t i = 0; i < fabric->moment.count; i++) {
		const struct vb_in_force *entry = &fabric->moment.entries[i];
		const struct vb_fault *fault = entry->fault;

		if (!vb_target_covers(&fault->target, hop))
			continue;
		if (fault->kind < VB_IMPAIRMENTS) {
			condition->impairments[fault->kind] = fault;
		} else if (fault->kind == VB_FAULT_RESTORE) {
			*condition = (struct vb_link_condition){ .cut_since = VB_NEVER,
								 .first_entry = i + 1 };
		} else if (cut_since(entry, t) < condition->cut_since) {
			condition->cut_since = cut_since(entry, t);
			condition->cut_by = fault;
		}
	}
}

struct vb_hop_state *vb_fabric_hop(const struct vb_fabric *fabric, const struct vb_target *hop)
{
	bool down = hop->direction == VB_DOWN;

	if (hop->scope == VB_SCOPE_TRUNKS)
		return &fabric->shared->trunks[hop->spine][hop->leaf][down];
	return &fabric->shared->access[vb_get_be16(hop->host.bytes + 14) % VB_ACCESS_LINKS][down];
}

bool vb_fabric_avoids(const struct vb_fabric *fabric, const struct vb_target *hop, vb_time t)
{
	struct vb_link_condition condition;

	vb_fabric_condition(fabric, hop, t, &condition);
	return condition.cut_by && t - condition.cut_since >= fabric->plan.reroute;
}

const struct vb_fault *vb_fabric_port_fault(const struct vb_fabric *fabric,
					    const struct vb_addr *host, const char *nic)
{
	struct vb_target port = { .scope = VB_SCOPE_HOST, .host = *host };

	for (uint32_t i = fabric->moment.count; i-- > 0;) {
		const struct vb_fault *fault = fabric->moment.entries[i].fault;

		if (*fault->nic &&
		    (nic ? strcmp(fault->nic, nic) != 0 : fault->kind == VB_FAULT_PORT_DOWN))
			continue;
		if (fault->kind == VB_FAULT_PORT_DOWN && vb_target_covers(&fault->target, &port))
			return fault;
		if (fault->kind == VB_FAULT_PORT_UP && vb_target_covers(&fault->target, &port))
			break;
	}
	return NULL;
}

static uint64_t hash_address(uint64_t hash, const struct vb_addr *addr)
{
	return vb_mix64(vb_mix64(hash ^ vb_get_be64(addr->bytes)) ^ vb_get_be64(addr->bytes + 8));
}

static bool spine_is_usable(const struct vb_fabric *fabric, uint32_t from, uint32_t spine,
			    uint32_t to, vb_time t)
{
	struct vb_target up = vb_trunk(from, spine, VB_UP), down = vb_trunk(to, spine, VB_DOWN);

	return !vb_fabric_avoids(fabric, &up, t) && !vb_fabric_avoids(fabric, &down, t);
}

/* Resilient hashing: only the flows of a withdrawn spine move. */
static uint32_t choose_spine(const struct vb_fabric *fabric, uint64_t hash, uint32_t from,
			     uint32_t to, vb_time t)
{
	uint32_t first_choice = hash % fabric->plan.spines;
	uint32_t usable[VB_MAX_SPINES], count = 0;

	if (spine_is_usable(fabric, from, first_choice, to, t))
		return first_choice;
	for (uint32_t spine = 0; spine < fabric->plan.spines; spine++) {
		if (spine_is_usable(fabric, from, spine, to, t))
			usable[count++] = spine;
	}
	return count ? usable[vb_mix64(hash) % count] : first_choice;
}

/* Hosts that nobody placed, and a host that talks to itself, always meet a spine's faults. */
static bool stays_within_leaf(const struct vb_plan *plan, const struct vb_envelope *envelope)
{
	const struct vb_placement *source = vb_plan_placement(plan, &envelope->source);
	const struct vb_placement *dest = vb_plan_placement(plan, &envelope->dest);

	return source && dest && source != dest && source->leaf == dest->leaf;
}

uint32_t vb_fabric_route(const struct vb_fabric *fabric, const struct vb_envelope *envelope,
			 vb_time t, struct vb_target hops[VB_MAX_HOPS])
{
	const struct vb_plan *plan = &fabric->plan;
	uint32_t count = 0;

	hops[count++] = (struct vb_target){ .scope = VB_SCOPE_HOST,
					    .direction = VB_UP,
					    .host = envelope->source };
	if (!stays_within_leaf(plan, envelope)) {
		uint64_t hash = vb_mix64(plan->seed) ^ envelope->source_port;
		uint32_t from = vb_plan_leaf(plan, &envelope->source);
		uint32_t to = vb_plan_leaf(plan, &envelope->dest);
		uint32_t spine;

		hash = hash_address(hash_address(hash, &envelope->source), &envelope->dest);
		spine = choose_spine(fabric, hash, from, to, t);
		hops[count++] = vb_trunk(from, spine, VB_UP);
		hops[count++] = vb_trunk(to, spine, VB_DOWN);
	}
	hops[count++] = (struct vb_target){ .scope = VB_SCOPE_HOST,
					    .direction = VB_DOWN,
					    .host = envelope->dest };
	return count;
}
