/* Atomics with masks: RFC 7306 section 5.1. Verbs cannot ask for one, but a peer may. */
#include "transport/iwarp/proto/conn.h"

/* Each bit of `tops` is the highest of a field, and no carry leaves it. */
static uint64_t add_fields(uint64_t a, uint64_t b, uint64_t tops)
{
	return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
}

static uint64_t masked_result(const struct vb_iwarp_ird_entry *ird_entry, uint64_t value)
{
	const struct vb_request *request = &ird_entry->request;

	if (request->op == VB_OP_FETCH_ADD)
		return add_fields(value, request->operand, ird_entry->operand_mask);
	if ((value ^ request->compare) & ird_entry->compare_mask)
		return value;
	return (value & ~ird_entry->operand_mask) | (request->operand & ird_entry->operand_mask);
}

static bool is_plain(const struct vb_iwarp_ird_entry *ird_entry)
{
	if (ird_entry->request.op == VB_OP_FETCH_ADD)
		return ird_entry->operand_mask == 0;
	return (ird_entry->operand_mask & ird_entry->compare_mask) == UINT64_MAX;
}

enum vb_resp_status vb_iwarp_atomic(struct vb_responder *responder,
				    const struct vb_iwarp_ird_entry *ird_entry, uint64_t *original)
{
	struct vb_request swap = ird_entry->request;
	enum vb_resp_status resp_status;

	if (is_plain(ird_entry))
		return vb_responder_atomic(responder, &ird_entry->request, original);

	/* Guess the value, and swap in what would become of it, until the guess is right. */
	swap.op = VB_OP_COMPARE_SWAP;
	*original = 0;
	do {
		swap.compare = *original;
		swap.operand = masked_result(ird_entry, swap.compare);
		resp_status = vb_responder_atomic(responder, &swap, original);
	} while (resp_status == VB_OK && *original != swap.compare);
	return resp_status;
}
