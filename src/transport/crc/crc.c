#include "transport/crc/crc.h"

#include <isa-l/crc.h>
#include <string.h>

uint32_t vb_crc(enum vb_crc_kind kind, uint32_t crc, const void *bytes, uint32_t length)
{
	if (kind == VB_CRC32)
		return crc32_gzip_refl(crc, bytes, length);
	return ~crc32_iscsi((unsigned char *)bytes, (int)length, ~crc);
}

/* ISA-L has no copying form of these two, and a copy of its own costs more than the CRC. */
#if defined(__x86_64__)
#include <immintrin.h>

#define BLOCK 64
#define WIDE __attribute__((target("avx512f,vpclmulqdq")))

/*
 * What moves the halves of each 16 bytes on by one block, or by two: x^(n + 32) and x^(n - 32) for
 * n bits, modulo the polynomial, reflected and times x.
 */
static const uint64_t multipliers[][2][2] = {
	[VB_CRC32] = { { 0x154442bd4, 0x1c6e41596 }, { 0x1e88ef372, 0x14a7fe880 } },
	[VB_CRC32C] = { { 0x0740eef02, 0x09e4addf8 }, { 0x06992cea2, 0x00d3b6092 } },
};

WIDE static __m512i fold(__m512i sum, const uint64_t multiplier[2], __m512i next)
{
	__m512i both = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)multiplier));

	return _mm512_clmulepi64_epi128(sum, both, 0x00) ^
	       _mm512_clmulepi64_epi128(sum, both, 0x11) ^ next;
}

WIDE static __m512i copy_block(uint8_t *to, const uint8_t *from, uint32_t at)
{
	__m512i block = _mm512_loadu_si512(from + at);

	/* The compiler must not load it a second time. */
	__asm__("" : "+v"(block));
	_mm512_storeu_si512(to + at, block);
	return block;
}

/* Copies an even number of blocks, and leaves one block in `rest` that has the same remainder. */
WIDE static void fold_blocks(enum vb_crc_kind kind, uint32_t crc, uint8_t *to, const uint8_t *from,
			     uint32_t length, uint8_t rest[BLOCK])
{
	__m512i even = copy_block(to, from, 0) ^ _mm512_maskz_set1_epi32(1, (int)~crc);
	__m512i odd = copy_block(to, from, BLOCK);

	for (uint32_t at = 2 * BLOCK; at < length; at += 2 * BLOCK) {
		even = fold(even, multipliers[kind][1], copy_block(to, from, at));
		odd = fold(odd, multipliers[kind][1], copy_block(to, from, at + BLOCK));
	}
	_mm512_storeu_si512(rest, fold(even, multipliers[kind][0], odd));
}

/* Does most of a long copy, if the processor can. Returns how much. */
static uint32_t copy_blocks(enum vb_crc_kind kind, uint32_t *crc, void *to, const void *from,
			    uint32_t length)
{
	uint8_t rest[BLOCK];

	if (length < 4 * BLOCK || !__builtin_cpu_supports("avx512f") ||
	    !__builtin_cpu_supports("vpclmulqdq"))
		return 0;
	length -= length % (2 * BLOCK);
	fold_blocks(kind, *crc, to, from, length, rest);
	*crc = vb_crc(kind, UINT32_MAX, rest, BLOCK);
	return length;
}
#else
#define copy_blocks(kind, crc, to, from, length) 0
#endif

uint32_t vb_crc_copy(enum vb_crc_kind kind, uint32_t crc, void *to, const void *from,
		     uint32_t length)
{
	uint32_t done = copy_blocks(kind, &crc, to, from, length);

	if (done == length)
		return crc;
	memcpy((char *)to + done, (const char *)from + done, length - done);
	return vb_crc(kind, crc, (char *)to + done, length - done);
}
