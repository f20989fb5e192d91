/* What the library's two halves share: host.c makes and ends a host, and io.c runs its I/O. */
#pragma once

#include "nvme/host/multipath.h"

struct vb_nvme_io_list {
	struct vb_nvme_io *first, *last;
};

/* A command in flight. Its identifier is its index. */
struct vb_nvme_tag {
	struct vb_nvme_io *io; /* NULL if it is free */
	struct vb_nvme_ctrl *ctrl;
	vb_time sent_at;
};

struct vb_nvme_host {
	struct vb_nvme_multipath paths;
	/* The caller's buffer, the ranges, and a page for each path. */
	struct vb_nvme_region memory;
	size_t buffer_size, pages_at;
	struct nvme_dsm_range *ranges; /* one for each tag */

	struct vb_nvme_tag *tags;
	uint16_t *free_tags;
	uint32_t tag_count, free_count;

	struct vb_nvme_io_list waiting; /* to be sent */
	struct vb_nvme_io_list parked;	/* until the paths change */
	struct vb_nvme_io_list failed;	/* by the host itself, and yet to be returned */
	uint64_t unfinished;
	vb_time parked_since; /* 0 if nothing is */

	vb_time io_timeout;
	vb_time tend_at, first_timeout_at;

	int wake_fd; /* an eventfd */
	atomic_bool woken, sleeping;
};

/*
 * One round of vb_nvme_wait, for a caller that has other work: it never spins, and returns even
 * while no path is live. If no I/O has finished and `sleep_fd` is not -1, it sleeps until that is
 * readable or the host needs another turn. vb_nvme_wake does not reach it.
 */
int vb_nvme_turn(struct vb_nvme_host *host, struct vb_nvme_io **done, int most, int sleep_fd);
