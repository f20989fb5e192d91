/*
 * Where packets meet the fabric. A sender or a receiver asks the filter about each packet, and
 * hands over those that the fabric does something to. It gets back what survives, in time.
 */
#pragma once

#include "util/addr.h"
#include "util/list.h"
#include "util/timer.h"

struct vb_fabric;
struct vb_held_packet;

/* What switches see of a packet outside its UDP payload. */
struct vb_envelope {
	struct vb_addr source, dest;
	uint32_t flow_label;
	uint16_t source_port;
	uint8_t traffic_class; /* with the two ECN bits */
	uint8_t hop_limit;
	bool inbound; /* it has come from a socket, and is not on its way to one */
};

/* What the fabric does to one packet. */
struct vb_fault_action {
	vb_time delay;
	uint32_t corruption; /* if not 0, chooses a bit to flip */
	uint8_t copies;	     /* 0 if it is lost */
	bool strays;	     /* out of order, so others need not wait for it */
	bool marked;	     /* with ECN's "congestion experienced" */
};

/* Zero it and set `timers` and `release`. Use it under whatever lock guards `timers`. */
struct vb_fault_filter {
	struct vb_fabric *fabric; /* NULL while there are no faults; whoever has them sets it */
	void *context;		  /* for `release` */
	struct vb_timers *timers;
	/*
	 * Sends these very bytes or, if inbound, receives them. They may be overwritten. It is
	 * called from a timer, and from vb_fault_filter_flush alone of the calls below.
	 */
	void (*release)(struct vb_fault_filter *filter, const struct vb_envelope *envelope,
			uint8_t *bytes, uint32_t length, vb_time now);
	bool more_due; /* `release` is called again at once, so it may gather a batch */

	struct vb_list held; /* in order of release */
	uint64_t held_bytes;
	uint32_t in_order;	       /* how many of them do not stray */
	struct vb_held_packet *spares; /* all of one size, and freed after a silence */
	struct vb_timer timer;
};

/*
 * Call it once for each packet while `filter->fabric` is set. `length` is that of the UDP payload,
 * of which `bytes` has at least the transport headers, and all of a packet from QP 1. Returns
 * true if the packet goes on untouched. Otherwise it is lost if `action->copies` is 0, and goes to
 * vb_fault_filter_hold if not.
 */
bool vb_fault_filter_admit(struct vb_fault_filter *filter, const struct vb_envelope *envelope,
			   const uint8_t *bytes, uint32_t length, vb_time now,
			   struct vb_fault_action *action);

/*
 * Copies a whole packet. One that is outbound ends with the ICRC of a lone datagram. `now` is what
 * vb_fault_filter_admit was given: a later reading would change the order of delayed packets.
 */
void vb_fault_filter_hold(struct vb_fault_filter *filter, const struct vb_envelope *envelope,
			  const uint8_t *bytes, uint32_t length, vb_time now,
			  const struct vb_fault_action *action);

/* Releases at once all that is on its way out, which must not end with its sender. */
void vb_fault_filter_flush(struct vb_fault_filter *filter, vb_time now);

/* Loses all that is held. */
void vb_fault_filter_fini(struct vb_fault_filter *filter);
