/*
 * glibc's allocator unmaps memory by calls that no hook sees, so these watch the allocator itself.
 * Other allocators call munmap and madvise as any program does.
 */
#include "memory/changes.h"
#include "preload/next.h"

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

/* In the size word before a block: it is a mapping of its own. */
#define IS_MAPPED 2
#define SIZE_FLAGS 7

extern void *_Atomic program_break __asm__("__curbrk");
void glibc_free(void *block) __asm__("__libc_free");

struct heap_watch {
	uint32_t serial;
	void *top;
};

VB_UNSANITIZED static struct heap_watch watch_heap(void)
{
	struct heap_watch watch = { .serial = vb_change_serial() };

	watch.top = vb_load(&program_break);
	return watch;
}

VB_UNSANITIZED static void see_if_heap_shrank(struct heap_watch watch)
{
	uintptr_t top = (uintptr_t)vb_load(&program_break);

	if (vb_unlikely(top < (uintptr_t)watch.top))
		vb_change_found_gone((struct vb_range){ vb_align_up(top, (uint64_t)getpagesize()),
							vb_align_up((uintptr_t)watch.top,
								    (uint64_t)getpagesize()) },
				     watch.serial);
}

/* NULL while dlsym itself, which may free an old message, looks it up. */
VB_UNSANITIZED static __typeof__(&free) next_free(void)
{
	static _Atomic __typeof__(&free) next;
	static atomic_bool looking;

	if (vb_unlikely(!vb_load(&next)) && !atomic_exchange(&looking, true))
		vb_store(&next, VB_NEXT(free));
	return vb_load(&next);
}

/* Empty unless the block is a mapping of glibc's. Its header says where that starts, and ends. */
VB_UNSANITIZED static struct vb_range mapping_of(const void *block)
{
	const size_t *header = vb_pointer((uintptr_t)block - 2 * sizeof(size_t));

	if (!block || next_free() != glibc_free || vb_likely(!(header[1] & IS_MAPPED)))
		return (struct vb_range){ 0 };
	return (struct vb_range){ (uintptr_t)header - header[0],
				  (uintptr_t)header + (header[1] & ~(size_t)SIZE_FLAGS) };
}

VB_UNSANITIZED VB_EXPORT void free(void *block)
{
	__typeof__(&free) next = next_free();
	struct heap_watch watch = watch_heap();
	struct vb_range mapping = mapping_of(block);
	bool watched = mapping.end && vb_change_will_unmap(mapping);

	if (vb_likely(next))
		next(block);
	if (vb_unlikely(watched))
		vb_change_did_unmap(mapping, true);
	see_if_heap_shrank(watch);
}

VB_UNSANITIZED VB_EXPORT void *realloc(void *block, size_t size)
{
	struct heap_watch watch = watch_heap();
	struct vb_range gone = mapping_of(block);
	bool watched = gone.end && vb_change_will_remap(gone);
	uintptr_t old = (uintptr_t)block;
	void *resized = VB_NEXT(realloc)(block, size);

	if (vb_unlikely(watched)) {
		if ((uintptr_t)resized == old)
			gone.start = mapping_of(resized).end;
		else if (!resized && size)
			gone.start = gone.end;
		vb_change_did_remap(gone, watch.serial);
	}
	see_if_heap_shrank(watch);
	return resized;
}

VB_EXPORT int malloc_trim(size_t pad)
{
	struct heap_watch watch = watch_heap();
	int result = VB_NEXT(malloc_trim)(pad);

	see_if_heap_shrank(watch);
	return result;
}
