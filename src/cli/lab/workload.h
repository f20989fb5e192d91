/*
 * What the lab sends across its fabric in real time.
 *
 * Each trial has two processes of `verbena`, a server and a client, on two hosts. Both run under
 * the preload library, with the policy's recovery and ack timeout already in their environment.
 * Errors are negative errnos, reported on stderr where they arise.
 */
#pragma once

#include "util/base.h"
#include "util/clock.h"

#include <infiniband/verbs.h>
#include <limits.h>

struct vb_lab_site {
	char server[46];    /* the server's address */
	uint16_t port;	    /* free, in the RDMA port space */
	char dir[PATH_MAX]; /* for scratch files; it is removed afterwards */
	uint32_t depth;	    /* the most operations that will be outstanding */
	uint32_t size;	    /* of each, in bytes */
};

struct vb_lab_workload {
	const char *name;    /* for --workload */
	const char *summary; /* a few words */
	/* Run at depth 1 alone, not in virtual time, and never until the connection fails. */
	bool serial;
	enum ibv_wr_opcode opcode; /* of each operation, unless serial */

	/* Listens, calls vb_lab_ready, and serves until it is killed. */
	int (*serve)(const struct vb_lab_workload *workload, const struct vb_lab_site *site);

	int (*open)(const struct vb_lab_workload *workload, const struct vb_lab_site *site,
		    void **client);
	/* Begins one operation. */
	int (*submit)(void *client);
	/*
	 * Waits for the oldest operation. Returns 1 once it has succeeded, or 0 at `deadline`, by
	 * vb_now. A serial workload may ignore the deadline.
	 */
	int (*reap)(void *client, vb_time deadline);
	void (*close)(void *client);

	struct vb_lab_workload *next;
};

/* The client may connect now. */
void vb_lab_ready(void);

void vb_lab_register(struct vb_lab_workload *workload);

/* Offers a static vb_lab_workload to --workload. */
#define VB_LAB_WORKLOAD(workload)                                                                  \
	__attribute__((constructor)) static void register_##workload(void)                         \
	{                                                                                          \
		vb_lab_register(&(workload));                                                      \
	}

/* The first of all workloads, which are in order of name. */
const struct vb_lab_workload *vb_lab_workloads(void);

/* NULL if there is none of this name. */
const struct vb_lab_workload *vb_lab_find_workload(const char *name);
