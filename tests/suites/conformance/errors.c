/* Wrong keys, ranges, rights and lengths: the status, the event, the state, and no byte touched. */
#include "errors.h"

static const enum ibv_wr_opcode one_sided[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						IBV_WR_ATOMIC_FETCH_AND_ADD,
						IBV_WR_ATOMIC_CMP_AND_SWP };

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static unsigned right_for(enum ibv_wr_opcode opcode)
{
	if (is_atomic(opcode))
		return IBV_ACCESS_REMOTE_ATOMIC;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

struct work aimed(struct work work, uint32_t rkey, uint64_t address)
{
	if (is_atomic(work.wr.opcode)) {
		work.wr.wr.atomic.rkey = rkey;
		work.wr.wr.atomic.remote_addr = address;
	} else {
		work.wr.wr.rdma.rkey = rkey;
		work.wr.wr.rdma.remote_addr = address;
	}
	return work;
}

void expect_refusal(struct work work, enum ibv_wc_status status)
{
	bool fetches = is_atomic(work.wr.opcode) || work.wr.opcode == IBV_WR_RDMA_READ;

	post_receive(here, 50, 0, 8);
	post(here, work);
	if (is_iwarp() && !fetches) {
		/* It may have completed when TCP took it, before the Terminate came. */
		uintmax_t statuses[] = { IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR, status };

		assert_in_set(next_completion(here).status, statuses, COUNT(statuses));
	} else {
		expect_completion(here, work.wr.wr_id, status);
	}
	expect_completion(here, 50, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(query(here).qp_state, IBV_QPS_ERR);
	await_state(there, IBV_QPS_ERR);
}

/* Runs `make` for each one-sided operation, on a new pair each time. */
static void expect_each_refused(struct work (*make)(struct work), enum ibv_wc_status status)
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		open_pair();
		fill(here, 0, 8192, 1);
		post_receive(there, 60, 0, 8);
		expect_refusal(make(work_for(here, one_sided[i], 8)), status);
		expect_event(there, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
								    : IBV_EVENT_QP_REQ_ERR);
		expect_completion(there, 60, IBV_WC_WR_FLUSH_ERR);
		expect_untouched(there);
		expect_bytes(here, 0, 8192, 1);
	}
}

static struct work with_wrong_key(struct work work)
{
	return aimed(work, there->self.key ^ 0x5a, there->self.buffer);
}

static struct work with_wild_key(struct work work)
{
	return aimed(work, ~there->self.key, there->self.buffer);
}

static struct work with_stale_key(struct work work)
{
	struct region region =
		add_region(there, (struct region){ .length = 8, .rights = ALL_RIGHTS });

	assert_ok(drop_region(there));
	return aimed(work, region.rkey, there->self.buffer);
}

static struct work with_foreign_key(struct work work)
{
	struct region region = { .length = 8, .rights = ALL_RIGHTS, .other_pd = true };

	return aimed(work, add_region(there, region).rkey, there->self.buffer);
}

static struct work without_the_right(struct work work)
{
	struct region region = { .length = 8, .rights = ALL_RIGHTS & ~right_for(work.wr.opcode) };

	return aimed(work, add_region(there, region).rkey, there->self.buffer);
}

static struct work one_byte_past_the_end(struct work work)
{
	struct region region = { .offset = 4096, .length = 4095, .rights = ALL_RIGHTS };

	return aimed(work, add_region(there, region).rkey, there->self.buffer + 8192 - 8);
}

static struct work one_byte_before_the_start(struct work work)
{
	struct region region = { .offset = 4097, .length = 4096, .rights = ALL_RIGHTS };

	return aimed(work, add_region(there, region).rkey, there->self.buffer + 4096);
}

static struct work wrapping_around(struct work work)
{
	return aimed(work, there->self.key, UINT64_MAX - 7);
}

static struct work to_a_qp_without_the_right(struct work work)
{
	struct ibv_qp_attr attr = { .qp_access_flags = REMOTE_RIGHTS & ~right_for(work.wr.opcode) };

	assert_ok(modify(there, attr, IBV_QP_ACCESS_FLAGS));
	return work;
}

static void wrong_remote_key(void)
{
	expect_each_refused(with_wrong_key, IBV_WC_REM_ACCESS_ERR);
	expect_each_refused(with_wild_key, IBV_WC_REM_ACCESS_ERR);
}

