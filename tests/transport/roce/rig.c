#include "transport/roce/rig.h"

#include "transport/roce/proto/coalesce.h"
#include "transport/roce/proto/icrc.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define QUEUE_MEM_BYTES (64 << 20)
#define MOST_QPS 2048
#define NS_PER_PACKET 200
#define BYTES_PER_NS 4
#define PACKET_COST 768
#define RIGHTS                                                                                     \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC | VB_ACCESS_FLUSH_GLOBAL)

/* Not an assertion of cmocka's, since the fuzzer has none. */
#define must(condition)                                                                            \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "%s:%d: %s does not hold, with seed %llu\n", __FILE__,     \
				__LINE__, #condition, (unsigned long long)rig.setup.seed);         \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

#define LONGEST_TRAIN 15

struct flight {
	struct vb_timer timer;
	struct vb_list link;
	struct host *to;
	struct vb_packet packet;
	uint8_t bytes[];
};

struct rig rig;
static struct vb_list flights;
static struct vb_qp *all_qps[MOST_QPS];
static size_t qp_count;
static struct vb_queue_mem *segments[RIG_HOSTS];

const struct terms usual_terms = {
	.type = IBV_QPT_RC,
	.mtu = IBV_MTU_1024,
	.psn = 100,
	.timeout = 14,
	.retry_cnt = 7,
	.rnr_retry = 7,
	.min_rnr_timer = 12,
	.rd_atomic = 16,
};

bool rig_chance(double chance)
{
	return chance > 0 && vb_random_unit(&rig.random) < chance;
}

static struct host *host_of(const struct vb_hca *hca)
{
	return vb_container_of(hca, struct host, hca);
}

static struct host *host_at(const struct vb_addr *addr)
{
	return &rig.hosts[addr->bytes[15] - 1];
}

static void land(struct flight *flight)
{
	flight->to->buffered -= flight->packet.length + PACKET_COST;
	vb_timer_cancel(&rig.timers, &flight->timer);
	vb_list_remove(&flight->link);
	free(flight);
}

static struct flight *follower(struct flight *flight)
{
	struct flight *next = vb_container_of(flight->link.next, struct flight, link);

	return flight->link.next != &flights && next->to == flight->to &&
			       next->packet.length == flight->packet.length &&
			       next->packet.flow.source_port == flight->packet.flow.source_port &&
			       vb_addr_equal(&next->packet.flow.source, &flight->packet.flow.source)
		       ? next
		       : NULL;
}

/* As a socket gets a sender's batch. */
static void arrive_as_train(struct flight *flight, vb_time now)
{
	static uint8_t train[LONGEST_TRAIN * VB_MAX_PACKET_BYTES];
	struct vb_packet first = flight->packet;
	struct host *to = flight->to;
	uint32_t count = 0;

	while (flight && count < LONGEST_TRAIN) {
		struct flight *next = follower(flight);
		uint8_t *bytes =
			memcpy(train + (size_t)count * first.length, flight->bytes, first.length);

		vb_icrc_renumber(&first.flow, count++, bytes, first.length);
		land(flight);
		flight = next;
	}
	for (first.ip_id = 0; first.ip_id < count;) {
		uint8_t *bytes = train + (size_t)first.ip_id * first.length;
		struct vb_packet packet = first;
		bool spoiled;

		packet.bytes = bytes;
		first.ip_id += vb_coalesce(&packet, bytes, count - first.ip_id, &spoiled);
		rig.joined += packet.joined;
		vb_roce_receive(&to->roce, &packet, now);
	}
}

static void arrive(struct vb_timer *timer, vb_time now)
{
	struct flight *flight = vb_container_of(timer, struct flight, timer);
	struct host *to = flight->to;

	if (rig.network.trains && flight->packet.length > 256) {
		arrive_as_train(flight, now);
	} else {
		vb_roce_receive(&to->roce, &flight->packet, now);
		land(flight);
	}
	vb_roce_run(&to->roce, now);
}

static void launch(const struct vb_packet *packet)
{
	const struct network *network = &rig.network;
	struct host *to = host_at(&packet->flow.dest);
	uint32_t cost = packet->length + PACKET_COST;
	struct flight *flight;
	vb_time due;

	if (network->buffer && to->buffered + cost > network->buffer) {
		rig.overflows++;
		return;
	}
	flight = malloc(sizeof(*flight) + packet->length);
	must(flight);
	*flight = (struct flight){ .timer.fire = arrive, .to = to, .packet = *packet };
	flight->packet.bytes = memcpy(flight->bytes, packet->bytes, packet->length);
	if (rig_chance(network->corruption))
		flight->bytes[vb_random_below(&rig.random, packet->length)] ^= 0x10;
	if (network->mark_above && to->buffered > network->mark_above)
		flight->packet.flow.traffic_class |= VB_ECN_CONGESTED;
	to->buffered += cost;
	to->busy_until = VB_MAX(to->busy_until, rig.now + network->delay) + NS_PER_PACKET +
			 packet->length / BYTES_PER_NS;
	due = to->busy_until;
	rig.longest_queue = VB_MAX(rig.longest_queue, due - rig.now - network->delay);
	if (rig_chance(network->reordering)) {
		due += (vb_time)vb_random_below(&rig.random, 4 * network->delay);
		rig.reordered++;
	}
	vb_list_append(&flights, &flight->link);
	vb_timer_set(&rig.timers, &flight->timer, due);
}

