/* The life of an id, and the table of their handles. */
#include "hub/server/cm/id.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
	struct vb_id **slots;
	uint32_t size;
	uint32_t first_free; /* none before it is */
} table;

/* Advances `first_free` to a free slot, growing the table if there is none. */
static bool find_slot(void)
{
	uint32_t size = VB_MAX(2 * table.size, 64);
	struct vb_id **slots;

	while (table.first_free < table.size && table.slots[table.first_free])
		table.first_free++;
	if (table.first_free < table.size)
		return true;
	slots = reallocarray(table.slots, size, sizeof(*slots));
	if (!slots)
		return false;
	memset(slots + table.size, 0, (size - table.size) * sizeof(*slots));
	table.slots = slots;
	table.size = size;
	return true;
}

void vb_id_free_table(void)
{
	free(table.slots);
	memset(&table, 0, sizeof(table));
}

struct vb_id *vb_id_find(uint32_t handle)
{
	return handle < table.size ? table.slots[handle] : NULL;
}

struct vb_id *vb_id_create(struct vb_channel *channel, uint16_t port_space, enum ibv_qp_type type)
{
	struct vb_id *id = find_slot() ? malloc(sizeof(*id)) : NULL;

	if (!id)
		return NULL;
	*id = (struct vb_id){
		.cma = { .hub = channel->client->hub,
			 .client = channel->client,
			 .port = channel->client->ports[0],
			 .port_space = port_space,
			 .qp_type = type },
		.handle = table.first_free,
		.channel = channel,
		.route.pkey = VB_DEFAULT_PKEY,
		.handover_fd = -1,
	};
	table.slots[id->handle] = id;
	vb_list_append(&channel->ids, &id->in_channel);
	vb_list_init(&id->in_port);
	vb_list_init(&id->groups);
	return id;
}

void vb_id_destroy(struct vb_id *id)
{
	struct vb_list requests;

	vb_cma_backend_of(id->cma.hub)->release(&id->cma);
	vb_list_init(&requests);
	vb_event_discard(id, NULL, &requests);
	vb_list_for_each_safe(node, &requests)
		vb_id_destroy(vb_container_of(node, struct vb_id, in_channel));
	vb_list_for_each_safe(node, &id->groups)
		free(vb_container_of(node, struct vb_mcast_group, link));
	if (id->handover_fd >= 0)
		close(id->handover_fd);
	vb_list_remove(&id->in_port);
	vb_list_remove(&id->in_channel);
	table.slots[id->handle] = NULL;
	table.first_free = VB_MIN(table.first_free, id->handle);
	free(id);
}

struct vb_cma_id *vb_cma_spawn(struct vb_cma_id *cma, const struct vb_endpoint *local,
			       const struct vb_endpoint *remote)
{
	struct vb_id *listener = vb_id_of(cma), *id;

	if (listener->unread_requests >= cma->backlog)
		return NULL;
	id = vb_id_create(listener->channel, cma->port_space, cma->qp_type);
	if (!id)
		return NULL;
	id->cma = *cma;
	id->cma.backend_data = NULL;
	id->cma.local = *local;
	id->cma.remote = *remote;
	id->cma.remote_is_local = vb_is_own_address(cma->client, &remote->addr);
	id->state = VB_ID_CONNECTING;
	id->nameless = true;
	id->listener = listener;
	listener->unread_requests++;
	vb_id_set_route(id);
	return &id->cma;
}

void vb_cma_hand_over(struct vb_cma_id *cma, const struct vb_handover *handover, int fd)
{
	struct vb_id *id = vb_id_of(cma);

	if (id->handover_fd >= 0)
		close(id->handover_fd);
	id->handover = *handover;
	id->handover_fd = fd;
}

/* A connection's peer hears nothing until the program destroys the id: the device is dead. */
static void lose_device(struct vb_id *id)
{
	if (id->state == VB_ID_LISTENING) {
		vb_cma_backend_of(id->cma.hub)->release(&id->cma);
		id->cma.backend_data = NULL;
	}
	vb_event_queue(id, VB_CMA_DEVICE_REMOVAL, 0);
	vb_list_remove(&id->in_port);
	id->removed = true;
}

void vb_ids_lose_device(const struct vb_hub_port *port, const struct vb_client *client)
{
	for (uint32_t handle = 0; handle < table.size; handle++) {
		struct vb_id *id = table.slots[handle];

		if (id && id->has_device && id->cma.port == port && !id->removed &&
		    (!client || id->cma.client == client))
			lose_device(id);
	}
}

static const char *port_space_name(uint16_t port_space)
{
	if (port_space == RDMA_PS_TCP)
		return "tcp";
	if (port_space == RDMA_PS_UDP)
		return "udp";
	return port_space == RDMA_PS_IB ? "ib" : "ipoib";
}

static void describe(const struct vb_id *id, struct vb_cma_connection *out)
{
	static const char *const states[] = {
		[VB_ID_IDLE] = "idle",
		[VB_ID_BOUND] = "bound",
		[VB_ID_LISTENING] = "listening",
		[VB_ID_ADDR_RESOLVED] = "resolved",
		[VB_ID_ROUTE_RESOLVED] = "resolved",
		[VB_ID_CONNECTING] = "connecting",
		[VB_ID_ESTABLISHED] = "established",
		[VB_ID_CLOSED] = "closed",
	};

	*out = (struct vb_cma_connection){
		.handle = id->handle,
		.pid = id->cma.client->pid,
		.local = id->cma.local.addr,
		.remote = id->cma.remote.addr,
		.local_port = id->cma.local.port,
		.remote_port = id->cma.remote.port,
		.qpn = id->qpn,
		.remote_qpn = id->remote_qpn,
	};
	snprintf(out->port_space, sizeof(out->port_space), "%s",
		 port_space_name(id->cma.port_space));
	snprintf(out->state, sizeof(out->state), "%s", states[id->state]);
}

/* An id with no device, such as a listener on the wildcard address, may come to use any. */
static bool concerns(const struct vb_id *id, const struct vb_hub_port *port)
{
	return id->has_device ? id->cma.port == port : vb_client_has_port(id->cma.client, port);
}

size_t vb_id_list(const struct vb_hub_port *port, uint32_t first, struct vb_cma_connection *list,
		  size_t room)
{
	size_t count = 0;

	for (uint32_t handle = first; handle < table.size && count < room; handle++)
		if (table.slots[handle] && concerns(table.slots[handle], port))
			describe(table.slots[handle], &list[count++]);
	return count;
}

void vb_ids_visit(const struct vb_hub_port *port, void (*visit)(const struct vb_id *, void *),
		  void *argument)
{
	for (uint32_t handle = 0; handle < table.size; handle++)
		if (table.slots[handle] && concerns(table.slots[handle], port))
			visit(table.slots[handle], argument);
}
