/* The one thread that Verbena adds to a process. It runs the loop for all the process's devices. */
#pragma once

#include "ipc/ipc.h"
#include "util/loop.h"

#include <semaphore.h>

/* Zero it and set `loop`, whose lock guards the rest. */
struct vb_worker {
	struct vb_loop *loop;
	pthread_t thread;
	unsigned device_count;
	struct vb_ipc *coming, *going; /* for the thread to deal with, and then post `done` */
	sem_t done;
};

/*
 * A device's peers take the thread's end for the process's. The first device starts the thread, and
 * the last stops it. Call these one at a time, without the loop's lock.
 */
int vb_worker_add(struct vb_worker *worker, struct vb_ipc *ipc);
void vb_worker_remove(struct vb_worker *worker, struct vb_ipc *ipc);
