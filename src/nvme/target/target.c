/* The listener, and the loop that runs it. */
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
	struct vb_nvme_port port;
	struct rdma_event_channel *events;
	struct rdma_cm_id *listener;
	struct vb_watch events_watch, stop_watch;
	bool done;
	int result;
};

static void finish(struct vb_nvme_target *target, int result)
{
	target->done = true;
	target->result = result;
}

static void handle_event(struct vb_nvme_target *target, const struct vb_nvme_event *event)
{
	enum rdma_cm_event_type type = event->cm.event;

	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		/* A host that reconnects should not find its old queues still taking room. */
		vb_nvme_port_reap(&target->port, false);
		vb_nvme_port_admit(&target->port, event);
	} else if (event->cm.id == target->listener) {
		if (type == RDMA_CM_EVENT_DEVICE_REMOVAL)
			finish(target, vb_fail(ENODEV, "the RDMA device has gone"));
	} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
		vb_nvme_port_drop(event->cm.id);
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
	vb_nvme_port_reap(vb_container_of(watch, struct vb_nvme_port, reaper), false);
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
	struct sockaddr_storage address = endpoint->socket;
	int tries = BIND_TRIES;

	target->events = vb_nvme_events_open();
	if (!target->events || rdma_create_id(target->events, &target->listener, NULL, RDMA_PS_TCP))
		return vb_fail(errno, "cannot reach the RDMA connection manager");
	while (rdma_bind_addr(target->listener, (struct sockaddr *)&address)) {
		if (errno != EADDRINUSE || !tries--)
			return vb_fail(errno, "cannot listen on %s%s", endpoint->text,
				       bind_hint(errno));
		vb_sleep(BIND_PAUSE);
	}
	if (rdma_listen(target->listener, BACKLOG))
		return vb_fail(errno, "cannot listen on %s%s", endpoint->text, bind_hint(errno));
	target->events_watch = (struct vb_watch){ target->events->fd, on_events };
	return 0;
}

int vb_nvme_target_open(const struct vb_nvme_target_config *config, struct vb_nvme_target **opened)
{
	struct vb_nvme_target *target =
		aligned_alloc(alignof(struct vb_nvme_target), sizeof(*target));
	struct vb_nvme_port *port;
	int err;

	if (!target)
		return vb_fail(ENOMEM, "cannot make a target");
	memset(target, 0, sizeof(*target));
	port = &target->port;
	vb_list_init(&port->connections);
	err = vb_nvme_subsystem_open(&port->subsystem, config);
	if (err)
		goto err_free;
	err = vb_loop_init(&port->loop);
	if (err)
		goto err_subsystem;
	port->reaper = (struct vb_watch){ eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), on_reaper };
	err = port->reaper.fd < 0 ? vb_fail(errno, "cannot make an eventfd")
				  : listen_on(target, &config->listen);
	if (err)
		vb_nvme_target_close(target);
	else
		*opened = target;
	return err;

err_subsystem:
	vb_nvme_subsystem_close(&port->subsystem);
err_free:
	free(target);
	return err;
}

const struct vb_nvme_subsystem *vb_nvme_target_subsystem(const struct vb_nvme_target *target)
{
	return &target->port.subsystem;
}

int vb_nvme_target_run(struct vb_nvme_target *target, int stop_fd)
{
	struct vb_watch *watches[] = { &target->events_watch, &target->port.reaper,
				       &target->stop_watch };
	struct vb_loop *loop = &target->port.loop;
	int err = 0;

	target->stop_watch = (struct vb_watch){ stop_fd, on_stop };
	vb_loop_lock(loop);
	for (size_t i = 0; i < VB_LEN(watches) && watches[i]->fd >= 0 && !err; i++)
		err = vb_loop_watch(loop, watches[i], EPOLLIN);
	while (!err && !target->done)
		vb_loop_wait(loop);
	vb_nvme_port_reap(&target->port, true);
	vb_loop_unlock(loop);
	return err ? err : target->result;
}

int vb_nvme_target_close(struct vb_nvme_target *target)
{
	int err;

	if (target->listener)
		rdma_destroy_id(target->listener);
	if (target->events)
		rdma_destroy_event_channel(target->events);
	if (target->port.reaper.fd >= 0)
		close(target->port.reaper.fd);
	vb_loop_fini(&target->port.loop);
	err = vb_nvme_subsystem_close(&target->port.subsystem);
	free(target);
	return err;
}
