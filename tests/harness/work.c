/* Posting, polling and events on an end, through either of the two interfaces. */
#include "suite.h"

struct ibv_sge sge_at(const struct end *end, uint32_t offset, uint32_t length)
{
	return (struct ibv_sge){ end->self.buffer + offset, length, end->lkey };
}

struct work work_for(const struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct work work = {
		.wr = { .wr_id = 1,
			.num_sge = 1,
			.opcode = opcode,
			.send_flags = IBV_SEND_SIGNALED },
		.sge = { sge_at(end, 0, length) },
	};

	if (end->spec.type == IBV_QPT_UD) {
		work.wr.wr.ud.ah = end->ah;
		work.wr.wr.ud.remote_qpn = end->peer.qpn;
		work.wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		work.wr.wr.atomic.remote_addr = end->peer.buffer;
		work.wr.wr.atomic.rkey = end->peer.key;
		work.wr.wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		work.wr.wr.atomic.swap = 1;
	} else {
		work.wr.wr.rdma.remote_addr = end->peer.buffer;
		work.wr.wr.rdma.rkey = end->peer.key;
	}
	return work;
}

static void build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, wr->invalidate_rkey);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				      wr->wr.atomic.compare_add, wr->wr.atomic.swap);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					wr->wr.atomic.compare_add);
		break;
	case IBV_WR_LOCAL_INV:
		ibv_wr_local_inv(qp, wr->invalidate_rkey);
		break;
	case IBV_WR_BIND_MW:
		ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
		break;
	default:
		abort();
	}
}

static void build_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;
	struct ibv_data_buf pieces[SGES];

	for (int i = 0; i < wr->num_sge && i < SGES; i++)
		pieces[i] = (struct ibv_data_buf){ (void *)(uintptr_t)sge[i].addr, sge[i].length };
	if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge == 1)
		ibv_wr_set_inline_data(qp, pieces[0].addr, pieces[0].length);
	else if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
	else if (wr->num_sge == 1)
		ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, sge);
}

int post_directly(struct end *end, struct work *work)
{
	struct ibv_send_wr *wr = &work->wr, *bad = NULL;
	struct ibv_qp_ex *qp;
	int err;

	wr->sg_list = work->sge;
	if (!end->spec.extended) {
		err = ibv_post_send(end->qp, wr, &bad);
		return err && bad != wr ? EBADMSG : err;
	}
	qp = ibv_qp_to_qp_ex(end->qp);
	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	build_operation(qp, wr);
	if (end->spec.type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (wr->opcode != IBV_WR_LOCAL_INV && wr->opcode != IBV_WR_BIND_MW)
		build_data(qp, wr);
	return ibv_wr_complete(qp);
}

static int do_post(void *object, void *args)
{
	return post_directly(object, args);
}

int try_post(struct end *end, struct work work)
{
	return on_node(end, do_post, &work);
}

void post(struct end *end, struct work work)
{
	assert_ok(try_post(end, work));
}

struct ibv_wc perform(struct end *end, struct work work)
{
	post(end, work);
	return expect_completion(end, work.wr.wr_id, IBV_WC_SUCCESS);
}

int receive_directly(struct end *end, struct receive *receive)
{
	struct ibv_recv_wr wr = { receive->id, NULL, receive->sge, receive->count }, *bad = NULL;
	int err = end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
			   : ibv_post_recv(end->qp, &wr, &bad);

	return err && bad != &wr ? EBADMSG : err;
}

static int do_receive(void *object, void *args)
{
	return receive_directly(object, args);
}

int try_receive(struct end *end, struct receive receive)
{
	return on_node(end, do_receive, &receive);
}

void post_receive(struct end *end, uint64_t id, uint32_t offset, uint32_t length)
{
	assert_ok(try_receive(end, (struct receive){ id, 1, { sge_at(end, offset, length) } }));
}

static int poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
	struct ibv_poll_cq_attr attr = { 0 };
	int err = ibv_start_poll(cq, &attr);

	if (err)
		return err == ENOENT ? 0 : -1;
	*wc = (struct ibv_wc){ .wr_id = cq->wr_id, .status = cq->status };
	wc->qp_num = ibv_wc_read_qp_num(cq);
	if (wc->status == IBV_WC_SUCCESS) {
		wc->opcode = ibv_wc_read_opcode(cq);
		wc->byte_len = ibv_wc_read_byte_len(cq);
		wc->wc_flags = ibv_wc_read_wc_flags(cq);
		wc->src_qp = ibv_wc_read_src_qp(cq);
		wc->slid = ibv_wc_read_slid(cq);
		wc->sl = ibv_wc_read_sl(cq);
		wc->dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
		if (wc->wc_flags & IBV_WC_WITH_IMM)
			wc->imm_data = ibv_wc_read_imm_data(cq);
		if (wc->wc_flags & IBV_WC_WITH_INV)
			wc->invalidated_rkey = ibv_wc_read_invalidated_rkey(cq);
	}
	ibv_end_poll(cq);
	return 1;
}

