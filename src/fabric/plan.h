/* A topology, and what goes wrong in it and when. Plain data, so it can be shared and copied. */
#pragma once

#include "util/addr.h"
#include "util/clock.h"

#define VB_MAX_LEAVES 256
#define VB_MAX_SPINES 32
#define VB_MAX_PLACED 256
#define VB_MAX_MEMBERS 256
#define VB_MAX_FAULTS 1024
#define VB_FAULT_TALLIES 4096

enum vb_fault_kind {
	/* Of these, one of each kind is in force on a link: the one that began last. */
	VB_FAULT_LOSS,
	VB_FAULT_BURST_LOSS,
	VB_FAULT_RATE,
	VB_FAULT_DELAY,
	VB_FAULT_JITTER,
	VB_FAULT_REORDER,
	VB_FAULT_DUPLICATE,
	VB_FAULT_CORRUPT,
	/* Other faults of links. */
	VB_FAULT_CUT,
	VB_FAULT_FLAP,
	VB_FAULT_DROP,
	VB_FAULT_RESTORE,
	/* Faults of devices. */
	VB_FAULT_PORT_DOWN,
	VB_FAULT_PORT_UP,
	VB_FAULT_QP_ERROR,
	VB_FAULT_FATAL,
	VB_FAULT_FAIL,
	/* Faults of the disks of `verbena nvme serve`. */
	VB_FAULT_DISK_ERROR,
	VB_FAULT_DISK_DELAY,
	VB_FAULT_DISK_HANG,
	VB_FAULT_DISK_RESET,
	VB_FAULT_POWER_CUT,
};

#define VB_IMPAIRMENTS (VB_FAULT_CORRUPT + 1)

enum vb_packet_class {
	VB_CLASS_ANY,
	VB_CLASS_SEND,
	VB_CLASS_WRITE,
	VB_CLASS_READ,
	VB_CLASS_READ_RESPONSE,
	VB_CLASS_ATOMIC,
	VB_CLASS_ATOMIC_ACK,
	VB_CLASS_ACK,
	VB_CLASS_NAK,
	VB_CLASS_RNR_NAK,
	VB_CLASS_CNP,
	VB_CLASS_CM,
	/* In the order of their attribute identifiers. */
	VB_CLASS_CM_REQ,
	VB_CLASS_CM_MRA,
	VB_CLASS_CM_REJ,
	VB_CLASS_CM_REP,
	VB_CLASS_CM_RTU,
	VB_CLASS_CM_DREQ,
	VB_CLASS_CM_DREP,
	VB_CLASS_COUNT,
};

enum vb_scope {
	VB_SCOPE_ALL,
	VB_SCOPE_TRUNKS, /* links between leaves and spines */
	VB_SCOPE_HOST,	 /* the link between a host and its leaf, or that host's device */
};

/* Up is towards the spines. */
enum vb_direction {
	VB_BOTH_WAYS,
	VB_UP,
	VB_DOWN,
};

#define VB_ANY_SWITCH (-1)

/* A set of links. */
struct vb_target {
	uint8_t scope, direction;
	int16_t leaf, spine; /* of trunks; either may be VB_ANY_SWITCH */
	struct vb_addr host;
};

/* Whether every link of `part` is one of `whole`. */
bool vb_target_covers(const struct vb_target *whole, const struct vb_target *part);

enum vb_disk_command {
	VB_DISK_ANY,
	VB_DISK_READ,
	VB_DISK_WRITE,
	VB_DISK_FLUSH,
	VB_DISK_WRITE_ZEROES,
	VB_DISK_DEALLOCATE,
};

/* Which I/O commands a fault of a disk counts, and how they fail. */
struct vb_disk_fault {
	uint64_t first_block, last_block;
	uint32_t nsid;	 /* 0 for all */
	uint16_t status; /* NVMe's, with its type */
	uint8_t command; /* enum vb_disk_command */
	bool has_blocks;
	bool timed; /* a reset or power cut that comes at its time, and waits for no command */
};

