/* Joins the RoCEv2 engine to a packet I/O. */
#include "hub/protocol/roce.h"
#include "transport/roce/internal.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

static struct vb_roce_transport *transport_of(struct vb_packet_io *io)
{
	return vb_container_of(io, struct vb_roce_transport, io);
}

VB_FLATTEN static void send_tx_packet(struct vb_roce *roce, const struct vb_tx_packet *tx)
{
	vb_packet_io_send(&vb_container_of(roce, struct vb_roce_transport, roce)->io, tx);
}

static bool send_run(struct vb_roce *roce, const struct vb_tx_packet *tx, uint32_t count)
{
	return vb_packet_io_send_run(&vb_container_of(roce, struct vb_roce_transport, roce)->io, tx,
				     count);
}

static void flush(struct vb_roce *roce)
{
	vb_packet_io_flush(&vb_container_of(roce, struct vb_roce_transport, roce)->io);
}

static uint32_t link_room(struct vb_roce *roce, const struct vb_flow *flow, vb_time now)
{
	return vb_packet_io_room(&vb_container_of(roce, struct vb_roce_transport, roce)->io, flow,
				 now);
}

static void receive(struct vb_packet_io *io, const struct vb_packet *packet, vb_time now)
{
	if (vb_unlikely(vb_addr_is_multicast(&packet->flow.dest)))
		vb_roce_transport_receive_multicast(transport_of(io), packet);
	else
		vb_roce_receive(&transport_of(io)->roce, packet, now);
}

static void received(struct vb_packet_io *io, vb_time now)
{
	vb_roce_run(&transport_of(io)->roce, now);
}

static void count(struct vb_packet_io *io, enum vb_counter counter, uint64_t amount)
{
	vb_hca_count(&transport_of(io)->base.nic->hca, counter, amount);
}

static void release(struct vb_fault_filter *filter, const struct vb_envelope *envelope,
		    uint8_t *bytes, uint32_t length, vb_time now)
{
	struct vb_roce_transport *transport = filter->context;

	if (transport)
		vb_packet_io_release(&transport->io, envelope, bytes, length, now);
}

static bool is_pinned(const struct vb_packet_io *io, const struct vb_addr *dest)
{
	const struct vb_nic *nic = vb_container_of(io, struct vb_roce_transport, io)->base.nic;

	return vb_host_pins(nic->host, &nic->port, dest);
}

static int open_packet_io(struct vb_roce_transport *transport, struct vb_nic *nic)
{
	static const struct vb_packet_io_ops ops = { .receive = receive,
						     .received = received,
						     .count = count,
						     .is_pinned = is_pinned,
						     .coalesces = true };
	int err = vb_packet_io_init(&transport->io, &ops, &nic->filter);

	nic->filter.timers = &nic->loop->timers;
	nic->filter.release = release;
	nic->filter.context = transport;
	if (err || !*nic->config->capture)
		return err;
	err = vb_packet_io_capture(&transport->io, nic->config->capture);
	if (err)
		vb_packet_io_fini(&transport->io);
	return err;
}

static int listen_on(struct vb_roce_transport *transport, const struct vb_addr *addr, bool optional)
{
	int fd;

	if (vb_rx_socket_find(transport, addr))
		return 0;
	fd = vb_roce_borrow_socket(transport->base.nic->client, addr, optional);
	return fd < 0 ? fd : vb_rx_socket_add(transport, addr, fd);
}

static int check_path(const struct vb_nic *nic, const struct vb_qp *qp)
{
	const struct vb_port *port = &nic->port;
	const struct vb_path *path = &qp->path;
	uint32_t mtu = vb_mtu_bytes(qp->attr.path_mtu);
	char reason[256];
	int err;

	if (path->local && vb_addr_is_ipv4(&path->source) == vb_addr_is_ipv4(&path->dest))
		return 0;
	err = vb_roce_check_route(nic->config, &path->source, &path->dest, reason, sizeof(reason));
	if (err) {
		vb_warn("%s", reason);
		return -err;
	}
	if (qp->attr.path_mtu <= port->active_mtu)
		return 0;
	vb_warn("a path MTU of %u does not fit %s, whose MTU is %u: choose %u or less, or raise "
		"the interface's MTU to %u",
		mtu, port->netdev, port->link_mtu, vb_mtu_bytes(port->active_mtu), mtu + 96);
	return -EINVAL;
}

