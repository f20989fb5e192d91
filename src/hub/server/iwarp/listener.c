/* Listening ids, and the connections that have yet to say what they want. */
#include "hub/server/iwarp/iwarp.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Beyond this the oldest silent connection makes way, so that they cannot lock others out. */
#define MAX_PENDING 256

/* How long a listener that has run out of descriptors leaves its queue alone. */
#define PAUSE (100 * VB_MS)

static struct vb_list listeners = { &listeners, &listeners };

static void watch_all(struct vb_listener *listener, uint32_t events)
{
	for (uint32_t i = 0; i < listener->socket_count; i++)
		vb_loop_watch(&listener->id->hub->loop, &listener->sockets[i].watch, events);
}

static void resume(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	watch_all(vb_container_of(timer, struct vb_listener, resume), EPOLLIN);
}

static void drop_oldest(struct vb_listener *listener)
{
	vb_session_close(vb_container_of(listener->pending.next, struct vb_session, pending));
}

static void connection_came(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_listener *listener =
		vb_container_of(watch, struct vb_listener_socket, watch)->listener;
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		if (listener->pending_count == MAX_PENDING)
			drop_oldest(listener);
		vb_iwarp_greet(listener, fd);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		vb_hub_explain(listener->id->client, errno, "a connection has had to wait");
		watch_all(listener, 0);
		vb_timer_set(&listener->id->hub->loop.timers, &listener->resume, vb_now() + PAUSE);
	}
}

static int listen_at(struct vb_listener *listener, const struct vb_addr *wanted)
{
	struct vb_cma_id *id = listener->id;
	struct vb_addr addr = vb_iwarp_reach(id, wanted);
	struct vb_listener_socket *entry = &listener->sockets[listener->socket_count];
	int fd, err;

	for (uint32_t i = 0; i < listener->socket_count; i++)
		if (vb_addr_equal(&listener->sockets[i].addr, &addr))
			return 0;
	if (listener->socket_count == VB_LEN(listener->sockets))
		return -ENOBUFS;
	fd = vb_iwarp_socket(id, &addr, id->local.port);
	if (fd < 0)
		return fd;
	*entry = (struct vb_listener_socket){ { fd, connection_came }, listener, addr };
	err = listen(fd, SOMAXCONN) < 0 ? -errno
					: vb_loop_watch(&id->hub->loop, &entry->watch, EPOLLIN);
	if (err)
		close(fd);
	else
		listener->socket_count++;
	return err;
}

static bool covers(const struct vb_cma_id *id, const struct vb_addr *addr)
{
	bool ipv4 = vb_addr_is_ipv4(&id->local.addr);

	return vb_addr_is_ipv4(addr) == ipv4 || (!ipv4 && !id->only_family);
}

/* Only the device's own address has to be free: other hosts on this machine share the rest. */
static int listen_on_device(struct vb_listener *listener, const struct vb_port *port)
{
	const struct vb_cma_id *id = listener->id;
	int err = 0;

	if (!vb_addr_is_any(&port->address) && covers(id, &port->address))
		err = listen_at(listener, &port->address);
	for (uint32_t i = 0; !err && i < port->gid_count; i++)
		if (!vb_addr_is_any(&port->gids[i]) && covers(id, &port->gids[i]))
			listen_at(listener, &port->gids[i]);
	return err;
}

static int listen_everywhere(struct vb_listener *listener)
{
	const struct vb_cma_id *id = listener->id;
	const struct vb_addr loopbacks[] = {
		vb_addr_from_ipv4((const uint8_t[]){ 127, 0, 0, 1 }),
		{ .bytes[15] = 1 },
	};
	int err = 0;

	for (unsigned i = 0; !err && i < id->client->config.device_count; i++)
		err = listen_on_device(listener, id->client->ports[i]->shared);
	if (err)
		return err;
	for (size_t i = 0; i < VB_LEN(loopbacks); i++)
		if (covers(id, &loopbacks[i]))
			err = listen_at(listener, &loopbacks[i]);
	return listener->socket_count ? 0 : err;
}

int vb_iwarp_listen(struct vb_cma_id *id)
{
	struct vb_listener *listener;
	int err;

	if (id->backend_data)
		return 0;
	listener = calloc(1, sizeof(*listener));
	if (!listener)
		return -ENOMEM;
	listener->role = VB_IWARP_LISTENER;
	listener->id = id;
	listener->resume.fire = resume;
	vb_list_init(&listener->pending);
	vb_list_append(&listeners, &listener->link);
	err = vb_addr_is_any(&id->local.addr) ? listen_everywhere(listener)
					      : listen_at(listener, &id->local.addr);
	if (err) {
		vb_listener_free(listener);
		return vb_hub_explain(id->client, -err, "cannot listen on TCP port %u",
				      id->local.port);
	}
	id->backend_data = listener;
	return 0;
}

void vb_listener_free(struct vb_listener *listener)
{
	struct vb_loop *loop = &listener->id->hub->loop;

	while (listener->pending_count)
		drop_oldest(listener);
	for (uint32_t i = 0; i < listener->socket_count; i++) {
		vb_loop_unwatch(loop, &listener->sockets[i].watch);
		close(listener->sockets[i].watch.fd);
	}
	vb_timer_cancel(&loop->timers, &listener->resume);
	vb_list_remove(&listener->link);
	free(listener);
}

void vb_listeners_follow_port(struct vb_hub *hub VB_UNUSED)
{
	vb_list_for_each(node, &listeners) {
		struct vb_listener *listener = vb_container_of(node, struct vb_listener, link);

		if (vb_addr_is_any(&listener->id->local.addr))
			listen_everywhere(listener);
	}
}
