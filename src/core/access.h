/* The check of a key, a range and a right, and copying to and from what passed it. */
#pragma once

#include "core/holes.h"
#include "core/queue_mem_ref.h"
#include "core/request.h"

#include <string.h>

/* A right that regions have and windows lack: to be used as an lkey. */
#define VB_ACCESS_LOCAL (UINT32_C(1) << 31)
#define VB_ACCESS_WRITING                                                                          \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* Who asks for what. */
struct vb_access {
	uint32_t pd, qpn, rights;
};

/* Faults in pages of this process. False if some are not mapped, or not with these rights. */
bool vb_page_in(uint64_t addr, uint64_t length, bool for_writing);

/* For a key that is paged on demand, or has holes. */
bool vb_span_is_there(const struct vb_queue_mem_ref *mem_ref, const struct vb_span *span,
		      bool for_writing);

static inline enum vb_cause vb_key_check(const struct vb_queue_mem_ref *mem_ref,
					 struct vb_access access, const struct ibv_sge *range,
					 struct vb_span *span)
{
	const struct vb_key *entry = vb_queue_mem_key(mem_ref->queue_mem, range->lkey);
	uint32_t rights;
	uint64_t offset;

	/* Pairs with the release that publishes a key: its fields are then complete. */
	if (vb_unlikely(vb_load_acquire(&entry->key) != range->lkey || !range->lkey))
		return VB_CAUSE_KEY;
	if (vb_unlikely(entry->pd != access.pd || (entry->qpn && entry->qpn != access.qpn)))
		return VB_CAUSE_DOMAIN;
	rights = vb_key_access(entry);
	if (vb_unlikely((rights & access.rights) != access.rights))
		return VB_CAUSE_RIGHTS;
	offset = range->addr - entry->iova;
	if (vb_unlikely(offset > entry->length || range->length > entry->length - offset))
		return VB_CAUSE_BOUNDS;
	*span = (struct vb_span){ entry->addr + offset, range->length, range->lkey };
	if (vb_unlikely(rights & (IBV_ACCESS_ON_DEMAND | VB_ACCESS_HOLED)) &&
	    !vb_span_is_there(mem_ref, span, access.rights & VB_ACCESS_WRITING))
		return VB_CAUSE_BOUNDS;
	return VB_CAUSE_NONE;
}

static inline bool vb_key_is_live(const struct vb_queue_mem *queue_mem, uint32_t key)
{
	return vb_load(&vb_queue_mem_key(queue_mem, key)->key) == key;
}

/* A step through a list: passes over `*offset` bytes, then takes up to `length`. False if none. */
static inline bool vb_sge_part(const struct ibv_sge *sge, uint64_t *offset, uint32_t length,
			       struct ibv_sge *part)
{
	if (*offset >= sge->length) {
		*offset -= sge->length;
		return false;
	}
	*part = (struct ibv_sge){ sge->addr + *offset,
				  VB_MIN(sge->length - (uint32_t)*offset, length), sge->lkey };
	*offset = 0;
	return true;
}

/* Checks `length` bytes at `offset` of a scatter or gather list. Empty entries are not checked. */
static inline enum vb_cause vb_sges_check(const struct vb_queue_mem_ref *mem_ref,
					  struct vb_access access, const struct ibv_sge *sge,
					  uint32_t count, uint64_t offset, uint32_t length,
					  struct vb_spans *spans)
{
	spans->count = 0;
	for (; length && count; sge++, count--) {
		struct ibv_sge part;
		enum vb_cause cause;

		if (!vb_sge_part(sge, &offset, length, &part))
			continue;
		cause = vb_key_check(mem_ref, access, &part, &spans->span[spans->count++]);
		if (vb_unlikely(cause))
			return cause;
		length -= part.length;
	}
	return length ? VB_CAUSE_TOO_LONG : VB_CAUSE_NONE;
}

/*
 * Copies so that the last word, or byte, lands last and in one piece: programs spin on it.
 * The two ranges may overlap, as they can when a process talks to itself.
 */
static inline void vb_copy_in_order(void *to, const void *from, size_t length)
{
	char *target = to;
	const char *source = from;
	uint64_t word;

	if (vb_likely(length >= sizeof(word))) {
		length -= sizeof(word);
		memcpy(&word, source + length, sizeof(word));
		if (length)
			memmove(target, source, length);
		atomic_thread_fence(memory_order_release);
		memcpy(target + length, &word, sizeof(word));
	} else if (length) {
		char last = source[--length];

		memmove(target, source, length);
		atomic_thread_fence(memory_order_release);
		target[length] = last;
	}
}

/* For spans of this process. */
static inline void vb_spans_read(const struct vb_spans *spans, void *data)
{
	for (uint32_t i = 0; i < spans->count; i++) {
		vb_copy_in_order(data, vb_pointer(spans->span[i].addr), spans->span[i].length);
		data = (char *)data + spans->span[i].length;
	}
}

static inline void vb_spans_write(const struct vb_spans *spans, const void *data)
{
	for (uint32_t i = 0; i < spans->count; i++) {
		vb_copy_in_order(vb_pointer(spans->span[i].addr), data, spans->span[i].length);
		data = (const char *)data + spans->span[i].length;
	}
}
