/* A QP reaches every region of its PD, whichever process has registered it. */
#include "support.h"

#define ADDS_EACH 2000

static void set_up_borrowing(void)
{
	set_up();
	assert_int_equal(import_region(importer), owner->lkey);
	unimport_region(importer);
	borrow(importer, here, owner);
}

static uint32_t longest(void)
{
	return spec.type == IBV_QPT_UD ? 1000 : LONG;
}

static void a_receive_lands_in_the_owners_memory(void)
{
	const uint32_t lengths[] = { 8, 200, longest() };

	set_up_borrowing();
	for (unsigned i = 0; i < COUNT(lengths); i++) {
		fill(here, 0, lengths[i], i + 1);
		post_receive(importer, i, 0, LONG);
		perform(here, work_for(here, IBV_WR_SEND, lengths[i]));
		assert_int_equal(expect_completion(importer, i, IBV_WC_SUCCESS).byte_len,
				 lengths[i] + headroom());
		expect_bytes(owner, headroom(), lengths[i], i + 1);
	}
	expect_untouched(importer);
}

static void a_send_comes_from_the_owners_memory(void)
{
	set_up_borrowing();
	for (unsigned i = 0; i < 3; i++) {
		fill(owner, i * longest(), longest(), i + 1);
		post_receive(here, i + 10, i * (LONG + GRH_BYTES), LONG + GRH_BYTES);
	}
	for (unsigned i = 0; i < 3; i++) {
		struct work work = work_for(importer, IBV_WR_SEND, longest());

		work.sge[0].addr += (uint64_t)i * longest();
		perform(importer, work);
		expect_completion(here, i + 10, IBV_WC_SUCCESS);
		expect_bytes(here, i * (LONG + GRH_BYTES) + headroom(), longest(), i + 1);
	}
}

