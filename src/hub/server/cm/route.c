/* From IP addresses to GIDs and path records. */
#include "hub/server/cm/id.h"

#include "util/random.h"

#include <errno.h>
#include <ifaddrs.h>
#include <infiniband/sa.h>

/* What Linux has chosen since 6.2: 537 ms. */
#define DEFAULT_ACK_TIMEOUT 17
#define HOP_LIMIT 64
#define FLOW_LABEL_MASK 0xfffff
#define SELECTOR_EXACTLY 2
#define SELECTED_VALUE_MASK 0x3f
#define PKEY_BASE_MASK 0x7fff

static const struct vb_addr localhost4 = { .bytes = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };

static bool is_on_interface(const struct vb_addr *addr)
{
	struct ifaddrs *all;
	struct vb_addr found;
	bool is = false;

	if (getifaddrs(&all) < 0)
		return false;
	for (const struct ifaddrs *one = all; one && !is; one = one->ifa_next)
		is = one->ifa_addr && vb_addr_from_socket(&found, NULL, one->ifa_addr) &&
		     vb_addr_equal(&found, addr);
	freeifaddrs(all);
	return is;
}

/* Several hosts may share the loopback interface, each with a 127.x address of its own. */
static bool is_loopback_neighbour(const struct vb_config *config, const struct vb_addr *addr)
{
	if (config->kind == VB_KIND_IB || !vb_addr_is_ipv4(addr) ||
	    !vb_addr_is_loopback(&config->address))
		return false;
	return config->netdev[0] ||
	       (!vb_addr_equal(&config->address, &localhost4) && !vb_addr_equal(addr, &localhost4));
}

bool vb_is_own_address(const struct vb_client *client, const struct vb_addr *addr)
{
	if (vb_hub_find_port(client->hub, addr))
		return true;
	if (vb_addr_is_loopback(addr))
		return !is_loopback_neighbour(&client->config, addr);
	return is_on_interface(addr);
}

bool vb_device_works(const struct vb_client *client, const struct vb_hub_port *port)
{
	return !port->shared->absent && !(client->failed_ports & vb_port_bit(port));
}

struct vb_hub_port *vb_cma_find_device(const struct vb_client *client, const struct vb_addr *addr)
{
	struct vb_hub_port *found = NULL;

	for (unsigned i = client->config.device_count; i-- > 0 && !vb_addr_is_any(addr);) {
		struct vb_hub_port *port = client->ports[i];

		if (!vb_device_works(client, port))
			continue;
		if (vb_addr_equal(&port->shared->address, addr))
			return port;
		if (vb_port_has_gid(port->shared, addr))
			found = port;
	}
	return found;
}

uint8_t vb_id_ack_timeout(const struct vb_id *id)
{
	if (id->cma.client->config.ack_timeout)
		return id->cma.client->config.ack_timeout;
	return id->cma.has_ack_timeout ? id->cma.ack_timeout : id->route.ack_timeout;
}

static void set_gids(struct vb_id *id)
{
	const struct vb_cma_id *cma = &id->cma;
	const struct vb_port *port = vb_id_port(id), *peer = port;
	const struct vb_hub_port *owner = vb_hub_find_port(cma->hub, &cma->remote.addr);
	struct vb_route *route = &id->route;

	if (owner && !vb_port_has_gid(port, &cma->remote.addr))
		peer = owner->shared;
	/* A device's address stands for those of this host's addresses that are not GIDs. */
	route->sgid = vb_port_has_gid(port, &cma->local.addr) ? cma->local.addr : port->gids[0];
	route->dgid = cma->remote.addr;
	if (cma->remote_is_local && !(vb_port_has_gid(port, &cma->local.addr) &&
				      vb_port_has_gid(peer, &cma->remote.addr))) {
		route->sgid = port->gids[0];
		route->dgid = peer->gids[0];
	}
}

uint16_t vb_id_dlid(const struct vb_id *id)
{
	const struct vb_hub_port *peer = vb_hub_find_port(id->cma.hub, &id->route.dgid);

	return (peer ? peer : id->cma.port)->shared->lid;
}

void vb_id_set_route(struct vb_id *id)
{
	struct vb_cma_id *cma = &id->cma;
	struct vb_hub_port *owner = vb_cma_find_device(cma->client, &cma->local.addr);
	struct vb_route *route = &id->route;
	bool ib = vb_id_kind(id) == VB_KIND_IB;

	if (owner && !id->has_device)
		cma->port = owner;
	set_gids(id);
	route->mtu = vb_id_port(id)->active_mtu;
	route->hop_limit = ib ? 0 : HOP_LIMIT;
	route->traffic_class = ib ? 0 : cma->tos;
	route->flow_label =
		ib ? 0
		   : vb_mix64((uint32_t)cma->local.port << 16 | cma->remote.port) & FLOW_LABEL_MASK;
	route->ack_timeout = DEFAULT_ACK_TIMEOUT;
	id->has_device = true;
}

