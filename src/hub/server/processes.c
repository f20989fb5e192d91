/* The hub's own service: slots, and what processes leave with it for their peers. */
#include "hub/server/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define USABLE_SLOTS (VB_SLOTS - 2)

struct published {
	struct vb_list link;
	uint64_t name;
	int fd;
};

static int keep_fd(struct vb_serve *call, size_t index)
{
	int fd = call->fds[index];

	call->fds[index] = -1;
	return fd;
}

static void reply_with_id(struct vb_serve *call, vb_process_id id)
{
	*(vb_process_id *)call->reply = id;
	call->reply_size = sizeof(id);
}

/* Slots go round, so that a QP number which has just died does not soon come back. */
static uint32_t next_free_slot(struct vb_hub_state *state)
{
	for (int tries = 0; tries < USABLE_SLOTS; tries++) {
		state->last_slot = state->last_slot % USABLE_SLOTS + 1;
		if (!state->slots[state->last_slot])
			return state->last_slot;
	}
	return 0;
}

static int join(struct vb_hub_state *state, struct vb_serve *call)
{
	struct vb_client *client = call->client;
	struct vb_client_conn *conn = vb_client_conn_of(client);
	uint32_t slot;

	if (client->id || call->fd_count != 2)
		return -EINVAL;
	slot = next_free_slot(state);
	if (!slot) {
		vb_hub_explain(client, 0,
			       "%d processes have the host's devices open, which is the limit; one "
			       "counts once for each of its devices",
			       USABLE_SLOTS);
		return -ENOMEM;
	}
	conn->queue_mem_fd = keep_fd(call, 0);
	conn->doorbell_fd = keep_fd(call, 1);
	client->id = ++state->serial << 8 | slot;
	state->slots[slot] = conn;
	state->hub.host->processes[slot].wire = client->config.wire;
	state->hub.host->processes[slot].port = client->port->shared->index;
	vb_store_release(&state->hub.host->processes[slot].id, client->id);
	/* A census may be under way. */
	if (vb_load(&state->hub.host->census))
		vb_hub_ring(&state->hub, client);
	reply_with_id(call, client->id);
	return 0;
}

static int find_peer(struct vb_hub_state *state, struct vb_serve *call)
{
	const uint32_t *slot = call->request;
	struct vb_client_conn *peer;

	if (call->request_size != sizeof(*slot))
		return -EINVAL;
	peer = *slot < VB_SLOTS ? state->slots[*slot] : NULL;
	if (!peer)
		return -ESRCH;
	reply_with_id(call, peer->client.id);
	call->reply_fds[call->reply_fd_count++] = peer->queue_mem_fd;
	call->reply_fds[call->reply_fd_count++] = peer->doorbell_fd;
	return 0;
}

static struct published *find_published(struct vb_client_conn *owner, uint64_t name)
{
	vb_list_for_each(node, &owner->published) {
		struct published *entry = vb_container_of(node, struct published, link);

		if (entry->name == name)
			return entry;
	}
	return NULL;
}

static int withdraw(struct published *entry)
{
	if (!entry)
		return -ENOENT;
	vb_list_remove(&entry->link);
	close(entry->fd);
	free(entry);
	return 0;
}

static int publish(struct vb_client_conn *conn, uint64_t name, struct vb_serve *call)
{
	struct published *entry;

	if (call->fd_count != 1)
		return -EINVAL;
	if (!vb_hub_may_keep(call->fds[0]))
		return -EMFILE;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return -ENOMEM;
	withdraw(find_published(conn, name));
	entry->name = name;
	entry->fd = keep_fd(call, 0);
	vb_list_append(&conn->published, &entry->link);
	return 0;
}

static int serve_name(struct vb_hub_state *state, struct vb_serve *call)
{
	const struct vb_name_request *request = call->request;
	struct vb_client_conn *conn = vb_client_conn_of(call->client), *owner;
	struct published *entry;

	if (call->request_size != sizeof(*request))
		return -EINVAL;
	if (call->type == VB_HOST_PUBLISH)
		return publish(conn, request->name, call);
	if (call->type == VB_HOST_WITHDRAW)
		return withdraw(find_published(conn, request->name));
	owner = state->slots[vb_process_slot((vb_process_id)request->owner)];
	if (!owner || owner->client.id != request->owner)
		return -ENOENT;
	entry = find_published(owner, request->name);
	if (!entry)
		return -ENOENT;
	call->reply_fds[call->reply_fd_count++] = entry->fd;
	return 0;
}

static int attach(struct vb_host *host, const struct vb_group_request *request)
{
	for (uint32_t i = 0; i < VB_MAX_ATTACHMENTS; i++) {
		struct vb_attachment *entry = &host->attachments[i];

		if (vb_load(&entry->qpn))
			continue;
		entry->group = request->group;
		/* A sender that acquires either of these sees the group. */
		vb_store_release(&entry->qpn, request->qpn);
		if (i >= vb_load(&host->attachments_used))
			vb_store_release(&host->attachments_used, i + 1);
		return 0;
	}
	return -ENOMEM;
}

static void trim_attachments(struct vb_host *host)
{
	uint32_t used = vb_load(&host->attachments_used);

	while (used && !vb_load(&host->attachments[used - 1].qpn))
		used--;
	vb_store_release(&host->attachments_used, used);
}

