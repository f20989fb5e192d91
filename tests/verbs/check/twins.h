/*
 * Programs with a bug, and their corrected twins. Each case is both: `buggy` chooses. Its topic is
 * the kind of finding that the bug must get, or "timing" if the bug must spoil the case's own data.
 * All bugs are in this process; the peer is correct.
 */
#pragma once

#include "harness/suite.h"

#define BYTES 1000
#define PAGE 65536 /* a multiple of every page size */

/* Set by VB_BUGGY in the environment. */
extern bool buggy;

extern const struct test_case send_buffer_cases[], receive_buffer_cases[], early_read_cases[],
	fence_cases[], overlap_cases[], shared_buffer_cases[], region_cases[], qp_cases[],
	ah_cases[], memory_cases[], stale_key_cases[], dangling_key_cases[], unfinished_cases[],
	wakeup_cases[], acknowledgement_cases[], cq_size_cases[], signal_cases[], memlock_cases[],
	nic_limit_cases[], freed_cases[], late_receive_cases[], timing_cases[];

/* As open_pair, and either end may then send first. */
void open_talking_pair(void);

/* A signalled request of `here`, between the same offset of the two buffers. */
struct work work_at(enum ibv_wr_opcode opcode, uint64_t id, uint32_t offset, uint32_t length);

void complete(uint64_t id);

/* A case calls both around its deed, which the bug thus does before the completion. */
void complete_if_correct(uint64_t id);
void complete_if_buggy(uint64_t id);
