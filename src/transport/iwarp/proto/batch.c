#include "transport/iwarp/proto/batch.h"

void vb_fpdu_batch_clear(struct vb_fpdu_batch *batch)
{
	batch->piece_count = batch->length = batch->frame_count = batch->copied = 0;
	batch->more = false;
}

void vb_fpdu_batch_refer(struct vb_fpdu_batch *batch, void *bytes, uint32_t length)
{
	struct iovec *next = &batch->pieces[batch->piece_count];

	batch->length += length;
	if (batch->piece_count && (char *)next[-1].iov_base + next[-1].iov_len == bytes) {
		next[-1].iov_len += length;
		return;
	}
	*next = (struct iovec){ bytes, length };
	batch->piece_count++;
}

uint8_t *vb_fpdu_batch_extend(struct vb_fpdu_batch *batch, uint32_t length)
{
	uint8_t *bytes = batch->copies + batch->copied;

	batch->copied += length;
	vb_fpdu_batch_refer(batch, bytes, length);
	return bytes;
}

void vb_fpdu_batch_copy_rest(const struct vb_fpdu_batch *batch, size_t skip, uint8_t *to)
{
	for (uint32_t i = 0; i < batch->piece_count; i++) {
		const struct iovec *piece = &batch->pieces[i];
		size_t skipped = VB_MIN(skip, piece->iov_len);

		memcpy(to, (char *)piece->iov_base + skipped, piece->iov_len - skipped);
		to += piece->iov_len - skipped;
		skip -= skipped;
	}
}
