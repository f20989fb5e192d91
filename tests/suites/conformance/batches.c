/* What may and may not happen between ibv_wr_start and ibv_wr_complete. */
#include "harness/suite.h"

#include <pthread.h>

static struct ibv_qp_ex *open_extended_pair(void)
{
	spec.extended = true;
	open_pair();
	return ibv_qp_to_qp_ex(here->qp);
}

static void add_send(struct ibv_qp_ex *qp, uint64_t id)
{
	qp->wr_id = id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp);
	if (spec.type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, here->ah, here->peer.qpn, QKEY);
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t length)
{
	ibv_wr_set_sge(qp, here->lkey, here->self.buffer, length);
}

/* The earlier request completes while the batch is open, which takes the transport's work. */
static void other_verbs_work_inside_a_batch(void)
{
	struct ibv_qp_ex *qp = open_extended_pair();

	for (uint64_t id = 0; id < 100; id++) {
		struct ibv_mr *mr;

		post_receive(there, id, 0, 2000);
		ibv_wr_start(qp);
		if (id)
			expect_completion(here, id - 1, IBV_WC_SUCCESS);
		mr = ibv_reg_mr(here->pd, here->buffer, 64, 0);
		require(mr);
		assert_ok(ibv_dereg_mr(mr));
		assert_int_equal(query(here).qp_state, IBV_QPS_RTS);
		add_send(qp, id);
		set_sge(qp, 1000);
		assert_ok(ibv_wr_complete(qp));
		if (id)
			expect_completion(there, id - 1, IBV_WC_SUCCESS);
	}
}

static void request_has_sges_or_inline_data_but_not_both(void)
{
	struct ibv_qp_ex *qp = open_extended_pair();

	post_receive(there, 2, 0, 200);
	for (int inline_first = 0; inline_first < 2; inline_first++) {
		ibv_wr_start(qp);
		add_send(qp, 1);
		if (inline_first)
			ibv_wr_set_inline_data(qp, here->buffer, 8);
		set_sge(qp, 8);
		if (!inline_first)
			ibv_wr_set_inline_data(qp, here->buffer, 8);
		assert_int_equal(ibv_wr_complete(qp), EINVAL);
	}
	expect_no_completion(there);
	expect_no_completion(here);
	perform(here, work_for(here, IBV_WR_SEND, 8));
	expect_completion(there, 2, IBV_WC_SUCCESS);
}

static void *post_classic(void *result)
{
	struct work work = work_for(here, IBV_WR_SEND, 8);
	struct ibv_send_wr *bad;

	work.wr.sg_list = work.sge;
	work.wr.wr_id = 2;
	*(int *)result = ibv_post_send(here->qp, &work.wr, &bad);
	return NULL;
}

static void post_inside_a_batch_is_refused_but_another_threads_waits(void)
{
	struct ibv_qp_ex *qp = open_extended_pair();
	pthread_t other;
	int result;

	post_receive(there, 1, 0, 200);
	post_receive(there, 2, 0, 200);
	ibv_wr_start(qp);
	add_send(qp, 1);
	post_classic(&result);
	assert_int_equal(result, EINVAL);
	assert_ok(pthread_create(&other, NULL, post_classic, &result));
	expect_no_completion(there);
	set_sge(qp, 8);
	assert_ok(ibv_wr_complete(qp));
	assert_ok(pthread_join(other, NULL));
	assert_ok(result);
	expect_completion(here, 1, IBV_WC_SUCCESS);
	expect_completion(here, 2, IBV_WC_SUCCESS);
}

static void batch_does_not_outlive_a_reset(void)
{
	struct ibv_qp_ex *qp = open_extended_pair();

	ibv_wr_start(qp);
	add_send(qp, 1);
	set_sge(qp, 8);
	set_state(here, IBV_QPS_RESET);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	advance(here, IBV_QPS_RESET, IBV_QPS_INIT);
	set_state(here, IBV_QPS_ERR);
	expect_no_completion(here);
}

const struct test_case batch_cases[] = {
	CASE(other_verbs_work_inside_a_batch, EVERY_TYPE),
	CASE(request_has_sges_or_inline_data_but_not_both, EVERY_TYPE),
	CASE(post_inside_a_batch_is_refused_but_another_threads_waits, 0),
	CASE(batch_does_not_outlive_a_reset, IBTA),
	{ 0 },
};
