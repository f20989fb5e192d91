/* A seeded generator (SplitMix64), and the system's entropy. */
#pragma once

#include "util/base.h"

struct vb_random {
	uint64_t state; /* the seed, to begin with */
};

/* Scrambles 64 bits; also a good hash of an integer. */
static inline uint64_t vb_mix64(uint64_t x)
{
	x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
	return x ^ (x >> 31);
}

static inline uint64_t vb_random_next(struct vb_random *random)
{
	random->state += UINT64_C(0x9e3779b97f4a7c15);
	return vb_mix64(random->state);
}

/* In [0, bound); `bound` is not 0. */
static inline uint64_t vb_random_below(struct vb_random *random, uint64_t bound)
{
	return vb_random_next(random) % bound;
}

/* In [0, 1). */
static inline double vb_random_unit(struct vb_random *random)
{
	return (double)(vb_random_next(random) >> 11) * 0x1p-53;
}

/* Unpredictable bits from the kernel. */
uint64_t vb_entropy(void);
