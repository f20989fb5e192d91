/*
 * One trial of the fibre-cut experiment: one policy at one depth.
 *
 * This is the script alone. A driver, in real or in virtual time, posts operations when they are
 * due and says what became of them; the script breaks the fabric and keeps the figures.
 */
#pragma once

#include "hub/protocol/faults.h"
#include "util/random.h"

#define VB_LAB_MAX_DEPTH 256
#define VB_LAB_MAX_STALLS (1 << 18)
#define VB_LAB_TIMELINE_CUTS 8
#define VB_LAB_TIMELINE_POINTS 1024

struct vb_policy {
	char name[12];
	uint8_t ack_timeout; /* as a QP's `timeout` */
	bool adaptive;
};

enum vb_lab_part {
	VB_PART_CUTS = 1 << 0,
	VB_PART_SPIKE = 1 << 1,
	VB_PART_OUTAGE = 1 << 2,
};

/* What all trials of a run have in common. */
struct vb_lab_setup {
	char workload[16];
	bool simulated;
	unsigned parts; /* enum vb_lab_part */
	uint64_t seed;
	uint32_t hosts, leaves, spines;
	uint32_t size;
	vb_time interval; /* between a flow's operations, while its queue has room */
	vb_time reroute, spike;
};

/* From the hosts' own counters. */
struct vb_lab_packets {
	uint64_t sent, lost, resent;
	uint64_t redundant; /* they reached a responder that had them already */
	uint64_t by_nak, by_probe, by_timeout;
};

/* A trial's orders and its figures. It holds no pointer, so that processes can share it. */
struct vb_trial {
	struct vb_lab_setup setup;
	struct vb_policy policy;
	uint32_t depth, cuts;

	/* In real time no trial begins while another's processes are still starting. */
	atomic_bool connected, may_begin;
	_Atomic uint32_t permille_done;
	bool finished;
	uint64_t operations;
	vb_time healthy_latency; /* the median, before the first fault */
	uint64_t digest;	 /* of the packets, in virtual time */

	struct vb_lab_packets cut_packets;
	uint32_t cuts_done; /* that lost a packet */

	struct vb_lab_packets spike_packets;
	vb_time spike_latency;

	/* With every path dead, from the first loss: the last packet sent, and the QP's failure. */
	vb_time outage_survived, outage_failed;

	/* The first flow across the first cuts, timed from the trial's start. */
	struct {
		vb_time from, until;
	} timeline_cuts[VB_LAB_TIMELINE_CUTS];
	uint32_t point_count;
	struct {
		vb_time posted, latency;
	} points[VB_LAB_TIMELINE_POINTS];

	/* For each cut and each flow that lost a packet to it, the slowest operation. Sorted. */
	uint32_t stall_count;
	vb_time stalls[VB_LAB_MAX_STALLS];
};

/* By nearest rank, of a trial that has stalls. */
vb_time vb_trial_percentile(const struct vb_trial *trial, double percent);

/* The topology, with no fault yet. */
void vb_lab_plan(struct vb_plan *plan, const struct vb_lab_setup *setup);

/* Two hosts have one flow. More form a ring, in which each sends to the next. */
static inline uint32_t vb_lab_flow_count(const struct vb_lab_setup *setup)
{
	return setup->hosts == 2 ? 1 : setup->hosts;
}

/* One connection's stream of operations, which complete in order. Zero it to begin. */
struct vb_lab_flow {
	vb_time posted_at[VB_LAB_MAX_DEPTH];
	uint64_t posted, completed;
	vb_time next_post;

	/* In the stage at hand. */
	uint32_t passed;
	vb_time slowest, first_loss, last_loss;
};

#define VB_LAB_WARM_UP 21

struct vb_script {
	/* Set by the driver before vb_script_start. */
	struct vb_trial *trial;
	struct vb_lab_flow *flows;
	struct vb_fabric *fabric;
	const struct vb_fabric_file *file; /* to lock, if other processes share the fabric */
	void (*count)(struct vb_script *script, uint64_t totals[VB_COUNTER_COUNT]);

	enum vb_stage {
		VB_STAGE_WARM_UP,
		VB_STAGE_CUT,
		VB_STAGE_REST,
		VB_STAGE_SPIKE,
		VB_STAGE_OUTAGE,
		VB_STAGE_DONE,
	} stage;
	/* A stage ends once each flow has completed `quota` operations posted from `since` on. */
	vb_time since;
	uint32_t quota, flows_left;

	vb_time started_at;
	struct vb_random random;
	uint32_t attempts;
	uint64_t counters[VB_COUNTER_COUNT]; /* as the part at hand began */
	vb_time warm_up[VB_LAB_WARM_UP];
};

void vb_script_start(struct vb_script *script, vb_time now);

/* When the flow's next operation is due; VB_NEVER while its queue is full. */
vb_time vb_script_due(const struct vb_script *script, const struct vb_lab_flow *flow);

void vb_script_posted(struct vb_script *script, struct vb_lab_flow *flow, vb_time now);
void vb_script_completed(struct vb_script *script, struct vb_lab_flow *flow, vb_time now);

/* The fabric has lost one of the flow's packets. */
void vb_script_lost(struct vb_script *script, struct vb_lab_flow *flow, vb_time now);

/* The flow's connection has failed. Returns false, after saying so, if it should not have. */
bool vb_script_failed(struct vb_script *script, struct vb_lab_flow *flow, vb_time now);

/* The drivers. Each runs all trials, and returns 0 or, after a message, a negative errno. */
int vb_lab_simulate(struct vb_trial **trials, size_t count);
int vb_lab_run_live(struct vb_trial **trials, const int *trial_fds, size_t count);

/* What vb_lab_run_live starts: "server" or "client", with its trial's descriptor. */
int vb_lab_play(const char *role, int trial_fd, const char *dir);
