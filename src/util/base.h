/* Small macros that every layer uses. */
#pragma once

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VB_CACHE_LINE 64

#define VB_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define VB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VB_MAX(a, b) ((a) > (b) ? (a) : (b))

#define vb_container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))
#define vb_likely(condition) __builtin_expect(!!(condition), 1)
#define vb_unlikely(condition) __builtin_expect(!!(condition), 0)

#define VB_COLD __attribute__((cold, noinline))
/* For a hot path: inlines all that it calls, except what is VB_COLD or VB_OUT_OF_LINE. */
#define VB_FLATTEN __attribute__((flatten))
#define VB_OUT_OF_LINE __attribute__((noinline))
#define VB_EXPORT __attribute__((visibility("default")))
#define VB_PRINTF(format_arg, first_arg) __attribute__((format(printf, format_arg, first_arg)))
#define VB_UNUSED __attribute__((unused))

/* Atomic accesses that order nothing else. */
#define vb_load(ptr) atomic_load_explicit(ptr, memory_order_relaxed)
#define vb_store(ptr, value) atomic_store_explicit(ptr, value, memory_order_relaxed)
#define vb_load_acquire(ptr) atomic_load_explicit(ptr, memory_order_acquire)
#define vb_store_release(ptr, value) atomic_store_explicit(ptr, value, memory_order_release)

/* `unit` is a power of two. */
static inline uint64_t vb_align_down(uint64_t value, uint64_t unit)
{
	return value & ~(unit - 1);
}

static inline uint64_t vb_align_up(uint64_t value, uint64_t unit)
{
	return vb_align_down(value + unit - 1, unit);
}

/* The smallest power of two that is at least `value`. */
static inline uint64_t vb_pow2_ceil(uint64_t value)
{
	return value <= 1 ? 1 : UINT64_C(1) << (64 - __builtin_clzll(value - 1));
}

/* Starts fetching a cache line for writing. Any address will do. */
static inline void vb_prefetch_write(const void *address)
{
#if defined(__x86_64__)
	/* Compilers emit this only when told that the processor has it; old ones ignore it. */
	__asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
	__builtin_prefetch(address, 1);
#endif
}

static inline void *vb_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address;
}
