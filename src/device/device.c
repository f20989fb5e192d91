/* Opening and closing the process's device, and what fork and exit do to it. */
#include "device/device.h"

#include "device/explain.h"
#include "device/faults.h"
#include "device/progress.h"
#include "device/route.h"
#include "memory/extents.h"
#include "transport/iwarp/transport.h"
#include "transport/roce/transport.h"
#include "transport/shm/shm.h"
#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Address space only: pages cost nothing until they are touched. */
#define SEGMENT_BYTES (UINT64_C(4) << 30)
#define EXIT_PATIENCE_US 100000

static pthread_mutex_t current_lock = PTHREAD_MUTEX_INITIALIZER;
static struct vb_device *current;

static void on_event(struct vb_hca *hca, const struct vb_event *event)
{
	struct vb_device *device = vb_device_of(hca);

	vb_explain_event(device, event);
	device->ops->announce(device, event);
}

static void evict(struct vb_hca *hca VB_UNUSED, struct vb_qp_shared *qp)
{
	vb_extents_evict(qp);
}

static const struct vb_hca_ops hca_ops = {
	.connect = vb_route_connect,
	.resolve = vb_route_resolve,
	.event = on_event,
	.failed = vb_explain_request,
	.evict = evict,
};

/* What both closing and a forked child let go of. */
static void close_descriptors(struct vb_device *device)
{
	vb_faults_close(device);
	if (device->wire)
		vb_wire_close(device);
	if (device->stream)
		vb_stream_close(device);
	if (device->link)
		vb_link_close(device->link);
	if (device->doorbell.fd >= 0)
		close(device->doorbell.fd);
}

static void destroy(struct vb_device *device)
{
	struct vb_segment *segment = device->hca.view.segment;

	vb_loop_lock(&device->loop);
	if (device->shm) {
		vb_extents_close();
		vb_shm_close(device->shm);
	}
	close_descriptors(device);
	vb_loop_unlock(&device->loop);
	vb_loop_fini(&device->loop);
	if (device->hca.qps)
		vb_hca_fini(&device->hca);
	if (segment)
		munmap(segment, device->segment_bytes);
	free(device);
}

/* Under `ulimit -v`, there must be room for the segments of peers too, and for the program. */
static uint64_t segment_size(void)
{
	uint64_t size = SEGMENT_BYTES;
	struct rlimit limit;

	if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur / 64 < size)
		size = vb_pow2_ceil(limit.rlim_cur / 64);
	return vb_memfd_size_allowed(size);
}

static int join_host(struct vb_device *device)
{
	struct vb_view *view = &device->hca.view;
	int fd, err;

	device->doorbell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (device->doorbell.fd < 0)
		return vb_fail(errno, "cannot create the device's doorbell");
	device->segment_bytes = segment_size();
	fd = vb_memfd_create("verbena-queues", device->segment_bytes);
	if (fd < 0)
		return vb_fail(-fd, "cannot create shared memory for the device's queues");
	view->segment = vb_memfd_map(fd, device->segment_bytes);
	if (view->segment)
		err = vb_link_join(device->link, fd, device->doorbell.fd, &view->self);
	else
		err = vb_fail(errno,
			      "cannot map %llu MiB for the device's queues (see 'ulimit -v')",
			      (unsigned long long)device->segment_bytes >> 20);
	close(fd);
	return VB_MIN(err, 0);
}

static int set_up(struct vb_device *device)
{
	struct vb_hca *hca = &device->hca;
	struct vb_shm_setup shm = {
		.hca = hca,
		.loop = &device->loop,
		.strict = device->config->strict_recovery,
		.answer = device->ops->answer,
	};
	int err = vb_link_open(&device->link, device->config);

	if (err)
		return err;
	device->host = vb_link_host(device->link);
	device->departures = vb_load(&device->host->departures);
	hca->ops = &hca_ops;
	hca->kind = device->config->kind;
	hca->ack_timeout = device->config->ack_timeout;
	hca->random.state = vb_entropy();
	err = join_host(device);
	if (!err)
		err = vb_hca_init(hca, device->segment_bytes);
	shm.link = device->link;
	shm.doorbell_fd = device->doorbell.fd;
	if (!err)
		err = vb_shm_open(&device->shm, &shm);
	if (err)
		return err;
	vb_extents_open(device->shm);
	vb_progress_read_port(device);
	return vb_faults_open(device);
}

