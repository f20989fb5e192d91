/* Making, connecting and closing ends. */
#include "suite.h"

#include <poll.h>
#include <sys/mman.h>
#include <time.h>

#define MOST_ENDS 64

struct spec spec;
struct end *here, *there;

static struct end ends[MOST_ENDS];
static size_t end_count;

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

bool is_readable(int fd, int milliseconds)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return poll(&wanted, 1, milliseconds) == 1 && wanted.revents & POLLIN;
}

/* Index 1 is IPv4 on Linux's rxe too. */
int gid_index(void)
{
	struct ibv_port_attr attr;

	if (is_iwarp() || ibv_query_port(device, 1, &attr))
		return 0;
	return attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

int end_call(struct end *end, node_function *function, void *args, size_t size)
{
	return node_call(end->node, function, end, sizeof(*end), args, size);
}

static struct ibv_cq *create_cq(struct end *end)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = end->spec.cq_size,
		.cq_context = end->buffer,
		.channel = end->channel,
		.wc_flags = IBV_WC_STANDARD_FLAGS,
	};
	struct ibv_cq_ex *cq;

	if (!end->spec.extended)
		return ibv_create_cq(device, end->spec.cq_size, end->buffer, end->channel, 0);
	if (end->spec.stamped)
		attr.wc_flags |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
	cq = ibv_create_cq_ex(device, &attr);
	return cq ? ibv_cq_ex_to_cq(cq) : NULL;
}

static uint64_t operations_of(enum ibv_qp_type type)
{
	uint64_t operations = IBV_QP_EX_WITH_SEND;

	if (!is_iwarp())
		operations |= IBV_QP_EX_WITH_SEND_WITH_IMM;
	if (type != IBV_QPT_UD)
		operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type == IBV_QPT_RC)
		operations |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
			      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV |
			      IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
	return operations;
}

static int create_qp(struct end *end)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = end->srq,
		.cap = end->spec.cap,
		.qp_type = end->spec.type,
		.sq_sig_all = end->spec.signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = end->pd,
	};

	if (end->spec.extended) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = operations_of(end->spec.type);
	}
	end->qp = ibv_create_qp_ex(device, &attr);
	if (!end->qp)
		return errno;
	end->spec.cap = attr.cap;
	end->self.qpn = end->qp->qp_num;
	return 0;
}

static int create_memory(struct end *end)
{
	void *buffer = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);

	if (buffer == MAP_FAILED)
		return errno;
	end->buffer = buffer;
	end->pd = end->spec.pd_handle ? ibv_import_pd(device, end->spec.pd_handle)
				      : ibv_alloc_pd(device);
	if (!end->pd)
		return errno;
	end->mr = ibv_reg_mr(end->pd, buffer, BUFFER_BYTES, ALL_RIGHTS);
	if (!end->mr)
		return errno;
	end->lkey = end->mr->lkey;
	end->self.key = end->mr->rkey;
	end->self.buffer = (uintptr_t)buffer;
	return 0;
}

static int do_open(void *object, void *args)
{
	struct end *end = object;
	struct ibv_srq_init_attr srq = { .attr = { end->spec.srq_size, SGES, 0 } };
	struct ibv_port_attr attr;
	int err;

	(void)args;
	if (end->borrows)
		return create_qp(end);
	if (ibv_query_port(device, 1, &attr) ||
	    ibv_query_gid(device, 1, gid_index(), &end->self.gid))
		return EIO;
	end->self.lid = attr.lid;
	err = create_memory(end);
	if (err)
		return err;
	if (end->spec.with_channel)
		end->channel = ibv_create_comp_channel(device);
	end->cq = create_cq(end);
	if (end->spec.srq_size)
		end->srq = ibv_create_srq(end->pd, &srq);
	if (!end->cq || (end->spec.with_channel && !end->channel) || (srq.attr.max_wr && !end->srq))
		return errno;
	if (end->srq)
		end->spec.srq_size = srq.attr.max_wr;
	return create_qp(end);
}

static struct end *open_like(struct end model)
{
	struct end *end = &ends[end_count];

	require(end_count < MOST_ENDS);
	end_count++;
	*end = model;
	assert_ok(end_call(end, do_open, NULL, 0));
	return end;
}

struct end *open_end(int node)
{
	return open_like((struct end){ .node = node, .spec = spec });
}

struct end *open_sibling(const struct end *of)
{
	return open_like((struct end){
		.node = of->node,
		.borrows = true,
		.spec = spec,
		.self = of->self,
		.lkey = of->lkey,
		.buffer = of->buffer,
		.pd = of->pd,
		.cq = of->cq,
		.srq = of->srq,
	});
}

