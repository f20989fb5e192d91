/*
 * Calling functions that a preloaded library may stand in front of. Each use has a slot of its own,
 * which is filled as the library loads, or at the first call if that comes earlier. No lock.
 */
#pragma once

#include "util/base.h"

#include <dlfcn.h>
#include <errno.h>

/* For what dlsym may call while a sanitizer that we were built with is still starting. */
#define VB_UNSANITIZED __attribute__((no_sanitize("address", "thread")))

struct vb_next {
	alignas(32) void *_Atomic function;
	const char *name;
	void *(*lookup)(void *_Atomic *cache, const char *name);
};

/* Each returns `*cache`, after looking `name` up if that is NULL. */
void *vb_next_lookup(void *_Atomic *cache, const char *name);
void *vb_libc_lookup(void *_Atomic *cache, const char *name);

#define VB_LOOK_UP(how, name)                                                                      \
	({                                                                                         \
		static struct vb_next next_                                                        \
			__attribute__((section("vb_next"))) = { NULL, name, how };                 \
		how(&next_.function, name);                                                        \
	})

/* The definition that follows ours, with the function's type: VB_NEXT(open)(path, flags). */
#define VB_NEXT(name) ((__typeof__(&name))VB_LOOK_UP(vb_next_lookup, #name))

/* libc's own definition, whatever is preloaded. */
#define VB_LIBC(name) ((__typeof__(&name))VB_LOOK_UP(vb_libc_lookup, #name))