static int serve_group(struct vb_host *host, struct vb_serve *call)
{
	const struct vb_group_request *request = call->request;

	if (call->request_size != sizeof(*request) || !call->client->id ||
	    vb_qpn_slot(request->qpn) != vb_process_slot(call->client->id))
		return -EINVAL;
	for (uint32_t i = 0; i < vb_load(&host->attachments_used); i++) {
		struct vb_attachment *entry = &host->attachments[i];

		if (vb_load(&entry->qpn) != request->qpn ||
		    !vb_addr_equal(&entry->group, &request->group))
			continue;
		if (call->type == VB_HOST_DETACH) {
			vb_store(&entry->qpn, 0);
			trim_attachments(host);
		}
		return 0;
	}
	if (call->type != VB_HOST_ATTACH)
		return -EINVAL;
	if (attach(host, request) == 0)
		return 0;
	vb_hub_explain(call->client, 0,
		       "this host's QPs are in %d multicast groups, which is the limit",
		       VB_MAX_ATTACHMENTS);
	return -ENOMEM;
}

static void add_counters(const struct vb_client_conn *conn, uint64_t totals[VB_COUNTER_COUNT])
{
	size_t size;
	const struct vb_queue_mem *queue_mem = vb_observe_queue_mem(conn->queue_mem_fd, &size);

	if (!queue_mem)
		return;
	vb_queue_mem_sum_counters(queue_mem, totals);
	munmap((void *)queue_mem, size);
}

void vb_processes_count(struct vb_hub_state *state, const struct vb_hub_port *port,
			uint64_t totals[VB_COUNTER_COUNT])
{
	memcpy(totals, port->counters, sizeof(port->counters));
	for (size_t slot = 0; slot < VB_SLOTS; slot++)
		if (state->slots[slot] && state->slots[slot]->client.port == port)
			add_counters(state->slots[slot], totals);
}

static int list_processes(struct vb_hub_state *state, struct vb_serve *call)
{
	struct vb_process_info *list = call->reply;
	int count = 1;

	list[0] = (struct vb_process_info){ .pid = getpid(), .program = "verbena" };
	for (size_t slot = 0; slot < VB_SLOTS; slot++) {
		const struct vb_client_conn *conn = state->slots[slot];

		if (!conn || conn->client.port != call->client->port)
			continue;
		list[count].id = conn->client.id;
		list[count].pid = conn->client.pid;
		memcpy(list[count++].program, conn->program, VB_PROGRAM_BYTES);
	}
	call->reply_size = (size_t)count * sizeof(*list);
	return count;
}

void vb_processes_forget(struct vb_hub_state *state, struct vb_client_conn *conn)
{
	struct vb_host *host = state->hub.host;
	uint32_t slot = vb_process_slot(conn->client.id);

	vb_list_for_each_safe(node, &conn->published)
		withdraw(vb_container_of(node, struct published, link));
	if (!conn->client.id)
		return;
	state->slots[slot] = NULL;
	for (uint32_t i = 0; i < vb_load(&host->attachments_used); i++)
		if (vb_qpn_slot(vb_load(&host->attachments[i].qpn)) == slot)
			vb_store(&host->attachments[i].qpn, 0);
	trim_attachments(host);
	vb_store_release(&host->processes[slot].id, 0);
	/* Whoever acquires the new count sees the slot empty. */
	vb_store_release(&host->departures, vb_load(&host->departures) + 1);
	vb_hub_ring(&state->hub, NULL);

	add_counters(conn, conn->client.port->counters);
	close(conn->queue_mem_fd);
	close(conn->doorbell_fd);
}

static int select_port(struct vb_hub *hub, struct vb_serve *call)
{
	const uint32_t *index = call->request;

	if (call->request_size != sizeof(*index) || !call->client->visitor)
		return -EINVAL;
	if (*index >= vb_load(&hub->host->port_count))
		return -ENOENT;
	call->client->port = &hub->ports[*index];
	return 0;
}

static int serve(struct vb_hub *hub, struct vb_serve *call)
{
	struct vb_hub_state *state = vb_hub_state(hub);

	switch (call->type) {
	case VB_HOST_JOIN:
		return join(state, call);
	case VB_HOST_FIND_PEER:
		return find_peer(state, call);
	case VB_HOST_PUBLISH:
	case VB_HOST_WITHDRAW:
	case VB_HOST_FETCH:
		return serve_name(state, call);
	case VB_HOST_ATTACH:
	case VB_HOST_DETACH:
		return serve_group(hub->host, call);
	case VB_HOST_COUNTERS:
		vb_processes_count(state, call->client->port, call->reply);
		call->reply_size = sizeof(hub->ports->counters);
		return 0;
	case VB_HOST_PROCESSES:
		return list_processes(state, call);
	case VB_HOST_PORT:
		return call->client->port->shared->index;
	case VB_HOST_SELECT:
		return select_port(hub, call);
	default:
		return -EOPNOTSUPP;
	}
}

static struct vb_hub_service host_service = { .base = VB_SERVICE_HOST, .serve = serve };
VB_HUB_SERVICE(host_service)