static int do_close(void *object, void *args)
{
	struct end *end = object;
	int err = 0;

	(void)args;
	err |= end->qp && ibv_destroy_qp(end->qp);
	close_cm(end);
	err |= end->ah && ibv_destroy_ah(end->ah);
	if (end->borrows)
		return err;
	err |= end->srq && ibv_destroy_srq(end->srq);
	err |= end->cq && ibv_destroy_cq(end->cq);
	err |= end->channel && ibv_destroy_comp_channel(end->channel);
	err |= end->mw && ibv_dealloc_mw(end->mw);
	err |= end->extra_mr && ibv_dereg_mr(end->extra_mr);
	err |= end->mr && ibv_dereg_mr(end->mr);
	err |= end->other_pd && ibv_dealloc_pd(end->other_pd);
	if (end->pd && end->spec.pd_handle)
		ibv_unimport_pd(end->pd);
	else
		err |= end->pd && ibv_dealloc_pd(end->pd);
	err |= end->buffer && munmap(end->buffer, BUFFER_BYTES);
	return err;
}

static bool try_close(struct end *end)
{
	bool closed = !node_is_alive(end->node) || end_call(end, do_close, NULL, 0) == 0;

	*end = (struct end){ 0 };
	return closed;
}

void close_end(struct end *end)
{
	assert_true(try_close(end));
	while (end_count && !ends[end_count - 1].pd)
		end_count--;
}

bool close_all_ends(void)
{
	bool closed = true;

	for (int node = 1; node < NODES; node++)
		node_continue(node);
	while (end_count)
		closed &= try_close(&ends[--end_count]);
	here = there = NULL;
	return closed;
}

struct ibv_ah_attr path_to(const struct address *address)
{
	struct ibv_ah_attr path = { .dlid = address->lid, .port_num = 1 };

	if (!address->lid) {
		path.is_global = 1;
		path.grh.dgid = address->gid;
		path.grh.sgid_index = gid_index();
		path.grh.hop_limit = 64;
	}
	return path;
}

int transition(const struct end *end, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	bool reliable = end->spec.type == IBV_QPT_RC, datagram = end->spec.type == IBV_QPT_UD;
	int mask = IBV_QP_STATE;

	*attr = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = 1,
		.qkey = QKEY,
		.qp_access_flags = end->spec.qp_rights,
		.ah_attr = path_to(&end->peer),
		.path_mtu = end->spec.mtu,
		.dest_qp_num = end->peer.qpn,
		.rq_psn = end->spec.psn,
		.sq_psn = end->spec.psn,
		.max_dest_rd_atomic = end->spec.rd_atomic,
		.max_rd_atomic = end->spec.rd_atomic,
		.min_rnr_timer = end->spec.min_rnr_timer,
		.timeout = end->spec.timeout,
		.retry_cnt = end->spec.retry_cnt,
		.rnr_retry = end->spec.rnr_retry,
	};
	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && !datagram)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (state == IBV_QPS_RTR && reliable)
		mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN;
	if (state == IBV_QPS_RTS && reliable)
		mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC;
	return mask;
}

struct change {
	struct ibv_qp_attr attr;
	int mask;
};

static int do_modify(void *object, void *args)
{
	struct end *end = object;
	struct change *change = args;

	return ibv_modify_qp(end->qp, &change->attr, change->mask);
}

int modify(struct end *end, struct ibv_qp_attr attr, int mask)
{
	struct change change = { attr, mask };

	return on_node(end, do_modify, &change);
}

void set_state(struct end *end, enum ibv_qp_state state)
{
	assert_ok(modify(end, (struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

void advance(struct end *end, enum ibv_qp_state from, enum ibv_qp_state to)
{
	for (enum ibv_qp_state state = from + 1; state <= to; state++) {
		struct ibv_qp_attr attr;
		int mask = transition(end, state, &attr);

		assert_ok(modify(end, attr, mask));
	}
}

static int do_query(void *object, void *args)
{
	struct end *end = object;
	struct ibv_qp_init_attr created;

	return ibv_query_qp(end->qp, args, (IBV_QP_DEST_QPN << 1) - 1, &created);
}

struct ibv_qp_attr query(struct end *end)
{
	struct ibv_qp_attr attr = { 0 };

	assert_ok(on_node(end, do_query, &attr));
	return attr;
}

void await_state(struct end *end, enum ibv_qp_state state)
{
	int64_t deadline = now_ms() + PATIENCE_MS;

	while (query(end).qp_state != state && now_ms() < deadline)
		usleep(200);
	assert_int_equal(query(end).qp_state, state);
}

static int do_make_address_handle(void *object, void *args)
{
	struct end *end = object;
	struct ibv_ah_attr path = path_to(&end->peer);

	(void)args;
	if (end->ah)
		ibv_destroy_ah(end->ah);
	end->ah = ibv_create_ah(end->pd, &path);
	return end->ah ? 0 : errno;
}

void make_address_handle(struct end *end)
{
	assert_ok(end_call(end, do_make_address_handle, NULL, 0));
}

void connect_ends(struct end *active, struct end *passive)
{
	active->peer = passive->self;
	passive->peer = active->self;
	if (is_iwarp()) {
		connect_by_cm(active, passive);
		return;
	}
	advance(active, IBV_QPS_RESET, IBV_QPS_RTS);
	advance(passive, IBV_QPS_RESET, IBV_QPS_RTS);
	if (active->spec.type == IBV_QPT_UD) {
		make_address_handle(active);
		make_address_handle(passive);
	}
}

void open_pair(void)
{
	here = open_end(0);
	there = open_end(1);
	connect_ends(here, there);
}
