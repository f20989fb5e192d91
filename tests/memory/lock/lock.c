/* Another library's fork handler may reach our hooks in the child, before our own handler runs. */
#include "memory/extents.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static pthread_barrier_t barrier;

static void *hold_across_the_fork(void *unused)
{
	vb_extents_lock();
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	vb_extents_unlock();
	return unused;
}

static void a_child_does_not_wait_for_its_parents_thread(void **state VB_UNUSED)
{
	pthread_t thread;
	pid_t child;
	int status;

	pthread_barrier_init(&barrier, NULL, 2);
	vb_extents.forking = getpid();
	assert_int_equal(pthread_create(&thread, NULL, hold_across_the_fork, NULL), 0);
	pthread_barrier_wait(&barrier);
	child = fork();
	if (child == 0) {
		alarm(20);
		if (vb_extents_lock())
			_exit(1);
		vb_extents_reset();
		_exit(vb_extents_lock() ? 0 : 2);
	}
	pthread_barrier_wait(&barrier);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_child_does_not_wait_for_its_parents_thread),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
