/* What each fault of a link does to packets. */
#include "rig.h"

#include "util/bytes.h"

#define PACKET_BYTES 934 /* 1000 on the wire */
#define MANY 20000

enum opcode {
	SEND_ONLY = 0x04,
	WRITE_ONLY = 0x0a,
	ACKNOWLEDGE = 0x11,
	UD_SEND = 0x64,
};

static struct vb_fabric_shared shared;
static struct vb_fabric fabric;
static struct vb_envelope there, back;
static uint8_t packet[PACKET_BYTES];

static void use(const struct vb_plan *plan)
{
	memset(&shared, 0, sizeof(shared));
	vb_fabric_format(&shared, plan);
	vb_fabric_init(&fabric, &shared);
	vb_fabric_start(&fabric, 0);
	there = (struct vb_envelope){ .source_port = 50000, .traffic_class = 2 };
	vb_addr_parse(&there.source, "10.0.0.1");
	vb_addr_parse(&there.dest, "10.0.0.2");
	back = (struct vb_envelope){ .source = there.dest, .dest = there.source };
	memset(packet, 0, sizeof(packet));
	packet[0] = WRITE_ONLY;
}

static struct vb_fault_action carry(const struct vb_envelope *envelope, vb_time now)
{
	struct vb_fault_action action;

	vb_fabric_carry(&fabric, envelope, packet, sizeof(packet), vb_fabric_update(&fabric, now),
			&action);
	return action;
}

static int spine_of(const struct vb_envelope *envelope, vb_time now)
{
	struct vb_target hops[VB_MAX_HOPS];
	uint32_t count = vb_fabric_route(&fabric, envelope, vb_fabric_update(&fabric, now), hops);

	return count == 4 ? hops[1].spine : -1;
}

static void steer(struct vb_envelope *envelope, int spine)
{
	while (spine_of(envelope, 0) != spine)
		envelope->source_port++;
}

static void ecmp_spreads_source_ports_evenly(void **state VB_UNUSED)
{
	unsigned flows[4] = { 0 };

	use(plan_from("topology: {spines: 4}"));
	for (there.source_port = 0; there.source_port < 4000; there.source_port++)
		flows[spine_of(&there, 0)]++;
	for (size_t spine = 0; spine < VB_LEN(flows); spine++)
		assert_in_range(flows[spine], 900, 1100);
}

static void a_cut_is_a_black_hole_until_rerouting(void **state VB_UNUSED)
{
	use(plan_from("topology: {reroute: 50ms}\n"
		      "events: [{at: 1s, cut: spine0}, {at: 2s, restore: spine0}]"));
	steer(&there, 0);
	steer(&back, 1);
	assert_int_equal(carry(&there, VB_SECOND - 1).copies, 1);
	assert_int_equal(carry(&there, VB_SECOND).copies, 0);
	assert_int_equal(carry(&back, VB_SECOND).copies, 1);
	assert_int_equal(carry(&there, 1050 * VB_MS - 1).copies, 0);
	assert_int_equal(carry(&there, 1050 * VB_MS).copies, 1);
	assert_int_equal(spine_of(&there, 1050 * VB_MS), 1);
	assert_int_equal(spine_of(&there, 2 * VB_SECOND), 0);
	assert_int_equal(carry(&there, 2 * VB_SECOND).copies, 1);
}

static void rerouting_moves_only_the_flows_of_the_cut_spine(void **state VB_UNUSED)
{
	use(plan_from("topology: {spines: 4, reroute: 0}\nevents: [{at: 1s, cut: leaf1-spine2}]"));
	for (there.source_port = 0; there.source_port < 400; there.source_port++) {
		int before = spine_of(&there, 0), after = spine_of(&there, VB_SECOND);

		assert_true(before == 2 ? after != 2 : after == before);
	}
}

static void a_cut_may_be_one_way_and_restored_in_part(void **state VB_UNUSED)
{
	use(plan_from("topology: {reroute: never}\nevents:\n"
		      "- {cut: leaf0->spine0, for: 1s}\n"
		      "- {at: 2s, cut: spines}\n"
		      "- {at: 3s, restore: spine0}"));
	steer(&there, 0);
	steer(&back, 0);
	assert_int_equal(carry(&there, 0).copies, 0);
	assert_int_equal(carry(&back, 0).copies, 1);
	assert_int_equal(carry(&there, VB_SECOND).copies, 1);
	assert_int_equal(carry(&back, 2 * VB_SECOND).copies, 0);
	assert_int_equal(carry(&back, 3 * VB_SECOND).copies, 1);
	steer(&back, 1);
	assert_int_equal(carry(&back, 3 * VB_SECOND).copies, 0);
}

