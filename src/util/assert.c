#include "util/assert.h"

#include "util/loop.h"
#include "util/spin.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef VB_ASSERTIONS
void vb_assertion_failed(const char *file, int line, const char *condition)
{
	fprintf(stderr, "verbena: %s:%d: assertion failed: %s\n", file, line, condition);
	abort();
}
#endif

bool vb_loop_is_held(const struct vb_loop *loop)
{
	return __atomic_load_n(&loop->lock.__data.__owner, __ATOMIC_RELAXED) == gettid();
}

bool vb_spin_is_held(const struct vb_spin *spin)
{
	return vb_load(&spin->state) == VB_SPIN_HELD || vb_load(&spin->favourite_inside);
}
