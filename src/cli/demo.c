/* verbena demo: an ordinary verbs program, as two processes. */
#include "cli/options.h"
#include "cli/output.h"
#include "util/log.h"
#include "util/random.h"
#include "util/units.h"

#include <errno.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define BULK_BYTES (1 << 20)
#define BULK_WORDS (BULK_BYTES / sizeof(uint64_t))
#define DEPTH 8
#define PHASE_TIME (300 * VB_MS)
#define PATIENCE (30 * VB_SECOND)
#define PINGS_PER_RUN 16
#define MAX_RUNS 65536
#define LAST_PING UINT64_MAX

static const struct vb_usage usage = {
	.command = "demo",
	.help = "Usage: verbena demo [OPTIONS]\n"
		"Move data between two processes by RDMA, check it, and show the speed.\n\n"
		"Options:\n" VB_JSON_HELP,
	.set = VB_OPTIONS_RUN,
	.options = vb_json_option,
};

struct memory {
	uint64_t bulk[BULK_WORDS];
	uint64_t ping;
};

/* What the target tells the initiator through their socket pair. */
struct invitation {
	struct sockaddr_storage address;
	uint64_t bulk;
	uint32_t rkey;
};

struct side {
	struct rdma_cm_id *listener, *id;
	struct ibv_pd *pd;
	struct memory *memory;
	struct ibv_mr *mr;
	struct invitation target;
};

struct results {
	pid_t target;
	double one_way_ns, write_rate, read_rate, memcpy_rate;
};

static int register_memory(struct side *side, struct ibv_context *context)
{
	side->memory = mmap(NULL, sizeof(*side->memory), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	side->pd = side->memory == MAP_FAILED ? NULL : ibv_alloc_pd(context);
	if (side->pd)
		side->mr = ibv_reg_mr(side->pd, side->memory, sizeof(*side->memory),
				      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
					      IBV_ACCESS_REMOTE_WRITE);
	return side->mr ? 0 : vb_fail(errno, "cannot register memory");
}

static int expect_ping(struct side *side)
{
	if (rdma_post_recv(side->id, NULL, &side->memory->ping, sizeof(uint64_t), side->mr))
		return vb_fail(errno, "cannot post a receive request");
	return 0;
}

static int create_qp(struct side *side)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { DEPTH, DEPTH, 1, 1, sizeof(uint64_t) },
	};

	if (rdma_create_qp(side->id, side->pd, &attr))
		return vb_fail(errno, "cannot create a QP");
	return expect_ping(side);
}

static void release(struct side *side)
{
	if (side->id)
		rdma_destroy_ep(side->id);
	if (side->mr)
		ibv_dereg_mr(side->mr);
	if (side->pd)
		ibv_dealloc_pd(side->pd);
	if (side->listener)
		rdma_destroy_id(side->listener);
}

static int await_completion(struct ibv_cq *cq)
{
	vb_time deadline = VB_NEVER;
	struct ibv_wc wc;
	int count;

	for (unsigned polls = 1; (count = ibv_poll_cq(cq, 1, &wc)) == 0; polls++) {
		if (polls % 1024)
			continue;
		/* The other process may be waiting for this processor. */
		sched_yield();
		deadline = VB_MIN(deadline, vb_now() + PATIENCE);
		if (vb_now() > deadline)
			return vb_fail(ETIMEDOUT, "the other process does not answer");
	}
	if (count > 0 && wc.status == IBV_WC_SUCCESS)
		return 0;
	vb_warn("a request failed: %s", count > 0 ? ibv_wc_status_str(wc.status) : "CQ error");
	return -EIO;
}

static int send_ping(struct side *side, uint64_t value)
{
	if (rdma_post_send(side->id, NULL, &value, sizeof(value), NULL,
			   IBV_SEND_INLINE | IBV_SEND_SIGNALED))
		return vb_fail(errno, "cannot post a SEND");
	return await_completion(side->id->send_cq);
}

static int receive_ping(struct side *side, uint64_t *value)
{
	int err = await_completion(side->id->recv_cq);

	*value = side->memory->ping;
	return err ? err : expect_ping(side);
}

static int verify(const struct memory *memory, const char *what)
{
	for (size_t i = 0; i < BULK_WORDS; i++)
		if (memory->bulk[i] != vb_mix64(i + 1)) {
			vb_warn("%s is wrong at byte %zu", what, i * sizeof(uint64_t));
			return -EBADMSG;
		}
	return 0;
}

