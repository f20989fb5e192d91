/*
 * XRC: `sender` has a sending QP, `owner` the receiving one, and SRQs of the same domain belong to
 * `owner` and to `neighbour`, a third process.
 */
#include "harness/suite.h"

#include <fcntl.h>

#define DOMAIN_FILE "xrc-domain"
#define LONG 100000

/* What an end has besides, on its own node. */
static struct ibv_xrcd *xrcd;

static struct end *sender, *owner, *neighbour;
static uint32_t srqns[NODES];

struct domain_args {
	char path[32];
	int flags;
};

static int do_open_domain(void *end, void *args)
{
	const struct domain_args *domain = args;
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = open(domain->path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600),
		.oflags = domain->flags,
	};
	struct ibv_xrcd *opened = ibv_open_xrcd(device, &attr);
	int err = opened ? 0 : errno;

	(void)end;
	close(attr.fd);
	if (opened)
		xrcd = opened;
	return err;
}

static int open_domain(struct end *end, struct domain_args domain)
{
	return on_node(end, do_open_domain, &domain);
}

static int do_create_srq(void *object, void *args)
{
	struct end *end = object;
	struct ibv_srq_init_attr_ex attr = {
		.attr = { 16, SGES, 0 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = xrcd,
		.cq = end->cq,
	};

	end->srq = ibv_create_srq_ex(device, &attr);
	return end->srq ? ibv_get_srq_num(end->srq, args) : errno;
}

/* Replaces the end's RC QP. */
static int do_create_qp(void *object, void *args)
{
	struct end *end = object;
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = *(enum ibv_qp_type *)args,
		.send_cq = end->cq,
		.cap = { 16, 0, 1, 0, 0 },
		.pd = end->pd,
		.xrcd = xrcd,
	};

	attr.comp_mask =
		attr.qp_type == IBV_QPT_XRC_SEND ? IBV_QP_INIT_ATTR_PD : IBV_QP_INIT_ATTR_XRCD;
	ibv_destroy_qp(end->qp);
	end->qp = ibv_create_qp_ex(device, &attr);
	if (!end->qp)
		return errno;
	end->self.qpn = end->qp->qp_num;
	return 0;
}

static int do_close_domain(void *object, void *args)
{
	struct end *end = object;
	int err = ibv_destroy_qp(end->qp) || ibv_destroy_srq(end->srq) || ibv_close_xrcd(xrcd);

	(void)args;
	end->qp = NULL;
	end->srq = NULL;
	return err;
}

static void set_up(struct domain_args neighbours_domain)
{
	sender = open_end(0);
	owner = open_end(1);
	neighbour = open_end(2);
	assert_ok(open_domain(owner, (struct domain_args){ DOMAIN_FILE, O_CREAT | O_EXCL }));
	assert_ok(open_domain(neighbour, neighbours_domain));
	assert_ok(on_node(owner, do_create_srq, &srqns[1]));
	assert_ok(on_node(neighbour, do_create_srq, &srqns[2]));
	assert_ok(on_node(sender, do_create_qp, &(enum ibv_qp_type){ IBV_QPT_XRC_SEND }));
	assert_ok(on_node(owner, do_create_qp, &(enum ibv_qp_type){ IBV_QPT_XRC_RECV }));
	connect_ends(sender, owner);
	/* The harness checks that completions carry this number. */
	neighbour->self.qpn = owner->self.qpn;
}

static void set_up_one_domain(void)
{
	set_up((struct domain_args){ DOMAIN_FILE, 0 });
}

static void tear_down(void)
{
	assert_ok(end_call(owner, do_close_domain, NULL, 0));
	assert_ok(end_call(neighbour, do_close_domain, NULL, 0));
}

static struct work work_to(const struct end *target, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct end aimed = *sender;
	struct work work;

	aimed.peer = target->self;
	work = work_for(&aimed, opcode, length);
	work.wr.qp_type.xrc.remote_srqn = srqns[target->node];
	return work;
}

