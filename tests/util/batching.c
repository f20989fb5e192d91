/* A server thread's scheduling policy, as requests overlap and then come singly. */
#include "util/batching.h"

#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void set_policy(int policy)
{
	assert_int_equal(sched_setscheduler(0, policy, &(struct sched_param){ 0 }), 0);
}

static int policy_after(struct vb_batching *batching, unsigned rounds, uint32_t in_flight)
{
	while (rounds--)
		vb_batching_follow(batching, in_flight);
	return sched_getscheduler(0);
}

static void it_lasts_while_requests_overlap(void **state VB_UNUSED)
{
	struct vb_batching batching = { 0 };

	set_policy(SCHED_OTHER);
	assert_int_equal(policy_after(&batching, 1000, 1), SCHED_OTHER);
	assert_int_equal(policy_after(&batching, 1, 32), SCHED_BATCH);
	assert_int_equal(policy_after(&batching, 10, 1), SCHED_BATCH);
	assert_int_equal(policy_after(&batching, 1000, 1), SCHED_OTHER);
}

static void the_users_choice_stays(void **state VB_UNUSED)
{
	struct vb_batching batching = { 0 };

	set_policy(SCHED_BATCH);
	assert_int_equal(policy_after(&batching, 1, 32), SCHED_BATCH);
	assert_int_equal(policy_after(&batching, 1000, 1), SCHED_BATCH);
	set_policy(SCHED_IDLE);
	assert_int_equal(policy_after(&batching, 1, 32), SCHED_IDLE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_lasts_while_requests_overlap),
		cmocka_unit_test(the_users_choice_stays),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
