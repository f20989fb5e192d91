#include "device/process.h"

#include "device/explain.h"
#include "device/route.h"
#include "device/worker.h"
#include "memory/extents.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define EXIT_PATIENCE_US 100000

struct vb_process {
	struct vb_device device;
	struct vb_loop loop;
	struct vb_hub_client *client;
	struct vb_watch hub_watch;
	struct vb_worker worker;
	uint32_t users;
};

static pthread_mutex_t current_lock = PTHREAD_MUTEX_INITIALIZER;
static struct vb_process *current;

static void hub_went(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_process *process = vb_container_of(watch, struct vb_process, hub_watch);

	vb_loop_unwatch(&process->loop, watch);
	vb_device_fail(&process->device, "its hub process has died");
}

static void destroy(struct vb_process *process)
{
	if (process->client) {
		vb_loop_lock(&process->loop);
		vb_device_close(&process->device);
		vb_loop_unlock(&process->loop);
		vb_hub_client_close(process->client);
	}
	vb_loop_fini(&process->loop);
	free(process);
}

static int open_device(struct vb_process *process, const struct vb_config *config)
{
	struct vb_nic *nic = &process->device.nic;
	int err;

	nic->loop = &process->loop;
	nic->client = process->client;
	nic->host = vb_hub_client_host(process->client);
	nic->config = config;
	process->hub_watch = (struct vb_watch){ vb_hub_client_fd(process->client), hub_went };

	vb_loop_lock(&process->loop);
	err = vb_device_open(&process->device);
	if (!err)
		err = vb_loop_watch(&process->loop, &process->hub_watch, EPOLLRDHUP);
	vb_loop_unlock(&process->loop);
	process->worker = (struct vb_worker){ .loop = &process->loop, .ipc = nic->ipc };
	return err;
}

static int create(struct vb_process **created, const struct vb_device_ops *ops)
{
	const struct vb_config *config = vb_config_get();
	struct vb_process *process = config ? calloc(1, sizeof(*process)) : NULL;
	int err;

	if (!process)
		return vb_negative_errno(errno);
	err = vb_loop_init(&process->loop);
	if (err) {
		free(process);
		return err;
	}
	process->device.ops = ops;
	err = vb_hub_client_open(&process->client, config);
	if (!err)
		err = open_device(process, config);
	if (!err)
		err = vb_worker_start(&process->worker);
	if (err)
		destroy(process);
	else
		*created = process;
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

/* The parent's vb_process stays in memory, since the program may still point into it. */
static void after_fork_in_child(void)
{
	struct vb_process *process = current;

	current = NULL;
	current_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	vb_extents_forked();
	if (!process)
		return;
	vb_device_disown(&process->device);
	vb_hub_client_close(process->client);
	vb_loop_fini(&process->loop);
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
	else if (vb_load(&current->device.dead))
		err = vb_fail(EIO, "%s has failed; close it everywhere before opening it again",
			      VB_DEVICE_NAME);
	if (!err) {
		current->users++;
		*device = &current->device;
	}
	pthread_mutex_unlock(&current_lock);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

void vb_device_put(struct vb_device *device)
{
	int cancel_state;

	if (device->nic.inherited)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&current_lock);
	if (!--current->users) {
		vb_worker_stop(&current->worker);
		destroy(current);
		current = NULL;
	}
	pthread_mutex_unlock(&current_lock);
	pthread_setcancelstate(cancel_state, NULL);
}

int vb_process_take_over(const struct vb_handover *handover, int fd)
{
	struct vb_qp *qp = NULL;
	int err = 0;

	pthread_mutex_lock(&current_lock);
	if (current) {
		vb_loop_lock(&current->loop);
		qp = vb_hca_find_qp(&current->device.nic.hca, handover->qpn);
		if (qp)
			err = vb_route_take_over(qp, handover, fd);
		vb_loop_unlock(&current->loop);
	}
	pthread_mutex_unlock(&current_lock);
	if (qp)
		return err;
	close(fd);
	return vb_fail(EINVAL, "an iWARP connection needs its QP, and there is no QP %#x",
		       handover->qpn);
}

/* Never waits for a lock: the calling thread itself may hold it, further up its stack. */
static struct vb_process *try_lock_current(void)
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

void vb_process_release_pages(uint64_t addr, uint64_t length)
{
	struct vb_process *process;

	if (!vb_extents_may_hold(addr, length))
		return;
	process = try_lock_current();
	vb_extents_demote(addr, length, process ? VB_OWN_THREADS : 0);
	if (process)
		unlock_current();
}

/* A peer must not wait out a timeout for an ACK that we were holding back. */
__attribute__((destructor)) static void flush_at_exit(void)
{
	struct vb_process *process = NULL;
	uint32_t rounds = 0;

	while (!(process = try_lock_current()) && __atomic_load_n(&current, __ATOMIC_RELAXED) &&
	       vb_backoff(&rounds) < EXIT_PATIENCE_US)
		;
	if (!process)
		return;
	vb_device_flush(&process->device);
	unlock_current();
}
