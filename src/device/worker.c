#include "device/worker.h"

#include "util/log.h"
#include "util/memfd.h"

#include <semaphore.h>
#include <signal.h>

struct worker_launch {
	struct vb_worker *worker;
	sem_t running;
};

static void *run(void *argument)
{
	struct worker_launch *launch = argument;
	struct vb_worker *worker = launch->worker;

	pthread_setname_np(pthread_self(), "verbena");
	vb_ipc_thread_began(worker->ipc);
	vb_loop_lock(worker->loop);
	sem_post(&launch->running);
	while (!worker->stopping)
		vb_loop_wait(worker->loop);
	vb_loop_unlock(worker->loop);
	vb_ipc_thread_ends(worker->ipc);
	return NULL;
}

int vb_worker_start(struct vb_worker *worker)
{
	struct worker_launch launch = { .worker = worker };
	sigset_t all, saved;
	int err;

	sem_init(&launch.running, 0, 0);
	/* The thread must never be the one that takes a program's signal. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(&worker->thread, NULL, run, &launch);
	while (!err && sem_wait(&launch.running) < 0)
		;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	sem_destroy(&launch.running);
	return err ? vb_fail(err, "cannot start the device's thread") : 0;
}

void vb_worker_stop(struct vb_worker *worker)
{
	vb_loop_lock(worker->loop);
	worker->stopping = true;
	vb_loop_unlock(worker->loop);
	vb_eventfd_signal(worker->ipc->self.doorbell_fd);
	pthread_join(worker->thread, NULL);
}