static void send_tx_packet(struct vb_roce *roce VB_UNUSED, const struct vb_tx_packet *tx)
{
	uint8_t bytes[VB_MAX_PACKET_BYTES];
	struct vb_packet packet = vb_tx_packet_write(tx, 0, bytes);
	struct vb_parsed parsed;
	enum vb_counter fault;

	if (rig.network.filter) {
		must(vb_packet_parse(&packet, &parsed, &fault));
		if (!rig.network.filter(&packet, &parsed))
			return;
	}
	if (rig_chance(rig.network.loss))
		return;
	launch(&packet);
	if (rig_chance(rig.network.duplication))
		launch(&packet);
}

static void ignore(struct vb_qp *qp VB_UNUSED)
{
}

static void ignore_change(struct vb_qp *qp VB_UNUSED, enum ibv_qp_state from VB_UNUSED)
{
}

static int connect_qp(struct vb_hca *hca, struct vb_qp *qp)
{
	/* A device runs the send queues of UD QPs, so here they only receive. */
	static const struct vb_qp_ops receiver = { .send = ignore,
						   .changed = ignore_change,
						   .detach = ignore };

	if (qp->type == IBV_QPT_UD) {
		qp->ops = &receiver;
		return 0;
	}
	return vb_roce_connect(&host_of(hca)->roce, qp);
}

static int resolve(struct vb_hca *hca, const struct ibv_ah_attr *attr VB_UNUSED,
		   struct vb_path *path)
{
	path->source = host_of(hca)->addr;
	return 0;
}

static bool alive(struct vb_queue_mem_ref *mem_ref VB_UNUSED, vb_process_id process VB_UNUSED)
{
	return true;
}

static void attend(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	vb_hca_process_events(&vb_container_of(timer, struct host, attend)->hca);
}

static void wake_owner(struct vb_queue_mem_ref *mem_ref)
{
	vb_timer_set(&rig.timers, &vb_container_of(mem_ref, struct host, hca.mem_ref)->attend,
		     rig.now + 5 * VB_US);
}

static vb_time tell_time(struct vb_queue_mem_ref *mem_ref VB_UNUSED)
{
	return rig.now;
}

static void *map(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	must(memory != MAP_FAILED);
	madvise(memory, size, MADV_NOHUGEPAGE);
	return memory;
}

/* Zeroing the pages that were touched costs far less than faulting in new ones. */
static void wipe(void *memory, size_t size)
{
	static uint8_t resident[QUEUE_MEM_BYTES / 4096];
	size_t page = getpagesize();

	must(mincore(memory, size, resident) == 0);
	for (size_t i = 0; i < size / page; i++)
		if (resident[i] & 1)
			memset((char *)memory + i * page, 0, page);
}

static void start_host(struct host *host, int index)
{
	static const struct vb_hca_ops hca_ops = { .connect = connect_qp, .resolve = resolve };
	static const struct vb_queue_mem_ref_ops ref_ops = {
		.alive = alive,
		.wake_owner = wake_owner,
		.now = tell_time,
	};
	static const struct vb_roce_io_ops roce_ops = { .send = send_tx_packet };
	struct vb_cq_attr cq_attr = { .capacity = rig.setup.crowded ? 4096 : 2 * RIG_DEPTH };
	struct vb_region region = { .length = RIG_MEMORY, .access = RIGHTS };

	if (!segments[index]) {
		segments[index] = map(QUEUE_MEM_BYTES);
		host->memory = map(RIG_MEMORY);
	}
	*host = (struct host){
		.hca = {
			.mem_ref = { .queue_mem = segments[index], .self = 0x101, .ops = &ref_ops, .atomic_locks = host->atomic_locks, },
			.ops = &hca_ops,
			.random = { vb_random_next(&rig.random) },
		},
		.roce = { .hca = &host->hca, .timers = &rig.timers, .ops = &roce_ops, .strict = rig.setup.strict || (rig.setup.strict_hosts >> index & 1), .capacity = rig.setup.capacity, },
		.memory = host->memory,
		.attend.fire = attend,
	};
	must(vb_addr_parse(&host->addr, rig.setup.ipv6 ? "fd00::" : "10.0.0.0"));
	host->addr.bytes[15] = index + 1;
	must(vb_hca_init(&host->hca, rig.setup.crowded ? QUEUE_MEM_BYTES : 1 << 20) == 0);
	vb_roce_init(&host->roce);
	vb_pd_init(&host->pd, &host->hca, 1);
	region.addr = (uintptr_t)host->memory;
	must(vb_mr_init(&host->mr, &host->pd, &region) == 0);
	must(vb_cq_init(&host->send_cq, &host->hca, &cq_attr) == 0);
	must(vb_cq_init(&host->recv_cq, &host->hca, &cq_attr) == 0);
}

