/* Starting the checker, its timer's thread, and the hooks of the verbs that have no table. */
#include "util/log.h"
#include "verbs/check/buffers.h"
#include "verbs/check/libc.h"
#include "verbs/check/lifetime.h"
#include "verbs/check/poll.h"
#include "verbs/check/quarantine.h"
#include "verbs/check/queues.h"
#include "verbs/check/receive.h"
#include "verbs/check/schedule.h"
#include "verbs/check/send.h"

#include <signal.h>
#include <stdio.h>

/* Another thread may be about to acknowledge an event. */
#define ACK_PATIENCE (3 * VB_SECOND)

static bool watches_exit;

__attribute__((constructor)) static void watch_exit(void)
{
	if (watches_exit || !vb_check_is_wanted())
		return;
	watches_exit = true;
	vb_libc_watch_exit();
}

/* It ends with the last context, so that a program is then as free of threads as it was. */
static void *run_timer(void *argument VB_UNUSED)
{
	pthread_setname_np(pthread_self(), "verbena-check");
	vb_check_lock();
	while (vb_checker.contexts) {
		vb_time now = vb_now(), release_at, look_at;
		struct timespec deadline;

		release_at = vb_schedule_expire(now);
		look_at = vb_poll_find_sleepers(now);
		vb_checker.timer_at = VB_MIN(release_at, look_at);
		deadline = (struct timespec){ vb_checker.timer_at / VB_SECOND,
					      vb_checker.timer_at % VB_SECOND };
		pthread_cond_timedwait(&vb_checker.timer_wanted, &vb_checker.lock, &deadline);
	}
	vb_checker.timer_runs = false;
	vb_check_unlock();
	return NULL;
}

static int start_timer(void)
{
	sigset_t all, saved;
	pthread_t thread;
	int err;

	if (vb_checker.timer_runs)
		return 0;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(&thread, NULL, run_timer, NULL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (err)
		return vb_fail(err, "cannot start the checker's thread");
	pthread_detach(thread);
	vb_checker.timer_runs = true;
	return 0;
}

static void reset(void)
{
	vb_checker_reset();
	vb_regions_reset();
	vb_requests_reset();
	vb_buffers_reset();
	vb_quarantine_reset();
}

/* What the parent's objects point to stays as it is. Its contexts serve the child too. */
static void after_fork_in_child(void)
{
	static struct vb_list *volatile parents[2];
	uint32_t contexts = vb_checker.contexts;

	parents[0] = vb_checker.records.next;
	parents[1] = vb_checker.receives.next;
	(void)parents;
	reset();
	vb_checker.contexts = contexts;
	vb_findings_forget();
}

static int start_error;

static void start(void)
{
	const struct vb_check_settings *settings;

	if (!vb_check_is_wanted())
		return;
	settings = vb_findings_init();
	if (!settings) {
		start_error = -EINVAL;
		return;
	}
	vb_checker.seed = settings->seed;
	reset();
	pthread_atfork(NULL, NULL, after_fork_in_child);
	watch_exit();
	vb_checking = true;
}

/* A forked child comes here with its first CQ, if it opens no context of its own. */
static int enter_process(int more_contexts)
{
	int err;

	vb_check_lock();
	vb_libc_own_process();
	err = start_timer();
	vb_checker.contexts += err ? 0 : (uint32_t)more_contexts;
	vb_check_unlock();
	return err;
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	int err = enter_process(0);

	return err ? vb_null_with_errno(err) : vb_check_create_cq(context, attr);
}

int vb_check_open(struct verbs_context *verbs)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ibv_context_ops *ops = &verbs->context.ops;
	int err;

	pthread_once(&once, start);
	if (!vb_checking)
		return start_error;
	err = enter_process(1);
	if (err)
		return err;
	vb_libc_watch_calls();
	vb_check_lock();
	if (!vb_real.verbs.sz)
		vb_real.verbs = *verbs;
	vb_check_unlock();
	verbs->create_cq_ex = create_cq;
	verbs->create_srq_ex = vb_check_create_srq;
	verbs->create_qp_ex = vb_check_create_qp;
	ops->post_send = vb_check_post_send;
	ops->post_recv = vb_check_post_recv;
	ops->post_srq_recv = vb_check_post_srq_recv;
	ops->poll_cq = vb_check_poll_cq;
	ops->req_notify_cq = vb_check_req_notify_cq;
	return 0;
}

