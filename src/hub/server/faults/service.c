/* The hub's part in a fabric: it joins it for its programs, and holds the port down for it. */
#include "hub/protocol/faults.h"
#include "hub/protocol/rundir.h"
#include "hub/server/faults/file.h"
#include "hub/server/hub.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Other hosts change the plan and start the clock without a word to us. */
#define LOOK_INTERVAL (10 * VB_MS)

static struct {
	struct vb_hub *hub;
	struct vb_fabric_file file;
	struct vb_fabric fabric;
	char key[PATH_MAX];
	struct vb_timer look;

	struct vb_addr addresses[VB_MAX_MEMBERS]; /* under which this host is a member */
	uint32_t address_count;

	uint32_t told_version; /* what the clients know of */
	vb_time told_epoch;
} state;

static void tell_clients(void)
{
	atomic_fetch_add(&state.hub->host->faults_version, 1);
	vb_hub_ring(state.hub, NULL);
}

static void hold_port(struct vb_hub_port *port, const struct vb_fault *fault)
{
	if (port->held_down == !!fault)
		return;
	if (fault)
		atomic_fetch_add(&vb_fabric_tally(&state.fabric, fault)->hits, 1);
	vb_hub_hold_port_down(state.hub, port, fault);
}

static const struct vb_fault *port_fault(const struct vb_port *port)
{
	const struct vb_fault *fault =
		vb_fabric_port_fault(&state.fabric, &port->address, port->name);

	for (uint32_t i = 0; i < state.address_count && !fault; i++)
		if (vb_port_has_gid(port, &state.addresses[i]))
			fault = vb_fabric_port_fault(&state.fabric, &state.addresses[i],
						     port->name);
	return fault;
}

static void enrol_port(const struct vb_port *port)
{
	for (uint32_t i = 0; i < port->gid_count && state.address_count < VB_MAX_MEMBERS; i++) {
		if (vb_addr_is_any(&port->gids[i]) ||
		    (i && vb_addr_equal(&port->gids[i], port->gids)))
			continue;
		state.addresses[state.address_count++] = port->gids[i];
		vb_plan_set_member(&state.fabric.plan, &port->gids[i], true);
	}
}

static void look(struct vb_timer *timer, vb_time now)
{
	vb_time t = vb_fabric_update(&state.fabric, now);
	vb_time epoch = vb_load(&state.fabric.shared->epoch);

	vb_timer_set(&state.hub->loop.timers, timer,
		     now + VB_MIN(LOOK_INTERVAL, state.fabric.moment.until - t));
	vb_for_each_port(port, state.hub)
		hold_port(port, port_fault(port->shared));

	if (state.told_version != state.fabric.version || state.told_epoch != epoch) {
		state.told_version = state.fabric.version;
		state.told_epoch = epoch;
		/* Packets and calls look at the plan for themselves. */
		if (vb_plan_has_kind(&state.fabric.plan, VB_FAULT_QP_ERROR) ||
		    vb_plan_has_kind(&state.fabric.plan, VB_FAULT_FATAL))
			tell_clients();
	}
}

/* With the block locked. Lists the ports' addresses as members, or takes them off the list. */
static void enrol(bool member)
{
	struct vb_plan *plan = &state.fabric.plan;

	vb_fabric_update(&state.fabric, vb_now());
	while (state.address_count)
		vb_plan_set_member(plan, &state.addresses[--state.address_count], false);
	vb_for_each_port(port, state.hub) {
		if (member)
			enrol_port(port->shared);
	}
	vb_fabric_publish(&state.fabric);
}

static void leave(struct vb_hub *hub)
{
	if (!state.file.block)
		return;
	if (vb_fabric_file_lock(&state.file) == 0) {
		enrol(false);
		vb_fabric_file_leave(&state.file, state.key);
	} else {
		vb_fabric_file_close(&state.file);
	}
	state.address_count = 0;
	hub->filter.fabric = NULL;
	vb_timer_cancel(&hub->loop.timers, &state.look);
	vb_for_each_port(port, hub)
		hold_port(port, NULL);
	tell_clients();
}

static uint64_t digest(const struct vb_plan *plan)
{
	return vb_fabric_hash(plan,
			      (size_t)((char *)&plan->faults[plan->fault_count] - (char *)plan));
}

static int refuse_edited_file(struct vb_client *client)
{
	vb_hub_explain(client, 0,
		       "%s has changed since running programs read it; let them end, or use "
		       "'verbena fault apply'",
		       client->config.faults);
	return -EBUSY;
}

