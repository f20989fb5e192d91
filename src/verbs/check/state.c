#include "verbs/check/state.h"

#include "core/receive.h"

#include <time.h>

#define LOCK_PATIENCE_S 5

bool vb_checking;
_Thread_local bool vb_check_inside;
struct vb_checker vb_checker;
struct vb_check_real vb_real;

void vb_check_lock(void)
{
	vb_check_inside = true;
	if (vb_likely(pthread_mutex_trylock(&vb_checker.lock) == 0))
		return;
	atomic_fetch_add(&vb_checker.contenders, 1);
	pthread_mutex_lock(&vb_checker.lock);
	atomic_fetch_sub(&vb_checker.contenders, 1);
}

bool vb_check_lock_or_give_up(void)
{
	struct timespec deadline;

	if (vb_check_inside)
		return false;
	vb_check_inside = true;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += LOCK_PATIENCE_S;
	atomic_fetch_add(&vb_checker.contenders, 1);
	vb_check_inside = pthread_mutex_timedlock(&vb_checker.lock, &deadline) == 0;
	atomic_fetch_sub(&vb_checker.contenders, 1);
	return vb_check_inside;
}

void vb_check_unlock(void)
{
	pthread_mutex_unlock(&vb_checker.lock);
	vb_check_inside = false;
}

void vb_check_wake_timer(vb_time deadline)
{
	if (deadline >= vb_checker.timer_at)
		return;
	vb_checker.timer_at = deadline;
	pthread_cond_signal(&vb_checker.timer_wanted);
}

void vb_checker_reset(void)
{
	pthread_condattr_t monotonic;

	vb_checker =
		(struct vb_checker){ .lock = PTHREAD_MUTEX_INITIALIZER, .seed = vb_checker.seed };
	vb_list_init(&vb_checker.records);
	vb_list_init(&vb_checker.sends);
	vb_list_init(&vb_checker.receives);
	vb_list_init(&vb_checker.holding);
	vb_list_init(&vb_checker.unannounced);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&vb_checker.timer_wanted, &monotonic);
}

void vb_check_record_add(struct vb_check_record *record, enum vb_check_type type,
			 struct vb_object *object)
{
	*record = (struct vb_check_record){ .type = type,
					    .object = object,
					    .created_at = vb_place_here() };
	vb_list_append(&vb_checker.records, &record->link);
	object->check = record;
}

void vb_check_cq_fire(struct vb_check_cq *cq)
{
	struct vb_cq *core = &vb_cq_of(cq->ibv)->cq;

	vb_cq_notify(&core->hca->mem_ref, core->shared, true);
}
