/* The hub's part of the wire: it keeps port 4791, lends sockets, and serves QP 1. */
#include "hub/protocol/roce.h"
#include "hub/server/roce/groups.h"
#include "hub/server/roce/gsi.h"
#include "transport/roce/io/packet_io.h"
#include "transport/roce/proto/mad.h"
#include "util/random.h"

#include <errno.h>

static_assert(VB_GSI_MAD_BYTES == VB_MAD_PAYLOAD_BYTES, "one size of MAD");

static struct {
	struct vb_hub *hub;
	struct vb_packet_io io;
	struct vb_list groups;
	vb_gsi_handler *receiver;
	struct vb_hub_port *port; /* that the packet in hand belongs to */
	uint32_t on_every_gid;	  /* a set of ports */
	uint16_t port_salt;
	uint32_t psn;
	bool stopped; /* services that stop later may still try to send */
} wire;

static void count(struct vb_packet_io *io VB_UNUSED, enum vb_counter counter, uint64_t amount)
{
	wire.port->counters[counter] += amount;
}

/* One packet I/O serves all ports. It is down for an address that has gone. */
static void use_port_of(const struct vb_addr *local)
{
	struct vb_hub_port *port = vb_hub_find_port(wire.hub, local);

	wire.port = port ? port : wire.hub->ports;
	wire.io.ifindex = wire.port->shared->ifindex;
	wire.io.down = !port || !port->shared->up || wire.stopped;
}

static bool is_pinned(const struct vb_packet_io *io VB_UNUSED, const struct vb_addr *dest)
{
	return vb_host_pins(wire.hub->host, wire.port->shared, dest);
}

static void receive(struct vb_packet_io *io, const struct vb_packet *packet, vb_time now VB_UNUSED)
{
	struct vb_gsi_route route = {
		.local = packet->flow.dest,
		.remote = packet->flow.source,
		.traffic_class = packet->flow.traffic_class & ~VB_ECN_MASK,
		.hop_limit = packet->flow.hop_limit,
	};
	enum vb_counter fault;
	const uint8_t *mad = vb_mad_unwrap(packet, &fault);

	if (!mad) {
		count(io, fault, 1);
		return;
	}
	count(io, VB_COUNTER_RCVD_PKTS, 1);
	count(io, VB_COUNTER_RCVD_BYTES, packet->length);
	if (wire.receiver)
		wire.receiver(wire.hub, &route, mad);
}

static void release(struct vb_fault_filter *filter VB_UNUSED, const struct vb_envelope *envelope,
		    uint8_t *bytes, uint32_t length, vb_time now)
{
	use_port_of(envelope->inbound ? &envelope->dest : &envelope->source);
	vb_packet_io_release(&wire.io, envelope, bytes, length, now);
}

static void readable(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_socket_group *group = vb_container_of(watch, struct vb_socket_group, watch);

	use_port_of(&group->addr);
	vb_packet_io_receive(&wire.io, watch->fd, &group->addr, vb_now());
}

#define NOT_A_GID "is not one of the device's addresses ('ibv_devinfo -v' lists them)"
#define NEEDS_NETDEV "can be reached from other hosts, so packets to it need --netdev"

static int refuse_address(struct vb_client *client, const struct vb_addr *addr, const char *reason)
{
	if (client)
		vb_hub_explain(client, 0, "%s %s", vb_addr_format(addr).text, reason);
	return -EADDRNOTAVAIL;
}

static int check_address(const struct vb_hub_port *port, const char *netdev,
			 const struct vb_addr *addr, struct vb_client *client)
{
	if (!vb_port_has_gid(port->shared, addr))
		return refuse_address(client, addr, NOT_A_GID);
	if (!*netdev && !vb_addr_is_loopback(addr))
		return refuse_address(client, addr, NEEDS_NETDEV);
	return 0;
}

/* A failure is explained to `client`, unless that is NULL. */
static int get_group(struct vb_hub *hub, const struct vb_addr *addr, struct vb_client *client,
		     struct vb_socket_group **group)
{
	const struct vb_hub_port *port = vb_hub_find_port(hub, addr);
	int err;

	vb_list_for_each(node, &wire.groups) {
		*group = vb_container_of(node, struct vb_socket_group, link);
		if (vb_addr_equal(&(*group)->addr, addr))
			return 0;
	}
	if (!port)
		return refuse_address(client, addr, NOT_A_GID);
	err = check_address(port, port->config.netdev, addr, client);
	if (!err)
		err = vb_group_open(group, addr, port->shared->ifindex, client);
	if (err)
		return err;
	(*group)->watch.ready = readable;
	err = vb_loop_watch(&hub->loop, &(*group)->watch, EPOLLIN);
	if (err)
		vb_group_close(*group);
	else
		vb_list_append(&wire.groups, &(*group)->link);
	return err;
}

/* Only the device's own address must succeed: another hub may have one of the others. */
static void open_other_gids(struct vb_hub *hub, const struct vb_port *port)
{
	struct vb_socket_group *group;

	for (uint32_t i = 0; i < port->gid_count; i++)
		get_group(hub, &port->gids[i], NULL, &group);
}

void vb_gsi_set_handler(struct vb_hub *hub VB_UNUSED, vb_gsi_handler *receiver)
{
	wire.receiver = receiver;
}

