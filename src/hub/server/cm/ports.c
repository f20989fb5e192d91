/* Port spaces: who has bound and who listens where, by Linux's rules. */
#include "hub/server/cm/id.h"

#include "util/random.h"

#include <errno.h>
#include <unistd.h>

#define BUCKETS 4096
#define FIRST_UNPRIVILEGED 1024
#define FIRST_EPHEMERAL 32768
#define EPHEMERAL_COUNT 28232

static struct vb_list ports[BUCKETS];

void vb_ports_init(void)
{
	for (size_t i = 0; i < BUCKETS; i++)
		vb_list_init(&ports[i]);
}

static bool same_family(const struct vb_addr *a, const struct vb_addr *b)
{
	return vb_addr_is_ipv4(a) == vb_addr_is_ipv4(b);
}

/* The error that `id` gets for sharing its port with `other`, or 0. */
static int conflict(const struct vb_cma_id *id, const struct vb_cma_id *other)
{
	const struct vb_addr *ours = &id->local.addr, *theirs = &other->local.addr;

	if (id == other || id->port_space != other->port_space ||
	    id->local.port != other->local.port)
		return 0;
	if (id->reuse_address && other->reuse_address)
		return 0;
	if (id->only_family && other->only_family && !same_family(ours, theirs))
		return 0;
	if (vb_addr_is_any(ours) || vb_addr_is_any(theirs))
		return -EADDRNOTAVAIL;
	return vb_addr_equal(ours, theirs) ? -EADDRINUSE : 0;
}

static int check_port(const struct vb_id *id)
{
	vb_list_for_each(node, &ports[id->cma.local.port % BUCKETS]) {
		const struct vb_id *other = vb_container_of(node, struct vb_id, in_port);
		int err = conflict(&id->cma, &other->cma);

		if (err && !vb_channel_is_abandoned(other->channel))
			return err;
	}
	return 0;
}

static int take_port(struct vb_id *id, uint16_t port)
{
	const struct vb_cma_backend *backend = vb_cma_backend_of(id->cma.hub);
	int err;

	id->cma.local.port = port;
	err = check_port(id);
	if (!err && backend->bind)
		err = backend->bind(&id->cma);
	if (!err)
		vb_list_append(&ports[port % BUCKETS], &id->in_port);
	return err;
}

static bool is_taken(uint16_t port_space, uint16_t port)
{
	vb_list_for_each(node, &ports[port % BUCKETS]) {
		const struct vb_id *id = vb_container_of(node, struct vb_id, in_port);

		if (id->cma.port_space == port_space && id->cma.local.port == port)
			return true;
	}
	return false;
}

static int take_any_port(struct vb_id *id)
{
	uint32_t start = vb_entropy() % EPHEMERAL_COUNT;

	for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
		uint16_t port = FIRST_EPHEMERAL + (start + i) % EPHEMERAL_COUNT;
		int err = is_taken(id->cma.port_space, port) ? -EADDRINUSE : take_port(id, port);

		if (err != -EADDRINUSE)
			return err;
	}
	return -EADDRNOTAVAIL;
}

int vb_id_bind(struct vb_id *id, const struct vb_endpoint *local)
{
	const struct vb_hub_port *owner = vb_hub_find_port(id->cma.hub, &local->addr);
	bool any = vb_addr_is_any(&local->addr);
	int err;

	if (id->state != VB_ID_IDLE)
		return -EINVAL;
	if (!any && !vb_is_own_address(id->cma.client, &local->addr))
		return -EADDRNOTAVAIL;
	if (owner && vb_client_has_port(id->cma.client, owner) &&
	    !vb_cma_find_device(id->cma.client, &local->addr))
		return -ENODEV;
	if (local->port && local->port < FIRST_UNPRIVILEGED && geteuid() != 0)
		return -EACCES;
	if (!id->only_family_set)
		id->cma.only_family = vb_addr_is_ipv4(&local->addr);
	id->cma.local.addr = local->addr;
	err = local->port ? take_port(id, local->port) : take_any_port(id);
	if (err) {
		id->cma.local = (struct vb_endpoint){ 0 };
		return err;
	}
	id->state = VB_ID_BOUND;
	/* As in Linux, loopback names no device (libfabric counts on that), unless one is there. */
	if (!any && (owner || !vb_addr_is_loopback(&local->addr) ||
		     vb_addr_is_loopback(&id->cma.client->config.address)))
		vb_id_set_route(id);
	return 0;
}

int vb_id_listen(struct vb_id *id, uint32_t backlog)
{
	const struct vb_cma_backend *backend = vb_cma_backend_of(id->cma.hub);
	struct vb_endpoint any = { .addr = vb_addr_from_ipv4("\0\0\0") };
	bool reuse_address = id->cma.reuse_address;
	int err = id->state == VB_ID_BOUND ? 0 : vb_id_bind(id, &any);

	if (err)
		return err;
	id->cma.backlog = backlog && backlog < VB_MAX_BACKLOG ? backlog : VB_MAX_BACKLOG;
	/* A listener has its port to itself. */
	id->cma.reuse_address = false;
	err = check_port(id);
	id->cma.reuse_address = reuse_address;
	if (!err && backend->listen)
		err = backend->listen(&id->cma);
	if (err)
		return err;
	id->cma.reuse_address = false;
	id->state = VB_ID_LISTENING;
	return 0;
}

static bool hears(const struct vb_cma_id *listener, const struct vb_addr *addr)
{
	const struct vb_addr *bound = &listener->local.addr;

	if (!vb_addr_is_any(bound))
		return vb_addr_equal(bound, addr);
	return !listener->only_family || same_family(bound, addr);
}

struct vb_id *vb_find_listener(uint16_t port_space, const struct vb_endpoint *local)
{
	vb_list_for_each(node, &ports[local->port % BUCKETS]) {
		struct vb_id *id = vb_container_of(node, struct vb_id, in_port);

		if (id->state == VB_ID_LISTENING && id->cma.port_space == port_space &&
		    id->cma.local.port == local->port && hears(&id->cma, &local->addr) &&
		    !vb_channel_is_abandoned(id->channel))
			return id;
	}
	return NULL;
}
