#include "fabric/plan.h"

#include "util/host_name.h"

#include "util/bytes.h"

static bool switch_covers(int16_t whole, int16_t part)
{
	return whole == VB_ANY_SWITCH || whole == part;
}

bool vb_target_covers(const struct vb_target *whole, const struct vb_target *part)
{
	if (whole->direction != VB_BOTH_WAYS && whole->direction != part->direction)
		return false;
	if (whole->scope == VB_SCOPE_ALL)
		return true;
	if (whole->scope != part->scope)
		return false;
	if (whole->scope == VB_SCOPE_HOST)
		return vb_host_covers(&whole->host, &part->host);
	return switch_covers(whole->leaf, part->leaf) && switch_covers(whole->spine, part->spine);
}

void vb_plan_init(struct vb_plan *plan)
{
	memset(plan, 0, offsetof(struct vb_plan, faults));
	plan->seed = 1;
	plan->leaves = 2;
	plan->spines = 2;
	plan->reroute = 200 * VB_MS;
}

void vb_plan_copy(struct vb_plan *to, const struct vb_plan *from)
{
	memcpy(to, from, offsetof(struct vb_plan, faults));
	to->fault_count = VB_MIN(to->fault_count, VB_MAX_FAULTS);
	memcpy(to->faults, from->faults, to->fault_count * sizeof(to->faults[0]));
}

static bool tally_is_taken(const struct vb_plan *plan, uint32_t id)
{
	for (uint32_t i = 0; i < plan->fault_count; i++) {
		if (plan->faults[i].id % VB_FAULT_TALLIES == id % VB_FAULT_TALLIES)
			return true;
	}
	return false;
}

const struct vb_fault *vb_plan_add(struct vb_plan *plan, const struct vb_fault *fault)
{
	uint32_t place = plan->fault_count;

	if (place == VB_MAX_FAULTS)
		return NULL;
	do
		plan->last_id++;
	while (tally_is_taken(plan, plan->last_id));

	for (; place > 0 && plan->faults[place - 1].at > fault->at; place--)
		plan->faults[place] = plan->faults[place - 1];
	plan->faults[place] = *fault;
	plan->faults[place].id = plan->last_id;
	plan->fault_count++;
	return &plan->faults[place];
}

static bool is_instant(const struct vb_fault *fault)
{
	return vb_fault_is_momentary(fault) || fault->disk.timed;
}

static bool moment_lists(const struct vb_moment *moment, const struct vb_fault *fault)
{
	for (uint32_t i = 0; i < moment->count; i++) {
		if (moment->entries[i].fault == fault)
			return true;
	}
	return false;
}

void vb_plan_prune(struct vb_plan *plan, vb_time t)
{
	struct vb_moment moment;
	uint32_t kept = 0;

	vb_plan_moment(plan, t, &moment);
	for (uint32_t i = 0; i < plan->fault_count; i++) {
		const struct vb_fault *fault = &plan->faults[i];
		/* Programs need a little while to hear of a momentary fault. */
		vb_time last_needed = fault->at + (is_instant(fault) ? VB_SECOND : 0);

		if (last_needed > t || fault->period || moment_lists(&moment, fault))
			plan->faults[kept++] = *fault;
	}
	plan->fault_count = kept;
}

bool vb_plan_has_kind(const struct vb_plan *plan, enum vb_fault_kind kind)
{
	for (uint32_t i = 0; i < plan->fault_count; i++) {
		if (plan->faults[i].kind == kind)
			return true;
	}
	return false;
}

static uint32_t find_member(const struct vb_plan *plan, const struct vb_addr *host)
{
	uint32_t i = 0;

	while (i < plan->member_count && !vb_addr_equal(&plan->members[i], host))
		i++;
	return i;
}

bool vb_plan_has_member(const struct vb_plan *plan, const struct vb_addr *host)
{
	return find_member(plan, host) < plan->member_count;
}