static int create(struct vb_device **created, const struct vb_device_ops *ops)
{
	const struct vb_config *config = vb_config_get();
	struct vb_device *device = config ? calloc(1, sizeof(*device)) : NULL;
	int err;

	if (!device)
		return vb_negative_errno(errno);
	device->config = config;
	device->ops = ops;
	device->doorbell.fd = -1;
	err = vb_loop_init(&device->loop);
	if (err) {
		free(device);
		return err;
	}
	vb_loop_lock(&device->loop);
	err = set_up(device);
	vb_loop_unlock(&device->loop);
	if (!err)
		err = vb_progress_start(device);
	if (err)
		destroy(device);
	else
		*created = device;
	return err;
}

/* A child must get a copy of registered memory, not a share in it. */
static void before_fork(void)
{
	pthread_mutex_lock(&current_lock);
	if (!current || !vb_extents_may_hold(0, UINT64_MAX))
		return;
	vb_loop_lock(&current->loop);
	vb_extents_demote(0, UINT64_MAX, VB_OWN_THREADS);
	vb_loop_unlock(&current->loop);
}

static void after_fork_in_parent(void)
{
	pthread_mutex_unlock(&current_lock);
}

/* The parent's objects stay in memory, since the program may still point to them. */
static void after_fork_in_child(void)
{
	struct vb_device *device = current;

	current = NULL;
	current_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	vb_extents_forked();
	if (!device)
		return;
	device->inherited = true;
	vb_store(&device->dead, true);
	vb_shm_disown(device->shm);
	close_descriptors(device);
	vb_loop_fini(&device->loop);
}

static void set_up_process(void)
{
	vb_spin_allow_favours();
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int vb_device_get(struct vb_device **device, const struct vb_device_ops *ops)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int cancel_state, err = 0;

	pthread_once(&once, set_up_process);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&current_lock);
	if (!current)
		err = create(&current, ops);
	else if (vb_load(&current->dead))
		err = vb_fail(EIO, "%s has failed; close it everywhere before opening it again",
			      VB_DEVICE_NAME);
	if (!err) {
		current->users++;
		*device = current;
	}
	pthread_mutex_unlock(&current_lock);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

void vb_device_put(struct vb_device *device)
{
	int cancel_state;

	if (device->inherited)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&current_lock);
	if (!--device->users) {
		current = NULL;
		vb_progress_stop(device);
		destroy(device);
	}
	pthread_mutex_unlock(&current_lock);
	pthread_setcancelstate(cancel_state, NULL);
}

int vb_device_with_qp(uint32_t qpn, int (*act)(struct vb_device *, struct vb_qp *, void *),
		      void *argument)
{
	int result = -ENOENT;

	pthread_mutex_lock(&current_lock);
	if (current) {
		struct vb_qp *qp;

		vb_loop_lock(&current->loop);
		qp = vb_hca_find_qp(&current->hca, qpn);
		if (qp)
			result = act(current, qp, argument);
		vb_loop_unlock(&current->loop);
	}
	pthread_mutex_unlock(&current_lock);
	return result;
}

/* Never waits for a lock: the calling thread itself may hold it, further up its stack. */
static struct vb_device *try_lock_current(void)
{
	if (pthread_mutex_trylock(&current_lock) != 0)
		return NULL;
	if (current && pthread_mutex_trylock(&current->loop.lock) == 0)
		return current;
	pthread_mutex_unlock(&current_lock);
	return NULL;
}

static void unlock_current(void)
{
	pthread_mutex_unlock(&current->loop.lock);
	pthread_mutex_unlock(&current_lock);
}

void vb_device_release_pages(uint64_t addr, uint64_t length)
{
	struct vb_device *device;

	if (!vb_extents_may_hold(addr, length))
		return;
	device = try_lock_current();
	vb_extents_demote(addr, length, device ? VB_OWN_THREADS : 0);
	if (device)
		unlock_current();
}

/* A peer must not wait out a timeout for an ACK that we were holding back. */
__attribute__((destructor)) static void flush_at_exit(void)
{
	struct vb_device *device = NULL;
	uint32_t rounds = 0;

	while (!(device = try_lock_current()) && __atomic_load_n(&current, __ATOMIC_RELAXED) &&
	       vb_backoff(&rounds) < EXIT_PATIENCE_US)
		;
	if (!device)
		return;
	if (device->wire)
		vb_wire_flush(device);
	vb_gate_flush(&device->gate, vb_now());
	unlock_current();
}