void rig_start(struct setup setup)
{
	setup.hosts = setup.hosts ? setup.hosts : 2;
	rig.now = rig.longest_queue = 0;
	rig.overflows = rig.reordered = 0;
	rig.random.state = setup.seed;
	rig.network = (struct network){ .delay = 5 * VB_US };
	rig.setup = setup;
	vb_list_init(&flights);
	for (int i = 0; i < setup.hosts; i++)
		start_host(&rig.hosts[i], i);
}

static void stop_host(struct host *host)
{
	for (size_t i = 0; i < VB_LEN(host->roce.peers); i++)
		must(!host->roce.peers[i]);
	vb_roce_fini(&host->roce);
	vb_cq_fini(&host->send_cq);
	vb_cq_fini(&host->recv_cq);
	vb_hca_fini(&host->hca);
	vb_timer_cancel(&rig.timers, &host->attend);
	wipe(host->hca.mem_ref.queue_mem, vb_align_up(host->hca.arena.used, getpagesize()));
	wipe(host->memory, RIG_MEMORY);
}

int rig_stop(void **state VB_UNUSED)
{
	struct vb_list *node;

	while (qp_count) {
		vb_qp_fini(all_qps[--qp_count]);
		free(all_qps[qp_count]);
	}
	for (; rig.setup.hosts; rig.setup.hosts--)
		stop_host(&rig.hosts[rig.setup.hosts - 1]);
	while ((node = vb_list_pop(&flights))) {
		struct flight *flight = vb_container_of(node, struct flight, link);

		vb_timer_cancel(&rig.timers, &flight->timer);
		free(flight);
	}
	must(!rig.timers.root);
	return 0;
}

static struct vb_qp *make_qp(struct host *host, enum ibv_qp_type type)
{
	struct vb_qp *qp = calloc(1, sizeof(*qp));
	struct vb_qp_attr attr = {
		.type = type,
		.send_cq = &host->send_cq,
		.recv_cq = &host->recv_cq,
		.cap = { RIG_DEPTH, RIG_DEPTH, 2, 2, VB_MIN_INLINE },
		.signal_all = true,
	};

	must(qp && qp_count < MOST_QPS && vb_qp_init(qp, &host->pd, &attr) == 0);
	return all_qps[qp_count++] = qp;
}

static void advance(struct vb_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	must(vb_qp_modify(qp, attr, IBV_QP_STATE | mask) == 0);
}

