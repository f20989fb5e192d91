#include "cli/fault_show.h"

#include "fabric/words.h"
#include "util/units.h"

#include <inttypes.h>
#include <stdio.h>

/* A larger fabric lists only the links on which something has happened. */
#define LINKS_ALWAYS_LISTED 16

struct link_report {
	struct vb_fault_text name;
	const char *state;
	uint64_t packets[2], drops; /* up, then down */
};

static struct link_report report_link(const struct vb_fabric *fabric, struct vb_target hop,
				      vb_time t)
{
	static const char *const states[] = { "up", "impaired", "cut", "rerouted", "port down" };
	struct link_report report = { .name = vb_target_format(&hop) };
	size_t worst = 0;

	for (hop.direction = VB_UP; hop.direction <= VB_DOWN; hop.direction++) {
		const struct vb_hop_state *counts = vb_fabric_hop(fabric, &hop);
		struct vb_link_condition condition;
		size_t state = 0;

		vb_fabric_condition(fabric, &hop, t, &condition);
		for (size_t kind = 0; kind < VB_IMPAIRMENTS; kind++)
			state |= condition.impairments[kind] != NULL;
		if (condition.cut_by)
			state = 2 +
				(hop.scope == VB_SCOPE_TRUNKS && vb_fabric_avoids(fabric, &hop, t));
		if (hop.scope == VB_SCOPE_HOST && vb_fabric_port_fault(fabric, &hop.host, NULL))
			state = 4;
		worst = VB_MAX(worst, state);
		report.packets[hop.direction == VB_DOWN] = vb_load(&counts->packets);
		report.drops += vb_load(&counts->drops);
	}
	report.state = states[worst];
	return report;
}

static bool is_first_of_its_address(const struct vb_plan *plan, uint32_t member)
{
	for (uint32_t i = 0; i < member; i++) {
		if (vb_addr_equal(&plan->members[i], &plan->members[member]))
			return false;
	}
	return true;
}

typedef void link_visitor(const struct link_report *report, void *argument);

static void visit_links(const struct vb_fabric *fabric, vb_time t, link_visitor *visit,
			void *argument)
{
	const struct vb_plan *plan = &fabric->plan;
	uint32_t trunks = plan->leaves * plan->spines;
	struct link_report report;

	for (uint32_t i = 0; i < trunks; i++) {
		report =
			report_link(fabric, vb_trunk(i / plan->spines, i % plan->spines, VB_UP), t);
		if (trunks <= LINKS_ALWAYS_LISTED || report.packets[0] || report.packets[1] ||
		    report.drops || strcmp(report.state, "up") != 0)
			visit(&report, argument);
	}
	for (uint32_t i = 0; i < plan->member_count; i++) {
		struct vb_target access = { .scope = VB_SCOPE_HOST, .host = plan->members[i] };

		report = report_link(fabric, access, t);
		if (is_first_of_its_address(plan, i))
			visit(&report, argument);
	}
}

static const char *fault_state(const struct vb_fabric *fabric, const struct vb_fault *fault,
			       vb_time t)
{
	bool remedy = fault->kind == VB_FAULT_RESTORE || fault->kind == VB_FAULT_PORT_UP;

	for (uint32_t i = 0; i < fabric->moment.count && !remedy; i++) {
		if (fabric->moment.entries[i].fault == fault)
			return "active";
	}
	return fault->at > t || fault->period ? "waiting" : "over";
}

static bool has_started(const struct vb_fabric *fabric)
{
	return vb_load(&fabric->shared->epoch) != VB_NEVER;
}

static void print_link(const struct link_report *report, void *argument VB_UNUSED)
{
	printf("%-26s %-10s %12" PRIu64 " %12" PRIu64 " %10" PRIu64 "\n", report->name.text,
	       report->state, report->packets[0], report->packets[1], report->drops);
}

