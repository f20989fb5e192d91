/* Memory, descriptors, system calls and processor time. Lines that start "figure:" feed bench/. */
#include "harness/suite.h"
#include "usage.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define GIBIBYTE ((size_t)1 << 30)
#define IDLE_QPS 10000
#define QP_BATCH 250
#define ROUNDS 1000

static int do_set_limits(void *object, void *args)
{
	struct rlimit files = { 1024, 1024 }, locked = { 65536, 65536 };

	(void)object, (void)args;
	return setrlimit(RLIMIT_NOFILE, &files) || setrlimit(RLIMIT_MEMLOCK, &locked);
}

/* As under `ulimit -n 1024 -l 64`. */
static void open_limited_pair(void)
{
	open_pair();
	assert_ok(end_call(here, do_set_limits, NULL, 0));
	assert_ok(end_call(there, do_set_limits, NULL, 0));
}

static void gibibyte_needs_no_locked_memory(void)
{
	uint8_t *memory =
		mmap(NULL, GIBIBYTE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(memory != MAP_FAILED);
	open_limited_pair();
	here->extra_mr = ibv_reg_mr(here->pd, memory, GIBIBYTE, ALL_RIGHTS);
	require(here->extra_mr);
	fill(there, 0, 4096, 1);
	for (size_t offset = 0; offset < GIBIBYTE; offset += (GIBIBYTE - 4096) / 4) {
		struct work work = work_for(there, IBV_WR_RDMA_WRITE, 4096);

		work.wr.wr.rdma.rkey = here->extra_mr->rkey;
		work.wr.wr.rdma.remote_addr = (uintptr_t)memory + offset;
		perform(there, work);
		assert_int_equal(memory[offset + 4095], pattern(1, 4095));
	}
	assert_ok(drop_region(here));
	assert_int_equal(memory[GIBIBYTE - 1], pattern(1, 4095));
	munmap(memory, GIBIBYTE);
}

static long wake_ups(void)
{
	return context_switches_of(node_pid(1)) + context_switches_of(hub_pid());
}

static void idle_device_never_wakes(void)
{
	long woken = 1;

	spec.with_channel = true;
	open_pair();
	expect_working(here, there);
	expect_working(there, here);
	/* Timers may run on for a moment after the traffic. */
	for (int tries = 0; woken && tries < 10; tries++) {
		usleep(100000);
		woken = -wake_ups();
		usleep(1000000);
		woken += wake_ups();
	}
	print_message("figure: idle wake-ups a second %ld\n", woken);
	assert_int_equal(woken, 0);
}

/* Thousands of QPs do not fit the harness's table of ends. They share all else with one end. */
static struct ibv_qp *crowd[IDLE_QPS];

struct batch {
	int first;
	uint32_t qpns[QP_BATCH];
};

static int do_create_batch(void *object, void *args)
{
	struct end *end = object;
	struct batch *batch = args;

	for (int i = 0; i < QP_BATCH; i++) {
		struct ibv_qp_init_attr attr = { .send_cq = end->cq,
						 .recv_cq = end->cq,
						 .cap = { 16, 16, 1, 1, 0 },
						 .qp_type = IBV_QPT_RC };
		struct ibv_qp *qp = ibv_create_qp(end->pd, &attr);

		if (!qp)
			return errno;
		crowd[batch->first + i] = qp;
		batch->qpns[i] = qp->qp_num;
	}
	return 0;
}

static int do_connect_batch(void *object, void *args)
{
	struct end one = *(struct end *)object;
	struct batch *batch = args;
	int err = 0;

	for (int i = 0; i < QP_BATCH; i++) {
		struct receive receive = { 2, 1, { sge_at(&one, 0, 8) } };

		one.qp = crowd[batch->first + i];
		one.peer.qpn = batch->qpns[i];
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			struct ibv_qp_attr attr;
			int mask = transition(&one, state, &attr);

			err |= ibv_modify_qp(one.qp, &attr, mask);
		}
		for (int depth = 0; depth < 16; depth++)
			err |= receive_directly(&one, &receive);
	}
	return err;
}

static int do_drain_batch(void *end, void *args)
{
	struct ibv_wc wc;

	(void)args;
	for (int i = 0; i < QP_BATCH; i++)
		if (wait_directly(end, &wc, PATIENCE_MS) || wc.status)
			return EIO;
	return 0;
}

static int do_destroy_crowd(void *object, void *args)
{
	int err = 0;

	(void)object, (void)args;
	for (int i = 0; i < IDLE_QPS; i++)
		err |= ibv_destroy_qp(crowd[i]);
	return err;
}

/* Each of its QPs carries one message, so that nothing is left to be set up later. */
static void connect_crowd(void)
{
	for (int first = 0; first < IDLE_QPS; first += QP_BATCH) {
		struct batch ours = { .first = first }, theirs = ours;
		struct end one = *here;

		assert_ok(on_node(here, do_create_batch, &ours));
		assert_ok(on_node(there, do_create_batch, &theirs));
		assert_ok(on_node(here, do_connect_batch, &theirs));
		assert_ok(on_node(there, do_connect_batch, &ours));
		for (int i = 0; i < QP_BATCH; i++) {
			one.qp = crowd[first + i];
			post(&one, work_for(here, IBV_WR_SEND, 8));
		}
		assert_ok(end_call(here, do_drain_batch, NULL, 0));
		assert_ok(end_call(there, do_drain_batch, NULL, 0));
	}
}

