/* Carries out disk operations for one thread. */
#pragma once

#include "nvme/target/batch.h"

enum vb_nvme_engine_kind {
	VB_NVME_ENGINE_PLAIN, /* blocking system calls; this is what a zeroed engine does */
	VB_NVME_ENGINE_RING,
	VB_NVME_ENGINE_THREADS, /* a short-lived thread for each operation */
};

struct vb_nvme_engine {
	enum vb_nvme_engine_kind kind;
	struct vb_nvme_batch batch; /* for files in memory; the owner may open it */
	unsigned in_flight;	    /* apart from those */
	struct io_uring *ring;
	int finished[2]; /* a pipe on which threads report */
};

/* Both take a zeroed engine, and leave it plain if they return a negative errno. */
int vb_nvme_engine_use_ring(struct vb_nvme_engine *engine, unsigned depth);
/* For rare operations that must not block the caller, even where io_uring is refused. */
int vb_nvme_engine_use_threads(struct vb_nvme_engine *engine);

/* Waits for what is in flight, and drops the results. */
void vb_nvme_engine_fini(struct vb_nvme_engine *engine);

/* Readable when an operation has finished; -1 for plain calls. */
int vb_nvme_engine_fd(const struct vb_nvme_engine *engine);

/* True if `op` has finished already. Otherwise vb_nvme_engine_poll returns it later. */
bool vb_nvme_engine_start(struct vb_nvme_engine *engine, struct vb_nvme_disk_op *op);

/* Submits what was started, and returns one finished operation or NULL. */
struct vb_nvme_disk_op *vb_nvme_engine_poll(struct vb_nvme_engine *engine);

/* False while the kernel has yet to take some operation, so that only polling would move it. */
bool vb_nvme_engine_may_sleep(const struct vb_nvme_engine *engine);
