/*
 * Assertions, which only a build with -DVERBENA_ASSERTIONS=ON has: the tests' and the sanitizers'.
 * They guard our own logic, never a peer's or a program's input.
 */
#pragma once

#include "util/base.h"

#ifdef VB_ASSERTIONS
_Noreturn void vb_assertion_failed(const char *file, int line, const char *condition);
#define vb_assert(condition)                                                                       \
	((condition) ? (void)0 : vb_assertion_failed(__FILE__, __LINE__, #condition))
#else
#define vb_assert(condition) ((void)sizeof(!(condition)))
#endif

/* `lock` is a struct vb_spin, which somebody holds, or a struct vb_loop, which this thread does. */
#define vb_assert_held(lock)                                                                       \
	vb_assert(_Generic((lock), struct vb_loop *                                                \
			   : vb_loop_is_held, default                                              \
			   : vb_spin_is_held)(lock))

struct vb_loop;
struct vb_spin;
bool vb_loop_is_held(const struct vb_loop *loop);
bool vb_spin_is_held(const struct vb_spin *spin);