static void destroy_crowd(void)
{
	assert_ok(end_call(here, do_destroy_crowd, NULL, 0));
	assert_ok(end_call(there, do_destroy_crowd, NULL, 0));
}

static void ten_thousand_qps_are_small(void)
{
	long kibibytes;

	open_limited_pair();
	kibibytes = -kibibytes_of(node_pid(0)) - kibibytes_of(node_pid(1));
	connect_crowd();
	kibibytes += kibibytes_of(node_pid(0)) + kibibytes_of(node_pid(1));
	expect_working(here, there);
	destroy_crowd();
	print_message("figure: KiB for each QP %.2f\n", kibibytes / (2.0 * IDLE_QPS));
	assert_true(kibibytes <= 2 * IDLE_QPS * 32);
}

/* From here on the thread dies at any system call but exiting, or reading a clock without vDSO. */
static int forbid_system_calls(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { COUNT(code), code };

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static bool complete_at_once(struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct work work = work_for(end, opcode, length);
	struct ibv_wc wc;

	return !post_directly(end, &work) && ibv_poll_cq(end->cq, 1, &wc) == 1 && !wc.status;
}

static bool do_everything_once(struct end *end)
{
	return complete_at_once(end, IBV_WR_RDMA_WRITE, 8) &&
	       complete_at_once(end, IBV_WR_RDMA_WRITE, 65536) &&
	       complete_at_once(end, IBV_WR_RDMA_READ, 65536) &&
	       complete_at_once(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8) &&
	       complete_at_once(end, IBV_WR_SEND, 8) && complete_at_once(end, IBV_WR_SEND, 4096);
}

static int do_initiate_and_exit(void *end, void *args)
{
	bool good = !forbid_system_calls();

	(void)args;
	for (int i = 0; good && i < ROUNDS; i++)
		good = do_everything_once(end);
	return syscall(SYS_exit_group, !good);
}

static int do_receive_and_exit(void *object, void *args)
{
	struct end *end = object;
	struct receive receive = { 2, 1, { sge_at(end, 0, 4096) } };
	bool good = !forbid_system_calls();
	struct ibv_wc wc;

	(void)args;
	for (int i = 0; good && i < 2 * ROUNDS; i++)
		good = ibv_poll_cq(end->cq, 1, &wc) == 1 && !wc.status &&
		       !receive_directly(end, &receive);
	return syscall(SYS_exit_group, !good);
}

static void operations_make_no_system_call(void)
{
	spec.cq_size = spec.cap.max_recv_wr = 2 * ROUNDS;
	here = open_end(2);
	there = open_end(1);
	connect_ends(here, there);
	expect_working(here, there);
	perform(here, work_for(here, IBV_WR_RDMA_WRITE, 65536));
	for (int i = 0; i < 2 * ROUNDS; i++)
		post_receive(there, 2, 0, 4096);
	node_stop(1);
	node_begin(2, do_initiate_and_exit, here, sizeof(*here), NULL, 0);
	assert_int_equal(node_reap(2), 0);
	node_continue(1);
	node_begin(1, do_receive_and_exit, there, sizeof(*there), NULL, 0);
	assert_int_equal(node_reap(1), 0);
}

/* Millions of WRITEs a second. */
static double write_for(int milliseconds, uint32_t length)
{
	struct work work = work_for(here, IBV_WR_RDMA_WRITE, length);
	int64_t start = now_ms();
	struct ibv_wc wc;
	long count = 0;

	while (now_ms() - start < milliseconds)
		for (int i = 0; i < 64; i++, count++)
			require(!post_directly(here, &work) &&
				!wait_directly(here, &wc, PATIENCE_MS) && !wc.status);
	return (double)count / 1e3 / (double)(now_ms() - start);
}

static void target_processor_time(void)
{
	long used;

	open_pair();
	write_for(50, 65536);
	used = -cpu_nanoseconds_of(node_pid(1));
	write_for(500, 65536);
	used += cpu_nanoseconds_of(node_pid(1));
	print_message("figure: target's share of a processor in %% %.3f\n", used / 500e6 * 100);
}

static void one_qp_among_idle_ones(void)
{
	open_limited_pair();
	if (setting("VB_CROWD", 0))
		connect_crowd();
	write_for(50, 8);
	print_message("figure: million WRITEs a second %.3f\n", write_for(300, 8));
	if (setting("VB_CROWD", 0))
		destroy_crowd();
}

const struct test_case cost_cases[] = {
	CASE(gibibyte_needs_no_locked_memory, 0),
	CASE(idle_device_never_wakes, 0),
	CASE(ten_thousand_qps_are_small, IBTA),
	{ 0 },
};

/* These hold only where memory is mapped into the initiator. */
const struct test_case mapped_cases[] = {
	CASE(operations_make_no_system_call, 0),
	{ 0 },
};

/* These only measure: bench/shm.sh runs them. */
const struct test_case speed_cases[] = {
	CASE(target_processor_time, 0),
	CASE(one_qp_among_idle_ones, IBTA),
	{ 0 },
};
