#include "device/process.h"

#include "device/route.h"
#include "device/worker.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define EXIT_PATIENCE_US 100000

struct vb_process {
	struct vb_device *devices[VB_MAX_DEVICES]; /* changed under both locks */
	struct vb_loop loop;
	struct vb_worker worker;
};

#define for_each_device(device, process)                                                           \
	for (struct vb_device **place = (process)->devices, *device;                               \
	     place < (process)->devices + VB_MAX_DEVICES; place++)                                 \
		if ((device = *place))

static pthread_mutex_t current_lock = PTHREAD_MUTEX_INITIALIZER;
static struct vb_process *current;

static int begin_process(void)
{
	struct vb_process *process = calloc(1, sizeof(*process));
	int err = process ? vb_loop_init(&process->loop) : -ENOMEM;

	if (err) {
		free(process);
		return err;
	}
	process->worker.loop = &process->loop;
	current = process;
	return 0;
}

static void end_process_if_idle(void)
{
	if (!current || current->worker.device_count)
		return;
	vb_loop_fini(&current->loop);
	free(current);
	current = NULL;
}

static void destroy_device(struct vb_device *device)
{
	if (device->nic.client) {
		vb_loop_lock(&current->loop);
		current->devices[device->config.device] = NULL;
		vb_device_close(device);
		vb_loop_unlock(&current->loop);
		vb_hub_client_close(device->nic.client);
	}
	free(device);
}

static int create_device(unsigned index, const struct vb_device_ops *ops)
{
	const struct vb_config *config = vb_config_get();
	struct vb_device *device = config ? calloc(1, sizeof(*device)) : NULL;
	int err;

	if (!device)
		return vb_negative_errno(errno);
	device->config = *config;
	vb_config_select(&device->config, index);
	device->ops = ops;
	device->nic.loop = &current->loop;
	err = vb_hub_client_open(&device->nic.client, &device->config);
	if (!err) {
		vb_loop_lock(&current->loop);
		current->devices[index] = device;
		err = vb_device_open(device);
		vb_loop_unlock(&current->loop);
	}
	if (!err)
		err = vb_worker_add(&current->worker, device->nic.ipc);
	if (err)
		destroy_device(device);
	return err;
}

/* The numbers of its descriptors may be the program's own by now, so none may be used or closed. */
static bool has_lost_descriptors(struct vb_process *process)
{
	for_each_device(device, process) {
		if (vb_hub_client_is_lost(device->nic.client))
			return true;
	}
	return false;
}

static void before_fork(void)
{
	pthread_mutex_lock(&current_lock);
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
	if (!process || has_lost_descriptors(process))
		return;
	for_each_device(device, process) {
		vb_device_disown(device);
		vb_hub_client_close(device->nic.client);
	}
	vb_loop_fini(&process->loop);
}

static void set_up_process(void)
{
	vb_spin_allow_favours();
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static int get_device(struct vb_device **device, unsigned index, const struct vb_device_ops *ops)
{
	int err = current ? 0 : begin_process();

	if (!err && has_lost_descriptors(current)) {
		vb_warn(VB_LINK_LOST);
		return -EIO;
	}
	if (!err && !current->devices[index])
		err = create_device(index, ops);
	else if (!err && vb_load(&current->devices[index]->dead))
		err = vb_fail(EIO, "%s has failed; close it everywhere before opening it again",
			      vb_device_name(current->devices[index]));
	if (err) {
		end_process_if_idle();
		return err;
	}
	*device = current->devices[index];
	(*device)->users++;
	return 0;
}

int vb_device_get(struct vb_device **device, unsigned index, const struct vb_device_ops *ops)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int cancel_state, err;

	pthread_once(&once, set_up_process);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&current_lock);
	err = get_device(device, index, ops);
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
	if (!--device->users) {
		vb_worker_remove(&current->worker, device->nic.ipc);
		destroy_device(device);
		end_process_if_idle();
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
		for_each_device(device, current) {
			qp = qp ? qp : vb_hca_find_qp(&device->nic.hca, handover->qpn);
		}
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
	for_each_device(device, process) {
		vb_device_flush(device);
	}
	unlock_current();
}
