#include "nvme/target/engine.h"

#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <linux/fs.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct job {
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

static int fallocate_mode(const struct vb_nvme_disk_op *op)
{
	return FALLOC_FL_KEEP_SIZE |
	       (op->verb == VB_NVME_DISK_ZERO ? FALLOC_FL_ZERO_RANGE : FALLOC_FL_PUNCH_HOLE);
}

static ssize_t call(const struct vb_nvme_disk_op *op)
{
	off_t offset = (off_t)op->offset;
	int fd = op->disk->fd;

	switch (op->verb) {
	case VB_NVME_DISK_READ:
		return pread(fd, op->data, op->length, offset);
	case VB_NVME_DISK_WRITE:
		return pwrite(fd, op->data, op->length, offset);
	case VB_NVME_DISK_WRITE_THROUGH:
		return pwritev2(fd, &(struct iovec){ op->data, op->length }, 1, offset, RWF_DSYNC);
	case VB_NVME_DISK_SYNC:
		return fdatasync(fd);
	case VB_NVME_DISK_ZERO:
	case VB_NVME_DISK_PUNCH:
		return fallocate(fd, fallocate_mode(op), offset, (off_t)op->length);
	case VB_NVME_DISK_DISCARD:
		break;
	}
	return ioctl(fd, BLKDISCARD, (uint64_t[]){ op->offset, op->length });
}

static void prepare(struct io_uring_sqe *sqe, struct vb_nvme_disk_op *op)
{
	int fd = op->disk->fd;

	if (op->verb == VB_NVME_DISK_READ)
		io_uring_prep_read(sqe, fd, op->data, (unsigned)op->length, op->offset);
	else if (op->verb == VB_NVME_DISK_SYNC)
		io_uring_prep_fsync(sqe, fd, IORING_FSYNC_DATASYNC);
	else if (op->verb == VB_NVME_DISK_ZERO || op->verb == VB_NVME_DISK_PUNCH)
		io_uring_prep_fallocate(sqe, fd, fallocate_mode(op), (off_t)op->offset,
					(off_t)op->length);
	else
		io_uring_prep_write(sqe, fd, op->data, (unsigned)op->length, op->offset);
	if (op->verb == VB_NVME_DISK_WRITE_THROUGH)
		sqe->rw_flags = RWF_DSYNC;
	io_uring_sqe_set_data(sqe, op);
}

static void run_plain(struct vb_nvme_disk_op *op)
{
	ssize_t result = call(op);

	op->result = result < 0 ? vb_negative_errno(errno) : (int)result;
}

static void *run_job(void *argument)
{
	struct job *job = argument;

	run_plain(job->op);
	/* The pipe holds far more pointers than a queue has commands. */
	return write(job->report_fd, &job, sizeof(job)) < 0 ? NULL : job;
}

static bool start_thread(struct vb_nvme_engine *engine, struct vb_nvme_disk_op *op)
{
	struct job *job = malloc(sizeof(*job));

	if (!job)
		return false;
	*job = (struct job){ .op = op, .report_fd = engine->finished[1] };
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
	/* io_uring would hand a file in memory to another thread, which costs more than a copy. */
	if (op->disk->in_memory || !start_in_background(engine, op)) {
		run_plain(op);
		return true;
	}
	engine->in_flight++;
	return false;
}

static struct vb_nvme_disk_op *poll_threads(struct vb_nvme_engine *engine)
{
	struct vb_nvme_disk_op *op;
	struct job *job;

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
	struct vb_nvme_disk_op *op;

	if (!engine->in_flight)
		return NULL;
	op = engine->kind == VB_NVME_ENGINE_RING ? poll_ring(engine->ring) : poll_threads(engine);
	engine->in_flight -= op != NULL;
	return op;
}

bool vb_nvme_engine_may_sleep(const struct vb_nvme_engine *engine)
{
	return engine->kind != VB_NVME_ENGINE_RING || !io_uring_sq_ready(engine->ring);
}