int vb_pkey_index(const struct vb_port *port, uint16_t pkey)
{
	for (int i = 0; i < port->pkey_count; i++)
		if (!((port->pkeys[i] ^ pkey) & PKEY_BASE_MASK))
			return i;
	return -1;
}

static int read_record(struct vb_id *id, const struct ib_path_rec_data *record)
{
	struct vb_route *route = &id->route;
	struct ibv_path_record path;
	uint8_t mtu, lifetime;

	memcpy(&path, record->path_rec, sizeof(path));
	mtu = path.mtu & SELECTED_VALUE_MASK;
	lifetime = path.packetlifetime & SELECTED_VALUE_MASK;
	if (mtu < IBV_MTU_256 || mtu > vb_id_port(id)->active_mtu ||
	    vb_pkey_index(vb_id_port(id), be16toh(path.pkey)) < 0)
		return -EINVAL;
	route->mtu = mtu;
	route->pkey = be16toh(path.pkey);
	route->sl = be16toh(path.qosclass_sl) & 0xf;
	route->traffic_class = path.tclass;
	route->flow_label = be32toh(path.flowlabel_hoplimit) >> 8 & FLOW_LABEL_MASK;
	route->ack_timeout = VB_MIN(lifetime + 1, 31);
	return 0;
}

int vb_id_resolve_route(struct vb_id *id, const struct ib_path_rec_data *record)
{
	int err;

	if (id->state != VB_ID_ADDR_RESOLVED)
		return -EINVAL;
	/* Options may have been set since the address was resolved. */
	vb_id_set_route(id);
	err = record ? read_record(id, record) : 0;
	if (err)
		return err;
	id->has_path = vb_id_kind(id) != VB_KIND_IWARP;
	id->state = VB_ID_ROUTE_RESOLVED;
	vb_event_queue(id, VB_CMA_ROUTE_RESOLVED, 0);
	return 0;
}

static void write_endpoint(const struct vb_id *id, const struct vb_endpoint *endpoint,
			   struct sockaddr_in6 *to)
{
	struct sockaddr_storage name;

	memcpy(to, &name,
	       vb_addr_to_socket(&endpoint->addr, endpoint->port, vb_id_port(id)->ifindex, &name));
}

static void write_path(const struct vb_id *id, struct ib_user_path_rec *path)
{
	const struct vb_route *route = &id->route;

	memcpy(path->sgid, &route->sgid, sizeof(path->sgid));
	memcpy(path->dgid, &route->dgid, sizeof(path->dgid));
	path->pkey = htobe16(route->pkey);
	if (!id->has_path)
		return;
	path->slid = htobe16(vb_id_port(id)->lid);
	path->dlid = htobe16(vb_id_dlid(id));
	path->flow_label = htobe32(route->flow_label);
	path->reversible = path->numb_path = 1;
	path->hop_limit = route->hop_limit;
	path->traffic_class = route->traffic_class;
	path->sl = route->sl;
	path->mtu = route->mtu;
	path->rate = IBV_RATE_100_GBPS;
	path->packet_life_time = VB_MAX(vb_id_ack_timeout(id), 1) - 1;
	path->mtu_selector = path->rate_selector = SELECTOR_EXACTLY;
	path->packet_life_time_selector = SELECTOR_EXACTLY;
}

void vb_id_query_route(const struct vb_id *id, struct rdma_ucm_query_route_resp *response)
{
	if (id->state != VB_ID_IDLE)
		write_endpoint(id, &id->cma.local, &response->src_addr);
	if (id->state >= VB_ID_ADDR_RESOLVED)
		write_endpoint(id, &id->cma.remote, &response->dst_addr);
	/* With no index, librdmacm finds the device by its GUID. */
	response->ibdev_index = UINT32_MAX;
	if (!id->has_device)
		return;
	response->node_guid = vb_id_port(id)->guid;
	response->port_num = VB_PORT;
	response->num_paths = id->has_path;
	write_path(id, &response->ib_route[0]);
}

void vb_route_to_ah(const struct vb_id *id, const struct vb_route *route,
		    struct ib_uverbs_ah_attr *ah)
{
	const struct vb_port *port = vb_id_port(id);

	*ah = (struct ib_uverbs_ah_attr){
		.dlid = vb_id_dlid(id),
		.sl = route->sl,
		.port_num = VB_PORT,
		.is_global = vb_id_kind(id) != VB_KIND_IB || vb_addr_is_multicast(&route->dgid),
	};
	if (!ah->is_global)
		return;
	memcpy(ah->grh.dgid, &route->dgid, sizeof(ah->grh.dgid));
	ah->grh.flow_label = route->flow_label;
	ah->grh.hop_limit = route->hop_limit;
	ah->grh.traffic_class = route->traffic_class;
	for (uint32_t i = port->gid_count; i-- > 0;)
		if (vb_addr_equal(&port->gids[i], &route->sgid))
			ah->grh.sgid_index = i;
}
