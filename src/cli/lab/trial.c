#include "cli/lab/trial.h"

#include "util/log.h"

#include <math.h>
#include <stdlib.h>

#define REST_OPERATIONS 3
#define RETRIES 7

/* Operations that enter a spike so long are delayed, and all later ones queue behind them. */
#define SPIKE_ONSET (20 * VB_MS)

vb_time vb_trial_percentile(const struct vb_trial *trial, double percent)
{
	uint32_t rank = (uint32_t)ceil(percent * trial->stall_count / 100);

	return trial->stalls[rank ? rank - 1 : 0];
}

void vb_lab_plan(struct vb_plan *plan, const struct vb_lab_setup *setup)
{
	vb_plan_init(plan);
	plan->seed = setup->seed;
	plan->leaves = setup->leaves;
	plan->spines = setup->spines;
	plan->reroute = setup->reroute;
}

static uint32_t flow_count(const struct vb_script *script)
{
	return vb_lab_flow_count(&script->trial->setup);
}

/* Leaves this fault alone in the fabric, or none. */
static void impose(struct vb_script *script, const struct vb_fault *fault, vb_time now)
{
	if (script->file)
		vb_fabric_file_lock(script->file);
	vb_fabric_update(script->fabric, now);
	script->fabric->plan.fault_count = 0;
	if (fault)
		vb_fabric_add(script->fabric, fault, now);
	vb_fabric_publish(script->fabric);
	if (script->file)
		vb_fabric_file_unlock(script->file);
}

static void enter(struct vb_script *script, enum vb_stage stage, vb_time since, uint32_t quota)
{
	script->stage = stage;
	script->since = since;
	script->quota = quota;
	script->flows_left = flow_count(script);
	for (uint32_t i = 0; i < flow_count(script); i++) {
		struct vb_lab_flow *flow = &script->flows[i];

		flow->passed = 0;
		flow->slowest = flow->first_loss = flow->last_loss = 0;
	}
}

/* What has been counted since the last call. */
static struct vb_lab_packets take_count(struct vb_script *script)
{
	uint64_t totals[VB_COUNTER_COUNT], change[VB_COUNTER_COUNT];

	script->count(script, totals);
	for (size_t i = 0; i < VB_COUNTER_COUNT; i++) {
		change[i] = totals[i] - script->counters[i];
		script->counters[i] = totals[i];
	}
	return (struct vb_lab_packets){
		.sent = change[VB_COUNTER_SENT_PKTS],
		.lost = change[VB_COUNTER_FAULT_DROPS],
		.resent = change[VB_COUNTER_RETRANSMITTED_PKTS],
		.redundant = change[VB_COUNTER_DUPLICATE_REQUEST],
		.by_nak = change[VB_COUNTER_RECOVERED_BY_NAK],
		.by_probe = change[VB_COUNTER_RECOVERED_BY_PROBE],
		.by_timeout = change[VB_COUNTER_RECOVERED_BY_TIMEOUT],
	};
}

static int compare_times(const void *a, const void *b)
{
	vb_time first = *(const vb_time *)a, second = *(const vb_time *)b;

	return (first > second) - (first < second);
}

static void begin_outage(struct vb_script *script, vb_time now)
{
	struct vb_trial *trial = script->trial;

	if (!(trial->setup.parts & VB_PART_OUTAGE)) {
		enter(script, VB_STAGE_DONE, VB_NEVER, 0);
		return;
	}
	trial->outage_survived = trial->outage_failed = VB_NEVER;
	impose(script, &(struct vb_fault){ .kind = VB_FAULT_CUT }, now);
	enter(script, VB_STAGE_OUTAGE, VB_NEVER, 0);
}

static void begin_spike(struct vb_script *script, vb_time now)
{
	const struct vb_lab_setup *setup = &script->trial->setup;
	struct vb_fault spike = { .kind = VB_FAULT_DELAY,
				  .delay = setup->spike,
				  .duration = setup->interval + SPIKE_ONSET };

	if (!(setup->parts & VB_PART_SPIKE)) {
		begin_outage(script, now);
		return;
	}
	impose(script, &spike, now);
	enter(script, VB_STAGE_SPIKE, now + spike.duration + spike.delay, REST_OPERATIONS);
}

