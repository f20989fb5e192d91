/* Timers, locks, quantities and the specification's arithmetic. */
#include "core/limits.h"
#include "util/random.h"
#include "util/spin.h"
#include "util/timer.h"
#include "util/units.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TIMERS 64

static struct vb_timer timers[TIMERS];
static vb_time due[TIMERS], last_fired;

static void fire(struct vb_timer *timer, vb_time now)
{
	vb_time *deadline = &due[timer - timers];

	assert_in_range(*deadline, last_fired, now);
	last_fired = *deadline;
	*deadline = VB_NEVER;
}

static void timers_fire_once_and_in_order(void **state VB_UNUSED)
{
	struct vb_random random = { 1 };
	struct vb_timers heap = { 0 };
	vb_time now = 0;

	for (size_t i = 0; i < TIMERS; i++) {
		timers[i].fire = fire;
		due[i] = VB_NEVER;
	}
	for (int step = 0; step < 100000; step++) {
		size_t i = vb_random_below(&random, TIMERS);
		vb_time earliest = VB_NEVER;

		due[i] = vb_random_below(&random, 4) ? now + (vb_time)vb_random_below(&random, 200)
						     : VB_NEVER;
		vb_timer_set(&heap, &timers[i], due[i]);
		now += (vb_time)vb_random_below(&random, 3);
		vb_timers_run(&heap, now);
		for (i = 0; i < TIMERS; i++)
			earliest = VB_MIN(earliest, due[i]);
		assert_true(earliest > now);
		assert_int_equal(vb_timers_next(&heap), earliest);
	}
}

static void durations_are_read_as_people_write_them(void **state VB_UNUSED)
{
	static const struct {
		const char *text;
		vb_time value;
	} good[] = {
		{ "250us", 250 * VB_US }, { " 1.5 S\r", 1500 * VB_MS },
		{ ".5ms", 500 * VB_US },  { "2 minutes", 120 * VB_SECOND },
		{ "1e-3 s", VB_MS },	  { "0", 0 },
	};
	static const char *const bad[] = {
		"", "5", "-1s", "ms", "1,5 s", "1 s 2", "1e30 s", "inf s"
	};
	vb_time value;

	for (size_t i = 0; i < VB_LEN(good); i++) {
		assert_true(vb_parse_duration(good[i].text, &value));
		assert_int_equal(value, good[i].value);
	}
	for (size_t i = 0; i < VB_LEN(bad); i++)
		assert_false(vb_parse_duration(bad[i], &value));
}

static void timer_codes_mean_what_the_specification_says(void **state VB_UNUSED)
{
	assert_int_equal(vb_rnr_delay(0), 655360 * VB_US);
	assert_int_equal(vb_rnr_delay(1), 10 * VB_US);
	assert_int_equal(vb_rnr_delay(3), 30 * VB_US);
	assert_int_equal(vb_rnr_delay(12), 640 * VB_US);
	assert_int_equal(vb_rnr_delay(31), 491520 * VB_US);
	assert_string_equal(vb_format_duration(vb_ack_timeout(17)).text, "537 ms");
	assert_string_equal(vb_format_duration(vb_ack_timeout(19)).text, "2.15 s");
	assert_int_equal(vb_psn_diff(1, VB_PSN_MASK), 2);
	assert_int_equal(vb_psn_diff(VB_PSN_MASK, 1), -2);
}

#define TURNS 2000000

static struct vb_spin spin;
static uint64_t guarded;
static atomic_bool finished;

static void *intrude(void *count)
{
	while (!finished) {
		vb_spin_lock(&spin);
		guarded++;
		vb_spin_unlock(&spin);
		++*(uint64_t *)count;
		vb_sleep(20 * VB_US);
	}
	return NULL;
}

static void a_favoured_thread_still_excludes_others(void **state VB_UNUSED)
{
	uint64_t intrusions = 0, favours = 0;
	pthread_t thread;

	vb_spin_allow_favours();
	assert_int_equal(pthread_create(&thread, NULL, intrude, &intrusions), 0);
	for (int turn = 0; turn < TURNS; turn++) {
		bool favoured = vb_spin_lock_often(&spin);
		uint64_t seen = guarded;

		vb_cpu_relax();
		guarded = seen + 1;
		favours += favoured;
		vb_spin_unlock_often(&spin, favoured);
	}
	finished = true;
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_int_equal(guarded, TURNS + intrusions);
	print_message("%llu turns were favoured\n", (unsigned long long)favours);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_once_and_in_order),
		cmocka_unit_test(durations_are_read_as_people_write_them),
		cmocka_unit_test(timer_codes_mean_what_the_specification_says),
		cmocka_unit_test(a_favoured_thread_still_excludes_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
