#include "findings/place.h"

#include "util/random.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#define MOST_PLACES 16384
#define BUCKETS 1024
#define TRAIL_SETS 128
#define TRAIL_WAYS 4
#define TRAIL_DEPTH (VB_PLACE_DEPTH + 8)
#define LARGEST_FRAME_WORDS 8192
#define PAGE_OFFSET_MASK 0xfff

/* The linker's names for the bounds of the object that we are in. */
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char __etext[] __attribute__((visibility("hidden")));

/*
 * Unwinding takes microseconds, and a post takes nanoseconds. So a trail remembers where on the
 * stack each return address lay. If they all lie there again, it is the same stack.
 */
struct trail {
	const void *frame;
	struct vb_place *place;
	uint32_t depth;
	struct {
		const uintptr_t *slot;
		uintptr_t value;
	} steps[TRAIL_DEPTH];
};

struct unwinding {
	struct trail *trail;
	struct vb_place place;
	const uintptr_t *below;
	bool lost; /* as at a signal's frame: the trail ends, and the place goes on */
};

static struct place_table {
	struct trail trails[TRAIL_SETS][TRAIL_WAYS];
	struct vb_place *buckets[BUCKETS];
	uint32_t count, evictions;
	struct vb_place places[MOST_PLACES];
} * table;

int vb_places_init(void)
{
	table = calloc(1, sizeof(*table));
	return table ? 0 : -ENOMEM;
}

__attribute__((no_sanitize("address", "thread"))) static void
extend_trail(struct unwinding *unwinding, const uintptr_t *top, uintptr_t value)
{
	struct trail *trail = unwinding->trail;
	const uintptr_t *slot = top;

	unwinding->lost |=
		trail->depth == TRAIL_DEPTH || top - unwinding->below > LARGEST_FRAME_WORDS;
	while (!unwinding->lost && --slot >= unwinding->below && *slot != value)
		;
	unwinding->lost |= slot < unwinding->below;
	if (unwinding->lost)
		return;
	trail->steps[trail->depth].slot = slot;
	trail->steps[trail->depth++].value = value;
}

static _Unwind_Reason_Code take_frame(struct _Unwind_Context *context, void *argument)
{
	struct unwinding *unwinding = argument;
	struct vb_place *place = &unwinding->place;
	const uintptr_t *top = (const uintptr_t *)_Unwind_GetCFA(context);
	uintptr_t value = _Unwind_GetIP(context);

	if (!value)
		return _URC_END_OF_STACK;
	/* Frames below vb_place_here's are gone by the time a trail is followed. */
	if ((const void *)top > unwinding->trail->frame)
		extend_trail(unwinding, top, value);
	unwinding->below = top;
	if (value < (uintptr_t)__ehdr_start || value > (uintptr_t)__etext) {
		place->returns[place->depth++] = value;
		place->salt = vb_mix64(place->salt + (value & PAGE_OFFSET_MASK));
	}
	return place->depth < VB_PLACE_DEPTH ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Once the table is full, all new stacks share its last place, which has no frames. */
static struct vb_place *intern(const struct vb_place *wanted)
{
	struct vb_place **bucket = &table->buckets[wanted->salt % BUCKETS], *place;

	for (place = *bucket; place; place = place->next)
		if (memcmp(place->returns, wanted->returns, sizeof(place->returns)) == 0)
			return place;
	place = &table->places[table->count];
	if (table->count == MOST_PLACES - 1)
		return place;
	table->count++;
	*place = *wanted;
	place->next = *bucket;
	return *bucket = place;
}

VB_COLD static struct vb_place *unwind(struct trail *trail, const void *frame)
{
	struct unwinding unwinding = { .trail = trail };

	trail->frame = frame;
	trail->depth = 0;
	_Unwind_Backtrace(take_frame, &unwinding);
	return trail->place = intern(&unwinding.place);
}

/* Each return address that matches shows that the frame above it exists, and may be read. */
__attribute__((no_sanitize("address", "thread"))) static bool leads_here(const struct trail *trail)
{
	for (uint32_t i = 0; i < trail->depth; i++)
		if (*trail->steps[i].slot != trail->steps[i].value)
			return false;
	return true;
}

VB_OUT_OF_LINE struct vb_place *vb_place_here(void)
{
	const void *frame = __builtin_frame_address(0);
	uint64_t hash = vb_mix64((uintptr_t)frame ^ (uintptr_t)__builtin_return_address(0));
	struct trail *set = table->trails[hash % TRAIL_SETS];
	struct vb_place *place;

	for (int way = 0; way < TRAIL_WAYS; way++)
		if (set[way].frame == frame && leads_here(&set[way]))
			return set[way].place;
	place = unwind(&set[table->evictions++ % TRAIL_WAYS], frame);
	/* No tail call: this frame must be there while the stack is unwound. */
	__asm__ volatile("" ::: "memory");
	return place;
}

void vb_places_forget_findings(void)
{
	for (uint32_t i = 0; i <= table->count; i++)
		memset(table->places[i].tallies, 0, sizeof(table->places[i].tallies));
}
