/* A few hosts with real engines, joined by a network that misbehaves on demand, in virtual time. */
#pragma once

#include "core/events.h"
#include "transport/roce/proto/headers.h"
#include "transport/roce/proto/roce.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define RIG_HOSTS 9
#define RIG_MEMORY (4 << 20)
#define RIG_QKEY 0x1234
#define RIG_DEPTH 64

struct host {
	struct vb_hca hca;
	struct vb_roce roce;
	struct vb_addr addr;
	struct vb_pd pd;
	struct vb_cq send_cq, recv_cq;
	struct vb_mr mr; /* all of `memory`, with every right; addresses are offsets */
	uint8_t *memory;
	struct vb_atomic_lock atomic_locks[VB_ATOMIC_LOCKS];
	struct vb_timer attend;
	vb_time busy_until; /* what arrives earlier waits in its buffer */
	uint32_t buffered;
};

/* Chances are from 0 to 1. */
struct network {
	vb_time delay;
	double loss, duplication, reordering, corruption;
	uint32_t buffer;     /* of each host; 0 for no limit */
	uint32_t mark_above; /* buffered bytes beyond which packets get an ECN mark; 0 for never */
	bool trains; /* what follows a packet closely may arrive with it, and be joined to it */
	/* Sees each packet first, and returns whether it survives. */
	bool (*filter)(const struct vb_packet *packet, const struct vb_parsed *parsed);
};

struct setup {
	uint64_t seed;
	int hosts; /* 0 means two */
	bool ipv6, strict;
	unsigned strict_hosts; /* a bit for each that goes back N, whatever the others do */
	bool crowded;	       /* room for a thousand busy QPs, which makes it slower to start */
	uint32_t capacity;
};

/* Both ends of a connection get the same. */
struct terms {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	uint32_t psn;
	uint8_t timeout, retry_cnt, rnr_retry, min_rnr_timer, rd_atomic;
};

struct work {
	uint64_t id;
	unsigned opcode, flags; /* as for ibv_post_send; it is always signalled */
	uint32_t local, remote, length;
	uint32_t immediate;
	uint64_t operand, compare;
	uint32_t wrong_bits; /* flipped in the remote key */
};

extern struct rig {
	vb_time now;
	struct vb_timers timers;
	struct vb_random random;
	struct network network;
	struct setup setup;
	struct host hosts[RIG_HOSTS];
	uint64_t overflows; /* packets that a full buffer lost */
	uint64_t reordered, joined;
	vb_time longest_queue; /* that a packet met at its receiver */
} rig;

extern const struct terms usual_terms;

void rig_start(struct setup setup);
/* Fit for a cmocka teardown. It checks that no timer is left. */
int rig_stop(void **state);

/* Connects host 0 to host 1, or any two. The QPs last until rig_stop. */
void rig_connect(struct vb_qp *qps[2], struct terms terms);
void rig_connect_hosts(struct vb_qp *qps[2], int first, int second, struct terms terms);

void rig_post(struct vb_qp *qp, struct work work);
void rig_post_receive(struct vb_qp *qp, uint64_t id, uint32_t offset, uint32_t length);

/* Runs the next events, unless they come after `until`. Returns false then, at that time. */
bool rig_step(vb_time until);
void rig_run_for(vb_time duration);
/* Runs until there is a completion. */
struct ibv_wc rig_await(struct vb_cq *cq);

/* Delivers a packet from `to`'s peer at once. `tamper` may change it after it has been sealed. */
void rig_inject(struct vb_qp *to, struct vb_headers headers, uint32_t payload_length,
		void (*tamper)(struct vb_packet *packet, uint8_t *bytes));

uint64_t rig_counter(int host, enum vb_counter counter);
bool rig_chance(double chance);

/* Each seed names a pattern. */
void fill_pattern(uint8_t *bytes, uint32_t length, uint64_t seed);
bool has_pattern(const uint8_t *bytes, uint32_t length, uint64_t seed);

#define RIG_TEST(function) cmocka_unit_test_teardown(function, rig_stop)
