/* Joins the RoCEv2 engine to a station. */
#include "hub/protocol/roce.h"
#include "transport/roce/internal.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

/* Posts that are closer together than this are a burst. */
#define BURST_GAP (3 * VB_US)
/* A program that lets a burst's packets wait this long has them sent singly for a while. */
#define CORK_PATIENCE (50 * VB_US)

static struct vb_wire *wire_of(struct vb_station *station)
{
	return vb_container_of(station, struct vb_wire, station);
}

static void send_draft(struct vb_roce *roce, const struct vb_draft *draft)
{
	vb_station_send(&vb_container_of(roce, struct vb_wire, roce)->station, draft);
}

static void flush(struct vb_roce *roce)
{
	vb_station_flush(&vb_container_of(roce, struct vb_wire, roce)->station);
}

/*
 * A system call costs thirty times what a small request does. So the first of a burst goes at
 * once, and the others together when the program next polls.
 */
static void posted(struct vb_roce *roce, vb_time now)
{
	struct vb_wire *wire = vb_container_of(roce, struct vb_wire, roce);

	if (now - wire->posted_at >= BURST_GAP || now < wire->cork_from)
		vb_station_flush(&wire->station);
	else if (!wire->cork.armed && wire->station.batch.count)
		vb_timer_set(roce->timers, &wire->cork, now + 2 * CORK_PATIENCE);
	wire->posted_at = vb_now();
}

void vb_wire_uncork(struct vb_timer *cork, vb_time now)
{
	struct vb_wire *wire = vb_container_of(cork, struct vb_wire, cork);

	if (now - wire->posted_at <= CORK_PATIENCE) {
		wire->cork_penalty = 0;
	} else if (wire->station.batch.count) {
		wire->cork_penalty = VB_MIN(2 * wire->cork_penalty + VB_MS, VB_SECOND);
		wire->cork_from = now + wire->cork_penalty;
	}
	vb_timer_cancel(wire->roce.timers, cork);
	vb_station_flush(&wire->station);
}

static void receive(struct vb_station *station, const struct vb_packet *packet, vb_time now)
{
	if (vb_unlikely(vb_addr_is_multicast(&packet->flow.dest)))
		vb_wire_receive_multicast(wire_of(station), packet);
	else
		vb_roce_receive(&wire_of(station)->roce, packet, now);
}

static void received(struct vb_station *station, vb_time now)
{
	vb_roce_run(&wire_of(station)->roce, now);
}

static void count(struct vb_station *station, enum vb_counter counter, uint64_t amount)
{
	vb_hca_count(&wire_of(station)->device->hca, counter, amount);
}

static void release(struct vb_gate *gate, const struct vb_envelope *envelope, uint8_t *bytes,
		    uint32_t length, vb_time now)
{
	struct vb_wire *wire = vb_container_of(gate, struct vb_device, gate)->wire;

	if (wire)
		vb_station_release(&wire->station, envelope, bytes, length, now);
}

static int open_station(struct vb_wire *wire, struct vb_device *device)
{
	static const struct vb_station_ops ops = { receive, received, count };
	int err = vb_station_init(&wire->station, &ops, &device->gate);

	device->gate.timers = &device->loop.timers;
	device->gate.release = release;
	if (err || !*device->config->capture)
		return err;
	err = vb_station_capture(&wire->station, device->config->capture);
	if (err)
		vb_station_fini(&wire->station);
	return err;
}

int vb_wire_open(struct vb_device *device)
{
	static const struct vb_roce_ops ops = { send_draft, flush, posted };
	struct vb_wire *wire;
	int err;

	if (device->wire)
		return 0;
	wire = calloc(1, sizeof(*wire));
	if (!wire)
		return -ENOMEM;
	err = open_station(wire, device);
	if (err) {
		free(wire);
		return err;
	}
	wire->device = device;
	wire->cork.fire = vb_wire_uncork;
	wire->roce = (struct vb_roce){
		.hca = &device->hca,
		.timers = &device->loop.timers,
		.ops = &ops,
		.strict = device->config->strict_recovery,
	};
	vb_roce_init(&wire->roce);
	vb_inlets_init(wire);
	device->wire = wire;
	vb_wire_attend(device);
	return 0;
}

static int listen_on(struct vb_wire *wire, const struct vb_addr *addr, bool optional)
{
	int fd;

	if (vb_inlet_find(wire, addr))
		return 0;
	fd = vb_wire_borrow(wire->device->link, addr, optional);
	return fd < 0 ? fd : vb_inlet_add(wire, addr, fd);
}

static int check_path(const struct vb_device *device, const struct vb_qp *qp)
{
	const struct vb_port *port = &device->port;
	const struct vb_path *path = &qp->path;
	uint32_t mtu = vb_mtu_bytes(qp->attr.path_mtu);
	char reason[256];
	int err;

	if (path->local && vb_addr_is_ipv4(&path->source) == vb_addr_is_ipv4(&path->dest))
		return 0;
	err = vb_wire_check_route(device->config, &path->source, &path->dest, reason,
				  sizeof(reason));
	if (err) {
		vb_warn("%s", reason);
		return -err;
	}
	if (qp->attr.path_mtu <= port->active_mtu)
		return 0;
	vb_warn("a path MTU of %u does not fit %s, whose MTU is %u: choose %u or less, or raise "
		"the "
		"interface's MTU to %u",
		mtu, port->netdev, port->link_mtu, vb_mtu_bytes(port->active_mtu), mtu + 96);
	return -EINVAL;
}

int vb_wire_connect(struct vb_device *device, struct vb_qp *qp)
{
	int err = check_path(device, qp);

	if (!err)
		err = vb_wire_open(device);
	if (!err)
		err = listen_on(device->wire, &qp->path.source, false);
	return err ? err : vb_roce_connect(&device->wire->roce, qp);
}

/* Only the device's own address must succeed: another hub may have one of the others. */
static void listen_on_other_gids(struct vb_wire *wire)
{
	const struct vb_port *port = &wire->device->port;

	wire->port_version = wire->device->port_version;
	for (uint32_t i = 1; i < port->gid_count; i++)
		if (!vb_addr_is_any(&port->gids[i]))
			listen_on(wire, &port->gids[i], true);
}

int vb_wire_listen(struct vb_device *device)
{
	int err = vb_wire_open(device);

	if (err || device->wire->on_every_gid)
		return err;
	err = listen_on(device->wire, &device->port.gids[0], false);
	if (err)
		return err;
	device->wire->on_every_gid = true;
	listen_on_other_gids(device->wire);
	return 0;
}

void vb_wire_flush(struct vb_device *device)
{
	vb_roce_release_acks(&device->wire->roce);
}

void vb_wire_attend(struct vb_device *device)
{
	struct vb_wire *wire = device->wire;

	wire->station.ifindex = device->port.ifindex;
	wire->station.down = !device->port.up;
	if (wire->on_every_gid && wire->port_version != device->port_version)
		listen_on_other_gids(wire);
}

void vb_wire_close(struct vb_device *device)
{
	struct vb_wire *wire = device->wire;

	if (!device->inherited) {
		vb_wire_flush(device);
		vb_roce_fini(&wire->roce);
		vb_timer_cancel(&device->loop.timers, &wire->cork);
	}
	vb_inlets_close(wire);
	vb_station_fini(&wire->station);
	free(wire);
	device->wire = NULL;
}
