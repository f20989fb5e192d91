/* The conformance suite: what a program may count on, whatever the transport. */
#include "harness/suite.h"

extern const struct test_case device_cases[], object_cases[], state_cases[], send_cases[],
	rdma_cases[], atomic_cases[], datagram_cases[], error_cases[], retry_cases[],
	completion_cases[], srq_cases[], window_cases[], process_cases[], batch_cases[],
	arrival_cases[], thread_cases[];

const struct topic topics[] = {
	{ "device", device_cases },
	{ "objects", object_cases },
	{ "states", state_cases },
	{ "send", send_cases },
	{ "arrivals", arrival_cases },
	{ "batches", batch_cases },
	{ "rdma", rdma_cases },
	{ "atomics", atomic_cases },
	{ "datagrams", datagram_cases },
	{ "errors", error_cases },
	{ "retries", retry_cases },
	{ "completions", completion_cases },
	{ "srq", srq_cases },
	{ "windows", window_cases },
	{ "processes", process_cases },
	{ "threads", thread_cases },
	{ 0 },
};