static void only_hosts_placed_on_one_leaf_avoid_the_spines(void **state VB_UNUSED)
{
	use(plan_from("topology: {hosts: {10.0.0.1: leaf1, 10.0.0.2: leaf1}}\n"
		      "events: [{cut: spines}]"));
	assert_int_equal(carry(&there, 0).copies, 1);
	there.dest = there.source;
	assert_int_equal(carry(&there, 0).copies, 0);
	vb_addr_parse(&there.dest, "10.0.0.4");
	assert_int_equal(carry(&there, 0).copies, 0);
}

static void flaps_and_repeats_follow_the_clock(void **state VB_UNUSED)
{
	use(plan_from("events:\n- {at: 10ms, flap: all, down: 2ms, up: 3ms, for: 20ms}\n"
		      "- {at: 50ms, loss: 100%%, for: 1ms, every: 10ms}"));
	for (vb_time ms = 0; ms < 100; ms++) {
		bool dead = (ms >= 10 && ms < 30 && ms % 5 < 2) || (ms >= 50 && ms % 10 == 0);

		assert_int_equal(carry(&there, ms * VB_MS).copies, !dead);
	}
}

static void a_port_that_is_down_passes_nothing(void **state VB_UNUSED)
{
	use(plan_from("events: [{port: down, host: 10.0.0.2}, {at: 1s, port: up}]"));
	assert_null(vb_fabric_port_fault(&fabric, &there.source, NULL));
	assert_int_equal(carry(&there, 0).copies + carry(&back, 0).copies, 0);
	assert_int_equal(carry(&there, VB_SECOND).copies + carry(&back, VB_SECOND).copies, 2);
}

/* A packet crosses four links, two of them the spine's, and must still have one chance. */
static void chances_are_for_each_packet(void **state VB_UNUSED)
{
	unsigned lost = 0, duplicated = 0, corrupted = 0, late = 0;

	use(plan_from("events: [{loss: 5%%, link: spines}, {duplicate: 10%%}, {corrupt: 0.2},\n"
		      "  {reorder: 30%%, by: 1ms}]"));
	for (int i = 0; i < MANY; i++) {
		struct vb_fault_action action = carry(&there, 0);

		lost += action.copies == 0;
		duplicated += action.copies == 2;
		corrupted += action.corruption != 0;
		late += action.delay == VB_MS;
	}
	assert_in_range(lost, 900, 1100);
	assert_in_range(duplicated, 1750, 2050);
	assert_in_range(corrupted, 3800, 4200);
	assert_in_range(late, 5750, 6250);
}

static void a_later_fault_replaces_an_earlier_of_its_kind(void **state VB_UNUSED)
{
	use(plan_from("events: [{delay: 1ms}, {at: 1s, delay: 3ms, for: 1s}, {at: 3s, delay: 0}]"));
	assert_int_equal(carry(&there, 0).delay, VB_MS);
	assert_int_equal(carry(&there, VB_SECOND).delay, 3 * VB_MS);
	assert_int_equal(carry(&there, 2 * VB_SECOND).delay, VB_MS);
	assert_int_equal(carry(&there, 3 * VB_SECOND).delay, 0);
}

static void bursts_have_their_length(void **state VB_UNUSED)
{
	unsigned run = 0, bursts = 0;

	use(plan_from("events: [{burst-loss: 1%%, length: 7}]"));
	for (int i = 0; i < MANY; i++) {
		if (carry(&there, 0).copies == 0) {
			run++;
			continue;
		}
		assert_int_equal(run % 7, 0);
		bursts += run / 7;
		run = 0;
	}
	assert_in_range(bursts, 150, 230);
}

static uint64_t loss_pattern(int seed, bool cross_traffic)
{
	uint64_t pattern = 0;

	use(plan_from("seed: %d\nevents: [{loss: 50%%}]", seed));
	for (int i = 0; i < 64; i++) {
		pattern = pattern << 1 | carry(&there, i).copies;
		if (cross_traffic)
			carry(&back, i);
	}
	return pattern;
}

static void the_seed_alone_decides_what_is_lost(void **state VB_UNUSED)
{
	assert_int_equal(loss_pattern(1, false), loss_pattern(1, true));
	assert_int_not_equal(loss_pattern(1, false), loss_pattern(2, false));
}

