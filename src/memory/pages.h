/*
 * Moving a program's pages onto a file, and off it again, without changing what they hold or what
 * the program has said about them. One sparse file serves the process, and no place in it is used
 * twice. The caller keeps peers away meanwhile. Under the lock of extents.h, or in a job of stop.h.
 */
#pragma once

#include "memory/maps.h"

struct vb_pages {
	struct vb_range range;
	uint64_t device, inode, offset;
	uint32_t advice; /* enum vb_advice */
};

/* Gives `pages`, whose range is set, a place in the file. Not in a job. */
int vb_pages_place(struct vb_pages *pages);

/* The file's descriptor, or -1 if the program has closed it. */
int vb_pages_fd(const struct vb_pages *pages);

/* Once nothing lies in the file, or in a forked child. */
void vb_pages_close_file(void);

/* Gives up some mappings that are kept so that pages can leave at vm.max_map_count. */
void vb_pages_drop_spare_mappings(void);

/* Does beforehand what it can of vb_pages_move_in. */
void vb_pages_prepare(const struct vb_pages *pages);

/* With the threads stopped. -ENODATA if no page is in use, -EAGAIN if the range has changed. */
int vb_pages_move_in(const struct vb_pages *pages, bool even_if_untouched);

/* Frees their place in the file. */
void vb_pages_free(const struct vb_pages *pages);

/* Whether a mapping is of these pages, wherever it is now. */
bool vb_pages_are_in(const struct vb_pages *pages, const struct vb_vma *vma);

/* vb_maps_walk, over the mappings of these pages. It looks elsewhere if some are not at home. */
int vb_pages_walk(const struct vb_pages *pages, enum vb_walk kind,
		  bool (*visit)(const struct vb_vma *, void *), void *context);

/* Maps the pages of a shared mapping a second time, readable and writable. NULL on failure. */
char *vb_pages_alias(struct vb_range range);

/* Copies what `vma`, or the alias `from` of it, holds to memory that is zero. */
void vb_pages_copy_out(const struct vb_pages *pages, const struct vb_vma *vma, const char *from,
		       char *to);

/* Puts new anonymous memory in a range, with a mapping's advice. `flags` is a MAP_FIXED one. */
int vb_pages_map_private(struct vb_range range, uint32_t advice, int flags);

/* Last of all, gives such memory its protection and its lock. */
void vb_pages_protect(struct vb_range range, int protection, uint32_t advice);

/* Whether it is locked now, as `advice` would say it. */
uint32_t vb_pages_current_advice(struct vb_range range, uint32_t advice);

/* With the threads stopped: makes one mapping of the pages anonymous memory again. */
int vb_pages_restore(const struct vb_pages *pages, const struct vb_vma *vma);

/* The last resort, which is safe among running threads: makes it a private mapping of the file. */
int vb_pages_demote(const struct vb_pages *pages, const struct vb_vma *vma);