static void end_spike(struct vb_script *script, vb_time now)
{
	struct vb_trial *trial = script->trial;

	for (uint32_t i = 0; i < flow_count(script); i++)
		trial->spike_latency = VB_MAX(trial->spike_latency, script->flows[i].slowest);
	trial->spike_packets = take_count(script);
	begin_outage(script, now);
}

/*
 * The spines take turns. A flow that has fled one is on the other both ways, which is the hardest
 * case. The cut falls about an operation's start, so it may catch a request or a reply.
 */
static void begin_cut(struct vb_script *script, vb_time now)
{
	struct vb_trial *trial = script->trial;
	struct vb_fault cut = { .kind = VB_FAULT_CUT,
				.target = { .scope = VB_SCOPE_TRUNKS,
					    .leaf = VB_ANY_SWITCH,
					    .spine = script->attempts++ % trial->setup.spines } };
	vb_time latency = trial->healthy_latency;
	vb_time offset = (vb_time)vb_random_below(&script->random, 2 * latency + 1) - latency;

	cut.at = VB_MAX(script->flows[0].next_post + offset - now, 0);
	impose(script, &cut, now);
	enter(script, VB_STAGE_CUT, now + cut.at, 1);
}

static void end_cut(struct vb_script *script, vb_time now)
{
	struct vb_trial *trial = script->trial;
	uint32_t stalls_before = trial->stall_count;

	impose(script, NULL, now);
	for (uint32_t i = 0; i < flow_count(script); i++) {
		if (script->flows[i].first_loss && trial->stall_count < VB_LAB_MAX_STALLS)
			trial->stalls[trial->stall_count++] = script->flows[i].slowest;
	}
	if (trial->stall_count > stalls_before) {
		if (trial->cuts_done < VB_LAB_TIMELINE_CUTS) {
			trial->timeline_cuts[trial->cuts_done].from =
				script->since - script->started_at;
			trial->timeline_cuts[trial->cuts_done].until = now - script->started_at;
		}
		trial->cuts_done++;
	}
	enter(script, VB_STAGE_REST, now, REST_OPERATIONS);
}

static void cut_again_or_go_on(struct vb_script *script, vb_time now)
{
	struct vb_trial *trial = script->trial;

	if (trial->setup.parts & VB_PART_CUTS && trial->cuts_done < trial->cuts) {
		begin_cut(script, now);
		return;
	}
	qsort(trial->stalls, trial->stall_count, sizeof(trial->stalls[0]), compare_times);
	trial->cut_packets = take_count(script);
	begin_spike(script, now);
}

static void end_warm_up(struct vb_script *script, vb_time now)
{
	qsort(script->warm_up, VB_LAB_WARM_UP, sizeof(script->warm_up[0]), compare_times);
	script->trial->healthy_latency = script->warm_up[VB_LAB_WARM_UP / 2];
	take_count(script);
	cut_again_or_go_on(script, now);
}

static void advance(struct vb_script *script, vb_time now)
{
	switch (script->stage) {
	case VB_STAGE_WARM_UP:
		end_warm_up(script, now);
		break;
	case VB_STAGE_CUT:
		end_cut(script, now);
		break;
	case VB_STAGE_REST:
		cut_again_or_go_on(script, now);
		break;
	case VB_STAGE_SPIKE:
		end_spike(script, now);
		break;
	case VB_STAGE_OUTAGE:
	case VB_STAGE_DONE:
		script->stage = VB_STAGE_DONE;
		break;
	}
	script->trial->finished = script->stage == VB_STAGE_DONE;
}

