/* Carries out disk operations for one thread: through io_uring, or else by plain system calls. */
#pragma once

#include "nvme/target/disk.h"

struct vb_nvme_engine {
	struct io_uring *ring; /* NULL for plain calls, so a zeroed engine works */
	unsigned in_flight;
};

/* Makes room for `depth` operations at once. A negative errno leaves it on plain calls. */
int vb_nvme_engine_init(struct vb_nvme_engine *engine, unsigned depth);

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