static void a_peer_reaches_the_owners_memory(void)
{
	uint64_t before;

	set_up_borrowing();
	fill(here, 0, LONG, 1);
	perform(here, work_for(here, IBV_WR_RDMA_WRITE, LONG));
	await_bytes(owner, 0, LONG, 1);
	fill(owner, 0, LONG, 2);
	perform(here, work_for(here, IBV_WR_RDMA_READ, LONG));
	expect_bytes(here, 0, LONG, 2);
	before = word_at(owner, 0);
	perform(here, work_for(here, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
	assert_int_equal(word_at(here, 0), before);
	assert_int_equal(word_at(owner, 0), before + 1);
	expect_untouched(importer);
}

static void answers_land_in_the_owners_memory(void)
{
	uint64_t before;

	set_up_borrowing();
	fill(here, 0, LONG, 1);
	perform(importer, work_for(importer, IBV_WR_RDMA_READ, LONG));
	expect_bytes(owner, 0, LONG, 1);
	fill(here, 0, 8, 2);
	before = word_at(here, 0);
	perform(importer, work_for(importer, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
	assert_int_equal(word_at(owner, 0), before);
}

static void one_list_spans_two_processes(void)
{
	struct work work;

	set_up();
	work = work_for(importer, IBV_WR_RDMA_WRITE, 5000);
	work.wr.num_sge = 3;
	work.sge[1] = sge_at(owner, 0, LONG);
	work.sge[2] = sge_at(importer, 5000, 7);
	fill(importer, 0, 5007, 1);
	fill(owner, 0, LONG, 2);
	perform(importer, work);
	perform(importer, work_for(importer, IBV_WR_RDMA_READ, 0));
	expect_bytes(here, 0, 5000, 1);
	expect_bytes(here, 5000, LONG, 2);
	expect_part(here, 5000 + LONG, 7, 1, 5000);
}

static void the_owner_and_a_third_process_reach_the_importers_memory(void)
{
	set_up();
	for (unsigned i = 0; i < 2; i++) {
		struct end *user = i ? open_importer(3) : owner, *peer = open_end(0);

		connect_ends(peer, user);
		borrow(user, peer, importer);
		fill(peer, 0, LONG, i + 1);
		perform(peer, work_for(peer, IBV_WR_RDMA_WRITE, LONG));
		await_bytes(importer, 0, LONG, i + 1);
	}
}

static void an_srq_receives_into_the_owners_memory(void)
{
	spec.srq_size = 8;
	a_receive_lands_in_the_owners_memory();
}

static int do_add(void *object, void *args)
{
	struct end *end = object;

	(void)args;
	for (int i = 0; i < ADDS_EACH; i++) {
		struct work work = work_for(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		struct ibv_wc wc;

		work.sge[0].addr += 64;
		if (post_directly(end, &work) || wait_directly(end, &wc, PATIENCE_MS) || wc.status)
			return EIO;
	}
	return 0;
}

/* Each serves the other's requests with the other's memory, so they may wait for each other. */
static void two_processes_use_each_others_memory_at_once(void)
{
	struct end *ends[2], own[2];

	owner = ends[0] = open_end(1);
	importer = ends[1] = open_importer(2);
	connect_ends(owner, importer);
	expect_working(owner, importer);
	for (int i = 0; i < 2; i++) {
		fill(ends[i], 0, 8, 0);
		own[i] = *ends[i];
	}
	borrow(owner, importer, &own[1]);
	borrow(importer, owner, &own[0]);
	for (int i = 0; i < 2; i++)
		node_begin(ends[i]->node, do_add, ends[i], sizeof(struct end), NULL, 0);
	for (int i = 0; i < 2; i++)
		assert_ok(node_end(ends[i]->node, ends[i], sizeof(struct end), NULL, 0));
	for (int i = 0; i < 2; i++) {
		assert_int_equal(word_at(ends[i], 0), ADDS_EACH);
		assert_int_equal(word_at(ends[i], 64), ADDS_EACH - 1);
	}
}

/* Writes until the QP fails. */
static int do_pump(void *object, void *args)
{
	struct end *end = object;
	struct ibv_wc wc = { 0 };

	(void)args;
	while (!wc.status) {
		struct work work = work_for(end, IBV_WR_RDMA_WRITE, LONG);

		if (post_directly(end, &work) || wait_directly(end, &wc, PATIENCE_MS))
			return EIO;
	}
	return 0;
}

static void nothing_lands_after_the_owner_deregisters(void)
{
	struct end *writer;

	owner = open_end(1);
	importer = open_importer(2);
	writer = open_end(3);
	connect_ends(writer, importer);
	borrow(importer, writer, owner);
	writer->peer.key =
		add_region(owner, (struct region){ .length = LONG, .rights = ALL_RIGHTS }).rkey;
	fill(writer, 0, LONG, 1);
	node_begin(writer->node, do_pump, writer, sizeof(*writer), NULL, 0);
	await_bytes(owner, 0, LONG, 1);
	assert_ok(drop_region(owner));
	fill(owner, 0, LONG, 0);
	assert_ok(node_end(writer->node, writer, sizeof(*writer), NULL, 0));
	expect_untouched(owner);
}

static void the_owner_need_not_be_running(void)
{
	set_up_borrowing();
	node_stop(owner->node);
	fill(here, 0, LONG, 1);
	perform(here, work_for(here, IBV_WR_RDMA_WRITE, LONG));
	node_continue(owner->node);
	expect_bytes(owner, 0, LONG, 1);
}

static void expect_read_refused(void)
{
	post(here, work_for(here, IBV_WR_RDMA_READ, 64));
	expect_completion(here, 1, IBV_WC_REM_ACCESS_ERR);
}

static void the_owners_rights_hold(void)
{
	set_up_borrowing();
	here->peer.key = add_region(owner, (struct region){ .length = 4096,
							    .rights = IBV_ACCESS_LOCAL_WRITE })
				 .rkey;
	expect_read_refused();
}

static void the_owners_bounds_hold(void)
{
	set_up_borrowing();
	here->peer.buffer += BUFFER_BYTES - 63;
	expect_read_refused();
}

static struct region region_of_other_pd(void)
{
	return add_region(
		owner, (struct region){ .length = 4096, .rights = ALL_RIGHTS, .other_pd = true });
}

static void the_owners_other_pd_is_closed_to_peers(void)
{
	set_up_borrowing();
	here->peer.key = region_of_other_pd().rkey;
	expect_read_refused();
}

static void the_owners_other_pd_is_closed_to_sends(void)
{
	set_up_borrowing();
	importer->lkey = region_of_other_pd().lkey;
	post(importer, work_for(importer, IBV_WR_SEND, 64));
	expect_completion(importer, 1, IBV_WC_LOC_PROT_ERR);
}

static void the_owners_other_pd_is_closed_to_receives(void)
{
	set_up_borrowing();
	importer->lkey = region_of_other_pd().lkey;
	post_receive(importer, 7, 0, 64);
	post(here, work_for(here, IBV_WR_SEND, 64));
	expect_completion(importer, 7, IBV_WC_LOC_PROT_ERR);
	expect_untouched(owner);
}

static void deregistration_by_the_importer_ends_the_region(void)
{
	set_up_borrowing();
	import_region(importer);
	assert_ok(drop_region(importer));
	expect_read_refused();
	owner->extra_mr = owner->mr;
	owner->mr = NULL;
	assert_int_equal(drop_region(owner), ENOENT);
	unimport_region(owner);
}

static void the_pd_outlives_its_owner_and_the_memory_does_not(void)
{
	set_up();
	node_kill(owner->node);
	expect_working(here, importer);
	borrow(importer, here, owner);
	expect_read_refused();
}

const struct test_case traffic_cases[] = {
	CASE(a_receive_lands_in_the_owners_memory, EVERY_TYPE),
	CASE(a_send_comes_from_the_owners_memory, EVERY_TYPE | BOTH_APIS),
	CASE(a_peer_reaches_the_owners_memory, 0),
	CASE(answers_land_in_the_owners_memory, 0),
	CASE(one_list_spans_two_processes, 0),
	CASE(the_owner_and_a_third_process_reach_the_importers_memory, 0),
	CASE(an_srq_receives_into_the_owners_memory, 0),
	CASE(two_processes_use_each_others_memory_at_once, 0),
	CASE(nothing_lands_after_the_owner_deregisters, 0),
	CASE(the_owner_need_not_be_running, PASSIVE_TARGET),
	CASE(the_owners_rights_hold, 0),
	CASE(the_owners_bounds_hold, 0),
	CASE(the_owners_other_pd_is_closed_to_peers, 0),
	CASE(the_owners_other_pd_is_closed_to_sends, EVERY_TYPE),
	CASE(the_owners_other_pd_is_closed_to_receives, 0),
	CASE(deregistration_by_the_importer_ends_the_region, 0),
	CASE(the_pd_outlives_its_owner_and_the_memory_does_not, 0),
	{ 0 },
};
