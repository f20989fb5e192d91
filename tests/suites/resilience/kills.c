/*
 * A peer is killed at a random moment, over and over, while both sides run every operation and
 * check every byte. VB_KILLS sets how often, VB_SECONDS a least duration, VB_SEED the choices.
 */
#include "harness/suite.h"
#include "usage.h"

#include <signal.h>
#include <time.h>

/* The buffer's layout. */
#define SLOTS 8
#define SLOT_BYTES 40000
#define SOURCE (SLOTS * SLOT_BYTES)
#define READ_BACK (SOURCE + SLOT_BYTES)
#define TARGET (READ_BACK + SLOT_BYTES)
#define COUNTER (TARGET + SLOT_BYTES)
#define SCRATCH (1 << 19)
#define REQUEST_ID 99
#define MOST_UDP_SOCKETS 260

enum role {
	SURVIVOR_SENDS = 1,
	VICTIM_SENDS = 2,
};

struct traffic {
	unsigned seed;
	bool sends;
};

static volatile sig_atomic_t victim, victim_killed;

static bool holds_pattern(const uint8_t *bytes, uint32_t length, unsigned seed)
{
	for (uint32_t i = 0; i < length; i++)
		if (bytes[i] != pattern(seed, i))
			return false;
	return true;
}

static int offer_slot(struct end *end, uint64_t slot)
{
	struct receive receive = { slot, 1, { sge_at(end, slot * SLOT_BYTES, SLOT_BYTES) } };

	return receive_directly(end, &receive);
}

/* Returns 0, ECONNRESET for what a dead peer may cause, or EBADMSG for anything else. */
static int take(struct end *end, const struct ibv_wc *wc)
{
	if (wc->wr_id < SLOTS) {
		if (!wc->status && !holds_pattern(end->buffer + wc->wr_id * SLOT_BYTES,
						  wc->byte_len, wc->imm_data))
			return EBADMSG;
		if (offer_slot(end, wc->wr_id))
			return EBADMSG;
	}
	if (wc->status == IBV_WC_RETRY_EXC_ERR || wc->status == IBV_WC_WR_FLUSH_ERR)
		return ECONNRESET;
	if (wc->status)
		fprintf(stderr, "node %d: %s\n", end->node, ibv_wc_status_str(wc->status));
	return wc->status ? EBADMSG : 0;
}

static int run(struct end *end, struct work work)
{
	struct ibv_wc wc = { 0 };
	int err;

	work.wr.wr_id = REQUEST_ID;
	err = post_directly(end, &work);
	while (!err && wc.wr_id != REQUEST_ID) {
		err = wait_directly(end, &wc, PATIENCE_MS);
		err = err ? err : take(end, &wc);
	}
	return err;
}

static int send_message(struct end *end, uint32_t length, unsigned seed)
{
	struct work work = work_for(end, IBV_WR_SEND_WITH_IMM, length);

	work.sge[0].addr += SOURCE;
	work.wr.imm_data = seed;
	return run(end, work);
}

static int write_and_read_back(struct end *end, uint32_t length, unsigned seed)
{
	struct work work = work_for(end, IBV_WR_RDMA_WRITE, length);
	int err;

	work.sge[0].addr += SOURCE;
	work.wr.wr.rdma.remote_addr += TARGET;
	err = run(end, work);
	work.wr.opcode = IBV_WR_RDMA_READ;
	work.sge[0].addr += READ_BACK - SOURCE;
	err = err ? err : run(end, work);
	return err || holds_pattern(end->buffer + READ_BACK, length, seed) ? err : EBADMSG;
}

