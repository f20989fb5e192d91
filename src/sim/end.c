/* Connections between simulated hosts. */
#include "sim/sim.h"

#include <errno.h>
#include <stdlib.h>

/* Packets carry this, and not a pointer that differs from run to run. */
#define BUFFER_IOVA 0x100000

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static int register_buffer(struct vb_sim_end *end, uint32_t bytes)
{
	struct vb_region region = { .length = bytes,
				    .iova = BUFFER_IOVA,
				    .access = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS };

	end->buffer = calloc(1, bytes);
	region.addr = (uintptr_t)end->buffer;
	return end->buffer ? vb_mr_init(&end->mr, &end->host->pd, &region) : -ENOMEM;
}

int vb_sim_end_init(struct vb_sim_end *end, struct vb_sim_host *host, uint32_t depth,
		    uint32_t bytes)
{
	struct vb_cq_attr cq_attr = { .capacity = 2 * (int)depth };
	struct vb_qp_attr qp_attr = { .type = IBV_QPT_RC,
				      .send_cq = &end->cq,
				      .recv_cq = &end->cq,
				      .cap = { depth, depth, 1, 1, 0 },
				      .signal_all = true };
	int err = vb_cq_init(&end->cq, &host->hca, &cq_attr);

	if (err)
		return err;
	err = vb_qp_init(&end->qp, &host->pd, &qp_attr);
	if (err) {
		vb_cq_fini(&end->cq);
		return err;
	}
	end->host = host;
	return register_buffer(end, bytes);
}

void vb_sim_end_fini(struct vb_sim_end *end)
{
	if (!end->host)
		return;
	vb_qp_fini(&end->qp);
	vb_cq_fini(&end->cq);
	if (end->mr.entry) {
		vb_mr_revoke(&end->mr);
		vb_mr_fini(&end->mr);
	}
	free(end->buffer);
}

static int bring_up(struct vb_sim_end *end, uint32_t psn)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct ibv_qp_attr attr = {
		.port_num = VB_PORT,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = { .is_global = 1, .port_num = VB_PORT, .grh.hop_limit = 64 },
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = end->peer->qp.qpn,
		.rq_psn = psn,
		.sq_psn = psn,
		.max_dest_rd_atomic = VB_MAX_RD_ATOMIC,
		.max_rd_atomic = VB_MAX_RD_ATOMIC,
		.min_rnr_timer = 12,
		.timeout = end->host->sim->ack_timeout,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int err = 0;

	memcpy(attr.ah_attr.grh.dgid.raw, &end->peer->host->address, sizeof(struct vb_addr));
	for (size_t i = 0; i < VB_LEN(steps) && !err; i++) {
		attr.qp_state = steps[i].state;
		err = vb_qp_modify(&end->qp, &attr, steps[i].mask | IBV_QP_STATE);
	}
	return err;
}

int vb_sim_connect(struct vb_sim_end *a, struct vb_sim_end *b)
{
	uint32_t psn = vb_random_next(&a->host->hca.random) & VB_PSN_MASK;
	int err;

	a->peer = b;
	b->peer = a;
	err = bring_up(a, psn);
	return err ? err : bring_up(b, psn);
}

int vb_sim_post(struct vb_sim_end *end, enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length)
{
	struct ibv_sge sge = { BUFFER_IOVA + offset, length, end->mr.key };
	struct ibv_send_wr wr = {
		.wr_id = offset, .sg_list = &sge, .num_sge = 1, .opcode = opcode
	};
	struct ibv_send_wr *bad;
	bool push = false;
	int err;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = BUFFER_IOVA;
		wr.wr.atomic.rkey = end->peer->mr.key;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = BUFFER_IOVA;
		wr.wr.rdma.rkey = end->peer->mr.key;
	}
	err = vb_sq_post(&end->qp, &wr, &bad, &push);
	if (push)
		vb_sq_push(&end->qp);
	return err;
}

int vb_sim_post_recv(struct vb_sim_end *end, uint32_t length)
{
	struct ibv_sge sge = { BUFFER_IOVA, length, end->mr.key };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	return vb_qp_post_recv(&end->qp, &wr, &bad);
}
