/*
 * Who owns a buffer. Bytes that the device is to write are claimed from the post to the
 * completion, and each new request is judged against those claims. Under the checker's lock.
 */
#pragma once

#include "verbs/check/request.h"

void vb_buffers_reset(void);

/* For a receive, READ or atomic. Returns whether the bytes are its alone. */
bool vb_buffers_claim(struct vb_check_request *request);

/* For bytes that a request will send. Returns whether they ought to stay as they are now. */
bool vb_buffers_judge_source(const struct vb_check_request *request, const void *bytes,
			     uint64_t length);

/* The program is copying from these bytes for a request: lifts the guards of receives there. */
void vb_buffers_lend(const void *bytes, uint64_t length);

bool vb_buffers_are_claimed(uint64_t addr, uint64_t length);

/* Whether a request that the device may yet read from overlaps this one. It takes a while. */
bool vb_buffers_are_being_sent(const struct vb_check_request *request);

/* Lifts its guard, and ends its claims and its hold on regions. Its bytes are not touched again. */
void vb_buffers_abandon(struct vb_check_request *request);