/* The device must be done with memory of ours before that is freed. */
static void close_qp(struct vb_check_qp *qp)
{
	vb_lifetime_judge_qp(qp, "the device was closed");
	ibv_modify_qp(qp->ibv, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
}

static void close_records(const struct vb_context *context, enum vb_check_type type)
{
	vb_list_for_each_safe(node, &vb_checker.records) {
		struct vb_check_record *record =
			vb_container_of(node, struct vb_check_record, link);

		if (record->type != type || record->object->context != context)
			continue;
		if (type == VB_CHECK_QP)
			close_qp((struct vb_check_qp *)record);
		vb_queues_forget(record);
	}
}

void vb_check_closing(struct ibv_context *context)
{
	vb_check_lock();
	for (int type = VB_CHECK_QP; type >= VB_CHECK_REGION; type--)
		close_records(vb_context_of(context), (enum vb_check_type)type);
	vb_check_unlock();
}

void vb_check_closed(struct ibv_context *context)
{
	vb_check_lock();
	if (vb_context_of(context)->verbs.create_cq_ex == create_cq && !--vb_checker.contexts)
		pthread_cond_signal(&vb_checker.timer_wanted);
	vb_check_unlock();
}

void vb_check_registered(struct vb_object *object, struct ibv_mr *mr, uint64_t iova,
			 uint32_t access)
{
	struct vb_check_record *old;

	if (vb_check_inside)
		return;
	vb_libc_watch_calls();
	vb_check_lock();
	old = object->check;
	object->check = NULL;
	vb_regions_add(object, mr, iova, access);
	if (old) {
		vb_lifetime_replace_region((struct vb_check_region *)old,
					   (struct vb_check_region *)object->check);
		vb_queues_forget(old);
	}
	vb_check_unlock();
}

void vb_check_reregistering(struct vb_object *object)
{
	if (!object->check || object->device->nic.inherited)
		return;
	vb_check_lock();
	vb_lifetime_judge_region((struct vb_check_region *)object->check, "ibv_rereg_mr");
	vb_check_unlock();
}

/* libibverbs would wait for ever. We report that, and go on as if the events were acknowledged. */
static void await_acks(const struct vb_check_record *record, pthread_mutex_t *mutex,
		       uint32_t *acknowledged, const uint32_t *taken, const char *verb)
{
	struct vb_finding finding = { .kind = VB_FINDING_UNACKNOWLEDGED_EVENTS,
				      .place_label = "destroyed at",
				      .other = record->created_at,
				      .other_label = "made at" };
	vb_time deadline = vb_now() + ACK_PATIENCE;
	int32_t missing;

	for (;; vb_sleep(VB_MS)) {
		pthread_mutex_lock(mutex);
		missing = (int32_t)(__atomic_load_n(taken, __ATOMIC_RELAXED) - *acknowledged);
		if (missing > 0 && vb_now() >= deadline)
			break;
		pthread_mutex_unlock(mutex);
		if (missing <= 0)
			return;
	}
	*acknowledged += (uint32_t)missing;
	pthread_mutex_unlock(mutex);
	snprintf(finding.text, sizeof(finding.text),
		 "%s would wait for ever, for %d event%s that the program took and never "
		 "acknowledged",
		 verb, missing, missing == 1 ? "" : "s");
	if (record->type == VB_CHECK_QP)
		finding.qpn = vb_qp_of(record->object->memory)->ibv.qp_num;
	vb_check_lock();
	finding.place = vb_place_here();
	vb_finding_report(&finding);
	vb_check_unlock();
}

static void await_all_acks(const struct vb_check_record *record, void *ibv, const char *verb)
{
	const uint32_t *taken = &record->object->events_taken;
	struct ibv_cq *cq = ibv;
	struct ibv_srq *srq = ibv;
	struct ibv_qp *qp = ibv;

	switch (record->type) {
	case VB_CHECK_CQ:
		await_acks(record, &cq->mutex, &cq->comp_events_completed,
			   &vb_cq_of(cq)->completion_events_taken, verb);
		await_acks(record, &cq->mutex, &cq->async_events_completed, taken, verb);
		break;
	case VB_CHECK_SRQ:
		await_acks(record, &srq->mutex, &srq->events_completed, taken, verb);
		break;
	case VB_CHECK_QP:
		await_acks(record, &qp->mutex, &qp->events_completed, taken, verb);
		break;
	case VB_CHECK_REGION:
		break;
	}
}

static void judge_destruction(struct vb_object *object, const char *verb)
{
	struct vb_check_record *record = object->check;

	if (!record) {
		vb_lifetime_judge_ah(object->memory);
	} else if (record->type == VB_CHECK_REGION) {
		vb_lifetime_judge_region((struct vb_check_region *)record, verb);
	} else if (record->type == VB_CHECK_QP) {
		vb_lifetime_judge_qp((struct vb_check_qp *)record, "the QP was destroyed");
		vb_queues_prepare_reset((struct vb_check_qp *)record);
	}
}

int vb_check_destroy(struct vb_object *object, const char *verb,
		     int (*destroy)(struct vb_object *object))
{
	struct vb_check_record ended = { 0 };
	int err;

	if (vb_check_inside)
		return destroy(object);
	vb_check_lock();
	judge_destruction(object, verb);
	err = destroy(object);
	if (!err && object->check) {
		ended = *object->check;
		vb_queues_forget(object->check);
	}
	vb_check_unlock();
	if (ended.object)
		await_all_acks(&ended, object->memory, verb);
	return err;
}

int vb_check_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
		       int (*modify)(struct ibv_qp *, struct ibv_qp_attr *, int))
{
	struct vb_check_qp *qp = vb_check_qp_of(ibv);
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;
	int err;

	if (!qp || vb_check_inside)
		return modify(ibv, attr, mask);
	err = vb_positive_errno(vb_verb_check(vb_qp_of(ibv)->object.device, "ibv_modify_qp"));
	if (err)
		return err;
	vb_check_lock();
	if (to == IBV_QPS_ERR) {
		vb_lifetime_note_unfinished(qp, "the QP was disconnected or moved to ERR");
	} else if (to == IBV_QPS_RESET) {
		vb_lifetime_judge_qp(qp, "the QP was reset");
		vb_queues_prepare_reset(qp);
	} else {
		vb_schedule_release(qp);
	}
	err = modify(ibv, attr, mask);
	if (!err && to == IBV_QPS_RESET)
		vb_queues_reset(qp);
	vb_schedule_release(qp);
	vb_check_unlock();
	return vb_positive_errno(-err);
}

void vb_check_release(void)
{
	vb_check_lock();
	vb_schedule_release_all();
	vb_check_unlock();
}
