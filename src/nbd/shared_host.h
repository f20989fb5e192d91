/*
 * One NVMe host for many threads that each block on an I/O.
 *
 * Whichever of them finds the host free drives it for all, until its own I/O has finished, and
 * then hands it on. So a lone request costs no switch between threads. `lock` guards everything
 * but the host, which belongs to the driver.
 */
#pragma once

#include "nvme/pool.h"
#include "util/list.h"

#include <pthread.h>
#include <verbena/nvme.h>

struct vb_shared_host {
	struct vb_nvme_host *host;
	pthread_mutex_t lock;
	struct vb_nvme_pool pool;
	pthread_cond_t pool_changed;
	struct vb_list unsent, sent;
	bool has_driver;
	int failure;
};

/* It sets the size of the buffer. Returns 0, or a negative errno after a message. */
int vb_shared_host_open(struct vb_shared_host *shared, struct vb_nvme_options options);
void vb_shared_host_close(struct vb_shared_host *shared);

/* Memory for the data of one I/O. Taking it waits until there is some. */
void *vb_shared_host_take_buffer(struct vb_shared_host *shared, uint32_t length);
void vb_shared_host_give_buffer(struct vb_shared_host *shared, void *buffer, uint32_t length);

/* As vb_nvme_execute. */
int vb_shared_host_execute(struct vb_shared_host *shared, struct vb_nvme_io *io);

/* Looks after the connection, unless I/O is doing that. Returns 0, or the host's failure. */
int vb_shared_host_tend(struct vb_shared_host *shared);
