#include "verbs/check/schedule.h"

#include "verbs/check/backlog.h"
#include "verbs/check/choice.h"
#include "verbs/check/guard.h"

/* Copies of requests that are not probed stay within a processor's own cache. */
#define MOST_HELD_BYTES (256 << 10)
#define MOST_PROBED_BYTES (64 << 20)
#define MOST_PATIENCE 32
/* For how long, at a place's first post, other threads' polls do not count. */
#define POSTER_GRACE (8 * VB_MS)
#define RETRY_DELAY VB_MS

static void update_holding(struct vb_check_qp *qp)
{
	if (!qp->held && !qp->overtaking.repeat_at)
		vb_list_remove(&qp->on_holding);
}

void vb_schedule_hold(struct vb_check_request *request, uint64_t bits)
{
	struct vb_check_qp *qp = request->qp;
	const struct vb_place *place = request->place;
	const struct vb_check_request *before = vb_request_on_queue(request->on_queue.prev);

	request->held = true;
	request->patience = 0;
	request->posted_by.tid = 0;
	qp->held_reads += request->opcode == IBV_WR_RDMA_READ;
	/* Reading the clock would be a good part of a small request's cost. */
	if (qp->held && !request->probed && before->place == place) {
		request->deadline = before->deadline;
		return;
	}
	request->others_from = vb_now();
	request->deadline = request->others_from + vb_choice_delay(bits, place->expiries);
	if (request->probed) {
		request->patience = (uint8_t)(2 + (bits >> 16) % MOST_PATIENCE);
		request->poster = __builtin_thread_pointer();
		request->others_from += POSTER_GRACE / (vb_time)place->uses;
	}
	if (place->uses <= VB_DELAYS)
		request->posted_by = vb_thread_mark_self();
	if (!qp->held)
		qp->held = request;
	vb_list_remove(&qp->on_holding);
	vb_list_append(&vb_checker.holding, &qp->on_holding);
	if (place->expiries < VB_DELAYS || request->probed)
		vb_check_wake_timer(request->deadline);
}

/* The device may read the buffer from now on, so this is when it must be as it was posted. */
static void let_go(struct vb_check_request *request, bool is_sending)
{
	struct vb_check_qp *qp = request->qp;

	if (is_sending)
		vb_guard_verify(request, request->length);
	else
		vb_guard_lift(request);
	if (vb_opcode_carries(request->opcode))
		vb_request_drop_regions(request);
	request->held = false;
	qp->held_reads -= request->opcode == IBV_WR_RDMA_READ;
	qp->send_cq->awaited += request->signaled;
	qp->held = vb_request_next(request);
}

/* The program was told that these were accepted, so a refusal can only be a completion. */
static void post_chain(struct vb_check_qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	for (; wr && vb_real.verbs.context.ops.post_send(qp->ibv, wr, &bad); wr = bad->next)
		vb_backlog_invent(vb_request_of_tag(bad->wr_id), IBV_WC_LOC_QP_OP_ERR);
}

/*
 * A responder may execute a READ again when it is retransmitted, after later requests. That is how
 * a SEND or WRITE without a fence passes it here: the READ runs, then its follower, and after a
 * pause the READ once more. An error thus has the effects that it would have had in order. The
 * completions of the first two are hidden, so they must raise no event.
 */
static bool may_be_overtaken(const struct vb_check_request *read,
			     const struct vb_check_request *next)
{
	const struct vb_check_qp *qp = read->qp;

	return read->probed && read->opcode == IBV_WR_RDMA_READ && read->length && next &&
	       vb_opcode_carries(next->opcode) && !(next->wr.send_flags & IBV_SEND_FENCE) &&
	       (read->signaled || next->signaled) && !qp->overtaking.repeat &&
	       !(qp->signals_all && qp->send_cq->ibv->channel) && qp->count < qp->cap.max_send_wr &&
	       qp->send_cq->demand < (uint32_t)qp->send_cq->ibv->cqe &&
	       !vb_finding_is_suppressed(VB_FINDING_MISSING_FENCE, next->place);
}

