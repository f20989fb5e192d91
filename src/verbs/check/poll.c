#include "verbs/check/poll.h"

#include "verbs/check/backlog.h"
#include "verbs/check/choice.h"
#include "verbs/check/receive.h"
#include "verbs/check/schedule.h"
#include "verbs/check/send.h"

#include <sched.h>

#include <sys/syscall.h>
#include <unistd.h>

#define LINGER_STEP (500 * VB_US)
/* A completion that comes later may still wake the program, so it is given this long. */
#define OVERDUE_AFTER VB_SECOND

/* Gives the completion back its wr_id. False if its request has gone with its QP. */
static bool retire(struct ibv_wc *wc)
{
	struct vb_check_request *request = vb_request_of_tag(wc->wr_id);

	if (!request)
		return false;
	wc->wr_id = request->wr_id;
	request->place->awaited = true;
	if (request->rq)
		vb_receive_retire(request, wc);
	else
		vb_send_retire(request);
	return true;
}

static int refill(struct vb_check_cq *cq, int most)
{
	int err = cq->count < (uint32_t)most ? vb_backlog_fetch(cq, most - (int)cq->count) : 0;

	vb_regions_note_dangling();
	if (vb_schedule_polled(cq) && !cq->count && !err)
		err = vb_backlog_fetch(cq, most);
	return err;
}

static void nap(void)
{
	vb_check_unlock();
	vb_sleep(LINGER_STEP);
	vb_check_lock();
}

/* The place of the SEND whose completion is next, if that of an answer could come before it. */
static struct vb_place *passable_send(const struct vb_check_cq *cq)
{
	const struct ibv_wc *wc = cq->count ? &vb_backlog_at(cq, 0)->wc : NULL;
	const struct vb_check_request *request = wc ? vb_request_of_tag(wc->wr_id) : NULL;

	return request && request->probed && !wc->status && wc->opcode == IBV_WC_SEND &&
			       request->qp->recv_cq == cq && request->qp->rq->count && !cq->stamped
		       ? request->place
		       : NULL;
}

/* Nothing orders a QP's two queues, and an acknowledgement may come later than the answer. */
static void let_answer_pass(struct vb_check_cq *cq)
{
	struct vb_place *place = passable_send(cq);
	vb_time until;

	if (!place || place->reorderings >= VB_PAUSES ||
	    vb_finding_is_suppressed(VB_FINDING_MISSING_FENCE, place))
		return;
	until = vb_now() + vb_choice_pause(place, place->reorderings++);
	for (; passable_send(cq) == place; nap()) {
		vb_backlog_drain(cq);
		if (vb_backlog_promote_receive(cq) || vb_now() >= until)
			return;
	}
}

/* Fills in `wc`, or if that is NULL the CQ's `current`. */
static int poll_some(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	struct vb_check_cq *cq = vb_check_cq_of(ibv);
	int err = vb_verb_check(vb_cq_of(ibv)->object.device, "ibv_poll_cq"), taken = 0;

	if (err || most <= 0)
		return -vb_positive_errno(err);
	vb_check_lock();
	err = refill(cq, most);
	let_answer_pass(cq);
	while (taken < most && cq->count) {
		struct vb_check_cqe *cqe = vb_backlog_pop(cq);

		if (!retire(&cqe->wc))
			continue;
		if (wc)
			wc[taken] = cqe->wc;
		else
			cq->current = *cqe;
		taken++;
	}
	cq->was_empty = taken < most;
	vb_check_unlock();
	/* A thread that spins here would keep the lock from one that has work. */
	if (!taken && vb_load(&vb_checker.contenders))
		sched_yield();
	return taken ? taken : -vb_positive_errno(err);
}

int vb_check_poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	return poll_some(ibv, most, wc);
}

static int next_poll(struct ibv_cq_ex *ex)
{
	int count = poll_some((struct ibv_cq *)ex, 1, NULL);

	if (count <= 0)
		return count ? -count : ENOENT;
	ex->wr_id = vb_check_cq_of(ex)->current.wc.wr_id;
	ex->status = vb_check_cq_of(ex)->current.wc.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	pthread_mutex_unlock(&vb_check_cq_of(ex)->poll_lock);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int err;

	if (attr && attr->comp_mask)
		return EINVAL;
	pthread_mutex_lock(&vb_check_cq_of(ex)->poll_lock);
	err = next_poll(ex);
	if (err)
		end_poll(ex);
	return err;
}