/* `path` is that of the fault file, or empty. */
static int join(struct vb_client *client, const char *path, const struct vb_plan *plan)
{
	struct vb_hub *hub = client->hub;
	int fresh;

	if (!realpath(*path ? path : hub->config.dir, state.key))
		return vb_hub_explain(client, errno, "cannot find %s", path);
	fresh = vb_fabric_file_join(&state.file, state.key);
	if (fresh < 0)
		return vb_hub_explain(client, -fresh,
				      "cannot share the fabric's state in /dev/shm");
	if (fresh) {
		state.file.block->digest = digest(plan);
		snprintf(state.file.block->file, PATH_MAX, "%s", *path ? state.key : "");
		vb_fabric_format(&state.file.block->shared, plan);
	} else if (state.file.block->digest != digest(plan)) {
		vb_fabric_file_leave(&state.file, state.key);
		return refuse_edited_file(client);
	}
	vb_fabric_init(&state.fabric, &state.file.block->shared);
	enrol(true);
	vb_fabric_file_unlock(&state.file);

	hub->filter.fabric = &state.fabric;
	tell_clients();
	look(&state.look, vb_now());
	return 0;
}

static int refuse_other_file(struct vb_client *client)
{
	char path[PATH_MAX];

	if (realpath(client->config.faults, path) && strcmp(path, state.key) == 0)
		return refuse_edited_file(client);
	vb_hub_explain(client, 0,
		       "this host's programs already run with --faults %s, and a host is in one "
		       "fabric; use that file, or another VERBENA_DIR",
		       state.key);
	return -EBUSY;
}

static bool breaks_links(const struct vb_plan *plan)
{
	for (uint32_t i = 0; i < plan->fault_count; i++) {
		if (plan->faults[i].kind < VB_FAULT_RESTORE)
			return true;
	}
	return false;
}

static int client_came(struct vb_hub *hub, struct vb_client *client)
{
	static struct vb_fault_file file;
	const char *path = client->config.faults;
	int err;

	if (!*path)
		return 0;
	vb_plan_init(&file.plan);
	err = vb_fault_file_load(&file, path);
	if (err) {
		vb_hub_explain(client, 0, "%s", file.problem);
		return err;
	}
	if (hub->config.kind != VB_KIND_ROCE && breaks_links(&file.plan))
		vb_hub_explain(client, 0,
			       "only the device faults of %s apply: links carry RoCE packets, and "
			       "--device %s sends none",
			       path, vb_kind_name(hub->config.kind));
	if (state.file.block && *state.file.block->file)
		return state.file.block->digest == digest(&file.plan) ? 0
								      : refuse_other_file(client);
	leave(hub);
	return join(client, path, &file.plan);
}

/*
 * A cluster's fabric lasts as long as its hosts. Elsewhere a file's lasts while a program names the
 * file, and any other while there is a program.
 */
static bool is_wanted(struct vb_hub *hub, bool by_file)
{
	if (!by_file && strcmp(hub->config.dir, VB_CLUSTER_RUNDIR) == 0)
		return true;
	vb_list_for_each(node, &hub->clients) {
		const struct vb_client *client = vb_container_of(node, struct vb_client, link);

		if (by_file ? *client->config.faults : client->id != 0)
			return true;
	}
	return false;
}

static void client_left(struct vb_hub *hub, struct vb_client *client VB_UNUSED)
{
	if (state.file.block && !is_wanted(hub, *state.file.block->file))
		leave(hub);
}

static int provide(struct vb_client *client)
{
	static struct vb_plan healthy;

	if (state.file.block || !is_wanted(client->hub, false))
		return 0;
	vb_plan_init(&healthy);
	return join(client, "", &healthy);
}

static int serve(struct vb_hub *hub VB_UNUSED, struct vb_serve *call)
{
	int err = call->type == VB_FAULTS_PROVIDE ? provide(call->client) : 0;

	if (err)
		return err;
	if (!state.file.block)
		return -ENOENT;
	switch (call->type) {
	case VB_FAULTS_FETCH:
	case VB_FAULTS_PROVIDE:
		call->reply_fds[call->reply_fd_count++] = state.file.fd;
		return 0;
	case VB_FAULTS_REFRESH:
		look(&state.look, vb_now());
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static void port_changed(struct vb_hub *hub VB_UNUSED)
{
	if (!state.file.block || vb_fabric_file_lock(&state.file))
		return;
	enrol(true);
	vb_fabric_file_unlock(&state.file);
}

static int start(struct vb_hub *hub)
{
	state.hub = hub;
	state.look.fire = look;
	return 0;
}

static void stop(struct vb_hub *hub)
{
	leave(hub);
	vb_fault_filter_fini(&hub->filter);
}

static struct vb_hub_service service = {
	.base = VB_SERVICE_FAULTS,
	.start = start,
	.serve = serve,
	.client_came = client_came,
	.client_left = client_left,
	.port_changed = port_changed,
	.stop = stop,
};

VB_HUB_SERVICE(service)
