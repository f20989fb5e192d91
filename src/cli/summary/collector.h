/* The observer of hub/protocol/observer.h: adds up the counters of the programs under it. */
#pragma once

#include "core/counters.h"

struct vb_totals {
	uint64_t counters[VB_COUNTER_COUNT];
	uint64_t opens;			  /* of a device, by any process */
	uint64_t roce_bytes, iwarp_bytes; /* of requests that did not go by shared memory */
	uint64_t faults_struck;
};

struct vb_collector;

/* Listens in `dir`, and puts that in the environment. NULL after a report. */
struct vb_collector *vb_collector_open(const char *dir);

/* Readable when there is something for vb_collector_serve, which never blocks. */
int vb_collector_fd(const struct vb_collector *collector);
void vb_collector_serve(struct vb_collector *collector);

/* Programs that still run count with what they have done so far. */
void vb_collector_close(struct vb_collector *collector, struct vb_totals *totals);
