/* The listeners, and the loop that runs them. */
#include "nvme/target/connection.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define BACKLOG 128
/* The port of a target that was just killed takes a moment to come free. */
#define BIND_TRIES 100
#define BIND_PAUSE (10 * VB_MS)

struct vb_nvme_target {
	struct vb_nvme_transport transport;
	struct rdma_event_channel *events;
	struct rdma_cm_id *listeners[VB_NVME_MAX_PATHS]; /* by port */
	unsigned listening;				 /* those whose device is still there */
	struct vb_watch events_watch, stop_watch;
	bool done;
	int result;
};

static void finish(struct vb_nvme_target *target, int result)
{
	target->done = true;
	target->result = result;
}

/* NULL unless `id` is one of the listeners. */
static struct vb_nvme_port *port_of(struct vb_nvme_target *target, const struct rdma_cm_id *id)
{
	struct vb_nvme_subsystem *subsystem = &target->transport.subsystem;

	for (unsigned i = 0; i < subsystem->port_count; i++) {
		if (target->listeners[i] == id)
			return &subsystem->ports[i];
	}
	return NULL;
}

static void lose_port(struct vb_nvme_target *target, const struct vb_nvme_port *port)
{
	int err = vb_fail(ENODEV, "the RDMA device of %s has gone", port->address.text);

	rdma_destroy_id(target->listeners[port->id - 1]);
	target->listeners[port->id - 1] = NULL;
	if (--target->listening == 0)
		finish(target, err);
}

static void handle_event(struct vb_nvme_target *target, const struct vb_nvme_event *event)
{
	enum rdma_cm_event_type type = event->cm.event;
	const struct vb_nvme_port *port = port_of(target, event->cm.id);

	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		/* A host that reconnects should not find its old queues still taking room. */
		vb_nvme_transport_reap(&target->transport, NULL);
		vb_nvme_transport_admit(&target->transport, port_of(target, event->cm.listen_id),
					event);
	} else if (port) {
		if (type == RDMA_CM_EVENT_DEVICE_REMOVAL)
			lose_port(target, port);
	} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
		vb_nvme_transport_drop(event->cm.id);
	}
}

static void on_events(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_nvme_target *target = vb_container_of(watch, struct vb_nvme_target, events_watch);
	struct vb_nvme_event event;
	int err = vb_nvme_event_get(target->events, &event);

	if (!err)
		handle_event(target, &event);
	else if (err != -EAGAIN)
		finish(target, vb_fail(-err, "the RDMA connection manager has failed"));
}

static void on_reaper(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	vb_nvme_transport_reap(vb_container_of(watch, struct vb_nvme_transport, reaper), NULL);
}

static void on_stop(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	finish(vb_container_of(watch, struct vb_nvme_target, stop_watch), 0);
}

static const char *bind_hint(int err)
{
	if (err == EADDRINUSE)
		return " (is another target there? --listen chooses a port)";
	return err == ENODEV || err == EADDRNOTAVAIL ? " (no RDMA device has that address)" : "";
}

static int listen_on(struct vb_nvme_target *target, const struct vb_nvme_endpoint *endpoint)
{
	struct rdma_cm_id **listener = &target->listeners[target->listening];
	struct sockaddr_storage address = endpoint->socket;
	int tries = BIND_TRIES;

	if (rdma_create_id(target->events, listener, NULL, RDMA_PS_TCP))
		return vb_fail(errno, "cannot reach the RDMA connection manager");
	while (rdma_bind_addr(*listener, (struct sockaddr *)&address)) {
		if (errno != EADDRINUSE || !tries--)
			return vb_fail(errno, "cannot listen on %s%s", endpoint->text,
				       bind_hint(errno));
		vb_sleep(BIND_PAUSE);
	}
	if (rdma_listen(*listener, BACKLOG))
		return vb_fail(errno, "cannot listen on %s%s", endpoint->text, bind_hint(errno));
	target->listening++;
	return 0;
}

static int listen_on_all(struct vb_nvme_target *target, const struct vb_nvme_target_config *config)
{
	int err = 0;

	target->events = vb_nvme_events_open();
	if (!target->events)
		return vb_fail(errno, "cannot reach the RDMA connection manager");
	target->events_watch = (struct vb_watch){ target->events->fd, on_events };
	for (unsigned i = 0; i < config->listen_count && !err; i++)
		err = listen_on(target, &config->listen[i]);
	return err;
}

int vb_nvme_target_open(const struct vb_nvme_target_config *config, struct vb_nvme_target **opened)
{
	struct vb_nvme_target *target = calloc(1, sizeof(*target));
	struct vb_nvme_transport *transport;
	int err;

	if (!target)
		return vb_fail(ENOMEM, "cannot make a target");
	transport = &target->transport;
	vb_list_init(&transport->connections);
	err = vb_nvme_subsystem_open(&transport->subsystem, config);
	if (err)
		goto err_free;
	err = vb_loop_init(&transport->loop);
	if (err)
		goto err_subsystem;
	transport->reaper = (struct vb_watch){ eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), on_reaper };
	err = transport->reaper.fd < 0 ? vb_fail(errno, "cannot make an eventfd")
				       : listen_on_all(target, config);
	if (err)
		vb_nvme_target_close(target);
	else
		*opened = target;
	return err;

err_subsystem:
	vb_nvme_subsystem_close(&transport->subsystem);
err_free:
	free(target);
	return err;
}

struct vb_nvme_subsystem *vb_nvme_target_subsystem(struct vb_nvme_target *target)
{
	return &target->transport.subsystem;
}

struct vb_loop *vb_nvme_target_loop(struct vb_nvme_target *target)
{
	return &target->transport.loop;
}

void vb_nvme_target_reset(struct vb_nvme_target *target, const char *why)
{
	vb_nvme_transport_reap(&target->transport, why);
}

int vb_nvme_target_run(struct vb_nvme_target *target, int stop_fd)
{
	struct vb_watch *watches[] = { &target->events_watch, &target->transport.reaper,
				       &target->stop_watch };
	struct vb_loop *loop = &target->transport.loop;
	int err = 0;

	target->stop_watch = (struct vb_watch){ stop_fd, on_stop };
	vb_loop_lock(loop);
	for (size_t i = 0; i < VB_LEN(watches) && watches[i]->fd >= 0 && !err; i++)
		err = vb_loop_watch(loop, watches[i], EPOLLIN);
	while (!err && !target->done)
		vb_loop_wait(loop);
	vb_nvme_transport_reap(&target->transport, "the target is stopping");
	vb_loop_unlock(loop);
	return err ? err : target->result;
}

int vb_nvme_target_close(struct vb_nvme_target *target)
{
	int err;

	for (size_t i = 0; i < VB_LEN(target->listeners); i++) {
		if (target->listeners[i])
			rdma_destroy_id(target->listeners[i]);
	}
	if (target->events)
		rdma_destroy_event_channel(target->events);
	if (target->transport.reaper.fd >= 0)
		close(target->transport.reaper.fd);
	vb_loop_fini(&target->transport.loop);
	err = vb_nvme_subsystem_close(&target->transport.subsystem);
	free(target);
	return err;
}
