/* Opening and closing a device, and what it does when the hub or a peer rings its doorbell. */
#include "device/device.h"

#include "core/events.h"
#include "device/datagram.h"
#include "device/explain.h"
#include "device/faults.h"
#include "device/regions.h"
#include "device/route.h"
#include "device/transports.h"
#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Address space only: pages cost nothing until they are touched. */
#define QUEUE_MEM_BYTES (UINT64_C(8) << 30)

/* How soon to try again when a stopped peer keeps a QP from being flushed. */
#define EVENTS_AGAIN (20 * VB_MS)

static void on_event(struct vb_hca *hca, const struct vb_event *event)
{
	struct vb_device *device = vb_device_of(hca);

	vb_explain_event(device, event);
	device->ops->announce(device, event);
}

static const struct vb_hca_ops hca_ops = {
	.connect = vb_route_connect,
	.resolve = vb_route_resolve,
	.event = on_event,
	.failed = vb_explain_request,
	.evict = vb_regions_evict,
};

static void announce(struct vb_device *device, enum ibv_event_type type)
{
	vb_hca_announce(&device->nic.hca, (struct vb_event){ .type = type });
}

/* Takes over the hub's description of the port, and announces what changed. */
static void read_port(struct vb_device *device)
{
	struct vb_port old = device->nic.port, *port = &device->nic.port;
	struct vb_hca *hca = &device->nic.hca;

	device->nic.port_version = vb_load_acquire(&device->nic.host->port_version);
	vb_host_port(device->nic.host, old.index, port);
	hca->active_mtu = port->active_mtu;
	hca->pkey_count = VB_MIN(port->pkey_count, VB_PKEYS);
	memcpy(hca->pkeys, port->pkeys, sizeof(hca->pkeys));
	if (!old.guid)
		return;
	if (old.removals != port->removals) {
		vb_device_fail(device, "its interface has been deleted");
		return;
	}
	if (old.up != port->up)
		announce(device, port->up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	if (memcmp(old.gids, port->gids, sizeof(old.gids)) != 0)
		announce(device, IBV_EVENT_GID_CHANGE);
}

/* The first reading announces nothing. */
static int find_port(struct vb_device *device)
{
	struct vb_port *port = &device->nic.port;
	int err = vb_hub_client_port(device->nic.client, port);

	if (err)
		return vb_fail(-err, "cannot open %s", vb_device_name(device));
	port->guid = 0;
	read_port(device);
	if (port->absent)
		return vb_fail(ENODEV, "cannot open %s, whose interface %s has been deleted",
			       vb_device_name(device), port->netdev);
	return 0;
}

static void hub_went(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_device *device = vb_container_of(watch, struct vb_device, hub_watch);

	vb_loop_unwatch(device->nic.loop, watch);
	vb_device_fail(device, "its hub process has died");
}

static void process_qp_events(struct vb_timer *timer, vb_time now)
{
	struct vb_device *device = vb_container_of(timer, struct vb_device, events_again);

	if (!vb_hca_process_events(&device->nic.hca))
		vb_timer_set(&device->nic.loop->timers, timer, now + EVENTS_AGAIN);
}

static void doorbell_rang(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_device *device = vb_container_of(watch, struct vb_device, doorbell);
	struct vb_nic *nic = &device->nic;
	uint32_t departures;
	uint64_t rings;
	bool exited, nudged;

	if (read(watch->fd, &rings, sizeof(rings)) < 0)
		return;
	departures = vb_load_acquire(&nic->host->departures);
	exited = departures != device->departures;
	device->departures = departures;

	if (vb_load(&nic->host->port_version) != nic->port_version)
		read_port(device);
	if (exited)
		vb_hca_on_peer_exit(&nic->hca);
	vb_transports_process_events(device, exited);
	vb_datagram_process_events(device);
	vb_regions_process_events(device, exited);
	nudged = vb_ipc_process_events(nic->ipc, exited);
	if (nudged || exited)
		device->ops->news(device, nudged);
	if (device->census != vb_load(&nic->host->census)) {
		device->census = vb_load(&nic->host->census);
		device->ops->answer_census(device, device->census);
	}
	if (!vb_load(&device->dead))
		vb_faults_process_events(device);
	process_qp_events(&device->events_again, vb_now());
}

/* Under `ulimit -v`, there must be room for the queue memories of peers too, and for the program.
 */
static uint64_t queue_mem_size(void)
{
	uint64_t size = QUEUE_MEM_BYTES;
	struct rlimit limit;

	if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur / 64 < size)
		size = vb_pow2_ceil(limit.rlim_cur / 64);
	return vb_memfd_size_allowed(size);
}