static void deregistered_remote_key(void)
{
	expect_each_refused(with_stale_key, IBV_WC_REM_ACCESS_ERR);
}

static void remote_key_of_another_domain(void)
{
	expect_each_refused(with_foreign_key, IBV_WC_REM_ACCESS_ERR);
}

static void region_lacks_the_right(void)
{
	expect_each_refused(without_the_right, IBV_WC_REM_ACCESS_ERR);
}

static void remote_range_is_outside(void)
{
	expect_each_refused(one_byte_past_the_end, IBV_WC_REM_ACCESS_ERR);
	expect_each_refused(one_byte_before_the_start, IBV_WC_REM_ACCESS_ERR);
	expect_each_refused(wrapping_around, IBV_WC_REM_ACCESS_ERR);
}

static void qp_lacks_the_right(void)
{
	expect_each_refused(to_a_qp_without_the_right, IBV_WC_REM_INV_REQ_ERR);
}

static void long_write_is_checked_before_it_starts(void)
{
	open_pair();
	fill(here, 0, 20000, 1);
	expect_refusal(aimed(work_for(here, IBV_WR_RDMA_WRITE, 20000), there->self.key,
			     there->self.buffer + BUFFER_BYTES - 19999),
		       IBV_WC_REM_ACCESS_ERR);
	expect_untouched(there);
}

static void key_that_worked_dies_with_its_region(void)
{
	struct region region = { .length = 65536, .rights = ALL_RIGHTS };
	struct work work;

	open_pair();
	work = aimed(work_for(here, IBV_WR_RDMA_WRITE, 4096), add_region(there, region).rkey,
		     there->self.buffer);
	fill(here, 0, 4096, 1);
	perform(here, work);
	await_bytes(there, 0, 4096, 1);
	assert_ok(drop_region(there));
	add_region(there, region);
	fill(here, 0, 4096, 2);
	expect_refusal(work, IBV_WC_REM_ACCESS_ERR);
	expect_bytes(there, 0, 4096, 1);
}

static void misaligned_atomic(void)
{
	open_pair();
	expect_refusal(aimed(work_for(here, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), there->self.key,
			     there->self.buffer + 4),
		       IBV_WC_REM_INV_REQ_ERR);
	expect_event(there, IBV_EVENT_QP_REQ_ERR);
	expect_untouched(there);
}

static void receive_is_too_short(void)
{
	for (uint32_t length = 9; length < 10000; length *= 30) {
		open_pair();
		fill(here, 0, length, 1);
		post_receive(there, 2, 0, length - 1);
		post_receive(there, 3, 0, length);
		expect_refusal(work_for(here, IBV_WR_SEND, length), IBV_WC_REM_INV_REQ_ERR);
		expect_completion(there, 2, IBV_WC_LOC_LEN_ERR);
		expect_completion(there, 3, IBV_WC_WR_FLUSH_ERR);
		expect_bytes(there, length - 1, 4096, 0);
	}
}

/* The ways for an entry that is to be written to be wrong. */
static struct ibv_sge bad_entry(struct end *end, int way, uint32_t length)
{
	struct region region = { .length = length, .rights = IBV_ACCESS_LOCAL_WRITE };
	struct ibv_sge sge = sge_at(end, 0, length);

	region.other_pd = way == 1;
	region.length -= way == 2;
	if (way == 3)
		region.rights = 0;
	sge.lkey = add_region(end, region).lkey;
	if (way == 0)
		assert_ok(drop_region(end));
	return sge;
}

#define BAD_TO_READ 3
#define BAD_TO_WRITE 4

static void receive_has_a_bad_key(void)
{
	for (int way = 0; way < BAD_TO_WRITE; way++) {
		open_pair();
		fill(here, 0, 16, 1);
		assert_ok(try_receive(there,
				      (struct receive){ 2, 1, { bad_entry(there, way, 16) } }));
		expect_refusal(work_for(here, IBV_WR_SEND, 16), IBV_WC_REM_OP_ERR);
		expect_completion(there, 2, IBV_WC_LOC_PROT_ERR);
		expect_untouched(there);
	}
}

