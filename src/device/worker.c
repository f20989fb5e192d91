#include "device/worker.h"

#include "util/log.h"
#include "util/memfd.h"

#include <signal.h>

static void follow_devices(struct vb_worker *worker)
{
	if (worker->coming)
		vb_ipc_thread_began(worker->coming);
	else if (worker->going)
		vb_ipc_thread_ends(worker->going);
	else
		return;
	worker->device_count += worker->coming ? 1 : -1;
	worker->coming = worker->going = NULL;
	sem_post(&worker->done);
}

static void *run(void *argument)
{
	struct vb_worker *worker = argument;

	pthread_setname_np(pthread_self(), "verbena");
	vb_loop_lock(worker->loop);
	for (follow_devices(worker); worker->device_count; follow_devices(worker))
		vb_loop_wait(worker->loop);
	vb_loop_unlock(worker->loop);
	return NULL;
}

static void await_thread(struct vb_worker *worker)
{
	while (sem_wait(&worker->done) < 0)
		;
}

static void ask_thread(struct vb_worker *worker, struct vb_ipc **request, struct vb_ipc *ipc)
{
	vb_loop_lock(worker->loop);
	*request = ipc;
	vb_loop_unlock(worker->loop);
	vb_eventfd_signal(ipc->self.doorbell_fd);
	await_thread(worker);
}

int vb_worker_add(struct vb_worker *worker, struct vb_ipc *ipc)
{
	sigset_t all, saved;
	int err;

	if (worker->device_count) {
		ask_thread(worker, &worker->coming, ipc);
		return 0;
	}
	sem_init(&worker->done, 0, 0);
	worker->coming = ipc;
	/* The thread must never be the one that takes a program's signal. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(&worker->thread, NULL, run, worker);
	if (!err)
		await_thread(worker);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return err ? vb_fail(err, "cannot start the device's thread (see 'ulimit -u' and '-v')")
		   : 0;
}

void vb_worker_remove(struct vb_worker *worker, struct vb_ipc *ipc)
{
	ask_thread(worker, &worker->going, ipc);
	if (!worker->device_count)
		pthread_join(worker->thread, NULL);
}