/* An estimate, for the progress bar alone. */
static void estimate_progress(struct vb_script *script, vb_time outage_so_far)
{
	struct vb_trial *trial = script->trial;
	double timeout = (double)vb_ack_timeout(trial->policy.ack_timeout);
	double cut = trial->policy.adaptive ? 5.0 * (double)trial->setup.interval + 1 : timeout;
	double outage = trial->setup.parts & VB_PART_OUTAGE ? (RETRIES + 1) * timeout : 0;
	double all = (trial->setup.parts & VB_PART_CUTS ? trial->cuts * cut : 0) + outage + 1;
	double done = trial->cuts_done * cut + VB_MIN((double)outage_so_far, outage);

	vb_store(&trial->permille_done, (uint32_t)(1000 * done / all));
}

void vb_script_start(struct vb_script *script, vb_time now)
{
	vb_time interval = script->trial->setup.interval;

	script->started_at = now;
	script->random.state = script->trial->setup.seed;
	for (uint32_t i = 0; i < flow_count(script); i++)
		script->flows[i].next_post =
			now + (vb_time)vb_random_below(&script->random, interval + 1);
	enter(script, VB_STAGE_WARM_UP, now, VB_LAB_WARM_UP);
}

vb_time vb_script_due(const struct vb_script *script, const struct vb_lab_flow *flow)
{
	/* With one operation in flight, each packet of an outage is a retry that could end it. */
	uint32_t depth = script->stage == VB_STAGE_OUTAGE ? 1 : script->trial->depth;

	return flow->posted - flow->completed < depth ? flow->next_post : VB_NEVER;
}

void vb_script_posted(struct vb_script *script, struct vb_lab_flow *flow, vb_time now)
{
	flow->posted_at[flow->posted++ % VB_LAB_MAX_DEPTH] = now;
	flow->next_post = now + script->trial->setup.interval;
}

static void plot(struct vb_script *script, vb_time posted, vb_time latency)
{
	struct vb_trial *trial = script->trial;
	bool resting_last =
		script->stage == VB_STAGE_REST && trial->cuts_done == VB_LAB_TIMELINE_CUTS;

	if (script->stage > VB_STAGE_REST || trial->point_count == VB_LAB_TIMELINE_POINTS ||
	    (trial->cuts_done >= VB_LAB_TIMELINE_CUTS && !resting_last))
		return;
	trial->points[trial->point_count].posted = posted - script->started_at;
	trial->points[trial->point_count++].latency = latency;
}

void vb_script_completed(struct vb_script *script, struct vb_lab_flow *flow, vb_time now)
{
	vb_time posted = flow->posted_at[flow->completed % VB_LAB_MAX_DEPTH];

	if (flow == script->flows) {
		plot(script, posted, now - posted);
		if (flow->completed < VB_LAB_WARM_UP)
			script->warm_up[flow->completed] = now - posted;
	}
	flow->completed++;
	script->trial->operations++;
	flow->slowest = VB_MAX(flow->slowest, now - posted);
	if (posted >= script->since && ++flow->passed == script->quota &&
	    --script->flows_left == 0) {
		advance(script, now);
		estimate_progress(script, 0);
	}
}

void vb_script_lost(struct vb_script *script, struct vb_lab_flow *flow, vb_time now)
{
	if (!flow->first_loss)
		flow->first_loss = now;
	flow->last_loss = now;
	if (script->stage == VB_STAGE_OUTAGE && flow == script->flows)
		estimate_progress(script, now - flow->first_loss);
}

bool vb_script_failed(struct vb_script *script, struct vb_lab_flow *flow, vb_time now)
{
	struct vb_trial *trial = script->trial;

	if (script->stage != VB_STAGE_OUTAGE || !flow->first_loss) {
		vb_warn("the connection of policy %s at depth %u failed %s, after %u cuts",
			trial->policy.name, trial->depth,
			script->stage == VB_STAGE_SPIKE ? "in the delay spike" : "unexpectedly",
			trial->cuts_done);
		return false;
	}
	trial->outage_survived = VB_MIN(trial->outage_survived, flow->last_loss - flow->first_loss);
	trial->outage_failed = VB_MIN(trial->outage_failed, now - flow->first_loss);
	if (--script->flows_left == 0)
		advance(script, now);
	return true;
}
