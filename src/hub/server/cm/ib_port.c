/* Carries the connection manager's datagrams: over QP 1, or through a queue within this host. */
#include "hub/server/cm/ib.h"

#include "hub/server/roce/gsi.h"

#include <stdlib.h>

struct message {
	struct vb_list link;
	struct vb_cm_route route; /* as its receiver sees it */
	uint8_t mad[VB_CM_MAD_BYTES];
};

static struct {
	struct vb_hub *hub;
	struct vb_cm cm;
	struct vb_list messages;
	struct vb_timer delivery;
	uint8_t packets_sent;
} port;

struct vb_cm *vb_ib_manager(void)
{
	return &port.cm;
}

static void count(const struct vb_cm_route *route, enum vb_counter counter)
{
	struct vb_hub_port *receiver = vb_hub_find_port(port.hub, &route->local);

	if (receiver)
		receiver->counters[counter]++;
}

static void receive(const struct vb_cm_route *route, const uint8_t *mad)
{
	switch (vb_cm_receive(&port.cm, route, mad, VB_CM_MAD_BYTES, vb_now())) {
	case VB_CM_MALFORMED:
		count(route, VB_COUNTER_BAD_MAD);
		break;
	case VB_CM_WRONG_SOURCE:
		count(route, VB_COUNTER_BAD_SOURCE);
		break;
	case VB_CM_USED:
	case VB_CM_LATE:
		break;
	}
}

static void receive_packet(struct vb_hub *hub VB_UNUSED, const struct vb_gsi_route *from,
			   const uint8_t *mad)
{
	receive(&(struct vb_cm_route){ .local = from->local, .remote = from->remote, .wire = true },
		mad);
}

static void deliver(struct vb_timer *timer VB_UNUSED, vb_time now VB_UNUSED)
{
	struct vb_list *node;

	while ((node = vb_list_pop(&port.messages))) {
		struct message *message = vb_container_of(node, struct message, link);

		receive(&message->route, message->mad);
		free(message);
	}
}

/* Between two devices of the host there is a link, though it carries no packets. */
static bool is_cut(const struct vb_cm_route *route)
{
	const struct vb_hub_port *from = vb_hub_find_port(port.hub, &route->local);
	const struct vb_hub_port *to = vb_hub_find_port(port.hub, &route->remote);

	return from && to && from != to && !(from->shared->up && to->shared->up);
}

/* If memory is short the datagram is lost, and the protocol repeats it. */
static void post(const struct vb_cm_route *route, const uint8_t *mad)
{
	struct message *message = is_cut(route) ? NULL : malloc(sizeof(*message));

	if (!message)
		return;
	message->route = (struct vb_cm_route){ .local = route->remote, .remote = route->local };
	memcpy(message->mad, mad, sizeof(message->mad));
	vb_list_append(&port.messages, &message->link);
	vb_timer_set(&port.hub->loop.timers, &port.delivery, vb_now());
}

static void send_mad(struct vb_cm *cm VB_UNUSED, const struct vb_cm_route *route,
		     const uint8_t *mad)
{
	struct vb_gsi_route to = { .local = route->local, .remote = route->remote };

	if (!route->wire) {
		post(route, mad);
		return;
	}
	/* A repeat should not follow its original onto a dead path. */
	to.attempt = port.packets_sent++;
	vb_gsi_send(port.hub, &to, mad);
}

void vb_ib_start(struct vb_hub *hub)
{
	static const struct vb_cm_ops ops = {
		.send = send_mad,
		.request = vb_ib_on_request,
		.event = vb_ib_on_event,
	};

	port.hub = hub;
	port.delivery.fire = deliver;
	vb_list_init(&port.messages);
	port.cm.ops = &ops;
	port.cm.timers = &hub->loop.timers;
	port.cm.random.state = vb_entropy();
	vb_cm_init(&port.cm);
	vb_gsi_set_handler(hub, receive_packet);
}

void vb_ib_stop(void)
{
	deliver(&port.delivery, vb_now());
	vb_timer_cancel(&port.hub->loop.timers, &port.delivery);
	vb_cm_fini(&port.cm);
}

bool vb_ib_busy(void)
{
	return port.cm.leaving > 0;
}