static int open_every_gid(struct vb_client *client, const struct vb_hub_port *port)
{
	const struct vb_addr *own = &port->shared->address;
	struct vb_socket_group *group;
	int err = vb_addr_is_any(own) ? 0 : get_group(client->hub, own, client, &group);

	if (!err && !(wire.on_every_gid & vb_port_bit(port))) {
		wire.on_every_gid |= vb_port_bit(port);
		open_other_gids(client->hub, port->shared);
	}
	return err;
}

int vb_gsi_open(struct vb_hub *hub, struct vb_client *client, const struct vb_addr *local)
{
	struct vb_socket_group *group;
	int err = 0;

	if (local)
		return get_group(hub, local, client, &group);
	for (unsigned i = 0; !err && i < client->config.device_count; i++)
		err = open_every_gid(client, client->ports[i]);
	return err;
}

int vb_gsi_check_route(struct vb_client *client, const struct vb_addr *local,
		       const struct vb_addr *remote)
{
	char reason[256];
	int err = vb_roce_check_route(&client->config, local, remote, reason, sizeof(reason));

	if (err)
		vb_hub_explain(client, 0, "%s", reason);
	return -err;
}

void vb_gsi_send(struct vb_hub *hub VB_UNUSED, const struct vb_gsi_route *route, const uint8_t *mad)
{
	struct vb_path path = {
		.source = route->local,
		.dest = route->remote,
		.flow_label = route->flow_label,
		.traffic_class = route->traffic_class,
		.hop_limit = route->hop_limit,
	};
	struct vb_tx_packet tx = {
		.flow = vb_flow_along(&path,
				      vb_source_port(wire.port_salt, route->attempt, VB_GSI_QPN)),
	};

	vb_mad_wrap(&tx, mad, wire.psn++);
	use_port_of(&route->local);
	count(&wire.io, VB_COUNTER_SENT_PKTS, 1);
	count(&wire.io, VB_COUNTER_SENT_BYTES, tx.length);
	vb_packet_io_send(&wire.io, &tx);
	vb_packet_io_flush(&wire.io);
}

static int lend(struct vb_hub *hub, struct vb_serve *call)
{
	const struct vb_roce_socket_loan *lending = call->request;
	struct vb_client *client = call->client, *told;
	struct vb_socket_group *group;
	int err, fd;

	if (call->type != VB_ROCE_LEND || call->request_size != sizeof(*lending) || !client->id)
		return -EINVAL;
	told = lending->optional ? NULL : client;
	/* Another process's --netdev does not expose this one. */
	err = check_address(client->port, client->config.netdev, &lending->addr, told);
	if (!err)
		err = get_group(hub, &lending->addr, told, &group);
	if (err)
		return err;
	fd = vb_group_socket(group, vb_process_slot(client->id), client->port->shared->ifindex);
	if (fd < 0)
		return vb_hub_explain(client, -fd, "cannot share UDP port %d of %s", VB_ROCE_PORT,
				      vb_addr_format(&lending->addr).text);
	call->reply_fds[call->reply_fd_count++] = fd;
	return 0;
}

static bool is_capturing(const struct vb_client *client)
{
	return !client->visitor && *client->config.capture && client->config.kind == VB_KIND_ROCE;
}

/* The hub's packets go to the capture of the latest client that has one. */
static int client_came(struct vb_hub *hub VB_UNUSED, struct vb_client *client)
{
	if (is_capturing(client))
		vb_packet_io_capture(&wire.io, client->config.capture);
	return 0;
}

static void client_left(struct vb_hub *hub, struct vb_client *client)
{
	if (!is_capturing(client))
		return;
	vb_packet_io_stop_capturing(&wire.io);
	for (struct vb_list *node = hub->clients.prev; node != &hub->clients; node = node->prev) {
		struct vb_client *other = vb_container_of(node, struct vb_client, link);

		if (other != client && is_capturing(other)) {
			vb_packet_io_capture(&wire.io, other->config.capture);
			return;
		}
	}
}

static void port_changed(struct vb_hub *hub)
{
	vb_for_each_port(port, hub) {
		if (wire.on_every_gid & vb_port_bit(port))
			open_other_gids(hub, port->shared);
	}
}

static int start(struct vb_hub *hub)
{
	static const struct vb_packet_io_ops ops = { .receive = receive,
						     .count = count,
						     .is_pinned = is_pinned };

	wire.hub = hub;
	wire.port_salt = vb_entropy();
	vb_list_init(&wire.groups);
	hub->filter.timers = &hub->loop.timers;
	hub->filter.release = release;
	return vb_packet_io_init(&wire.io, &ops, &hub->filter);
}

static void stop(struct vb_hub *hub)
{
	struct vb_list *node;

	while ((node = vb_list_pop(&wire.groups))) {
		struct vb_socket_group *group = vb_container_of(node, struct vb_socket_group, link);

		vb_loop_unwatch(&hub->loop, &group->watch);
		vb_group_close(group);
	}
	vb_packet_io_fini(&wire.io);
	wire.io = (struct vb_packet_io){ .down = true };
	wire.stopped = true;
}

static struct vb_hub_service service = {
	.base = VB_SERVICE_ROCE,
	.start = start,
	.serve = lend,
	.client_came = client_came,
	.client_left = client_left,
	.port_changed = port_changed,
	.stop = stop,
};
VB_HUB_SERVICE(service)
