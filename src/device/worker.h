/* The one thread that Verbena adds to a process. It runs the loop for all the process's devices. */
#pragma once

#include "ipc/ipc.h"
#include "util/loop.h"

struct vb_worker {
	struct vb_loop *loop;
	struct vb_ipc *ipc; /* whose peers take the thread's end for the process's */
	pthread_t thread;
	bool stopping;
};

/* Neither is called with the loop's lock held. */
int vb_worker_start(struct vb_worker *worker);
void vb_worker_stop(struct vb_worker *worker);