static void print_heading(const struct vb_fabric *fabric, const char *file, vb_time t)
{
	const struct vb_plan *plan = &fabric->plan;

	printf("Fabric    %s\n", *file ? file : "(no fault file)");
	printf("Topology  leaves %u, spines %u, reroute %s, seed %" PRIu64 "\n", plan->leaves,
	       plan->spines,
	       plan->reroute == VB_NEVER ? "never" : vb_format_duration(plan->reroute).text,
	       plan->seed);
	printf("Clock     %s\n", has_started(fabric) ? vb_format_duration(t).text : "not started");
	for (uint32_t i = 0; i < plan->member_count; i++) {
		if (is_first_of_its_address(plan, i))
			printf("%-9s %s on leaf%u\n", i ? "" : "Hosts",
			       vb_addr_format(&plan->members[i]).text,
			       vb_plan_leaf(plan, &plan->members[i]));
	}
}

void vb_fabric_print(struct vb_fabric *fabric, const char *file, vb_time now)
{
	vb_time t = vb_fabric_update(fabric, now);

	print_heading(fabric, file, t);
	printf("\n%-26s %-10s %12s %12s %10s\n", "LINK", "STATE", "PACKETS UP", "DOWN", "LOST");
	visit_links(fabric, t, print_link, NULL);
	if (fabric->plan.fault_count)
		printf("\n%-9s %-8s %10s  %s\n", "AT", "STATE", "HITS", "FAULT");
	for (uint32_t i = 0; i < fabric->plan.fault_count; i++) {
		const struct vb_fault *fault = &fabric->plan.faults[i];

		printf("%-9s %-8s %10" PRIu64 "  %s\n",
		       fault->at ? vb_format_duration(fault->at).text : "0",
		       fault_state(fabric, fault, t),
		       vb_load(&vb_fabric_tally(fabric, fault)->hits), vb_fault_format(fault).text);
	}
}

static void add_link(const struct link_report *report, void *links)
{
	json_object *client = vb_json_object(links, NULL);

	vb_json_string(client, "name", report->name.text);
	vb_json_string(client, "state", report->state);
	vb_json_uint(client, "packets_up", report->packets[0]);
	vb_json_uint(client, "packets_down", report->packets[1]);
	vb_json_uint(client, "lost", report->drops);
}

static void add_time(json_object *object, const char *key, vb_time time)
{
	if (time == VB_NEVER)
		vb_json_string(object, key, NULL);
	else
		vb_json_uint(object, key, (uint64_t)time);
}

void vb_fabric_to_json(json_object *object, struct vb_fabric *fabric, const char *file, vb_time now)
{
	vb_time t = vb_fabric_update(fabric, now);
	const struct vb_plan *plan = &fabric->plan;
	json_object *list;

	vb_json_string(object, "file", *file ? file : NULL);
	vb_json_uint(object, "seed", plan->seed);
	vb_json_uint(object, "leaves", plan->leaves);
	vb_json_uint(object, "spines", plan->spines);
	add_time(object, "reroute_ns", plan->reroute);
	add_time(object, "clock_ns", has_started(fabric) ? t : VB_NEVER);

	list = vb_json_array(object, "hosts");
	for (uint32_t i = 0; i < plan->member_count; i++) {
		json_object *host;

		if (!is_first_of_its_address(plan, i))
			continue;
		host = vb_json_object(list, NULL);
		vb_json_string(host, "address", vb_addr_format(&plan->members[i]).text);
		vb_json_uint(host, "leaf", vb_plan_leaf(plan, &plan->members[i]));
	}
	visit_links(fabric, t, add_link, vb_json_array(object, "links"));

	list = vb_json_array(object, "faults");
	for (uint32_t i = 0; i < plan->fault_count; i++) {
		const struct vb_fault *fault = &plan->faults[i];
		json_object *entry = vb_json_object(list, NULL);

		vb_json_string(entry, "kind", vb_fault_name(fault));
		vb_json_string(entry, "text", vb_fault_format(fault).text);
		add_time(entry, "at_ns", fault->at);
		vb_json_string(entry, "state", fault_state(fabric, fault, t));
		vb_json_uint(entry, "hits", vb_load(&vb_fabric_tally(fabric, fault)->hits));
	}
}
