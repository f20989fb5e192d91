#include "transport/roce/proto/congestion.h"

#define FULL_PACKET (4096 + VB_PACKET_COST)
#define LEAST_WINDOW (2 * FULL_PACKET)
#define FIRST_WINDOW (32 * FULL_PACKET)
/* Half of it holds a READ of 1 MiB at MTU 4096. Each further request costs two short batches. */
#define LARGEST_CAPACITY (5 << 19)

/* Up to this much of a round trip is the two hosts' own work, and holds nothing in the network. */
#define HOST_TIME (400 * VB_US)
/* Batches alone make packets queue for less than this. */
#define SHORT_QUEUE (600 * VB_US)
/* On a long path with short queues the window grows e-fold in this time, or in 8 round trips. */
#define GROWTH_TIME (64 * VB_MS)
/* Losses are not rare once several in a row have each come within this many packets. */
#define RARE_LOSS 32
#define LOSSES_IN_A_ROW 5
/* How far a sender that was not scheduled may catch up with its pace, at most. */
#define PACE_CREDIT VB_MS

void vb_congestion_init(struct vb_congestion *congestion, uint32_t capacity)
{
	capacity = capacity ? VB_MIN(VB_MAX(capacity, LEAST_WINDOW), LARGEST_CAPACITY)
			    : LARGEST_CAPACITY;
	*congestion = (struct vb_congestion){
		.window = VB_MIN(FIRST_WINDOW, capacity),
		.threshold = VB_LARGEST_WINDOW,
		.capacity = capacity,
		.reduced_at = -VB_SECOND,
	};
}

/* How much of the empty round trip is the network's. */
static vb_time path_time(const struct vb_congestion *congestion)
{
	return VB_MAX(vb_rtt_least(&congestion->rtt) - HOST_TIME, 0);
}

static bool has_short_queues(const struct vb_congestion *congestion)
{
	return vb_rtt_queueing(&congestion->rtt) < VB_MAX(SHORT_QUEUE, path_time(congestion) / 8);
}

/*
 * One who came when a queue already stood takes most of it for the path. That must not make it
 * ignore losses or grow fast at others' cost, so those need a round trip that hardly varies.
 */
static bool has_no_queue(const struct vb_congestion *congestion)
{
	return vb_rtt_queueing(&congestion->rtt) < VB_MAX(SHORT_QUEUE, path_time(congestion) / 64);
}

/* The time over which a window is spread: less than a round trip, so that it is not the limit. */
static vb_time pace_time(const struct vb_congestion *congestion)
{
	vb_time time = path_time(congestion);

	return congestion->window < congestion->threshold ? time / 2 : time - time / 4;
}

uint32_t vb_congestion_allowance(const struct vb_congestion *congestion, vb_time now)
{
	vb_time time = pace_time(congestion);
	vb_time credit = VB_MIN(now - congestion->send_at, PACE_CREDIT);
	uint64_t earned;

	if (vb_likely(!time))
		return UINT32_MAX;
	if (credit < 0)
		return 0;
	earned = (uint64_t)congestion->window * credit / time;
	/* A sixteenth of the window keeps a batch together, and is still no burst. */
	earned += VB_MIN(congestion->window / 16, vb_congestion_stride(congestion));
	return VB_MIN(earned, congestion->capacity);
}

void vb_congestion_sent(struct vb_congestion *congestion, uint32_t cost, vb_time now)
{
	vb_time time = pace_time(congestion);

	if (vb_unlikely(time))
		congestion->send_at = VB_MAX(congestion->send_at, now - PACE_CREDIT) +
				      time * cost / congestion->window;
}

/* The window's share of the round trip that is not spent in queues is on its way. */
static uint32_t largest_useful(const struct vb_congestion *congestion)
{
	/* On a long path the hosts' own time counts too, or the window would stop short of it. */
	vb_time time = VB_MIN(2 * path_time(congestion), vb_rtt_least(&congestion->rtt));
	/* There is one sample a round trip, and a window that doubles cannot wait for three. */
	vb_time round_trip = VB_MAX(vb_rtt_recent(&congestion->rtt), congestion->rtt.latest[0]);
	uint64_t on_the_way = time ? (uint64_t)congestion->window * time / round_trip : 0;

	return VB_MIN(on_the_way + congestion->capacity, VB_LARGEST_WINDOW);
}

/* What acknowledging `cost` adds to a window that is past its threshold. */
static uint32_t avoid_congestion(struct vb_congestion *congestion, uint32_t cost)
{
	uint32_t gain = 0;

	if (has_no_queue(congestion))
		gain = cost * VB_MIN(path_time(congestion), GROWTH_TIME / 8) / GROWTH_TIME;
	congestion->growth += cost;
	if (congestion->growth < congestion->window)
		return gain;
	congestion->growth = 0;
	return gain + FULL_PACKET;
}

void vb_congestion_delivered(struct vb_congestion *congestion, uint32_t packets, uint32_t cost,
			     bool in_use, vb_time now)
{
	uint32_t largest, gain;

	congestion->loss_debt -= VB_MIN(packets, congestion->loss_debt);
	if (!in_use || now < congestion->steady_until)
		return;
	largest = largest_useful(congestion);
	if (congestion->window >= largest)
		return;
	cost = VB_MIN(cost, congestion->window);
	/* While a queue stands, doubling the window would only overflow it. */
	gain = congestion->window < congestion->threshold && has_short_queues(congestion)
		       ? cost
		       : avoid_congestion(congestion, cost);
	congestion->window = VB_MIN(congestion->window + gain, largest);
}

bool vb_congestion_is_chance(struct vb_congestion *congestion)
{
	congestion->loss_debt =
		VB_MIN(congestion->loss_debt + RARE_LOSS, LOSSES_IN_A_ROW * RARE_LOSS);
	return congestion->loss_debt < LOSSES_IN_A_ROW * RARE_LOSS && has_no_queue(congestion);
}

static void reduce(struct vb_congestion *congestion, uint32_t window, vb_time now)
{
	if (now - congestion->reduced_at <= congestion->rtt.smoothed)
		return;
	congestion->reduced_at = now;
	congestion->window = congestion->threshold = VB_MAX(window, LEAST_WINDOW);
	congestion->growth = 0;
}

void vb_congestion_lost(struct vb_congestion *congestion, vb_time now)
{
	reduce(congestion, congestion->window / 2, now);
}

/* A mark comes before anything is lost, so it calls for less. */
void vb_congestion_marked(struct vb_congestion *congestion, vb_time now)
{
	/* CNPs are rationed, so only a longer silence shows that the marks have stopped. */
	congestion->steady_until = now + 2 * VB_CNP_INTERVAL;
	reduce(congestion, congestion->window - congestion->window / 4, now);
}