static void one_qp_feeds_the_srqs_of_two_processes(void)
{
	static const uint32_t lengths[] = { 0, 8, 4096, LONG };

	set_up_one_domain();
	for (unsigned i = 0; i < 2 * COUNT(lengths); i++) {
		struct end *target = i % 2 ? neighbour : owner;
		struct ibv_wc wc;

		fill(sender, 0, LONG, i + 1);
		post_receive(target, i, 0, LONG);
		perform(sender, work_to(target, IBV_WR_SEND, lengths[i / 2]));
		wc = expect_completion(target, i, IBV_WC_SUCCESS);
		assert_int_equal(wc.byte_len, lengths[i / 2]);
		expect_bytes(target, 0, lengths[i / 2], i + 1);
	}
	tear_down();
}

static void the_srq_chooses_whose_memory_is_reached(void)
{
	set_up_one_domain();
	for (unsigned i = 0; i < 2; i++) {
		struct end *target = i ? neighbour : owner;
		uint64_t before;

		fill(sender, 0, LONG, 1);
		post_receive(target, 5, 0, 0);
		perform(sender, work_to(target, IBV_WR_RDMA_WRITE_WITH_IMM, LONG));
		assert_int_equal(expect_completion(target, 5, IBV_WC_SUCCESS).byte_len, LONG);
		expect_bytes(target, 0, LONG, 1);
		fill(target, 0, LONG, 2);
		perform(sender, work_to(target, IBV_WR_RDMA_READ, LONG));
		expect_bytes(sender, 0, LONG, 2);
		before = word_at(target, 0);
		perform(sender, work_to(target, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
		assert_int_equal(word_at(sender, 0), before);
		assert_int_equal(word_at(target, 0), before + 1);
	}
	tear_down();
}

static void a_send_waits_for_a_neighbours_receive(void)
{
	set_up_one_domain();
	post(sender, work_to(neighbour, IBV_WR_SEND, 64));
	expect_no_completion(sender);
	post_receive(neighbour, 7, 0, 64);
	expect_completion(neighbour, 7, IBV_WC_SUCCESS);
	expect_completion(sender, 1, IBV_WC_SUCCESS);
	tear_down();
}

static void a_neighbours_short_receive_fails_the_connection(void)
{
	set_up_one_domain();
	post_receive(neighbour, 7, 0, 8);
	post(sender, work_to(neighbour, IBV_WR_SEND, 64));
	expect_completion(neighbour, 7, IBV_WC_LOC_LEN_ERR);
	expect_completion(sender, 1, IBV_WC_REM_INV_REQ_ERR);
	await_state(owner, IBV_QPS_ERR);
	tear_down();
}

static void a_key_is_good_only_with_its_own_srq(void)
{
	struct work work;

	set_up_one_domain();
	fill(sender, 0, 64, 1);
	work = work_to(owner, IBV_WR_RDMA_WRITE, 64);
	work.wr.qp_type.xrc.remote_srqn = srqns[neighbour->node];
	post(sender, work);
	expect_completion(sender, 1, IBV_WC_REM_ACCESS_ERR);
	expect_untouched(owner);
	expect_untouched(neighbour);
	tear_down();
}

static void an_srq_of_another_domain_is_refused(void)
{
	set_up((struct domain_args){ "another-domain", O_CREAT });
	post_receive(neighbour, 7, 0, 64);
	post(sender, work_to(neighbour, IBV_WR_SEND, 64));
	expect_completion(sender, 1, IBV_WC_REM_INV_REQ_ERR);
	expect_no_completion(neighbour);
	tear_down();
}

static void a_domain_exists_while_any_process_has_it_open(void)
{
	set_up_one_domain();
	assert_int_equal(open_domain(sender, (struct domain_args){ DOMAIN_FILE, O_CREAT | O_EXCL }),
			 EINVAL);
	tear_down();
	assert_int_equal(open_domain(sender, (struct domain_args){ DOMAIN_FILE, 0 }), EAGAIN);
}

/* Replaces the end's QP with a handle on the one that has this number. */
static int do_open_qp(void *object, void *args)
{
	struct end *end = object;
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = *(uint32_t *)args,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_qp *opened = ibv_open_qp(device, &attr);

	if (!opened)
		return errno;
	ibv_destroy_qp(end->qp);
	end->qp = opened;
	return 0;
}

static void set_up_two_handles(void)
{
	set_up_one_domain();
	assert_ok(on_node(neighbour, do_open_qp, &owner->self.qpn));
}

static void a_neighbour_queries_and_modifies_the_qp(void)
{
	set_up_two_handles();
	assert_int_equal(query(neighbour).dest_qp_num, sender->self.qpn);
	assert_int_equal(try_post(neighbour, work_for(neighbour, IBV_WR_SEND, 8)), EINVAL);
	assert_int_equal(
		modify(neighbour, (struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT }, IBV_QP_STATE),
		EINVAL);
	set_state(neighbour, IBV_QPS_ERR);
	assert_int_equal(query(owner).qp_state, IBV_QPS_ERR);
	tear_down();
}

static void every_handle_gets_the_qps_events(void)
{
	struct work work;

	set_up_two_handles();
	work = work_to(owner, IBV_WR_RDMA_WRITE, 64);
	work.wr.wr.rdma.rkey ^= 1;
	post(sender, work);
	expect_completion(sender, 1, IBV_WC_REM_ACCESS_ERR);
	expect_event(owner, IBV_EVENT_QP_ACCESS_ERR);
	expect_event(neighbour, IBV_EVENT_QP_ACCESS_ERR);
	tear_down();
}

static void the_qp_lasts_until_its_last_handle_goes(void)
{
	uint32_t qpn;

	set_up_two_handles();
	qpn = owner->self.qpn;
	assert_ok(end_call(owner, do_close_domain, NULL, 0));
	post_receive(neighbour, 7, 0, 64);
	perform(sender, work_to(neighbour, IBV_WR_SEND, 64));
	expect_completion(neighbour, 7, IBV_WC_SUCCESS);
	assert_ok(on_node(neighbour, do_create_qp, &(enum ibv_qp_type){ IBV_QPT_XRC_SEND }));
	assert_int_equal(on_node(neighbour, do_open_qp, &qpn), EINVAL);
	assert_ok(end_call(neighbour, do_close_domain, NULL, 0));
}

static void a_dead_process_holds_no_handle(void)
{
	int64_t deadline = now_ms() + PATIENCE_MS;
	uint32_t qpn;

	set_up_two_handles();
	qpn = owner->self.qpn;
	node_kill(neighbour->node);
	do
		assert_ok(on_node(owner, do_create_qp, &(enum ibv_qp_type){ IBV_QPT_XRC_SEND }));
	while (on_node(owner, do_open_qp, &qpn) == 0 && now_ms() < deadline);
	assert_int_equal(on_node(owner, do_open_qp, &qpn), EINVAL);
	assert_ok(end_call(owner, do_close_domain, NULL, 0));
}

static void the_qp_ends_with_the_process_that_made_it(void)
{
	set_up_two_handles();
	node_kill(owner->node);
	expect_event(neighbour, IBV_EVENT_QP_FATAL);
	assert_int_equal(
		modify(neighbour, (struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE),
		EIO);
	assert_ok(end_call(neighbour, do_close_domain, NULL, 0));
}

static void a_qp_of_another_domain_cannot_be_opened(void)
{
	set_up((struct domain_args){ "another-domain", O_CREAT });
	assert_int_equal(on_node(neighbour, do_open_qp, &owner->self.qpn), EINVAL);
	assert_int_equal(on_node(neighbour, do_open_qp, &sender->self.qpn), EINVAL);
	tear_down();
}

static const struct test_case cases[] = {
	CASE(one_qp_feeds_the_srqs_of_two_processes, 0),
	CASE(the_srq_chooses_whose_memory_is_reached, 0),
	CASE(a_send_waits_for_a_neighbours_receive, 0),
	CASE(a_neighbours_short_receive_fails_the_connection, 0),
	CASE(a_key_is_good_only_with_its_own_srq, 0),
	CASE(an_srq_of_another_domain_is_refused, 0),
	CASE(a_domain_exists_while_any_process_has_it_open, 0),
	CASE(a_neighbour_queries_and_modifies_the_qp, 0),
	CASE(every_handle_gets_the_qps_events, 0),
	CASE(the_qp_lasts_until_its_last_handle_goes, 0),
	CASE(a_qp_of_another_domain_cannot_be_opened, 0),
	CASE(a_dead_process_holds_no_handle, 0),
	CASE(the_qp_ends_with_the_process_that_made_it, 0),
	{ 0 },
};

const struct topic topics[] = { { "xrc", cases }, { 0 } };