static int add_twice(struct end *end)
{
	struct work work = work_for(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	uint64_t fetched[2];
	int err;

	work.sge[0].addr += READ_BACK;
	work.wr.wr.atomic.remote_addr += COUNTER;
	err = run(end, work);
	work.sge[0].addr += 8;
	err = err ? err : run(end, work);
	memcpy(fetched, end->buffer + READ_BACK, sizeof(fetched));
	return err || fetched[1] == fetched[0] + 1 ? err : EBADMSG;
}

static int register_briefly(struct end *end)
{
	struct ibv_mr *mr = ibv_reg_mr(end->pd, end->buffer + SCRATCH, 65536, ALL_RIGHTS);

	return mr ? ibv_dereg_mr(mr) : errno;
}

static int step(struct end *end, struct traffic *traffic)
{
	unsigned seed = 1 + rand_r(&traffic->seed), choice = seed % 16;
	uint32_t length = 1 + rand_r(&traffic->seed) % (SLOT_BYTES >> seed / 16 % 12);
	struct ibv_wc wc;

	if (choice == 0)
		return register_briefly(end);
	if (!traffic->sends && !victim_killed)
		return wait_directly(end, &wc, -1) ? 0 : take(end, &wc);
	for (uint32_t i = 0; i < length; i++)
		end->buffer[SOURCE + i] = pattern(seed, i);
	if (choice < 9)
		return send_message(end, length, seed);
	return choice < 13 ? write_and_read_back(end, length, seed) : add_twice(end);
}

/* Goes on until the connection fails. */
static int do_traffic(void *end, void *traffic)
{
	int64_t deadline = now_ms() + PATIENCE_MS;
	int err = 0;

	while (!err && now_ms() < deadline)
		err = step(end, traffic);
	if (err == EBADMSG && ((struct end *)end)->node)
		_exit(1);
	return err;
}

static void kill_victim(int signal)
{
	(void)signal;
	if (victim > 0)
		kill(victim, SIGKILL);
	victim_killed = true;
}

static void drain(struct end *end)
{
	struct ibv_wc wc;

	while (wait_directly(end, &wc, -1) == 0)
		assert_int_not_equal(take(end, &wc), EBADMSG);
}

static void survive_one(struct end *survivor, timer_t timer, unsigned *seed)
{
	enum role role = 1 + rand_r(seed) % 3;
	struct traffic ours = { rand_r(seed), role & SURVIVOR_SENDS };
	struct traffic theirs = { rand_r(seed), role & VICTIM_SENDS };
	struct itimerspec moment = { .it_value.tv_nsec = 1 + rand_r(seed) % 3000000 };
	int status;

	there = open_end(1);
	here = open_sibling(survivor);
	connect_ends(here, there);
	for (int slot = 0; slot < SLOTS; slot++)
		post_receive(there, slot, slot * SLOT_BYTES, SLOT_BYTES);
	victim = node_pid(1);
	victim_killed = false;
	node_begin(1, do_traffic, there, sizeof(*there), &theirs, sizeof(theirs));
	assert_ok(timer_settime(timer, 0, &moment, NULL));
	assert_int_equal(do_traffic(here, &ours), ECONNRESET);
	while (!victim_killed)
		usleep(100);
	victim = 0;
	status = node_reap(1);
	assert_true(status == SIGKILL || status == 0);
	set_state(here, IBV_QPS_ERR);
	expect_event(here, IBV_EVENT_QP_LAST_WQE_REACHED);
	drain(survivor);
	close_end(here);
	close_end(there);
}

/* The CQ, the SRQ and the atomic locks that the victim was using still serve another peer. */
static void expect_unharmed(struct end *survivor, struct end *bystander)
{
	struct work work = work_for(bystander, IBV_WR_SEND_WITH_IMM, 1000);
	struct ibv_wc wc;

	work.wr.imm_data = 7;
	perform(bystander, work);
	wc = next_completion(survivor);
	assert_int_equal(wc.qp_num, survivor->self.qpn);
	assert_ok(take(survivor, &wc));
	work = work_for(bystander, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	work.sge[0].addr += READ_BACK;
	work.wr.wr.atomic.remote_addr += COUNTER;
	perform(bystander, work);
}

static void expect_no_receive_lost(struct end *survivor)
{
	for (uint32_t held = SLOTS; held < survivor->spec.srq_size; held++)
		assert_ok(offer_slot(survivor, 0));
	assert_int_equal(offer_slot(survivor, 0), ENOMEM);
}

struct usage {
	long descriptors, mappings, kibibytes;
};

static struct usage usage_of(pid_t pid)
{
	long sockets = udp_sockets_of(pid);

	/* These are kept for reuse: for source ports by a process, for slots by the hub. */
	assert_true(sockets <= MOST_UDP_SOCKETS);
	return (struct usage){ descriptors_of(pid) - sockets, memfd_mappings_of(pid),
			       kibibytes_of(pid) };
}

/* A victim's remains may linger until its slot is next used, but must not pile up. */
static void expect_flat(const char *name, pid_t pid, struct usage before)
{
	struct usage after = usage_of(pid);

	print_message("figure: %s descriptors %ld to %ld, mappings %ld to %ld, KiB %ld to %ld\n",
		      name, before.descriptors, after.descriptors, before.mappings, after.mappings,
		      before.kibibytes, after.kibibytes);
	assert_true(after.descriptors <= before.descriptors + 8);
	assert_true(after.mappings <= before.mappings + 8);
	assert_true(after.kibibytes <= before.kibibytes + 4096);
}

static void survivor_is_never_hung_or_corrupted(void)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	int64_t end = now_ms() + 1000 * setting("VB_SECONDS", 0);
	long kills = setting("VB_KILLS", 1000), done;
	unsigned seed = setting("VB_SEED", 1);
	struct usage own = { 0 }, hub = { 0 };
	struct end *survivor, *bystander;
	timer_t timer;

	signal(SIGUSR1, kill_victim);
	assert_ok(timer_create(CLOCK_MONOTONIC, &event, &timer));
	spec.srq_size = SLOTS;
	survivor = open_end(0);
	bystander = open_end(2);
	connect_ends(survivor, bystander);
	fill(bystander, 0, 1000, 7);
	for (int slot = 0; slot < SLOTS; slot++)
		assert_ok(offer_slot(survivor, slot));
	spec.timeout = 8;
	spec.retry_cnt = 2;
	spec.min_rnr_timer = 1;
	for (done = 0; done < kills || now_ms() < end; done++) {
		alarm(4 * PATIENCE_MS / 1000);
		survive_one(survivor, timer, &seed);
		expect_unharmed(survivor, bystander);
		if (done == kills / 10) {
			own = usage_of(getpid());
			hub = usage_of(hub_pid());
		}
	}
	timer_delete(timer);
	print_message("figure: %ld kills\n", done);
	expect_no_receive_lost(survivor);
	expect_flat("survivor", getpid(), own);
	expect_flat("hub", hub_pid(), hub);
}

const struct test_case kill_cases[] = {
	CASE(survivor_is_never_hung_or_corrupted, IBTA),
	{ 0 },
};
