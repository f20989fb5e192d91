#include "nvme/target/engine.h"

#include "nvme/target/undo.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

struct disk_job {
	struct vb_nvme_disk_op *op;
	int report_fd;
	pthread_t thread;
};

static bool knows_our_operations(struct io_uring *ring)
{
	struct io_uring_probe *probe = io_uring_get_probe_ring(ring);
	bool known = probe && io_uring_opcode_supported(probe, IORING_OP_READ) &&
		     io_uring_opcode_supported(probe, IORING_OP_FALLOCATE);

	io_uring_free_probe(probe);
	return known;
}

/* A sandbox may allow setting a ring up, and refuse entering it. */
static int try_ring(struct io_uring *ring)
{
	struct io_uring_cqe *cqe;
	int err;

	if (!knows_our_operations(ring))
		return -EOPNOTSUPP;
	io_uring_prep_nop(io_uring_get_sqe(ring));
	err = io_uring_submit(ring);
	if (err >= 0)
		err = io_uring_wait_cqe(ring, &cqe);
	if (!err)
		io_uring_cq_advance(ring, 1);
	return err;
}

int vb_nvme_engine_use_ring(struct vb_nvme_engine *engine, unsigned depth)
{
	struct io_uring *ring = malloc(sizeof(*ring));
	int err = ring ? io_uring_queue_init(depth, ring, 0) : -ENOMEM;

	if (err)
		goto err_free;
	err = try_ring(ring);
	if (err)
		goto err_exit;
	engine->kind = VB_NVME_ENGINE_RING;
	engine->ring = ring;
	return 0;

err_exit:
	io_uring_queue_exit(ring);
err_free:
	free(ring);
	return err;
}

int vb_nvme_engine_use_threads(struct vb_nvme_engine *engine)
{
	if (pipe2(engine->finished, O_CLOEXEC | O_NONBLOCK) < 0)
		return vb_negative_errno(errno);
	engine->kind = VB_NVME_ENGINE_THREADS;
	return 0;
}

void vb_nvme_engine_fini(struct vb_nvme_engine *engine)
{
	struct pollfd fd = { .fd = vb_nvme_engine_fd(engine), .events = POLLIN };

	while (vb_nvme_batch_take(&engine->batch))
		;
	vb_nvme_batch_close(&engine->batch);
	while (engine->in_flight) {
		if (!vb_nvme_engine_poll(engine) && vb_nvme_engine_may_sleep(engine))
			poll(&fd, 1, -1);
	}
	if (engine->kind == VB_NVME_ENGINE_RING) {
		io_uring_queue_exit(engine->ring);
		free(engine->ring);
	} else if (engine->kind == VB_NVME_ENGINE_THREADS) {
		close(engine->finished[0]);
		close(engine->finished[1]);
	}
	*engine = (struct vb_nvme_engine){ 0 };
}

int vb_nvme_engine_fd(const struct vb_nvme_engine *engine)
{
	if (engine->kind == VB_NVME_ENGINE_RING)
		return engine->ring->ring_fd;
	return engine->kind == VB_NVME_ENGINE_THREADS ? engine->finished[0] : -1;
}

static void prepare(struct io_uring_sqe *sqe, struct vb_nvme_disk_op *op)
{
	int fd = op->disk->fd;

	if (op->verb == VB_NVME_DISK_READ)
		io_uring_prep_read(sqe, fd, op->data, (unsigned)op->length, op->offset);
	else if (vb_nvme_disk_op_syncs(op))
		io_uring_prep_fsync(sqe, fd, IORING_FSYNC_DATASYNC);
	else if (op->verb == VB_NVME_DISK_ZERO || op->verb == VB_NVME_DISK_PUNCH)
		io_uring_prep_fallocate(sqe, fd, vb_nvme_disk_fallocate_mode(op), (off_t)op->offset,
					(off_t)op->length);
	else
		io_uring_prep_write(sqe, fd, op->data, (unsigned)op->length, op->offset);
	if (op->verb == VB_NVME_DISK_WRITE_THROUGH)
		sqe->rw_flags = RWF_DSYNC;
	io_uring_sqe_set_data(sqe, op);
}

static void *run_job(void *argument)
{
	struct disk_job *job = argument;

	vb_nvme_disk_run(job->op);
	/* The pipe holds far more pointers than a queue has commands. */
	return write(job->report_fd, &job, sizeof(job)) < 0 ? NULL : job;
}

static bool start_thread(struct vb_nvme_engine *engine, struct vb_nvme_disk_op *op)
{
	struct disk_job *job = malloc(sizeof(*job));

	if (!job)
		return false;
	*job = (struct disk_job){ .op = op, .report_fd = engine->finished[1] };
	if (pthread_create(&job->thread, NULL, run_job, job) == 0)
		return true;
	free(job);
	return false;
}

static bool start_in_background(struct vb_nvme_engine *engine, struct vb_nvme_disk_op *op)
{
	struct io_uring_sqe *sqe;

	if (engine->kind == VB_NVME_ENGINE_THREADS)
		return start_thread(engine, op);
	if (engine->kind == VB_NVME_ENGINE_PLAIN || op->verb == VB_NVME_DISK_DISCARD)
		return false;
	sqe = io_uring_get_sqe(engine->ring);
	if (sqe)
		prepare(sqe, op);
	return sqe;
}

bool vb_nvme_engine_start(struct vb_nvme_engine *engine, struct vb_nvme_disk_op *op)
{
	if (vb_unlikely(op->disk->undo) && op->verb != VB_NVME_DISK_READ) {
		vb_nvme_undo_run(op);
		return true;
	}
	if (op->disk->in_memory && vb_nvme_batch_add(&engine->batch, op))
		return false;
	if (op->disk->in_memory || !start_in_background(engine, op)) {
		vb_nvme_disk_run(op);
		return true;
	}
	engine->in_flight++;
	return false;
}

static struct vb_nvme_disk_op *poll_threads(struct vb_nvme_engine *engine)
{
	struct vb_nvme_disk_op *op;
	struct disk_job *job;

	if (read(engine->finished[0], &job, sizeof(job)) != sizeof(job))
		return NULL;
	pthread_join(job->thread, NULL);
	op = job->op;
	free(job);
	return op;
}

static struct vb_nvme_disk_op *poll_ring(struct io_uring *ring)
{
	struct vb_nvme_disk_op *op;
	struct io_uring_cqe *cqe;

	if (io_uring_sq_ready(ring))
		io_uring_submit(ring);
	if (io_uring_peek_cqe(ring, &cqe))
		return NULL;
	op = io_uring_cqe_get_data(cqe);
	op->result = cqe->res;
	io_uring_cqe_seen(ring, cqe);
	return op;
}

struct vb_nvme_disk_op *vb_nvme_engine_poll(struct vb_nvme_engine *engine)
{
	struct vb_nvme_disk_op *op = vb_nvme_batch_take(&engine->batch);

	if (op || !engine->in_flight)
		return op;
	op = engine->kind == VB_NVME_ENGINE_RING ? poll_ring(engine->ring) : poll_threads(engine);
	engine->in_flight -= op != NULL;
	return op;
}

bool vb_nvme_engine_may_sleep(const struct vb_nvme_engine *engine)
{
	return engine->kind != VB_NVME_ENGINE_RING || !io_uring_sq_ready(engine->ring);
}
