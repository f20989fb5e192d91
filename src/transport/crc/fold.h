/*
 * CRCs by carry-less multiplication on x86: Gopal et al., "Fast CRC Computation for Generic
 * Polynomials Using PCLMULQDQ Instruction". ISA-L has no copying form of these two CRCs, and here
 * the copy costs nothing, since the multiplier is what the loop waits for.
 */
#pragma once

#include "transport/crc/crc.h"

#define VB_FOLD_WORD 4
#define VB_FOLD_STRIDE 128

/* Bytes that follow either `front` or, if that is NULL, a CRC. Then they are at least a stride. */
struct vb_fold {
	enum vb_crc_kind kind;
	uint32_t crc;
	const struct vb_crc_front *front;
	uint8_t *to; /* may be NULL */
	const uint8_t *from;
	size_t length; /* in whole words */
};

/* Each returns the CRC. They need AVX and PCLMULQDQ; AVX2 and VPCLMULQDQ; and AVX-512 too. */
uint32_t vb_fold_128(const struct vb_fold *fold);
uint32_t vb_fold_256(const struct vb_fold *fold);
uint32_t vb_fold_512(const struct vb_fold *fold);
