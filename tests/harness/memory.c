/* An end's buffer and regions. */
#include "suite.h"

#include <stdatomic.h>

struct range {
	uint32_t offset, length, from;
	unsigned seed;
	bool wait;
	uint32_t wrong; /* the first index that differs */
	uint8_t data[256];
};

uint8_t pattern(unsigned seed, size_t index)
{
	return seed ? (uint8_t)((((uint32_t)index + seed * 7919) * 2654435761U) >> 24) |
			       1 << index % 8
		    : 0;
}

static int do_fill(void *object, void *args)
{
	struct end *end = object;
	struct range *range = args;

	for (uint32_t i = 0; i < range->length; i++)
		end->buffer[range->offset + i] = pattern(range->seed, i);
	return 0;
}

void fill(struct end *end, uint32_t offset, uint32_t length, unsigned seed)
{
	struct range range = { .offset = offset, .length = length, .seed = seed };

	assert_ok(on_node(end, do_fill, &range));
}

static int do_compare(void *object, void *args)
{
	struct end *end = object;
	struct range *range = args;
	uint8_t *bytes = end->buffer + range->offset;
	int64_t deadline = now_ms() + PATIENCE_MS;

	/* Programs spin on the last byte, and then trust all before it. */
	while (range->wait && now_ms() < deadline &&
	       atomic_load((_Atomic uint8_t *)&bytes[range->length - 1]) !=
		       pattern(range->seed, range->length - 1))
		usleep(20);
	for (range->wrong = 0; range->wrong < range->length; range->wrong++) {
		range->data[0] = bytes[range->wrong];
		if (range->data[0] != pattern(range->seed, range->from + range->wrong))
			return 1;
	}
	return 0;
}

static void compare(struct end *end, struct range range)
{
	if (on_node(end, do_compare, &range))
		fail_msg("node %d: byte %u of the %u at offset %u is %#x, not %#x", end->node,
			 range.wrong, range.length, range.offset, range.data[0],
			 pattern(range.seed, range.from + range.wrong));
}

void expect_part(struct end *end, uint32_t offset, uint32_t length, unsigned seed, uint32_t from)
{
	compare(end,
		(struct range){ .offset = offset, .length = length, .from = from, .seed = seed });
}

void expect_bytes(struct end *end, uint32_t offset, uint32_t length, unsigned seed)
{
	expect_part(end, offset, length, seed, 0);
}

void await_bytes(struct end *end, uint32_t offset, uint32_t length, unsigned seed)
{
	compare(end,
		(struct range){
			.offset = offset, .length = length, .seed = seed, .wait = length > 0 });
}

void expect_untouched(struct end *end)
{
	expect_bytes(end, 0, BUFFER_BYTES, 0);
}

static int do_peek(void *object, void *args)
{
	struct end *end = object;
	struct range *range = args;

	memcpy(range->data, end->buffer + range->offset, range->length);
	return 0;
}

void peek(struct end *end, uint32_t offset, void *data, uint32_t length)
{
	struct range range = { .offset = offset, .length = length };

	require(length <= sizeof(range.data));
	assert_ok(on_node(end, do_peek, &range));
	memcpy(data, range.data, length);
}

uint64_t word_at(struct end *end, uint32_t offset)
{
	uint64_t word;

	peek(end, offset, &word, sizeof(word));
	return word;
}

static int do_add_region(void *object, void *args)
{
	struct end *end = object;
	struct region *region = args;
	uint8_t *start = end->buffer + region->offset;

	if (region->other_pd && !end->other_pd)
		end->other_pd = ibv_alloc_pd(device);
	end->extra_mr =
		ibv_reg_mr_iova2(region->other_pd ? end->other_pd : end->pd, start, region->length,
				 region->iova ? region->iova : (uintptr_t)start, region->rights);
	if (!end->extra_mr)
		return errno;
	region->lkey = end->extra_mr->lkey;
	region->rkey = end->extra_mr->rkey;
	return 0;
}

struct region add_region(struct end *end, struct region region)
{
	assert_null(end->extra_mr);
	assert_ok(on_node(end, do_add_region, &region));
	return region;
}

static int do_drop_region(void *object, void *args)
{
	struct end *end = object;
	int err = ibv_dereg_mr(end->extra_mr);

	(void)args;
	if (!err)
		end->extra_mr = NULL;
	return err;
}

int drop_region(struct end *end)
{
	return end_call(end, do_drop_region, NULL, 0);
}
