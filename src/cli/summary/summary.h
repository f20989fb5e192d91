/* --summary and --require-rdma: what the programs of one run did with RDMA. */
#pragma once

#include "hub/protocol/config.h"

#include <getopt.h>

#define VB_SUMMARY_OPTIONS                                                                         \
	{ "summary", no_argument, NULL, 's' },                                                     \
	{                                                                                          \
		"require-rdma", no_argument, NULL, 'r'                                             \
	}

#define VB_SUMMARY_HELP                                                                            \
	"  --summary                   end with what RDMA was used for, on standard error\n"       \
	"  --require-rdma              fail if no RDMA message was moved\n"

struct vb_summary {
	bool printed, required;
	struct vb_collector *collector; /* NULL unless one of those is wanted */
	unsigned crashes;		/* of a cluster's hosts: faults that no program can count */
};

/* Returns whether `option` is one of VB_SUMMARY_OPTIONS. */
bool vb_summary_take_option(struct vb_summary *summary, int option);

/* Counts for programs that start from now on. Returns 0, or a negative errno after a report. */
int vb_summary_begin(struct vb_summary *summary, const struct vb_config *config);

/* While programs run, call vb_summary_serve whenever this descriptor is readable. It may be -1. */
int vb_summary_fd(const struct vb_summary *summary);
void vb_summary_serve(struct vb_summary *summary);

/* Prints what was asked for. Takes the program's wait status, and returns the one to end with. */
int vb_summary_end(struct vb_summary *summary, int wait_status);
