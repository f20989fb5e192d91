#include "device/progress.h"

#include "device/faults.h"
#include "transport/iwarp/transport.h"
#include "transport/roce/transport.h"
#include "transport/shm/shm.h"
#include "util/log.h"
#include "util/memfd.h"

#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

/* How soon to try again when a stopped peer keeps a QP from being flushed. */
#define ATTEND_AGAIN (20 * VB_MS)

static void announce(struct vb_device *device, enum ibv_event_type type)
{
	vb_hca_announce(&device->hca, (struct vb_event){ .type = type });
}

void vb_progress_read_port(struct vb_device *device)
{
	struct vb_port old = device->port, *port = &device->port;
	struct vb_hca *hca = &device->hca;

	device->port_version = vb_load_acquire(&device->host->port_version);
	vb_host_port(device->host, port);
	hca->active_mtu = port->active_mtu;
	hca->pkey_count = VB_MIN(port->pkey_count, VB_PKEYS);
	memcpy(hca->pkeys, port->pkeys, sizeof(hca->pkeys));
	vb_shm_set_port(device->shm, port->up);
	if (!old.guid)
		return;
	if (old.up != port->up)
		announce(device, port->up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	if (memcmp(old.gids, port->gids, sizeof(old.gids)) != 0)
		announce(device, IBV_EVENT_GID_CHANGE);
}

static void attend_qps(struct vb_timer *timer, vb_time now)
{
	struct vb_device *device = vb_container_of(timer, struct vb_device, attend_again);

	if (!vb_hca_attend(&device->hca))
		vb_timer_set(&device->loop.timers, timer, now + ATTEND_AGAIN);
}

static void doorbell_rang(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_device *device = vb_container_of(watch, struct vb_device, doorbell);
	uint32_t departures;
	uint64_t rings;
	bool nudged;

	if (read(watch->fd, &rings, sizeof(rings)) < 0)
		return;
	departures = vb_load_acquire(&device->host->departures);
	if (vb_load(&device->host->port_version) != device->port_version)
		vb_progress_read_port(device);
	if (departures != device->departures)
		vb_hca_mourn(&device->hca);
	nudged = vb_shm_attend(device->shm, departures != device->departures);
	if (nudged || departures != device->departures)
		device->ops->news(device, nudged);
	device->departures = departures;
	if (!vb_load(&device->dead))
		vb_faults_attend(device);
	if (device->wire)
		vb_wire_attend(device);
	if (device->stream)
		vb_stream_attend(device);
	attend_qps(&device->attend_again, vb_now());
}

void vb_device_fail(struct vb_device *device, const char *reason)
{
	struct vb_hca *hca = &device->hca;

	if (atomic_exchange(&device->dead, true))
		return;
	vb_warn("%s has failed: %s", VB_DEVICE_NAME, reason);
	announce(device, IBV_EVENT_DEVICE_FATAL);
	for (uint32_t slot = 0; slot < hca->qp_slots.used; slot++) {
		if (hca->qps[slot])
			vb_qp_break(hca->qps[slot], VB_NO_EVENT);
	}
}

static void hub_went(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_device *device = vb_container_of(watch, struct vb_device, hub_watch);

	vb_loop_unwatch(&device->loop, watch);
	vb_device_fail(device, "its hub process has died");
}

struct launch {
	struct vb_device *device;
	sem_t running;
};

static void *run(void *argument)
{
	struct launch *launch = argument;
	struct vb_device *device = launch->device;

	pthread_setname_np(pthread_self(), "verbena");
	vb_shm_thread_began(device->shm);
	vb_loop_lock(&device->loop);
	sem_post(&launch->running);
	while (!device->stopping)
		vb_loop_wait(&device->loop);
	vb_loop_unlock(&device->loop);
	vb_shm_thread_ends(device->shm);
	return NULL;
}

int vb_progress_start(struct vb_device *device)
{
	struct launch launch = { .device = device };
	sigset_t all, saved;
	int err;

	device->attend_again.fire = attend_qps;
	device->doorbell.ready = doorbell_rang;
	device->hub_watch = (struct vb_watch){ vb_link_fd(device->link), hub_went };
	err = vb_loop_watch(&device->loop, &device->doorbell, EPOLLIN);
	if (!err)
		err = vb_loop_watch(&device->loop, &device->hub_watch, EPOLLRDHUP);
	if (err)
		return err;
	sem_init(&launch.running, 0, 0);
	/* The thread must never be the one that takes a program's signal. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(&device->thread, NULL, run, &launch);
	while (!err && sem_wait(&launch.running) < 0)
		;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	sem_destroy(&launch.running);
	return err ? vb_fail(err, "cannot start the device's thread") : 0;
}

void vb_progress_stop(struct vb_device *device)
{
	vb_loop_lock(&device->loop);
	device->stopping = true;
	vb_loop_unlock(&device->loop);
	vb_eventfd_signal(device->doorbell.fd);
	pthread_join(device->thread, NULL);
}
