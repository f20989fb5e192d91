/* The RDMA resources that a queue needs, on either side. Errors are negative errnos, unreported. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

#include <poll.h>
#include <rdma/rdma_cma.h>

/* Retries of every kind, at their most: 7 means without end for a receiver that is not ready. */
#define VB_NVME_RETRIES 7

/*
 * Whole pages of zeroed memory, which may be registered with one device after another. They are
 * those of a memfd that stays open: a software device can then map them into its peers, and need
 * not move them from under io_uring.
 */
struct vb_nvme_region {
	uint8_t *base;
	size_t size;
	int fd;	       /* -1 for private memory */
	bool borrowed; /* the pages are another region's */
	struct ibv_mr *mr;
};

int vb_nvme_region_map(struct vb_nvme_region *region, size_t size);
int vb_nvme_region_register(struct vb_nvme_region *region, struct ibv_pd *pd, int access);
/* The same pages, for another registration. `lender` must outlive it. */
struct vb_nvme_region vb_nvme_region_borrow(const struct vb_nvme_region *lender);
void vb_nvme_region_deregister(struct vb_nvme_region *region);
void vb_nvme_region_free(struct vb_nvme_region *region);

static inline struct ibv_sge vb_nvme_region_sge(const struct vb_nvme_region *region,
						const void *data, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)data, length, region->mr->lkey };
}

/* An RC QP with a CQ for each direction, both on one non-blocking channel. */
struct vb_nvme_qp {
	struct rdma_cm_id *id;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	unsigned inline_flag; /* IBV_SEND_INLINE if the device has the room that was asked for */
};

/* `qp` is zeroed but for its id. Whatever the result, vb_nvme_qp_destroy cleans up. */
int vb_nvme_qp_create(struct vb_nvme_qp *qp, struct ibv_pd *pd, struct ibv_qp_cap cap);

/* Disconnects, and destroys the id too. */
void vb_nvme_qp_destroy(struct vb_nvme_qp *qp);

/* Makes the next completion wake the channel. Poll once more before sleeping. */
int vb_nvme_qp_arm(struct vb_nvme_qp *qp);

/* Empties the channel after a wake-up. */
int vb_nvme_qp_clear(struct vb_nvme_qp *qp);

/* As poll(2), until a time on the clock or VB_NEVER. */
int vb_nvme_poll_until(struct pollfd *fds, size_t count, vb_time deadline);

/* Returns a non-blocking channel, or NULL with errno set. */
struct rdma_event_channel *vb_nvme_events_open(void);

/* An event that has been acknowledged already, so that its id may be destroyed. */
struct vb_nvme_event {
	struct rdma_cm_event cm;
	uint8_t private_data[UINT8_MAX]; /* zeroes follow what came */
};

/* Returns -EAGAIN if there is none. */
int vb_nvme_event_get(struct rdma_event_channel *channel, struct vb_nvme_event *event);

/*
 * Spends one round of polling that found nothing, and says whether another is worth it: waking
 * costs more than a busy peer takes to answer. Set `*idle_since` to 0 whenever there was work.
 */
bool vb_nvme_keep_polling(vb_time *idle_since);
