#include "core/arena.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Blocks from this size on are whole pages on any machine, and go back to the system when freed. */
#define LARGE 65536

static uint64_t block_size(uint64_t size)
{
	return vb_pow2_ceil(VB_MAX(size, VB_CACHE_LINE));
}

void *vb_arena_alloc(struct vb_arena *arena, uint64_t size)
{
	uint64_t bytes = block_size(size);
	uint64_t start = vb_align_up(arena->used, bytes >= LARGE ? LARGE : VB_CACHE_LINE);
	vb_offset *list, *block;

	if (bytes > arena->queue_mem->size)
		return NULL;
	list = &arena->free[__builtin_ctzll(bytes)];
	if (*list) {
		block = vb_queue_mem_at(arena->queue_mem, *list);
		*list = block[VB_CACHE_LINE / sizeof(*block) - 1];
		block[VB_CACHE_LINE / sizeof(*block) - 1] = 0;
		return block;
	}
	if (start + bytes > arena->queue_mem->size)
		return NULL;
	arena->used = start + bytes;
	return (char *)arena->queue_mem + start;
}

void vb_arena_free(struct vb_arena *arena, void *block, uint64_t size)
{
	uint64_t bytes = block_size(size);
	vb_offset *list = &arena->free[__builtin_ctzll(bytes)];

	if (!block)
		return;
	if (bytes < LARGE || syscall(SYS_madvise, block, bytes, MADV_REMOVE) < 0)
		memset(block, 0, size);
	/* The link avoids the first word, which a poller that is late may still read. */
	((vb_offset *)block)[VB_CACHE_LINE / sizeof(*list) - 1] = *list;
	*list = vb_queue_mem_offset(arena->queue_mem, block);
}
