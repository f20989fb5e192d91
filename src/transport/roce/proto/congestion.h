/*
 * A congestion window with pacing. It counts each packet's payload and VB_PACKET_COST, much as a
 * socket's buffer does. A peer owns it, and the device's lock guards it.
 *
 * The window is Reno's, so that it shares a link with TCP, with three differences. A lone loss
 * while the queues are short is taken for chance. It grows faster on a long path that is not full.
 * And it stops growing once it holds the path's bandwidth times its delay, and a socket's buffer.
 */
#pragma once

#include "transport/roce/proto/rtt.h"

#define VB_PACKET_COST 768
#define VB_LARGEST_WINDOW (32 << 20)
/* The least time between two CNPs for one QP, as in DCQCN. */
#define VB_CNP_INTERVAL (50 * VB_US)

struct vb_congestion {
	struct vb_rtt rtt;
	uint32_t window, threshold;
	uint32_t capacity;  /* how much of the window may wait in a queue */
	uint32_t growth;    /* acknowledged since the window last grew */
	uint32_t loss_debt; /* packets that must arrive before the latest losses count as rare */
	vb_time reduced_at; /* signs of congestion within a round trip of this are the same event */
	vb_time steady_until; /* the window does not grow before this */
	vb_time send_at;      /* when all that has been sent is due by the pace */
};

/* `capacity` is what the receiver's socket holds, or 0 if that is not known. */
void vb_congestion_init(struct vb_congestion *congestion, uint32_t capacity);

/* The share of the window that is worth a turn or an acknowledgement. */
static inline uint32_t vb_congestion_stride(const struct vb_congestion *congestion)
{
	return VB_MIN(congestion->window, congestion->capacity) / 4;
}

/* How much the pace lets go now. If nothing, ask again at `send_at`. */
uint32_t vb_congestion_allowance(const struct vb_congestion *congestion, vb_time now);
void vb_congestion_sent(struct vb_congestion *congestion, uint32_t cost, vb_time now);

/* `in_use` says that the sender has work for most of the window. */
void vb_congestion_delivered(struct vb_congestion *congestion, uint32_t packets, uint32_t cost,
			     bool in_use, vb_time now);

/* One packet is missing among others that arrived. Returns whether that looks like chance. */
bool vb_congestion_is_chance(struct vb_congestion *congestion);
void vb_congestion_lost(struct vb_congestion *congestion, vb_time now);
/* A CNP has come, or a response with an ECN mark. */
void vb_congestion_marked(struct vb_congestion *congestion, vb_time now);
