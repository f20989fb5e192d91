/*
 * Guards on the bytes of a request's buffer: a copy to compare them with later, and for a buffer
 * that the device is to fill, poison in their place. Under the checker's lock.
 */
#pragma once

#include "verbs/check/request.h"

/* Remembers the bytes of a buffer that is to be sent. */
void vb_guard_source(struct vb_check_request *request);

/* Whether two requests of one length have remembered the same bytes. */
bool vb_guard_agree(const struct vb_check_request *a, const struct vb_check_request *b);

/* Makes a buffer that the device is to fill useless to the program. False if it cannot. */
bool vb_guard_sink(struct vb_check_request *request);

/* Reports the bytes that have changed, among the first `length`, and lifts the guard. */
void vb_guard_verify(struct vb_check_request *request, uint64_t length);

/* Gives the buffer back to the program. What that has written meanwhile stays. */
void vb_guard_lift(struct vb_check_request *request);

/* Copies `length` bytes into the buffer. */
void vb_guard_scatter(const struct vb_check_request *request, const uint8_t *data, uint64_t length);