/* An address may be listed twice, as hosts in different namespaces can share one. */
void vb_plan_set_member(struct vb_plan *plan, const struct vb_addr *host, bool member)
{
	uint32_t place = find_member(plan, host);

	if (member && plan->member_count < VB_MAX_MEMBERS)
		plan->members[plan->member_count++] = *host;
	else if (!member && place < plan->member_count)
		plan->members[place] = plan->members[--plan->member_count];
}

const struct vb_placement *vb_plan_placement(const struct vb_plan *plan, const struct vb_addr *host)
{
	for (uint32_t i = 0; i < plan->placed_count; i++) {
		if (vb_host_covers(&plan->placed[i].host, host))
			return &plan->placed[i];
	}
	return NULL;
}

uint32_t vb_plan_leaf(const struct vb_plan *plan, const struct vb_addr *host)
{
	const struct vb_placement *placement = vb_plan_placement(plan, host);

	if (placement)
		return placement->leaf;
	return (uint16_t)(vb_get_be16(host->bytes + 14) - 1) % plan->leaves;
}

vb_time vb_fault_began(const struct vb_fault *fault, vb_time t)
{
	if (t < fault->at)
		return VB_NEVER;
	return fault->period ? t - (t - fault->at) % fault->period : fault->at;
}

static bool has_ended(const struct vb_fault *fault, vb_time began, vb_time t)
{
	return is_instant(fault) || (fault->duration && t >= began + fault->duration);
}

vb_time vb_fault_next_change(const struct vb_fault *fault, vb_time t)
{
	vb_time began = vb_fault_began(fault, t);
	vb_time next;

	if (began == VB_NEVER)
		return fault->at;
	next = fault->period ? began + fault->period : VB_NEVER;
	if (fault->duration && !has_ended(fault, began, t))
		next = VB_MIN(next, began + fault->duration);
	return next;
}

static bool undoes(const struct vb_fault *remedy, const struct vb_fault *fault)
{
	if (remedy->kind == VB_FAULT_RESTORE)
		return fault->kind <= VB_FAULT_RESTORE;
	return fault->kind == VB_FAULT_PORT_DOWN || fault->kind == VB_FAULT_PORT_UP;
}

/* Removes what `remedy` undoes wholly. Returns whether anything is left that it might touch. */
static bool apply_remedy(struct vb_moment *moment, const struct vb_fault *remedy)
{
	uint32_t kept = 0;
	bool needed = false;

	for (uint32_t i = 0; i < moment->count; i++) {
		const struct vb_fault *fault = moment->entries[i].fault;

		if (undoes(remedy, fault) && vb_target_covers(&remedy->target, &fault->target) &&
		    (!*remedy->nic || strcmp(remedy->nic, fault->nic) == 0))
			continue;
		needed |= undoes(remedy, fault);
		moment->entries[kept++] = moment->entries[i];
	}
	moment->count = kept;
	return needed;
}

static void settle_remedies(struct vb_moment *moment)
{
	uint32_t count = moment->count;

	moment->count = 0;
	for (uint32_t i = 0; i < count; i++) {
		struct vb_in_force entry = moment->entries[i];
		bool remedy = entry.fault->kind == VB_FAULT_RESTORE ||
			      entry.fault->kind == VB_FAULT_PORT_UP;

		if (!remedy || apply_remedy(moment, entry.fault))
			moment->entries[moment->count++] = entry;
	}
}

void vb_plan_moment(const struct vb_plan *plan, vb_time t, struct vb_moment *moment)
{
	moment->from = t;
	moment->until = VB_NEVER;
	moment->count = 0;
	for (uint32_t i = 0; i < plan->fault_count; i++) {
		const struct vb_fault *fault = &plan->faults[i];
		vb_time began = vb_fault_began(fault, t);
		vb_time next = vb_fault_next_change(fault, t);
		uint32_t place = moment->count;

		moment->until = VB_MIN(moment->until, next);
		if (began == VB_NEVER || has_ended(fault, began, t))
			continue;
		for (; place > 0 && moment->entries[place - 1].began > began; place--)
			moment->entries[place] = moment->entries[place - 1];
		moment->entries[place] = (struct vb_in_force){ fault, began };
		moment->count++;
	}
	settle_remedies(moment);
}
