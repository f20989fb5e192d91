/*
 * Many hosts in virtual time. Each runs the production src/core and src/roce, and their packets
 * cross a fabric. Nothing here reads a clock or the system's entropy: a seed decides everything.
 */
#pragma once

#include "fabric/fabric.h"
#include "transport/roce/proto/roce.h"

#define VB_SIM_MAX_HOSTS VB_ACCESS_LINKS

struct vb_sim;

struct vb_sim_host {
	struct vb_sim *sim;
	struct vb_addr address; /* 10.0.0.1 for the first */
	struct vb_hca hca;
	struct vb_roce roce;
	struct vb_pd pd;
	struct vb_fault_filter filter;
	vb_time sending_until;
	struct vb_list stirred;
	bool needs_attention;
};

struct vb_sim_ops {
	/* The host may have new completions. This may post and poll. */
	void (*stirred)(struct vb_sim *sim, struct vb_sim_host *host);
	/* Optional. The fabric has lost a packet. This must not post or poll. */
	void (*lost)(struct vb_sim *sim, const struct vb_tx_packet *tx);
};

struct vb_sim {
	/* Set by the owner before vb_sim_init. */
	const struct vb_sim_ops *ops;
	uint32_t host_count;
	bool strict;
	uint8_t ack_timeout; /* as a QP's `timeout` */

	vb_time now;
	struct vb_timers timers; /* the owner may use them too */
	struct vb_fabric *fabric;
	struct vb_sim_host *hosts;
	struct vb_list stirred;
	uint64_t digest; /* of every packet sent, and of when */
	struct vb_atomic_lock atomic_locks[VB_ATOMIC_LOCKS];
};

/* The plan's seed is the simulation's. Returns 0 or -ENOMEM; call vb_sim_fini either way. */
int vb_sim_init(struct vb_sim *sim, const struct vb_plan *plan);

/* After every vb_sim_end_fini. */
void vb_sim_fini(struct vb_sim *sim);

/* Moves to the next moment at which something happens. Returns false if there is none. */
bool vb_sim_step(struct vb_sim *sim);

/* NULL if no host has this address. */
struct vb_sim_host *vb_sim_find_host(struct vb_sim *sim, const struct vb_addr *address);

/* Sets `totals` to the sum of all hosts' counters. */
void vb_sim_count(const struct vb_sim *sim, uint64_t totals[VB_COUNTER_COUNT]);

/* One end of an RC connection, with a CQ and a buffer of its own. */
struct vb_sim_end {
	struct vb_sim_host *host;
	struct vb_sim_end *peer;
	struct vb_cq cq;
	struct vb_qp qp;
	struct vb_mr mr;
	uint8_t *buffer;
};

/* `end` is zeroed. Errors are negative errnos; call vb_sim_end_fini either way. */
int vb_sim_end_init(struct vb_sim_end *end, struct vb_sim_host *host, uint32_t depth,
		    uint32_t bytes);
void vb_sim_end_fini(struct vb_sim_end *end);

int vb_sim_connect(struct vb_sim_end *a, struct vb_sim_end *b);

/* Signalled, between `offset` in this end's buffer and the start of the peer's. Atomics add 1. */
int vb_sim_post(struct vb_sim_end *end, enum ibv_wr_opcode opcode, uint32_t offset,
		uint32_t length);
int vb_sim_post_recv(struct vb_sim_end *end, uint32_t length);