/* clang-format off */
#define CQE_FIELDS(each) \
	each(enum ibv_wc_opcode, opcode, wc.opcode) \
	each(uint32_t, vendor_err, wc.vendor_err) \
	each(uint32_t, byte_len, wc.byte_len) \
	each(__be32, imm_data, wc.imm_data) \
	each(uint32_t, qp_num, wc.qp_num) \
	each(uint32_t, src_qp, wc.src_qp) \
	each(unsigned, wc_flags, wc.wc_flags) \
	each(uint32_t, slid, wc.slid) \
	each(uint8_t, sl, wc.sl) \
	each(uint8_t, dlid_path_bits, wc.dlid_path_bits) \
	each(uint64_t, completion_ts, stamp) \
	each(uint64_t, completion_wallclock_ns, wallclock)
/* clang-format on */
#define DEFINE_READER(type, name, field)                                                           \
	static type read_##name(struct ibv_cq_ex *ex)                                              \
	{                                                                                          \
		return vb_check_cq_of(ex)->current.field;                                          \
	}
#define SET_READER(type, name, field) ex->read_##name = read_##name;
CQE_FIELDS(DEFINE_READER)

void vb_check_fill_cq_ops(struct ibv_cq_ex *ex)
{
	vb_real.cq = *ex;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	CQE_FIELDS(SET_READER)
}

/* Gives a completion the time to come between the program's last poll and its arming. */
static void linger(struct vb_check_cq *cq, struct vb_place *place)
{
	uint64_t bits;
	vb_time until;

	if (cq->count || place->uses >= VB_DELAYS || !(cq->awaited || cq->was_empty) ||
	    vb_finding_is_suppressed(VB_FINDING_LOST_WAKEUP, place))
		return;
	bits = vb_choice_draw(place);
	until = vb_now() + vb_choice_delay(bits, place->uses - 1);
	while (vb_backlog_fetch(cq, 1) == 0 && !cq->count && vb_now() < until)
		nap();
}

static void watch_unannounced(struct vb_check_cq *cq, struct vb_place *place)
{
	vb_backlog_drain(cq);
	vb_list_remove(&cq->on_unannounced);
	cq->unannounced = vb_check_cq_arming(cq) == VB_ARMED ? cq->count : 0;
	if (!cq->unannounced)
		return;
	cq->armed_at = place;
	cq->armed_by = (pid_t)syscall(SYS_gettid);
	cq->overdue_at = vb_now() + OVERDUE_AFTER;
	vb_list_append(&vb_checker.unannounced, &cq->on_unannounced);
	vb_check_wake_timer(cq->overdue_at);
}

int vb_check_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct vb_check_cq *cq = vb_check_cq_of(ibv);
	int err =
		vb_positive_errno(vb_verb_check(vb_cq_of(ibv)->object.device, "ibv_req_notify_cq"));
	struct vb_place *place;

	if (err || !ibv->channel)
		return err;
	vb_check_lock();
	place = vb_place_here();
	vb_schedule_release_all();
	if (vb_check_cq_arming(cq) == VB_UNARMED)
		linger(cq, place);
	err = vb_real.verbs.context.ops.req_notify_cq(ibv, solicited_only);
	watch_unannounced(cq, place);
	cq->was_empty = false;
	vb_check_unlock();
	return err;
}

static void wake_sleeper(struct vb_check_cq *cq)
{
	const struct ibv_wc *wc = &vb_backlog_at(cq, 0)->wc;
	const struct vb_check_request *request = vb_request_of_tag(wc->wr_id);
	struct vb_finding finding = {
		.kind = VB_FINDING_LOST_WAKEUP,
		.place = cq->armed_at,
		.place_label = "armed at",
		.other_label = "posted at",
		.qpn = wc->qp_num,
		.text = "the program sleeps for a completion that came before the CQ was armed, "
			"and so raised no event",
	};

	if (!request)
		return;
	finding.other = request->place;
	finding.request = vb_request_name(request);
	finding.wr_id = request->wr_id;
	finding.request_length = request->length;
	vb_finding_report(&finding);
	vb_check_cq_fire(cq);
}

vb_time vb_poll_find_sleepers(vb_time now)
{
	vb_time next = VB_NEVER;

	vb_list_for_each_safe(node, &vb_checker.unannounced) {
		struct vb_check_cq *cq = vb_container_of(node, struct vb_check_cq, on_unannounced);

		if (cq->overdue_at <= now) {
			if (vb_check_cq_arming(cq) == VB_ARMED &&
			    vb_thread_may_await(cq->armed_by, cq->ibv->channel->fd))
				wake_sleeper(cq);
			cq->overdue_at = now + OVERDUE_AFTER;
		}
		if (vb_check_cq_arming(cq) == VB_ARMED)
			next = VB_MIN(next, cq->overdue_at);
		else
			vb_list_remove(node);
	}
	return next;
}
