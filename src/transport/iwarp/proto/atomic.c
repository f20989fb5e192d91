/* Atomics with masks: RFC 7306 section 5.1. Verbs cannot ask for one, but a peer may. */
#include "transport/iwarp/proto/conn.h"

/* Each bit of `tops` is the highest of a field, and no carry leaves it. */
static uint64_t add_fields(uint64_t a, uint64_t b, uint64_t tops)
{
	return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
}

static uint64_t masked_result(const struct vb_iwarp_debt *debt, uint64_t value)
{
	const struct vb_request *request = &debt->request;

	if (request->op == VB_OP_FETCH_ADD)
		return add_fields(value, request->operand, debt->operand_mask);
	if ((value ^ request->compare) & debt->compare_mask)
		return value;
	return (value & ~debt->operand_mask) | (request->operand & debt->operand_mask);
}

static bool is_plain(const struct vb_iwarp_debt *debt)
{
	if (debt->request.op == VB_OP_FETCH_ADD)
		return debt->operand_mask == 0;
	return (debt->operand_mask & debt->compare_mask) == UINT64_MAX;
}

enum vb_verdict vb_iwarp_atomic(struct vb_responder *responder, const struct vb_iwarp_debt *debt,
				uint64_t *original)
{
	struct vb_request swap = debt->request;
	enum vb_verdict verdict;

	if (is_plain(debt))
		return vb_responder_atomic(responder, &debt->request, original);

	/* Guess the value, and swap in what would become of it, until the guess is right. */
	swap.op = VB_OP_COMPARE_SWAP;
	*original = 0;
	do {
		swap.compare = *original;
		swap.operand = masked_result(debt, swap.compare);
		verdict = vb_responder_atomic(responder, &swap, original);
	} while (verdict == VB_OK && *original != swap.compare);
	return verdict;
}
