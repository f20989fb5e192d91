/*
 * A fabric: a plan, a clock and the state of each link.
 *
 * There is no switch process. Whoever sends a packet works out its whole path and its fate, from
 * one pointer-free block that all hosts of the fabric map. Each user of the block has a struct
 * vb_fabric of its own, which one thread at a time may use.
 */
#pragma once

#include "fabric/filter.h"
#include "fabric/plan.h"

#define VB_ACCESS_LINKS 4096

/* One direction of a link. */
struct vb_hop_state {
	_Atomic uint64_t packets, drops;
	_Atomic uint64_t draws; /* of random numbers */
	_Atomic uint64_t burst_left;
	_Atomic vb_time busy_until; /* with sending, under a rate limit */
	_Atomic vb_time last_exit;  /* of a delayed packet, which later ones do not overtake */
};

struct vb_fault_tally {
	_Atomic uint64_t seen; /* packets of the class that a `drop` counts */
	_Atomic uint64_t hits; /* packets, calls, QPs or devices that it has harmed */
};

struct vb_fabric_shared {
	_Atomic vb_time epoch; /* when the fabric's clock started; VB_NEVER until then */
	/* The plan in force is plans[version & 1], so a writer that dies harms nobody. */
	_Atomic uint32_t version;
	struct vb_plan plans[2];
	struct vb_fault_tally tallies[VB_FAULT_TALLIES];
	struct vb_hop_state trunks[VB_MAX_SPINES][VB_MAX_LEAVES][2];
	struct vb_hop_state access[VB_ACCESS_LINKS][2]; /* by the low bits of the host's address */
};

#define VB_MAX_HOPS 4

struct vb_link_condition {
	vb_time cut_since; /* VB_NEVER if it carries packets */
	const struct vb_fault *cut_by;
	const struct vb_fault *impairments[VB_IMPAIRMENTS];
	uint32_t first_entry; /* of the moment's that no restoration has undone here */
};

/* The way of the latest packet, which the next one of its flow takes too. */
struct vb_fabric_path {
	bool lasts; /* as long as the moment does */
	bool has_drops;
	struct vb_addr source, dest;
	uint16_t source_port;
	uint32_t count;
	struct vb_target hops[VB_MAX_HOPS];
	struct vb_link_condition conditions[VB_MAX_HOPS];
	uint32_t impairments[VB_MAX_HOPS]; /* a bit for each kind that a packet first meets there */
};

struct vb_fabric {
	struct vb_fabric_shared *shared;
	uint32_t version;
	struct vb_plan plan; /* a private copy */
	struct vb_moment moment;
	struct vb_fabric_path path;
};

/* `shared` is zeroed memory. */
void vb_fabric_format(struct vb_fabric_shared *shared, const struct vb_plan *plan);

void vb_fabric_init(struct vb_fabric *fabric, struct vb_fabric_shared *shared);

/* Starts the clock, unless somebody has. */
void vb_fabric_start(struct vb_fabric *fabric, vb_time now);

/* Brings `plan` and `moment` up to date. Returns the time on the fabric's clock. */
vb_time vb_fabric_update(struct vb_fabric *fabric, vb_time now);

/*
 * To change the plan: shut out other writers, call vb_fabric_update, edit `plan`, and publish.
 * vb_fabric_add is vb_plan_add for a fault whose `at` counts from now.
 */
const struct vb_fault *vb_fabric_add(struct vb_fabric *fabric, const struct vb_fault *fault,
				     vb_time now);
void vb_fabric_publish(struct vb_fabric *fabric);

static inline struct vb_fault_tally *vb_fabric_tally(const struct vb_fabric *fabric,
						     const struct vb_fault *fault)
{
	return &fabric->shared->tallies[fault->id % VB_FAULT_TALLIES];
}

/* The rest look at `moment`, so call vb_fabric_update first; `t` is what it returned. */

/* `hop` is one direction of one link. */
void vb_fabric_condition(const struct vb_fabric *fabric, const struct vb_target *hop, vb_time t,
			 struct vb_link_condition *condition);

struct vb_hop_state *vb_fabric_hop(const struct vb_fabric *fabric, const struct vb_target *hop);

static inline struct vb_target vb_trunk(uint32_t leaf, uint32_t spine, enum vb_direction direction)
{
	return (struct vb_target){ .scope = VB_SCOPE_TRUNKS,
				   .direction = (uint8_t)direction,
				   .leaf = (int16_t)leaf,
				   .spine = (int16_t)spine };
}

/* Whether the switches have noticed that a hop is cut, and route around it. */
bool vb_fabric_avoids(const struct vb_fabric *fabric, const struct vb_target *hop, vb_time t);

/* Fills in the hops that ECMP gives this flow, and returns their number. */
uint32_t vb_fabric_route(const struct vb_fabric *fabric, const struct vb_envelope *envelope,
			 vb_time t, struct vb_target hops[VB_MAX_HOPS]);

/*
 * The fault that holds the port at this address down, or NULL. `nic` is NULL where the device's
 * name is not known; what depends on it is then left to the device.
 */
const struct vb_fault *vb_fabric_port_fault(const struct vb_fabric *fabric,
					    const struct vb_addr *host, const char *nic);

/* Carries one packet across: see vb_fault_filter_admit for `bytes` and `length`. */
void vb_fabric_carry(struct vb_fabric *fabric, const struct vb_envelope *envelope,
		     const uint8_t *bytes, uint32_t length, vb_time t,
		     struct vb_fault_action *action);