static void jitter_and_the_end_of_a_delay_keep_order(void **state VB_UNUSED)
{
	vb_time arrival = 0, least = VB_NEVER, most = 0;

	use(plan_from("events: [{jitter: 100us}, {delay: 5ms, for: 10ms}]"));
	for (vb_time now = 0; now < 40 * VB_MS; now += 20 * VB_US) {
		vb_time delay = carry(&there, now).delay;

		assert_true(now + delay > arrival);
		arrival = now + delay;
		if (now > 20 * VB_MS) {
			least = VB_MIN(least, delay);
			most = VB_MAX(most, delay);
		}
	}
	assert_in_range(least, 0, 30 * VB_US);
	assert_in_range(most, 95 * VB_US, 100 * VB_US);
}

static void a_rate_limit_queues_then_marks_then_drops(void **state VB_UNUSED)
{
	use(plan_from("events: [{rate: 1Gbit/s, ecn: 9500, buffer: 19500}]"));
	for (int queued = 0; queued < 20; queued++) {
		struct vb_fault_action action = carry(&there, 0);

		assert_int_equal(action.copies, 1);
		assert_int_equal(action.delay, (queued + 1) * 8 * VB_US);
		assert_int_equal(action.marked, queued >= 10);
	}
	assert_int_equal(carry(&there, 0).copies, 0);
	assert_int_equal(carry(&back, 0).delay, 8 * VB_US);
	there.traffic_class = 0;
	assert_false(carry(&there, 20 * VB_US).marked);
	assert_int_equal(carry(&there, VB_MS).delay, 8 * VB_US);
}

static void exactly_the_nth_of_a_kind_is_dropped(void **state VB_UNUSED)
{
	use(plan_from("events: [{drop: ack, nth: 3}, {drop: send, nth: 2, count: 2}]"));
	for (int round = 1; round <= 6; round++) {
		packet[0] = SEND_ONLY;
		assert_int_equal(carry(&there, 0).copies, round != 2 && round != 3);
		packet[0] = ACKNOWLEDGE;
		packet[12] = 0x60;
		assert_int_equal(carry(&back, 0).copies, 1);
		packet[12] = 0x1f;
		assert_int_equal(carry(&back, 0).copies, round != 3);
	}
}

static void connection_messages_are_told_apart(void **state VB_UNUSED)
{
	use(plan_from("events: [{drop: cm-rep, count: all}, {drop: cm, nth: 7}]"));
	packet[0] = UD_SEND;
	vb_put_be24(packet + 5, 1);
	vb_put_be24(packet + 17, 1);
	for (uint16_t attribute = 0x10; attribute <= 0x18; attribute++) {
		vb_put_be16(packet + 36, attribute);
		assert_int_equal(carry(&there, 0).copies, attribute != 0x13 && attribute != 0x16);
	}
}

static void other_users_see_a_published_fault(void **state VB_UNUSED)
{
	static struct vb_fabric editor;

	use(plan_from("version: 1"));
	vb_fabric_init(&editor, &shared);
	assert_non_null(vb_fabric_add(&editor, &(struct vb_fault){ .kind = VB_FAULT_CUT }, 5));
	assert_int_equal(carry(&there, 10).copies, 1);
	vb_fabric_publish(&editor);
	assert_int_equal(carry(&there, 10).copies, 0);
}

static void a_full_plan_forgets_only_what_is_over(void **state VB_UNUSED)
{
	struct vb_fault fault = { .target = vb_trunk(0, 0, VB_BOTH_WAYS) };

	use(plan_from("events: [{delay: 7us}]"));
	for (int i = 0; i < 5 * VB_MAX_FAULTS; i++) {
		fault.kind = i % 2 ? VB_FAULT_RESTORE : VB_FAULT_CUT;
		assert_non_null(vb_fabric_add(&fabric, &fault, i));
	}
	vb_fabric_publish(&fabric);
	steer(&there, 0);
	assert_int_equal(carry(&there, VB_SECOND).delay, 7 * VB_US);
	assert_int_equal(carry(&there, VB_SECOND).copies, 1);
}

static struct {
	unsigned count, flipped_bits;
	uint8_t order[8], traffic_class;
} released;

static void release(struct vb_fault_filter *filter VB_UNUSED, const struct vb_envelope *envelope,
		    uint8_t *bytes, uint32_t length, vb_time now VB_UNUSED)
{
	released.order[released.count++] = bytes[1];
	released.traffic_class |= envelope->traffic_class;
	for (uint32_t i = 2; i < length; i++)
		released.flipped_bits += (unsigned)__builtin_popcount(bytes[i]);
}

