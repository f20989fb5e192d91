/*
 * What I/O commands have done. A queue's thread counts in a tally of its own, and adds that to the
 * shared totals of a namespace and a controller before each batch of responses.
 */
#pragma once

#include "util/base.h"
#include "util/clock.h"

#define VB_NVME_LATENCY_BUCKETS 11

enum vb_nvme_counter {
	VB_NVME_READS,
	VB_NVME_BYTES_READ,
	VB_NVME_WRITES,
	VB_NVME_BYTES_WRITTEN,
	VB_NVME_FLUSHES,
	VB_NVME_ZEROINGS,
	VB_NVME_DEALLOCATIONS,
	VB_NVME_ERRORS, /* failed commands, which the counters above leave out */
	VB_NVME_MEDIA_ERRORS,
	VB_NVME_LATENCY_SUM, /* nanoseconds from capsule to response */
	VB_NVME_FIRST_BUCKET,
	VB_NVME_COUNTERS = VB_NVME_FIRST_BUCKET + VB_NVME_LATENCY_BUCKETS,
};

struct vb_nvme_stats {
	_Atomic uint64_t counters[VB_NVME_COUNTERS];
};

struct vb_nvme_tally {
	uint32_t touched; /* a bit for each counter that is not 0 */
	uint64_t counters[VB_NVME_COUNTERS];
};

/* The longest latency that a bucket takes. The last takes any. */
static inline vb_time vb_nvme_bucket_limit(unsigned bucket)
{
	static const vb_time limits[VB_NVME_LATENCY_BUCKETS] = {
		10 * VB_US, 30 * VB_US, 100 * VB_US, 300 * VB_US, VB_MS,    3 * VB_MS,
		10 * VB_MS, 30 * VB_MS, 100 * VB_MS, VB_SECOND,	  VB_NEVER,
	};

	return limits[bucket];
}

static inline void vb_nvme_tally_add(struct vb_nvme_tally *tally, unsigned counter, uint64_t amount)
{
	tally->touched |= 1u << counter;
	tally->counters[counter] += amount;
}

static inline void vb_nvme_tally_latency(struct vb_nvme_tally *tally, vb_time latency)
{
	unsigned bucket = 0;

	while (latency > vb_nvme_bucket_limit(bucket))
		bucket++;
	vb_nvme_tally_add(tally, VB_NVME_FIRST_BUCKET + bucket, 1);
	vb_nvme_tally_add(tally, VB_NVME_LATENCY_SUM, (uint64_t)latency);
}

/* Empties the tally into both totals. The first may be NULL. */
static inline void vb_nvme_tally_publish(struct vb_nvme_tally *tally, struct vb_nvme_stats *first,
					 struct vb_nvme_stats *second)
{
	for (; tally->touched; tally->touched &= tally->touched - 1) {
		int i = __builtin_ctz(tally->touched);

		if (first)
			atomic_fetch_add(&first->counters[i], tally->counters[i]);
		atomic_fetch_add(&second->counters[i], tally->counters[i]);
		tally->counters[i] = 0;
	}
}
