/* The sockets on which a device receives: polled while somebody is awake, and watched otherwise. */
#include "transport/roce/internal.h"
#include "transport/roce/io/udp.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Most devices use one of their sockets, so the others take turns at one poll in so many. */
#define POLLS_PER_TURN 4

static struct vb_inlet *inlet_of(struct vb_list *node)
{
	return vb_container_of(node, struct vb_inlet, link);
}

static bool serve(struct vb_inlet *inlet, vb_time now)
{
	if (!vb_station_receive(&inlet->wire->station, inlet->watch.fd, &inlet->addr, now))
		return false;
	inlet->wire->busiest = inlet;
	return true;
}

/* The loop polls next. */
static void readable(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_inlet *inlet = vb_container_of(watch, struct vb_inlet, watch);

	inlet->wire->busiest = inlet;
}

static bool poll_inlets(struct vb_poller *poller, vb_time now)
{
	struct vb_wire *wire = vb_container_of(poller, struct vb_wire, poller);
	struct vb_list *next;
	bool worked;

	if (wire->cork.armed)
		vb_wire_uncork(&wire->cork, now);
	worked = serve(wire->busiest, now);
	if (++wire->polls % POLLS_PER_TURN)
		return worked;
	next = vb_list_pop(&wire->inlets);
	vb_list_append(&wire->inlets, next);
	return (inlet_of(next) != wire->busiest && serve(inlet_of(next), now)) || worked;
}

static int watch_inlet(struct vb_inlet *inlet)
{
	struct vb_wire *wire = inlet->wire;

	return vb_loop_watch(&wire->device->loop, &inlet->watch, wire->asleep ? EPOLLIN : 0);
}

static void set_asleep(struct vb_poller *poller, bool asleep)
{
	struct vb_wire *wire = vb_container_of(poller, struct vb_wire, poller);

	wire->asleep = asleep;
	vb_list_for_each(node, &wire->inlets)
		watch_inlet(inlet_of(node));
}

void vb_inlets_init(struct vb_wire *wire)
{
	vb_list_init(&wire->inlets);
	wire->poller = (struct vb_poller){ .poll = poll_inlets, .set_asleep = set_asleep };
}

struct vb_inlet *vb_inlet_find(const struct vb_wire *wire, const struct vb_addr *addr)
{
	vb_list_for_each(node, &wire->inlets)
		if (vb_addr_equal(&inlet_of(node)->addr, addr))
			return inlet_of(node);
	return NULL;
}

static void discard(struct vb_inlet *inlet)
{
	close(inlet->watch.fd);
	free(inlet->members);
	free(inlet);
}

int vb_inlet_add(struct vb_wire *wire, const struct vb_addr *addr, int fd)
{
	struct vb_inlet *inlet = malloc(sizeof(*inlet));
	int err;

	if (!inlet) {
		close(fd);
		return -ENOMEM;
	}
	*inlet = (struct vb_inlet){ .watch = { fd, readable }, .wire = wire, .addr = *addr };
	wire->roce.capacity = vb_udp_enlarge(fd);
	if (!wire->busiest)
		wire->asleep = false;
	err = watch_inlet(inlet);
	if (err) {
		discard(inlet);
		return err;
	}
	vb_list_append(&wire->inlets, &inlet->link);
	if (!wire->busiest) {
		wire->busiest = inlet;
		vb_loop_add_poller(&wire->device->loop, &wire->poller);
	}
	return 0;
}

void vb_inlet_remove(struct vb_inlet *inlet)
{
	struct vb_wire *wire = inlet->wire;

	vb_list_remove(&inlet->link);
	wire->busiest = vb_list_empty(&wire->inlets) ? NULL : inlet_of(wire->inlets.next);
	/* A forked child shares its parent's epoll set. */
	if (!wire->device->inherited) {
		vb_loop_unwatch(&wire->device->loop, &inlet->watch);
		if (!wire->busiest)
			vb_loop_remove_poller(&wire->device->loop, &wire->poller);
	}
	discard(inlet);
}

void vb_inlets_close(struct vb_wire *wire)
{
	vb_list_for_each_safe(node, &wire->inlets)
		vb_inlet_remove(inlet_of(node));
}
