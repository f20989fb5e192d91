/* The bounce buffer's two sides, as two threads, with a target that stalls when told to. */
#include "ipc/bounce.h"

#include "core/memory.h"

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include <cmocka.h>

#define QUEUE_MEM_BYTES (1 << 20)
#define TARGET 0x101
#define INITIATOR 0x202

static struct vb_hca hca;
static struct vb_pd pd;
static struct vb_mr mr;
static struct vb_queue_mem_ref initiator;
static struct vb_qp_shared *qp;
static struct vb_bounce bounce;
static char *memory;
static pthread_t target;
static atomic_bool polling;
static sem_t go_on;

static bool is_alive(struct vb_queue_mem_ref *mem_ref VB_UNUSED, vb_process_id process)
{
	return process == TARGET || process == INITIATOR;
}

static void *map(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void stall(int signal VB_UNUSED)
{
	sem_wait(&go_on);
	mprotect(memory, VB_BOUNCE_BYTES, PROT_READ | PROT_WRITE);
}

static void *poll_target(void *unused)
{
	while (atomic_load(&polling)) {
		vb_bounce_invite(&bounce);
		vb_bounce_serve(&bounce, hca.mem_ref.queue_mem);
	}
	return unused;
}

static int set_up(void **state VB_UNUSED)
{
	static const struct vb_queue_mem_ref_ops ops = { .alive = is_alive };
	struct vb_region region = { .length = VB_BOUNCE_BYTES, .access = IBV_ACCESS_LOCAL_WRITE };

	memory = map(VB_BOUNCE_BYTES);
	region.addr = region.iova = (uintptr_t)memory;
	hca = (struct vb_hca){
		.mem_ref = { .queue_mem = map(QUEUE_MEM_BYTES), .self = TARGET, .ops = &ops }
	};
	initiator = (struct vb_queue_mem_ref){ .queue_mem = hca.mem_ref.queue_mem,
					       .self = INITIATOR,
					       .ops = &ops };
	bounce = (struct vb_bounce){ 0 };
	vb_pd_init(&pd, &hca, 1);
	if (vb_hca_init(&hca, QUEUE_MEM_BYTES) || vb_mr_init(&mr, &pd, &region))
		return -1;
	qp = vb_queue_mem_qp(hca.mem_ref.queue_mem, 1);
	qp->state = IBV_QPS_RTS;
	qp->lock = INITIATOR;
	return sem_init(&go_on, 0, 0);
}

static void start_target(void)
{
	polling = true;
	assert_int_equal(pthread_create(&target, NULL, poll_target, NULL), 0);
}

static int tear_down(void **state VB_UNUSED)
{
	if (atomic_exchange(&polling, false))
		pthread_join(target, NULL);
	vb_hca_fini(&hca);
	return munmap(memory, VB_BOUNCE_BYTES) || munmap(hca.mem_ref.queue_mem, QUEUE_MEM_BYTES);
}

static enum vb_bounced offer(char *data, uint32_t length, bool reading)
{
	struct vb_span remote = { (uintptr_t)memory, length, mr.key };
	struct vb_spans local = { 1, { { (uintptr_t)data, length, 0 } } };

	return vb_bounce_offer(&bounce, &initiator, qp, &remote, &local, reading);
}

static enum vb_bounced offer_until_taken(char *data, uint32_t length, bool reading)
{
	enum vb_bounced bounced;

	while ((bounced = offer(data, length, reading)) == VB_BOUNCE_DECLINED)
		;
	return bounced;
}

static enum vb_bounced catch_up(enum vb_bounced bounced)
{
	while (bounced == VB_BOUNCE_LATE)
		bounced = vb_bounce_catch_up(qp);
	return bounced;
}

static void polling_target_copies_both_ways(void **state VB_UNUSED)
{
	char there[VB_BOUNCE_BYTES], back[VB_BOUNCE_BYTES] = { 0 };

	for (size_t i = 0; i < sizeof(there); i++)
		there[i] = (char)(i % 251 + 1);
	start_target();
	assert_int_equal(catch_up(offer_until_taken(there, sizeof(there), false)), VB_BOUNCED);
	assert_memory_equal(memory, there, sizeof(there));
	assert_int_equal(offer_until_taken(back, sizeof(back), true), VB_BOUNCED);
	assert_memory_equal(back, there, sizeof(there));
}

static void target_that_has_stopped_polling_is_asked_once(void **state VB_UNUSED)
{
	char word[] = "withdrawn";

	vb_bounce_invite(&bounce);
	assert_int_equal(offer(word, sizeof(word), false), VB_BOUNCE_DECLINED);
	assert_false(bounce.polling);
	vb_bounce_serve(&bounce, hca.mem_ref.queue_mem);
	assert_string_equal(memory, "");
}

static void write_that_stalls_lands_once(void **state VB_UNUSED)
{
	char word[] = "once";

	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = stall }, NULL);
	mprotect(memory, VB_BOUNCE_BYTES, PROT_NONE);
	start_target();
	assert_int_equal(offer_until_taken(word, sizeof(word), false), VB_BOUNCE_LATE);
	assert_int_equal(vb_bounce_catch_up(qp), VB_BOUNCE_LATE);
	sem_post(&go_on);
	assert_int_equal(catch_up(VB_BOUNCE_LATE), VB_BOUNCED);
	assert_string_equal(memory, "once");
	assert_int_equal(vb_bounce_catch_up(qp), VB_BOUNCE_DECLINED);
}

static void offer_of_a_dead_initiator_is_checked_again_and_reclaimed(void **state VB_UNUSED)
{
	char word[] = "next";

	bounce = (struct vb_bounce){ .state = UINT64_C(0x303) << 32 | VB_BOUNCE_OFFERED,
				     .qp = vb_queue_mem_offset(hca.mem_ref.queue_mem, qp),
				     .lock = 0x303,
				     .span = { (uintptr_t)memory, 6, mr.key },
				     .data = "stale" };
	vb_bounce_serve(&bounce, hca.mem_ref.queue_mem);
	assert_string_equal(memory, "");
	start_target();
	assert_int_equal(catch_up(offer_until_taken(word, sizeof(word), false)), VB_BOUNCED);
	assert_string_equal(memory, "next");
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(polling_target_copies_both_ways),
		TEST(target_that_has_stopped_polling_is_asked_once),
		TEST(write_that_stalls_lands_once),
		TEST(offer_of_a_dead_initiator_is_checked_again_and_reclaimed),
	};
	cpu_set_t processors;

	if (sched_getaffinity(0, sizeof(processors), &processors) || CPU_COUNT(&processors) < 2) {
		fprintf(stderr, "SKIP: a target polls only if it has a processor of its own\n");
		return 77;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