static void request_has_a_bad_key(void)
{
	for (int way = 0; way < BAD_TO_READ; way++) {
		struct work work;

		open_pair();
		fill(here, 0, 200, 1);
		post_receive(there, 2, 0, 300);
		work = work_for(here, IBV_WR_SEND, 200);
		work.wr.send_flags = 0;
		work.sge[0] = bad_entry(here, way, 200);
		post(here, work);
		expect_completion(here, 1, IBV_WC_LOC_PROT_ERR);
		await_state(here, spec.type == IBV_QPT_RC ? IBV_QPS_ERR : IBV_QPS_SQE);
		if (!is_iwarp())
			expect_no_completion(there);
		expect_untouched(there);
	}
}

static void read_has_a_bad_destination(void)
{
	for (int way = 0; way < BAD_TO_WRITE; way++) {
		struct work work;

		open_pair();
		fill(there, 0, 200, 1);
		work = work_for(here, IBV_WR_RDMA_READ, 200);
		work.sge[0] = bad_entry(here, way, 200);
		post(here, work);
		expect_completion(here, 1, IBV_WC_LOC_PROT_ERR);
		expect_untouched(here);
	}
}

static void earlier_requests_succeed_and_later_ones_flush(void)
{
	for (int remote = 0; remote <= 1; remote++) {
		open_pair();
		fill(here, 0, 100, 1);
		for (unsigned id = 0; id < 5; id++) {
			struct work work = work_for(here, IBV_WR_RDMA_WRITE, 100);

			work.wr.wr_id = id;
			work.wr.wr.rdma.remote_addr += 100 * id;
			if (id == 2)
				*(remote ? &work.wr.wr.rdma.rkey : &work.sge[0].lkey) ^= 0x5a;
			post(here, work);
		}
		expect_completion(here, 0, IBV_WC_SUCCESS);
		expect_completion(here, 1, IBV_WC_SUCCESS);
		expect_completion(here, 2, remote ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR);
		expect_completion(here, 3, IBV_WC_WR_FLUSH_ERR);
		expect_completion(here, 4, IBV_WC_WR_FLUSH_ERR);
		expect_bytes(there, 100, 100, 1);
		expect_bytes(there, 200, 300, 0);
	}
}

static void send_queue_error_spares_the_receive_queue(void)
{
	struct work work;

	open_pair();
	work = work_for(here, IBV_WR_SEND, 200);
	work.sge[0].lkey ^= 0x5a;
	post(here, work);
	expect_completion(here, 1, IBV_WC_LOC_PROT_ERR);
	post(here, work_for(here, IBV_WR_SEND, 8));
	expect_completion(here, 1, IBV_WC_WR_FLUSH_ERR);
	expect_working(there, here);
	set_state(here, IBV_QPS_RTS);
	expect_working(here, there);
}

static void unreliable_write_with_a_bad_key_is_dropped(void)
{
	open_pair();
	fill(here, 0, 3000, 1);
	perform(here, aimed(work_for(here, IBV_WR_RDMA_WRITE, 3000), there->self.key ^ 0x5a,
			    there->self.buffer + 4096));
	expect_working(here, there);
	expect_bytes(there, 4096, 3000, 0);
}

static void failure_of_one_qp_spares_its_siblings(void)
{
	struct end *near, *far;

	open_pair();
	near = open_sibling(here);
	far = open_sibling(there);
	connect_ends(near, far);
	expect_refusal(with_wrong_key(work_for(here, IBV_WR_RDMA_READ, 8)), IBV_WC_REM_ACCESS_ERR);
	expect_working(near, far);
}

const struct test_case error_cases[] = {
	CASE(wrong_remote_key, BOTH_APIS),
	CASE(deregistered_remote_key, 0),
	CASE(remote_key_of_another_domain, 0),
	CASE(region_lacks_the_right, 0),
	CASE(remote_range_is_outside, 0),
	CASE(qp_lacks_the_right, IBTA),
	CASE(long_write_is_checked_before_it_starts, IBTA),
	CASE(key_that_worked_dies_with_its_region, 0),
	CASE(misaligned_atomic, IBTA),
	CASE(receive_is_too_short, 0),
	CASE(receive_has_a_bad_key, 0),
	CASE(request_has_a_bad_key, EVERY_TYPE | BOTH_APIS),
	CASE(read_has_a_bad_destination, 0),
	CASE(earlier_requests_succeed_and_later_ones_flush, IBTA),
	CASE(send_queue_error_spares_the_receive_queue, ON_UC | ON_UD),
	CASE(unreliable_write_with_a_bad_key_is_dropped, ON_UC),
	CASE(failure_of_one_qp_spares_its_siblings, 0),
	{ 0 },
};
