#include "nvme/rdma.h"

#include "util/log.h"
#include "util/memfd.h"
#include "util/spin.h"
#include "util/std_fds.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* It ends in sleep and never in sched_yield, which gives a busy neighbour a whole time slice. */
#define POLL_TIME (100 * VB_US)

int vb_nvme_region_map(struct vb_nvme_region *region, size_t size)
{
	void *base;
	int fd, err;

	size = vb_align_up(size, (uint64_t)sysconf(_SC_PAGESIZE));
	vb_std_fds_reserve();
	/* 'ulimit -f' limits a memfd too. */
	fd = vb_memfd_create("verbena-nvme", size);
	base = mmap(NULL, size, PROT_READ | PROT_WRITE,
		    fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, VB_MAX(fd, -1), 0);
	if (base != MAP_FAILED) {
		*region =
			(struct vb_nvme_region){ .base = base, .size = size, .fd = VB_MAX(fd, -1) };
		return 0;
	}
	err = vb_negative_errno(errno);
	if (fd >= 0)
		close(fd);
	return err;
}

struct vb_nvme_region vb_nvme_region_borrow(const struct vb_nvme_region *lender)
{
	return (struct vb_nvme_region){ .base = lender->base,
					.size = lender->size,
					.borrowed = true };
}

int vb_nvme_region_register(struct vb_nvme_region *region, struct ibv_pd *pd, int access)
{
	region->mr = ibv_reg_mr(pd, region->base, region->size, access | IBV_ACCESS_LOCAL_WRITE);
	return region->mr ? 0 : vb_negative_errno(errno);
}

void vb_nvme_region_deregister(struct vb_nvme_region *region)
{
	if (region->mr)
		ibv_dereg_mr(region->mr);
	region->mr = NULL;
}

void vb_nvme_region_free(struct vb_nvme_region *region)
{
	vb_nvme_region_deregister(region);
	if (region->base && !region->borrowed) {
		munmap(region->base, region->size);
		if (region->fd >= 0)
			close(region->fd);
	}
	region->base = NULL;
}

static int set_nonblocking(int fd)
{
	return fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static bool create_cqs(struct vb_nvme_qp *qp, const struct ibv_qp_cap *cap)
{
	struct ibv_context *verbs = qp->id->verbs;

	qp->channel = ibv_create_comp_channel(verbs);
	if (!qp->channel || set_nonblocking(qp->channel->fd) < 0)
		return false;
	qp->send_cq = ibv_create_cq(verbs, (int)cap->max_send_wr, NULL, qp->channel, 0);
	if (qp->send_cq)
		qp->recv_cq = ibv_create_cq(verbs, (int)cap->max_recv_wr, NULL, qp->channel, 0);
	return qp->recv_cq;
}

int vb_nvme_qp_create(struct vb_nvme_qp *qp, struct ibv_pd *pd, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attr = { .cap = cap, .qp_type = IBV_QPT_RC };

	if (!create_cqs(qp, &cap))
		return vb_negative_errno(errno);
	attr.send_cq = qp->send_cq;
	attr.recv_cq = qp->recv_cq;
	if (rdma_create_qp(qp->id, pd, &attr) == 0) {
		qp->inline_flag = IBV_SEND_INLINE;
		return 0;
	}
	attr.cap = cap;
	attr.cap.max_inline_data = 0;
	return rdma_create_qp(qp->id, pd, &attr) ? vb_negative_errno(errno) : 0;
}

void vb_nvme_qp_destroy(struct vb_nvme_qp *qp)
{
	if (qp->id && qp->id->qp) {
		rdma_disconnect(qp->id);
		rdma_destroy_qp(qp->id);
	}
	if (qp->recv_cq)
		ibv_destroy_cq(qp->recv_cq);
	if (qp->send_cq)
		ibv_destroy_cq(qp->send_cq);
	if (qp->channel)
		ibv_destroy_comp_channel(qp->channel);
	if (qp->id)
		rdma_destroy_id(qp->id);
	memset(qp, 0, sizeof(*qp));
}

int vb_nvme_qp_arm(struct vb_nvme_qp *qp)
{
	return ibv_req_notify_cq(qp->send_cq, 0) || ibv_req_notify_cq(qp->recv_cq, 0) ? -EIO : 0;
}

int vb_nvme_qp_clear(struct vb_nvme_qp *qp)
{
	struct ibv_cq *cq;
	void *context;

	while (ibv_get_cq_event(qp->channel, &cq, &context) == 0)
		ibv_ack_cq_events(cq, 1);
	return errno == EAGAIN || errno == EINTR ? 0 : vb_negative_errno(errno);
}

int vb_nvme_poll_until(struct pollfd *fds, size_t count, vb_time deadline)
{
	vb_time left = deadline - vb_now();
	struct timespec timeout = { 0 };

	if (left > 0)
		timeout = (struct timespec){ left / VB_SECOND, left % VB_SECOND };
	return ppoll(fds, count, deadline == VB_NEVER ? NULL : &timeout, NULL);
}

struct rdma_event_channel *vb_nvme_events_open(void)
{
	struct rdma_event_channel *channel;

	vb_std_fds_reserve();
	channel = rdma_create_event_channel();
	if (channel && set_nonblocking(channel->fd) < 0) {
		rdma_destroy_event_channel(channel);
		return NULL;
	}
	return channel;
}

int vb_nvme_event_get(struct rdma_event_channel *channel, struct vb_nvme_event *event)
{
	struct rdma_conn_param *param = &event->cm.param.conn;
	struct rdma_cm_event *got;

	if (rdma_get_cm_event(channel, &got))
		return errno == EINTR ? -EAGAIN : vb_negative_errno(errno);
	*event = (struct vb_nvme_event){ .cm = *got };
	if (param->private_data)
		memcpy(event->private_data, param->private_data, param->private_data_len);
	param->private_data = event->private_data;
	rdma_ack_cm_event(got);
	return 0;
}

bool vb_nvme_keep_polling(vb_time *idle_since)
{
	vb_time now = vb_now();

	if (!*idle_since)
		*idle_since = now;
	vb_cpu_relax();
	return now - *idle_since < POLL_TIME;
}