static int join_host(struct vb_device *device)
{
	struct vb_queue_mem_ref *mem_ref = &device->nic.hca.mem_ref;
	int fd, err;

	device->doorbell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (device->doorbell.fd < 0)
		return vb_fail(errno, "cannot create the device's doorbell");
	device->queue_mem_bytes = queue_mem_size();
	fd = vb_memfd_create("verbena-queues", device->queue_mem_bytes);
	if (fd < 0)
		return vb_fail(-fd, "cannot create shared memory for the device's queues");
	mem_ref->queue_mem = vb_memfd_map(fd, device->queue_mem_bytes);
	if (mem_ref->queue_mem)
		err = vb_hub_client_join(device->nic.client, fd, device->doorbell.fd,
					 &mem_ref->self);
	else
		err = vb_fail(errno,
			      "cannot map %llu MiB for the device's queues (see 'ulimit -v')",
			      (unsigned long long)device->queue_mem_bytes >> 20);
	close(fd);
	return VB_MIN(err, 0);
}

int vb_device_open(struct vb_device *device)
{
	struct vb_nic *nic = &device->nic;
	struct vb_hca *hca = &nic->hca;
	int err;

	nic->config = &device->config;
	nic->host = vb_hub_client_host(nic->client);
	device->hub_watch = (struct vb_watch){ vb_hub_client_fd(nic->client), hub_went };
	device->departures = vb_load(&nic->host->departures);
	device->events_again.fire = process_qp_events;
	device->doorbell.ready = doorbell_rang;
	hca->ops = &hca_ops;
	hca->kind = nic->config->kind;
	hca->ack_timeout = nic->config->ack_timeout;
	hca->random.state = vb_entropy();

	err = join_host(device);
	if (!err)
		err = vb_hca_init(hca, device->queue_mem_bytes);
	if (!err)
		err = vb_ipc_open(&nic->ipc, hca, nic->client, device->doorbell.fd,
				  device->ops->answer);
	if (!err)
		err = vb_regions_open(device);
	if (err)
		return err;
	err = find_port(device);

	/* Peers on the host use it whether or not a QP of ours has chosen it. */
	if (!err)
		err = vb_transport_open(device, VB_TRANSPORT_SHM);
	if (!err)
		err = vb_faults_open(device);
	if (!err)
		err = vb_loop_watch(nic->loop, &device->hub_watch, EPOLLRDHUP);
	return err ? err : vb_loop_watch(nic->loop, &device->doorbell, EPOLLIN);
}

void vb_device_close(struct vb_device *device)
{
	struct vb_nic *nic = &device->nic;
	struct vb_queue_mem *queue_mem = nic->hca.mem_ref.queue_mem;

	vb_regions_close(device);
	vb_faults_close(device);
	vb_transports_close(device);
	if (nic->ipc)
		vb_ipc_close(nic->ipc);
	vb_timer_cancel(&nic->loop->timers, &device->events_again);
	vb_loop_unwatch(nic->loop, &device->hub_watch);
	if (device->doorbell.fd >= 0) {
		vb_loop_unwatch(nic->loop, &device->doorbell);
		close(device->doorbell.fd);
	}
	if (nic->hca.qps)
		vb_hca_fini(&nic->hca);
	if (queue_mem)
		munmap(queue_mem, device->queue_mem_bytes);
}

void vb_device_disown(struct vb_device *device)
{
	device->nic.inherited = true;
	vb_store(&device->dead, true);
	vb_ipc_disown(device->nic.ipc);
	vb_transports_close(device);
	close(device->doorbell.fd);
}

void vb_device_flush(struct vb_device *device)
{
	vb_transports_flush(device);
	vb_fault_filter_flush(&device->nic.filter, vb_now());
}