static bool begin_overtaking(struct vb_check_request *read, struct vb_check_request *follower)
{
	struct vb_check_qp *qp = read->qp;
	struct vb_check_request *repeat =
		vb_request_new(read->opcode, read->wr_id, read->segment_count, read->place);
	vb_time pause = vb_choice_pause(read->place, read->place->overtakings++);

	if (!repeat)
		return false;
	repeat->qp = qp;
	repeat->wr = read->wr;
	repeat->wr.wr_id = vb_request_tag(repeat);
	repeat->wr.next = NULL;
	repeat->wr.send_flags = IBV_SEND_SIGNALED;
	repeat->wr.sg_list =
		memcpy(repeat->sges, read->sges, read->segment_count * sizeof(*read->sges));
	read->wr.send_flags &= ~(unsigned)IBV_SEND_SIGNALED;
	follower->wr.send_flags &= ~(unsigned)IBV_SEND_SIGNALED;
	qp->overtaking = (struct vb_overtaking){ read, follower, repeat, vb_now() + pause };
	vb_check_wake_timer(qp->overtaking.repeat_at);
	return true;
}

static void end_pause(struct vb_check_qp *qp)
{
	struct vb_overtaking *overtaking = &qp->overtaking;

	if (!overtaking->repeat_at)
		return;
	overtaking->repeat_at = 0;
	post_chain(qp, &overtaking->repeat->wr);
}

/* A repeated READ has a slot that the program does not know of, until its completion is fetched. */
static uint64_t room_in_device(struct vb_check_qp *qp)
{
	uint64_t oldest = vb_request_on_queue(qp->requests.next)->position;

	if (vb_unlikely(qp->overtaking.repeat) && qp->count == qp->cap.max_send_wr)
		vb_backlog_drain(qp->send_cq);
	return qp->cap.max_send_wr - (qp->held->position - oldest) - !!qp->overtaking.repeat;
}

/* Gives the device the held requests up to `last`, or fewer if one is overtaken on the way. */
static void release_through(struct vb_check_qp *qp, const struct vb_check_request *last,
			    bool may_overtake)
{
	bool is_sending = vb_check_qp_state(qp->ibv) == IBV_QPS_RTS;
	struct vb_check_request *first = qp->held, *request = NULL;
	struct ibv_send_wr *chain = NULL, **end = &chain;

	for (uint64_t room = room_in_device(qp); room && request != last; room--) {
		request = qp->held;
		if (may_overtake && is_sending &&
		    may_be_overtaken(request, vb_request_next(request)) &&
		    begin_overtaking(request, vb_request_next(request)))
			last = vb_request_next(request);
		let_go(request, is_sending);
		*end = &request->wr;
		end = &request->wr.next;
	}
	*end = NULL;
	post_chain(qp, chain);
	for (; first != qp->held; first = vb_request_next(first))
		vb_request_drop_copy(first);
	update_holding(qp);
}

static struct vb_check_request *newest_of(const struct vb_check_qp *qp)
{
	return vb_request_on_queue(qp->requests.prev);
}

void vb_schedule_release(struct vb_check_qp *qp)
{
	end_pause(qp);
	if (qp->held)
		release_through(qp, newest_of(qp), false);
	update_holding(qp);
}

static struct vb_check_qp *qp_on_holding(struct vb_list *node)
{
	return vb_container_of(node, struct vb_check_qp, on_holding);
}

static bool can_release(const struct vb_check_qp *qp)
{
	return qp->held && !qp->overtaking.repeat_at;
}

/* Newest first, since nothing orders the requests of two QPs. */
void vb_schedule_release_all(void)
{
	for (struct vb_list *node = vb_checker.holding.prev, *prev; node != &vb_checker.holding;
	     node = prev) {
		prev = node->prev;
		if (can_release(qp_on_holding(node)))
			release_through(qp_on_holding(node), newest_of(qp_on_holding(node)), true);
	}
}