static int invite(struct side *side, const struct vb_config *config, int fd)
{
	struct invitation invitation = { .rkey = 0 };
	int err;

	vb_addr_to_socket(&config->address, 0, if_nametoindex(config->netdev), &invitation.address);
	if (rdma_create_id(NULL, &side->listener, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(side->listener, (struct sockaddr *)&invitation.address) ||
	    rdma_listen(side->listener, 1))
		return vb_fail(errno, "cannot listen at %s", vb_addr_format(&config->address).text);
	invitation.address = side->listener->route.addr.src_storage;
	err = register_memory(side, side->listener->verbs);
	if (err)
		return err;
	invitation.bulk = (uintptr_t)side->memory->bulk;
	invitation.rkey = side->mr->rkey;
	if (send(fd, &invitation, sizeof(invitation), MSG_NOSIGNAL) < 0 ||
	    rdma_get_request(side->listener, &side->id))
		return vb_fail(errno, "cannot wait for a connection");
	err = create_qp(side);
	if (!err && rdma_accept(side->id, NULL))
		return vb_fail(errno, "cannot accept the connection");
	return err;
}

/* Echoes pings, and then sleeps while the initiator writes and reads its memory. */
static int be_target(const struct vb_config *config, int fd)
{
	struct side side = { .id = NULL };
	int err = invite(&side, config, fd);
	uint64_t ping = 0;
	char done;

	while (!err && ping != LAST_PING) {
		err = receive_ping(&side, &ping);
		err = err ? err : send_ping(&side, ping);
	}
	if (!err)
		err = read(fd, &done, 1) == 1 ? verify(side.memory, "what was written") : -EPIPE;
	release(&side);
	return err;
}

static int join_target(struct side *side, int fd)
{
	int err;

	/* If it is not there, the target has said why. */
	if (read(fd, &side->target, sizeof(side->target)) != sizeof(side->target))
		return -EPIPE;
	if (rdma_create_id(NULL, &side->id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(side->id, NULL, (struct sockaddr *)&side->target.address, 2000) ||
	    rdma_resolve_route(side->id, 2000))
		return vb_fail(errno, "cannot find the other process");
	err = register_memory(side, side->id->verbs);
	err = err ? err : create_qp(side);
	if (!err && rdma_connect(side->id, NULL))
		return vb_fail(errno, "cannot connect to the other process");
	return err;
}

static int round_trip(struct side *side, uint64_t ping)
{
	uint64_t echo = 0;
	int err = send_ping(side, ping);

	err = err ? err : receive_ping(side, &echo);
	return err || echo == ping ? err : vb_fail(EBADMSG, "a SEND came back changed");
}

static int compare_times(const void *left, const void *right)
{
	vb_time a = *(const vb_time *)left, b = *(const vb_time *)right;

	return (a > b) - (a < b);
}

/* The median of short runs, so that other work on the machine does not count. */
static int measure_latency(struct side *side, double *one_way_ns)
{
	static vb_time runs[MAX_RUNS];
	vb_time start = vb_now(), now = start, median;
	uint64_t ping = 0;
	size_t count = 0;
	int err = 0;

	while (!err && count < MAX_RUNS && now < start + PHASE_TIME) {
		for (int i = 0; !err && i < PINGS_PER_RUN; i++)
			err = round_trip(side, ++ping);
		runs[count] = vb_now() - now;
		now += runs[count++];
	}
	qsort(runs, count, sizeof(*runs), compare_times);
	median = runs[count / 2];
	*one_way_ns = (double)median / (2 * PINGS_PER_RUN);
	return err ? err : round_trip(side, LAST_PING);
}

static int measure_bandwidth(struct side *side, enum ibv_wr_opcode opcode, double *rate)
{
	struct ibv_sge sge = { (uintptr_t)side->memory->bulk, BULK_BYTES, side->mr->lkey };
	struct ibv_send_wr *bad, request = { .opcode = opcode,
					     .sg_list = &sge,
					     .num_sge = 1,
					     .send_flags = IBV_SEND_SIGNALED,
					     .wr.rdma = { side->target.bulk, side->target.rkey } };
	uint64_t posted = 0, completed = 0;
	vb_time start = vb_now();
	int err = 0;

	do {
		while (posted < completed + DEPTH && (!posted || vb_now() < start + PHASE_TIME)) {
			err = ibv_post_send(side->id->qp, &request, &bad);
			if (err)
				return vb_fail(err, "cannot post a request");
			posted++;
		}
		err = await_completion(side->id->send_cq);
	} while (!err && ++completed < posted);
	*rate = (double)completed * BULK_BYTES * VB_SECOND / (double)(vb_now() - start);
	return err;
}

static double measure_memcpy(const struct memory *memory)
{
	static alignas(4096) char copy[BULK_BYTES];
	vb_time start = vb_now();
	double bytes = 0;

	do {
		memcpy(copy, memory->bulk, BULK_BYTES);
		__asm__ volatile("" : : "r"(copy) : "memory"); /* or the copy is optimised away */
		bytes += BULK_BYTES;
	} while (vb_now() < start + PHASE_TIME / 3);
	return bytes * VB_SECOND / (double)(vb_now() - start);
}

/* The scheduler is slow to part a parent and child that take turns on one processor. */
static void keep_apart(pid_t target)
{
	int own = sched_getcpu();
	cpu_set_t set;

	if (own < 0 || sched_getaffinity(0, sizeof(set), &set) < 0 || CPU_COUNT(&set) < 2)
		return;
	CPU_CLR(own, &set);
	sched_setaffinity(target, sizeof(set), &set);
	CPU_ZERO(&set);
	CPU_SET(own, &set);
	sched_setaffinity(0, sizeof(set), &set);
}

static int measure(struct side *side, struct results *results)
{
	int err;

	keep_apart(results->target);
	err = measure_latency(side, &results->one_way_ns);
	for (size_t i = 0; i < BULK_WORDS; i++)
		side->memory->bulk[i] = vb_mix64(i + 1);
	err = err ? err : measure_bandwidth(side, IBV_WR_RDMA_WRITE, &results->write_rate);
	memset(side->memory->bulk, 0, BULK_BYTES);
	err = err ? err : measure_bandwidth(side, IBV_WR_RDMA_READ, &results->read_rate);
	results->memcpy_rate = measure_memcpy(side->memory);
	return err ? err : verify(side->memory, "what was read");
}

static int be_initiator(int fd, struct results *results)
{
	struct side side = { .id = NULL };
	int status, err = join_target(&side, fd);

	err = err ? err : measure(&side, results);
	if (err || send(fd, "", 1, MSG_NOSIGNAL) < 0)
		kill(results->target, SIGKILL);
	if (waitpid(results->target, &status, 0) < 0 || status != 0)
		err = err ? err : vb_fail(ECHILD, "the other process failed");
	release(&side);
	return err;
}

static int run_both(const struct vb_config *config, struct results *results)
{
	int pair[2], err;

	signal(SIGCHLD, SIG_DFL);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 ||
	    (results->target = fork()) < 0)
		return vb_fail(errno, "cannot start the other process");
	if (results->target == 0) {
		close(pair[0]);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		_exit(be_target(config, pair[1]) != 0);
	}
	close(pair[1]);
	err = be_initiator(pair[0], results);
	close(pair[0]);
	return err;
}

static const char *transport_of(const struct vb_config *config)
{
	if (config->kind == VB_KIND_IWARP)
		return "tcp";
	return config->wire ? "udp" : "shared memory";
}

static int print_json(const struct vb_config *config, const struct results *results)
{
	json_object *document = vb_json_document();

	vb_json_string(document, "kind", vb_kind_name(config->kind));
	vb_json_string(document, "transport", transport_of(config));
	vb_json_double(document, "send_latency_ns", results->one_way_ns);
	vb_json_double(document, "write_bytes_per_second", results->write_rate);
	vb_json_double(document, "read_bytes_per_second", results->read_rate);
	vb_json_double(document, "memcpy_bytes_per_second", results->memcpy_rate);
	return vb_json_print(document);
}

static int print_text(const struct vb_config *config, const struct results *results)
{
	printf("Processes %d and %d, on a device of kind %s, through %s:\n\n", getpid(),
	       results->target, vb_kind_name(config->kind), transport_of(config));
	printf("  SEND, 8 bytes, one way  %10s\n",
	       vb_format_duration((vb_time)results->one_way_ns).text);
	printf("  RDMA WRITE, 1 MiB       %10s\n",
	       vb_format_quantity(results->write_rate, "B/s").text);
	printf("  RDMA READ, 1 MiB        %10s\n",
	       vb_format_quantity(results->read_rate, "B/s").text);
	printf("  memcpy, for comparison  %10s\n",
	       vb_format_quantity(results->memcpy_rate, "B/s").text);
	printf("\nBoth processes checked the data. Now try your own program, or these in two "
	       "terminals:\n\n"
	       "  %s run -- ib_write_bw\n  %s run -- ib_write_bw 127.0.0.1\n",
	       program_invocation_name, program_invocation_name);
	return 0;
}

static int demo(int argc, char **argv)
{
	struct results results = { .target = 0 };
	struct vb_config config;
	bool json = false;
	int status;

	while (vb_next_option(&usage, argc, argv))
		json = true;
	status = vb_settle_options(&config);
	if (status)
		return status;
	if (vb_restart_preloaded(argc, argv) || run_both(&config, &results))
		return 1;
	return json ? print_json(&config, &results) : print_text(&config, &results);
}

VB_COMMAND("demo", demo, "move data between two processes, and show the speed")
