/* rdma_resolve_addr: the device and the source address from which an id reaches its peer. */
#include "hub/protocol/routing.h"
#include "hub/server/cm/id.h"

#include <errno.h>

static const struct vb_addr localhost4 = { .bytes = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
static const struct vb_addr localhost6 = { .bytes = { [15] = 1 } };

/* The first GID from which `dest` can be reached, or NULL. */
static const struct vb_addr *gid_towards(const struct vb_port *port, const struct vb_addr *dest)
{
	for (uint32_t i = 0; i < port->gid_count; i++)
		if (!vb_addr_is_any(&port->gids[i]) &&
		    vb_address_rank(&port->gids[i]) == vb_address_rank(dest))
			return &port->gids[i];
	return NULL;
}

static unsigned common_bits(const struct vb_addr *a, const struct vb_addr *b)
{
	unsigned bits = 0;

	while (bits < 128 && !((a->bytes[bits / 8] ^ b->bytes[bits / 8]) & 0x80 >> bits % 8))
		bits++;
	return bits;
}

/*
 * How well a device suits a destination that is not its own. As in Linux, the best is the one on
 * the interface of the kernel's route, whose source is `routed`. Since a program may see only some
 * of the interfaces, any with a route of its own comes next. Among equals, as on loopback, the one
 * in the destination's subnet wins.
 */
static unsigned suitability(const struct vb_host *host, const struct vb_port *port,
			    const struct vb_addr *dest, const struct vb_addr *routed)
{
	enum {
		WORKS = 1 << 8,
		HAS_ROUTE = 1 << 9,
		IS_ROUTED = 1 << 10,
		IS_UP = 1 << 11
	};
	unsigned score = WORKS + common_bits(&port->address, dest);

	if (gid_towards(port, dest) && vb_routing_reaches(host, port, NULL, dest))
		score += HAS_ROUTE + (port->up ? IS_UP : 0);
	if (port->pinned && vb_port_has_gid(port, routed))
		score += IS_ROUTED;
	return score;
}

/* NULL if none of the program's devices works. */
static struct vb_hub_port *best_device(const struct vb_client *client, const struct vb_addr *dest)
{
	struct vb_hub_port *best = NULL;
	struct vb_addr routed = { 0 };
	unsigned best_score = 0;

	if (client->config.device_count == 1)
		return vb_device_works(client, client->ports[0]) ? client->ports[0] : NULL;
	vb_routing_source(dest, 0, &routed);
	for (unsigned i = 0; i < client->config.device_count; i++) {
		struct vb_hub_port *port = client->ports[i];
		unsigned score =
			vb_device_works(client, port)
				? suitability(client->hub->host, port->shared, dest, &routed)
				: 0;

		if (score > best_score) {
			best = port;
			best_score = score;
		}
	}
	return best;
}

static int choose_device(struct vb_id *id, const struct vb_addr *dest)
{
	struct vb_cma_id *cma = &id->cma;
	struct vb_hub_port *port = vb_cma_find_device(cma->client, &cma->local.addr);

	if (id->has_device)
		return 0;
	port = port ? port : vb_cma_find_device(cma->client, dest);
	port = port ? port : best_device(cma->client, dest);
	if (!port)
		return vb_hub_explain(cma->client, ENODEV,
				      "cannot reach %s, since no device is left",
				      vb_addr_format(dest).text);
	cma->port = port;
	return 0;
}

static int check_reach(struct vb_client *client, const struct vb_addr *dest)
{
	if (client->config.kind == VB_KIND_IB) {
		vb_hub_explain(client, 0,
			       "cannot reach %s: an InfiniBand device joins only the processes of "
			       "one host; run with --device roce --netdev IF",
			       vb_addr_format(dest).text);
		return -ENETUNREACH;
	}
	if (!client->config.netdev[0] && !vb_addr_is_loopback(dest)) {
		vb_hub_explain(client, 0,
			       "cannot reach %s: it is not an address of this host; run with "
			       "--netdev IF to reach other hosts through the interface IF",
			       vb_addr_format(dest).text);
		return -ENETUNREACH;
	}
	return 0;
}

/* Chooses the GID from which to reach another host, unless the program has. Explains failures. */
static int choose_remote_source(struct vb_id *id, const struct vb_addr *dest,
				struct vb_addr *source)
{
	const struct vb_port *port = vb_id_port(id);
	const struct vb_addr *gid = gid_towards(port, dest);
	struct vb_addr_text to = vb_addr_format(dest);
	struct vb_client *client = id->cma.client;
	struct vb_addr routed = { 0 };
	int err = check_reach(client, dest);

	if (err)
		return err;
	err = vb_routing_source(dest, port->ifindex, &routed);
	/* Rules may route by the source address, which that question lacks. */
	if (err && !port->pinned)
		return vb_hub_explain(client, -err, "cannot reach %s", to.text);
	if (!vb_addr_is_any(source))
		gid = vb_port_has_gid(port, source) ? source : NULL;
	else if (vb_port_has_gid(port, &routed) &&
		 (gid != port->gids ||
		  (port->pinned && common_bits(&routed, dest) > common_bits(gid, dest))))
		gid = &routed;
	if (!gid)
		return vb_hub_explain(client, ENODEV,
				      "cannot reach %s from %s, which lacks a suitable address; "
				      "check --netdev, and the address that the program binds",
				      to.text, port->netdev);
	if (!vb_routing_reaches(id->cma.hub->host, port, gid, dest)) {
		vb_hub_explain(client, 0, VB_NO_ROUTE, to.text, port->netdev);
		return -ENETUNREACH;
	}
	*source = *gid;
	return 0;
}

static int choose_source(struct vb_id *id, const struct vb_addr *dest, struct vb_addr *source)
{
	const struct vb_port *port = vb_id_port(id);
	const struct vb_addr *gid = gid_towards(port, dest);
	const struct vb_hub_port *owner = vb_hub_find_port(id->cma.hub, dest);

	if (!port->up)
		return -ENETUNREACH;
	if (!id->cma.remote_is_local && !vb_addr_is_multicast(dest))
		return choose_remote_source(id, dest, source);
	if (!vb_addr_is_any(source))
		return 0;
	/* An address of a device that the program does not see cannot be its source. */
	if (id->cma.remote_is_local &&
	    (!gid || !owner || vb_client_has_port(id->cma.client, owner)))
		*source = *dest;
	else if (gid)
		*source = *gid;
	else
		*source = vb_addr_is_ipv4(dest) ? localhost4 : localhost6;
	return 0;
}

/* As with sockets, connecting to no address in particular reaches this host. */
static struct vb_addr meant_by_any(const struct vb_id *id)
{
	const struct vb_addr *bound = &id->cma.local.addr;

	if (!vb_addr_is_any(bound))
		return *bound;
	if (!vb_addr_is_ipv4(bound))
		return localhost6;
	return vb_is_own_address(id->cma.client, &localhost4) ? localhost4
							      : id->cma.client->config.address;
}

int vb_id_resolve_addr(struct vb_id *id, const struct vb_endpoint *source,
		       const struct vb_endpoint *dest)
{
	struct vb_cma_id *cma = &id->cma;
	struct vb_endpoint any = { 0 }, remote = *dest;
	int err = 0;

	if (vb_addr_is_ipv4(&dest->addr))
		any.addr = vb_addr_from_ipv4("\0\0\0");
	if (id->state != VB_ID_BOUND)
		err = vb_id_bind(id, source ? source : &any);
	if (err)
		return err;
	if (vb_addr_is_ipv4(&cma->local.addr) != vb_addr_is_ipv4(&dest->addr))
		return -EINVAL;
	if (vb_addr_is_any(&dest->addr))
		remote.addr = meant_by_any(id);
	cma->remote_is_local =
		!vb_addr_is_multicast(&remote.addr) && vb_is_own_address(cma->client, &remote.addr);
	err = choose_device(id, &remote.addr);
	err = err ? err : choose_source(id, &remote.addr, &cma->local.addr);
	if (!err) {
		cma->remote = remote;
		id->state = VB_ID_ADDR_RESOLVED;
		vb_id_set_route(id);
	}
	vb_event_queue(id, err ? VB_CMA_ADDR_ERROR : VB_CMA_ADDR_RESOLVED, err);
	return 0;
}
