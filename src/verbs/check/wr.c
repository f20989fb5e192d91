#include "verbs/check/wr.h"

#include "verbs/check/buffers.h"
#include "verbs/check/schedule.h"
#include "verbs/check/send.h"

#include <stdlib.h>

struct batch_entry {
	struct ibv_send_wr wr;
	struct ibv_sge inline_sge;
	struct ibv_data_buf
		source; /* of the inline data: the first piece, or one that is claimed */
	union {
		struct ibv_sge sges[VB_MAX_SGE];
		uint8_t data[VB_MAX_INLINE];
	};
};

/* After the first error the other calls do nothing, and ibv_wr_complete reports it. */
struct vb_check_batch {
	bool is_locked;
	int err;
	struct batch_entry *entries, *current;
	uint32_t count, room;
};

static struct vb_check_batch *batch_of(const struct ibv_qp_ex *ex)
{
	return vb_check_qp_of(ex)->batch;
}

static void refuse(struct vb_check_batch *batch, int err)
{
	batch->err = batch->err ? batch->err : err;
	batch->current = NULL;
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct vb_check_batch *batch = batch_of(ex);
	struct vb_device *device = vb_qp_of(ex)->object.device;
	int err = -vb_verb_check(device, "ibv_post_send");

	/* In a forked child the lock may be held by a thread that no longer exists. */
	if (!device->nic.inherited && pthread_mutex_lock(&vb_check_qp_of(ex)->batch_lock))
		err = EINVAL;
	else
		batch->is_locked = !device->nic.inherited;
	batch->err = err;
	batch->count = 0;
	batch->current = NULL;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct vb_check_batch *batch = batch_of(ex);

	if (!batch->is_locked)
		return;
	batch->is_locked = false;
	pthread_mutex_unlock(&vb_check_qp_of(ex)->batch_lock);
}

static int post_batch(struct vb_check_qp *qp)
{
	struct vb_check_batch *batch = qp->batch;
	struct vb_place *place = vb_place_here();
	int err = vb_send_has_room(qp, batch->count) ? 0 : ENOMEM;

	vb_regions_note_dangling();
	for (uint32_t i = 0; i < batch->count && !err; i++) {
		struct batch_entry *entry = &batch->entries[i];

		entry->inline_sge.addr = (uintptr_t)entry->data;
		entry->wr.sg_list =
			entry->wr.send_flags & IBV_SEND_INLINE ? &entry->inline_sge : entry->sges;
		err = vb_send_post(qp, &entry->wr, place, true);
		if (!err && entry->inline_sge.length)
			vb_buffers_judge_source(vb_request_on_queue(qp->requests.prev),
						entry->source.addr, entry->source.length);
	}
	vb_schedule_posted(qp, place);
	return err;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	int err = batch_of(ex)->err;

	if (!err) {
		vb_check_lock();
		err = post_batch(vb_check_qp_of(ex));
		vb_check_unlock();
	}
	wr_abort(ex);
	return vb_positive_errno(-err);
}

static void grow(struct vb_check_batch *batch)
{
	struct batch_entry *entries =
		reallocarray(batch->entries, 2 * batch->room + 1, sizeof(*entries));

	if (!entries) {
		refuse(batch, ENOMEM);
		return;
	}
	batch->entries = entries;
	batch->room = 2 * batch->room + 1;
}

/* Starts a request. After an error, what it returns is of no consequence. */
static struct ibv_send_wr *build(struct ibv_qp_ex *ex, unsigned opcode)
{
	static _Thread_local struct ibv_send_wr refused;
	struct vb_check_batch *batch = batch_of(ex);

	if (!vb_check_qp_can(&ex->qp_base, opcode, true) ||
	    (!batch->err && vb_check_qp_state(&ex->qp_base) < IBV_QPS_RTS))
		refuse(batch, EINVAL);
	else if (batch->count == vb_check_qp_of(ex)->cap.max_send_wr)
		refuse(batch, ENOMEM);
	else if (batch->count == batch->room)
		grow(batch);
	if (batch->err)
		return &refused;
	batch->current = &batch->entries[batch->count++];
	batch->current->inline_sge.length = 0;
	batch->current->wr = (struct ibv_send_wr){
		.wr_id = ex->wr_id,
		.opcode = (enum ibv_wr_opcode)opcode,
		.send_flags = ex->wr_flags & ~(unsigned)IBV_SEND_INLINE,
	};
	return &batch->current->wr;
}

