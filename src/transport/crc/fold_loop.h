/*
 * The loop of fold.h, for any width. Who includes this defines TARGET, the type `vector`, and for
 * it MULTIPLY, SPREAD (16 bytes to every lane), WIDEN (to the first) and JOIN (of 64-bit words).
 */
#pragma once

#include "transport/crc/fold.h"

#include <immintrin.h>
#include <string.h>

#define STEP TARGET __attribute__((always_inline)) static inline
#define SUMS (VB_FOLD_STRIDE / sizeof(vector))
#define EACH(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; (i) < (count); (i)++)
/* The processor's own prefetching stops at the end of each page. */
#define LOOK_AHEAD 1024

/*
 * `by_N` moves the halves of 16 bytes on by N bytes: x^(8 N + 32) and x^(8 N - 32) modulo the
 * polynomial, reflected and times x. `barrett` is the polynomial, and x^64 divided by it.
 */
static const struct multipliers {
	__m128i by_128, by_64, by_32, by_16, by_4, barrett;
} multipliers[] = {
	[VB_CRC32] = {
		.by_128 = { 0x1e88ef372, 0x14a7fe880 },
		.by_64 = { 0x154442bd4, 0x1c6e41596 },
		.by_32 = { 0x0f1da05aa, 0x15a546366 },
		.by_16 = { 0x1751997d0, 0x0ccaa009e },
		.by_4 = { 0x163cd6124, 0 },
		.barrett = { 0x1db710641, 0x1f7011641 },
	},
	[VB_CRC32C] = {
		.by_128 = { 0x06992cea2, 0x00d3b6092 },
		.by_64 = { 0x0740eef02, 0x09e4addf8 },
		.by_32 = { 0x1384aa63a, 0x0ba4fc28e },
		.by_16 = { 0x0f20c0dfe, 0x14cd00bd6 },
		.by_4 = { 0x0dd45aab8, 0 },
		.barrett = { 0x105ec76f1, 0x0dea713f1 },
	},
};

STEP vector move_on(vector sum, __m128i by)
{
	return MULTIPLY(sum, SPREAD(by), 0x00) ^ MULTIPLY(sum, SPREAD(by), 0x11);
}

STEP __m128i move_unit_on(__m128i sum, __m128i by)
{
	return _mm_clmulepi64_si128(sum, by, 0x00) ^ _mm_clmulepi64_si128(sum, by, 0x11);
}

/* The empty statement keeps the compiler from loading the block a second time. */
#define TAKE(block, to, from, at)                                                                  \
	do {                                                                                       \
		memcpy(&(block), (from) + (at), sizeof(block));                                    \
		__asm__("" : "+x"(block));                                                         \
		if (to)                                                                            \
			memcpy((to) + (at), &(block), sizeof(block));                              \
	} while (0)

STEP vector take(uint8_t *to, const uint8_t *from, size_t at)
{
	vector block;

	TAKE(block, to, from, at);
	return block;
}

STEP __m128i gather(vector sums[SUMS], const struct multipliers *by)
{
	__m128i units[4];

	EACH(i, SUMS / 2)
	sums[i] = move_on(sums[i], by->by_64) ^ sums[i + SUMS / 2];
	memcpy(units, sums, sizeof(units));
	EACH(i, 2)
	units[i] = move_unit_on(units[i], by->by_32) ^ units[i + 2];
	return move_unit_on(units[0], by->by_16) ^ units[1];
}

/* The remainder of the first eight bytes, of which the second four are already reduced. */
STEP uint32_t divide(__m128i sum, const struct multipliers *by)
{
	__m128i low_word = _mm_cvtsi32_si128(-1);
	__m128i quotient = _mm_clmulepi64_si128(sum & low_word, by->barrett, 0x10) & low_word;

	return _mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, by->barrett, 0x00), 1);
}

STEP uint32_t reduce(__m128i sum, const struct multipliers *by)
{
	sum = _mm_clmulepi64_si128(sum, by->by_16, 0x10) ^ _mm_srli_si128(sum, 8);
	return divide(_mm_clmulepi64_si128(sum & _mm_cvtsi32_si128(-1), by->by_4, 0x00) ^
			      _mm_srli_si128(sum, 4),
		      by);
}

/* Returns how many bytes it has taken. */
STEP size_t start(vector sums[SUMS], const struct vb_fold *fold, uint8_t *to)
{
	if (fold->front) {
		/* The words have just been stored singly, and a wider load would wait for that. */
		const volatile uint64_t *words = fold->front->words;

		EACH(i, SUMS / 2)
		{
			sums[i] = (vector){ 0 };
			sums[SUMS / 2 + i] = JOIN(words + i * sizeof(vector) / sizeof(*words));
		}
		return 0;
	}
	EACH(i, SUMS)
	sums[i] = take(to, fold->from, i * sizeof(vector));
	sums[0] ^= WIDEN(_mm_cvtsi32_si128((int)~fold->crc));
	return VB_FOLD_STRIDE;
}

STEP uint32_t fold_to(const struct vb_fold *fold, uint8_t *to)
{
	const struct multipliers *by = &multipliers[fold->kind];
	const uint8_t *from = fold->from;
	vector sums[SUMS];
	size_t at = start(sums, fold, to), length = fold->length;
	__m128i sum, unit, by_stride = by->by_128;
	uint32_t crc, word;

	for (; at + VB_FOLD_STRIDE <= length; at += VB_FOLD_STRIDE) {
		__builtin_prefetch(from + at + LOOK_AHEAD);
		__builtin_prefetch(from + at + LOOK_AHEAD + VB_CACHE_LINE);
		EACH(i, SUMS)
		sums[i] = move_on(sums[i], by_stride) ^ take(to, from, at + i * sizeof(vector));
	}
	for (sum = gather(sums, by); at + sizeof(unit) <= length; at += sizeof(unit)) {
		TAKE(unit, to, from, at);
		sum = move_unit_on(sum, by->by_16) ^ unit;
	}
	for (crc = reduce(sum, by); at < length; at += sizeof(word)) {
		TAKE(word, to, from, at);
		crc = divide(_mm_cvtsi32_si128((int)(crc ^ word)), by);
	}
	return ~crc;
}

STEP uint32_t fold_all(const struct vb_fold *fold)
{
	return fold->to ? fold_to(fold, fold->to) : fold_to(fold, NULL);
}
