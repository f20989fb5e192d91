/* The loop for processors that multiply 64 bytes at a time. */
#include "transport/crc/fold.h"

#if defined(__x86_64__)
#include <immintrin.h>

typedef __m512i vector;
#define TARGET __attribute__((target("avx512f,avx512vl,pclmul,vpclmulqdq")))
#define MULTIPLY _mm512_clmulepi64_epi128
#define SPREAD _mm512_broadcast_i32x4
#define WIDEN _mm512_zextsi128_si512
#define JOIN(w) _mm512_set_epi64((w)[7], (w)[6], (w)[5], (w)[4], (w)[3], (w)[2], (w)[1], (w)[0])
#include "transport/crc/fold_loop.h"

TARGET uint32_t vb_fold_512(const struct vb_fold *fold)
{
	return fold_all(fold);
}
#endif
