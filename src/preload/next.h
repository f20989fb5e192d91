/* Calling the function that one of our hooks stands in front of. */
#pragma once

#include "util/base.h"

#include <dlfcn.h>
#include <errno.h>

struct vb_next {
	alignas(16) void *_Atomic function;
	const char *name;
};

/* Returns `*cache`, after looking `name` up if that is NULL. */
void *vb_next_lookup(void *_Atomic *cache, const char *name);

/*
 * The next definition of a declared function, with its type: VB_NEXT(open)(path, flags). All are
 * looked up as the library loads, and one that is needed even earlier is looked up then.
 */
#define VB_NEXT(name)                                                                              \
	({                                                                                         \
		static struct vb_next next_ __attribute__((section("vb_next"))) = { NULL, #name }; \
		(__typeof__(&name))vb_next_lookup(&next_.function, #name);                         \
	})
