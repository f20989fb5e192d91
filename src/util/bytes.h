/* Integers in byte arrays, at any alignment. */
#pragma once

#include <stdint.h>

static inline uint16_t vb_get_be16(const uint8_t *p)
{
	return (uint16_t)(p[0] << 8 | p[1]);
}

static inline uint32_t vb_get_be24(const uint8_t *p)
{
	return (uint32_t)p[0] << 16 | vb_get_be16(p + 1);
}

static inline uint32_t vb_get_be32(const uint8_t *p)
{
	return (uint32_t)p[0] << 24 | (uint32_t)p[1] << 16 | (uint32_t)p[2] << 8 | p[3];
}

static inline uint64_t vb_get_be64(const uint8_t *p)
{
	return (uint64_t)vb_get_be32(p) << 32 | vb_get_be32(p + 4);
}

static inline uint32_t vb_get_le32(const uint8_t *p)
{
	return __builtin_bswap32(vb_get_be32(p));
}

static inline void vb_put_be16(uint8_t *p, uint16_t value)
{
	p[0] = (uint8_t)(value >> 8);
	p[1] = (uint8_t)value;
}

static inline void vb_put_be24(uint8_t *p, uint32_t value)
{
	p[0] = (uint8_t)(value >> 16);
	vb_put_be16(p + 1, (uint16_t)value);
}

static inline void vb_put_be32(uint8_t *p, uint32_t value)
{
	vb_put_be16(p, (uint16_t)(value >> 16));
	vb_put_be16(p + 2, (uint16_t)value);
}

static inline void vb_put_be64(uint8_t *p, uint64_t value)
{
	vb_put_be32(p, (uint32_t)(value >> 32));
	vb_put_be32(p + 4, (uint32_t)value);
}

static inline void vb_put_le32(uint8_t *p, uint32_t value)
{
	vb_put_be32(p, __builtin_bswap32(value));
}
