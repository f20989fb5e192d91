/* The loop for processors that multiply 16 bytes at a time. */
#include "transport/crc/fold.h"

#if defined(__x86_64__)
#include <immintrin.h>

typedef __m128i vector;
#define TARGET __attribute__((target("avx,pclmul")))
#define MULTIPLY _mm_clmulepi64_si128
#define SPREAD(unit) (unit)
#define WIDEN(unit) (unit)
#define JOIN(words) _mm_set_epi64x((words)[1], (words)[0])
#include "transport/crc/fold_loop.h"

TARGET uint32_t vb_fold_128(const struct vb_fold *fold)
{
	return fold_all(fold);
}
#endif