struct vb_fault {
	uint32_t id; /* given by vb_plan_add */
	uint8_t kind;
	bool live; /* from `verbena fault`, so also for programs that did not name the file */
	struct vb_target target;

	vb_time at;	  /* on the fabric's clock */
	vb_time duration; /* 0 for good */
	vb_time period;	  /* 0 for once */

	double chance;
	vb_time delay;	  /* also the most jitter, and how late a reordered packet is */
	vb_time down, up; /* the phases of a flap */
	double rate;	  /* bits a second */
	uint64_t buffer, ecn_threshold; /* bytes; a threshold of UINT64_MAX marks nothing */
	uint64_t nth, count;		/* `count` is also the length of a burst */
	uint8_t packet_class;

	/* Which devices, QPs and calls; zero or empty for all. */
	char program[16];
	uint32_t pid, qpn;
	char verb[32];
	char nic[64]; /* what programs call the device */
	int error;

	struct vb_disk_fault disk;
};

struct vb_placement {
	struct vb_addr host;
	uint16_t leaf;
};

struct vb_plan {
	uint64_t seed;
	uint32_t leaves, spines;
	vb_time reroute; /* how long ECMP goes on using a link that is cut; may be VB_NEVER */
	bool starts_with_traffic;
	bool spares_inbound;

	uint32_t placed_count;
	struct vb_placement placed[VB_MAX_PLACED];

	/* Hosts that apply this plan to what they send. Nobody applies it to that again. */
	uint32_t member_count;
	struct vb_addr members[VB_MAX_MEMBERS];

	uint32_t last_id;
	uint32_t fault_count;
	struct vb_fault faults[VB_MAX_FAULTS]; /* in order of `at` */
};

/* Two leaves, two spines, no fault. */
void vb_plan_init(struct vb_plan *plan);

/* Copies only what is in use. It stays in bounds even if `from` changes meanwhile. */
void vb_plan_copy(struct vb_plan *to, const struct vb_plan *from);

/* Returns the plan's own copy, or NULL if it is full. */
const struct vb_fault *vb_plan_add(struct vb_plan *plan, const struct vb_fault *fault);

/* Makes room, by forgetting faults that can matter no more from `t` on. */
void vb_plan_prune(struct vb_plan *plan, vb_time t);

bool vb_plan_has_kind(const struct vb_plan *plan, enum vb_fault_kind kind);

bool vb_plan_has_member(const struct vb_plan *plan, const struct vb_addr *host);
void vb_plan_set_member(struct vb_plan *plan, const struct vb_addr *host, bool member);

/* NULL unless the plan itself puts this host on a leaf. */
const struct vb_placement *vb_plan_placement(const struct vb_plan *plan,
					     const struct vb_addr *host);

/* Hosts that are not placed go round the leaves by address: x.x.0.1 is on leaf 0. */
uint32_t vb_plan_leaf(const struct vb_plan *plan, const struct vb_addr *host);

/* When the fault last began, at or before `t`. VB_NEVER if it has not. */
vb_time vb_fault_began(const struct vb_fault *fault, vb_time t);

/* The next moment after `t` at which the fault begins or ends. */
vb_time vb_fault_next_change(const struct vb_fault *fault, vb_time t);

static inline bool vb_fault_is_of_disk(const struct vb_fault *fault)
{
	return fault->kind >= VB_FAULT_DISK_ERROR && fault->kind <= VB_FAULT_POWER_CUT;
}

/* Whether it strikes a device in an instant, and is then over. */
static inline bool vb_fault_is_momentary(const struct vb_fault *fault)
{
	return fault->kind == VB_FAULT_QP_ERROR || fault->kind == VB_FAULT_FATAL;
}

/* The faults that are in force for a stretch of time, in the order in which they began. */
struct vb_moment {
	vb_time from, until;
	uint32_t count;
	struct vb_in_force {
		const struct vb_fault *fault;
		vb_time began;
	} entries[VB_MAX_FAULTS];
};

/* A restoration is listed only if it undoes a part of some fault before it. */
void vb_plan_moment(const struct vb_plan *plan, vb_time t, struct vb_moment *moment);
