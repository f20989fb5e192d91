#include "nvme/target/batch.h"

#include "util/log.h"

#include <errno.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Beside a longer copy, a system call is nothing. */
#define MOST_BYTES (16 << 10)
/* A batch takes two system calls, and more work for each operation. */
#define LEAST_OPS 4

struct vb_nvme_aio {
	aio_context_t context;
	struct vb_nvme_aio *next;
};

/* io_destroy waits tens of milliseconds, which a failover cannot. So later queues reuse these. */
static struct vb_nvme_aio *spares;
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;

static int create_aio(struct vb_nvme_batch *batch)
{
	struct vb_nvme_aio *aio = calloc(1, sizeof(*aio));

	if (!aio || syscall(SYS_io_setup, VB_NVME_BATCH_OPS, &aio->context) < 0) {
		int err = vb_negative_errno(errno);

		free(aio);
		return err;
	}
	batch->aio = aio;
	return 0;
}

int vb_nvme_batch_open(struct vb_nvme_batch *batch)
{
	pthread_mutex_lock(&spares_lock);
	batch->aio = spares;
	if (spares)
		spares = spares->next;
	pthread_mutex_unlock(&spares_lock);
	return batch->aio ? 0 : create_aio(batch);
}

void vb_nvme_batch_close(struct vb_nvme_batch *batch)
{
	if (!batch->aio)
		return;
	pthread_mutex_lock(&spares_lock);
	batch->aio->next = spares;
	spares = batch->aio;
	pthread_mutex_unlock(&spares_lock);
	batch->aio = NULL;
}

bool vb_nvme_batch_add(struct vb_nvme_batch *batch, struct vb_nvme_disk_op *op)
{
	if (!batch->aio || batch->returned || batch->count == VB_NVME_BATCH_OPS ||
	    (op->verb != VB_NVME_DISK_READ && op->verb != VB_NVME_DISK_WRITE) ||
	    op->length > MOST_BYTES)
		return false;
	batch->ops[batch->count++] = op;
	return true;
}

/* Returns how many of the operations, from the first on, the kernel has taken. */
static unsigned submit(const struct vb_nvme_batch *batch)
{
	struct iocb blocks[VB_NVME_BATCH_OPS], *list[VB_NVME_BATCH_OPS];
	long taken;

	for (unsigned i = 0; i < batch->count; i++) {
		const struct vb_nvme_disk_op *op = batch->ops[i];

		blocks[i] = (struct iocb){
			.aio_data = i,
			.aio_lio_opcode =
				op->verb == VB_NVME_DISK_READ ? IOCB_CMD_PREAD : IOCB_CMD_PWRITE,
			.aio_fildes = (uint32_t)op->disk->fd,
			.aio_buf = (uintptr_t)op->data,
			.aio_nbytes = op->length,
			.aio_offset = (int64_t)op->offset,
		};
		list[i] = &blocks[i];
	}
	taken = syscall(SYS_io_submit, batch->aio->context, (long)batch->count, list);
	return (unsigned)VB_MAX(taken, 0);
}

static void collect(const struct vb_nvme_batch *batch, long left)
{
	struct io_event events[VB_NVME_BATCH_OPS];

	for (long i = 0; i < left; i++)
		batch->ops[i]->result = -EIO;
	while (left) {
		long count =
			syscall(SYS_io_getevents, batch->aio->context, left, left, events, NULL);

		if (count < 0 && errno != EINTR)
			return;
		for (long i = 0; i < count; i++, left--)
			batch->ops[events[i].data]->result = (int)events[i].res;
	}
}

static void run(const struct vb_nvme_batch *batch)
{
	unsigned taken = batch->count < LEAST_OPS ? 0 : submit(batch);

	collect(batch, taken);
	for (unsigned i = taken; i < batch->count; i++)
		vb_nvme_disk_run(batch->ops[i]);
}

struct vb_nvme_disk_op *vb_nvme_batch_take(struct vb_nvme_batch *batch)
{
	struct vb_nvme_disk_op *op;

	if (!batch->count)
		return NULL;
	if (!batch->returned)
		run(batch);
	op = batch->ops[batch->returned++];
	if (batch->returned == batch->count)
		batch->count = batch->returned = 0;
	return op;
}
