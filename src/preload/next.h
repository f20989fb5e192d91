/* Calling the function that one of our hooks stands in front of. */
#pragma once

#include "util/base.h"

#include <dlfcn.h>
#include <errno.h>

static inline void *vb_next_lookup(void *_Atomic *cache, const char *name)
{
	void *function = vb_load(cache);

	if (vb_unlikely(!function)) {
		int saved_errno = errno;

		function = dlsym(RTLD_NEXT, name);
		vb_store(cache, function);
		errno = saved_errno;
	}
	return function;
}

/*
 * The next definition of a declared function, with its type: VB_NEXT(open)(path, flags). Each use
 * looks it up once, when first reached, so it works before any constructor has run.
 */
#define VB_NEXT(function)                                                                          \
	({                                                                                         \
		static void *_Atomic cache;                                                        \
		(__typeof__(&function))vb_next_lookup(&cache, #function);                          \
	})
