/* Each count that the device advertises can be reached, and one more is refused. */
#include "harness/suite.h"

struct kind {
	void *(*make)(void);
	int (*destroy)(void *object);
};

#define KIND(name, type, making, destroying)                                                       \
	static void *make_##name(void)                                                             \
	{                                                                                          \
		return making;                                                                     \
	}                                                                                          \
	static int destroy_##name(void *object)                                                    \
	{                                                                                          \
		return destroying((type *)object);                                                 \
	}                                                                                          \
	static const struct kind name = { make_##name, destroy_##name };

static struct ibv_qp_init_attr qp_attr;
static struct ibv_srq_init_attr srq_attr = { .attr = { .max_wr = 1, .max_sge = 1 } };
static struct ibv_ah_attr ah_attr;

KIND(pds, struct ibv_pd, ibv_alloc_pd(device), ibv_dealloc_pd)
KIND(cqs, struct ibv_cq, ibv_create_cq(device, spec.cq_size, NULL, NULL, 0), ibv_destroy_cq)
KIND(qps, struct ibv_qp, ibv_create_qp(here->pd, &qp_attr), ibv_destroy_qp)
KIND(srqs, struct ibv_srq, ibv_create_srq(here->pd, &srq_attr), ibv_destroy_srq)
KIND(ahs, struct ibv_ah, ibv_create_ah(here->pd, &ah_attr), ibv_destroy_ah)
KIND(mrs, struct ibv_mr, ibv_reg_mr(here->pd, here->buffer, 64, 0), ibv_dereg_mr)
KIND(mws, struct ibv_mw, ibv_alloc_mw(here->pd, IBV_MW_TYPE_1), ibv_dealloc_mw)

static void make_and_destroy(const struct kind *kind, int count, bool is_limit)
{
	void **objects = calloc(count, sizeof(*objects));

	require(objects);
	for (int i = 0; i < count; i++)
		require((objects[i] = kind->make()));
	if (is_limit)
		assert_refused(kind->make(), ENOMEM);
	assert_ok(kind->destroy(objects[0]));
	require((objects[0] = kind->make()));
	for (int i = 0; i < count; i++)
		assert_ok(kind->destroy(objects[i]));
	free(objects);
}

/* An end has one PD, one CQ, one QP and one region. */
static void every_count_is_reached_and_enforced(void)
{
	spec.cq_size = 1;
	here = open_end(0);
	qp_attr = (struct ibv_qp_init_attr){ .send_cq = here->cq,
					     .recv_cq = here->cq,
					     .cap = { 1, 1, 1, 1, 0 },
					     .qp_type = IBV_QPT_RC };
	ah_attr = path_to(&here->self);
	make_and_destroy(&pds, limits.max_pd - 1, true);
	make_and_destroy(&cqs, limits.max_cq - 1, true);
	make_and_destroy(&srqs, limits.max_srq, true);
	make_and_destroy(&ahs, limits.max_ah, true);
	make_and_destroy(&mrs, limits.max_mr - 1, true);
	make_and_destroy(&mws, limits.max_mw - 1, true);
	make_and_destroy(&qps, limits.max_qp - 1, true);
}

static void large_cq_for_each_of_many_connections(void)
{
	spec.cq_size = 4096;
	make_and_destroy(&cqs, 10000, false);
}

static void multicast_groups_are_reached_and_enforced(void)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff, 239, 1 } };

	here = open_end(0);
	for (int i = 0; i <= limits.max_mcast_grp; i++) {
		gid.raw[14] = i >> 8;
		gid.raw[15] = i;
		assert_int_equal(ibv_attach_mcast(here->qp, &gid, 0),
				 i < limits.max_mcast_grp ? 0 : ENOMEM);
	}
	for (int i = 0; i < limits.max_mcast_grp; i++) {
		gid.raw[14] = i >> 8;
		gid.raw[15] = i;
		assert_ok(ibv_detach_mcast(here->qp, &gid, 0));
	}
}

static const struct test_case cases[] = {
	CASE(multicast_groups_are_reached_and_enforced, ON_UD),
	CASE(large_cq_for_each_of_many_connections, 0),
	CASE(every_count_is_reached_and_enforced, 0),
	{ 0 },
};

const struct topic topics[] = { { "limits", cases }, { 0 } };
