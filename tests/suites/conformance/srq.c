/* Shared receive queues. */
#include "harness/suite.h"

static struct end *near, *far;

/* `here` and `near` share an SRQ; their peers are `there` and `far`, in two other processes. */
static void open_two_pairs(void)
{
	there = open_end(1);
	far = open_end(2);
	spec.srq_size = 16;
	here = open_end(0);
	near = open_sibling(here);
	connect_ends(there, here);
	connect_ends(far, near);
}

static void qps_take_requests_in_posting_order(void)
{
	open_two_pairs();
	for (unsigned id = 0; id < 6; id++)
		post_receive(here, id, 1000 * id, 1000);
	for (unsigned id = 0; id < 6; id++) {
		struct end *sender = id % 3 ? there : far;

		fill(sender, 0, 900, id + 1);
		perform(sender, work_for(sender, IBV_WR_SEND, 900));
		expect_completion(id % 3 ? here : near, id, IBV_WC_SUCCESS);
		expect_bytes(here, 1000 * id + headroom(), 900, id + 1);
	}
}

static void qp_with_an_srq_has_no_queue_of_its_own(void)
{
	struct ibv_recv_wr wr = { 0 }, *bad = NULL;

	open_two_pairs();
	assert_int_equal(ibv_post_recv(here->qp, &wr, &bad), EINVAL);
	assert_ptr_equal(bad, &wr);
}

static void full_srq_refuses(void)
{
	struct ibv_srq_attr attr;

	open_two_pairs();
	assert_ok(ibv_query_srq(here->srq, &attr));
	assert_int_equal(attr.max_wr, here->spec.srq_size);
	assert_true(attr.max_wr >= 16 && attr.max_sge >= SGES && attr.srq_limit == 0);
	for (unsigned id = 0; id < attr.max_wr; id++)
		post_receive(here, id, 0, 100);
	assert_int_equal(try_receive(here, (struct receive){ .id = 99 }), ENOMEM);
	perform(there, work_for(there, IBV_WR_SEND, 8));
	expect_completion(here, 0, IBV_WC_SUCCESS);
	post_receive(here, 99, 0, 100);
}

static void empty_srq_makes_the_sender_wait(void)
{
	open_two_pairs();
	post(there, work_for(there, IBV_WR_SEND, 8));
	expect_no_completion(there);
	post_receive(here, 2, 0, 100);
	expect_completion(here, 2, IBV_WC_SUCCESS);
	expect_completion(there, 1, IBV_WC_SUCCESS);
}

static void limit_fires_once_when_passed(void)
{
	struct ibv_srq_attr attr = { .srq_limit = 4 };

	open_two_pairs();
	for (unsigned id = 0; id < 6; id++)
		post_receive(here, id, 0, 100);
	assert_ok(ibv_modify_srq(here->srq, &attr, IBV_SRQ_LIMIT));
	for (unsigned id = 0; id < 4; id++) {
		assert_ok(ibv_query_srq(here->srq, &attr));
		assert_int_equal(attr.srq_limit, id < 3 ? 4 : 0);
		perform(there, work_for(there, IBV_WR_SEND, 8));
		expect_completion(here, id, IBV_WC_SUCCESS);
		if (id == 2)
			expect_event(here, IBV_EVENT_SRQ_LIMIT_REACHED);
		else
			expect_no_event(here, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	attr.srq_limit = here->spec.srq_size + 1;
	assert_int_equal(ibv_modify_srq(here->srq, &attr, IBV_SRQ_LIMIT), EINVAL);
}

static void failed_qp_leaves_the_requests_to_others(void)
{
	open_two_pairs();
	post_receive(here, 2, 0, 100);
	set_state(here, IBV_QPS_ERR);
	expect_event(here, IBV_EVENT_QP_LAST_WQE_REACHED);
	expect_no_completion(here);
	perform(far, work_for(far, IBV_WR_SEND, 8));
	expect_completion(near, 2, IBV_WC_SUCCESS);
}

static void short_request_fails_only_its_qp(void)
{
	open_two_pairs();
	post_receive(here, 2, 0, 8);
	post(there, work_for(there, IBV_WR_SEND, 9));
	expect_completion(here, 2, IBV_WC_LOC_LEN_ERR);
	expect_event(here, IBV_EVENT_QP_LAST_WQE_REACHED);
	expect_working(far, near);
}

static void requests_use_the_domain_of_the_srq(void)
{
	struct end *owner;

	spec.srq_size = 4;
	owner = open_end(0);
	spec.srq_size = 0;
	here = open_end(0);
	there = open_end(1);
	near = open_sibling(&(struct end){
		.self = here->self, .pd = here->pd, .cq = here->cq, .srq = owner->srq });
	connect_ends(there, near);
	fill(there, 0, 100, 1);
	post_receive(owner, 2, 0, 100);
	perform(there, work_for(there, IBV_WR_SEND, 100));
	expect_completion(near, 2, IBV_WC_SUCCESS);
	expect_bytes(owner, 0, 100, 1);
}

const struct test_case srq_cases[] = {
	CASE(qps_take_requests_in_posting_order, ON_RC | ON_UD | BOTH_APIS),
	CASE(qp_with_an_srq_has_no_queue_of_its_own, 0),
	CASE(full_srq_refuses, 0),
	CASE(empty_srq_makes_the_sender_wait, IBTA),
	CASE(limit_fires_once_when_passed, ON_RC | ON_UD),
	CASE(failed_qp_leaves_the_requests_to_others, ON_RC | ON_UD),
	CASE(short_request_fails_only_its_qp, 0),
	CASE(requests_use_the_domain_of_the_srq, 0),
	{ 0 },
};
