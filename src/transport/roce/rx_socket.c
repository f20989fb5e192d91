/* The sockets on which a device receives: polled while somebody is awake, and watched otherwise. */
#include "transport/roce/internal.h"
#include "transport/roce/io/udp.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Most devices use one of their sockets, so the others take turns at one poll in so many. */
#define POLLS_PER_TURN 4

static struct vb_rx_socket *rx_socket_of(struct vb_list *node)
{
	return vb_container_of(node, struct vb_rx_socket, link);
}

static bool serve(struct vb_rx_socket *rx_socket, vb_time now)
{
	if (!vb_packet_io_receive(&rx_socket->transport->io, rx_socket->watch.fd, &rx_socket->addr,
				  now))
		return false;
	rx_socket->transport->busiest = rx_socket;
	return true;
}

/* The loop polls next. */
static void readable(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_rx_socket *rx_socket = vb_container_of(watch, struct vb_rx_socket, watch);

	rx_socket->transport->busiest = rx_socket;
}

static bool poll_rx_sockets(struct vb_poller *poller, vb_time now)
{
	struct vb_roce_transport *transport =
		vb_container_of(poller, struct vb_roce_transport, poller);
	struct vb_list *next;
	bool worked;

	if (transport->cork.armed)
		vb_cork_release(&transport->cork, now);
	worked = serve(transport->busiest, now);
	/* A program is waiting for what has just come, so their turn is put off for a while. */
	if (++transport->polls < (worked ? 4 * POLLS_PER_TURN : POLLS_PER_TURN))
		return worked;
	transport->polls = 0;
	next = vb_list_pop(&transport->rx_sockets);
	vb_list_append(&transport->rx_sockets, next);
	return (rx_socket_of(next) != transport->busiest && serve(rx_socket_of(next), now)) ||
	       worked;
}

static int watch_rx_socket(struct vb_rx_socket *rx_socket)
{
	struct vb_roce_transport *transport = rx_socket->transport;

	return vb_loop_watch(transport->base.nic->loop, &rx_socket->watch,
			     transport->asleep ? EPOLLIN : 0);
}

static void set_asleep(struct vb_poller *poller, bool asleep)
{
	struct vb_roce_transport *transport =
		vb_container_of(poller, struct vb_roce_transport, poller);

	transport->asleep = asleep;
	vb_list_for_each(node, &transport->rx_sockets)
		watch_rx_socket(rx_socket_of(node));
}

void vb_rx_sockets_init(struct vb_roce_transport *transport)
{
	vb_list_init(&transport->rx_sockets);
	transport->poller = (struct vb_poller){ .poll = poll_rx_sockets, .set_asleep = set_asleep };
}

struct vb_rx_socket *vb_rx_socket_find(const struct vb_roce_transport *transport,
				       const struct vb_addr *addr)
{
	vb_list_for_each(node, &transport->rx_sockets)
		if (vb_addr_equal(&rx_socket_of(node)->addr, addr))
			return rx_socket_of(node);
	return NULL;
}

static void discard(struct vb_rx_socket *rx_socket)
{
	close(rx_socket->watch.fd);
	free(rx_socket->members);
	free(rx_socket);
}

int vb_rx_socket_add(struct vb_roce_transport *transport, const struct vb_addr *addr, int fd)
{
	struct vb_rx_socket *rx_socket = malloc(sizeof(*rx_socket));
	int err;

	if (!rx_socket) {
		close(fd);
		return -ENOMEM;
	}
	*rx_socket = (struct vb_rx_socket){ .watch = { fd, readable },
					    .transport = transport,
					    .addr = *addr };
	transport->roce.capacity = vb_udp_enlarge(fd);
	if (!transport->busiest)
		transport->asleep = false;
	err = watch_rx_socket(rx_socket);
	if (err) {
		discard(rx_socket);
		return err;
	}
	vb_list_append(&transport->rx_sockets, &rx_socket->link);
	if (!transport->busiest) {
		transport->busiest = rx_socket;
		vb_loop_add_poller(transport->base.nic->loop, &transport->poller);
	}
	return 0;
}

void vb_rx_socket_remove(struct vb_rx_socket *rx_socket)
{
	struct vb_roce_transport *transport = rx_socket->transport;

	vb_list_remove(&rx_socket->link);
	transport->busiest = vb_list_empty(&transport->rx_sockets)
				     ? NULL
				     : rx_socket_of(transport->rx_sockets.next);
	/* A forked child shares its parent's epoll set. */
	if (!transport->base.nic->inherited) {
		vb_loop_unwatch(transport->base.nic->loop, &rx_socket->watch);
		if (!transport->busiest)
			vb_loop_remove_poller(transport->base.nic->loop, &transport->poller);
	}
	discard(rx_socket);
}

void vb_rx_sockets_close(struct vb_roce_transport *transport)
{
	vb_list_for_each_safe(node, &transport->rx_sockets)
		vb_rx_socket_remove(rx_socket_of(node));
}
