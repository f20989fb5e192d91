/* The loop for processors that multiply 32 bytes at a time. */
#include "transport/crc/fold.h"

#if defined(__x86_64__)
#include <immintrin.h>

typedef __m256i vector;
#define TARGET __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define MULTIPLY _mm256_clmulepi64_epi128
#define SPREAD _mm256_broadcastsi128_si256
#define WIDEN _mm256_zextsi128_si256
#define JOIN(words) _mm256_set_epi64x((words)[3], (words)[2], (words)[1], (words)[0])
#include "transport/crc/fold_loop.h"

TARGET uint32_t vb_fold_256(const struct vb_fold *fold)
{
	return fold_all(fold);
}
#endif
