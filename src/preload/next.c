#include "preload/next.h"

#include <gnu/lib-names.h>

/* The linker gathers every use of VB_NEXT between these. */
extern struct vb_next __start_vb_next[] __attribute__((visibility("hidden")));
extern struct vb_next __stop_vb_next[] __attribute__((visibility("hidden")));

VB_UNSANITIZED void *vb_next_lookup(void *_Atomic *cache, const char *name)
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

void *vb_libc_lookup(void *_Atomic *cache, const char *name)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	/* The sanitizer that we were built with has to see our calls. */
	return vb_next_lookup(cache, name);
#else
	static void *_Atomic libc;
	void *function = vb_load(cache);

	if (vb_unlikely(!function)) {
		int saved_errno = errno;

		/* Unlike dlopen, dlmopen is none of our hooks. */
		if (!vb_load(&libc))
			vb_store(&libc, dlmopen(LM_ID_BASE, LIBC_SO, RTLD_LAZY | RTLD_NOLOAD));
		function = dlsym(vb_load(&libc), name);
		vb_store(cache, function);
		errno = saved_errno;
	}
	return function;
#endif
}

/* Later on, dlsym would wipe the program's dlerror, and could wait for the loader's lock. */
__attribute__((constructor)) static void resolve_all(void)
{
	for (struct vb_next *next = __start_vb_next; next != __stop_vb_next; next++)
		if (!next->lookup(&next->function, next->name))
			dlerror();
}
