#include "preload/next.h"

/* The linker gathers every use of VB_NEXT between these. */
extern struct vb_next __start_vb_next[] __attribute__((visibility("hidden")));
extern struct vb_next __stop_vb_next[] __attribute__((visibility("hidden")));

void *vb_next_lookup(void *_Atomic *cache, const char *name)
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

/* Later on, dlsym would wipe the program's dlerror, and could wait for the loader's lock. */
__attribute__((constructor)) static void resolve_all(void)
{
	for (struct vb_next *next = __start_vb_next; next != __stop_vb_next; next++)
		if (!vb_next_lookup(&next->function, next->name))
			dlerror();
}
