#include "rig.h"

#include <stdlib.h>

#define QUEUE_MEM_BYTES (512 * 1024)

static void must(bool condition)
{
	if (!condition)
		abort();
}

static void ignore_qp(struct vb_qp *qp VB_UNUSED)
{
}

static void ignore_change(struct vb_qp *qp VB_UNUSED, enum ibv_qp_state from VB_UNUSED)
{
}

static int give_transport(struct vb_hca *hca VB_UNUSED, struct vb_qp *qp)
{
	static const struct vb_qp_ops transport = {
		.send = ignore_qp,
		.changed = ignore_change,
		.detach = ignore_qp,
	};

	qp->ops = &transport;
	qp->transport_data = qp;
	return 0;
}

static void note_event(struct vb_hca *hca, const struct vb_event *event)
{
	vb_container_of(hca, struct rig, hca)->events |= 1U << event->type;
}

static bool always_alive(struct vb_queue_mem_ref *mem_ref VB_UNUSED,
			 vb_process_id process VB_UNUSED)
{
	return true;
}

static void ignore_view(struct vb_queue_mem_ref *mem_ref VB_UNUSED)
{
}

static void open_hca(struct rig *rig)
{
	static const struct vb_queue_mem_ref_ops ref_ops = { .alive = always_alive,
							     .wake_owner = ignore_view };
	static const struct vb_hca_ops ops = { .connect = give_transport, .event = note_event };
	void *queue_mem = aligned_alloc(4096, QUEUE_MEM_BYTES);

	must(queue_mem);
	memset(queue_mem, 0, QUEUE_MEM_BYTES);
	rig->hca.mem_ref = (struct vb_queue_mem_ref){
		.queue_mem = queue_mem,
		.self = 0x101,
		.ops = &ref_ops,
		.atomic_locks = rig->atomic_locks,
	};
	rig->hca.ops = &ops;
	rig->hca.kind = VB_KIND_IWARP;
	must(vb_hca_init(&rig->hca, QUEUE_MEM_BYTES) == 0);
	vb_pd_init(&rig->pd, &rig->hca, 1);
	vb_pd_init(&rig->other_pd, &rig->hca, 2);
}

static void register_memory(struct rig *rig)
{
	struct vb_region region = { (uintptr_t)rig->memory, rig->size, RIG_IOVA,
				    IBV_ACCESS_LOCAL_WRITE };

	must(vb_mr_init(&rig->regions[RIG_LOCAL_ONLY], &rig->pd, &region) == 0);
	region.access |=
		IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	must(vb_mr_init(&rig->regions[RIG_OPEN], &rig->pd, &region) == 0);
	must(vb_mr_init(&rig->regions[RIG_OTHER_PD], &rig->other_pd, &region) == 0);
}

static void open_qp(struct rig *rig, const struct vb_mpa_terms *terms)
{
	struct vb_qp_attr shape = {
		.type = IBV_QPT_RC,
		.send_cq = &rig->cq,
		.recv_cq = &rig->cq,
		.cap = { RIG_DEPTH, RIG_DEPTH, 4, 1, 64 },
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR, .max_dest_rd_atomic = terms->ird };

	must(vb_cq_init(&rig->cq, &rig->hca, &(struct vb_cq_attr){ .capacity = 2 * RIG_DEPTH }) ==
	     0);
	must(vb_qp_init(&rig->qp, &rig->pd, &shape) == 0);
	must(vb_qp_modify(&rig->qp, &attr, IBV_QP_STATE | IBV_QP_MAX_DEST_RD_ATOMIC) == 0);
	attr.qp_state = IBV_QPS_RTS;
	must(vb_qp_modify(&rig->qp, &attr, IBV_QP_STATE) == 0);
}

struct rig *rig_new(const struct vb_mpa_terms *terms, uint32_t size)
{
	struct rig *rig = aligned_alloc(alignof(struct rig), sizeof(*rig));
	uint8_t *memory = calloc(1, size + 2 * RIG_GUARD);

	must(rig && memory);
	memset(rig, 0, sizeof(*rig));
	rig->size = size;
	rig->memory = memory + RIG_GUARD;
	open_hca(rig);
	register_memory(rig);
	open_qp(rig, terms);
	vb_iwarp_init(&rig->conn, &rig->qp, terms);
	return rig;
}

void rig_free(struct rig *rig)
{
	must(rig_is_zero(rig->memory - RIG_GUARD, RIG_GUARD));
	must(rig_is_zero(rig->memory + rig->size, RIG_GUARD));
	vb_iwarp_fini(&rig->conn);
	vb_qp_fini(&rig->qp);
	vb_cq_fini(&rig->cq);
	vb_hca_fini(&rig->hca);
	free(rig->hca.mem_ref.queue_mem);
	free(rig->memory - RIG_GUARD);
	free(rig);
}

struct ibv_sge rig_sge(const struct rig *rig, uint32_t offset, uint32_t length)
{
	return (struct ibv_sge){ RIG_IOVA + offset, length, rig->regions[RIG_LOCAL_ONLY].key };
}

int rig_post_recv(struct rig *rig, uint32_t offset, uint32_t length)
{
	struct ibv_sge sge = rig_sge(rig, offset, length);
	struct ibv_recv_wr wr = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 }, *bad;

	return vb_qp_post_recv(&rig->qp, &wr, &bad);
}

struct ibv_send_wr rig_request(const struct rig *rig, enum ibv_wr_opcode opcode,
			       struct ibv_sge *sge)
{
	struct ibv_send_wr wr = {
		.wr_id = sge->addr - RIG_IOVA,
		.sg_list = sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = sge->addr;
		wr.wr.atomic.rkey = rig->regions[RIG_OPEN].key;
	} else {
		wr.wr.rdma.remote_addr = sge->addr;
		wr.wr.rdma.rkey = rig->regions[RIG_OPEN].key;
	}
	return wr;
}

int rig_post(struct rig *rig, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	bool push;

	return vb_sq_post(&rig->qp, wr, &bad, &push);
}

size_t rig_output(struct rig *rig, uint8_t *bytes, size_t room)
{
	static struct vb_fpdu_batch batch;
	static uint8_t flat[VB_BATCH_MAX_BYTES];
	size_t total = 0, taken;

	do {
		vb_iwarp_gather(&rig->conn, &batch);
		if (batch.length == 0)
			break;
		taken = VB_MIN(batch.length, room - total);
		vb_fpdu_batch_copy_rest(&batch, 0, flat);
		memcpy(bytes + total, flat, taken);
		vb_iwarp_sent(&rig->conn, &batch, taken);
		total += taken;
	} while (taken == batch.length);
	return total;
}

int rig_poll(struct rig *rig, int most, struct ibv_wc *wc)
{
	vb_hca_process_events(&rig->hca);
	return vb_cq_poll(&rig->cq, most, wc, NULL);
}

bool rig_is_zero(const uint8_t *bytes, size_t length)
{
	return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}