static struct ibv_send_wr *build_rdma(struct ibv_qp_ex *ex, unsigned opcode, uint32_t rkey,
				      uint64_t addr)
{
	struct ibv_send_wr *wr = build(ex, opcode);

	wr->wr.rdma.remote_addr = addr;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static void build_atomic(struct ibv_qp_ex *ex, unsigned opcode, uint32_t rkey, uint64_t addr,
			 uint64_t compare_add, uint64_t swap)
{
	struct ibv_send_wr *wr = build(ex, opcode);

	wr->wr.atomic = (__typeof__(wr->wr.atomic)){ addr, compare_add, swap, rkey };
}

static void wr_send(struct ibv_qp_ex *ex)
{
	build(ex, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	build(ex, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	build(ex, IBV_WR_SEND_WITH_INV)->invalidate_rkey = key;
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header VB_UNUSED, uint16_t size VB_UNUSED,
			uint16_t mss VB_UNUSED)
{
	refuse(batch_of(ex), EOPNOTSUPP);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	build(ex, IBV_WR_LOCAL_INV)->invalidate_rkey = key;
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	build_rdma(ex, IBV_WR_RDMA_READ, rkey, addr);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	build_rdma(ex, IBV_WR_RDMA_WRITE, rkey, addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 immediate)
{
	build_rdma(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr)->imm_data = immediate;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare,
			      uint64_t swap)
{
	build_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, addr, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t add)
{
	build_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, addr, add, 0);
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, const void *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	build_atomic(ex, VB_WR_ATOMIC_WRITE, rkey, addr, value, 0);
}

static void wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, size_t length,
		     uint8_t type, uint8_t level)
{
	if (!vb_flush_is_valid(type, level, length))
		refuse(batch_of(ex), EINVAL);
	build_atomic(ex, VB_WR_FLUSH, rkey, addr, length, type | (uint64_t)level << 8);
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = build(ex, IBV_WR_BIND_MW);

	if (!mw || (info->length && !info->mr))
		refuse(batch_of(ex), EINVAL);
	wr->bind_mw = (__typeof__(wr->bind_mw)){ mw, rkey, *info };
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct batch_entry *entry = batch_of(ex)->current;

	if (entry && (ex->qp_base.qp_type != IBV_QPT_UD || !vb_ah_suits(ah, &vb_qp_of(ex)->qp)))
		refuse(batch_of(ex), EINVAL);
	else if (entry)
		entry->wr.wr.ud = (__typeof__(entry->wr.wr.ud)){ ah, qpn, qkey };
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	if (batch_of(ex)->current)
		batch_of(ex)->current->wr.qp_type.xrc.remote_srqn = srqn;
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct batch_entry *entry = batch_of(ex)->current;

	if (!entry || !(vb_opcode_carries(entry->wr.opcode) || vb_opcode_fetches(entry->wr.opcode)))
		return;
	if (count > vb_check_qp_of(ex)->cap.max_send_sge ||
	    (entry->wr.send_flags & IBV_SEND_INLINE)) {
		refuse(batch_of(ex), EINVAL);
		return;
	}
	for (size_t i = 0; i < count; i++)
		entry->sges[i] = sges[i];
	entry->wr.num_sge = (int)count;
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){ addr, length, lkey });
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *data, size_t length)
{
	struct batch_entry *entry = batch_of(ex)->current;

	if (!entry)
		return;
	if (!vb_opcode_carries(entry->wr.opcode) ||
	    (entry->wr.num_sge && !(entry->wr.send_flags & IBV_SEND_INLINE)) ||
	    length > vb_check_qp_of(ex)->cap.max_inline_data - entry->inline_sge.length) {
		refuse(batch_of(ex), EINVAL);
		return;
	}
	vb_check_lock();
	vb_buffers_lend(data, length);
	if (!entry->inline_sge.length || vb_buffers_are_claimed((uintptr_t)data, length))
		entry->source = (struct ibv_data_buf){ data, length };
	vb_check_unlock();
	if (length)
		memcpy(entry->data + entry->inline_sge.length, data, length);
	entry->inline_sge.length += (uint32_t)length;
	entry->wr.send_flags |= IBV_SEND_INLINE;
	entry->wr.num_sge = 1;
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *list)
{
	for (size_t i = 0; i < count; i++)
		wr_set_inline_data(ex, list[i].addr, list[i].length);
}

/* clang-format off */
#define WR_CALLS(each) \
	each(wr_start) each(wr_complete) each(wr_abort) each(wr_send) each(wr_send_imm) \
	each(wr_send_inv) each(wr_send_tso) each(wr_local_inv) each(wr_rdma_read) \
	each(wr_rdma_write) each(wr_rdma_write_imm) each(wr_atomic_cmp_swp) \
	each(wr_atomic_fetch_add) each(wr_bind_mw) each(wr_set_ud_addr) each(wr_set_xrc_srqn) \
	each(wr_set_sge) each(wr_set_sge_list) each(wr_set_inline_data) \
	each(wr_set_inline_data_list)
/* clang-format on */
#define SET_CALL(name) ex->name = name;

bool vb_batch_init(struct vb_check_qp *qp)
{
	struct ibv_qp_ex *ex = (struct ibv_qp_ex *)qp->ibv;
	const struct vb_check_newer_ops ours = { wr_atomic_write, wr_flush };
	char *newer = (char *)ex + offsetof(struct ibv_qp_ex, wr_abort) + sizeof(ex->wr_abort);

	qp->batch = calloc(1, sizeof(*qp->batch));
	if (!qp->batch)
		return false;
	qp->batch_lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	vb_real.qp = *ex;
	memcpy(&vb_real.newer, newer, sizeof(ours));
	WR_CALLS(SET_CALL)
	memcpy(newer, &ours, sizeof(ours));
	return true;
}

void vb_batch_fini(struct vb_check_qp *qp)
{
	if (qp->batch)
		free(qp->batch->entries);
	free(qp->batch);
}
