/*
 * The data buffers of one queue: a few arenas, each as large as the largest transfer and cut into
 * 64 units. The lowest free units go first, so a lightly used queue touches little memory.
 */
#pragma once

#include "util/base.h"

#define VB_NVME_MAX_TRANSFER (1 << 20)
#define VB_NVME_POOL_MAX_ARENAS 4
#define VB_NVME_POOL_UNIT (VB_NVME_MAX_TRANSFER / 64)

struct vb_nvme_pool {
	uint8_t *base;
	uint64_t free[VB_NVME_POOL_MAX_ARENAS]; /* a bit for each unit */
};

static inline void vb_nvme_pool_init(struct vb_nvme_pool *pool, uint8_t *base, unsigned arenas)
{
	pool->base = base;
	for (unsigned i = 0; i < VB_NVME_POOL_MAX_ARENAS; i++)
		pool->free[i] = i < arenas ? UINT64_MAX : 0;
}

/* `length` is from 1 to VB_NVME_MAX_TRANSFER. */
static inline uint64_t vb_nvme_pool_mask(uint32_t length)
{
	return UINT64_MAX >> (63 - (length - 1) / VB_NVME_POOL_UNIT % 64);
}

/* NULL if there is no room now. */
static inline uint8_t *vb_nvme_pool_take(struct vb_nvme_pool *pool, uint32_t length)
{
	for (unsigned arena = 0; arena < VB_NVME_POOL_MAX_ARENAS; arena++) {
		uint64_t starts = pool->free[arena];

		for (uint32_t fit = VB_NVME_POOL_UNIT; fit < length; fit += VB_NVME_POOL_UNIT)
			starts &= starts >> 1;
		if (starts) {
			unsigned unit = (unsigned)__builtin_ctzll(starts);

			pool->free[arena] &= ~(vb_nvme_pool_mask(length) << unit);
			return pool->base + (size_t)(arena * 64 + unit) * VB_NVME_POOL_UNIT;
		}
	}
	return NULL;
}

static inline void vb_nvme_pool_give(struct vb_nvme_pool *pool, const uint8_t *data,
				     uint32_t length)
{
	size_t unit = (size_t)(data - pool->base) / VB_NVME_POOL_UNIT;

	pool->free[unit / 64] |= vb_nvme_pool_mask(length) << (unit % 64);
}