int wait_directly(struct end *end, struct ibv_wc *wc, int milliseconds)
{
	int64_t deadline = now_ms() + milliseconds;

	for (unsigned tries = 0;; tries++) {
		bool late = now_ms() > deadline;
		int found = end->spec.extended ? poll_extended((struct ibv_cq_ex *)end->cq, wc)
					       : ibv_poll_cq(end->cq, 1, wc);

		if (found)
			return found == 1 ? 0 : EIO;
		if (late)
			return ETIMEDOUT;
		if (tries > 20)
			usleep(30);
	}
}

struct wait {
	int milliseconds;
	struct ibv_wc wc;
	enum ibv_event_type type;
};

static int do_wait(void *object, void *args)
{
	struct wait *wait = args;

	return wait_directly(object, &wait->wc, wait->milliseconds);
}

struct ibv_wc next_completion(struct end *end)
{
	struct wait wait = { .milliseconds = PATIENCE_MS };
	int err = on_node(end, do_wait, &wait);

	if (err)
		fail_msg("node %d has no completion: %s", end->node, strerror(err));
	return wait.wc;
}

struct ibv_wc expect_completion(struct end *end, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion(end);

	if (wc.wr_id != id || wc.status != status)
		fail_msg("node %d: request %ju completed with '%s'; expected %ju with '%s'",
			 end->node, (uintmax_t)wc.wr_id, ibv_wc_status_str(wc.status),
			 (uintmax_t)id, ibv_wc_status_str(status));
	assert_int_equal(wc.qp_num, end->self.qpn);
	return wc;
}

void expect_no_completion(struct end *end)
{
	struct wait wait = { .milliseconds = QUIET_MS };

	if (on_node(end, do_wait, &wait) != ETIMEDOUT)
		fail_msg("node %d: request %ju completed with '%s'; expected nothing", end->node,
			 (uintmax_t)wait.wc.wr_id, ibv_wc_status_str(wait.wc.status));
}

void expect_working(struct end *from, struct end *to)
{
	fill(from, 0, 100, 99);
	fill(to, 0, 100 + headroom(), 0);
	post_receive(to, 99, 0, 100 + headroom());
	perform(from, work_for(from, IBV_WR_SEND, 100));
	expect_completion(to, 99, IBV_WC_SUCCESS);
	expect_bytes(to, headroom(), 100, 99);
}

static bool concerns(const struct ibv_async_event *event, const struct end *end)
{
	if (event->event_type == IBV_EVENT_CQ_ERR)
		return event->element.cq == end->cq;
	if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
		return event->element.srq == end->srq;
	return event->element.qp == end->qp;
}

static int do_await_event(void *object, void *args)
{
	struct wait *wait = args;
	struct ibv_async_event event;

	while (is_readable(device->async_fd, wait->milliseconds)) {
		bool found;

		if (ibv_get_async_event(device, &event))
			return errno;
		found = event.event_type == wait->type && concerns(&event, object);
		ibv_ack_async_event(&event);
		if (found)
			return 0;
	}
	return ETIMEDOUT;
}

void expect_event(struct end *end, enum ibv_event_type type)
{
	struct wait wait = { .milliseconds = PATIENCE_MS, .type = type };

	if (on_node(end, do_await_event, &wait))
		fail_msg("node %d has no event '%s'", end->node, ibv_event_type_str(type));
}

void expect_no_event(struct end *end, enum ibv_event_type type)
{
	struct wait wait = { .milliseconds = QUIET_MS, .type = type };

	if (on_node(end, do_await_event, &wait) != ETIMEDOUT)
		fail_msg("node %d has the event '%s'", end->node, ibv_event_type_str(type));
}
