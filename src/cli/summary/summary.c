#include "cli/summary/summary.h"

#include "cli/output.h"
#include "cli/summary/collector.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

bool vb_summary_take_option(struct vb_summary *summary, int option)
{
	summary->printed |= option == 's';
	summary->required |= option == 'r';
	return option == 's' || option == 'r';
}

int vb_summary_begin(struct vb_summary *summary, const struct vb_config *config)
{
	if (!summary->printed && !summary->required)
		return 0;
	summary->collector = vb_collector_open(config->dir);
	return summary->collector ? 0 : -EIO;
}

int vb_summary_fd(const struct vb_summary *summary)
{
	return summary && summary->collector ? vb_collector_fd(summary->collector) : -1;
}

/* Each open device costs us descriptors. By now the program has inherited the user's own limit. */
void vb_summary_serve(struct vb_summary *summary)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	vb_collector_serve(summary->collector);
}

static void print_bytes(const struct vb_totals *totals)
{
	const struct {
		const char *name;
		uint64_t bytes;
	} ways[] = {
		{ "shm mapped", totals->counters[VB_COUNTER_SHM_MAPPED_BYTES] },
		{ "shm cross-copy", totals->counters[VB_COUNTER_SHM_CROSS_COPY_BYTES] },
		{ "shm ring", totals->counters[VB_COUNTER_SHM_RING_BYTES] },
		{ "roce", totals->roce_bytes },
		{ "iwarp", totals->iwarp_bytes },
	};
	bool any = false;

	fprintf(stderr, "verbena: bytes: %" PRIu64, totals->counters[VB_COUNTER_REQUEST_BYTES]);
	for (size_t i = 0; i < VB_LEN(ways); i++) {
		if (ways[i].bytes)
			fprintf(stderr, "%s%s %s", any ? ", " : " (", ways[i].name,
				vb_format_size(ways[i].bytes).text);
		any |= ways[i].bytes != 0;
	}
	fputs(any ? ")\n" : "\n", stderr);
}

static uint64_t count_errors(const struct vb_totals *totals)
{
	return totals->counters[VB_COUNTER_REQ_CQE_ERROR] +
	       totals->counters[VB_COUNTER_RESP_CQE_ERROR];
}

static void print_totals(const struct vb_totals *totals)
{
	const uint64_t *counters = totals->counters;

	fprintf(stderr,
		"verbena: connections: %" PRIu64 " QPs connected, %" PRIu64 " reached by a peer\n",
		counters[VB_COUNTER_QPS_CONNECTED], counters[VB_COUNTER_QPS_REACHED]);
	fprintf(stderr, "verbena: requests: %" PRIu64 ", receives: %" PRIu64 "\n",
		counters[VB_COUNTER_REQUESTS_COMPLETED], counters[VB_COUNTER_RDMA_RECVS]);
	print_bytes(totals);
	fprintf(stderr,
		"verbena: errors: %" PRIu64 ", retransmissions: %" PRIu64
		", faults struck: %" PRIu64 "\n",
		count_errors(totals), counters[VB_COUNTER_RETRANSMITTED_PKTS],
		totals->faults_struck);
}

/* NULL if a message was moved. The target of READs and WRITEs posts nothing, but it is reached. */
static const char *why_no_message(const struct vb_totals *totals)
{
	const uint64_t *counters = totals->counters;

	if (counters[VB_COUNTER_REQUESTS_COMPLETED] || counters[VB_COUNTER_RDMA_RECVS])
		return NULL;
	if (count_errors(totals))
		return "every request failed";
	if (counters[VB_COUNTER_QPS_REACHED] && !counters[VB_COUNTER_REMOTE_ACCESS_ERRORS] &&
	    !counters[VB_COUNTER_INVALID_REQUESTS])
		return NULL;
	if (counters[VB_COUNTER_QPS_CONNECTED])
		return "QPs were connected, but no request was completed";
	if (totals->opens)
		return "the device was opened, but no QP was connected; did the program fall back "
		       "to TCP?";
	return "no program opened the device; did it fall back to TCP, or lose LD_PRELOAD?";
}

int vb_summary_end(struct vb_summary *summary, int wait_status)
{
	struct vb_totals totals;
	const char *cause;

	if (!summary->collector)
		return wait_status;
	vb_collector_close(summary->collector, &totals);
	summary->collector = NULL;
	totals.faults_struck += summary->crashes;
	if (summary->printed)
		print_totals(&totals);
	cause = summary->required ? why_no_message(&totals) : NULL;
	if (!cause)
		return wait_status;
	fprintf(stderr, "verbena: --require-rdma: no message was moved: %s\n", cause);
	return wait_status ? wait_status : W_EXITCODE(1, 0);
}
