/* Frames on their way to one system call. */
#pragma once

#include "core/request.h"
#include "transport/iwarp/proto/fpdu.h"

#include <sys/uio.h>

/* A batch takes no further frame once it holds this much. */
#define VB_BATCH_BYTES (2 * VB_SEGMENT_BYTES)
#define VB_BATCH_MAX_BYTES (VB_BATCH_BYTES + VB_FPDU_MAX_BYTES + VB_TERMINATE_MAX_BYTES)
#define VB_BATCH_PIECES 256

/* It may point into registered memory, so it holds only while the device's lock does. */
struct vb_fpdu_batch {
	struct iovec pieces[VB_BATCH_PIECES];
	uint32_t piece_count;
	uint32_t length;
	uint32_t frame_count;
	bool more; /* it ends inside a message */
	uint32_t copied;
	uint8_t copies[VB_BATCH_MAX_BYTES];
};

void vb_fpdu_batch_clear(struct vb_fpdu_batch *batch);

/* Whether any frame, and then a Terminate, would fit. */
static inline bool vb_fpdu_batch_has_room(const struct vb_fpdu_batch *batch)
{
	return batch->length < VB_BATCH_BYTES &&
	       batch->piece_count + VB_MAX_SGE + 3 <= VB_BATCH_PIECES;
}

/* Adds bytes that stay where they are. */
void vb_fpdu_batch_refer(struct vb_fpdu_batch *batch, void *bytes, uint32_t length);

/* Adds `length` bytes of the batch's own, for the caller to fill. Successive ones adjoin. */
uint8_t *vb_fpdu_batch_extend(struct vb_fpdu_batch *batch, uint32_t length);

/* Copies out all but the first `skip` bytes. */
void vb_fpdu_batch_copy_rest(const struct vb_fpdu_batch *batch, size_t skip, uint8_t *to);
