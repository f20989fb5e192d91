/* Trials in virtual time. */
#include "cli/lab/trial.h"
#include "cli/lab/workload.h"
#include "cli/output.h"
#include "sim/sim.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

/* The flow from the host of the same index to the next. */
struct stream {
	struct run *run;
	struct vb_lab_flow *flow;
	struct vb_sim_end requester, responder;
	struct vb_timer pace;
	bool failed;
};

struct run {
	struct vb_sim sim;
	struct vb_script script;
	struct stream *streams;
	uint32_t stream_count;
	enum ibv_wr_opcode opcode;
	int err;
};

static bool is_atomic(const struct run *run)
{
	return run->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static void schedule(struct stream *stream)
{
	struct run *run = stream->run;

	vb_timer_set(&run->sim.timers, &stream->pace,
		     stream->failed ? VB_NEVER : vb_script_due(&run->script, stream->flow));
}

static void post(struct vb_timer *timer, vb_time now)
{
	struct stream *stream = vb_container_of(timer, struct stream, pace);
	struct run *run = stream->run;
	uint32_t size = run->script.trial->setup.size;
	uint32_t offset = is_atomic(run) ? stream->flow->posted % VB_LAB_MAX_DEPTH * size : 0;
	int err;

	vb_script_posted(&run->script, stream->flow, now);
	err = vb_sim_post(&stream->requester, run->opcode, offset, size);
	if (err)
		run->err = vb_fail(-err, "cannot post in the simulation");
	schedule(stream);
}

static void complete(struct stream *stream, const struct ibv_wc *wc)
{
	struct run *run = stream->run;
	uint64_t found;

	if (wc->status != IBV_WC_SUCCESS) {
		if (!stream->failed && !run->err &&
		    !vb_script_failed(&run->script, stream->flow, run->sim.now))
			run->err = -EIO;
		stream->failed = true;
		return;
	}
	if (is_atomic(run)) {
		memcpy(&found, stream->requester.buffer + wc->wr_id, sizeof(found));
		if (found != stream->flow->completed)
			run->err = vb_fail(EPROTO, "an atomic was not applied exactly once");
	}
	vb_script_completed(&run->script, stream->flow, run->sim.now);
}

static void stirred(struct vb_sim *sim, struct vb_sim_host *host)
{
	struct run *run = vb_container_of(sim, struct run, sim);
	uint32_t own = (uint32_t)(host - sim->hosts);
	uint32_t served = (own + sim->host_count - 1) % sim->host_count;
	struct ibv_wc wc;

	while (served < run->stream_count &&
	       vb_cq_poll(&run->streams[served].responder.cq, 1, &wc, NULL) == 1 &&
	       wc.status == IBV_WC_SUCCESS)
		vb_sim_post_recv(&run->streams[served].responder, run->script.trial->setup.size);
	if (own >= run->stream_count)
		return;
	while (vb_cq_poll(&run->streams[own].requester.cq, 1, &wc, NULL) == 1)
		complete(&run->streams[own], &wc);
	schedule(&run->streams[own]);
}

static void lost(struct vb_sim *sim, const struct vb_tx_packet *tx)
{
	struct run *run = vb_container_of(sim, struct run, sim);
	uint32_t from = (uint32_t)(vb_sim_find_host(sim, &tx->flow.source) - sim->hosts);
	uint32_t to = (uint32_t)(vb_sim_find_host(sim, &tx->flow.dest) - sim->hosts);
	bool request = from < run->stream_count && to == (from + 1) % sim->host_count;

	vb_script_lost(&run->script, &run->script.flows[request ? from : to], sim->now);
}

static void count(struct vb_script *script, uint64_t totals[VB_COUNTER_COUNT])
{
	vb_sim_count(&vb_container_of(script, struct run, script)->sim, totals);
}

static int open_stream(struct run *run, uint32_t index)
{
	const struct vb_trial *trial = run->script.trial;
	struct stream *stream = &run->streams[index];
	uint32_t bytes = trial->setup.size * (is_atomic(run) ? VB_LAB_MAX_DEPTH : 1);
	struct vb_sim_host *hosts = run->sim.hosts;
	int err;

	stream->run = run;
	stream->flow = &run->script.flows[index];
	stream->pace.fire = post;
	err = vb_sim_end_init(&stream->requester, &hosts[index], trial->depth, bytes);
	if (!err)
		err = vb_sim_end_init(&stream->responder, &hosts[(index + 1) % run->sim.host_count],
				      trial->depth, bytes);
	if (!err)
		err = vb_sim_connect(&stream->requester, &stream->responder);
	for (uint32_t i = 0; run->opcode == IBV_WR_SEND && i < trial->depth && !err; i++)
		err = vb_sim_post_recv(&stream->responder, trial->setup.size);
	return err;
}

static int set_up(struct run *run, struct vb_trial *trial)
{
	static const struct vb_sim_ops ops = { stirred, lost };
	static struct vb_plan plan;
	int err;

	run->sim.ops = &ops;
	run->sim.host_count = trial->setup.hosts;
	run->sim.strict = !trial->policy.adaptive;
	run->sim.ack_timeout = trial->policy.ack_timeout;
	vb_lab_plan(&plan, &trial->setup);
	err = vb_sim_init(&run->sim, &plan);

	run->opcode = vb_lab_find_workload(trial->setup.workload)->opcode;
	run->stream_count = vb_lab_flow_count(&trial->setup);
	run->streams = calloc(run->stream_count, sizeof(*run->streams));
	run->script = (struct vb_script){
		.trial = trial,
		.flows = calloc(run->stream_count, sizeof(*run->script.flows)),
		.fabric = run->sim.fabric,
		.count = count,
	};
	if (!run->streams || !run->script.flows)
		err = -ENOMEM;
	for (uint32_t i = 0; i < run->stream_count && !err; i++)
		err = open_stream(run, i);
	return err ? vb_fail(-err, "cannot set up %u simulated hosts", trial->setup.hosts) : 0;
}

static void tear_down(struct run *run)
{
	for (uint32_t i = 0; run->streams && i < run->stream_count; i++) {
		vb_sim_end_fini(&run->streams[i].requester);
		vb_sim_end_fini(&run->streams[i].responder);
	}
	vb_sim_fini(&run->sim);
	free(run->streams);
	free(run->script.flows);
}

static int play(struct run *run, struct vb_progress *progress, uint64_t progress_before)
{
	struct vb_trial *trial = run->script.trial;

	vb_script_start(&run->script, run->sim.now);
	for (uint32_t i = 0; i < run->stream_count; i++)
		schedule(&run->streams[i]);
	for (uint32_t steps = 0; !trial->finished && !run->err; steps++) {
		if (!vb_sim_step(&run->sim))
			return vb_fail(EDEADLK,
				       "the simulation with seed %llu came to a standstill",
				       (unsigned long long)trial->setup.seed);
		if (steps % 4096 == 0)
			vb_progress_update(progress,
					   progress_before + vb_load(&trial->permille_done));
	}
	trial->digest = run->sim.digest;
	return run->err;
}

int vb_lab_simulate(struct vb_trial **trials, size_t trial_count)
{
	struct vb_progress progress;
	int err = 0;

	vb_progress_start(&progress, "Simulating", 1000 * trial_count);
	for (size_t i = 0; i < trial_count && !err; i++) {
		struct run run = { 0 };

		err = set_up(&run, trials[i]);
		if (!err)
			err = play(&run, &progress, 1000 * i);
		tear_down(&run);
	}
	vb_progress_finish(&progress);
	return err;
}
