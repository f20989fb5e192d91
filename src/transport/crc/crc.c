#include "transport/crc/crc.h"

#include "transport/crc/fold.h"

#include <isa-l/crc.h>
#include <string.h>

static uint32_t by_library(enum vb_crc_kind kind, uint32_t crc, const void *bytes, uint32_t length)
{
	if (kind == VB_CRC32)
		return crc32_gzip_refl(crc, bytes, length);
	return ~crc32_iscsi((unsigned char *)bytes, (int)length, ~crc);
}

/* Returns false if this processor cannot. */
static bool by_folding(struct vb_fold *fold VB_UNUSED)
{
#if defined(__x86_64__)
	if (__builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx512vl")) {
		fold->crc = vb_fold_512(fold);
		return true;
	}
	if (__builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2")) {
		fold->crc = vb_fold_256(fold);
		return true;
	}
	if (__builtin_cpu_supports("pclmul") && __builtin_cpu_supports("avx")) {
		fold->crc = vb_fold_128(fold);
		return true;
	}
#endif
	return false;
}

static inline uint32_t run(struct vb_fold *fold)
{
	size_t length = fold->length;

	fold->length -= length % VB_FOLD_WORD;
	if ((!fold->front && length < VB_FOLD_STRIDE) || !by_folding(fold)) {
		fold->length = 0;
		if (fold->front)
			fold->crc = by_library(fold->kind, UINT32_MAX, fold->front,
					       sizeof(*fold->front));
	}
	length -= fold->length;
	if (!length)
		return fold->crc;
	fold->from += fold->length;
	if (fold->to)
		fold->from = memmove(fold->to + fold->length, fold->from, length);
	return by_library(fold->kind, fold->crc, fold->from, length);
}

uint32_t vb_crc(enum vb_crc_kind kind, uint32_t crc, const void *bytes, uint32_t length)
{
	return run(&(struct vb_fold){ kind, crc, NULL, NULL, bytes, length });
}

uint32_t vb_crc_copy(enum vb_crc_kind kind, uint32_t crc, void *to, const void *from,
		     uint32_t length)
{
	return run(&(struct vb_fold){ kind, crc, NULL, to, from, length });
}

uint32_t vb_crc_after(enum vb_crc_kind kind, const struct vb_crc_front *front, void *to,
		      const void *from, uint32_t length)
{
	return run(&(struct vb_fold){ kind, 0, front, to, from, length });
}