static void the_gate_releases_in_time_and_in_order(void **state VB_UNUSED)
{
	static const struct vb_fault_action fates[] = {
		{ .delay = 30, .copies = 1, .corruption = 77 },
		{ .delay = 10, .copies = 2 },
		{ .delay = 30, .copies = 1, .marked = true },
		{ .delay = 99, .copies = 1 }
	};
	struct vb_timers timers = { 0 };
	struct vb_fault_filter filter = { .fabric = &fabric,
					  .timers = &timers,
					  .release = release };
	struct vb_fault_action action;

	use(plan_from("version: 1"));
	for (; packet[1] < VB_LEN(fates); packet[1]++)
		vb_fault_filter_hold(&filter, &there, packet, sizeof(packet), 0, &fates[packet[1]]);
	vb_timers_run(&timers, 9);
	assert_int_equal(released.count, 0);
	assert_true(vb_fault_filter_admit(&filter, &there, packet, sizeof(packet), 9, &action));
	assert_false(vb_fault_filter_admit(&filter, &there, packet, sizeof(packet), 10, &action));
	vb_timers_run(&timers, 30);
	assert_int_equal(released.count, 4);
	assert_memory_equal(released.order, "\1\1\0\2", 4);
	assert_int_equal(released.flipped_bits, 1);
	assert_int_equal(released.traffic_class, 3);
	vb_fault_filter_fini(&filter);
	assert_int_equal(vb_timers_next(&timers), VB_NEVER);
}

static void buffers_outlast_a_gap_between_bursts_but_not_a_silence(void **state VB_UNUSED)
{
	static const uint8_t large[4096];
	struct vb_timers timers = { 0 };
	struct vb_fault_filter filter = { .timers = &timers, .release = release };

	released.count = 0;
	vb_fault_filter_hold(&filter, &there, large, sizeof(large), 0,
			     &(struct vb_fault_action){ .delay = VB_MS, .copies = 1 });
	vb_timers_run(&timers, VB_MS);
	vb_timers_run(&timers, 100 * VB_MS);
	assert_int_equal(released.count, 1);
	assert_non_null(filter.spares);
	vb_timers_run(&timers, 2 * VB_SECOND);
	assert_null(filter.spares);
	assert_int_equal(vb_timers_next(&timers), VB_NEVER);
}

static void arrivals_meet_faults_unless_their_sender_applied_them(void **state VB_UNUSED)
{
	struct vb_fault_filter filter = { .fabric = &fabric };
	struct vb_fault_action action;

	use(plan_from("events: [{cut: all}]"));
	back.inbound = true;
	assert_false(vb_fault_filter_admit(&filter, &back, packet, sizeof(packet), 0, &action));
	vb_plan_set_member(&fabric.plan, &back.source, true);
	assert_true(vb_fault_filter_admit(&filter, &back, packet, sizeof(packet), 0, &action));

	use(plan_from("inbound: off\nevents: [{cut: all}]"));
	back.inbound = true;
	assert_true(vb_fault_filter_admit(&filter, &back, packet, sizeof(packet), 0, &action));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ecmp_spreads_source_ports_evenly),
		cmocka_unit_test(a_cut_is_a_black_hole_until_rerouting),
		cmocka_unit_test(rerouting_moves_only_the_flows_of_the_cut_spine),
		cmocka_unit_test(a_cut_may_be_one_way_and_restored_in_part),
		cmocka_unit_test(only_hosts_placed_on_one_leaf_avoid_the_spines),
		cmocka_unit_test(flaps_and_repeats_follow_the_clock),
		cmocka_unit_test(a_port_that_is_down_passes_nothing),
		cmocka_unit_test(chances_are_for_each_packet),
		cmocka_unit_test(a_later_fault_replaces_an_earlier_of_its_kind),
		cmocka_unit_test(bursts_have_their_length),
		cmocka_unit_test(the_seed_alone_decides_what_is_lost),
		cmocka_unit_test(jitter_and_the_end_of_a_delay_keep_order),
		cmocka_unit_test(a_rate_limit_queues_then_marks_then_drops),
		cmocka_unit_test(exactly_the_nth_of_a_kind_is_dropped),
		cmocka_unit_test(connection_messages_are_told_apart),
		cmocka_unit_test(other_users_see_a_published_fault),
		cmocka_unit_test(a_full_plan_forgets_only_what_is_over),
		cmocka_unit_test(the_gate_releases_in_time_and_in_order),
		cmocka_unit_test(buffers_outlast_a_gap_between_bursts_but_not_a_silence),
		cmocka_unit_test(arrivals_meet_faults_unless_their_sender_applied_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