void vb_schedule_posted(struct vb_check_qp *qp, struct vb_place *place)
{
	size_t most = place->uses <= VB_PROBED_AT_FIRST ? MOST_PROBED_BYTES : MOST_HELD_BYTES;

	/* A bug that is known and suppressed must not spoil what is sent, either. */
	if (vb_finding_is_suppressed(VB_FINDING_SEND_BUFFER_CHANGED, place))
		vb_schedule_release(qp);
	/* This place never waits for its requests. It may be spinning on memory for an answer. */
	if (can_release(qp) && place->expiries >= VB_DELAYS && !newest_of(qp)->probed)
		release_through(qp, newest_of(qp), true);
	while (vb_checker.held_bytes > most && can_release(qp) && qp->held != newest_of(qp) &&
	       !qp->overtaking.repeat)
		release_through(qp, qp->held, true);
	/* The timer was not told, if the place had been expected to go at once. */
	if (qp->held)
		vb_check_wake_timer(qp->held->deadline);
}

/* Releases all before the first that is probed. */
static bool release_impatient(struct vb_check_qp *qp)
{
	struct vb_check_request *last = NULL;

	for (struct vb_check_request *next = qp->held; next && !next->patience;
	     next = vb_request_next(next))
		last = next;
	if (last)
		release_through(qp, last, true);
	return last != NULL;
}

/* Releases no more than the program needs for one completion. */
static bool try_patience(struct vb_check_qp *qp)
{
	struct vb_check_request *last = qp->held;

	if ((last->poster != __builtin_thread_pointer() &&
	     (vb_now() < last->others_from || vb_thread_is_starved(&last->posted_by))) ||
	    --last->patience)
		return false;
	last->place->expiries -= last->place->expiries != 0;
	while (!last->signaled && vb_request_next(last))
		last = vb_request_next(last);
	release_through(qp, last, true);
	return true;
}

bool vb_schedule_polled(struct vb_check_cq *cq)
{
	struct vb_check_qp *chosen = NULL;
	bool released = false;

	if (vb_list_empty(&vb_checker.holding))
		return false;
	/* The program is about to sleep. */
	if (!cq->count && vb_check_cq_arming(cq) != VB_UNARMED) {
		vb_schedule_release_all();
		return true;
	}
	vb_list_for_each_safe(node, &vb_checker.holding) {
		struct vb_check_qp *qp = qp_on_holding(node);

		/* The timer's thread may have to share its processor with the one that polls. */
		if (qp->overtaking.repeat_at && qp->overtaking.repeat_at <= vb_now()) {
			end_pause(qp);
			update_holding(qp);
		}
		if (!can_release(qp))
			continue;
		if (release_impatient(qp))
			released = true;
		else if (!chosen || qp->send_cq == cq || chosen->send_cq != cq)
			chosen = qp;
	}
	/* A completion that is on its way is all that the program can expect for now. */
	return released || (chosen && !cq->count && !cq->awaited && try_patience(chosen));
}

static vb_time expire_qp(struct vb_check_qp *qp, vb_time now)
{
	struct vb_check_request *last = NULL;

	if (qp->overtaking.repeat_at > now)
		return qp->overtaking.repeat_at;
	end_pause(qp);
	for (struct vb_check_request *next = qp->held;
	     next && next->deadline <= now && !vb_thread_is_starved(&next->posted_by);
	     next = vb_request_next(next))
		last = next;
	if (last) {
		last->place->expiries += last->place->expiries < 2 * VB_DELAYS;
		release_through(qp, last, true);
	}
	update_holding(qp);
	if (qp->overtaking.repeat_at)
		return qp->overtaking.repeat_at;
	return !qp->held		  ? VB_NEVER
	       : qp->held->deadline > now ? qp->held->deadline
					  : now + RETRY_DELAY;
}

vb_time vb_schedule_expire(vb_time now)
{
	vb_time next = VB_NEVER;

	vb_list_for_each_safe(node, &vb_checker.holding) {
		vb_time deadline = expire_qp(qp_on_holding(node), now);

		next = VB_MIN(next, deadline);
	}
	return next;
}
