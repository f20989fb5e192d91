/* What lies in bytes that the program must not use. */
#pragma once

#include "verbs/valgrind.h"

#include <string.h>

/* Not ASCII, and as a pointer or a length far too large. */
#define VB_POISON 0xdb

/* AddressSanitizer's, in programs that have it. */
void __asan_poison_memory_region(const volatile void *addr, size_t size) __attribute__((weak));
void __asan_unpoison_memory_region(const volatile void *addr, size_t size) __attribute__((weak));

/* ASan and Valgrind report the line that touches hidden bytes. */
static inline void vb_poison_hide(const void *bytes, size_t length, bool hidden)
{
	if (__asan_poison_memory_region)
		(hidden ? __asan_poison_memory_region : __asan_unpoison_memory_region)(bytes,
										       length);
	vb_valgrind_set_accessible(bytes, length, !hidden);
}

static inline bool vb_poison_is_intact(const uint8_t *bytes, size_t length)
{
	return bytes[0] == VB_POISON && memcmp(bytes, bytes + 1, length - 1) == 0;
}
