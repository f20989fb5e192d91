/* Creating and destroying objects: limits, illegal arguments, and objects in use. */
#include "harness/suite.h"

#include <sys/mman.h>

static struct ibv_qp_init_attr qp_like(const struct end *end)
{
	return (struct ibv_qp_init_attr){ .send_cq = end->cq,
					  .recv_cq = end->cq,
					  .cap = { 1, 1, 1, 1, 0 },
					  .qp_type = spec.type };
}

static void domain_is_busy_while_used(void)
{
	struct ibv_srq_init_attr srq_attr = { .attr = { 1, 1, 0 } };
	struct ibv_qp_init_attr qp_attr;
	struct ibv_pd *pd = ibv_alloc_pd(device);
	void *user;

	here = open_end(0);
	qp_attr = qp_like(here);
	require(pd);
	user = ibv_reg_mr(pd, here->buffer, 1, 0);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_ok(ibv_dereg_mr(user));
	user = ibv_create_qp(pd, &qp_attr);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_ok(ibv_destroy_qp(user));
	user = ibv_create_srq(pd, &srq_attr);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_ok(ibv_destroy_srq(user));
	user = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_ok(ibv_dealloc_mw(user));
	assert_ok(ibv_dealloc_pd(pd));
}

static void address_handle_holds_its_domain(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(device);
	struct ibv_ah_attr path = path_to(&open_end(0)->self);
	struct ibv_ah *ah = ibv_create_ah(pd, &path);

	require(ah);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_ok(ibv_destroy_ah(ah));
	assert_ok(ibv_dealloc_pd(pd));
}

static void queues_in_use_are_busy_and_unharmed(void)
{
	spec.with_channel = true;
	spec.srq_size = 4;
	open_pair();
	assert_int_equal(ibv_destroy_cq(here->cq), EBUSY);
	assert_int_equal(ibv_destroy_srq(here->srq), EBUSY);
	assert_int_equal(ibv_destroy_comp_channel(here->channel), EBUSY);
	expect_working(here, there);
	expect_working(there, here);
}