static void bring_up(struct vb_qp *qp, const struct vb_qp *peer, struct terms terms)
{
	bool ud = terms.type == IBV_QPT_UD, rc = terms.type == IBV_QPT_RC;
	struct ibv_qp_attr attr = {
		.port_num = VB_PORT,
		.qkey = RIG_QKEY,
		.qp_access_flags = RIGHTS,
		.path_mtu = terms.mtu,
		.dest_qp_num = peer->qpn,
		.rq_psn = terms.psn,
		.sq_psn = terms.psn,
		.max_rd_atomic = terms.rd_atomic,
		.max_dest_rd_atomic = terms.rd_atomic,
		.min_rnr_timer = terms.min_rnr_timer,
		.timeout = terms.timeout,
		.retry_cnt = terms.retry_cnt,
		.rnr_retry = terms.rnr_retry,
		.ah_attr = { .is_global = 1, .port_num = VB_PORT },
	};

	memcpy(&attr.ah_attr.grh.dgid, &host_of(peer->hca)->addr, sizeof(struct vb_addr));
	advance(qp, &attr, IBV_QPS_INIT,
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
	advance(qp, &attr, IBV_QPS_RTR,
		(ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
			(rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
	advance(qp, &attr, IBV_QPS_RTS,
		IBV_QP_SQ_PSN | (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						 IBV_QP_MAX_QP_RD_ATOMIC
				    : 0));
	if (ud) { /* so that rig_inject knows the peer */
		must(vb_path_init(&qp->path, qp->hca, &attr.ah_attr) == 0);
		qp->attr.dest_qp_num = peer->qpn;
	}
}

void rig_connect_hosts(struct vb_qp *qps[2], int first, int second, struct terms terms)
{
	qps[0] = make_qp(&rig.hosts[first], terms.type);
	qps[1] = make_qp(&rig.hosts[second], terms.type);
	bring_up(qps[0], qps[1], terms);
	bring_up(qps[1], qps[0], terms);
}

void rig_connect(struct vb_qp *qps[2], struct terms terms)
{
	rig_connect_hosts(qps, 0, 1, terms);
}

/* Two entries, so that packets straddle them. */
static void scatter(struct ibv_sge sges[2], const struct vb_qp *qp, uint32_t offset,
		    uint32_t length)
{
	uint32_t key = host_of(qp->hca)->mr.key, part = length / 3;

	sges[0] = (struct ibv_sge){ offset, part, key };
	sges[1] = (struct ibv_sge){ offset + part, length - part, key };
}

void rig_post(struct vb_qp *qp, struct work work)
{
	struct ibv_sge sges[2];
	struct vb_wqe *wqe;
	bool push;

	must(vb_sq_start_batch(qp) == 0);
	must(vb_sq_prepare(qp, 0, work.id, work.opcode, work.flags, &wqe) == 0);
	wqe->request.addr = work.remote;
	wqe->request.rkey = host_at(&qp->path.dest)->mr.key ^ work.wrong_bits;
	wqe->request.immediate = work.immediate;
	wqe->request.operand = work.operand;
	wqe->request.compare = work.compare;
	wqe->request.flush_type = VB_FLUSH_GLOBAL;
	scatter(sges, qp, work.local, work.length);
	must(vb_wqe_set_sges(qp, wqe, sges, 2) == 0);
	must(vb_sq_end_batch(qp, 1, &push) == 0);
	if (push)
		vb_sq_push(qp);
}

void rig_post_receive(struct vb_qp *qp, uint64_t id, uint32_t offset, uint32_t length)
{
	struct ibv_sge sges[2];
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = 2 }, *bad;

	scatter(sges, qp, offset, length);
	must(vb_qp_post_recv(qp, &wr, &bad) == 0);
}

bool rig_step(vb_time until)
{
	vb_time next = vb_timers_next(&rig.timers);

	rig.now = VB_MAX(rig.now, VB_MIN(next, until));
	vb_timers_run(&rig.timers, rig.now);
	return next <= until;
}

void rig_run_for(vb_time duration)
{
	vb_time until = rig.now + duration;

	while (rig_step(until))
		continue;
}

struct ibv_wc rig_await(struct vb_cq *cq)
{
	vb_time until = rig.now + 100 * VB_SECOND;
	struct ibv_wc wc;

	while (vb_cq_poll(cq, 1, &wc, NULL) != 1)
		must(rig_step(until));
	return wc;
}

void rig_inject(struct vb_qp *to, struct vb_headers headers, uint32_t payload_length,
		void (*tamper)(struct vb_packet *packet, uint8_t *bytes))
{
	static uint8_t payload[4096];
	struct vb_tx_packet tx = {
		.flow = { .source = to->path.dest, .dest = to->path.source, .source_port = 50000 },
		.payload = { 1, { { (uintptr_t)payload, payload_length, 0 } } },
	};
	uint8_t bytes[VB_MAX_PACKET_BYTES + 64] = { 0 };
	struct vb_packet packet;

	memset(payload, 0xee, sizeof(payload));
	headers.pkey = headers.pkey ? headers.pkey : VB_DEFAULT_PKEY;
	headers.dest_qpn = headers.dest_qpn ? headers.dest_qpn : to->qpn;
	vb_tx_packet_set_headers(&tx, &headers, payload_length);
	packet = vb_tx_packet_write(&tx, 0, bytes);
	if (tamper)
		tamper(&packet, bytes);
	vb_roce_receive(&host_of(to->hca)->roce, &packet, rig.now);
	vb_roce_run(&host_of(to->hca)->roce, rig.now);
}

uint64_t rig_counter(int host, enum vb_counter counter)
{
	return vb_load(&rig.hosts[host].hca.mem_ref.queue_mem->counters[counter]);
}

void fill_pattern(uint8_t *bytes, uint32_t length, uint64_t seed)
{
	for (uint32_t at = 0; at < length; at += sizeof(seed)) {
		uint64_t word = vb_mix64(seed << 32 | (at + 1));

		memcpy(bytes + at, &word, VB_MIN(sizeof(word), length - at));
	}
}

bool has_pattern(const uint8_t *bytes, uint32_t length, uint64_t seed)
{
	static uint8_t expected[RIG_MEMORY];

	fill_pattern(expected, length, seed);
	return memcmp(bytes, expected, length) == 0;
}