/* Only the device's own address must succeed: another hub may have one of the others. */
static void listen_on_other_gids(struct vb_roce_transport *transport)
{
	const struct vb_port *port = &transport->base.nic->port;

	transport->port_version = transport->base.nic->port_version;
	for (uint32_t i = 0; i < port->gid_count; i++)
		if (!vb_addr_is_any(&port->gids[i]))
			listen_on(transport, &port->gids[i], true);
}

static int open_transport(struct vb_nic *nic, struct vb_transport **base)
{
	static const struct vb_roce_io_ops ops = { .send = send_tx_packet,
						   .send_run = send_run,
						   .flush = flush,
						   .posted = vb_cork_posted,
						   .link_room = link_room };
	struct vb_roce_transport *transport = calloc(1, sizeof(*transport));
	int err = transport ? open_packet_io(transport, nic) : -ENOMEM;

	if (err) {
		nic->filter.context = NULL;
		free(transport);
		return err;
	}
	transport->cork.fire = vb_cork_release;
	transport->roce = (struct vb_roce){
		.hca = &nic->hca,
		.timers = &nic->loop->timers,
		.ops = &ops,
		.strict = nic->config->strict_recovery,
	};
	vb_roce_init(&transport->roce);
	vb_rx_sockets_init(transport);
	*base = &transport->base;
	return 0;
}

static int connect_qp(struct vb_transport *base, struct vb_qp *qp)
{
	struct vb_roce_transport *transport = vb_roce_transport_of(base);
	int err = check_path(base->nic, qp);

	if (!err)
		err = listen_on(transport, &qp->path.source, false);
	return err ? err : vb_roce_connect(&transport->roce, qp);
}

static int listen_on_every_gid(struct vb_transport *base)
{
	struct vb_roce_transport *transport = vb_roce_transport_of(base);
	const struct vb_addr *own = &base->nic->port.address;
	int err;

	if (transport->on_every_gid)
		return 0;
	err = vb_addr_is_any(own) ? 0 : listen_on(transport, own, false);
	if (err)
		return err;
	transport->on_every_gid = true;
	listen_on_other_gids(transport);
	return 0;
}

static void flush_transport(struct vb_transport *base)
{
	vb_roce_release_acks(&vb_roce_transport_of(base)->roce);
}

static void process_events(struct vb_transport *base, bool peers_exited VB_UNUSED)
{
	struct vb_roce_transport *transport = vb_roce_transport_of(base);
	const struct vb_nic *nic = base->nic;

	transport->io.ifindex = nic->port.ifindex;
	transport->io.down = !nic->port.up;
	if (transport->on_every_gid && transport->port_version != nic->port_version)
		listen_on_other_gids(transport);
}

static void close_transport(struct vb_transport *base)
{
	struct vb_roce_transport *transport = vb_roce_transport_of(base);

	if (!base->nic->inherited) {
		flush_transport(base);
		vb_roce_fini(&transport->roce);
		vb_timer_cancel(&base->nic->loop->timers, &transport->cork);
	}
	vb_rx_sockets_close(transport);
	vb_packet_io_fini(&transport->io);
	base->nic->filter.context = NULL;
	free(transport);
}

const struct vb_transport_ops vb_roce_ops = {
	.open = open_transport,
	.close = close_transport,
	.process_events = process_events,
	.connect = connect_qp,
	.flush = flush_transport,
	.send_datagram = vb_roce_transport_send_datagram,
	.listen = listen_on_every_gid,
	.join = vb_roce_transport_join,
	.leave = vb_roce_transport_leave,
};
