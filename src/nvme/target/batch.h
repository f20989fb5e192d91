/*
 * Small reads and writes of files in memory, many in one system call. One thread uses a batch.
 *
 * io_uring would hand each of them to another thread. Linux's older asynchronous I/O does them
 * inside io_submit, which is what is wanted of a copy that never waits.
 */
#pragma once

#include "nvme/target/disk.h"

#define VB_NVME_BATCH_OPS 32

struct vb_nvme_batch {
	struct vb_nvme_aio *aio; /* without one, it takes nothing */
	struct vb_nvme_disk_op *ops[VB_NVME_BATCH_OPS];
	unsigned count, returned;
};

/* It takes a zeroed batch, and leaves it so if it returns a negative errno. */
int vb_nvme_batch_open(struct vb_nvme_batch *batch);

/* The batch is empty. */
void vb_nvme_batch_close(struct vb_nvme_batch *batch);

/* False if the caller must carry `op` out in some other way. */
bool vb_nvme_batch_add(struct vb_nvme_batch *batch, struct vb_nvme_disk_op *op);

/* Carries out what was added, and returns one finished operation or NULL. */
struct vb_nvme_disk_op *vb_nvme_batch_take(struct vb_nvme_batch *batch);