static void cq_arguments_are_checked(void)
{
	struct ibv_cq *cq = ibv_create_cq(device, 100, &spec, NULL, device->num_comp_vectors - 1);

	require(cq);
	assert_true(cq->cqe >= 100);
	assert_ptr_equal(cq->cq_context, &spec);
	assert_ptr_equal(cq->context, device);
	assert_ok(ibv_destroy_cq(cq));
	assert_refused(ibv_create_cq(device, 0, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(device, -1, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(device, limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(device, 1, NULL, NULL, device->num_comp_vectors), EINVAL);
}

static void advertised_limits_can_be_had(void)
{
	spec.cq_size = limits.max_cqe;
	spec.cap.max_send_wr = spec.cap.max_recv_wr = limits.max_qp_wr;
	spec.cap.max_send_sge = spec.cap.max_recv_sge = limits.max_sge;
	open_pair();
	expect_working(here, there);
}

static void region_rights_are_checked(void)
{
	struct ibv_mr *mr;

	here = open_end(0);
	assert_refused(ibv_reg_mr(here->pd, here->buffer, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_refused(ibv_reg_mr(here->pd, here->buffer, 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	assert_refused(ibv_reg_mr(here->pd, here->buffer, 8, 1 << 15), EINVAL);
	mr = ibv_reg_mr(here->pd, here->buffer + 3, 8, ALL_RIGHTS | IBV_ACCESS_RELAXED_ORDERING);
	require(mr);
	assert_ptr_equal(mr->addr, here->buffer + 3);
	assert_int_equal(mr->length, 8);
	assert_ptr_equal(mr->pd, here->pd);
	assert_int_not_equal(mr->rkey, here->self.key);
	assert_ok(ibv_dereg_mr(mr));
}

static void region_needs_memory_behind_it(void)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;

	here = open_end(0);
	require(pages != MAP_FAILED);
	mr = ibv_reg_mr(here->pd, pages, page, IBV_ACCESS_REMOTE_READ);
	require(mr);
	assert_ok(ibv_dereg_mr(mr));
	assert_refused(ibv_reg_mr(here->pd, pages, page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	assert_ok(munmap(pages + page, page));
	assert_refused(ibv_reg_mr(here->pd, pages, 3 * page, 0), EFAULT);
	assert_refused(ibv_reg_mr(here->pd, NULL, page, 0), EFAULT);
	assert_refused(ibv_reg_mr(here->pd, pages, SIZE_MAX - 1, 0), EINVAL);
	munmap(pages, page);
	munmap(pages + 2 * page, page);
}

static void qp_reports_what_it_was_given(void)
{
	struct ibv_qp_init_attr created;
	struct ibv_qp_attr attr;

	spec.cap = (struct ibv_qp_cap){ 5, 9, 2, 3, 17 };
	spec.signal_all = true;
	here = open_end(0);
	assert_true(here->spec.cap.max_send_wr >= 5 && here->spec.cap.max_recv_wr >= 9);
	assert_true(here->spec.cap.max_send_sge >= 2 && here->spec.cap.max_recv_sge >= 3);
	assert_true(here->spec.cap.max_inline_data >= 17);
	assert_in_range(here->qp->qp_num, 2, 0xfffffe);
	assert_int_equal(here->qp->state, IBV_QPS_RESET);
	assert_ok(ibv_query_qp(here->qp, &attr, IBV_QP_STATE | IBV_QP_CAP, &created));
	assert_int_equal(attr.qp_state, IBV_QPS_RESET);
	assert_memory_equal(&attr.cap, &here->spec.cap, sizeof(attr.cap));
	assert_memory_equal(&created.cap, &attr.cap, sizeof(attr.cap));
	assert_ptr_equal(created.send_cq, here->cq);
	assert_int_equal(created.qp_type, spec.type);
	assert_true(created.sq_sig_all);
}

static void qp_beyond_the_limits_is_refused(void)
{
	const struct ibv_qp_cap excessive[] = {
		{ limits.max_qp_wr + 1, 1, 1, 1, 0 },
		{ 1, limits.max_qp_wr + 1, 1, 1, 0 },
		{ 1, 1, limits.max_sge + 1, 1, 0 },
		{ 1, 1, 1, limits.max_sge + 1, 0 },
		{ 1, 1, 1, 1, 1 << 20 },
	};

	here = open_end(0);
	for (size_t i = 0; i < COUNT(excessive); i++) {
		struct ibv_qp_init_attr attr = qp_like(here);

		attr.cap = excessive[i];
		assert_refused(ibv_create_qp(here->pd, &attr), EINVAL);
	}
}

static void qp_needs_both_cqs(void)
{
	struct ibv_qp_init_attr attr;

	here = open_end(0);
	attr = qp_like(here);
	attr.send_cq = NULL;
	assert_refused(ibv_create_qp(here->pd, &attr), EINVAL);
	attr = qp_like(here);
	attr.recv_cq = NULL;
	assert_refused(ibv_create_qp(here->pd, &attr), EINVAL);
}

static void iwarp_has_only_reliable_connections(void)
{
	struct ibv_qp_init_attr attr;

	here = open_end(0);
	attr = qp_like(here);
	attr.qp_type = IBV_QPT_UD;
	assert_refused(ibv_create_qp(here->pd, &attr), EOPNOTSUPP);
	attr.qp_type = IBV_QPT_UC;
	assert_refused(ibv_create_qp(here->pd, &attr), EOPNOTSUPP);
}

static void operation_that_the_type_lacks_is_refused(void)
{
	struct ibv_qp_init_attr_ex attr = {
		.cap = { 1, 1, 1, 1, 0 },
		.qp_type = spec.type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ,
	};

	here = open_end(0);
	attr.pd = here->pd;
	attr.send_cq = attr.recv_cq = here->cq;
	assert_refused(ibv_create_qp_ex(device, &attr), EOPNOTSUPP);
	assert_null(ibv_qp_to_qp_ex(here->qp));
}

static void srq_arguments_are_checked(void)
{
	struct ibv_srq_init_attr deep = { .attr = { limits.max_srq_wr + 1, 1, 0 } };
	struct ibv_srq_init_attr wide = { .attr = { 1, limits.max_srq_sge + 1, 0 } };

	here = open_end(0);
	assert_refused(ibv_create_srq(here->pd, &deep), EINVAL);
	assert_refused(ibv_create_srq(here->pd, &wide), EINVAL);
}

static void address_handle_needs_a_port(void)
{
	struct ibv_ah_attr path;

	here = open_end(0);
	path = path_to(&here->self);
	path.port_num = 2;
	assert_refused(ibv_create_ah(here->pd, &path), EINVAL);
}

static void roce_address_needs_a_global_route(void)
{
	struct ibv_ah_attr path;

	here = open_end(0);
	path = path_to(&here->self);
	path.is_global = 0;
	assert_refused(ibv_create_ah(here->pd, &path), EINVAL);
}

static void objects_can_be_made_over_and_over(void)
{
	here = open_end(0);
	for (int i = 0; i < 2000; i++) {
		struct ibv_qp_init_attr attr = qp_like(here);
		struct ibv_mr *mr = ibv_reg_mr(here->pd, here->buffer + i, 100, ALL_RIGHTS);
		struct ibv_qp *qp;

		attr.send_cq = ibv_create_cq(device, 1 + i, NULL, NULL, 0);
		require(mr && attr.send_cq);
		qp = ibv_create_qp(here->pd, &attr);
		require(qp);
		assert_ok(ibv_destroy_qp(qp));
		assert_ok(ibv_destroy_cq(attr.send_cq));
		assert_ok(ibv_dereg_mr(mr));
	}
}

static void objects_of_two_contexts_do_not_mix(void)
{
	struct ibv_context *other = ibv_open_device(device->device);
	struct ibv_qp_init_attr attr;
	struct ibv_pd *pd;

	spec.with_channel = true;
	spec.srq_size = 4;
	here = open_end(0);
	require(other);
	pd = ibv_alloc_pd(other);
	require(pd);
	attr = qp_like(here);
	assert_refused(ibv_create_qp(pd, &attr), EINVAL);
	assert_null(ibv_create_cq(other, 1, NULL, here->channel, 0));
	attr.send_cq = attr.recv_cq = ibv_create_cq(other, 1, NULL, NULL, 0);
	require(attr.send_cq);
	attr.srq = here->srq;
	assert_refused(ibv_create_qp(pd, &attr), EINVAL);
	assert_ok(ibv_destroy_cq(attr.send_cq));
	assert_ok(ibv_dealloc_pd(pd));
	assert_ok(ibv_close_device(other));
}

const struct test_case object_cases[] = {
	CASE(objects_of_two_contexts_do_not_mix, 0),
	CASE(domain_is_busy_while_used, 0),
	CASE(address_handle_holds_its_domain, IBTA),
	CASE(queues_in_use_are_busy_and_unharmed, 0),
	CASE(cq_arguments_are_checked, 0),
	CASE(advertised_limits_can_be_had, 0),
	CASE(region_rights_are_checked, 0),
	CASE(region_needs_memory_behind_it, 0),
	CASE(qp_reports_what_it_was_given, EVERY_TYPE),
	CASE(qp_beyond_the_limits_is_refused, EVERY_TYPE),
	CASE(qp_needs_both_cqs, 0),
	CASE(iwarp_has_only_reliable_connections, IWARP),
	CASE(operation_that_the_type_lacks_is_refused, ON_UC | ON_UD),
	CASE(srq_arguments_are_checked, 0),
	CASE(address_handle_needs_a_port, IBTA),
	CASE(roce_address_needs_a_global_route, ROCE),
	CASE(objects_can_be_made_over_and_over, 0),
	{ 0 },
};
